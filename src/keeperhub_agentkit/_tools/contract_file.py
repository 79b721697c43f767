"""Contract tools that are declared in a TOML file."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import ConfigurationError, KeeperHubError, Limits
from keeperhub_core._shared import keyword_table, read_abi_file, read_toml, structure

from .._registry.factories import Factory, ToolContext
from .._registry.tool import Tool
from .contracts import contract_call_tool, contract_read_tool

_FROM_THE_HOST = ("client", "limits", "deadline", "duplicate_window", "queue_held")
_Call = keyword_table(contract_call_tool, leave_out=_FROM_THE_HOST)
_Read = keyword_table(contract_read_tool, leave_out=_FROM_THE_HOST)


class _File(TypedDict, total=False):
    call: list[_Call]  # type: ignore[valid-type]
    read: list[_Read]  # type: ignore[valid-type]


def contract_tools_from_file(
    path: str | os.PathLike[str],
    *,
    client: KeeperHub | AsyncKeeperHub,
    limits: Limits | None = None,
    deadline: float | None = None,
    duplicate_window: float | None = None,
    queue_held: bool = False,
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
        queue_held: As for ``contract_call_tool``.

    Raises:
        ConfigurationError: The file cannot be read, or has an unknown key or an invalid value.
    """
    path = Path(path).expanduser()
    shared: dict[str, Any] = {"client": client, "deadline": deadline}
    makers: dict[str, Callable[..., Factory]] = {
        "call": partial(
            contract_call_tool,
            limits=limits,
            duplicate_window=duplicate_window,
            queue_held=queue_held,
            **shared,
        ),
        "read": partial(contract_read_tool, **shared),
    }
    try:
        declared: Any = structure(read_toml(path), _File)
        factories = [
            makers[kind](**_with_abi(table, path.parent))
            for kind, tables in declared.items()
            for table in tables
        ]
    except (ValueError, KeeperHubError) as error:
        raise ConfigurationError(f"{path}: {error}") from None
    if not factories:
        raise ConfigurationError(f"{path}: it declares no [[call]] or [[read]] tool")

    def contract_tools(context: ToolContext) -> list[Tool]:
        return [tool for factory in factories for tool in factory(context)]

    return contract_tools


def _with_abi(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    abi = table.get("abi")
    return table | {"abi": read_abi_file(folder / abi)} if isinstance(abi, str) else table
