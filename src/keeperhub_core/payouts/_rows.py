"""Sorts a table's rows into payments, notes and totals, and refuses those of the wrong shape."""

import re
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal

import attrs

from .._values.amounts import format_amount, total
from ._chains import holds_address
from ._headers import Role, is_free_text
from ._layout import Layout
from ._numbers import is_amount, is_number, possible_values, unit_of
from ._problems import CellError, Problem
from ._text import PAYEE, Record

_DIGITS = re.compile(r"[0-9]+(\.[0-9]+)?")
_SIGN_OFF = re.compile(r"\w+ed (by|on)\b|(date|signature):", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub-?)?totals?\b|(sum|summe|gesamt)\b", re.IGNORECASE)


@attrs.define
class Rows:
    """A table's rows, by what they hold."""

    layout: Layout
    payments: list[Record] = attrs.Factory(list)
    notes: list[Record] = attrs.Factory(list)
    totals: list[Record] = attrs.Factory(list)

    def sort(self, problems: list[Problem]) -> None:
        layout = self.layout
        labels = layout.header.cells if layout.header else []
        misplaced = CellError(
            "this is above the header, but looks like a payment",
            "move it below the header, or delete it",
        )
        problems.extend(
            misplaced.at(title.line, str(title))
            for title in layout.titles
            if 0 < title.line < (layout.header_line or 0) and self._is_payment(title)
        )
        narrowest = min([len(labels), *(len(row.cells) for row in layout.rows)])
        remarks = {at for at, label in enumerate(labels) if label and is_free_text(label)}
        for row in layout.rows:
            # A row with only a note is skipped. One with only a name may be an unfinished payment.
            only_remarks = all(at in remarks for at, cell in enumerate(row.cells) if cell)
            is_sign_off = _SIGN_OFF.match(str(row)) and not any(map(is_amount, row.filled))
            if (only_remarks or is_sign_off) and not PAYEE.search(str(row)):
                self.notes.append(row)
            elif labels and (problem := self._misshapen(row, narrowest)):
                problems.append(problem)
            elif self._is_total(row):
                self.totals.append(row)
            else:
                self.payments.append(row)

    def check_totals(self, amounts: Mapping[int, Decimal], problems: list[Problem]) -> set[Decimal]:
        """Refuse each totals row that does not equal the sum of its rows.

        Its rows are those since the total before it, or all those above it, or all of the file's.
        If it names a token, only that token's rows count. ``amounts`` has each line's amount.

        Return what a title may call the total: a sum, the count, or a totals row's figure.
        """
        # The sums are by token. The empty name stands for all of them.
        sums: dict[str, Decimal] = defaultdict(Decimal)
        at_last_total: dict[str, Decimal] = defaultdict(Decimal)
        totals = []
        for row in sorted((*self.payments, *self.totals), key=lambda row: row.line):
            token = self.layout.cell(row, Role.TOKEN).lower()
            if row.line in amounts:
                sums |= {each: total([sums[each], amounts[row.line]]) for each in ("", token)}
            else:
                so_far = sums.get(token, Decimal(0))
                since = total([so_far, at_last_total[token].copy_negate()])
                at_last_total[token] = so_far
                totals.append((row, token, since, so_far))
        figures = {*sums.values(), Decimal(len(self.payments))}
        for row, token, since, so_far in totals:
            stated = possible_values(self.layout.cell(row, Role.AMOUNT))
            figures.update(stated)
            if PAYEE.search(self.layout.cell(row, Role.RECIPIENT)):
                # If an address was copied down into the totals row, it would be paid the whole sum.
                flaw, cure = "has a recipient", "delete one"
            elif not any(each and each in stated for each in (since, so_far, sums[token])):
                flaw = f"the rows add up to {format_amount(since or sums[token])}"
                cure = "correct the rows or the total or, if it is a payment, give its recipient"
            else:
                continue
            error = CellError(f"this looks like a totals row, but {flaw}", cure)
            problems.append(error.at(row.line, str(row)))
        return figures

    def without_other_sums(self, texts: list[Record]) -> list[Record]:
        """Blank the totals rows' sums of other columns, such as hours, which state no amount."""
        if not (totals := set(map(id, self.totals))):
            return texts
        columns = [attrs.evolve(column, rows=self.payments) for column in self.layout.columns]
        summed = {
            column.index
            for column in columns
            if column.role is not Role.AMOUNT and (column.holds_numbers or not column.values)
        }

        def is_other_sum(index: int, cell: str) -> bool:
            return index in summed and is_number(cell) and not unit_of(cell)

        def blanked(row: Record) -> Record:
            cells = ["" if is_other_sum(at, cell) else cell for at, cell in enumerate(row.cells)]
            return Record(row.line, cells)

        return [blanked(row) if id(row) in totals else row for row in texts]

    def _is_total(self, row: Record) -> bool:
        recipient = self.layout.cell(row, Role.RECIPIENT)
        if holds_address(recipient):
            return row.filled[0].lower().rstrip(":") in ("total", "subtotal", "grand total")
        # Under a single payment, its amount again or a payee called "Total Design" could be a
        # second payment that lacks its address.
        has_sum = len(self.layout.rows) > 2
        if has_sum and row is self.layout.rows[-1] and all(map(is_amount, row.filled)):
            return not recipient
        labels = (cell.rstrip(":") for cell in row.filled)
        return any(map(_TOTAL.match if has_sum else _TOTAL.fullmatch, labels))

    def _is_payment(self, title: Record) -> bool:
        """Detect a payment above the header, where sorting a whole sheet can leave it."""
        recipient = self.layout.cell(title, Role.RECIPIENT)
        if recipient and is_number(amount := self.layout.cell(title, Role.AMOUNT)):
            return bool(PAYEE.search(recipient)) or is_amount(amount)
        return bool(PAYEE.match(recipient) or PAYEE.match(title.filled[0]))

    def _misshapen(self, row: Record, narrowest: int) -> Problem | None:
        delimiter = self.layout.delimiter
        if extra := next(filter(None, row.cells[len(self.layout.columns) :]), None):
            cure = "delete it or name its column"
            if delimiter:
                cure += f", and put quotes around a cell that holds {delimiter!r}"
            return CellError("the row has an extra cell, under no header", cure).at(row.line, extra)
        if delimiter == "," and (split := self._split_amount(row, narrowest)):
            cure = "write the amount with a point and no commas, such as 12.5 or 1000.0"
            if not self.layout.header_line:
                cure += "; or, if they are two columns, add a header"
            cause = "this could be one amount that its comma split into two cells"
            return CellError(cause, cure).at(row.line, split)
        return None

    def _split_amount(self, row: Record, narrowest: int) -> str | None:
        """Detect an unquoted 1,000, which would pay 1 and leave 000 in the next column."""
        at = self.layout.by_role[Role.AMOUNT].index
        amount, following = row.cell(at), row.cell(at + 1)
        if not (amount.isdigit() and _DIGITS.fullmatch(following)):
            return None
        column = self.layout.columns[at + 1]
        # With no header, nothing shows that the digits are a column of their own, until the user
        # ignores it.
        is_unnamed = column.label == str(at + 2) and column.role is Role.UNKNOWN
        is_unread = column.role in (Role.UNKNOWN, Role.NOTE, Role.INVOICE, Role.IGNORED)
        is_split = (
            len(row.cells) > narrowest
            or is_free_text(column.label)
            or is_unnamed
            or (is_unread and re.match("0[0-9]{2}", following))
        )
        return f"{amount},{following}" if is_split else None
