"""Finds the payments in a file: a table under a header, or a list of addresses and amounts."""

import re
from itertools import islice

import attrs

from .._values.addresses import is_address
from ._columns import Choices, Column, is_header, read_columns
from ._headers import MAX_LABEL, Role, classify_header, is_free_text
from ._numbers import ambiguity_error, is_ambiguous, is_number
from ._prefixes import without_prefix
from ._problems import CellError, InvalidPayouts, Problem
from ._text import FILLED_LINE, MAX_HEADING, Record, records, trim
from ._words import MONTHS

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=([,;\t|])"?[,;\t ]*(?=\n)', re.IGNORECASE)
_ADDRESS = re.compile(r"0x[0-9a-f]{40}", re.IGNORECASE)
_PAYEE = re.compile(r"\b0x|[0-9a-f]{20}|\w\.eth\b", re.IGNORECASE)
_DIGITS = re.compile(r"[0-9]+(\.[0-9]+)?")
_DATE = re.compile(
    rf"\b(?:[0-9]{{1,2}} )?(?:{'|'.join(sorted(MONTHS))}|q[1-4]|payouts?|payments|payroll|report)"
    r"(?: [0-9]{1,2},)? 20[0-9]{2}\b|\b[0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9]{1,4}\b|"
    r"\b20[0-9]{2}-[0-9]{2}\b|\bq[1-4]\b|\b[0-9]{1,2}(?::[0-9]{2})+",
    re.IGNORECASE,
)
_LIST_ROW = re.compile(r"([^\s,;|=]*)(\s*[,;|=]\s*|\s*)(.*)", re.DOTALL)
_TOKEN_CELL = re.compile(r"(.*[0-9]) *[,;|\t] *(0x[0-9a-f]{40}|[a-z][\w.]{1,15})", re.IGNORECASE)
_ADD_HEADER = "a table needs a header that names its 'recipient' and 'amount' columns"


@attrs.frozen(kw_only=True)
class Layout:
    """A file's records, sorted into the titles above the header and the rows below it."""

    columns: list[Column]
    rows: list[Record]
    titles: list[Record]
    header_line: int | None = None


def read_layout(text: str, choices: Choices, problems: list[Problem]) -> Layout:
    """Read a table with the first delimiter that reveals a header, or else read a list."""
    delimiters = _DELIMITERS
    if sep := _SEP_LINE.match(text):
        delimiters, text = sep[1] + delimiters, text[sep.end() :]
    headings = {}
    for delimiter in delimiters:
        heading = headings[delimiter] = list(islice(records(text, delimiter, []), MAX_HEADING))
        if header := next((each for each in heading if is_header(each, choices)), None):
            return _read_table(text, delimiter, header, choices, problems)
    has_choices = bool(choices.chosen or choices.ignored)
    for delimiter, heading in headings.items():
        header = _header_by_position(heading)
        if header and (has_choices or not _is_list_title(text, header.line)):
            return _read_table(text, delimiter, header, choices, problems)
    if has_choices:
        cause = "columns were chosen, but the file is not a table with a column of addresses"
        raise InvalidPayouts(Problem(cause=cause, cure="leave out --column and --ignore-column"))
    return _read_list(text, problems)


def _header_by_position(heading: list[Record]) -> Record | None:
    """Find a header whose words are not known: the fullest row above the first address.

    Of equally full rows it is the first, because a later one may be an unfinished payment. If that
    row is not made of labels, the table gets a header on line 0, with the columns' numbers.
    """
    above: list[Record] = []
    for record in (each for each in heading if len(each.filled) >= 2):
        if any(is_address(without_prefix(cell)) for cell in record.cells):
            fullest = max(above, key=lambda each: len(each.filled), default=record)
            if not _PAYEE.search(str(fullest)) and not any(map(_is_amount, fullest.filled)):
                return fullest
            return Record(0, [str(at + 1) for at in range(len(record.cells))])
        above.append(record)
    return None


def _is_amount(cell: str) -> bool:
    """Tell "5 USDC", which is an amount, from "Week 1", which is a label."""
    return is_number(cell) and not cell[0].isalpha()


def _is_list_title(text: str, line: int) -> bool:
    """Tell whether a list could have this line above its payments. Line 0 stands for no line."""
    if line == 0:
        return True
    content = _list_content(text.split("\n", line)[line - 1])
    return _is_comment(Record(line, [content])) or _is_title(content)


