"""Parses amounts in the formats that people, spreadsheets and scripts write."""

import re
from collections.abc import Iterable
from decimal import Decimal

from .._values.amounts import parse_amount
from ._problems import CellError
from ._words import is_unit

_MAX_TEXT = 120
_SEPARATORS = str.maketrans(dict.fromkeys("\xa0\u2009\u202f", " ") | {"\u2019": "'", "\u2212": "-"})
_PARTS = re.compile(
    r"(?P<before>[^0-9.,+#(-]*)"
    r"(?P<number>[0-9.,](?:[0-9.,' ]*[0-9.,])?)(?:(?P<e>[eE])(?P<exponent>[+-]?[0-9]{1,3}))?"
    r"(?P<after>[^0-9.,-]*)"
)
_NEGATIVE = re.compile(r"[^0-9]*[(-][^0-9]*[0-9].*|[0-9.,]+-")
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{other}' ])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*)"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?"
    )
    for mark, other in (".,", ",.")
}
_WRITE_PLAINLY = "write digits and at most one point, such as 1250.5"


def is_number(cell: str) -> bool:
    return _parts(cell) is not None and any(map(str.isdigit, cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the file's decimal mark, if all of its unambiguous amounts use the same one."""
    marks: set[str] = set()
    for cell in cells:
        if (parts := _parts(cell)) and len(values := _interpretations(parts["number"])) == 1:
            marks.update(values)
    return marks.pop() if len(marks) == 1 else None


def read_amount(cell: str, *, mark: str | None, decimals: int | None) -> Decimal:
    """Return a cell's amount. The caller must check any unit beside it, with ``unit_of``."""
    if not cell:
        raise CellError("the row has no amount", "give one, or delete the row")
    if len(cell) <= _MAX_TEXT and _NEGATIVE.fullmatch(cell.translate(_SEPARATORS)):
        raise CellError("the amount is negative", "give a positive amount, or delete the row")
    parts = _parts(cell)
    if not parts or not (values := _interpretations(parts["number"])):
        raise CellError("the amount is not a number", _WRITE_PLAINLY)
    number = parts["number"]
    if either := _AMBIGUOUS.fullmatch(number):
        # "1.125" is accepted as a decimal if other rows use that decimal mark. It is never read
        # as 1125, because a wrong guess would pay a thousand times too much.
        if either[1] != mark and not parts["exponent"]:
            raise ambiguity_error(number)
        digits = values[either[1]]
    else:
        digits = next(iter(values.values()))
    if parts["exponent"]:
        digits = _expand_exponent(digits, parts["e"], int(parts["exponent"]), decimals)
    return parse_amount(digits)


def is_amount(cell: str) -> bool:
    """Tell "5 USDC" and "USDC 5", which are amounts, from "Week 1", which is a label."""
    return is_number(cell) and (not cell[0].isalpha() or is_unit(unit_of(cell).lower()))


def possible_values(cell: str) -> list[Decimal]:
    """Return each value that a cell could have, whatever its unit. "1,250" has two."""
    parts = _parts(cell)
    if not parts:
        return []
    exponent = parts["exponent"] or 0
    return [Decimal(f"{each}E{exponent}") for each in _interpretations(parts["number"]).values()]


def unit_of(cell: str) -> str:
    """Return the text that is written beside a cell's number."""
    parts = _parts(cell)
    return f"{parts['before']} {parts['after']}".strip() if parts else ""


def is_ambiguous(cell: str) -> bool:
    return _AMBIGUOUS.fullmatch(cell) is not None


def ambiguity_error(number: str) -> CellError:
    whole, fraction = number[:-4], number[-3:]
    small = f"{whole}.{fraction}".rstrip("0").rstrip(".")
    return CellError(
        f"{number} could be {small} or {whole}{fraction}, as its mark may set off decimals or "
        "a thousand",
        f"write {small}{'0' if is_ambiguous(small) else ''} or {whole}{fraction}",
    )


def _parts(cell: str) -> re.Match[str] | None:
    if len(cell) > _MAX_TEXT:
        return None
    return _PARTS.fullmatch(cell.translate(_SEPARATORS).removeprefix("+"))


def _interpretations(number: str) -> dict[str, str]:
    """Map each decimal mark with which the number is valid to its value in plain digits."""
    return {
        mark: re.sub("[^0-9]", "", match["whole"]) + f".{match['fraction'] or ''}".rstrip(".")
        for mark, pattern in _BY_DECIMAL_MARK.items()
        if (match := pattern.fullmatch(number)) and (match["whole"] or match["fraction"])
    }


def _expand_exponent(digits: str, letter: str, exponent: int, decimals: int | None) -> str:
    # A spreadsheet saves the text that it displays. 1E-06 is exactly 0.000001, but it also
    # displays 0.0000123456 as 1.23E-05, and 123456789 as 1E+08 in a narrow column. A script
    # writes a small number with a lower-case e, and with all of its digits.
    places = len(digits.partition(".")[2])
    complete = decimals is not None and places - exponent >= decimals
    # No default format writes more than two places that also reach past the units. So 1.2505E+03
    # says as much as 1250.5 does.
    complete = complete or (exponent >= 0 and places > max(exponent, 2))
    if not complete and (exponent >= 0 or (places > 1 and letter == "E")):
        raise CellError(
            "a spreadsheet may have rounded this amount when it gave it an exponent",
            "write it in full, with the column formatted as text",
        )
    return format(Decimal(f"{digits}E{exponent}"), "f")
