"""Limits on what is paid over a period, and reports of how much of them is left."""

from decimal import Decimal

import attrs

from .amounts import format_amount, parse_amount
from .errors import ConfigurationError, InvalidTransfer
from .json_values import JsonValue
from .policy import Duration, check_count, check_flag, format_duration, parse_duration
from .transfer import parse_token_name


@attrs.frozen(init=False)
class Budget:
    """The most of one token that may be paid within any period of a given length.

    A payment that is unresolved counts as spent, however old it is.

    Args:
        token: ``"USDC"``, ``"native"`` or an address. It stands for that token on every chain.
        amount: The amount in whole units, as a ``str``, an ``int`` or a ``Decimal``.
        window: The period: seconds, a ``timedelta``, or text such as ``"1h"`` or ``"30d"``.
        per_recipient: Whether each recipient has a budget of this size to itself.

    Raises:
        ConfigurationError: An argument is wrong. The error names it.
    """

    token: str
    amount: Decimal
    window: float
    per_recipient: bool

    def __init__(
        self,
        *,
        token: str,
        amount: Decimal | str | int,
        window: Duration,
        per_recipient: bool = False,
    ) -> None:
        try:
            self.__attrs_init__(
                parse_token_name(token),
                parse_amount(amount),
                parse_duration("window", window),
                check_flag("per_recipient", per_recipient),
            )
        except InvalidTransfer as error:
            raise ConfigurationError(str(error)) from None


@attrs.frozen(init=False)
class CountLimit:
    """The most transfers and contract calls that may be made within any period of a given length.

    Args:
        count: How many may be made. One that is unresolved counts, however old it is.
        window: The period, as for ``Budget``.
        per_recipient: Whether each recipient is counted separately.

    Raises:
        ConfigurationError: An argument is wrong. The error names it.
    """

    count: int
    window: float
    per_recipient: bool

    def __init__(self, *, count: int, window: Duration, per_recipient: bool = False) -> None:
        self.__attrs_init__(
            check_count("count", count),
            parse_duration("window", window),
            check_flag("per_recipient", per_recipient),
        )


@attrs.frozen(kw_only=True)
class BudgetStatus(JsonValue):
    """How much of one ``Budget`` or ``CountLimit`` is used."""

    token: str | None
    """The budget's token. It is None for a count limit, whose figures are counts of payments."""
    window: float
    """The period, in seconds."""
    limit: Decimal
    used: Decimal | None
    left: Decimal | None
    """These two are None for a limit per recipient when no recipient was named."""
    per_recipient: bool = False
    recipient: str | None = None

    def __str__(self) -> str:
        limit = f"{format_amount(self.limit)} {self.token or 'payments'}"
        period = f"in any {format_duration(self.window)}"
        if self.left is None:
            return f"{limit} for each recipient {period}"
        whom = f" for {self.recipient}" if self.recipient else ""
        return f"{format_amount(self.left)} left of {limit}{whom} {period}"
