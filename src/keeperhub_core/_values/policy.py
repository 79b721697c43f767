"""A client's settings, and the checks of single values that other settings share."""

import math
import re
from collections.abc import Iterable
from datetime import timedelta

import attrs

from .addresses import parse_address
from .errors import ConfigurationError, InvalidTransfer
from .text import counted, quote_value
from .time import DAY, HOUR, MINUTE

_MAX_NOTE = 1000
_MAX_COUNT = 2**63 - 1

QUOTES = "'\"`\u2018\u2019\u201c\u201d"

Duration = float | str | timedelta
"""Seconds, a ``timedelta``, or text such as ``"90min"``, ``"1h"``, ``"7d"`` or ``"2w"``."""

# There is no "m", because a person who meant a month would get a budget for each minute.
_UNITS = {"s": 1, "min": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def check_note(name: str, value: object) -> str:
    """Return a person's text on one line, or raise ``ConfigurationError``."""
    if not isinstance(value, str) or not 0 < len(text := " ".join(value.split())) <= _MAX_NOTE:
        raise ConfigurationError(f"give {name} as text of 1 to {_MAX_NOTE} characters")
    return text


def check_seconds(name: str, value: object) -> float:
    """Return a positive number of seconds, or raise ``ConfigurationError`` that names it."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 10**8:
        raise ConfigurationError(
            f"{name} must be a positive number of seconds, not {quote_value(value)}"
        )
    return float(value)


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigurationError(f"{name} must be true or false, not {quote_value(value)}")
    return value


def check_count(name: str, value: object) -> int:
    """Return a whole number from 1, or raise ``ConfigurationError`` that names it."""
    if type(value) is not int or value < 1:
        raise ConfigurationError(f"{name} must be a whole number from 1, not {quote_value(value)}")
    if value > _MAX_COUNT:
        raise ConfigurationError(f"{name} must be at most {_MAX_COUNT:,}")
    return value


@attrs.frozen(kw_only=True)
class Policy:
    """Times are in seconds. No setting can switch a safety rule off."""

    deadline: float = 120
    """Bounds a whole call."""
    request_timeout: float = 30
    """Bounds one exchange. A send that outlives it is recovered, not given up."""
    backoff: float = 0.25
    """The first pause after a setback. It doubles each time, with jitter."""
    max_backoff: float = 8
    sends_per_chain: int = 1
    """KeeperHub queues a wallet's sends on a nonce lock, and fails those that wait too long."""
    max_waiting: int = 5000
    """How many calls may wait for the journal, or to send on one chain. Any more are refused."""
    close_timeout: float = 8
    """How long closing the client waits for the sends in flight to record their outcomes."""

    def __attrs_post_init__(self) -> None:
        for name in ("deadline", "request_timeout", "backoff", "max_backoff", "close_timeout"):
            check_seconds(name, getattr(self, name))
        check_count("sends_per_chain", self.sends_per_chain)
        check_count("max_waiting", self.max_waiting)


def backoff_delay(policy: Policy, setbacks: int, jitter: float) -> float:
    """The pause after so many earlier setbacks. ``jitter`` lies between 0 and 1."""
    ceiling = min(policy.max_backoff, math.ldexp(policy.backoff, min(setbacks, 64)))
    return ceiling * (1 + jitter) / 2


def _accounts(values: Iterable[str]) -> tuple[str, ...]:
    if isinstance(values, str):
        raise ConfigurationError("paying_accounts must be a list of addresses, not one string")
    try:
        return tuple(parse_address(value, "paying_accounts") for value in values)
    except InvalidTransfer as error:
        raise ConfigurationError(str(error)) from None


@attrs.frozen(kw_only=True)
class Verification:
    """Where the chain itself is asked. The driver alone knows the nodes' URLs."""

    chain_ids: frozenset[int] = frozenset()
    confirmations: int = 1
    require_chain: bool = False
    paying_accounts: tuple[str, ...] = attrs.field(default=(), converter=_accounts)

    def __attrs_post_init__(self) -> None:
        check_count("confirmations", self.confirmations)
        if not self.chain_ids and (self.require_chain or self.confirmations > 1):
            raise ConfigurationError(
                "confirmations and require_chain need a node to ask; give rpc_urls too"
            )


def check_unquoted(name: str, value: object) -> None:
    """Raise ``ConfigurationError`` if ``value`` is text that starts with a quotation mark.

    ``docker run --env-file`` keeps the quotes that a shell would remove. The error names the
    setting, but never shows the value, which may be a secret.
    """
    if isinstance(value, str) and value.lstrip().startswith(tuple(QUOTES)):
        raise ConfigurationError(
            f"The value of {name} starts with a quote, which is read as part of the value "
            "(docker run --env-file keeps quotes). Remove the quotes."
        )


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
