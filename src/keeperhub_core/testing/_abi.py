"""The Solidity ABI: types, signatures and the binary encoding.

The model has its own implementation, so that it shares no mistake with the client's encoder and
works without the ``contracts`` extra. Addresses are lower-case strings, arrays are lists and
structs are tuples. Malformed types, values and data raise ``ValueError``.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ._formats import is_address, keccak256

_WORD = 32
_ELEMENTARY = re.compile(r"(address|bool|string)|(bytes|u?int)([1-9][0-9]{0,2})?")
_ARRAY = re.compile(r"(.+)\[([0-9]*)\]")
_SIGNATURE = re.compile(r"\s*(\w+)\s*\((.*?)\)([a-z\s]*?)(?:returns\s*\((.*)\))?\s*", re.DOTALL)
_PARAMETER = re.compile(r"(?:\((.*)\)|(\w+))((?:\[[0-9]*\])*)(?:[\w\s]*\s(\w+))?", re.DOTALL)


class Parameter(NamedTuple):
    """An ABI type, with the name that it has in a parameter list or a struct."""

    name: str
    kind: str
    """``address``, ``bool``, ``string``, ``bytes``, ``int``, ``uint``, ``tuple`` or ``array``."""
    size: int | None = None
    """An integer's bits, or the fixed length of bytes or an array."""
    parts: tuple["Parameter", ...] = ()
    """A tuple's components, or an array's one element type."""

    @property
    def type(self) -> str:
        if self.kind == "tuple":
            return f"({','.join(part.type for part in self.parts)})"
        if self.kind == "array":
            return f"{self.parts[0].type}[{self.size or ''}]"
        return f"{self.kind}{self.size or ''}"

    @property
    def is_dynamic(self) -> bool:
        unsized = self.kind in ("string", "bytes", "array") and self.size is None
        return unsized or any(part.is_dynamic for part in self.parts)


class Function(NamedTuple):
    """A contract's function, or one of its custom errors."""

    name: str
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    mutability: str

    @property
    def signature(self) -> str:
        return self.name + Parameter("", "tuple", parts=self.inputs).type

    @property
    def selector(self) -> bytes:
        return keccak256(self.signature.encode())[:4]

    def calldata(self, *args: Any) -> bytes:
        return self.selector + encode(self.inputs, args)


def read_function(entry: dict[str, Any]) -> Function:
    """Read one entry of a JSON ABI."""
    try:
        inputs, outputs = (_parameters(entry.get(side, [])) for side in ("inputs", "outputs"))
        return Function(str(entry["name"]), inputs, outputs, str(entry.get("stateMutability")))
    except (AttributeError, KeyError, TypeError):
        raise ValueError("the ABI entry is malformed") from None


def parse_function(signature: str) -> Function:
    """Read a signature such as ``deposit(uint256 assets) payable returns (uint256)``."""
    match = _SIGNATURE.fullmatch(signature)
    if not match:
        raise ValueError(f"{signature!r} is not a function signature")
    name, inputs, modifiers, outputs = match.groups("")
    mutability = "payable" if "payable" in modifiers.split() else "nonpayable"
    return Function(name, _parameters(_parse(inputs)), _parameters(_parse(outputs)), mutability)


def _parse(text: str) -> list[dict[str, Any]]:
    """Turn a parameter list into the form that a JSON ABI gives it."""
    items, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    entries = []
    for item in items if text.strip() else ():
        match = _PARAMETER.fullmatch(item.strip())
        if not match:
            raise ValueError(f"{item!r} is not a parameter")
        components, base, arrays, name = match.groups("")
        kind = (base or "tuple") + arrays
        entries.append({"name": name, "type": kind, "components": _parse(components)})
    return entries


def _parameters(entries: list[dict[str, Any]]) -> tuple[Parameter, ...]:
    return tuple(_parameter(entry, entry["type"]) for entry in entries)


