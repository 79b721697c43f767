"""Transfers, as an operation of the lifecycle."""

import json
from collections.abc import Sequence
from typing import ClassVar, Self

import attrs

from .._values.amounts import format_amount
from .._values.chains import CHAINS
from .._values.executions import Payment
from .._values.limits import Limits
from .._values.operations import Spending
from .._values.reasons import Problem, Reason
from .._values.transfer import NATIVE, USDC, Transfer
from .._wire.execute import UNPARSABLE_AMOUNT
from .._wire.node import MinedTransaction
from .base import Finding, Lookup, Node, Service, check_recipient
from .run_details import CANNOT_TELL, SAME, Comparison, Match, RunDetails, different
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
    def idempotency_key(self) -> str:
        return self.value.idempotency_key

    @property
    def spending(self) -> Spending:
        transfer = self.value
        return Spending(transfer.recipient, transfer.token, transfer.asset, transfer.amount)

    def prepare(
        self, service: Service, node: Node | None, limits: Sequence[Limits]
    ) -> Lookup[Self | Problem]:
        transfer = self.value
        problem = yield from check_recipient(service, transfer, transfer.recipient, transfer.token)
        return problem or self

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

    def key_question_body(self) -> str:
        # Only an amount of the native coin is parsed before an execution is made.
        fields = {"chainId": self.value.chain.id, "recipientAddress": self.value.recipient}
        return json.dumps(fields | {"amount": UNPARSABLE_AMOUNT})

    def check_return_value(self, returned: object) -> Problem | None:
        # For the native coin, the value comes from the recipient's code and means nothing.
        if self.value.token != NATIVE and returned in _SPELLINGS_OF_FALSE:
            return Problem(Reason.WOULD_REVERT, "The token would refuse it: it returns false.")
        return None

    def compare(self, run: RunDetails) -> Comparison:
        transfer = self.value
        if run.recipient not in (None, transfer.recipient):
            return different(f"paid {run.recipient}, not {transfer.recipient}")
        if run.amount not in (None, transfer.amount):
            return different("paid another amount")
        is_same_token = self._is_same_token(run)
        if is_same_token is False:
            paid = (
                "native coin" if run.contract == NATIVE else f"token {run.contract or run.symbol}"
            )
            return different(f"paid the {paid}, not {transfer.asset}")
        if is_same_token and run.recipient and run.amount:
            return SAME

        for arrival in run.arrivals:
            if (arrival.token, arrival.recipient) != (transfer.token, transfer.recipient):
                continue
            if transfer.amount in (arrival.amount, run.amount):
                return SAME
            # Without the amount that was asked for, a token's fee looks like another payment.
            arrived = (
                "an unknown amount" if arrival.amount is None else format_amount(arrival.amount)
            )
            return Comparison(
                Match.CANNOT_TELL,
                f"brought this recipient {arrived}, not {format_amount(transfer.amount)}. If the "
                "token took a fee, declare this task paid",
            )
        addresses = {transfer.recipient, transfer.token} - {NATIVE}
        if run.is_missing_from_transaction(*addresses):
            return different("made a transaction for another recipient or token")
        if run.looks_like_coin_transfer and not run.contract and transfer.token != NATIVE:
            # A server could leave out a token's echo, so this is no proof.
            return Comparison(Match.CANNOT_TELL, f"paid the native coin, not {transfer.asset}")
        return CANNOT_TELL

    def _is_same_token(self, run: RunDetails) -> bool | None:
        transfer = self.value
        if run.contract:
            return run.contract == transfer.token
        if not run.symbol:
            return None
        if transfer.token == NATIVE:  # The native coin echoes no symbol.
            return False
        is_usdc = transfer.token == transfer.chain.usdc and transfer.chain in CHAINS
        if is_usdc and USDC not in run.symbol.upper():
            return False
        return (is_usdc and run.symbol == USDC) or run.listed_token == transfer.token or None

    def check_receipt(
        self, node: Node, mined: MinedTransaction, wallet: str | None, sponsored: bool
    ) -> Lookup[Finding]:
        if self.value.token == NATIVE:
            return check_coin_transfer(node, mined, self.value, wallet, sponsored)
        return check_token_transfer(node, mined, self.value, wallet)

    def events(self, payment: Payment) -> tuple[()]:
        return ()
