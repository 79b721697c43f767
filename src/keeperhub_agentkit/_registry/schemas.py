"""Check a tool's pydantic models, publish them as JSON Schema, and parse arguments with them."""

import json
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, RootModel, ValidationError

from keeperhub_core.formatting import quote_value

from .._errors import InvalidToolArguments, ToolRegistrationError, as_registration_error

Mode = Literal["validation", "serialization"]
Model = TypeVar("Model", bound=BaseModel)

_FIELD_KINDS = ("model-field", "typed-dict-field", "dataclass-field")
_ALIASES = ("validation_alias", "serialization_alias")
_MAX_PROBLEMS = 10


def json_schema(model: type[BaseModel], mode: Mode) -> dict[str, Any]:
    schema = model.model_json_schema(mode=mode)
    # Pydantic writes a recursive model as a bare $ref, but LLM APIs need an object at the top.
    (top,) = schema.pop("allOf") if schema.keys() == {"$defs", "allOf"} else [schema]
    if reference := top.pop("$ref", None):
        return {**schema["$defs"][reference.rpartition("/")[2]], **schema}
    return schema


def check_model(model: object, mode: Mode, subject: str) -> None:
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise ToolRegistrationError(
            f"{subject} must be a pydantic model class, not {quote_value(model)}"
        )
    subject = f"{subject} {model.__name__}"
    with as_registration_error(f"{subject} has no JSON Schema"):
        schema = json_schema(model, mode)
        json.dumps(schema)
    if issubclass(model, RootModel) or schema.get("type") != "object":
        raise ToolRegistrationError(f"{subject} is not an object with named fields")
    # Some adapters publish an aliased field under one name and pass it under the other. The
    # value is then dropped, and the field silently takes its default.
    if aliased := sorted(set(_aliased_fields(model.__pydantic_core_schema__))):
        raise ToolRegistrationError(
            f"{subject} has aliases, on {', '.join(aliased)}; give each field one name"
        )


def _aliased_fields(node: object, key: object = None) -> Iterator[str]:
    """Walk pydantic's core schema, where models, dataclasses and typed dicts have one shape."""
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
    """Return the arguments as JSON text, the only form in which a strict model accepts a date."""
    if isinstance(arguments, str):
        # Some model APIs send no text at all for a tool without arguments.
        return arguments or "{}"
    try:
        return json.dumps(arguments)
    except (TypeError, ValueError, RecursionError):
        return None  # These are Python objects, such as those that LangChain has already parsed.


def problems_of(error: ValidationError) -> tuple[str, ...]:
    """Describe each problem in a line. The text is limited, since the model has to read it."""
    found = error.errors()
    problems = [
        truncate(".".join(map(str, each["loc"])) or "arguments", 80)
        + f": {truncate(each['msg'], 300)}"
        for each in found[:_MAX_PROBLEMS]
    ]
    if len(found) > _MAX_PROBLEMS:
        problems.append(f"and {len(found) - _MAX_PROBLEMS} more")
    return tuple(problems)


def truncate(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
