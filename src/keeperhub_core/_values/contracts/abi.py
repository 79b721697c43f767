"""A contract's function, with the errors and events of its ABI."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import attrs

from ..text import quote_value
from .abi_sources import Abi, AbiItem, abi_items
from .errors import InvalidCall
from .parameters import Parameter, as_tuple, keccak, load_eth_abi
from .signatures import MAX_DEPTH, Declarations, kind_and_name

_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]{0,255}")
# KeeperHub's encoders support no other types: not fixed-point numbers, nor function pointers.
_TYPE = re.compile(
    r"(address|bool|string|tuple|(?:bytes|u?int)(?:[1-9][0-9]{0,2})?)"
    r"((?:\[(?:[1-9][0-9]{0,5})?\]){0,8})"
)
_BASE_TYPES = {
    *("address", "bool", "string", "tuple", "bytes", "int", "uint"),
    *(f"bytes{size}" for size in range(1, 33)),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in range(8, 257, 8)),
}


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
        """Read an entry, or raise ``ValueError``."""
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
    parameters = [_parameter_from_json(item, depth) for item in items]
    # Old Vyper called every output "out". A shared name identifies nothing, so positions are used.
    uses = Counter(each.name for each in parameters)
    return tuple(
        attrs.evolve(each, name="") if uses[each.name] > 1 else each for each in parameters
    )


def _parameter_from_json(item: Mapping[str, Any], depth: int) -> Parameter:
    written = item.get("type")
    if not isinstance(written, str) or not (match := _TYPE.fullmatch(written)):
        raise ValueError(
            f"{quote_value(written)} is not a type that KeeperHub can encode; write a struct as "
            "its fields in parentheses, an enum as uint8 and a contract as address"
        )
    base, arrays = match.groups()
    if base not in _BASE_TYPES:
        raise ValueError(f"{written} has a size that no ABI allows")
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


@attrs.frozen(init=False, repr=False)
class ContractFunction:
    """A function's description, which calls, reads and tools can share.

    Args:
        function: A signature, such as ``"deposit(uint256 assets) payable returns (uint256)"``.
            With ``abi``, the name is enough unless the function is overloaded.
        abi: A JSON ABI, build artifact or explorer's reply, parsed or as text, or a list of
            signatures. Its errors name reverts, and its events decode logs.

    Raises:
        InvalidCall: The signature or the ABI cannot be read, or does not name one function.
        ConfigurationError: The ``contracts`` extra is not installed.
    """

    entry: AbiEntry
    errors: tuple[AbiEntry, ...]
    events: tuple[AbiEntry, ...]

    def __init__(self, function: str, abi: Abi | None = None) -> None:
        load_eth_abi()
        entries = _Entries([] if abi is None else abi_items(abi))
        _fill(self, [entries.find_function(function), *entries.errors_and_events()])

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


class _Entries:
    """The entries of an ABI. Each is read only when needed, so a bad one spoils no other."""

    def __init__(self, items: Sequence[AbiItem]) -> None:
        self._items = [(*_kind_and_name(item), item) for item in items]
        self._declarations = Declarations(item for item in items if isinstance(item, str))

    def errors_and_events(self) -> Iterator[AbiEntry]:
        for kind, _, item in self._items:
            # One that cannot be read stays undecoded, which should not stop the call.
            with contextlib.suppress(ValueError):
                # An anonymous event has no topic to recognise it by.
                if kind in ("error", "event") and not (entry := self._json(item)).get("anonymous"):
                    yield AbiEntry.from_json(entry)

    def find_function(self, function: object) -> AbiEntry:
        if not isinstance(function, str):
            raise InvalidCall(
                "function", f"give a signature or a name, not {quote_value(function)}"
            )
        try:
            if _NAME.fullmatch(name := function.strip()):
                return self._by_name(name)
            return self._by_signature(AbiEntry.from_json(self._json(function)))
        except ValueError as error:
            problem = f"{quote_value(function)} cannot be used: {error}"
            raise InvalidCall("function", problem) from None

    def _by_name(self, name: str) -> AbiEntry:
        if not self._items:
            raise ValueError(f"add its parameters, as in '{name}(uint256)', or give an abi")
        overloads, problems = self._overloads(name)
        # The overload that cannot be read may be the one that was meant.
        if len(overloads) != 1 or problems:
            raise self._no_match(overloads, problems)
        return overloads.popitem()[1]

    def _by_signature(self, given: AbiEntry) -> AbiEntry:
        if given.kind != "function":
            raise ValueError(f"it is an {given.kind}, not a function")
        overloads, problems = self._overloads(given.name)
        if entry := overloads.get(given.signature):
            # Old and hand-written ABIs leave these out, so the signature may add them.
            if (entry.mutability, given.mutability) == ("nonpayable", "payable"):
                entry = attrs.evolve(entry, mutability="payable")
            return attrs.evolve(entry, outputs=entry.outputs or given.outputs)
        if problems or not self._has("function"):
            return given
        raise self._no_match(overloads, problems)

    def _overloads(self, name: str) -> tuple[dict[str, AbiEntry], list[str]]:
        """Return the functions of this name by signature, and why any others cannot be read."""
        entries, problems = [], []
        for kind, item_name, item in self._items:
            if (kind, item_name) == ("function", name):
                try:
                    entries.append(AbiEntry.from_json(self._json(item)))
                except ValueError as error:
                    problems.append(f"the ABI's entry {quote_value(item)} cannot be read: {error}")
        return {entry.signature: entry for entry in entries}, problems

    def _no_match(self, overloads: Mapping[str, AbiEntry], problems: Sequence[str]) -> ValueError:
        if overloads:
            return ValueError(f"give one of the ABI's signatures for it: {', '.join(overloads)}")
        if problems:
            return ValueError(f"{problems[0]}. Correct the entry, or give the whole signature")
        problem = "no function of that name" if self._has("function") else "no functions"
        if self._has("fallback") or not self._has("function"):
            problem += ", and is probably a proxy's; give the ABI of its implementation"
        return ValueError(f"the ABI has {problem}")

    def _has(self, wanted: str) -> bool:
        return any(kind == wanted for kind, _, _ in self._items)

    def _json(self, item: AbiItem) -> Mapping[str, Any]:
        return self._declarations.parse(item) if isinstance(item, str) else item


def _kind_and_name(item: AbiItem) -> tuple[object, object]:
    if isinstance(item, str):
        return kind_and_name(item)
    return item.get("type", "function"), item.get("name")
