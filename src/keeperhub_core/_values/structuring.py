"""The one strict converter for data from outside: files, dictionaries and KeeperHub's replies.

By default cattrs coerces, and would read "false" as true. Here a value must already have its type.
A ``TypedDict`` refuses an unknown key, which may be a misspelt limit or part of an order. An attrs
class ignores one, since a later release or server may add fields.
"""

import difflib
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from typing import (
    Any,
    Literal,
    NewType,
    NotRequired,
    TypedDict,
    TypeVar,
    get_origin,
    is_typeddict,
)

import attrs
import cattrs
from cattrs.cols import list_structure_factory
from cattrs.gen import make_dict_structure_fn, typeddicts

from .text import quote_value

T = TypeVar("T")
Hook = Callable[[Any, Any], Any]

NumberText = NewType("NumberText", str)
"""A number that must be written as a string, because a program on its way here may round it."""

_AMOUNT = re.compile(r"-?[0-9]{1,100}(\.[0-9]{1,300})?")
_TYPE_NAMES: dict[type, str] = {bool: "true or false", int: "a whole number", str: "a string"}
_TWO_BRACKETS = "in TOML, head each entry with two brackets"


class Mismatch(ValueError):
    """The data does not have the shape that was asked for.

    Attributes:
        path: Where, such as ``budgets[0].window``. It is empty for the data as a whole.
        problem: What is wrong there.
    """

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path}: {problem}" if path else problem)
        self.path = path
        self.problem = problem


def structure(data: object, shape: type[T], name: str = "") -> T:
    """Return the data in this shape, or raise a ``Mismatch`` whose path starts with ``name``."""
    try:
        return converter.structure(data, shape)
    except (cattrs.BaseValidationError, ValueError) as error:
        # A misspelt key is both unknown and missing, and "unknown" is the more useful to hear.
        path, cause = min(_causes(error, name), key=lambda each: not _is_unknown_key(each[1]))
        raise Mismatch(path.removeprefix("."), _describe(cause)) from None


def keyword_table(
    function: Callable[..., object], *, leave_out: Collection[str] = (), **types: object
) -> Any:
    """Return a ``TypedDict`` with a key for each keyword-only argument of ``function``.

    The values are left for the function to check, except those that are given in ``types``.
    """
    keys = {}
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind is argument.KEYWORD_ONLY and name not in leave_out:
            kind: Any = types.get(name, Any)
            keys[name] = kind if argument.default is argument.empty else NotRequired[kind]
    return TypedDict("Table", keys)  # type: ignore[operator]


def _causes(error: Exception, path: str) -> Iterator[tuple[str, Exception]]:
    if isinstance(error, cattrs.ClassValidationError):
        fields, others = error.group_exceptions()
        inner = [(each, f"{path}.{note.name}") for each, note in fields]
    elif isinstance(error, cattrs.IterableValidationError):
        items, others = error.group_exceptions()
        inner = [(each, f"{path}[{note.index}]") for each, note in items]
    else:
        yield path, error
        return
    for each, place in (*inner, *((each, path) for each in others)):
        yield from _causes(each, place)


def _is_unknown_key(cause: Exception) -> bool:
    return isinstance(cause, cattrs.ForbiddenExtraKeysError)


def _describe(cause: Exception) -> str:
    if isinstance(cause, KeyError):
        return "it is missing"
    if isinstance(cause, cattrs.ForbiddenExtraKeysError):
        key, known = min(cause.extra_fields, key=quote_value), list(cause.cl.__annotations__)
        near = difflib.get_close_matches(quote_value(key), known, 1)
        advice = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(known)}"
        return f"the key {quote_value(key)} is unknown; {advice}"
    return str(cause)


def _exactly(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise ValueError(f"it must be {_TYPE_NAMES[kind]}, not {quote_value(value)}")
    return value


def _list(value: object) -> list[Any]:
    if not isinstance(value, list):
        found = f"one table; {_TWO_BRACKETS}" if isinstance(value, Mapping) else quote_value(value)
        raise ValueError(f"it must be a list, not {found}")
    return value


def _number_text(value: object, _: object) -> str:
    if not isinstance(value, str):
        raise ValueError(
            f"write it as a string, since JSON numbers get rounded; got {quote_value(value)}"
        )
    return value


def _decimal(value: object, kind: object) -> Decimal:
    if not _AMOUNT.fullmatch(text := _number_text(value, kind)):
        raise ValueError(f"it must be a plain number, not {quote_value(value)}")
    return Decimal(text)


def _time(value: object, _: object) -> datetime:
    try:
        if (time := datetime.fromisoformat(_exactly(value, str))).tzinfo:
            return time
    except ValueError:
        pass
    raise ValueError(f"it must be an ISO 8601 time with a UTC offset, not {quote_value(value)}")


def _generic(*origins: object) -> Callable[[object], bool]:
    return lambda kind: get_origin(kind) in origins


def only_mappings(hook: Hook) -> Hook:
    """Make a class's hook refuse what is not a mapping, which it would otherwise index."""

    def checked(value: object, kind: object) -> object:
        if not isinstance(value, Mapping):
            raise ValueError(f"it must be a table of keys and values, not {quote_value(value)}")
        return hook(dict(value), kind)

    return checked


def strict_converter(*, detailed_validation: bool = True) -> cattrs.Converter:
    """Return a new converter with these rules, to which a caller can add its own."""
    new = cattrs.Converter(detailed_validation=detailed_validation)
    for kind in (bool, int, str):
        new.register_structure_hook(kind, _exactly)
    new.register_structure_hook(NumberText, _number_text)
    new.register_structure_hook(Decimal, _decimal)
    new.register_structure_hook(datetime, _time)
    # Our literals are open sets: a later release may add a reason.
    new.register_structure_hook_func(_generic(Literal), lambda value, _: _exactly(value, str))
    new.register_structure_hook_func(_generic(Mapping, dict), only_mappings(lambda value, _: value))

    def sequence_hook(kind: Any) -> Hook:
        items = list_structure_factory(kind, new)
        return lambda value, _: get_origin(kind)(items(_list(value), kind))

    new.register_structure_hook_factory(_generic(list, tuple), sequence_hook)
    new.register_structure_hook_factory(
        attrs.has, lambda kind: only_mappings(make_dict_structure_fn(kind, new))
    )
    new.register_structure_hook_factory(
        is_typeddict,
        lambda kind: only_mappings(
            typeddicts.make_dict_structure_fn(kind, new, _cattrs_forbid_extra_keys=True)
        ),
    )
    return new


converter = strict_converter()
