"""A contract's function, with the errors and events of its ABI."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import attrs

from .._values.text import quote_value
from .encoding import keccak, load_eth_abi
from .errors import InvalidCall
from .parameters import Parameter, as_tuple
from .signatures import MAX_DEPTH, parse_signature

Abi: TypeAlias = str | Sequence[str | Mapping[str, Any]] | Mapping[str, Any]
"""A compiler's JSON ABI or build artifact, parsed or as text, or a list of signatures."""

_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]{0,255}")
# KeeperHub's encoders support no other types: not fixed-point numbers, nor function pointers.
_TYPE = re.compile(
    r"(address|bool|string|tuple|(?:bytes|u?int)(?:[1-9][0-9]{0,2})?)"
    r"((?:\[(?:[1-9][0-9]{0,5})?\]){0,8})"
)


@attrs.frozen
class AbiEntry:
    """One function, error or event of an ABI."""

    kind: str
    name: str
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...] = ()
    mutability: str = "nonpayable"

    @property
    def signature(self) -> str:
        return self.name + as_tuple(self.inputs).canonical_type

    @property
    def signature_hash(self) -> bytes:
        """An event's first topic. Its first four bytes are a function's or an error's selector."""
        return keccak(self.signature)

    def to_json(self) -> dict[str, Any]:
        entry = {"type": self.kind, "name": self.name, "inputs": _parameters_to_json(self.inputs)}
        if self.kind == "function":
            entry |= {
                "outputs": _parameters_to_json(self.outputs),
                "stateMutability": self.mutability,
            }
        return entry

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        """Read an entry, or raise ``ValueError``. The sizes of its types are not checked yet."""
        # Compilers before Solidity 0.4.16 wrote two flags in place of stateMutability.
        older = "view" if entry.get("constant") else "payable" if entry.get("payable") else None
        return cls(
            kind=entry.get("type", "function"),
            name=_name(entry.get("name")),
            inputs=_parameters_from_json(entry.get("inputs", []), 1),
            outputs=_parameters_from_json(entry.get("outputs", []), 1),
            mutability=str(entry.get("stateMutability") or older or "nonpayable"),
        )


def _parameters_to_json(parameters: Sequence[Parameter]) -> list[dict[str, Any]]:
    return [
        {"name": each.name, "type": each.type}
        | ({"components": _parameters_to_json(each.components)} if each.components else {})
        | ({"indexed": True} if each.indexed else {})
        for each in parameters
    ]


def _parameters_from_json(items: object, depth: int) -> tuple[Parameter, ...]:
    if depth > MAX_DEPTH:
        raise ValueError(f"its tuples are nested more than {MAX_DEPTH} deep")
    if not isinstance(items, list | tuple) or not all(isinstance(each, Mapping) for each in items):
        raise ValueError("its inputs, outputs and components must be lists of objects")
    parameters = tuple(_parameter_from_json(item, depth) for item in items)
    names = [each.name for each in parameters if each.name]
    if len(set(names)) < len(names):
        raise ValueError("two of its parameters have the same name")
    return parameters


def _parameter_from_json(item: Mapping[str, Any], depth: int) -> Parameter:
    written = item.get("type")
    if not isinstance(written, str) or not (match := _TYPE.fullmatch(written)):
        raise ValueError(
            f"{quote_value(written)} is not a type that KeeperHub can encode; write a struct as "
            "its fields in parentheses, an enum as uint8 and a contract as address"
        )
    base, arrays = match.groups()
    components: tuple[Parameter, ...] = ()
    if base == "tuple":
        components = _parameters_from_json(item.get("components", []), depth + 1)
        if not components:
            raise ValueError("a tuple needs at least one component")
    return Parameter(
        name=_name(item["name"]) if item.get("name") else "",
        type=(f"{base}256" if base in ("int", "uint") else base) + arrays,
        components=components,
        indexed=item.get("indexed") is True,
    )


def _name(value: object) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        raise ValueError(f"{quote_value(value)} is not a name")
    return value


def _checked_entry(item: Mapping[str, Any]) -> AbiEntry:
    entry, eth_abi = AbiEntry.from_json(item), load_eth_abi()
    for parameter in entry.inputs + entry.outputs:
        try:
            eth_abi.grammar.parse(parameter.canonical_type).validate()
        except eth_abi.exceptions.ABITypeError:
            raise ValueError(f"{parameter.canonical_type} has a size that no ABI allows") from None
    return entry


