"""Check a tool's pydantic models, publish them as JSON Schema, and parse arguments with them."""

import json
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, RootModel, ValidationError

from keeperhub_core._shared import quote_value

from .._errors import InvalidToolArguments, ToolRegistrationError, as_registration_error

Schema = dict[str, Any]
Mode = Literal["validation", "serialization"]
Model = TypeVar("Model", bound=BaseModel)

_FIELD_KINDS = ("model-field", "typed-dict-field", "dataclass-field")
_ALIASES = ("validation_alias", "serialization_alias")
_MAX_PROBLEMS = 10
_GEMINI_KEYWORDS = ("type", "description", "required", "minItems", "maxItems")


def json_schema(model: type[BaseModel], mode: Mode) -> dict[str, Any]:
    schema = model.model_json_schema(mode=mode)
    # Pydantic writes a recursive model as a bare $ref, but LLM APIs need an object at the top.
    (top,) = schema.pop("allOf") if schema.keys() == {"$defs", "allOf"} else [schema]
    if reference := top.pop("$ref", None):
        return {**schema["$defs"][reference.rpartition("/")[2]], **schema}
    return schema


def to_gemini_schema(schema: Schema) -> Schema:
    """Rewrite a schema in the subset that Gemini's function declarations accept.

    Gemini answers 400 to a keyword that it does not know, such as ``additionalProperties`` or
    ``$ref``. Leaving one out loosens nothing, because the tool checks its arguments in full.
    """
    return _to_gemini(schema, schema.get("$defs", {}), ())


def _to_gemini(schema: Schema, definitions: dict[str, Schema], parents: tuple[str, ...]) -> Schema:
    def convert(child: Schema) -> Schema:
        return _to_gemini(child, definitions, parents)

    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        if name in parents:
            raise ToolRegistrationError(f"{name} contains itself, which Gemini cannot describe")
        siblings = {key: value for key, value in schema.items() if key != "$ref"}
        return _to_gemini(definitions[name] | siblings, definitions, (*parents, name))

    result = {key: schema[key] for key in _GEMINI_KEYWORDS if key in schema}
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        not_null = [convert(choice) for choice in choices if choice.get("type") != "null"]
        nullable = {"nullable": True} if len(not_null) < len(choices) else {}
        return _one_of(not_null) | result | nullable

    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if values and result.get("type") == "string":  # Gemini allows an enum only of strings.
        result["enum"] = values
    if "properties" in schema:
        result["properties"] = {name: convert(each) for name, each in schema["properties"].items()}
    if result.get("type") == "array":
        items = schema.get("prefixItems") or [schema.get("items", {})]
        result["items"] = _one_of([convert(item) for item in items])
    return result


def _one_of(choices: list[Schema]) -> Schema:
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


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
