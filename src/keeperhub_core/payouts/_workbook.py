"""Reads one sheet of an .xlsx workbook into the records that saving it as CSV would give.

A sheet can hold more than a person sees in it. Wherever the two differ, the cell is refused.
"""

import datetime
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Context, Decimal
from io import BytesIO
from typing import TYPE_CHECKING, cast

from .._values.text import quote_value
from ._columns import MAX_COLUMNS
from ._numbers import is_amount, possible_values
from ._problems import CellError, InvalidPayouts, Problem, RowError, refusal
from ._text import MAX_HEADING, MAX_ROWS, Record, too_large, too_many_rows, trim

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.cell import Cell
    from openpyxl.worksheet.worksheet import Worksheet

MAX_UNPACKED_BYTES = 50 * 2**20

# A spreadsheet keeps 15 digits, so its 0.1 + 0.2 is 0.3. Later digits are binary rounding error.
_PRECISION = Context(prec=15)
_FORMAT_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<currency>[^\]-]*)[^\]]*\]|\[[^\]<=>]*\]|[_*].'
    r"|(?P<digits>general|@|[0#?,.]+(?:e[+-]0+)?)|(?P<other>.)",
    re.IGNORECASE,
)


def is_workbook(data: bytes) -> bool:
    """Tell whether the data is a ZIP archive, as .xlsx is, or a compound file, as .xls is."""
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_sheet(
    data: bytes, name: str | None, problems: list[Problem]
) -> tuple[list[Record], list[Record]]:
    """Return a sheet's filled rows, and its other text: its name and its cells' comments."""
    sheet = _choose_sheet(_load(data, stored_values=False), name)
    formulas = {cell.coordinate for cell in _cells(sheet) if cell.data_type == "f"}
    if formulas:
        sheet = _load(data, stored_values=True)[sheet.title]
    titles = [Record(0, ["Sheet:", sheet.title])]
    rows: dict[int, list[Cell]] = defaultdict(list)
    for cell in _cells(sheet):
        if cell.comment:
            titles.append(Record(cell.row, [cell.comment.text]))
        if cell.value is not None:
            rows[cell.row].append(cell)
        elif cell.data_type == "n" and formulas and cell.coordinate in formulas:
            error = CellError(
                f"cell {cell.coordinate!r} is a formula with no stored value",
                "open the workbook in a spreadsheet, and save it again",
            )
            problems.append(error.at(cell.row, ""))
    if len(rows) > MAX_ROWS + MAX_HEADING:
        raise too_many_rows()
    if problems:
        raise InvalidPayouts(*problems)
    hidden_columns = {
        column
        for each in sheet.column_dimensions.values()
        if each.hidden and each.min and each.max
        for column in range(each.min, min(each.max, MAX_COLUMNS) + 1)
    }
    records = [_record(line, rows[line], hidden_columns) for line in sorted(rows)]
    records = [record for record in records if record.filled]
    problems.extend(_hidden_rows(sheet, records, rows))
    return records, [title for title in titles if title.filled]


def _load(data: bytes, *, stored_values: bool) -> "Workbook":
    import openpyxl  # It takes a fifth of a second, which other files need not wait for.

    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= MAX_UNPACKED_BYTES:
            # It warns of features that it would lose on saving, and nothing is saved.
            with warnings.catch_warnings(action="ignore"):
                return openpyxl.load_workbook(
                    BytesIO(data), data_only=stored_values, keep_links=False
                )
    except Exception as error:  # A damaged file raises errors of many unrelated types.
        cause = "the file is damaged, has a password, or is not an .xlsx workbook"
        cure = "save it as .xlsx without a password, or as 'CSV UTF-8'"
        raise refusal(cause, cure) from error
    raise too_large(f"the workbook unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB")


def _cells(sheet: "Worksheet") -> "Iterator[Cell]":
    # The public iter_rows() creates every empty cell up to the last one that has a style, which
    # can be billions.
    return iter(cast("dict[object, Cell]", sheet._cells).values())


