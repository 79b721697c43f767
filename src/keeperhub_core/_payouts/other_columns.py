"""Checks the columns that are not paid from, in case they contradict how the file was read.

If the file itself says that the reading is wrong, as when a row is marked as paid, that is a
problem and the file is refused. If the reading is only doubtful, the plan gets a warning.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import isclose
from operator import mul

from .._values.errors import InvalidTransfer
from .._values.text import quote_value
from .columns import Column, choose_flags
from .headers import MAX_LABEL, Role, is_free_text, is_weak_amount, names_money
from .numbers import decimal_mark, read_amount
from .problems import CellError, PlanWarning, Problem, describe_lines
from .words import DONE, NOT_PAYABLE, PAYABLE, STATUS_WORDS, word_set, words_of

_HASH = re.compile(r"0x[0-9a-f]{64}\b", re.IGNORECASE)
_STATUS_HEADERS = word_set("status state stage statut estado")
_PAID_HEADER_FILLER = word_set("is was already has been yet on at date out y n yes no payment")
_APPROVAL = word_set("approved accepted eligible")
_VESTING = word_set("vest vests vesting vested cliff lockup unlock unlocks")
_START = word_set("start starts starting begin begins")
_END = word_set("end ends ending stop until duration")
_MAX_TERMS = 5
_ROWS_COMPARED = 50

Finding = Problem | PlanWarning


def check_other_columns(
    columns: Sequence[Column], header_line: int | None, *, amount_is_chosen: bool
) -> Iterator[Finding]:
    roles = (Role.UNKNOWN, Role.NOTE, Role.STATUS)
    others = [column for column in columns if column.role in roles and column.cells]
    hashes = {
        column.index: lines
        for column in others
        if (lines := [line for line, text in column.cells if _HASH.search(text)])
    }
    lines_with_hash = {line for lines in hashes.values() for line in lines}
    for column in others:
        yield from _check_status(column, lines_with_hash)
        if column.index in hashes:
            yield PlanWarning(
                "transaction_hashes",
                f"The column {quote_value(column.name)} has transaction hashes, on "
                f"{describe_lines(hashes[column.index])}. If they show that those rows were paid, "
                f"delete the rows. If they are of other payments, add {column.ignore_flag}",
            )
    yield from _check_schedule(
        [each for each in others if not is_free_text(each.label)], header_line
    )
    if not amount_is_chosen:
        yield from _check_weak_amount(columns, header_line)


def _words(text: str) -> list[str]:
    return words_of(text[:MAX_LABEL])


def _check_status(column: Column, lines_with_hash: set[int]) -> Iterator[Finding]:
    """Find the rows that a column marks as paid or cancelled."""
    header = set(_words(column.label))
    is_status = column.role is Role.STATUS or bool(header & _STATUS_HEADERS)
    # Under a header such as "Paid?" or "Date paid", every cell except a "no" marks its row.
    is_checkbox = bool(header & NOT_PAYABLE) and header <= NOT_PAYABLE | _PAID_HEADER_FILLER
    marks, done, unclear = set(), set(), set()
    for text in column.values:
        words = [word for word in _words(text) if not word.isdigit() and word != "already"]
        says_so = NOT_PAYABLE.intersection(words) or words[:2] in (["do", "not"], ["don", "t"])
        if header & _APPROVAL and words in (["no"], ["n"], ["false"]):
            unclear.add(text)
        elif _means_payable(text, words):
            continue
        elif is_checkbox or (says_so and (is_status or len(words) == 1)):
            marks.add(text)
        elif is_status and DONE.intersection(words):
            done.add(text)  # It may be the work that is done, and not the payment.
        elif column.role is Role.STATUS or "status" in header:
            unclear.add(text)
    marked = [
        (line, text)
        for line, text in column.cells
        if text in marks or (text in done and line in lines_with_hash)
    ]
    # A note such as "cancelled" is often the reason for a refund, so it only causes a warning.
    if marked and (is_status or is_checkbox or not is_free_text(column.label) or not column.label):
        yield Problem(
            line=marked[0][0],
            lines=tuple(line for line, _ in marked),
            cause=f"the column {quote_value(column.name)} says {quote_value(marked[0][1])}, so the "
            "row is already paid or must not be paid",
            cure="delete such rows. Only if the column is not about these payments, and every "
            f"row must be paid, add {column.ignore_flag}",
        )
    elif doubtful := marks | done | unclear:
        cells = [(line, text) for line, text in column.cells if text in doubtful]
        yield PlanWarning(
            "status",
            f"The column {quote_value(column.name)} may mean that some rows should not be paid: "
            f"{describe_lines([line for line, _ in cells])}, as in {quote_value(cells[0][1])}. "
            f"Delete such rows or, if all of them are due, add {column.ignore_flag}",
        )


def _means_payable(text: str, words: Sequence[str]) -> bool:
    if not words:  # A tick or a date says yes. A zero, a dash or an empty box says no.
        return not text.strip("0.,-\u2013\u2014\u2610\u2717\u274c ")
    if words[0] in ("not", "to", "un") and NOT_PAYABLE.intersection(words[1:]):
        return True  # As in "not paid" and "to be paid".
    return words[0] in PAYABLE and set(words[1:]).isdisjoint(STATUS_WORDS - PAYABLE)


def _check_schedule(columns: Sequence[Column], header_line: int | None) -> Iterator[Finding]:
    def named(words: frozenset[str]) -> list[Column]:
        return [c for c in columns if words.intersection(_words(c.label)) and c.values != ["0"]]

    if vesting := named(_VESTING):
        yield Problem(
            line=header_line,
            value=", ".join(column.name for column in vesting),
            cause="the file describes vesting, but each amount would be paid in full at once",
            cure="use a vesting contract or, if the amounts are due now, add "
            + " ".join(column.ignore_flag for column in vesting),
        )
    elif (starts := named(_START)) and (ends := named(_END)):
        dates = list({column.index: column for column in (*starts, *ends)}.values())
        yield PlanWarning(
            "schedule",
            f"The columns {' and '.join(quote_value(column.name) for column in dates)} look like "
            "a schedule, but each amount is paid in full at once. If that is right, add "
            + " ".join(column.ignore_flag for column in dates),
        )


def _check_weak_amount(columns: Sequence[Column], header_line: int | None) -> Iterator[Problem]:
    """Refuse a "Total" that may count points, if another column is named for money."""
    amount = next(column for column in columns if column.role is Role.AMOUNT)
    if not is_weak_amount(amount.label):
        return
    numeric = [each for each in columns if each.role is Role.UNKNOWN and each.holds_numbers]
    rivals = [c for c in numeric if names_money(c.label) and not _is_part_of(amount, c, numeric)]
    if rivals:
        yield Problem(
            line=header_line,
            value=", ".join(column.name for column in (amount, *rivals)),
            cause="more than one column could be the amount",
            cure=f"choose one with {choose_flags(Role.AMOUNT, [amount, *rivals])}",
        )


def _is_part_of(total: Column, part: Column, numeric: Sequence[Column]) -> bool:
    """Tell whether ``total`` equals ``part``, or is worked out from it and other columns.

    A total of "Hours" times "Fee", or of "Base" plus "Bonus", is the sum to pay.
    """
    lines = [line for line, _ in total.cells[:_ROWS_COMPARED]]
    expected, own = _numbers(total, lines), _numbers(part, lines)

    def mismatches(results: Iterable[float]) -> int:
        # A total that is not a number has been reported already, and proves nothing here.
        pairs = zip(expected, results, strict=True)
        return sum(1 for a, b in pairs if a and not isclose(a, b, rel_tol=1e-3))

    others = [column for column in numeric if column is not part][:_MAX_TERMS]
    for factor in others:
        # Some rows of a timesheet may have a fixed price.
        if mismatches(map(mul, own, _numbers(factor, lines))) <= len(lines) // 2:
            return True
    if part.index > total.index:
        # Terms stand before their sum. In "Total, Fee, Award", the award is what is left to pay.
        return not mismatches(own)
    terms = [_numbers(column, lines) for column in others if column.index < total.index]
    rows = list(zip(own, *terms, strict=True))
    return any(
        not mismatches(sum(map(mul, signs, row)) for row in rows)
        for signs in product((1, -1), *[(0, 1, -1)] * len(terms))
    )


def _numbers(column: Column, lines: Sequence[int]) -> list[float]:
    cells, mark = dict(column.cells), decimal_mark(column.values[:_ROWS_COMPARED])

    def number(line: int) -> float:
        try:
            return float(read_amount(cells.get(line, "").strip("-()"), mark=mark, decimals=None)[0])
        except (CellError, InvalidTransfer):
            return 0

    return list(map(number, lines))