@attrs.frozen(init=False, repr=False)
class ContractFunction:
    """A function's description, which calls, reads and tools can share.

    Args:
        function: A signature, such as ``"deposit(uint256 assets) payable returns (uint256)"``.
            With ``abi``, the name is enough unless the function is overloaded.
        abi: A compiler's JSON ABI or build artifact, parsed or as text, or a list of signatures.
            Its errors name reverts, and its events decode logs.

    Raises:
        InvalidCall: The signature or the ABI cannot be read, or does not name one function.
        ConfigurationError: The ``contracts`` extra is not installed.
    """

    entry: AbiEntry
    errors: tuple[AbiEntry, ...]
    events: tuple[AbiEntry, ...]

    def __init__(self, function: str, abi: Abi | None = None) -> None:
        load_eth_abi()
        items = [] if abi is None else _abi_items(abi)
        _fill(self, [_find_function(function, items), *_errors_and_events(items)])

    @property
    def name(self) -> str:
        """The bare name, such as ``deposit``."""
        return self.entry.name

    @property
    def signature(self) -> str:
        """The canonical signature, such as ``deposit(uint256,address)``."""
        return self.entry.signature

    @property
    def inputs(self) -> tuple[Parameter, ...]:
        """The parameters, in order."""
        return self.entry.inputs

    @property
    def outputs(self) -> tuple[Parameter, ...]:
        """The declared return values, in order."""
        return self.entry.outputs

    @property
    def payable(self) -> bool:
        """Whether it is declared to accept the native coin."""
        return self.entry.mutability == "payable"

    @property
    def read_only(self) -> bool:
        """Whether it is declared ``view`` or ``pure``."""
        return self.entry.mutability in ("view", "pure")

    @property
    def abi(self) -> list[dict[str, Any]]:
        """A JSON ABI of this function, followed by the errors and events."""
        return [entry.to_json() for entry in (self.entry, *self.errors, *self.events)]

    def result_to_json(self, result: Any) -> Any:
        """Turn what ``read`` returned into JSON, with integers as strings and bytes as hex."""
        single = len(self.outputs) == 1
        return (self.outputs[0] if single else as_tuple(self.outputs)).to_json(result)

    def __repr__(self) -> str:
        return f"ContractFunction({self.signature!r})"

    def __str__(self) -> str:
        return self.signature


def _fill(function: ContractFunction, entries: Sequence[AbiEntry]) -> None:
    errors, events = (
        tuple(dict.fromkeys(each for each in entries if each.kind == kind))
        for kind in ("error", "event")
    )
    function.__attrs_init__(entries[0], errors, events)


def restore_function(abi: Sequence[Mapping[str, Any]]) -> ContractFunction:
    """Rebuild a function from its ``abi`` property. This needs no eth-abi."""
    function = ContractFunction.__new__(ContractFunction)
    _fill(function, [AbiEntry.from_json(item) for item in abi])
    return function


def as_function(function: str | ContractFunction, abi: Abi | None) -> ContractFunction:
    if not isinstance(function, ContractFunction):
        return ContractFunction(function, abi)
    if abi is not None:
        raise InvalidCall("abi", "a ContractFunction already holds its ABI; leave this out")
    return function


def _abi_items(abi: object) -> list[Mapping[str, Any]]:
    try:
        if isinstance(abi, str):
            abi = json.loads(abi.removeprefix("\ufeff"))
        if isinstance(abi, Mapping):  # Foundry, Hardhat and Truffle keep the ABI under this key.
            abi = abi.get("abi")
        if not isinstance(abi, list | tuple) or not all(isinstance(e, str | Mapping) for e in abi):
            raise ValueError("it is not a list of entries, or an object with one under 'abi'")
        return [parse_signature(item) if isinstance(item, str) else item for item in abi]
    except (ValueError, RecursionError) as error:
        problem = f"it cannot be read as a JSON ABI or signatures: {error}"
        raise InvalidCall("abi", f"{problem}. To use a file, give its text.") from None


def _errors_and_events(items: Sequence[Mapping[str, Any]]) -> Iterator[AbiEntry]:
    for item in items:
        # An anonymous event has no topic to recognise it by.
        if item.get("type") in ("error", "event") and not item.get("anonymous"):
            # One with an unsupported type stays undecoded, which should not stop the call.
            with contextlib.suppress(ValueError):
                yield _checked_entry(item)


def _find_function(function: object, items: Sequence[Mapping[str, Any]]) -> AbiEntry:
    functions = [item for item in items if item.get("type", "function") == "function"]
    if not isinstance(function, str):
        raise InvalidCall("function", f"give a signature or a name, not {quote_value(function)}")
    try:
        if _NAME.fullmatch(name := function.strip()):
            if not functions:
                raise ValueError(f"add its parameters, as in '{name}(uint256)', or give an abi")
            return _only_match(name, None, functions)
        entry = _checked_entry(parse_signature(function))
        if entry.kind != "function":
            raise ValueError(f"it is an {entry.kind}, not a function")
        return _only_match(entry.name, entry.signature, functions) if functions else entry
    except ValueError as error:
        raise InvalidCall("function", f"{quote_value(function)} cannot be used: {error}") from None


def _only_match(
    name: str, signature: str | None, functions: Sequence[Mapping[str, Any]]
) -> AbiEntry:
    entries = (_checked_entry(item) for item in functions if item.get("name") == name)
    overloads = {entry.signature: entry for entry in entries}
    if not overloads:
        raise ValueError("the ABI has no function of that name")
    if signature in overloads:
        return overloads[signature]
    if signature is None and len(overloads) == 1:
        return overloads.popitem()[1]
    raise ValueError(f"give one of the ABI's signatures for it: {', '.join(overloads)}")
