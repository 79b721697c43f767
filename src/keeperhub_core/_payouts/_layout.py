"""Finds the payments in a file: a table under a header, or a list of addresses and amounts."""

import re
from itertools import islice

import attrs

from ._columns import MAX_LABEL, Columns, Role, is_free_text, is_header, meaning, read_columns
from ._numbers import ambiguous, is_ambiguous, is_number
from ._problems import InvalidPayouts, Problem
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
_ADD_HEADER = "a table needs a header that names its 'recipient' and 'amount' columns"


@attrs.frozen(kw_only=True)
class Layout:
    columns: Columns
    rows: list[Record]
    titles: list[Record]
    header: Record | None = None


def read_layout(text: str, problems: list[Problem]) -> Layout:
    delimiters = _DELIMITERS
    if sep := _SEP_LINE.match(text):
        delimiters, text = sep[1] + delimiters, text[sep.end() :]
    for delimiter in delimiters:
        heading = islice(records(text, delimiter, []), MAX_HEADING)
        if header := next(filter(is_header, heading), None):
            return _table(text, delimiter, header, problems)
    return _list(text, problems)


def _table(text: str, delimiter: str, header: Record, problems: list[Problem]) -> Layout:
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
    columns = read_columns(header, body, problems)
    if columns is None:
        raise InvalidPayouts(*problems)
    problems.extend(
        Problem(
            line=title.line,
            value=str(title),
            cause="this is above the header, but looks like a payment",
            cure="move it below the header, or delete it",
        )
        for title in titles
        if _is_payment(title, columns)
    )
    narrowest = min(len(record.cells) for record in (header, *body))
    remarks = {at for at, label in enumerate(header.cells) if label and is_free_text(label)}
    rows = []
    for row in body:
        # A remark alone is no payment. A name alone may be a forgotten one, and is reported.
        only_remarks = all(at in remarks for at, cell in enumerate(row.cells) if cell)
        if only_remarks and not _PAYEE.search(str(row)):
            continue
        if any(row.cells[columns.width :]):
            problems.append(
                Problem(
                    line=row.line,
                    value=next(filter(None, row.cells[columns.width :])),
                    cause="the row has an extra cell, under no header",
                    cure="delete it or name its column, and put quotes around a cell that holds "
                    f"{delimiter!r}",
                )
            )
        elif delimiter == "," and (split := _split_amount(row, header, columns, narrowest)):
            problems.append(
                Problem(
                    line=row.line,
                    value=split,
                    cause="this could be one amount that its comma split into two cells",
                    cure="write the amount with a point and no commas, such as 12.5 or 1000.0",
                )
            )
        else:
            rows.append(row)
    return Layout(columns=columns, rows=rows, titles=titles, header=header)


def _is_comment(record: Record) -> bool:
    first, *others = record.filled
    return first.startswith("# ") and not others and not _PAYEE.search(first)


def _is_payment(title: Record, columns: Columns) -> bool:
    """Sorting a sheet together with its header leaves payments above it."""
    recipient = title.cell(columns.index[Role.RECIPIENT])
    if recipient and is_number(amount := title.cell(columns.index[Role.AMOUNT])):
        return bool(_PAYEE.search(recipient)) or not amount[0].isalpha()
    return bool(_PAYEE.match(recipient) or _PAYEE.match(title.filled[0]))


def _split_amount(row: Record, header: Record, columns: Columns, narrowest: int) -> str | None:
    """Unquoted, 1,000 pays 1 and leaves 000 in the next column, where nothing would notice it."""
    at = columns.index[Role.AMOUNT]
    amount, following = row.cell(at), row.cell(at + 1)
    if not (amount.isdigit() and _DIGITS.fullmatch(following)):
        return None
    if len(row.cells) > narrowest or is_free_text(header.cell(at + 1)):
        return f"{amount},{following}"
    ignored = at + 1 not in columns.index.values()
    return f"{amount},{following}" if ignored and re.match("0[0-9]{2}", following) else None


def _list(text: str, problems: list[Problem]) -> Layout:
    """Disperse's form, in which each line chooses its own separator."""
    titles: list[Record] = []
    rows: list[Record] = []
    begun = False
    line, seen = 1, 0
    for filled in FILLED_LINE.finditer(text):
        line, seen = line + text.count("\n", seen, filled.start()), filled.start()
        # With two cells that hold no quotes of their own, quotes carry no meaning.
        if not (content := trim(filled[0].replace('"', " ").rstrip(_DELIMITERS + " "))):
            continue
        whole = Record(line, [content])
        if _is_comment(whole) or (not begun and _is_title(content)):
            titles.append(whole)
            continue
        match = _LIST_ROW.fullmatch(content)
        assert match is not None  # Every group may be empty.
        recipient, separator, amount = trim(match[1]), match[2].strip(" "), trim(match[3])
        if not begun and not _PAYEE.search(content) and not is_number(amount):
            # Every later row would be refused for this one reason.
            cause = "this is not a payment, a plain title or a header that is understood"
            problem = Problem(
                line=line, value=content, cause=cause, cure=f"delete it; {_ADD_HEADER}"
            )
            raise InvalidPayouts(*problems, problem)
        begun = True
        others = r"[;|=\t]" if separator in (";", "\t", "|") else r"[,;|=\t]|[0-9] +[0-9]"
        if "," in amount and is_ambiguous(amount):
            problems.append(ambiguous(amount).at(line, amount))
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
            rows.append(Record(line, [recipient, amount]))
    return Layout(columns=Columns({Role.RECIPIENT: 0, Role.AMOUNT: 1}, 2), rows=rows, titles=titles)


def _is_title(text: str) -> bool:
    """With no header to mark the start, only what cannot be a payment or a header is skipped."""
    if len(text) > MAX_LABEL or _PAYEE.search(text):
        return False
    undated = _DATE.sub("", text)
    if re.search(r"[0-9;|=\t]|,\S", undated):
        return False
    return "," not in undated or all(
        meaning(part)[0] in (Role.UNKNOWN, Role.NOTE) for part in undated.split(",")
    )
