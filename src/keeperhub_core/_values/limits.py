"""The limits that the host of an agent or a script sets on new operations."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, NewType, Self, TypeVar

import attrs

from .addresses import parse_address
from .amounts import parse_amount
from .budgets import Budget, CountLimit
from .chains import CHAINS, Chain, parse_chain
from .contracts.allowed import AllowedCall
from .errors import ConfigurationError, InvalidTransfer
from .files import FilePath, read_toml
from .json_values import JsonValue, as_json
from .outcomes import Simulation
from .policy import Duration, check_count, check_flag, parse_duration
from .structuring import converter, keyword_table, structure
from .text import quote_value
from .time import DAY, HOUR
from .transfer import USDC, Transfer, parse_token_name

T = TypeVar("T")

Amounts = Mapping[str, Decimal | str | int]
_NO_AMOUNTS: Amounts = {}

_Period = NewType("_Period", str)


@attrs.frozen(init=False)
class Limits:
    """What may be paid, and what needs a person's approval first.

    A token is ``"USDC"``, ``"native"`` or an address, and stands for that token on every chain. No
    limit hinders the recovery of an open send, or the answer for a task that is already paid.

    Args:
        chains: Allow only these chains.
        tokens: Allow only these tokens. The default is the tokens that have an amount limit (a cap,
            a budget or an approval threshold), or any token if none has.
        recipients: Allow only these recipients.
        blocked_recipients: Refuse these recipients and contracts.
        max_per_transfer: The most in one payment, by token.
        daily_budget: The most within any 24 hours, by token.
        budgets: Budgets over other periods, or for each recipient.
        count_limits: The most payments within a period.
        duplicate_window: Hold a new task for approval, whatever its name, while an equal one is
            unresolved, or was paid, held or rejected within this time.
        calls: The contract calls to allow. Any other call is refused.
        ask_above: Hold a payment for approval if it is over this amount, by token.
        ask_above_total: Hold a payment for approval if it takes a period's total over one of these.
        ask_new_recipients: Hold a payment for approval if its recipient is new on that chain.
        approvals_needed: How many different people must approve a payment that is held.
        approval_lifetime: How long a request for approval lasts, and then its approval.
        replace_requests: Whether other details under the id of a task that is held for approval
            make a new request in its place. If false, they raise ``TaskConflict``.
        approve: A function that is called with each new transfer and its simulation. Only ``True``
            lets the transfer be sent. While it is set, contract calls are refused.

    Raises:
        ConfigurationError: An argument is wrong. The error names it.
    """

    chains: frozenset[Chain] | None
    tokens: frozenset[str] | None
    recipients: frozenset[str] | None
    blocked_recipients: frozenset[str]
    max_per_transfer: Mapping[str, Decimal] = attrs.field(hash=False)
    daily_budget: Mapping[str, Decimal] = attrs.field(hash=False)
    budgets: tuple[Budget, ...]
    count_limits: tuple[CountLimit, ...]
    duplicate_window: float | None
    calls: tuple[AllowedCall, ...]
    ask_above: Mapping[str, Decimal] = attrs.field(hash=False)
    ask_above_total: tuple[Budget, ...]
    ask_new_recipients: bool
    approvals_needed: int
    approval_lifetime: float
    replace_requests: bool
    approve: Callable[[Transfer, Simulation], object] | None

    def __init__(
        self,
        *,
        chains: Iterable[Chain | str | int] | None = None,
        tokens: Iterable[str] | None = None,
        recipients: Iterable[str] | None = None,
        blocked_recipients: Iterable[str] = (),
        max_per_transfer: Amounts = _NO_AMOUNTS,
        daily_budget: Amounts = _NO_AMOUNTS,
        budgets: Iterable[Budget] = (),
        count_limits: Iterable[CountLimit] = (),
        duplicate_window: Duration | None = None,
        calls: Iterable[AllowedCall] = (),
        ask_above: Amounts = _NO_AMOUNTS,
        ask_above_total: Iterable[Budget] = (),
        ask_new_recipients: bool = False,
        approvals_needed: int = 1,
        approval_lifetime: Duration = 72 * HOUR,
        replace_requests: bool = True,
        approve: Callable[[Transfer, Simulation], object] | None = None,
    ) -> None:
        if approve is not None and not callable(approve):
            raise ConfigurationError("Limits.approve must be a function")
        self.__attrs_init__(
            chains=_allow_list("chains", chains, parse_chain),
            tokens=_allow_list("tokens", tokens, parse_token_name),
            recipients=_allow_list("recipients", recipients, _address),
            blocked_recipients=frozenset(_list("blocked_recipients", blocked_recipients, _address)),
            max_per_transfer=_amounts("max_per_transfer", max_per_transfer),
            daily_budget=_amounts("daily_budget", daily_budget),
            budgets=_instances("budgets", budgets, Budget),
            count_limits=_instances("count_limits", count_limits, CountLimit),
            duplicate_window=_window(duplicate_window),
            calls=_instances("calls", calls, AllowedCall),
            ask_above=_amounts("ask_above", ask_above),
            ask_above_total=_instances("ask_above_total", ask_above_total, Budget),
            ask_new_recipients=check_flag("Limits.ask_new_recipients", ask_new_recipients),
            approvals_needed=check_count("Limits.approvals_needed", approvals_needed),
            approval_lifetime=parse_duration("Limits.approval_lifetime", approval_lifetime),
            replace_requests=check_flag("Limits.replace_requests", replace_requests),
            approve=approve,
        )

    @classmethod
    def from_file(cls, path: FilePath) -> Self:
        """Read limits from a TOML file, which has a key for each argument except ``approve``.

        Raises:
            ConfigurationError: The file cannot be read, is empty, or has an unknown key or a wrong
                value. The error names the key.
        """
        shape = keyword_table(
            cls,
            leave_out=["approve"],
            budgets=list[Budget],
            ask_above_total=list[Budget],
            count_limits=list[CountLimit],
            calls=list[AllowedCall],
        )
        try:
            limits = cls(**structure(_read_table(path), shape))
            _check_tokens_are_listed(limits)
        except ValueError as error:
            problem = str(error).removeprefix("Limits.")
            raise ConfigurationError(
                f"The limits file {str(path)!r} cannot be used: {problem}"
            ) from None
        return limits

    def to_dict(self) -> dict[str, Any]:
        """Return every limit but ``approve`` as JSON types. Periods are in seconds."""
        names = (field.name for field in attrs.fields(Limits) if field.name != "approve")
        return {name: _limit_as_json(getattr(self, name)) for name in names}

    @property
    def all_budgets(self) -> tuple[Budget, ...]:
        """``budgets``, preceded by ``daily_budget`` in the same form."""
        daily = self.daily_budget.items()
        return (*(Budget(token=t, amount=amount, window=DAY) for t, amount in daily), *self.budgets)

    @property
    def can_hold(self) -> bool:
        """Whether these limits can hold any operation for a person's approval."""
        asks_for_calls = any(call.ask for call in self.calls)
        return bool(
            self.ask_above or self.ask_above_total or self.ask_new_recipients or asks_for_calls
        )

    @property
    def limited_tokens(self) -> frozenset[str]:
        """The tokens that have a cap, a budget or an approval threshold."""
        totals = (each.token for each in (*self.all_budgets, *self.ask_above_total))
        return frozenset({*self.max_per_transfer, *self.ask_above, *totals})

    @property
    def allowed_tokens(self) -> frozenset[str] | None:
        """The tokens that may be paid, or None if any may be."""
        # A cap on USDC alone must not leave the native coin uncapped by oversight.
        return (self.limited_tokens or None) if self.tokens is None else self.tokens


