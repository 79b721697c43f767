"""Whether an execution that no reply tied to a task can be that task's payment.

Ruling one out lets the task be paid again, so it takes proof. Crediting one is for ever, so a
doubt is enough to refuse it. Each answer follows the execution's name in a sentence.
"""

from decimal import Decimal

from .._task.record import Record
from .._values.amounts import format_amount, parse_amount
from .._values.chains import CHAINS
from .._values.errors import InvalidTransfer
from .._values.transfer import NATIVE, USDC, Transfer
from .._wire.status import Report
from .verdicts import Paid, Undecided, Verdict

_ATTACH = "Attach it to the task that it paid"


def _amount(text: str) -> Decimal | None:
    try:
        return parse_amount(text)
    except InvalidTransfer:
        return None


def _is_other_token(report: Report, transfer: Transfer) -> bool:
    if report.token:
        return report.token != transfer.token
    if not report.symbol:
        return False
    # No other token's symbol is known.
    if transfer.token == transfer.chain.usdc and transfer.chain in CHAINS:
        return USDC not in report.symbol.upper()
    return transfer.token == NATIVE


def _by_chain(verdict: Verdict) -> bool:
    return isinstance(verdict, Paid) and verdict.payment.vouched_by == "chain"


def _other_arrival(report: Report, verdict: Verdict, transfer: Transfer) -> str | None:
    """Where KeeperHub does not echo the amount, a fee cannot be told from another payment."""
    received = verdict.payment.received if isinstance(verdict, Paid) else None
    if report.amount or received is None or received == transfer.amount:
        return None
    return f"brought this recipient {format_amount(received)}, not {format_amount(transfer.amount)}"


def mismatch(report: Report, record: Record) -> str | None:
    """How KeeperHub's own account rules it out."""
    transfer = record.transfer
    if report.kind not in (None, record.kind):
        return f"is not a {record.kind}"
    if report.chain_id not in (None, transfer.chain.id):
        return f"ran on chain {report.chain_id}, not {transfer.chain.id}"
    if report.recipient not in (None, transfer.recipient):
        return f"paid {report.recipient}, not {transfer.recipient}"
    if report.amount and _amount(report.amount) not in (None, transfer.amount):
        return "paid another amount"
    if _is_other_token(report, transfer):
        return f"paid the token {report.token or report.symbol}, not {transfer.asset}"
    return None


def against_attaching(
    report: Report, verdict: Verdict, record: Record, has_node: bool
) -> str | None:
    transfer = record.transfer
    if known := mismatch(report, record) or _other_arrival(report, verdict, transfer):
        return known
    if has_node and report.seen.hash:
        if isinstance(verdict, Undecided):
            return f"is not confirmed by the node. {verdict.problem.message.removesuffix('.')}"
        if not verdict.corroborated:
            return "cannot be checked, since the node did not answer"
    if report.paid_coin and transfer.token != NATIVE and not _by_chain(verdict):
        return f"paid the native coin, not {transfer.asset}"
    return None


def against_unpaid(report: Report, verdict: Verdict, record: Record) -> str | None:
    """For an execution that paid someone, and that ``mismatch`` does not rule out."""
    if isinstance(verdict, Undecided) and verdict.disputed:
        return f"may have made this payment. {verdict.problem.message.removesuffix('.')}"
    if arrival := _other_arrival(report, verdict, record.transfer):
        return f"{arrival}. {_ATTACH}; or, if the token took a fee, declare this one paid"
    if _by_chain(verdict) or (report.recipient and report.token):
        return f"made such a payment. {_ATTACH}"
    if report.recipient:
        token = report.symbol or "a token"
        return (
            f"paid this recipient this amount of {token}. {_ATTACH}; or, if that is another "
            "token, set a node, which can tell"
        )
    return None  # KeeperHub does not say whom it paid: that is for the person to see.
