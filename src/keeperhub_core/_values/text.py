"""Small helpers for writing messages."""

import unicodedata

_JOINERS = "\u200c\u200d"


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
