"""Turning the public values into JSON types. ``structuring.py`` reads them back."""

from datetime import datetime
from decimal import Decimal
from typing import Any

import attrs

from .amounts import format_amount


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
