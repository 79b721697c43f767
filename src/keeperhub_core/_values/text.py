"""Small helpers for reading other people's text, and for writing messages."""

import json
import re
import unicodedata
from itertools import accumulate
from typing import Any

_JOINERS = "\u200c\u200d"
_MAX_JSON_DEPTH = 100
_STRING_OR_SCALARS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)


def load_json(source: str | bytes, **options: Any) -> Any:
    """Do what ``json.loads`` does, but raise ``RecursionError`` for over 100 levels of nesting.

    Libraries that AgentKit imports raise Python's recursion limit so far that ``json.loads`` would
    overflow the stack, which kills the process.
    """
    text = source if isinstance(source, str) else source.decode(json.detect_encoding(source))
    if text.count("[") + text.count("{") > _MAX_JSON_DEPTH:
        steps = (1 if each in "[{" else -1 for each in _STRING_OR_SCALARS.sub("", text))
        if any(depth > _MAX_JSON_DEPTH for depth in accumulate(steps)):
            raise RecursionError(f"the JSON is nested more than {_MAX_JSON_DEPTH} deep")
    return json.loads(text, **options)


def quote_value(value: object) -> str:
    """A caller's value, short and printable, to quote in a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a number too large to show"
    try:
        text = repr(value)
    except (RecursionError, ValueError):  # It is nested too deeply, or holds a huge number.
        return f"a {type(value).__name__} too large to show"
    return text if len(text) <= 80 else text[:77] + "..."


def printable(text: str) -> str:
    """Escape every character that could add a line, move the cursor or reorder what is shown."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def readable(text: str) -> str:
    """Escape what ``printable`` does, except the spaces and joiners that names are written with."""
    if text.isprintable():
        return text
    return "".join(c if _is_writing(c) else c.encode("unicode_escape").decode() for c in text)


def counted(number: int, noun: str) -> str:
    """Write a count with its noun, such as "1 row" or "2 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spreadsheet_cell(text: str) -> str:
    """Return text that a spreadsheet will show and never run as a formula.

    Control characters are escaped, and a formula gets a leading ``'``. Other text is unchanged.
    Write the CSV with ``csv.QUOTE_ALL``, because a spreadsheet that splits at semicolons would
    otherwise start a new cell at one.
    """
    text = readable(text)
    visible = unicodedata.normalize("NFKC", text).lstrip(" \u1680" + _JOINERS)
    is_formula = visible.startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text


def _is_writing(char: str) -> bool:
    # Names contain wide and non-breaking spaces, and joiners, which Python calls unprintable.
    return char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs"
