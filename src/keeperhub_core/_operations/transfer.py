"""Transfers, as an operation of the lifecycle."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, ClassVar, Self

import attrs

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._values.amounts import format_amount, parse_amount
from .._values.chains import CHAINS
from .._values.errors import InvalidTransfer
from .._values.executions import Payment
from .._values.limits import Limits
from .._values.operations import Spending
from .._values.reasons import Problem, Reason
from .._values.transfer import NATIVE, USDC, Transfer
from .._wire.node import MinedTransaction
from .._wire.status import StatusReport
from .base import Finding, Node
from .transfer_receipts import check_coin_transfer, check_token_transfer

_SPELLINGS_OF_FALSE = (False, "false", "0", "0x" + "0" * 64)


@attrs.frozen
class TransferOperation:
    """See ``Operation`` for what each member means."""

    kind: ClassVar[str] = "transfer"
    verb: ClassVar[str] = "pay"
    past_tense: ClassVar[str] = "Paid"

    value: Transfer

    @property
    def public_fields(self) -> Mapping[str, Any]:
        return {"transfer": self.value, "operation": self.value}

    @property
    def idempotency_key(self) -> str:
        return self.value.idempotency_key

    @property
    def spending(self) -> Spending:
        transfer = self.value
        return Spending(transfer.recipient, transfer.token, transfer.asset, transfer.amount)

    def prepare(
        self, context: CallContext, node: Node | None, limits: Sequence[Limits]
    ) -> Flow[Self]:
        yield from ()  # A transfer needs no look-up.
        return self

    def request_body(self, *, simulate: bool) -> str:
        transfer = self.value
        fields: dict[str, object] = {
            "chainId": transfer.chain.id,
            "recipientAddress": transfer.recipient,
            "amount": format_amount(transfer.amount),
        }
        if transfer.token != NATIVE:
            fields["tokenAddress"] = transfer.token
        if simulate:
            fields["simulate"] = True
        return json.dumps(fields)

    def check_return_value(self, returned: object) -> Problem | None:
        # For the native coin, the value comes from the recipient's code and means nothing.
        if self.value.token != NATIVE and returned in _SPELLINGS_OF_FALSE:
            return Problem(Reason.WOULD_REVERT, "The token would refuse it: it returns false.")
        return None

    def known_mismatch(self, report: StatusReport) -> str | None:
        transfer = self.value
        if report.recipient not in (None, transfer.recipient):
            return f"paid {report.recipient}, not {transfer.recipient}"
        if report.amount and _parse_or_none(report.amount) not in (None, transfer.amount):
            return "paid another amount"
        if self._is_other_token(report):
            return f"paid the token {report.contract or report.symbol}, not {transfer.asset}"
        return None

    def _is_other_token(self, report: StatusReport) -> bool:
        transfer = self.value
        if report.contract:
            return report.contract != transfer.token
        if not report.symbol:
            return False
        # USDC is the only token whose symbol is known here, and the native coin echoes none.
        if transfer.token == transfer.chain.usdc and transfer.chain in CHAINS:
            return USDC not in report.symbol.upper()
        return transfer.token == NATIVE

    def possible_mismatch(self, report: StatusReport, payment: Payment | None) -> str | None:
        transfer = self.value
        if not payment or payment.vouched_by != "chain":
            if report.looks_like_coin_transfer and transfer.token != NATIVE:
                return f"paid the native coin, not {transfer.asset}"
            return None
        # If KeeperHub does not echo the amount, a token's fee cannot be told from another payment.
        if report.amount or payment.received == transfer.amount:
            return None
        arrived = (
            "an unknown amount" if payment.received is None else format_amount(payment.received)
        )
        return (
            f"brought this recipient {arrived}, not {format_amount(transfer.amount)}. If the token "
            "took a fee, declare this task paid"
        )

    def check_receipt(
        self, node: Node, mined: MinedTransaction, wallet: str | None, sponsored: bool
    ) -> Flow[Finding]:
        if self.value.token == NATIVE:
            return check_coin_transfer(node, mined, self.value, wallet, sponsored)
        return check_token_transfer(node, mined, self.value, wallet)

    def events(self, payment: Payment) -> tuple[()]:
        return ()


def _parse_or_none(text: str) -> Decimal | None:
    try:
        return parse_amount(text)
    except InvalidTransfer:
        return None
