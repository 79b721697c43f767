"""Refuses a file if any text that is not paid from casts doubt on how it was read.

Each refusal shows its cure. An ignored column is excused with ``--ignore-column``, and a title, a
comment or the header of a column that is paid from with ``--allow``. An allowed doubt stays in the
plan as a warning.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import attrs

from .._values.chains import find_chain
from .._values.text import quote_value
from ._amount_column import rivals_of, unit_doubt
from ._answers import (
    STATUS_WORDS,
    Question,
    answer_doubt,
    inline_answers,
    question_of,
    says_approved,
)
from ._chains import holds_address
from ._columns import FIELDS, MAX_SUGGESTIONS, Column, choose_flags, could_hold
from ._headers import MAX_LABEL, MONEY, PAID_FROM, Role, is_free_text
from ._layout import Layout
from ._mentions import Doubt, Place, Reading, mention_doubts
from ._numbers import unit_of
from ._problems import PlanWarning, Problem
from ._text import Record
from ._words import word_set, words_of

# Allowing "paid" for the sake of a title must not also pay the rows that a column marks as paid.
_ALLOWED_IN_COLUMNS = ("status", "transaction_hashes", "schedule", "amount_header")
_START = word_set("start starts starting begin begins")
_END = word_set("end ends ending stop until duration")
_TICKER = re.compile(r"[a-z]{0,2}[A-Z]{3,6}(\.e)?")
_TOKEN_TYPES = word_set("native erc20 erc721 erc1155 nft")
_REMEDIES = {
    "chain": "check --chain, and that the addresses are meant for it",
    "unit": "check the token and the amounts",
    "amount_header": "check the amounts",
    "vesting": "use a vesting contract",
    "schedule": "use a streaming contract",
}
_DELETE = "delete the rows that must not be paid"

_Finding = tuple[str | None, Problem]
"""A problem, and the kind with which ``--allow`` accepts it, if any does."""


@attrs.frozen
class TextCheck:
    """The check of one file's titles, comments, headers and ignored columns."""

    reading: Reading
    layout: Layout
    chosen: Collection[Role]

    def run(
        self, titles: Sequence[Record], allowed: Collection[str]
    ) -> tuple[list[Problem], list[PlanWarning]]:
        problems, warnings = [], []
        findings = list(self._findings(titles))
        hashed = {n for kind, each in findings if kind == "transaction_hashes" for n in each.lines}
        for kind, problem in findings:
            # A status such as "done" is no longer unclear when its row has a transaction hash.
            is_proven = kind == "status" and hashed.intersection(problem.lines)
            if kind and kind in allowed and not is_proven:
                message = str(attrs.evolve(problem, cure="this was allowed."))
                warnings.append(PlanWarning(kind, message[0].upper() + message[1:]))
            else:
                problems.append(problem)
        return problems, warnings

    def unclear_fields(self) -> Iterator[Problem]:
        """Report each field that has several columns, and a recipient or an amount with none."""
        for role in (*PAID_FROM, Role.STATUS, Role.ID):
            same = [column for column in self.layout.columns if column.role is role]
            if len(same) > 1 or (not same and role in (Role.RECIPIENT, Role.AMOUNT)):
                yield self._ask_to_choose(role, same)

    def _ask_to_choose(self, role: Role, rivals: Sequence[Column]) -> Problem:
        """Suggest the columns that could hold a field, but none that this check would refuse."""
        cause = f"more than one column could be the {role.value}"
        if not rivals:
            cause = f"the file needs a header for the {role.value}, and has none that is known"
        candidates = rivals or [each for each in self.layout.columns if could_hold(role, each)]
        objections = [self._objection(role, column) for column in candidates]
        fit = [column for column, why in zip(candidates, objections, strict=True) if not why]
        if fit and role.value in FIELDS:
            cure = f"choose one with {choose_flags(role, fit, self.layout.columns)}"
        else:
            cause += "".join(f", and {why}" for why in objections[:MAX_SUGGESTIONS] if why)
            cure = f"give the file one column that holds each row's {role.value}, under that header"
        value = ", ".join(column.name for column in rivals)
        return Problem(line=self.layout.header_line, value=value, cause=cause, cure=cure)

    def _objection(self, role: Role, column: Column) -> str | None:
        """Say why a column would be refused if the user chose it for this role."""
        for doubt in self._header_doubts(role, column, chosen=True):
            return f"the header {quote_value(column.name)} {doubt.cause}"
        if role is not Role.AMOUNT:
            return None
        if column.values and not column.holds_numbers:
            return f"the column {quote_value(column.name)} does not hold numbers"
        for cell in column.values:
            if (unit := unit_of(cell)) and (unit == "%" or not self.reading.pays(unit)):
                return f"the column {quote_value(column.name)} holds {quote_value(cell)}"
        return None

    def _doubts(self, text: str, place: Place, question: Question | None = None) -> list[Doubt]:
        """Return the text's doubts, one of each kind, by itself and as an answer to a question."""
        answers = [*([(question, text)] if question else ()), *inline_answers(text, place)]
        doubts = [answer_doubt(asked, answer, self.reading) for asked, answer in answers]
        doubts += mention_doubts(text, place, self.reading)
        kinds = {doubt.kind: doubt for doubt in doubts if doubt}
        if "paid" in kinds:
            kinds.pop("status", None)  # It says the same less surely.
        return list(kinds.values())

    def _findings(self, titles: Sequence[Record]) -> Iterator[_Finding]:
        for title in titles:
            # In a sheet, a label and its answer stand in cells of their own.
            text = ": ".join(cell.rstrip(":") for cell in title.filled)
            for doubt in self._doubts(text, Place.TITLE):
                yield doubt.kind, _allowable(title.line or None, str(title), "text", doubt)
        others = []
        for column in self.layout.columns:
            if column.role in PAID_FROM:
                yield from self._check_header(column)
            elif column.role not in (Role.IGNORED, Role.ID):
                others.append(column)
                yield from self._check_ignored(column)
        yield from self._check_schedule(others)
        amount = self.layout.by_role[Role.AMOUNT]
        if Role.AMOUNT not in self.chosen and (rivals := rivals_of(amount, self.layout.columns)):
            yield "amount_header", self._ask_to_choose(Role.AMOUNT, [amount, *rivals])

    def _header_doubts(self, role: Role, column: Column, *, chosen: bool) -> list[Doubt]:
        doubts = {doubt.kind: doubt for doubt in self._doubts(column.label, Place.TITLE)}
        if role is Role.AMOUNT:
            # The amounts' header has a stricter rule for units.
            doubts.pop("unit", None)
            if doubt := unit_doubt(column.label, self.reading, chosen=chosen):
                doubts[doubt.kind] = doubt
        return list(doubts.values())

    def _check_header(self, column: Column) -> Iterator[_Finding]:
        for doubt in self._header_doubts(column.role, column, chosen=column.role in self.chosen):
            problem = _allowable(self.layout.header_line, column.label, "header", doubt)
            if column.role is Role.AMOUNT and doubt.kind == "unit":
                cure = "nothing is converted, so give whole units of the token, under its own name"
                yield None, attrs.evolve(problem, cure=cure)
            elif not self._objection(column.role, column):
                flag = choose_flags(column.role, [column], self.layout.columns)
                cure = f"if it is no unit, add {flag}"
                yield doubt.kind, attrs.evolve(problem, cure=cure)
            else:
                yield doubt.kind, problem

    def _check_ignored(self, column: Column) -> Iterator[_Finding]:
        """Report a column's doubts: one of each kind, with all the lines that raise it."""
        is_name = column.role is Role.NOTE and not is_free_text(column.label)
        question = self._question(column)
        place = Place.NAME if is_name else Place.CELL
        by_text = {text: self._doubts(text, place, question) for text in ("", *column.values)}
        found: dict[str, list[tuple[int | None, str, Doubt]]] = defaultdict(list)
        for row in column.rows:
            for doubt in by_text[text := row.cell(column.index)]:
                found[doubt.kind].append((row.line, text, doubt))
        for doubt in self._doubts(column.label, Place.HEADER) if column.is_used else ():
            if not is_name or doubt.kind == "vesting":
                found.setdefault(doubt.kind, [(self.layout.header_line, column.label, doubt)])
        for kind, ((line, text, doubt), *more) in found.items():
            says = f"says {quote_value(text)}" if text else "is empty"
            lines = (line, *(each[0] for each in more))
            problem = Problem(
                line=line,
                lines=tuple(filter(None, lines)),
                cause=f"the column {quote_value(column.name)} {says}, and that {doubt.cause}",
                cure=f"{_REMEDIES.get(kind, _DELETE)}. Only if the column is not about these "
                f"payments, add {column.ignore_flag}",
            )
            yield kind if kind in _ALLOWED_IN_COLUMNS else None, problem

    def _question(self, column: Column) -> Question | None:
        if column.role is Role.POSSIBLE_ASSET:
            return Question.ASSET
        asked = question_of(column.label)
        if column.role is Role.STATUS and asked in (None, Question.TYPE, Question.STATE):
            asked = Question.STATUS
        if asked is Question.STATUS and any(map(says_approved, column.values)):
            return Question.APPROVAL_STATUS
        is_sum = not MONEY.isdisjoint(words_of(column.label)) and column.holds_numbers
        if asked is Question.APPROVED and is_sum and column.role is not Role.STATUS:
            return None
        is_open = asked in (None, Question.TYPE) and column.role is Role.UNKNOWN
        return Question.ASSET if is_open and _looks_like_assets(column.values) else asked

    def _check_schedule(self, others: Sequence[Column]) -> Iterator[_Finding]:
        used = [column for column in others if column.is_used and not is_free_text(column.label)]
        starts, ends, durations = (
            [column for column in used if words & set(words_of(column.label[:MAX_LABEL]))]
            for words in (_START, _END, {"duration"})
        )
        if dates := {c.index: c for c in (starts + ends if starts and ends else durations)}:
            problem = Problem(
                line=self.layout.header_line,
                value=", ".join(column.name for column in dates.values()),
                cause="this looks like a schedule, but each amount would be paid in full at once",
                cure=f"{_REMEDIES['schedule']} or, if the amounts are due now, add "
                + " ".join(column.ignore_flag for column in dates.values()),
            )
            yield "schedule", problem


def _allowable(line: int | None, text: str, what: str, doubt: Doubt) -> Problem:
    return Problem(
        line=line,
        value=text,
        cause=f"this {what} {doubt.cause}",
        cure=f"{_REMEDIES.get(doubt.kind, _DELETE)}. Only if every row is right as it is, add "
        f"--allow {doubt.kind}",
    )


def _looks_like_assets(cells: Sequence[str]) -> bool:
    """Tell whether a column whose header says nothing may name tokens or chains."""
    if any(holds_address(cell) or cell.lower() in _TOKEN_TYPES for cell in cells):
        return True
    if all(map(_TICKER.fullmatch, cells)):
        return not (STATUS_WORDS | MONEY).issuperset(map(str.lower, cells))
    # Chain ids under 100 cannot be told from counts.
    return all(map(find_chain, cells)) and any(len(cell) > 2 for cell in cells)
