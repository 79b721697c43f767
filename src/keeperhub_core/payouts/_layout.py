"""Finds the payments in a file: a table under a header, or a list of addresses and amounts."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice

import attrs

from ._chains import holds_address
from ._columns import Choices, Column, is_header, read_columns
from ._headers import MAX_LABEL, Role, classify_header
from ._numbers import ambiguity_error, is_ambiguous, is_amount, is_number
from ._problems import CellError, InvalidPayouts, Problem, refusal
from ._text import FILLED_LINE, MAX_HEADING, PAYEE, Record, check_line_count, records, trim
from ._words import MONTHS

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=([,;\t|])"?[,;\t ]*(?=\n)', re.IGNORECASE)
_ADDRESS = re.compile(r"0x[0-9a-f]{40}", re.IGNORECASE)
_COMMENT = re.compile(r"//|#+(?:\s|[^\W\d])")
_LABELLED_ADDRESS = re.compile(r":\s*0x\w+")
_TRAILING_COMMENT = re.compile(r"\s(?://|#\s)")
_DATE = re.compile(
    rf"\b(?:[0-9]{{1,2}} )?(?:{'|'.join(sorted(MONTHS))}|q[1-4]|payouts?|payments|payroll|report)"
    r"(?: [0-9]{1,2},)? 20[0-9]{2}\b|\b[0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9]{1,4}\b|"
    r"\b20[0-9]{2}-[0-9]{2}\b|\bq[1-4]\b|\b[0-9]{1,2}(?::[0-9]{2})+",
    re.IGNORECASE,
)
_LIST_ROW = re.compile(r"([^\s,;|=]*)(\s*[,;|=]\s*|\s*)(.*)", re.DOTALL)
_AMOUNT_FIRST = re.compile(r"((?!0x)[0-9.][^;|=\t]*?)(\s*[,;|=]\s*|\s+)((?:[\w-]+:)?0x\w+)")
_TOKEN_CELL = re.compile(r"(.*[0-9]) *[,;|\t] *(0x[0-9a-f]{40}|[a-z][\w.]{1,15})", re.IGNORECASE)
_ADD_HEADER = "a table needs a header that names its 'recipient' and 'amount' columns"

_Records = Callable[[list[Problem]], Iterable[Record]]
"""Reads a file's records, and adds those that cannot be read to a list of problems."""


@attrs.frozen(kw_only=True)
class Layout:
    """A file's records, sorted into rows and the titles and comments around them."""

    columns: list[Column]
    rows: list[Record]
    titles: list[Record]
    header: Record | None = None
    """A list has none. The header that a table has only by its columns' numbers is on line 0."""
    delimiter: str = ""

    @property
    def header_line(self) -> int | None:
        return (self.header and self.header.line) or None

    @cached_property
    def by_role(self) -> dict[Role, Column]:
        return {column.role: column for column in self.columns}

    def cell(self, row: Record, role: Role) -> str:
        """Return a row's cell for a role. It is empty if the file has no such column."""
        column = self.by_role.get(role)
        return row.cell(column.index) if column else ""


def layout_of_text(text: str, choices: Choices, problems: list[Problem]) -> Layout:
    check_line_count(text)
    delimiters = _DELIMITERS
    if sep := _SEP_LINE.match(text):
        delimiters, text = sep[1] + delimiters, text[sep.end() :]
    readers = {delimiter: partial(records, text, delimiter) for delimiter in delimiters}
    return _find_layout(readers, partial(_lines, text), choices, problems)


def layout_of_grid(grid: Sequence[Record], choices: Choices, problems: list[Problem]) -> Layout:
    """Find the payments in records that are already split into cells, as a sheet's are."""

    def lines() -> Iterator[Record]:
        return (attrs.evolve(each, cells=["\t".join(each.filled)]) for each in grid)

    return _find_layout({"": lambda _: grid}, lines, choices, problems)


def _lines(text: str) -> Iterator[Record]:
    line, seen = 1, 0
    for filled in FILLED_LINE.finditer(text):
        line, seen = line + text.count("\n", seen, filled.start()), filled.start()
        # Neither an address nor an amount contains a quote, so quotes can be dropped.
        if content := trim(filled[0].replace('"', " ").rstrip(_DELIMITERS + " ")):
            yield Record(line, [content])


def _find_layout(
    readers: Mapping[str, _Records],
    lines: Callable[[], Iterator[Record]],
    choices: Choices,
    problems: list[Problem],
) -> Layout:
    """Read a table with the first delimiter that reveals a header, or else read a list."""
    headings = {}
    for delimiter, read in readers.items():
        heading = list(islice(read([]), MAX_HEADING))
        headings[delimiter] = heading
        if header := next((each for each in heading if is_header(each, choices)), None):
            return _read_table(read(problems), delimiter, header, choices, problems)
    has_choices = bool(choices.chosen or choices.ignored)
    for delimiter, heading in headings.items():
        header = _header_by_position(heading)
        if header and (has_choices or not _could_begin_list(lines(), header.line)):
            return _read_table(readers[delimiter](problems), delimiter, header, choices, problems)
    if has_choices:
        cause = "columns were chosen, but the file is not a table with a column of addresses"
        raise refusal(cause, "choose and ignore no columns")
    return _read_list(list(lines()), problems)


def _header_by_position(heading: list[Record]) -> Record | None:
    """Find a header whose words are not known: the fullest row above the first address.

    Of equally full rows it is the first, because a later one may be an unfinished payment. If that
    row is not made of labels, the table gets a header on line 0, with the columns' numbers.
    """
    above: list[Record] = []
    for record in (each for each in heading if len(each.filled) >= 2):
        if any(map(holds_address, record.cells)):
            fullest = max(above, key=lambda each: len(each.filled), default=record)
            if not PAYEE.search(str(fullest)) and not any(map(is_amount, fullest.filled)):
                return fullest
            return Record(0, [str(at + 1) for at in range(len(record.cells))])
        above.append(record)
    return None


