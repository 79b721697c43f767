"""Reads a JSON list of payments into the same records as a table. Its numbers stay exact."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from .._values.text import quote_value
from ._columns import MAX_COLUMNS, Choices, read_columns
from ._layout import Layout, layout_of_grid
from ._problems import InvalidPayouts, Problem
from ._text import MAX_ROWS, PAYEE, Record, too_many_rows, trim

_BEGINNING = re.compile(r'\s*(?:\[\s*[\[\]{]|\[\s*"0x|\{\s*["}])')
_SMALL_EXPONENT = re.compile(r"[0-9.]{1,40}[eE][+-]?[0-9]{1,2}")
_SHAPE = 'write a list such as [{"recipient": "0x...", "amount": "12.5"}]'


def is_json(text: str) -> bool:
    return _BEGINNING.match(text) is not None


def layout_of_json(text: str, choices: Choices, problems: list[Problem]) -> Layout:
    """Read a list of objects or of pairs, or an object that maps addresses to amounts.

    The list may stand in an object, whose other fields count as titles. An entry's position in the
    list, counted from 1, serves as its line.
    """
    entries, titles = _parse(text), []
    if isinstance(entries, dict) and any(map(PAYEE.match, entries)):
        entries = list(map(list, entries.items()))
    elif isinstance(entries, dict):
        lists = [value for value in entries.values() if isinstance(value, list)]
        if len(lists) != 1:
            raise _refusal("the JSON does not hold exactly one list of payments")
        titles = [Record(0, [k, _cell(v)]) for k, v in entries.items() if v is not lists[0]]
        entries = lists[0]
    if len(entries) > MAX_ROWS:
        raise too_many_rows()
    if all(isinstance(entry, list) for entry in entries):
        layout = layout_of_grid(_records(entries), choices, problems)
    elif all(isinstance(entry, dict) for entry in entries):
        keys = list({key: None for entry in entries for key in entry})[: MAX_COLUMNS + 1]
        header, rows = Record(0, keys), _records([list(map(e.get, keys)) for e in entries])
        layout = Layout(
            columns=read_columns(header, rows, choices), rows=rows, titles=[], header=header
        )
    else:
        raise _refusal("the entries of the JSON list are not all objects, or all pairs")
    layout.titles.extend(titles)
    return layout


def _parse(text: str) -> Any:
    try:
        return json.loads(
            text, parse_float=_digits, parse_int=str, parse_constant=str, object_pairs_hook=_object
        )
    except json.JSONDecodeError as error:
        cause = f"the file is not valid JSON ({error.msg})"
        raise InvalidPayouts(Problem(line=error.lineno, cause=cause, cure=_SHAPE)) from None
    except RecursionError:
        raise _refusal("the JSON is nested too deeply") from None


def _digits(number: str) -> str:
    return format(Decimal(number), "f") if _SMALL_EXPONENT.fullmatch(number) else number


def _object(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise _refusal(f"a JSON object has {quote_value(key)} twice", "keep only one")
        fields[key] = value
    return fields


def _records(entries: Sequence[Sequence[Any]]) -> list[Record]:
    records = (
        Record(position, list(map(_cell, entry)), exact=frozenset(range(len(entry))))
        for position, entry in enumerate(entries, 1)
    )
    return [record for record in records if record.filled]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return trim(value)
    return "" if value is None else json.dumps(value).replace('"', "")


def _refusal(cause: str, cure: str = _SHAPE) -> InvalidPayouts:
    return InvalidPayouts(Problem(cause=cause, cure=cure))
