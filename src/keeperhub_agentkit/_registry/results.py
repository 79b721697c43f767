"""Write a tool's result as JSON without losing precision, even for a JavaScript reader."""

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

# A double cannot hold every integer from this one up. In wei, it is only 0.009 ETH.
FIRST_UNSAFE_INTEGER = 2**53
# These are written with str(), which gives a secret's mask and not its value.
_AS_TEXT = (UUID, PurePath, Fraction, AnyUrl, SecretStr, SecretBytes)


def to_json(result: object) -> str:
    text = json.dumps(_to_jsonable(result, "result", ()), ensure_ascii=False)
    # UTF-8 cannot encode a lone surrogate. Python's backslash escape for one is valid JSON.
    return text.encode(errors="backslashreplace").decode()


def _to_jsonable(value: Any, path: str, parents: tuple[int, ...]) -> Any:
    if id(value) in parents:
        raise ValueError(f"{path} contains itself")
    parents = (*parents, id(value))
    match value:
        case Enum():
            return _to_jsonable(value.value, path, parents)
        case None | bool() | str():
            return value
        case int():
            # str() refuses very long integers, so they are converted to Decimal first.
            return value if abs(value) < FIRST_UNSAFE_INTEGER else str(Decimal(value))
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case Decimal():
            # Models misread 1E-18, so digits are written out unless the exponent is huge.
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
            return _to_jsonable(_dump_model(value), path, parents)
        case Mapping():
            return _to_object(value, path, parents)
        case _ if (names := _field_names(value)) is not None:
            return _to_object({name: getattr(value, name) for name in names}, path, parents)
        case list() | tuple() | deque() | ValuesView() | Set():
            items = [_to_jsonable(item, f"{path}[{i}]", parents) for i, item in enumerate(value)]
            return sorted(items, key=_sort_key) if isinstance(value, Set) else items
    raise TypeError(f"{path} is of type {type(value).__qualname__}")


def _to_object(mapping: Mapping[Any, Any], path: str, parents: tuple[int, ...]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in mapping.items():
        name = _to_jsonable(key, f"a key of {path}", parents)
        if not isinstance(name, str):
            name = json.dumps(name)
        if name in members:
            raise ValueError(f"two keys of {path} are both written {name!r}")
        members[name] = _to_jsonable(value, f"{path}.{name}", parents)
    return members


def _dump_model(model: BaseModel) -> object:
    # Pydantic's JSON mode is avoided, because it turns NaN into null and fails on most bytes.
    try:
        return model.model_dump(warnings=False)
    except TypeError:
        # Pydantic cannot dump a set of models, because dicts are unhashable. Dump the fields one
        # at a time, so that the others keep their serialisers and exclusions.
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


def _sort_key(item: object) -> tuple[float, str]:
    """Order a set's members, so that a result is the same text in every process."""
    return (item, "") if isinstance(item, int | float) else (math.inf, json.dumps(item))
