"""Amounts as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from decimal import Decimal

from .._values.amounts import parse_amount
from ._problems import Refused

_MAX_TEXT = 120
_GAPS = str.maketrans(dict.fromkeys("\xa0\u2009\u202f", " ") | {"\u2019": "'", "\u2212": "-"})
_PARTS = re.compile(
    r"(?P<before>[^0-9.,+#(-]*)"
    r"(?P<number>[0-9.,](?:[0-9.,' ]*[0-9.,])?)(?:[eE](?P<exponent>[+-]?[0-9]{1,3}))?"
    r"(?P<after>[^0-9.,-]*)"
)
_NEGATIVE = re.compile(r"[^0-9]*[(-][^0-9]*[0-9].*|[0-9.,]+-")
_EITHER = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{other}' ])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*)"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?"
    )
    for mark, other in (".,", ",.")
}
_PLAINLY = "write digits and at most one point, such as 1250.5"


def is_number(cell: str) -> bool:
    return _parts(cell) is not None and any(map(str.isdigit, cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that these amounts prove, if they agree on one."""
    marks: set[str] = set()
    for cell in cells:
        if (parts := _parts(cell)) and len(readings := _readings(parts["number"])) == 1:
            marks.update(readings)
    return marks.pop() if len(marks) == 1 else None


def read_amount(cell: str, *, mark: str | None, decimals: int | None) -> tuple[Decimal, str]:
    """The amount, and whatever unit is written beside it, which the caller must check."""
    if not cell:
        raise Refused("the row has no amount", "give one, or delete the row")
    if len(cell) <= _MAX_TEXT and _NEGATIVE.fullmatch(cell.translate(_GAPS)):
        raise Refused("the amount is negative", "give a positive amount, or delete the row")
    parts = _parts(cell)
    if not parts or not (readings := _readings(parts["number"])):
        raise Refused("the amount is not a number", _PLAINLY)
    number = parts["number"]
    if either := _EITHER.fullmatch(number):
        # Other rows may prove the smaller reading. They never prove the one 1,000 times larger.
        if either[1] != mark:
            raise ambiguous(number)
        digits = readings[either[1]]
    else:
        digits = next(iter(readings.values()))
    if parts["exponent"]:
        digits = _unrounded(digits, int(parts["exponent"]), decimals)
    return parse_amount(digits), f"{parts['before']} {parts['after']}".strip()


def is_ambiguous(cell: str) -> bool:
    return _EITHER.fullmatch(cell) is not None


def ambiguous(number: str) -> Refused:
    whole, fraction = number[:-4], number[-3:]
    small = f"{whole}.{fraction}".rstrip("0").rstrip(".")
    return Refused(
        f"{number} could be {small} or {whole}{fraction}, as its mark may set off decimals or "
        "a thousand",
        f"write {small}{'0' if is_ambiguous(small) else ''} or {whole}{fraction}",
    )


def _parts(cell: str) -> re.Match[str] | None:
    if len(cell) > _MAX_TEXT:
        return None
    return _PARTS.fullmatch(cell.translate(_GAPS).removeprefix("+"))


def _readings(number: str) -> dict[str, str]:
    """The number in plain digits, under each decimal mark that makes sense of it."""
    return {
        mark: re.sub("[^0-9]", "", match["whole"]) + f".{match['fraction'] or ''}".rstrip(".")
        for mark, pattern in _BY_DECIMAL_MARK.items()
        if (match := pattern.fullmatch(number)) and (match["whole"] or match["fraction"])
    }


def _unrounded(digits: str, exponent: int, decimals: int | None) -> str:
    # A spreadsheet saves what it shows. It shows 0.000001 as 1E-06, but also 0.0000123456 as
    # 1.23E-05, and in a narrow column 123456789 as 1E+08.
    places = len(digits.partition(".")[2])
    complete = decimals is not None and places - exponent >= decimals
    if not complete and (exponent >= 0 or places > 1):
        raise Refused(
            "a spreadsheet may have rounded this amount when it gave it an exponent",
            "write it in full, with the column formatted as text",
        )
    return format(Decimal(f"{digits}E{exponent}"), "f")
