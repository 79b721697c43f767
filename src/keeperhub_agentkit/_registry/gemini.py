"""Rewrite a JSON Schema in the subset that Gemini's function declarations accept.

Gemini answers 400 to a keyword that it does not know, such as ``additionalProperties`` or ``$ref``.
Leaving a keyword out loosens nothing, because the tool still checks its arguments with the full
pydantic model.
"""

from typing import Any

from .._errors import ToolRegistrationError

Schema = dict[str, Any]

_COPIED_KEYWORDS = ("type", "description", "required", "minItems", "maxItems")


def to_gemini_schema(schema: Schema) -> Schema:
    return _convert(schema, schema.get("$defs", {}), ())


def _convert(schema: Schema, definitions: dict[str, Schema], parents: tuple[str, ...]) -> Schema:
    def convert(child: Schema) -> Schema:
        return _convert(child, definitions, parents)

    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        if name in parents:
            raise ToolRegistrationError(f"{name} contains itself, which Gemini cannot describe")
        siblings = {key: value for key, value in schema.items() if key != "$ref"}
        return _convert(definitions[name] | siblings, definitions, (*parents, name))

    result = {key: schema[key] for key in _COPIED_KEYWORDS if key in schema}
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
