"""Reading ``Limits`` from a TOML file.

A mistake in the file must never loosen a limit, so anything that is not understood is an error.
"""

from collections.abc import Callable
from typing import Any, NewType, TypeVar

from .budgets import Budget, CountLimit
from .chains import CHAINS
from .contracts.allowed import AllowedCall
from .errors import ConfigurationError
from .files import FilePath, read_toml
from .structuring import converter, keyword_table, structure
from .text import quote_value
from .transfer import USDC

T = TypeVar("T")

_Period = NewType("_Period", str)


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


def load_limits(path: FilePath, limits_class: Callable[..., T]) -> T:
    shape = keyword_table(
        limits_class,
        leave_out=["approve"],
        budgets=list[Budget],
        ask_above_total=list[Budget],
        count_limits=list[CountLimit],
        calls=list[AllowedCall],
    )
    try:
        table = read_toml(path)
        if not table:
            raise ValueError("it sets no limit")
        if empty := [key for key, value in table.items() if value == {}]:
            raise ValueError(f"the table {quote_value(empty[0])} is empty")
        limits = limits_class(**structure(table, shape))
        _check_tokens_are_listed(limits)
        return limits
    except ValueError as error:
        problem = str(error).removeprefix("Limits.")
    raise ConfigurationError(f"The limits file {str(path)!r} cannot be used: {problem}")


def _check_tokens_are_listed(limits: Any) -> None:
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
