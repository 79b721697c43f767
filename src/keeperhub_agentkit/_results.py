"""A tool's result as JSON that loses nothing, even to a reader whose numbers are doubles."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID

import attrs
from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

# From here on a double stands for more than one integer; in wei, that is 0.009 ETH.
_FIRST_UNSAFE_INTEGER = 2**53
# A secret's text is its mask.
_AS_TEXT = (UUID, PurePath, Fraction, AnyUrl, SecretStr, SecretBytes)


def to_json(result: object) -> str:
    text = json.dumps(_plain(result, "result", ()), ensure_ascii=False)
    # Half a surrogate pair cannot be sent as UTF-8, and Python's escape for it is also JSON's.
    return text.encode(errors="backslashreplace").decode()


def _plain(value: Any, path: str, parents: tuple[int, ...]) -> Any:
    if id(value) in parents:
        raise ValueError(f"{path} contains itself")
    parents = (*parents, id(value))
    match value:
        case Enum():
            return _plain(value.value, path, parents)
        case None | bool() | str():
            return value
        case int():
            # Through Decimal, since str() refuses very long integers.
            return value if abs(value) < _FIRST_UNSAFE_INTEGER else str(Decimal(value))
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case Decimal():
            # A model misreads 1E-18, but an absurd exponent must not become a page of zeros.
            return format(value, "f") if abs(value.adjusted()) <= 100 else str(value)
        case bytes() | bytearray() | memoryview():
            return "0x" + bytes(value).hex()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return to_jsonable_python(value)
        case _ if isinstance(value, _AS_TEXT):
            return str(value)
        case BaseModel():
            return _plain(_dumped(value), path, parents)
        case Mapping():
            return _object(value, path, parents)
        case _ if (names := _field_names(value)) is not None:
            return _object({name: getattr(value, name) for name in names}, path, parents)
        case list() | tuple() | deque() | ValuesView() | Set():
            items = [_plain(item, f"{path}[{i}]", parents) for i, item in enumerate(value)]
            return sorted(items, key=_order) if isinstance(value, Set) else items
    raise TypeError(f"{path} is of type {type(value).__qualname__}")


def _object(mapping: Mapping[Any, Any], path: str, parents: tuple[int, ...]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in mapping.items():
        name = _plain(key, f"a key of {path}", parents)
        if not isinstance(name, str):
            name = json.dumps(name)
        if name in members:
            raise ValueError(f"two keys of {path} are both written {name!r}")
        members[name] = _plain(value, f"{path}.{name}", parents)
    return members


def _dumped(model: BaseModel) -> object:
    # Not pydantic's JSON mode, which turns NaN into null and fails on most bytes.
    try:
        return model.model_dump(warnings=False)
    except TypeError:
        # pydantic cannot dump a set of models, whose dicts have no hash. Such a field is taken
        # as it is; the others keep their serialisers and exclusions.
        members: dict[str, object] = {}
        for name in [*(name for name, _ in model), *type(model).model_computed_fields]:
            try:
                members |= model.model_dump(include={name}, warnings=False)
            except TypeError:
                members[name] = getattr(model, name)
        return members


def _field_names(value: object) -> list[str] | None:
    kind = type(value)
    if attrs.has(kind):
        return [field.name for field in attrs.fields(kind)]
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(value._fields)
    return None


def _order(item: object) -> tuple[float, str]:
    """Sorts a set's members, so that one result reads the same in every process."""
    return (item, "") if isinstance(item, int | float) else (math.inf, json.dumps(item))
