"""Reads a JSON list of payments into the same records as a table. Its numbers stay exact."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from .._values.text import load_json, quote_value
from ._columns import MAX_COLUMNS, Choices, read_columns
from ._layout import Layout, layout_of_grid
from ._numbers import decimal_mark
from ._problems import Problem, refusal
from ._text import FILLED_LINE, MAX_HEADING, MAX_ROWS, PAYEE, Record, too_many_rows, trim

_BEGINNING = re.compile(r'^[ \t]*(?:\[\s*[\[\]{]|\[\s*"0x|\{\s*["}])', re.MULTILINE)
_SMALL_EXPONENT = re.compile(r"[0-9.]{1,40}[eE][+-]?[0-9]{1,2}")
_SHAPE = 'write a list such as [{"recipient": "0x...", "amount": "12.5"}]'


def is_json(text: str) -> bool:
    """Tell whether JSON begins on some line, with only titles and comments above it."""
    if not (beginning := _BEGINNING.search(text)):
        return False
    above = text[: beginning.start()].strip().split("\n", MAX_HEADING)
    return len(above) <= MAX_HEADING and all(
        line.lstrip().startswith(("//", "#")) or not PAYEE.search(line) for line in above
    )


def layout_of_json(text: str, choices: Choices, problems: list[Problem]) -> Layout:
    """Read a list of objects or of pairs, or an object that maps addresses to amounts.

    The list may stand in an object. Its key and the other fields then count as titles, as the lines
    above the JSON do. An entry's position in the list, counted from 1, serves as its line.
    """
    beginning = _BEGINNING.search(text)
    assert beginning is not None  # The caller has asked is_json.
    above = text[: beginning.start()]
    titles = [Record(0, [trim(line)]) for line in FILLED_LINE.findall(above)]
    # Empty lines take the titles' place, so that a syntax error gives its line in the file.
    entries = _parse("\n" * above.count("\n") + text[beginning.start() :])
    if isinstance(entries, dict) and any(map(PAYEE.match, entries)):
        entries = list(map(list, entries.items()))
    elif isinstance(entries, dict):
        lists = [value for value in entries.values() if isinstance(value, list)]
        if len(lists) != 1:
            raise refusal("the JSON does not hold exactly one list of payments", _SHAPE)
        titles += [Record(0, [k, "" if v is lists[0] else _cell(v)]) for k, v in entries.items()]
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
        raise refusal("the entries of the JSON list are not all objects, or all pairs", _SHAPE)
    layout.titles.extend(title for title in titles if title.filled)
    return layout


def _parse(text: str) -> Any:
    try:
        return load_json(
            text, parse_float=_digits, parse_int=str, parse_constant=str, object_pairs_hook=_object
        )
    except json.JSONDecodeError as error:
        cause = f"the file is not valid JSON ({error.msg})"
        raise refusal(cause, _SHAPE, error.lineno) from None
    except RecursionError:
        raise refusal("the JSON is nested too deeply", _SHAPE) from None


def _digits(number: str) -> str:
    return format(Decimal(number), "f") if _SMALL_EXPONENT.fullmatch(number) else number


def _object(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise refusal(f"a JSON object has {quote_value(key)} twice", "keep only one")
        fields[key] = value
    return fields


def _records(entries: Sequence[Sequence[Any]]) -> list[Record]:
    rows = [list(map(_cell, entry)) for entry in entries]
    # Beside the string "2.500,50", the point of "1.000" is no longer certain to set off decimals.
    has_comma = any("," in cell and decimal_mark([cell]) == "," for row in rows for cell in row)
    records = (
        Record(position, row, exact=frozenset(() if has_comma else range(len(row))))
        for position, row in enumerate(rows, 1)
    )
    return [record for record in records if record.filled]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return trim(value)
    return "" if value is None else json.dumps(value).replace('"', "")
