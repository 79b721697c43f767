"""A tool's pydantic models: which can be published, their JSON Schemas, and parsing by them."""

import json
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, RootModel, ValidationError

from keeperhub_core.formatting import quote_value

from ._errors import InvalidToolArguments, ToolRegistrationError, described

Mode = Literal["validation", "serialization"]
Model = TypeVar("Model", bound=BaseModel)

_FIELD_KINDS = ("model-field", "typed-dict-field", "dataclass-field")
_ALIASES = ("validation_alias", "serialization_alias")
_MOST_PROBLEMS = 10


def json_schema(model: type[BaseModel], mode: Mode) -> dict[str, Any]:
    schema = model.model_json_schema(mode=mode)
    # A model that refers to itself comes as a bare reference, and model APIs want an object.
    (top,) = schema.pop("allOf") if schema.keys() == {"$defs", "allOf"} else [schema]
    if reference := top.pop("$ref", None):
        return {**schema["$defs"][reference.rpartition("/")[2]], **schema}
    return schema


def check_model(model: object, mode: Mode, culprit: str) -> None:
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise ToolRegistrationError(
            f"{culprit} must be a pydantic model class, not {quote_value(model)}"
        )
    culprit = f"{culprit} {model.__name__}"
    try:
        schema = json_schema(model, mode)
        json.dumps(schema)
    except Exception as error:
        raise ToolRegistrationError(f"{culprit} has no JSON Schema: {described(error)}") from error
    if issubclass(model, RootModel) or schema.get("type") != "object":
        raise ToolRegistrationError(f"{culprit} is not an object with named fields")
    # Adapters publish a field under one name and pass it under the other, so that its value
    # is dropped and its default takes over.
    if aliased := sorted(set(_aliased_fields(model.__pydantic_core_schema__))):
        raise ToolRegistrationError(
            f"{culprit} has aliases, on {', '.join(aliased)}; give each field one name"
        )


def _aliased_fields(node: object, key: object = None) -> Iterator[str]:
    """Reads the core schema, where nested models, dataclasses and typed dicts look alike."""
    if isinstance(node, dict):
        if node.get("type") in _FIELD_KINDS:
            name = node.get("name", key)
            if any(node.get(alias, name) != name for alias in _ALIASES):
                yield name
        for child_key, child in node.items():
            yield from _aliased_fields(child, child_key)
    elif isinstance(node, list | tuple):
        for child in node:
            yield from _aliased_fields(child)


def parse_arguments(model: type[Model], arguments: object, tool_name: str) -> Model:
    text = _as_json(arguments)
    try:
        return model.model_validate(arguments) if text is None else model.model_validate_json(text)
    except ValidationError as error:
        raise InvalidToolArguments(tool_name, problems_of(error)) from error


def _as_json(arguments: object) -> str | None:
    """Arguments that came as JSON are parsed as JSON: a strict model takes a date no other way."""
    if isinstance(arguments, str):
        # Some model APIs send no text at all for a tool without arguments.
        return arguments or "{}"
    try:
        return json.dumps(arguments)
    except (TypeError, ValueError, RecursionError):
        return None  # Python objects, such as those that LangChain has parsed already.


def problems_of(error: ValidationError) -> tuple[str, ...]:
    """Bounded, since they go back into the model's context, and a key can be of any length."""
    found = error.errors()
    problems = [
        f"{cut('.'.join(map(str, each['loc'])) or 'arguments', 80)}: {cut(each['msg'], 300)}"
        for each in found[:_MOST_PROBLEMS]
    ]
    if len(found) > _MOST_PROBLEMS:
        problems.append(f"and {len(found) - _MOST_PROBLEMS} more")
    return tuple(problems)


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
