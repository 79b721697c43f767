"""Turning the public values into JSON types, and back."""

import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from types import UnionType
from typing import Any, Literal, get_args, get_origin

import attrs

from .amounts import format_amount
from .text import quote_value

_AMOUNT = re.compile(r"-?[0-9]{1,100}(\.[0-9]{1,300})?")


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


def fields_from_json(cls: type, data: object, path: str, **given: object) -> dict[str, Any]:
    """Return the arguments of an attrs class, each checked against its annotation.

    Keys that are not fields are ignored, since a later release may add some.

    Args:
        cls: The class.
        data: What ``as_json`` made of an instance.
        path: What an error calls ``data``.
        given: The fields that the caller has already read.

    Raises:
        ValueError: A field is missing or has the wrong type.
    """
    if not isinstance(data, Mapping):
        raise ValueError(f"{path} must be a dictionary, not {quote_value(data)}")
    for field in attrs.fields(cls):
        if field.name in given:
            continue
        if field.name in data:
            given[field.name] = from_json(field.type, data[field.name], f"{path}.{field.name}")
        elif field.default is attrs.NOTHING:
            raise ValueError(f"{path}.{field.name} is missing")
    return given


def from_json(kind: Any, value: object, path: str) -> Any:
    """The inverse of ``as_json`` for a value of the type ``kind``. It raises ``ValueError``."""
    origin = get_origin(kind)
    if origin is UnionType:  # The only unions are of the form ``X | None``.
        return None if value is None else from_json(get_args(kind)[0], value, path)
    if origin is tuple:
        items = enumerate(from_json(list, value, path))
        return tuple(from_json(get_args(kind)[0], item, f"{path}[{n}]") for n, item in items)
    if origin is Literal:  # Reasons are an open set, so any text is accepted.
        return from_json(str, value, path)
    if attrs.has(kind):
        return kind(**fields_from_json(kind, value, path))
    if kind is datetime:
        return _time(from_json(str, value, path), path)
    if kind is Decimal:
        if not _AMOUNT.fullmatch(text := from_json(str, value, path)):
            raise ValueError(f"{path} must be a plain number, not {quote_value(value)}")
        return Decimal(text)
    if type(value) is not kind:
        raise ValueError(f"{path} must be of type {kind.__name__}, not {quote_value(value)}")
    return value


def _time(text: str, path: str) -> datetime:
    problem = f"{path} must be an ISO 8601 time with a UTC offset, not {quote_value(text)}"
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(problem) from None
    if time.tzinfo is None:
        raise ValueError(problem)
    return time
