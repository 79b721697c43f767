"""What is known of one of KeeperHub's runs, for comparing it with a task.

KeeperHub never returns a run's request. Parts of it can be learned from the run's status, and from
its transaction if the user has a node. ``compare`` in ``base.py`` says whether they are a task's.
"""

import enum
from collections.abc import Mapping
from decimal import Decimal

import attrs

from .._values.amounts import parse_amount
from .._values.errors import InvalidTransfer
from .._wire.status import StatusReport


class Match(enum.Enum):
    SAME = enum.auto()
    DIFFERENT = enum.auto()
    """This lets the task be sent again, so it needs proof."""
    CANNOT_TELL = enum.auto()


@attrs.frozen
class Comparison:
    match: Match
    objection: str | None = None
    """How the run differs, or seems to. It continues a sentence that begins with the run's name."""


SAME, CANNOT_TELL = Comparison(Match.SAME), Comparison(Match.CANNOT_TELL)


def different(objection: str) -> Comparison:
    return Comparison(Match.DIFFERENT, objection)


@attrs.frozen
class Arrival:
    """How much of a token one transaction brought to one account, by its ``Transfer`` logs."""

    token: str
    recipient: str
    amount: Decimal | None
    """It is None if the token's decimals are unknown."""


@attrs.frozen(kw_only=True)
class RunDetails:
    """What a run asked for, whether or not it paid. A field at its default is unknown.

    It does not depend on any task, and every field is plain data that can be stored.
    """

    kind: str | None = None
    chain_id: int | None = None
    paid: bool | None = None
    """False if it has failed for certain."""
    contract: str | None = None
    """The contract that was called, or the token that was paid, which may be ``"native"``."""

    # A transfer.
    recipient: str | None = None
    amount: Decimal | None = None
    symbol: str | None = None
    listed_token: str | None = None
    """The token that KeeperHub lists under ``symbol``. Another token can have the same symbol."""
    looks_like_coin_transfer: bool = False

    # A contract call, as KeeperHub traced it.
    function: str | None = None
    arguments: Mapping[str, str] | None = None
    decimals: int | None = None
    """Those of the token, if the call spends one other than USDC."""

    # The call that the wallet made on the chain. If a Safe paid, the run's own call is inside it.
    target: str | None = None
    value: int | None = None
    input: str | None = None
    arrivals: tuple[Arrival, ...] = ()
    node_answered: bool | None = None
    """Whether a node had nothing more to show of the transaction. It is None if none was asked."""

    def is_missing_from_transaction(self, *parts: str) -> bool:
        """Return whether the wallet's call is known, and lacks one of these hex strings."""
        whole = f"{self.target} {self.input}"
        return self.input is not None and any(each[2:] not in whole for each in parts)


def details_in(report: StatusReport) -> RunDetails:
    """Return what KeeperHub's status reply shows of the request."""
    texts = {name: text for name, text in (report.arguments or {}).items() if isinstance(text, str)}
    return RunDetails(
        kind=report.kind,
        chain_id=report.chain_id,
        contract=report.contract,
        recipient=report.recipient,
        amount=_amount_or_none(report.amount),
        symbol=report.symbol,
        looks_like_coin_transfer=report.looks_like_coin_transfer,
        function=report.function,
        arguments=texts or None,
    )


def _amount_or_none(text: str | None) -> Decimal | None:
    try:
        return parse_amount(text) if text else None
    except InvalidTransfer:
        return None