def _could_begin_list(lines: Iterator[Record], header_line: int) -> bool:
    """Tell whether the line taken for a header, or else the first payment, could be a list's."""
    if header_line:
        line = next((each for each in lines if each.line == header_line), None)
        return line is None or _is_comment(line) or _is_title(str(line))
    first = next((str(each) for each in lines if _ADDRESS.search(str(each))), "")
    return bool(PAYEE.match(first) or _amount_first(first) or ":0x" in first)


def _read_table(
    read: Iterable[Record],
    delimiter: str,
    header: Record,
    choices: Choices,
    problems: list[Problem],
) -> Layout:
    titles, rows = [], []
    for record in read:
        if delimiter and any("\n" in cell and _ADDRESS.search(cell) for cell in record.cells):
            error = CellError(
                "a quoted cell runs over several lines and may have swallowed a payment",
                "close its quote, or keep the cell on one line",
            )
            problems.append(error.at(record.line, str(record)))
        elif record.line < header.line or (record.line > header.line and _is_comment(record)):
            titles.append(record)
        elif record.line > header.line and record.cells != header.cells:
            rows.append(record)
    columns = read_columns(header, rows, choices)
    return Layout(columns=columns, rows=rows, titles=titles, header=header, delimiter=delimiter)


def _is_comment(record: Record) -> bool:
    """Tell a comment from a payment whose first cell happens to begin with ``#``."""
    first, *others = record.filled
    has_payee = PAYEE.search(_LABELLED_ADDRESS.sub("", str(record)))
    return bool(_COMMENT.match(first)) and not has_payee and not any(map(is_amount, others))


def _amount_first(text: str) -> re.Match[str] | None:
    return _AMOUNT_FIRST.fullmatch(text) if len(text) <= MAX_LABEL else None


def _read_list(lines: Sequence[Record], problems: list[Problem]) -> Layout:
    """Read Disperse's format: no header, and each line may use a different separator.

    The amount may come first, if it does on every line. Otherwise a third cell may name the token.
    """
    titles: list[Record] = []
    rows: list[Record] = []
    is_amount_first = None
    for line in lines:
        if _is_comment(line) or (is_amount_first is None and _is_title(str(line))):
            titles.append(line)
            continue
        content, *comment = map(trim, _TRAILING_COMMENT.split(str(line), maxsplit=1))
        reversed_cells = _amount_first(content)
        is_first = is_amount_first is None
        is_amount_first = bool(reversed_cells) if is_first else is_amount_first
        if reversed_cells and is_amount_first:
            amount, separator, recipient = reversed_cells.groups()
        else:
            cells = _LIST_ROW.fullmatch(content)
            assert cells is not None  # Every group may be empty.
            recipient, separator, amount = cells.groups()
        if is_first and not PAYEE.search(content) and not is_number(trim(amount)):
            # Stop here, because every later row would be refused for the same reason.
            error = CellError(
                "this is not a payment, a plain title or a header that is understood",
                "if it is a header, say which column is which with --column recipient=HEADER "
                "--column amount=HEADER; if it is a title, begin it with '# '",
            )
            raise InvalidPayouts(*problems, error.at(line.line, content))
        try:
            amount, token = _split_off_token(trim(amount), separator.strip(" "))
        except CellError as error:
            problems.append(error.at(line.line, trim(amount)))
            continue
        pair = [trim(recipient), amount][:: -1 if is_amount_first else 1]
        flaws = dict(enumerate(islice(line.flaws.values(), 1)))
        exact = frozenset((0, 1) if line.exact else ())
        rows.append(Record(line.line, [*pair, token, *comment], exact, flaws))
    if (
        is_amount_first
        and len(rows) > 1
        and all(r.cells[0] == str(n) for n, r in enumerate(rows, 1))
    ):
        cause = "the numbers before the addresses count 1, 2 and so on, so they may not be amounts"
        problems.append(Problem(line=rows[0].line, cause=cause, cure=_ADD_HEADER))
    roles = [Role.RECIPIENT, Role.AMOUNT][:: -1 if is_amount_first else 1]
    columns = [
        Column(at, "", role, rows)
        for at, role in enumerate([*roles, Role.TOKEN, Role.NOTE])
        if at < 2 or any(row.cell(at) for row in rows)
    ]
    return Layout(columns=columns, rows=rows, titles=titles)


def _split_off_token(amount: str, separator: str) -> tuple[str, str]:
    token = ""
    if len(amount) <= MAX_LABEL and (cells := _TOKEN_CELL.fullmatch(amount)):
        amount, token = cells.groups()
    if "," in amount and is_ambiguous(amount):
        raise ambiguity_error(amount)
    others = r"[;|=\t]" if separator in (";", "\t", "|") else r"[,;|=\t]|[0-9] +[0-9]"
    if re.search(others, amount):
        raise CellError(
            "this could be one amount or several cells",
            f"write an address and one plain number, such as 1250.5; {_ADD_HEADER}",
        )
    return amount, token


def _is_title(text: str) -> bool:
    """Tell whether a list's opening line is safe to skip: it is no payment and no header."""
    if len(text) > MAX_LABEL or PAYEE.search(text):
        return False
    undated = _DATE.sub("", text)
    if re.search(r"[0-9;|=\t]|,\S", undated):
        return False
    return "," not in undated or all(
        classify_header(part) in (Role.UNKNOWN, Role.NOTE) for part in undated.split(",")
    )
