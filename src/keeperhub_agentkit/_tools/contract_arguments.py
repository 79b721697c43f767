"""The arguments of a contract tool: those that the host fixed, and the model's schema for the rest.

A host names an argument by its parameter's name, or as ``arg0``, ``arg1`` and so on if it has none.
A field of a tuple is named with a dot, as in ``order.amount``. A rule for an array's field or a
bound on an array applies to each of its elements, except ``max_items``, which bounds their number.
"""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, NotRequired, TypedDict

import attrs
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StrictBool, create_model
from pydantic_core import PydanticCustomError

from keeperhub_core import ConfigurationError, InvalidCall, InvalidTransfer, Parameter
from keeperhub_core._shared import (
    check_count,
    decimals_of,
    format_amount,
    load_json,
    parse_amount,
    quote_value,
    to_units,
)

from .answers import with_checksums
from .arguments import ARGUMENTS, Digits

_FIELD_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_TOOL_FIELDS = ("task_id", "native_value")
_FORMATS = {
    "address": "0x and 40 hexadecimal digits.",
    "bytes": "0x and hexadecimal digits.",
    "int": "A whole number as a string, in the contract's base units, with no decimal point.",
}

_RANGE = {"min": "at least", "max": "at most"}

_Rule = tuple[str, Callable[[Any], bool]]
"""A bound in words, and its test."""


class Bounds(TypedDict, total=False):
    """What a model may give for one argument. ``min`` and ``max`` are inclusive."""

    min: int | str
    max: int | str
    one_of: Sequence[Any]
    max_items: int


class TokenAmount(TypedDict):
    """Says that one argument is an amount of a token. ``min`` and ``max`` are in whole units."""

    argument: str
    token: str
    min: NotRequired[Any]
    max: NotRequired[Any]
    allowance: NotRequired[bool]
    """False if the contract does not take the amount from the wallet, as in a withdrawal."""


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
        amount: TokenAmount | None = None,
    ) -> None:
        for name, rules in (("fixed", fixed), ("bounds", bounds)):
            if not isinstance(rules, Mapping):
                raise ConfigurationError(f"{name} must map the names of arguments to their rules")
        self._fixed, self._bounds = dict(fixed), dict(bounds)
        self._amounts = {amount["argument"]: amount} if amount else {}
        self._paths: list[str] = []
        self.unbounded: list[str] = []
        """The arguments with which the model could make one call move any amount."""
        try:
            fields, self.to_arguments = self._fields(inputs, "")
        except InvalidCall as error:
            raise ConfigurationError(str(error)) from None
        # Each rule was removed when it was applied. A misspelt one must not leave an argument free.
        for path in (*self._fixed, *self._bounds, *self._amounts):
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
            if paths.count(path) > 1 and path in self._fixed | self._bounds | self._amounts:
                raise InvalidCall(path, "two arguments go by this name; name each parameter")
        self._paths += paths
        nodes = dict(zip(_field_names(parameters), map(self._node, parameters, paths), strict=True))
        fields = {name: (node.annotation, ...) for name, node in nodes.items() if node.annotation}
        return fields, lambda given: tuple(
            node.to_value(getattr(given, name, None)) for name, node in nodes.items()
        )

    def _node(self, parameter: Parameter, path: str) -> _Node:
        if amount := self._amounts.pop(path, None):
            return self._amount_node(parameter, path, amount)
        if parameter.type.startswith("tuple"):
            _name_fields_with_dots(self._fixed, path)
        if path in self._fixed:
            value = _parse(parameter, self._fixed.pop(path), f"fixed.{path}")
            return _Node(None, lambda _: value)
        return self._free_node(parameter, path, self._take_max_items(parameter, path))

    def _amount_node(self, parameter: Parameter, path: str, amount: TokenAmount) -> _Node:
        if not re.fullmatch(r"uint\d*", parameter.type):
            raise InvalidCall("amount", f"{path} is of type {parameter.type}, and not one uint")
        if path in self._fixed or path in self._bounds:
            raise InvalidCall("amount", f"bound {path} with its min and max, in whole units")
        if "max" not in amount:
            self.unbounded.append(path)
        return _whole_units(amount)

    def _free_node(self, parameter: Parameter, path: str, max_items: int | None) -> _Node:
        if element := parameter.element:
            if any(name.startswith(f"{path}.") for name in self._amounts):
                raise InvalidCall("amount", f"it must be one value, and {path} is an array")
            item = self._free_node(element, path, max_items)
            if item.annotation is None:
                raise InvalidCall(f"fixed.{path}", "every field is fixed; fix the whole array")
            if not (parameter.length or max_items):
                self.unbounded.append(f"{path} with max_items")
            size = Field(min_length=parameter.length, max_length=parameter.length or max_items)
            return _Node(
                Annotated[list[item.annotation], size, _OR_JSON_TEXT],  # type: ignore[name-defined]
                lambda items: [item.to_value(each) for each in items],
            )
        if parameter.components:
            _name_fields_with_dots(self._bounds, path)
            fields, to_tuple = self._fields(parameter.components, f"{path}.")
            if not fields:
                return _Node(None, to_tuple)
            model = _model(re.sub(r"\W", "_", path), fields)
            return _Node(Annotated[model, _OR_JSON_TEXT], to_tuple)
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


