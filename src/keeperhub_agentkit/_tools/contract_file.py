"""Contract tools that are declared in a TOML file."""

import os
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import ConfigurationError, KeeperHubError, Limits

from .._registry.factories import Factory, ToolContext
from .._registry.tool import Tool
from .contracts import contract_call_tool, contract_read_tool

_REQUIRED = ("name", "description", "chain", "contract", "function")
_OPTIONAL = {
    "call": ("abi", "fixed", "bounds", "value", "max_value"),
    "read": ("abi", "fixed", "bounds"),
}


def contract_tools_from_file(
    path: str | os.PathLike[str],
    *,
    client: KeeperHub | AsyncKeeperHub,
    limits: Limits | None = None,
    deadline: float | None = None,
    duplicate_window: float | None = None,
) -> Factory:
    """Return a factory of the tools that a file declares in ``[[call]]`` and ``[[read]]`` tables.

    A table's keys are the arguments of ``contract_call_tool`` or ``contract_read_tool``, from
    ``name`` to ``max_value``. Its ``abi`` is a list of signatures, or the path of a JSON file
    relative to this one.

    Args:
        path: The TOML file.
        client: A client that you own and close.
        limits: Limits on the calls, in addition to the client's own.
        deadline: As for ``keeperhub_tools``.
        duplicate_window: As for ``keeperhub_tools``.

    Raises:
        ConfigurationError: The file cannot be read, or has an unknown key or an invalid value.
    """
    path = Path(path).expanduser()
    shared: dict[str, Any] = {"client": client, "deadline": deadline}
    makers: dict[str, Callable[..., Factory]] = {
        "call": partial(
            contract_call_tool, limits=limits, duplicate_window=duplicate_window, **shared
        ),
        "read": partial(contract_read_tool, **shared),
    }
    try:
        factories = [
            makers[kind](**_settings(kind, table, path.parent))
            for kind, tables in tomllib.loads(_read(path)).items()
            for table in _tables(kind, tables)
        ]
    except (OSError, ValueError, KeeperHubError) as error:
        raise ConfigurationError(f"{path}: {error}") from None
    if not factories:
        raise ConfigurationError(f"{path}: it declares no [[call]] or [[read]] tool")

    def contract_tools(context: ToolContext) -> list[Tool]:
        return [tool for factory in factories for tool in factory(context)]

    return contract_tools


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise ValueError(f"{path.name} is not UTF-8 text; save it as UTF-8") from None


def _tables(kind: str, tables: object) -> list[dict[str, Any]]:
    if kind not in _OPTIONAL:
        raise ValueError(f"unknown key {kind!r}; declare each tool under [[call]] or [[read]]")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError(f"write [[{kind}]], with two brackets, above each tool")
    return tables


def _settings(kind: str, table: dict[str, Any], folder: Path) -> dict[str, Any]:
    known = _REQUIRED + _OPTIONAL[kind]
    if unknown := [key for key in table if key not in known]:
        raise ValueError(f"unknown key {unknown[0]!r} in [[{kind}]]; it takes {', '.join(known)}")
    if missing := [key for key in _REQUIRED if key not in table]:
        raise ValueError(f"a [[{kind}]] lacks {', '.join(missing)}")
    if isinstance(table.get("abi"), str):
        return table | {"abi": _read(folder / table["abi"])}
    return table