def _parameter(entry: dict[str, Any], type_name: str) -> Parameter:
    name = str(entry.get("name") or "")
    if array := _ARRAY.fullmatch(type_name):
        length = int(array[2]) if array[2] else None
        return Parameter(name, "array", length, (_parameter(entry, array[1]),))
    if type_name == "tuple":
        return Parameter(name, "tuple", parts=_parameters(entry["components"]))
    match = _ELEMENTARY.fullmatch(type_name)
    if not match:
        raise ValueError(f"{type_name!r} is not an ABI type")
    kind = match[1] or match[2]
    return Parameter(name, kind, int(match[3]) if match[3] else 256 if "int" in kind else None)


def encode(parameters: Sequence[Parameter], values: Sequence[Any]) -> bytes:
    if len(parameters) != len(values):
        raise ValueError(f"expected {len(parameters)} values, and got {len(values)}")
    encoded = [(p.is_dynamic, _encode_one(p, v)) for p, v in zip(parameters, values, strict=True)]
    head_size = sum(_WORD if dynamic else len(data) for dynamic, data in encoded)
    head = tail = b""
    for dynamic, data in encoded:
        head += (head_size + len(tail)).to_bytes(_WORD) if dynamic else data
        tail += data if dynamic else b""
    return head + tail


def _encode_one(parameter: Parameter, value: Any) -> bytes:
    _, kind, size, parts = parameter
    if kind == "string" and isinstance(value, str):
        kind, value = "bytes", value.encode()
    match kind, value:
        case "tuple", list() | tuple():
            return encode(parts, value)
        case "array", list() | tuple() if size in (None, len(value)):
            return _length(size, value) + encode(parts * len(value), value)
        case "bytes", bytes() if size in (None, len(value)):
            return _length(size, value) + value + bytes(-len(value) % _WORD)
        case "address", str() if is_address(value):
            return int(value, 16).to_bytes(_WORD)
        case "bool", bool():
            return value.to_bytes(_WORD)
        case "uint", int() if size and 0 <= value < 2**size:
            return value.to_bytes(_WORD)
        case "int", int() if size and -(2 ** (size - 1)) <= value < 2 ** (size - 1):
            return value.to_bytes(_WORD, signed=True)
    raise ValueError(f"{value!r} is not a valid {parameter.type}")


def _length(fixed_size: int | None, value: Sequence[Any]) -> bytes:
    return len(value).to_bytes(_WORD) if fixed_size is None else b""


def decode(parameters: Sequence[Parameter], data: bytes) -> list[Any]:
    values, position = [], 0
    for parameter in parameters:
        start = _read_word(data[position:]) if parameter.is_dynamic else position
        values.append(_decode_one(parameter, data[start:]))
        position += _head_size(parameter)
    return values


def _head_size(parameter: Parameter) -> int:
    if parameter.is_dynamic or parameter.kind not in ("tuple", "array"):
        return _WORD
    return sum(map(_head_size, parameter.parts)) * (parameter.size or 1)


def _decode_one(parameter: Parameter, data: bytes) -> Any:
    _, kind, size, parts = parameter
    if kind == "tuple":
        return tuple(decode(parts, data))
    if kind in ("array", "bytes", "string"):
        if size is None:
            size, data = _read_word(data), data[_WORD:]
        if size > len(data):
            raise ValueError("the data is too short")
        if kind == "array":
            return decode(parts * size, data)
        return data[:size] if kind == "bytes" else data[:size].decode()
    number = _read_word(data, signed=kind == "int")
    if kind == "address":
        return f"0x{number % 2**160:040x}"
    return bool(number) if kind == "bool" else number


def _read_word(data: bytes, *, signed: bool = False) -> int:
    if len(data) < _WORD:
        raise ValueError("the data is too short")
    return int.from_bytes(data[:_WORD], signed=signed)


def encode_call(signature: str, *args: Any) -> bytes:
    """Return the calldata for a function given by its signature, as a ``Ledger`` needs it."""
    return parse_function(signature).calldata(*args)