def _name_fields_with_dots(rules: dict[str, Any], path: str) -> None:
    """Flatten a tuple's rules. TOML reads the key ``order.amount`` as a table inside ``order``."""
    if isinstance(rules.get(path), Mapping) and rules[path]:
        for field, rule in rules.pop(path).items():
            if rules.setdefault(f"{path}.{field}", rule) != rule:
                raise InvalidCall(f"{path}.{field}", "it has two different rules")


def _model(name: str, fields: Mapping[str, Any]) -> type[BaseModel]:
    return create_model(name, __config__=ARGUMENTS, **fields)


def _parse_json_text(given: object) -> object:
    if isinstance(given, str):
        with contextlib.suppress(ValueError, RecursionError):
            return load_json(given, parse_int=str)
    return given


_OR_JSON_TEXT = BeforeValidator(_parse_json_text)
"""Some MCP clients send an array, an object or a boolean as a string that holds its JSON."""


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


def _shown(parameter: Parameter, value: Any) -> Any:
    as_json = parameter.to_json(value)
    return with_checksums(as_json) if parameter.type == "address" else as_json


def _whole_units(amount: TokenAmount) -> _Node:
    """Make the node of the amount. Its value is a ``Decimal``, which ``in_base_units`` replaces."""
    limits = {
        key: parse_amount(each, f"amount.{key}") for key, each in amount.items() if key in _RANGE
    }
    words = " and ".join(f"{_RANGE[key]} {format_amount(each)}" for key, each in limits.items())

    def validate(text: str) -> str:
        try:
            value = parse_amount(text)
        except InvalidTransfer as error:
            raise PydanticCustomError("amount", "{problem}", {"problem": error.problem}) from None
        if not limits.get("min", value) <= value <= limits.get("max", value):
            raise PydanticCustomError("bounds", "the host allows {words}", {"words": words})
        return text

    token = with_checksums(amount["token"])
    description = f"A decimal string, in whole {token}, not cents or base units."
    field = Field(description=f"{description} Give {words}." if words else description)
    return _Node(Annotated[Digits, AfterValidator(validate), field], parse_amount)


def in_base_units(arguments: Sequence[Any], decimals: int) -> tuple[tuple[Any, ...], int]:
    """Return the arguments with the amount in its token's base units, and that amount."""
    converted, units = list(arguments), 0
    for index, value in enumerate(arguments):
        if isinstance(value, tuple):
            converted[index], found = in_base_units(value, decimals)
            units += found
        elif isinstance(value, Decimal):
            if decimals_of(value) > decimals:
                raise InvalidCall("amount", f"the token has only {decimals} decimals; round it")
            converted[index] = units = to_units(value, decimals)
    return tuple(converted), units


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
        {"int": Digits, "bool": Annotated[StrictBool, _OR_JSON_TEXT]}.get(kind, str),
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
        listed = ", ".join(str(_shown(parameter, choice)) for choice in choices)
        rules.append((f"only one of: {listed}", lambda value: value in choices))
    return rules