def _read_table(
    text: str, delimiter: str, header: Record, choices: Choices, problems: list[Problem]
) -> Layout:
    titles, body = [], []
    for record in records(text, delimiter, problems):
        if any("\n" in cell and _ADDRESS.search(cell) for cell in record.cells):
            problems.append(
                Problem(
                    line=record.line,
                    value=str(record),
                    cause="a quoted cell runs over several lines and may have swallowed a payment",
                    cure="close its quote, or keep the cell on one line",
                )
            )
        elif record.line < header.line or _is_comment(record):
            titles.append(record)
        elif record.line > header.line and record.cells != header.cells:
            body.append(record)
    columns = read_columns(header, body, choices, problems)
    index = {column.role: column.index for column in columns}
    problems.extend(
        Problem(
            line=title.line,
            value=str(title),
            cause="this is above the header, but looks like a payment",
            cure="move it below the header, or delete it",
        )
        for title in titles
        if _is_payment(title, index)
    )
    narrowest = min(len(record.cells) for record in (header, *body))
    remarks = {at for at, label in enumerate(header.cells) if label and is_free_text(label)}
    rows = []
    for row in body:
        # A row with only a note is skipped. One with only a name may be an unfinished payment.
        only_remarks = all(at in remarks for at, cell in enumerate(row.cells) if cell)
        if only_remarks and not _PAYEE.search(str(row)):
            continue
        if any(row.cells[len(columns) :]):
            problems.append(
                Problem(
                    line=row.line,
                    value=next(filter(None, row.cells[len(columns) :])),
                    cause="the row has an extra cell, under no header",
                    cure="delete it or name its column, and put quotes around a cell that holds "
                    f"{delimiter!r}",
                )
            )
        elif delimiter == "," and (split := _split_amount(row, columns, index, narrowest)):
            problems.append(
                Problem(
                    line=row.line,
                    value=split,
                    cause="this could be one amount that its comma split into two cells",
                    cure="write the amount with a point and no commas, such as 12.5 or 1000.0"
                    + ("" if header.line else "; or, if they are two columns, add a header"),
                )
            )
        else:
            rows.append(row)
    return Layout(columns=columns, rows=rows, titles=titles, header_line=header.line or None)


def _is_comment(record: Record) -> bool:
    first, *others = record.filled
    return first.startswith("# ") and not others and not _PAYEE.search(first)


def _is_payment(title: Record, index: dict[Role, int]) -> bool:
    """Detect a payment above the header, where sorting a whole sheet can leave it."""
    recipient = title.cell(index[Role.RECIPIENT])
    if recipient and is_number(amount := title.cell(index[Role.AMOUNT])):
        return bool(_PAYEE.search(recipient)) or _is_amount(amount)
    return bool(_PAYEE.match(recipient) or _PAYEE.match(title.filled[0]))


def _split_amount(
    row: Record, columns: list[Column], index: dict[Role, int], narrowest: int
) -> str | None:
    """Detect an unquoted 1,000, which would pay 1 and leave 000 in the next column."""
    at = index[Role.AMOUNT]
    amount, following = row.cell(at), row.cell(at + 1)
    if not (amount.isdigit() and _DIGITS.fullmatch(following)):
        return None
    if len(row.cells) > narrowest or is_free_text(columns[at + 1].label):
        return f"{amount},{following}"
    # With no header, nothing shows that the digits are a column of their own, until the user does.
    if columns[at + 1].label == str(at + 2) and columns[at + 1].role is Role.UNKNOWN:
        return f"{amount},{following}"
    ignored = columns[at + 1].role in (Role.UNKNOWN, Role.NOTE, Role.IGNORED)
    return f"{amount},{following}" if ignored and re.match("0[0-9]{2}", following) else None


def _read_list(text: str, problems: list[Problem]) -> Layout:
    """Read Disperse's format: no header, and each line may use a different separator.

    A third cell, if there is one, names the token.
    """
    titles: list[Record] = []
    rows: list[Record] = []
    begun = False
    line, seen = 1, 0
    for filled in FILLED_LINE.finditer(text):
        line, seen = line + text.count("\n", seen, filled.start()), filled.start()
        if not (content := _list_content(filled[0])):
            continue
        whole = Record(line, [content])
        if _is_comment(whole) or (not begun and _is_title(content)):
            titles.append(whole)
            continue
        match = _LIST_ROW.fullmatch(content)
        assert match is not None  # Every group may be empty.
        recipient, separator, amount = trim(match[1]), match[2].strip(" "), trim(match[3])
        if not begun and not _PAYEE.search(content) and not is_number(amount):
            # Stop here, because every later row would be refused for the same reason.
            error = CellError(
                "this is not a payment, a plain title or a header that is understood",
                "if it is a header, say which column is which with --column recipient=HEADER "
                "--column amount=HEADER; if it is a title, begin it with '# '",
            )
            raise InvalidPayouts(*problems, error.at(line, content))
        begun = True
        token = ""
        if len(amount) <= MAX_LABEL and (cells := _TOKEN_CELL.fullmatch(amount)):
            amount, token = cells.groups()
        others = r"[;|=\t]" if separator in (";", "\t", "|") else r"[,;|=\t]|[0-9] +[0-9]"
        if "," in amount and is_ambiguous(amount):
            problems.append(ambiguity_error(amount).at(line, amount))
        elif re.search(others, amount):
            problems.append(
                Problem(
                    line=line,
                    value=amount,
                    cause="this could be one amount or several cells",
                    cure=f"write an address and one plain number, such as 1250.5; {_ADD_HEADER}",
                )
            )
        else:
            rows.append(Record(line, [recipient, amount, token]))
    roles = [Role.RECIPIENT, Role.AMOUNT] + [Role.TOKEN] * any(row.cell(2) for row in rows)
    columns = [Column(at, "", role, ()) for at, role in enumerate(roles)]
    return Layout(columns=columns, rows=rows, titles=titles)


def _list_content(line: str) -> str:
    # Neither an address nor an amount contains a quote, so quotes can be dropped.
    return trim(line.replace('"', " ").rstrip(_DELIMITERS + " "))


def _is_title(text: str) -> bool:
    """Tell whether a list's opening line is safe to skip: it is no payment and no header."""
    if len(text) > MAX_LABEL or _PAYEE.search(text):
        return False
    undated = _DATE.sub("", text)
    if re.search(r"[0-9;|=\t]|,\S", undated):
        return False
    return "," not in undated or all(
        classify_header(part) in (Role.UNKNOWN, Role.NOTE) for part in undated.split(",")
    )
