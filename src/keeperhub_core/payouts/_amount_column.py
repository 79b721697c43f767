"""Checks that the column read as the amounts holds the sums to pay, in the unit that is paid."""

import re
from collections.abc import Iterable, Sequence
from itertools import product
from math import isclose
from operator import mul

from ._chains import could_name
from ._columns import Column
from ._headers import AMOUNT_WORDS, MAX_LABEL, MONEY, Role
from ._mentions import Doubt, Reading
from ._numbers import possible_values
from ._words import is_unit, word_set, words_of

# The "e" is that of "USDC.e".
_SCALES = word_set("raw atomic smallest unit units decimals % percent percentage pct bps e")
_NOT_MONEY = word_set("points share shares weight ratio proportion votes score hours fiat")
_UNIT_POSITION = re.compile(r"[(\[].*|(?<![a-z])in[ _].*", re.IGNORECASE)
_STILL_OWED = word_set("net remaining outstanding")
_NOT_SUMS = word_set("id no nr number round rate per count rank date days period month code")
_MAX_TERMS = 5
_ROWS_COMPARED = 50


def unit_doubt(label: str, reading: Reading, *, chosen: bool) -> Doubt | None:
    """Look for another unit in the amounts' header, as in "Grant amount (EUR)".

    A known unit is a doubt of the kind ``unit``. Any other word that is not understood is one of
    the kind ``amount_header``, unless the user has ``chosen`` the column and the word does not
    stand where a unit would.
    """
    label = label[:MAX_LABEL]
    words = [
        word
        for word in words_of(label)
        if word not in AMOUNT_WORDS and not re.fullmatch("20[0-9]{2}|on", word)
        if is_unit(word) or not could_name([word], reading.chain)
    ]
    units = [word for word in words if is_unit(word) or word in _SCALES]
    if chosen:
        tickers = [] if label.isupper() else re.findall("[A-Z]{3,}", label)
        placed = words_of(" ".join([*tickers, *_UNIT_POSITION.findall(label)]))
        words = [word for word in words if word in placed or word in (units or _NOT_MONEY)]

    def is_other(name: list[str]) -> bool:
        return bool(name) and not all(each.has_symbol(" ".join(name)) for each in reading.assets)

    if not is_other(words):
        return None
    if is_other(units):
        return reading.other_unit(" ".join(units))
    return Doubt("amount_header", reading.other_unit(" ".join(words)).cause)


def rivals_of(amount: Column, columns: Sequence[Column]) -> list[Column]:
    """Return the other columns that could hold the sum to pay, as a net beside a gross could."""
    numeric = [each for each in columns if each.role is Role.UNKNOWN and each.holds_numbers]
    return [c for c in numeric if _names_money(c.label) and not _is_part_of(amount, c, numeric)]


def _is_still_owed(label: str) -> bool:
    words = words_of(label)
    return not _STILL_OWED.isdisjoint(words) or "after" in words or words[:2] == ["take", "home"]


def _names_money(label: str) -> bool:
    words = set(words_of(label))
    is_sum = bool(words & MONEY) or _is_still_owed(label)
    return is_sum and not words & _NOT_SUMS and not {"#", "%"} & set(label)


def _is_part_of(total: Column, part: Column, numeric: Sequence[Column]) -> bool:
    """Tell whether ``total`` equals ``part``, or is worked out from it and other columns.

    A total of "Hours" times "Fee", or of "Base" plus "Bonus", is the sum to pay.
    """
    expected, own = _numbers(total), _numbers(part)

    def mismatches(results: Iterable[float]) -> int:
        # A total that is not a number has been reported already, and proves nothing here.
        pairs = zip(expected, results, strict=True)
        return sum(1 for a, b in pairs if a and not isclose(a, b, rel_tol=1e-3))

    if _is_still_owed(part.label):
        # A gross is the net plus the tax, and is still not the sum to pay.
        return all(_value(r.cell(total.index)) == _value(r.cell(part.index)) for r in total.rows)
    others = [column for column in numeric if column is not part][:_MAX_TERMS]
    for factor in others:
        # Some rows of a timesheet may have a fixed price.
        if mismatches(map(mul, own, _numbers(factor))) <= len(expected) // 2:
            return True
    if part.index > total.index:
        # Terms stand before their sum. In "Total, Fee, Award", the award is what is left to pay.
        return not mismatches(own)
    terms = [_numbers(column) for column in others if column.index < total.index]
    rows = list(zip(own, *terms, strict=True))
    return any(
        not mismatches(sum(map(mul, signs, row)) for row in rows)
        for signs in product((1, -1), *[(0, 1, -1)] * len(terms))
    )


def _numbers(column: Column) -> list[float]:
    return [_value(row.cell(column.index)) for row in column.rows[:_ROWS_COMPARED]]


def _value(cell: str) -> float:
    return float(min(possible_values(cell.strip("-()")), default=0))
