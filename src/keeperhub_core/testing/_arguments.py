"""How the service converts between JSON and ABI values, for arguments and for results."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ._abi import Parameter
from ._formats import checksummed

_INTEGER = re.compile(r"-?[0-9]+|0x[0-9a-fA-F]+")


def read_arguments(inputs: Sequence[Parameter], text: str, *, trim: bool) -> list[Any]:
    """Convert ``functionArgs``, or raise ``ValueError``. Encoding checks the values further.

    With ``trim``, trailing empty strings are dropped, as the service does for reads and sends.
    """
    given = json.loads(text or "[]")
    if not isinstance(given, list):
        raise ValueError("they are not a JSON array")
    while trim and given[-1:] == [""]:
        given.pop()
    if len(given) < len(inputs):
        raise ValueError(f"{inputs[len(given)].name or f'arg{len(given)}'} is missing")
    return [_from_json(p, value) for p, value in zip(inputs, given, strict=True)]


def _from_json(parameter: Parameter, value: Any) -> Any:
    parts = parameter.parts
    match parameter.kind, value:
        case "bool", _:  # The service's encoder goes by truthiness, so "no" and "0" are true.
            return value not in (False, "false", "", None)
        case "int" | "uint", str() if _INTEGER.fullmatch(value):
            return int(value, 16 if "x" in value else 10)
        case "bytes", str() if value.startswith("0x"):
            return bytes.fromhex(value[2:])
        case "array", list():
            return [_from_json(parts[0], item) for item in value]
        case "tuple", dict() if all(part.name in value for part in parts):
            return tuple(_from_json(part, value[part.name]) for part in parts)
        case "tuple", list():
            return tuple(_from_json(part, item) for part, item in zip(parts, value, strict=True))
    return value


def to_json(parameter: Parameter, value: Any, *, named: bool = False) -> Any:
    """Convert a decoded value. A tuple becomes an array or, with ``named``, an object."""
    match parameter.kind:
        case "tuple" if named:
            return by_name(parameter.parts, value)
        case "tuple":
            return [to_json(p, item) for p, item in zip(parameter.parts, value, strict=True)]
        case "array":
            return [to_json(parameter.parts[0], item, named=named) for item in value]
        case "address":
            return checksummed(value)
        case "bytes":
            return "0x" + value.hex()
    return value if parameter.kind == "bool" else str(value)


def by_name(parameters: Sequence[Parameter], values: Sequence[Any]) -> dict[str, Any]:
    return {
        parameter.name or f"unnamedOutput{index}": to_json(parameter, value, named=True)
        for index, (parameter, value) in enumerate(zip(parameters, values, strict=True))
    }


def to_trace_text(parameter: Parameter, value: Any) -> str:
    """Format an argument as ``executedCall.args`` shows it."""
    shown = to_json(parameter, value)
    return shown if isinstance(shown, str) else json.dumps(shown, separators=(",", ":"))


def to_error_text(shown: Any) -> str:
    """Format a result of ``to_json`` as JavaScript's ``String`` does, for a revert reason."""
    if isinstance(shown, list):
        return ",".join(map(to_error_text, shown))
    return shown if isinstance(shown, str) else json.dumps(shown)