@attrs.frozen(kw_only=True)
class LimitsChange(JsonValue):
    """One change of the limits that a journal stores."""

    limits: Limits | None
    """The limits from then on. It is None if they were removed."""
    by: str
    at: datetime
    note: str | None = None


def _limit_as_json(value: object) -> Any:
    if isinstance(value, frozenset):
        return [as_json(each) for each in sorted(value, key=str)]
    if isinstance(value, Mapping):
        return {token: as_json(value[token]) for token in sorted(value)}
    return as_json(value)


def _list(name: str, values: object, parse: Callable[[Any], T]) -> list[T]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ConfigurationError(f"Limits.{name} must be a list, not {quote_value(values)}")
    try:
        return [parse(value) for value in values]
    except InvalidTransfer as error:
        raise ConfigurationError(f"Limits.{name}: {error.problem}") from None


def _allow_list(name: str, values: object, parse: Callable[[Any], T]) -> frozenset[T] | None:
    return None if values is None else frozenset(_list(name, values, parse))


def _instances(name: str, values: object, kind: type[T]) -> tuple[T, ...]:
    items = _list(name, values, lambda value: value)
    if not all(isinstance(item, kind) for item in items):
        raise ConfigurationError(f"Limits.{name} must be a list of {kind.__name__}")
    return tuple(items)


def _address(value: object) -> str:
    return parse_address(value, "address")


def _amounts(name: str, values: object) -> Mapping[str, Decimal]:
    if not isinstance(values, Mapping):
        raise ConfigurationError(
            f"Limits.{name} must map tokens to amounts, such as {{'USDC': '50'}}"
        )
    tokens = _list(name, values, parse_token_name)
    if len(set(tokens)) < len(tokens):
        raise ConfigurationError(f"Limits.{name} may name a token only once")
    return dict(zip(tokens, _list(name, values.values(), parse_amount), strict=True))


def _window(value: object) -> float | None:
    if value is None:
        return None
    is_zero = value == 0 and value is not False
    return 0 if is_zero else parse_duration("Limits.duplicate_window", value)


def _period(value: object, _: object) -> str:
    if not isinstance(value, str):  # 30 would mean seconds, not days.
        raise ValueError("it needs a unit, as in '1h' or '30d'")
    return value


def _entry(table: object, kind: Callable[..., T]) -> T:
    return kind(**converter.structure(table, _ENTRIES[kind]))


_ENTRIES: dict[Any, Any] = {
    kind: keyword_table(kind, leave_out=["abi"], window=_Period)
    for kind in (Budget, CountLimit, AllowedCall)
}
converter.register_structure_hook(_Period, _period)
converter.register_structure_hook_func(lambda kind: kind in _ENTRIES, _entry)


def _read_table(path: FilePath) -> dict[str, Any]:
    """A mistake in the file must never loosen a limit, so even an empty table is an error."""
    table = read_toml(path)
    if not table:
        raise ValueError("it sets no limit")
    if empty := [key for key, value in table.items() if value == {}]:
        raise ValueError(f"the table {quote_value(empty[0])} is empty")
    return table


def _check_tokens_are_listed(limits: Limits) -> None:
    """A limit on a token that cannot be paid is probably a typo, which leaves the real one free."""
    if limits.tokens is None:
        return
    usdc_names = {USDC, *(chain.usdc for chain in limits.chains or CHAINS)}
    listed = limits.tokens | usdc_names if limits.tokens & usdc_names else limits.tokens
    if unlisted := sorted(limits.limited_tokens - listed):
        raise ConfigurationError(
            f"the token {unlisted[0]} has an amount limit, but tokens and chains do not allow it; "
            "check its spelling"
        )
