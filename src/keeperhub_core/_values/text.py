"""Small helpers for writing messages."""

import unicodedata


def quote_value(value: object) -> str:
    """A caller's value, short and printable, to quote in a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a number too large to show"
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def counted(number: int, noun: str) -> str:
    """Write a count with its noun, such as "1 row" or "2 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spreadsheet_cell(text: str) -> str:
    """Return text that a spreadsheet will show and never run as a formula.

    Control characters are escaped, and a formula gets a leading ``'``. Other text is unchanged.
    Write the CSV with ``csv.QUOTE_ALL``, because a spreadsheet that splits at semicolons would
    otherwise start a new cell at one.
    """
    if not text.isprintable():
        text = "".join(
            char if char.isprintable() else char.encode("unicode_escape").decode() for char in text
        )
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text
