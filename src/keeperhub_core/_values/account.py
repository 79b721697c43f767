"""What the account look-ups return, and the error that they raise."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import attrs

from .amounts import format_amount
from .chains import Chain
from .errors import KeeperHubError

DEFAULT_TRANSFER_CAP = Decimal(100)
"""The most that KeeperHub sends in one stablecoin transfer, in USD.

Only the server's operator can change the figure, and no route reports it.
"""


class LookupFailed(KeeperHubError):
    """KeeperHub, or your node, gave no usable answer to a question that moves no money.

    Attributes:
        subject: What could not be read: ``key``, ``wallet``, ``safes``, ``balances``,
            ``daily cap``, ``tokens``, ``runs`` or ``node``.
        reason: Why, as a ``Reason`` such as ``unauthorized`` or ``unreachable``.
    """

    def __init__(self, message: str, *, subject: str, reason: str) -> None:
        super().__init__(message)
        self.subject = subject
        self.reason = reason


def _as_text(amount: Decimal | None) -> str | None:
    return None if amount is None else format_amount(amount)


@attrs.frozen
class Balance:
    """How much of one token the paying account holds on one chain."""

    chain: Chain
    token: str
    """``native``, or the token's address in lower case."""
    asset: str
    """Named as ``Transfer.asset`` is. KeeperHub's symbol is not used: anyone can copy a symbol."""
    amount: Decimal | None
    """In whole units. None means that KeeperHub could not read it, which is not zero."""
    account: str | None = None
    """The address that holds it: the chain's paying Safe, or else the signing wallet."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types, with the chain's name and the amount as a string."""
        fields = attrs.asdict(self, recurse=False)
        return {**fields, "chain": self.chain.name, "amount": _as_text(self.amount)}


@attrs.frozen
class DailyCap:
    """KeeperHub's cap on native coin: one pool over all chains, renewed at midnight UTC.

    ``limit`` and ``left`` are None if the organisation has no cap.
    """

    limit: Decimal | None
    used: Decimal
    left: Decimal | None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types, with amounts as strings."""
        return {name: _as_text(amount) for name, amount in attrs.asdict(self).items()}


@attrs.frozen(kw_only=True)
class Account:
    """The API key's permissions, and the addresses that the organisation pays from."""

    can_pay: bool | None
    """False for a read-only key. None if KeeperHub's list of keys does not tell."""
    key_scope: str | None
    """The key's scope, such as ``mcp:read``. None if it is unrestricted or not known."""
    wallet: str | None
    """The wallet that signs. None if the organisation has not created one."""
    safes: Mapping[int, str]
    """The Safe that pays in the wallet's place, by chain id, on the chains that have one."""

    def paying_account(self, chain: Chain) -> str | None:
        """Return the address that the money leaves on ``chain``."""
        return self.safes.get(chain.id, self.wallet)


@attrs.frozen(kw_only=True)
class SupportedToken:
    """A token that KeeperHub lists on one chain."""

    address: str
    """In lower case."""
    symbol: str
    decimals: int
    is_stablecoin: bool
    """Whether KeeperHub's limit on one stablecoin transfer applies to it."""
