"""Reading ``Limits`` from a TOML file. This is the only code in the core that opens a file.

A mistake in the file must never loosen a limit, so anything that is not understood is an error.
"""

import difflib
import inspect
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from .._contracts.allowed import AllowedCall
from .budgets import Budget, CountLimit
from .chains import CHAINS
from .errors import ConfigurationError
from .text import quote_value
from .transfer import USDC

T = TypeVar("T")
FilePath = str | PathLike[str]

_MAX_BYTES = 4 * 1024 * 1024
_LISTS_OF_TABLES: dict[str, Callable[..., object]] = {
    "budgets": Budget,
    "ask_above_total": Budget,
    "count_limits": CountLimit,
    "calls": AllowedCall,
}
_NOT_DATA = {"approve", "abi"}


def load_limits(path: FilePath, limits_class: Callable[..., T]) -> T:
    import tomllib  # Importing it is slow, and most programs never read a file of limits.

    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ConfigurationError(f"it is larger than {_MAX_BYTES >> 20} MiB")
        table = tomllib.loads(data.decode("utf-8-sig"))
        if not table:
            raise ConfigurationError("it sets no limit")
        if empty := [key for key, value in table.items() if value == {}]:
            raise ConfigurationError(f"the table {quote_value(empty[0])} is empty")
        for key in table.keys() & _LISTS_OF_TABLES.keys():
            table[key] = _build_each(key, table[key])
        limits = _build(limits_class, table)
        _check_tokens_are_listed(limits)
        return limits
    except OSError as error:
        problem = f"it cannot be read ({error.strerror})"
    except UnicodeError:
        problem = "it is not UTF-8 text; save it as UTF-8"
    except ConfigurationError as error:
        problem = str(error).removeprefix("Limits.")
    except ValueError as error:
        problem = f"it is not valid TOML: {error}"
    raise ConfigurationError(f"The limits file {str(path)!r} cannot be used: {problem}")


def _build(constructor: Callable[..., T], table: dict[str, Any]) -> T:
    """Call the constructor with the table's keys, after checking them against its arguments."""
    arguments = inspect.signature(constructor).parameters
    known = [name for name in arguments if name not in _NOT_DATA]
    for key in table:
        if key not in known:
            choices = ", ".join(difflib.get_close_matches(key, known, 1) or known)
            raise ConfigurationError(
                f"the key {quote_value(key)} is unknown; did you mean {choices}?"
            )
    for name in known:
        if arguments[name].default is inspect.Parameter.empty and name not in table:
            raise ConfigurationError(f"the key {name!r} is missing")
    return constructor(**table)


def _build_each(key: str, tables: object) -> list[object]:
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ConfigurationError(f"{key} must be a list of tables, each headed [[{key}]]")
    built = []
    for number, table in enumerate(tables, 1):
        try:
            built.append(_build(_LISTS_OF_TABLES[key], table))
            if not isinstance(table.get("window", ""), str):  # 30 would mean seconds, not days.
                raise ConfigurationError("window needs a unit, as in '1h' or '30d'")
        except ConfigurationError as error:
            raise ConfigurationError(f"{key}, entry {number}: {error}") from None
    return built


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
