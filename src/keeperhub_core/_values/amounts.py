"""Amounts in whole units. Nothing here uses Decimal arithmetic, which rounds at 28 digits."""

import re
from collections.abc import Iterable
from decimal import Decimal

from .errors import InvalidTransfer
from .text import quote_value

MAX_DECIMALS = 36
_MAX_WHOLE_DIGITS = 41  # With MAX_DECIMALS, the base units still fit a uint256.
_MAX_TEXT = 200
_TOO_LARGE = f"it has over {_MAX_WHOLE_DIGITS} digits, more than any asset allows; give whole units"
_PLAIN = re.compile(r"-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)")


def parse_amount(value: object, field: str = "amount") -> Decimal:
    """A positive amount, with no spare zeros."""
    if isinstance(value, float):
        raise InvalidTransfer(
            field, f"a float cannot hold money exactly; write it as a string, such as '{value}'"
        )
    if isinstance(value, str):
        if len(value) > _MAX_TEXT or not _PLAIN.fullmatch(value.strip()):
            raise InvalidTransfer(
                field,
                f"{quote_value(value)} is not a plain number; write digits and at most one point, "
                "such as '1250.5', with no commas, units or exponent",
            )
    elif isinstance(value, bool) or not isinstance(value, int | Decimal):
        raise InvalidTransfer(field, f"give a str, an int or a Decimal, not {quote_value(value)}")
    elif isinstance(value, int) and value.bit_length() > 256:  # Decimal takes minutes over one.
        raise InvalidTransfer(field, _TOO_LARGE)
    number = Decimal(value)
    if not number.is_finite() or number <= 0:
        raise InvalidTransfer(
            field, f"{quote_value(value)} is not above zero; give a positive amount"
        )
    if number.adjusted() >= _MAX_WHOLE_DIGITS:
        raise InvalidTransfer(field, _TOO_LARGE)
    if number.adjusted() < -MAX_DECIMALS or decimals_of(number) > MAX_DECIMALS:
        raise InvalidTransfer(field, f"it has more than {MAX_DECIMALS} decimals; round it first")
    return Decimal(format_amount(number))


def format_amount(amount: Decimal) -> str:
    """The one spelling of an amount: no exponent, no spare zeros, no trailing point."""
    text = format(amount, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def decimals_of(amount: Decimal) -> int:
    return len(format_amount(amount).partition(".")[2])


def to_units(amount: Decimal, decimals: int) -> int:
    numerator, denominator = amount.as_integer_ratio()
    return int(numerator * 10**decimals // denominator)


def from_units(units: int, decimals: int) -> Decimal:
    return Decimal(format_amount(Decimal(f"{units}E-{decimals}")))


def total(amounts: Iterable[Decimal]) -> Decimal:
    return from_units(sum(to_units(amount, MAX_DECIMALS) for amount in amounts), MAX_DECIMALS)
