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
from ._columns import Column, choose_flags
from ._headers import MAX_LABEL, Role, is_free_text, is_weak_amount, names_money
from ._numbers import decimal_mark, read_amount
from ._problems import CellError, PlanWarning, Problem, describe_lines
from ._statuses import check_status
from ._words import word_set, words_of

_HASH = re.compile(r"0x[0-9a-f]{64}\b", re.IGNORECASE)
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
    amount = next(column for column in columns if column.role is Role.AMOUNT)
    all_lines = [line for line, _ in amount.cells]
    for column in others:
        yield from check_status(column, all_lines, lines_with_hash)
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
        yield from _check_rival_amounts(amount, columns, header_line)


def _words(text: str) -> list[str]:
    return words_of(text[:MAX_LABEL])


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


def _check_rival_amounts(
    amount: Column, columns: Sequence[Column], header_line: int | None
) -> Iterator[Finding]:
    """Find other columns that are named for money, and so could hold the sum to pay.

    If the amount's own header is weak, such as a "Total" that may count points, that is a refusal.
    """
    numeric = [each for each in columns if each.role is Role.UNKNOWN and each.holds_numbers]
    rivals = [c for c in numeric if names_money(c.label) and not _is_part_of(amount, c, numeric)]
    if not rivals:
        return
    flags = choose_flags(Role.AMOUNT, [amount, *rivals])
    if is_weak_amount(amount.label):
        yield Problem(
            line=header_line,
            value=", ".join(column.name for column in (amount, *rivals)),
            cause="more than one column could be the amount",
            cure=f"choose one with {flags}",
        )
    else:
        yield PlanWarning(
            "amount_header",
            f"The amounts are read from {quote_value(amount.name)}, but "
            f"{' and '.join(quote_value(column.name) for column in rivals)} could also hold the "
            f"sum to pay. Say which is right with {flags}",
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
