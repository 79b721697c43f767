"""How the service reads and writes addresses, amounts, times and ids."""

import hashlib
import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

from Crypto.Hash import keccak

_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")
_AMOUNT = re.compile(r"([0-9]{0,78})(?:\.([0-9]{0,255}))?")
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


@lru_cache(maxsize=256)
def keccak256(data: bytes) -> bytes:
    return keccak.new(data=data, digest_bits=256).digest()


@lru_cache(maxsize=256)
def checksummed(address: str) -> str:
    digits = address[2:].lower()
    marks = keccak256(digits.encode()).hex()
    return "0x" + "".join(d.upper() if m > "7" else d for d, m in zip(digits, marks, strict=False))


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text)) and (text == text.lower() or text == checksummed(text))


def to_units(text: str, decimals: int) -> int | None:
    """Convert to base units, or return None unless the text is a plain decimal that fits."""
    match = _AMOUNT.fullmatch(text)
    if not match or not (match[1] or match[2]):
        return None
    fraction = (match[2] or "").rstrip("0")
    if len(fraction) > decimals:
        return None
    units = int("0" + match[1] + fraction.ljust(decimals, "0"))
    return units if units < 2**256 else None


def to_text(units: int, decimals: int) -> str:
    whole, fraction = divmod(units, 10**decimals)
    return f"{whole}.{fraction:0{decimals}}".rstrip("0").rstrip(".")


def to_fixed(units: int, decimals: int, places: int) -> str:
    """Format an amount with exactly ``places`` decimal places."""
    return f"{Decimal(to_text(units, decimals)):.{places}f}"


def to_ethers_text(units: int, decimals: int) -> str:
    """Format an amount as the ethers library does, with at least one decimal place."""
    text = to_text(units, decimals)
    return text if "." in text else f"{text}.0"


def setting_to_units(amount: str | int | Decimal, decimals: int) -> int:
    units = to_units(amount if isinstance(amount, str) else f"{Decimal(amount):f}", decimals)
    if units is None:
        raise ValueError(f"{amount!r} is not an amount with at most {decimals} decimals")
    return units


def milliseconds(now: float) -> int:
    return int(now * 1000)


def iso_time(now: float) -> str:
    seconds, rest = divmod(milliseconds(now), 1000)
    return f"{datetime.fromtimestamp(seconds, UTC).isoformat()[:19]}.{rest:03}Z"


def parse_milliseconds(text: str) -> int:
    moment = datetime.fromisoformat(text)
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


@lru_cache(maxsize=16)
def http_date(seconds: int) -> str:
    # strftime would name the day and month in the process's locale.
    t = datetime.fromtimestamp(seconds, UTC)
    return f"{_DAYS[t.weekday()]}, {t.day:02} {_MONTHS[t.month - 1]} {t.year} {t.time()} GMT"


def fake_hash(*seed: object) -> str:
    """Return 64 hex digits that look random but are the same in every run."""
    return hashlib.sha256(repr(seed).encode()).hexdigest()
