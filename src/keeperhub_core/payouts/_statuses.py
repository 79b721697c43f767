"""Finds the rows that a column marks as already paid, or as not to be paid."""

import enum
import re
from collections.abc import Collection, Iterator, Sequence

from .._values.text import quote_value
from ._columns import Column
from ._headers import MAX_LABEL, Role, is_free_text
from ._problems import PlanWarning, Problem, describe_lines
from ._words import DONE, NOT_PAYABLE, PAID, PAYABLE, STATUS_WORDS, word_set, words_of

_STATUS_HEADERS = word_set("status state stage statut estado")
_APPROVAL_HEADERS = word_set("approved accepted eligible")
_HEADER_FILLER = word_set(
    "is was already has been yet on at date out y n yes no payment payout funds"
)
_CELL_FILLER = word_set("already be yet for payment payout")
_NO = (["no"], ["n"], ["false"])
_ZERO_OR_DASH = "0.,-\u2013\u2014 "
_EMPTY_BOX_OR_CROSS = "\u2610\u2717\u274c"
_FORBIDS = re.compile(r"(do not|don t)\b")


class _Question(enum.Enum):
    """What a column's header asks about each row."""

    PAID = enum.auto()
    """As in "Paid?", "Date paid" or "Do not pay". Any answer but a no excludes the row."""
    PERHAPS_PAID = enum.auto()
    """As in "Total paid" or "Processed", which may be about something other than this payment."""
    APPROVED = enum.auto()
    """As in "Approved" or "Pay?". A no or a blank may exclude the row."""
    STATUS = enum.auto()
    """As in "Status", where every cell should be a status."""
    STATE = enum.auto()
    """As in "State", which may hold statuses or places."""
    NONE = enum.auto()


class _Answer(enum.Enum):
    """What a cell says about its row."""

    DUE = enum.auto()
    NOT_PAYABLE = enum.auto()
    DONE = enum.auto()
    """Either the payment is done, or only the work that it pays for."""
    UNCLEAR = enum.auto()


def check_status(
    column: Column, all_lines: Sequence[int], lines_with_hash: Collection[int]
) -> Iterator[Problem | PlanWarning]:
    """Refuse the rows that a column excludes, or else warn of those that it casts doubt on."""
    question = _question(column)
    answers = {text: _answer(question, text) for text in column.values}
    excluded = [
        (line, text)
        for line, text in column.cells
        if answers[text] is _Answer.NOT_PAYABLE
        or (answers[text] is _Answer.DONE and line in lines_with_hash)
    ]
    doubtful = {line: text for line, text in column.cells if answers[text] is not _Answer.DUE}
    if question is _Question.APPROVED:
        doubtful |= dict.fromkeys(set(all_lines).difference(dict(column.cells)), "")
    # A note such as "cancelled" is often the reason for a refund, so it only causes a warning.
    is_note = question is _Question.NONE and column.label and is_free_text(column.label)
    if excluded and not is_note:
        yield Problem(
            line=excluded[0][0],
            lines=tuple(line for line, _ in excluded),
            cause=f"the column {quote_value(column.name)} says {quote_value(excluded[0][1])}, so "
            "the row is already paid or must not be paid",
            cure="delete such rows. Only if the column is not about these payments, and every "
            f"row must be paid, add {column.ignore_flag}",
        )
    elif doubtful:
        example = doubtful[min(doubtful)]
        yield PlanWarning(
            "status",
            f"The column {quote_value(column.name)} may mean that some rows should not be paid: "
            f"{describe_lines(sorted(doubtful))}, as in "
            f"{quote_value(example) if example else 'an empty cell'}. "
            f"Delete such rows or, if all of them are due, add {column.ignore_flag}",
        )


def _question(column: Column) -> _Question:
    header = words_of(column.label[:MAX_LABEL])
    words = [word for word in header if word not in _HEADER_FILLER]
    if words and (NOT_PAYABLE.issuperset(words) or _FORBIDS.match(" ".join(words))):
        return _Question.PAID
    if column.role is Role.STATUS or "status" in words:
        return _Question.STATUS
    if _STATUS_HEADERS.intersection(words):
        return _Question.STATE
    if _APPROVAL_HEADERS.intersection(words) or (words == ["pay"] and not column.holds_numbers):
        return _Question.APPROVED
    # "Paid hours" names a kind of hours, and "To be paid" names what is due.
    words = [word for word in words if word not in ("so", "far", "by")]
    ends_in_paid = bool(words) and words[-1] in NOT_PAYABLE and {"not", "to"}.isdisjoint(words)
    if ends_in_paid or (words and DONE.issuperset(words)):
        return _Question.PERHAPS_PAID
    return _Question.NONE


def _answer(question: _Question, text: str) -> _Answer:
    words = [w for w in words_of(text[:MAX_LABEL]) if not w.isdigit() and w not in _CELL_FILLER]
    is_no = words in _NO or not text.strip(_ZERO_OR_DASH + _EMPTY_BOX_OR_CROSS)
    if question is _Question.APPROVED and is_no:
        return _Answer.UNCLEAR
    if question is _Question.STATUS and text in _EMPTY_BOX_OR_CROSS:
        return _Answer.UNCLEAR  # It could stand for "unpaid" or for "rejected".
    if is_no or _says_due(words):
        return _Answer.DUE
    if words and words[0] in PAYABLE and (STATUS_WORDS - PAYABLE).isdisjoint(words):
        # The row is unpaid, but "pending KYC" or "awaiting approval" may be a reason to wait.
        waits = question in (_Question.PAID, _Question.STATUS, _Question.APPROVED)
        return _Answer.UNCLEAR if waits else _Answer.DUE
    holds_statuses = question in (_Question.STATUS, _Question.STATE)
    excludes = NOT_PAYABLE.intersection(words) or _FORBIDS.match(" ".join(words))
    if question is _Question.PAID or (excludes and (holds_statuses or len(words) == 1)):
        return _Answer.NOT_PAYABLE
    if holds_statuses and DONE.intersection(words):
        return _Answer.DONE
    expects_known_answer = question in (_Question.STATUS, _Question.PERHAPS_PAID)
    return _Answer.UNCLEAR if expects_known_answer else _Answer.DUE


def _says_due(words: Sequence[str]) -> bool:
    """Tell whether the words say only that a row is due, as "pending" and "not paid" do."""
    match words:
        case ["not" | "un", word]:
            return word in NOT_PAYABLE
        case ["to", word] | ["ready" | "ok" | "approved", "to", word]:
            return word in PAID or word in ("pay", "send")
    return bool(words) and PAYABLE.issuperset(words)
