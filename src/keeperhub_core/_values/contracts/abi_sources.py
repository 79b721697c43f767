"""Finds the list of entries in an ABI as a compiler, a build tool or an explorer delivers it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ..files import MIB, FilePath, read_file
from ..text import load_json, quote_value
from .errors import InvalidCall

Abi: TypeAlias = str | Sequence[str | Mapping[str, Any]] | Mapping[str, Any]
"""A JSON ABI, build artifact or explorer's reply, parsed or as text, or a list of signatures."""

AbiItem: TypeAlias = str | Mapping[str, Any]

MAX_ABI_BYTES = MIB
_MAX_SOURCE_BYTES = 32 * MIB  # A build artifact also holds the bytecode and the syntax tree.
# Build tools use the first key, solc's metadata the second, and Etherscan the other two.
_WRAPPING_KEYS = ("abi", "output", "result", "ABI")


def read_abi_file(path: FilePath) -> list[AbiItem]:
    """Return the entries of the ABI in a JSON file, or raise ``InvalidCall``."""
    try:
        # Given bytes, json also reads the UTF-16 that PowerShell writes.
        return _entries(_parse(read_file(path, _MAX_SOURCE_BYTES)))
    except ValueError as error:
        raise InvalidCall("abi", f"{path} cannot be used: {error}") from None


def abi_items(abi: object) -> list[AbiItem]:
    """Return the entries of an ABI, each still unread, or raise ``InvalidCall``."""
    try:
        return _entries(_parse(abi) if isinstance(abi, str) else abi)
    except ValueError as error:
        is_path = not isinstance(abi, list | tuple | Mapping) and str(abi).endswith(".json")
        advice = ". To use a file, give its text." if is_path else ""
        raise InvalidCall("abi", f"{error}{advice}") from None


def _parse(text: str | bytes) -> object:
    if len(text) > _MAX_SOURCE_BYTES:
        raise ValueError(f"it is larger than {_MAX_SOURCE_BYTES // MIB} MiB")
    try:
        return load_json(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except RecursionError:
        raise ValueError("it is nested more deeply than any ABI") from None
    except ValueError as error:
        raise ValueError(f"it cannot be read as JSON: {error}") from None


def _entries(abi: object) -> list[AbiItem]:
    try:
        abi = _unwrap(abi)
        if not isinstance(abi, list | tuple):
            raise ValueError("it is not a list of entries, and holds none under 'abi'")
        items = [item for item in abi if isinstance(item, str | Mapping)]
        if abi and not items:
            raise ValueError("its entries are neither objects nor signatures")
        size = len(json.dumps(items, separators=(",", ":"), skipkeys=True, default=repr))
    except RecursionError:
        raise ValueError("it is nested more deeply than any ABI") from None
    if size > MAX_ABI_BYTES:
        raise ValueError(
            f"its entries take more than {MAX_ABI_BYTES // MIB} MiB; keep only the function that "
            "you call, and the contract's errors and events"
        )
    return items


def _unwrap(value: object) -> object:
    match value:
        case str() if value.lstrip().startswith(("[", "{")):
            return _unwrap(_parse(value))
        case str():
            raise ValueError(f"in place of an ABI, it says {quote_value(value)}")
        case [{"ABI": _} as source]:  # An explorer's reply to a request for the source code.
            return _unwrap(source)
        case Mapping() if keys := [key for key in _WRAPPING_KEYS if key in value]:
            return _unwrap(value[keys[0]])
        case {"contracts": Mapping() as contracts}:
            return _unwrap(_only_contract(contracts))
    return value


def _only_contract(contracts: Mapping[str, Any]) -> object:
    """solc lists its contracts by name with --combined-json, and by file with --standard-json."""
    found: dict[str, object] = {}
    for name, value in contracts.items():
        if isinstance(value, Mapping):
            found |= {name: value} if "abi" in value else value
    if len(found) != 1:
        raise ValueError(f"it holds the contracts {quote_value(list(found))}; give the ABI of one")
    return found.popitem()[1]
