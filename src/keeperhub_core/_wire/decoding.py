"""Turning replies into typed values: blind to new fields, strict about those that decide."""

import functools
import math
import re
from datetime import UTC, datetime
from typing import Any, TypeVar

import attrs
from cattrs.gen import make_dict_structure_fn, override

from .._values.addresses import is_address
from .._values.structuring import only_mappings, strict_converter
from .._values.text import hide_secrets, load_json
from .replies import Allowance, Reply

T = TypeVar("T")

_MAX_DETAIL = 300
_LAST_TIME = 4e9
_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")
_WORD = re.compile(r"[a-z_-]{1,32}")
_HASH = re.compile(r"0x[0-9a-fA-F]{64}")
_LINK = re.compile(r"https://[A-Za-z0-9./_?=&#:-]{1,200}")
_DATE = re.compile(r"\w{3}, (\d\d) (\w{3}) (\d{4}) (\d\d):(\d\d):(\d\d) GMT", re.ASCII)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def _camel_case(cls: Any) -> Any:
    names: dict[str, Any] = {
        field.name: override(rename=re.sub("_(.?)", lambda match: match[1].upper(), field.name))
        for field in attrs.fields(cls)
    }
    return only_mappings(make_dict_structure_fn(cls, _converter, **names))


_converter = strict_converter(detailed_validation=False)
_converter.register_structure_hook_factory(attrs.has, _camel_case)


def decode(reply: Reply, shape: type[T]) -> T | None:
    """The body in this shape, or None if it is anything else."""
    try:
        return _converter.structure(load_json(reply.body), shape)
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def _matching(pattern: re.Pattern[str], value: object) -> str | None:
    return value if isinstance(value, str) and pattern.fullmatch(value) else None


def as_id(value: object) -> str | None:
    """An id that is safe in a URL, a log and a model's prompt."""
    return _matching(_ID, value)


def as_word(value: object) -> str:
    return _matching(_WORD, value) or "unreadable"


def as_hash(value: object) -> str | None:
    text = _matching(_HASH, value)
    return text and text.lower()


def as_link(value: object) -> str | None:
    return _matching(_LINK, value)


def as_address(value: object) -> str | None:
    return value.lower() if isinstance(value, str) and is_address(value) else None


def as_count(value: object) -> int | None:
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 80:
        return int(value)
    return value if type(value) is int and 0 <= value < 2**256 else None


def as_detail(*values: object) -> str | None:
    """Someone else's text, on one short printable line.

    URLs are hidden, because KeeperHub's errors can quote that of a node, which holds a secret.
    """
    texts = dict.fromkeys(value[:_MAX_DETAIL] for value in values if isinstance(value, str))
    if not (text := " ".join(texts)).isprintable():
        text = "".join(c if c.isprintable() else " " for c in text)
    return hide_secrets(" ".join(text.split())[:_MAX_DETAIL])[:_MAX_DETAIL] or None


def as_time(value: object) -> float | None:
    try:
        moment = datetime.fromisoformat(value)  # type: ignore[arg-type]
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, TypeError, OverflowError):
        return None
    return seconds if 0 < seconds < _LAST_TIME else None


@functools.lru_cache(maxsize=4)
def _http_date(text: str) -> float | None:
    match = _DATE.fullmatch(text)
    if not match or match[2] not in _MONTHS:
        return None
    day, month, year, *clock = match.groups()
    return as_time(f"{year}-{_MONTHS.index(month) + 1:02}-{day}T{':'.join(clock)}")


def server_time(reply: Reply) -> float | None:
    return _http_date(reply.headers.get("date", ""))


def as_seconds(value: object) -> float | None:
    try:
        seconds = float(value)  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError):
        return None
    return min(seconds, _LAST_TIME) if math.isfinite(seconds) and seconds >= 0 else None


def retry_after(reply: Reply) -> float | None:
    text = reply.headers.get("retry-after", "")
    until, now = _http_date(text), server_time(reply)
    return max(until - now, 0) if until and now else as_seconds(text)


def request_id(reply: Reply) -> str | None:
    return as_id(reply.headers.get("cf-ray"))


def allowance(reply: Reply) -> Allowance | None:
    limit = as_count(reply.headers.get("x-ratelimit-limit"))
    remaining = as_count(reply.headers.get("x-ratelimit-remaining"))
    if not limit or remaining is None or remaining > limit:
        return None
    reset, now = as_seconds(reply.headers.get("x-ratelimit-reset")), server_time(reply)
    return Allowance(limit, remaining, max(reset - now, 0) if reset and now else None)
