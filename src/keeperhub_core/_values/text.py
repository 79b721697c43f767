"""Small helpers for writing messages."""


def quote_value(value: object) -> str:
    """A caller's value, short and printable, to quote in a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a number too large to show"
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def counted(number: int, noun: str) -> str:
    """Write a count with its noun, such as "1 row" or "2 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
