"""The events that a call's transaction logged."""

from collections.abc import Mapping
from typing import Any

import attrs

from ..errors import ConfigurationError
from .abi import AbiEntry, ContractFunction
from .parameters import Parameter, as_tuple, load_eth_abi


def _token_event(name: str, first: str, second: str) -> AbiEntry:
    parties = (Parameter(each, "address", indexed=True) for each in (first, second))
    return AbiEntry("event", name, (*parties, Parameter("value", "uint256")))


# Most calls move tokens, whose events are in the token's ABI and not in the contract's.
_TOKEN_EVENTS = (
    _token_event("Transfer", "from", "to"),
    _token_event("Approval", "owner", "spender"),
)


@attrs.frozen(kw_only=True)
class ContractEvent:
    """One log of a transaction, decoded if the call's ABI or ERC-20 describes it.

    Attributes:
        contract: The address that logged it. Any contract can log any event, so check this.
        name: The event's name, or None if it was not decoded.
        args: Its arguments by name, or as ``arg0``, ``arg1`` and so on where they have none. An
            indexed string, bytes, array or tuple is logged only as its 32-byte hash.
        topics: The raw topics, as 0x hex.
        data: The raw data, as 0x hex.
    """

    contract: str
    name: str | None = None
    args: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    topics: tuple[str, ...]
    data: str

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON types. Integers are strings, and bytes are 0x hex."""
        return {
            "contract": self.contract,
            "name": self.name,
            "args": {name: _to_json(value) for name, value in self.args.items()},
            "topics": list(self.topics),
            "data": self.data,
        }


def _to_json(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, bytes):
        return "0x" + value.hex()
    return value if isinstance(value, bool) else str(value)


def decode_event(
    function: ContractFunction, contract: str, topics: tuple[str, ...], data: str
) -> ContractEvent:
    event = ContractEvent(contract=contract, topics=topics, data=data)
    for entry in (*function.events, *_TOKEN_EVENTS):
        if topics[:1] == ("0x" + entry.signature_hash.hex(),):
            args = _decode_arguments(entry, topics[1:], data)
            if args is not None:
                return attrs.evolve(event, name=entry.name, args=args)
    return event


def decode_again(function: ContractFunction, event: ContractEvent, path: str) -> ContractEvent:
    """Give an event that was read from JSON its Python values, or raise ``ValueError``.

    JSON does not tell a number from a string, so the arguments are decoded from the raw log.
    """
    if event.name is None:
        return attrs.evolve(event, args={})
    decoded = decode_event(function, event.contract, event.topics, event.data)
    if (decoded.name, decoded.to_dict()["args"]) != (event.name, event.args):
        raise ValueError(f"{path} has a name or arguments that its topics and data do not give")
    return decoded


def _decode_arguments(entry: AbiEntry, topics: tuple[str, ...], data: str) -> dict[str, Any] | None:
    """None if the log does not fit. ERC-721's Transfer, for one, has the same topic as ERC-20's."""
    try:
        eth_abi = load_eth_abi()
    except ConfigurationError:  # A journal must still be listed where the extra is not installed.
        return None
    inputs = [_as_logged(parameter) for parameter in entry.inputs]
    indexed = [each.canonical_type for each in inputs if each.indexed]
    if len(indexed) != len(topics):
        return None
    try:
        from_topics = iter(eth_abi.decode(indexed, bytes.fromhex("".join(t[2:] for t in topics))))
        others = [each.canonical_type for each in inputs if not each.indexed]
        from_data = iter(eth_abi.decode(others, bytes.fromhex(data[2:])))
    except (eth_abi.exceptions.DecodingError, ValueError, OverflowError):
        return None
    decoded = [next(from_topics if each.indexed else from_data) for each in inputs]
    values = as_tuple(inputs).from_json(decoded)  # For the same Python types as a read gives.
    return {each.name or f"arg{index}": values[index] for index, each in enumerate(inputs)}


def _as_logged(parameter: Parameter) -> Parameter:
    is_hashed = parameter.element or parameter.type in ("string", "bytes", "tuple")
    if parameter.indexed and is_hashed:
        return Parameter(parameter.name, "bytes32", indexed=True)
    return parameter
