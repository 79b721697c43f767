"""Lengths of time, as users give them and as messages show them."""

import re
from datetime import timedelta

from .errors import ConfigurationError
from .policy import check_seconds
from .text import counted, quote_value
from .time import DAY, HOUR, MINUTE

Duration = float | str | timedelta
"""Seconds, a ``timedelta``, or text such as ``"90min"``, ``"1h"``, ``"7d"`` or ``"2w"``."""

# There is no "m", because a person who meant a month would get a budget for each minute.
_UNITS = {"s": 1, "min": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def parse_duration(name: str, value: object) -> float:
    """Return the seconds, or raise a ``ConfigurationError`` about the setting ``name``."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str):
        if not (match := re.fullmatch(r"([0-9]{1,9}) ?(s|min|h|d|w)", value.strip())):
            raise ConfigurationError(
                f"{name} must be seconds, or text such as '90min', '1h' or '7d', "
                f"not {quote_value(value)}"
            )
        value = int(match[1]) * _UNITS[match[2]]
    return check_seconds(name, value)


def format_duration(seconds: float) -> str:
    """Write a length of time in the largest unit that fits exactly, such as "7 days"."""
    if seconds == DAY:
        return "24 hours"
    for unit, noun in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")):
        if seconds % unit == 0:
            return counted(int(seconds // unit), noun)
    return f"{seconds:g} s"
