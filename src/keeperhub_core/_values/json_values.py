"""The JSON form of the public values: writing it, and the checks for reading an operation."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar

import attrs

from .amounts import format_amount
from .chains import Chain, parse_chain
from .errors import InvalidTransfer
from .structuring import Mismatch, structure
from .text import quote_value

T = TypeVar("T")


class JsonValue:
    """A base for attrs classes. A field with ``metadata={"json": False}`` is left out."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types. Amounts are strings, and times are ISO 8601."""
        return _fields_as_json(self)


def _fields_as_json(value: Any) -> dict[str, Any]:
    fields = [field for field in attrs.fields(type(value)) if field.metadata.get("json", True)]
    return {field.name: as_json(getattr(value, field.name)) for field in fields}


def as_json(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if attrs.has(type(value)):
        return _fields_as_json(value)
    if isinstance(value, tuple):
        return [as_json(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, Decimal):
        return format_amount(value)
    return str(value) if isinstance(value, str) else value  # This turns a Reason into plain text.


def read_fields(data: object, shape: type[T], name: str = "") -> T:
    """Return the data in this shape, or raise ``InvalidTransfer`` that names the key."""
    try:
        return structure(data, shape, name)
    except Mismatch as error:
        raise InvalidTransfer(error.path or "data", error.problem) from None


def read_chain(data: Mapping[str, Any], chains: Iterable[Chain]) -> Chain:
    """Return the chain that ``data`` names, looking in ``chains`` first.

    A dictionary only names its chain. If it could describe one, its sender could choose which
    token the limits count as USDC.
    """
    name = data["chain"]
    own = (each for each in chains if name in (each.name, each.id, str(each.id)))
    chain = next(own, None) or parse_chain(name)
    if data.get("chain_id", chain.id) not in (chain.id, str(chain.id)):
        raise InvalidTransfer(
            "chain_id",
            f"{chain.name} has the id {chain.id}, not {quote_value(data['chain_id'])}; "
            "pass a chain of your own in chains=",
        )
    return chain
