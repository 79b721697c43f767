"""Applies the check for look-alikes to a whole file, so that its plan can show the holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import attrs

from .._limits.look_alikes import LookAlike, LookAlikeCheck, RowContext, duplicate_window
from .._operations.transfer import TransferOperation
from .._task.payment_keys import payment_of, with_rejected_details
from .._task.record import new_record
from .._task.storage import KeyColumn, KeySearch, Summary
from .._values.limits import Limits
from .._values.time import Stamp
from ._file import PayoutFile, PayoutRow
from ._task_ids import MAX_REFERENCE

_KEYS_PER_SEARCH = 500


def row_contexts(file: PayoutFile) -> dict[str, RowContext]:
    """Return what the check must know about each row, by its task id."""
    by_payment = defaultdict(list)
    for row in file.rows:
        by_payment[payment_of(TransferOperation(row.transfer))].append(row)
    contexts = {}
    for rows in by_payment.values():
        task_ids = frozenset(row.transfer.task_id for row in rows)
        for row in rows:
            contexts[row.transfer.task_id] = RowContext(
                equal_rows=task_ids,
                invoice=_invoice(row),
                may_repeat_batch="repeats_batch" in file.allowed,
            )
    return contexts


def _invoice(row: PayoutRow) -> str | None:
    # A column that is not the reference is unchecked text. It can be of any length, and can say
    # "none" or "to follow" month after month.
    text = (row.invoice or "")[:MAX_REFERENCE]
    return text if text and (row.reference_is_invoice or any(map(str.isdigit, text))) else None


class RowChecks:
    """Make each of ``searches`` in the journal, and pass all the tasks found to ``holds``."""

    def __init__(
        self, file: PayoutFile, rows: Iterable[PayoutRow], now: float, limits: Iterable[Limits]
    ) -> None:
        self._contexts, stamp = row_contexts(file), Stamp(now, 0, "")
        self._checks, window = {}, duplicate_window(limits)
        for row in rows:
            context = self._contexts[row.transfer.task_id]
            record = new_record(TransferOperation(row.transfer))
            record = attrs.evolve(record, invoice=context.invoice)
            self._checks[record.task_id] = LookAlikeCheck(record, stamp, window, context)

    @property
    def searches(self) -> Iterator[KeySearch]:
        """The rows' searches, with those that differ only in their keys made into one."""
        merged: dict[tuple[KeyColumn, float], set[str]] = defaultdict(set)
        for check in self._checks.values():
            for search in check.searches:
                merged[search.column, search.since].update(search.keys)
        for (column, since), keys in merged.items():
            ordered = sorted(keys)
            for start in range(0, len(ordered), _KEYS_PER_SEARCH):
                some = tuple(ordered[start : start + _KEYS_PER_SEARCH])
                yield KeySearch(column=column, keys=some, since=since)

    def holds(self, found: Iterable[Summary]) -> dict[str, LookAlike]:
        """Return what would hold each row, by the row's task id."""
        by_payment = defaultdict(set)
        for task in with_rejected_details(found):
            by_payment[task.state_key.partition(":")[0]].add(task)
        others: dict[str, list[Summary]] = {}
        holds = {}
        for task_id, check in self._checks.items():
            if check.payment not in others:
                own = self._contexts[task_id].equal_rows
                equal = by_payment[check.payment]
                others[check.payment] = [task for task in equal if task.task_id not in own]
            if look_alike := check.closest(others[check.payment]):
                holds[task_id] = look_alike
        return holds
