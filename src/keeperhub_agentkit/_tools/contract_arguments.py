"""The arguments of a contract tool: those that the host fixed, and the model's schema for the rest.

A host names an argument by its parameter's name, or as ``arg0``, ``arg1`` and so on if it has none.
A field of a tuple is named with a dot, as in ``order.amount``. A rule for an array's field or a
bound on an array applies to each of its elements, except ``max_items``, which bounds their number.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

import attrs
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, create_model
from pydantic_core import PydanticCustomError

from keeperhub_core import ConfigurationError, InvalidCall, Parameter
from keeperhub_core.formatting import quote_value
from keeperhub_core.parsing import check_count

from .arguments import Digits

_FIELD_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_TOOL_FIELDS = ("task_id", "native_value")
_FORMATS = {
    "address": "0x and 40 hexadecimal digits.",
    "bytes": "0x and hexadecimal digits.",
    "int": "A whole number as a string, in the contract's base units, with no decimal point.",
}

_Rule = tuple[str, Callable[[Any], bool]]
"""A bound in words, and its test."""


class Bounds(TypedDict, total=False):
    """What a model may give for one argument. ``min`` and ``max`` are inclusive."""

    min: int | str
    max: int | str
    one_of: Sequence[Any]
    max_items: int


@attrs.frozen
class _Node:
    """One parameter's place in the schema."""

    annotation: Any
    """The type of what the model gives, or None if the host fixed the whole value."""
    to_value: Callable[[Any], Any]
    """Turns what the model gave into the parameter's Python value."""


class ArgumentSchema:
    """Builds a tool's input model, and turns an instance of it into the function's arguments.

    Raises:
        ConfigurationError: A rule names no argument, or does not fit its argument's type.
    """

    def __init__(
        self,
        inputs: Sequence[Parameter],
        fixed: Mapping[str, Any],
        bounds: Mapping[str, Bounds],
        tool_fields: Mapping[str, Any],
    ) -> None:
        for name, rules in (("fixed", fixed), ("bounds", bounds)):
            if not isinstance(rules, Mapping):
                raise ConfigurationError(f"{name} must map the names of arguments to their rules")
        self._fixed, self._bounds = dict(fixed), dict(bounds)
        self._paths: list[str] = []
        self.unbounded: list[str] = []
        """The arguments with which the model could make one call move any amount."""
        try:
            fields, self.to_arguments = self._fields(inputs, "")
        except InvalidCall as error:
            raise ConfigurationError(str(error)) from None
        # Each rule was removed when it was applied. A misspelt one must not leave an argument free.
        for path in (*self._fixed, *self._bounds):
            raise ConfigurationError(
                f"the rule for {quote_value(path)} cannot be applied. The arguments are "
                f"{', '.join(self._paths) or 'none'}. Bound a tuple by its fields, and do not "
                "both fix and bound an argument."
            )
        self.model = _model("ContractArguments", {**fields, **tool_fields})

    def _fields(
        self, parameters: Sequence[Parameter], prefix: str
    ) -> tuple[dict[str, Any], Callable[[Any], tuple[Any, ...]]]:
        paths = [prefix + (each.name or f"arg{index}") for index, each in enumerate(parameters)]
        for path in paths:
            # A rule would apply to the first of them, and leave the second free.
            if paths.count(path) > 1 and (path in self._fixed or path in self._bounds):
                raise InvalidCall(path, "two arguments go by this name; name each parameter")
        self._paths += paths
        nodes = dict(zip(_field_names(parameters), map(self._node, parameters, paths), strict=True))
        fields = {name: (node.annotation, ...) for name, node in nodes.items() if node.annotation}
        return fields, lambda given: tuple(
            node.to_value(getattr(given, name, None)) for name, node in nodes.items()
        )

    def _node(self, parameter: Parameter, path: str) -> _Node:
        if path in self._fixed:
            value = _parse(parameter, self._fixed.pop(path), f"fixed.{path}")
            return _Node(None, lambda _: value)
        return self._free_node(parameter, path, self._take_max_items(parameter, path))

    def _free_node(self, parameter: Parameter, path: str, max_items: int | None) -> _Node:
        if element := parameter.element:
            item = self._free_node(element, path, max_items)
            if item.annotation is None:
                raise InvalidCall(f"fixed.{path}", "every field is fixed; fix the whole array")
            if not (parameter.length or max_items):
                self.unbounded.append(f"{path} with max_items")
            size = Field(min_length=parameter.length, max_length=parameter.length or max_items)
            return _Node(
                Annotated[list[item.annotation], size],  # type: ignore[name-defined]
                lambda items: [item.to_value(each) for each in items],
            )
        if parameter.components:
            fields, to_tuple = self._fields(parameter.components, f"{path}.")
            return _Node(_model(re.sub(r"\W", "_", path), fields) if fields else None, to_tuple)
        bounds = self._bounds.get(path, {})
        rules = _rules(parameter, path, self._bounds.pop(path)) if path in self._bounds else []
        can_hold_amount = "int" in parameter.type or parameter.type == "bytes"
        if can_hold_amount and not {"max", "one_of"} & bounds.keys():
            self.unbounded.append(path)
        return _scalar(parameter, path, rules)

    def _take_max_items(self, parameter: Parameter, path: str) -> int | None:
        """Return an array's bound on its length, and leave its other bounds for its elements."""
        bounds = self._bounds.get(path)
        if "[]" not in parameter.type or not isinstance(bounds, dict) or "max_items" not in bounds:
            return None
        rest = self._bounds.pop(path).copy()
        max_items = rest.pop("max_items")
        check_count(f"bounds.{path}.max_items", max_items)
        if rest:
            self._bounds[path] = rest
        return max_items