def _choose_sheet(workbook: "Workbook", name: str | None) -> "Worksheet":
    sheets = workbook.worksheets
    filled = [each for each in sheets if any(cell.value is not None for cell in _cells(each))]
    found = filled or sheets[:1]
    if name is not None:
        found = [each for each in sheets if each.title.strip().lower() == name.strip().lower()]
    if len(found) == 1:
        return found[0]
    cause = "the workbook has several filled sheets"
    if name is not None:
        cause = f"the workbook has no sheet {quote_value(name)}"
    # A name that a shell might run is not offered as a flag.
    flags = [
        f'--sheet "{each.title}"'
        if re.fullmatch(r"\w[\w ().,#&'-]*", each.title)
        else f"the name {quote_value(each.title)} after '--sheet'"
        for each in filled
    ]
    raise refusal(cause, f"choose one with {' or '.join(flags)}")


def _hidden_rows(
    sheet: "Worksheet", records: Sequence[Record], rows: "dict[int, list[Cell]]"
) -> Iterator[Problem]:
    for record in records:
        size = sheet.row_dimensions.get(record.line)
        if size and (size.hidden or size.height == 0):
            error = CellError(
                f"cell {rows[record.line][0].coordinate!r} is in a hidden or filtered row",
                "show all rows, and delete those that must not be paid",
            )
            yield error.at(record.line, "")


def _record(line: int, cells: "Sequence[Cell]", hidden_columns: set[int]) -> Record:
    # One column past the limit is enough for the file to be refused.
    texts = [""] * min(max(cell.column for cell in cells), MAX_COLUMNS + 1)
    exact, flaws = set(), {}
    for cell in cells:
        at, value, name = min(cell.column, len(texts)) - 1, cell.value, repr(cell.coordinate)
        if isinstance(value, bool):
            texts[at] = str(value).upper()
        elif isinstance(value, int | float):
            number = _PRECISION.create_decimal(repr(value)).normalize(_PRECISION)
            displayed = _displayed_in_full(number, cell.number_format)
            texts[at] = displayed or format(number, "f")
            exact.add(at)
            if not displayed:
                flaws[at] = CellError(
                    f"cell {name} holds this number, but its format displays another",
                    "round the value itself, as with ROUND(), or give the cell the General format",
                )
        elif isinstance(value, datetime.datetime):
            texts[at] = str(value).removesuffix(" 00:00:00")
        else:
            texts[at] = trim(str(value))
        if cell.column in hidden_columns:
            flaws[at] = CellError(f"cell {name} is in a hidden column", "show it, and check it")
        elif cell.font.strike:
            flaws[at] = RowError(
                f"cell {name} is struck through", "delete the row, or remove the line through it"
            )
    return Record(line, texts, frozenset(exact), flaws)


def _displayed_in_full(number: Decimal, number_format: str) -> str | None:
    """Return a number with the text that its format adds, as in "$12.5" or "INV-007".

    Return None if the format rounds or scales the number, or is not understood.
    """
    if number <= 0 or not number.is_finite():
        return format(number, "f")  # No such number is paid, however it is displayed.
    text, has_digits = "", False
    for token in _FORMAT_TOKEN.finditer(number_format):
        if token["other"] == ";":
            break  # The later sections are for zero, negative numbers and text.
        if digits := token["digits"]:
            whole, _, fraction = digits.lower().partition("e")[0].partition(".")
            is_general = digits.lower() in ("general", "@")
            shown = (
                number.scaleb(-number.adjusted())
                if digits[-1] == "0" and "e" in digits.lower()
                else number
            )
            places = -int(shown.as_tuple().exponent)
            if has_digits or digits.endswith(",") or (not is_general and places > len(fraction)):
                return None
            units, point, decimals = format(number, "f").partition(".")
            text += units.zfill(whole.count("0")) + point + decimals
            has_digits = True
        elif token["other"] in ("%", "/", "["):
            return None
        else:
            text += token["quoted"] or token["escaped"] or token["currency"] or token["other"] or ""
    text = trim(text)
    adds_digits = is_amount(text) and number not in possible_values(text)
    return text if has_digits and not adds_digits else None
