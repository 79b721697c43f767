"""Decodes a file and splits it into records of trimmed cells, within the size limits."""

import csv
import re
from collections.abc import Iterator, Mapping
from io import StringIO
from itertools import islice
from types import MappingProxyType

import attrs

from ._problems import CellError, InvalidPayouts, Problem, refusal

MAX_BYTES = 16 * 2**20
MAX_ROWS = 50_000
MAX_HEADING = 100
"""The header must be within this many non-empty lines of the top."""
_MAX_LINES = 1_100_000  # A spreadsheet may save all 2**20 of its rows, empty ones too.

INVISIBLE = "\xad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff"
_PADDING = " \t\n\v\f\x1a\xa0\u2007\u2009\u202f\u3000" + INVISIBLE
FILLED_LINE = re.compile(r'[^\s,;|"].*')
PAYEE = re.compile(r"\b0x|[0-9a-f]{20}|\w\.eth\b", re.IGNORECASE)
"""Finds an address, even a damaged one, or an ENS name."""


@attrs.frozen
class Record:
    """One row of cells, with the number of the line that it starts on."""

    line: int
    cells: list[str]
    exact: frozenset[int] = frozenset()
    """The cells in which a point is certainly the decimal mark, as in a workbook's numbers."""
    flaws: Mapping[int, CellError] = MappingProxyType({})
    """The cells of a workbook that must not be paid from, such as those that display rounded."""

    def cell(self, index: int) -> str:
        # Some programs leave out a row's last cells when they are empty.
        return self.cells[index] if index < len(self.cells) else ""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def __str__(self) -> str:
        return " ".join(self.filled)


def decode(data: bytes) -> str:
    cause = "the file is not UTF-8 text"
    cure = "save it as .xlsx or 'CSV UTF-8' from a spreadsheet, or as UTF-8 from an editor"
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        raise refusal(cause, cure, line) from None
    if "\0" in text:
        raise refusal(cause, cure)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_line_count(text: str) -> None:
    """Refuse a huge file quickly, before any parsing."""
    excess = islice(FILLED_LINE.finditer(text), MAX_ROWS + MAX_HEADING, None)
    if text.count("\n") > _MAX_LINES or any(excess):
        raise too_many_rows()


def too_many_rows() -> InvalidPayouts:
    return too_large(f"the file has over {MAX_ROWS:,} rows")


def too_large(cause: str) -> InvalidPayouts:
    cure = "split it into several files, and pay each under the same batch name"
    return refusal(cause, cure)


def records(text: str, delimiter: str, problems: list[Problem]) -> Iterator[Record]:
    """Yield the non-empty records. A record that is not valid CSV is added to ``problems``."""
    # Without strict, "12"5 would read as 125, and an unclosed quote would hide all later rows.
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    broken = 0
    while broken <= MAX_ROWS:
        line = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            broken += 1
            cause = f"the row cannot be read as CSV ({error})"
            cure = "check that each quote is closed, right at the end of its cell"
            problems.append(Problem(line=line, cause=cause, cure=cure))
            continue
        if any(cells) and any(cells := [trim(cell) for cell in cells]):
            yield Record(line, cells)
    raise too_many_rows()


def trim(cell: str) -> str:
    """Remove a cell's padding, and the marks that make a spreadsheet treat it as text."""
    cell = cell.strip().strip(_PADDING)
    if cell.startswith('="') and cell.endswith('"') and cell.count('"') == 2:
        cell = cell[2:-1]
    return cell.lstrip("'" + _PADDING).rstrip(_PADDING)