def _model(name: str, fields: Mapping[str, Any]) -> type[BaseModel]:
    config = ConfigDict(extra="forbid", protected_namespaces=())
    return create_model(name, __config__=config, **fields)


def _field_names(parameters: Sequence[Parameter]) -> list[str]:
    """The parameters' own names where pydantic and model APIs accept them, else their positions."""
    names = [each.name.lstrip("_") for each in parameters]
    names = [
        name
        if _FIELD_NAME.fullmatch(name) and name not in _TOOL_FIELDS and not hasattr(BaseModel, name)
        else f"arg{index}"
        for index, name in enumerate(names)
    ]
    return names if len(set(names)) == len(names) else [f"arg{n}" for n in range(len(names))]


def _parse(parameter: Parameter, value: object, field: str) -> Any:
    return parameter.check(parameter.from_json(value, field), field)


def _scalar(parameter: Parameter, path: str, rules: Sequence[_Rule]) -> _Node:
    def validate(given: object) -> object:
        try:
            value = _parse(parameter, given, path)
        except InvalidCall as error:
            raise PydanticCustomError("abi", "{problem}", {"problem": error.problem}) from None
        for words, allows in rules:
            if not allows(value):
                raise PydanticCustomError("bounds", "the host allows {words}", {"words": words})
        return given

    kind = "int" if "int" in parameter.type else parameter.type.rstrip("0123456789")
    sentences = [f"{parameter.type}.", _FORMATS.get(kind), *(f"Give {each}." for each, _ in rules)]
    annotation = Annotated[  # type: ignore[valid-type]
        {"int": Digits, "bool": StrictBool}.get(kind, str),
        AfterValidator(validate),
        Field(description=" ".join(filter(None, sentences))),
    ]
    return _Node(annotation, parameter.from_json)


def _rules(parameter: Parameter, path: str, bounds: Bounds) -> list[_Rule]:
    field = f"bounds.{path}"
    keys = ["min", "max", "one_of"] if "int" in parameter.type else ["one_of"]
    if not isinstance(bounds, Mapping) or not bounds or not set(bounds) <= set(keys):
        raise InvalidCall(
            field, f"{parameter.type} takes the keys {keys}, not {quote_value(bounds)}"
        )
    rules: list[_Rule] = []
    if "min" in bounds:
        least = _parse(parameter, bounds["min"], field)
        rules.append((f"at least {least}", lambda value: value >= least))
    if "max" in bounds:
        most = _parse(parameter, bounds["max"], field)
        if "min" in bounds and least > most:
            raise InvalidCall(field, "min is greater than max")
        rules.append((f"at most {most}", lambda value: value <= most))
    if "one_of" in bounds:
        choices = _parse(Parameter("", f"{parameter.type}[]"), bounds["one_of"], field)
        if not choices:
            raise InvalidCall(field, "one_of is empty")
        listed = ", ".join(str(parameter.to_json(choice)) for choice in choices)
        rules.append((f"only one of: {listed}", lambda value: value in choices))
    return rules
