"""The check that holds a payment for a person if it looks like another task's.

The journal pays each task id once, but people and models give one debt two ids. So a new task is
held if an *equal* one (see ``payment_keys.py``) is paid, unresolved, held or rejected, and:

    Rule       The other task
    -------    ----------------------------------------------------------------------------
    name       has a name that looks like this one's.
    doubt      is unresolved, and no call attends to it. Or a person rejected it lately.
    window     is within ``duplicate_window``, which the tools set when a model chooses ids.
    batch      is a row of this row's batch that its file lacks, or of another recent batch.
    repeat     was held as a repeat of this one, and a person approved it.

Rows of one file never hold each other. The searches only narrow down which tasks are read, and
``find`` applies every rule to each of those.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

import attrs

from .._task.approvals import public_request
from .._task.codec import decode
from .._task.payment_keys import (
    CORRECTED,
    ROW_ID,
    Name,
    Names,
    Standing,
    batch_key,
    equal_payments,
    numbers_key,
    payment_of,
    standing_of,
    state_key,
    with_rejected_details,
)
from .._task.record import Record
from .._task.storage import ExtraReads, KeyColumn, KeySearch, Stored, Summary, UseJournal, totals_of
from .._values.approvals import ApprovalRequest
from .._values.limits import Limits
from .._values.policy import format_duration
from .._values.text import quote_value
from .._values.time import DAY, Stamp
from .checks import LimitCheck

_REJECTION_LASTS = 30 * DAY
_RECENT_BATCH = 3 * DAY
_LATEST_IN_WINDOW = 10
"""One is enough, unless it is a repeat of this very task that a person has approved."""
_MOST_SHOWN = 5
_FATES = {
    "paid": "is paid",
    "paid row": "is paid",
    "unresolved": "may be paid",
    "held": "is held for approval",
    "approved": "is approved to be paid",
    "rejected": "was rejected",
}


@attrs.frozen(kw_only=True)
class RowContext:
    """What a payout knows about one of its rows, beyond the transfer."""

    equal_rows: frozenset[str]
    """The task ids of the file's rows that make this same payment."""
    invoice: str | None = None
    may_repeat_batch: bool = False
    """The user has accepted that another batch has just made the same payments."""
    accepted_doubts: tuple[str, ...] = ()
    """Sentences that tell an approver which doubts about the file the user has set aside."""


@attrs.frozen
class LookAlike:
    """The task that holds another, and why, in whole sentences."""

    task_id: str
    message: str


def duplicate_window(all_limits: Iterable[Limits]) -> float | None:
    windows = (limits.duplicate_window for limits in all_limits)
    return max((window for window in windows if window is not None), default=None)


class LookAlikeCheck:
    """Add its searches to a read of the journal, and pass the answer to ``find``."""

    def __init__(
        self, requested: Record, now: Stamp, window: float | None, row: RowContext | None = None
    ) -> None:
        self._requested = requested
        self._now = now
        self._window = window
        self._row = row
        self._names = Names.of(requested.task_id, requested.invoice)
        self.payment = payment_of(requested.operation)
        self._equal = equal_payments(requested.operation)
        # While a token's decimals are unread, nothing is sent, and the check is made again after.
        self._is_off = requested.allow_repeat or not requested.operation.spending.is_amount_known
        self.searches = () if self._is_off else tuple(self._searches())

    def added_to(self, reads: ExtraReads) -> ExtraReads:
        """Return ``reads`` with this check's own. Equal tasks then take turns to be written."""
        if self._is_off:
            return reads
        since = None if self._window is None else self._since(self._window)
        return attrs.evolve(reads, searches=self.searches, lock=self.payment, spending_since=since)

    def _searches(self) -> Iterator[KeySearch]:
        names = self._names
        every_name = (names.full, names.reference, names.invoice)
        by_column: dict[KeyColumn, Sequence[Name | None]] = {
            "name_key": every_name,
            "invoice_key": every_name,
            "reference_key": [names.invoice if names.batch else names.full],
        }
        for column, compared in by_column.items():
            keys = {numbers_key(each, name) for each in self._equal for name in compared if name}
            if keys:
                yield KeySearch(column=column, keys=tuple(sorted(keys)))

        yield KeySearch(column="repeats", keys=(self._requested.task_id,))
        yield self._in_state(["unresolved"], math.inf)
        yield self._in_state(["rejected"], max(_REJECTION_LASTS, self._window or 0))
        yield KeySearch(
            column="corrected_key", keys=(CORRECTED,), since=self._since(_REJECTION_LASTS)
        )
        if self._window:
            yield attrs.evolve(self._in_state(["paid"], self._window), latest=_LATEST_IN_WINDOW)
        if seconds := max(self._window or 0, _RECENT_BATCH if names.batch else 0):
            yield self._in_state(["paid row", "held", "approved"], seconds)
        if names.batch:
            yield KeySearch(column="batch_key", keys=(batch_key(self.payment, names.batch),))

    def _in_state(self, standings: Sequence[Standing], seconds: float) -> KeySearch:
        keys = tuple(state_key(payment, each) for payment in self._equal for each in standings)
        return KeySearch(column="state_key", keys=keys, since=self._since(seconds))

    def _since(self, seconds: float) -> float:
        # A task leaves a window only when both the local and the server's clock say so.
        return max(self._now.earliest - seconds, 0)

    def find(self, record: Record, stored: Stored, lost: Collection[str]) -> LookAlike | None:
        """Return what holds the task, unless an approval in its ``record`` covers that.

        ``lost`` names tasks that are known to have lost their callers.
        """
        found: Iterable[Summary] = with_rejected_details(stored.found or ())
        approval = record.approval if record.key == self._requested.key else None
        if (
            approval
            and approval.state == "approved"
            and not approval.is_expired(self._now)
            and not any(each.amount_was_unknown for each in approval.approvers)
        ):
            # All the approvers could see every look-alike but one sent since the first approved.
            # A task and its repeats are shown each other, so the last to be approved saw the rest.
            family = {record.task_id, record.repeats} - {None}
            found = (
                other
                for other in found
                if _is_sent(other)
                and other.at >= approval.approvers[0].at
                and family.isdisjoint((other.task_id, other.repeats))
            )
        return self.closest(found, lost)

    def closest(self, found: Iterable[Summary], lost: Collection[str] = ()) -> LookAlike | None:
        """Return the look-alike to name. Its message also tells of the others."""
        equal = filter(self._can_hold, () if self._is_off else with_rejected_details(found))
        others = sorted(equal, key=_showing_order)
        for other in others:
            if (why := next(self._rules_met(other, lost), None)) is not None:
                sentences = (_describe(other), why, *self._describe_rest(other, others, lost))
                return LookAlike(other.task_id, " ".join(filter(None, sentences)))
        return None

    def _describe_rest(
        self, first: Summary, others: Sequence[Summary], lost: Collection[str]
    ) -> list[str]:
        """Whoever approves a second payment must know if it would be the third."""
        originals = {first.task_id, self._requested.repeats}
        by_id = {each.task_id: each for each in others if standing_of(each) != "rejected"}
        by_id.pop(first.task_id, None)
        repeats = (each for each in by_id.values() if each.repeats in originals)
        alike = (
            each
            for each in by_id.values()
            if each.repeats not in originals and next(self._rules_met(each, lost), None) is not None
        )
        rest = [_describe(each, " too") for each in islice(chain(repeats, alike), _MOST_SHOWN)]
        return rest if len(rest) < _MOST_SHOWN else [*rest[:-1], "There are more."]

    def _can_hold(self, other: Summary) -> bool:
        own_id = self._requested.task_id
        # A task that was held for repeating this one holds it in return only once it is approved,
        # since nothing then stops it from being paid as well.
        is_stopped_repeat = other.repeats == own_id and standing_of(other) in ("held", "rejected")
        is_equal = other.state_key.startswith(self._equal)
        return is_equal and other.task_id != own_id and not is_stopped_repeat

    def _rules_met(self, other: Summary, lost: Collection[str]) -> Iterator[str]:
        """Yield a sentence for each rule that the other task meets. It may be empty."""
        if self._is_in_same_file(other):
            return
        mine, theirs = self._names, Names.of(other.task_id, other.invoice)
        if _any_look_alike(mine, theirs) or _any_look_alike(theirs, mine):
            yield "Their names look alike."

        is_unresolved = other.state == "unresolved"
        if is_unresolved and (other.attended_until <= self._now.wall or other.task_id in lost):
            yield "Its outcome is not known yet."
        if other.state == "failed" and not other.repeats and self._within(other, _REJECTION_LASTS):
            yield ""

        if self._window is not None and is_unresolved:
            yield ""
        if self._window and self._within(other, self._window):
            yield f"That was within the last {format_duration(self._window)}."

        if mine.batch and mine.batch == theirs.batch:
            yield "It is in this batch, but not in this file."
        elif mine.batch and theirs.batch and self._within(other, _RECENT_BATCH):
            is_series = Name.of(mine.batch).differs_only_in_numbers(Name.of(theirs.batch))
            if not (is_series or (self._row and self._row.may_repeat_batch)):
                yield f"Its batch ran within the last {format_duration(_RECENT_BATCH)}."

        if other.task_id == self._requested.repeats:
            yield ""
        if other.repeats == self._requested.task_id:
            yield "It was held as a repeat of this one."

    def _is_in_same_file(self, other: Summary) -> bool:
        if self._row:
            return other.task_id in self._row.equal_rows
        if other.task_id == self._requested.repeats:
            return False
        # Without its file, a row counts as coming from one with the rest of its batch and chain.
        mine, theirs = ROW_ID.match(self._requested.task_id), ROW_ID.match(other.task_id)
        return bool(
            mine and theirs and mine.group("batch", "chain") == theirs.group("batch", "chain")
        )

    def _within(self, other: Summary, seconds: float) -> bool:
        return other.at > self._since(seconds)


class RequestReport:
    """Reports a stored task's request as it stands now. Pass ``command``'s answer to ``read``."""

    def __init__(self, document: str, now: float, timeout: float) -> None:
        record = self._record = decode(document)
        stamp = Stamp(now, 0, "")
        window = record.approval.duplicate_window if record.approval else None
        self._look_alikes = LookAlikeCheck(record, stamp, window)
        self._limits = LimitCheck((), record.operation, stamp, describe=True)
        held_for = []
        if original := record.repeats:
            held_for.append(KeySearch(column="task_id", keys=(original,)))
            held_for.append(KeySearch(column="repeats", keys=(original,)))
        self.command = UseJournal(
            task_id=record.task_id,
            timeout=timeout,
            spending_queries=self._limits.reads.spending_queries,
            searches=(*self._look_alikes.searches, *held_for),
        )

    def read(self, stored: Stored) -> ApprovalRequest | None:
        """Return None if the task has no request, or has been sent."""
        if not (self._record.is_unpaid and (request := public_request(self._record))):
            return None
        other = self._look_alikes.closest(stored.found or ())
        stored = attrs.evolve(stored, totals=totals_of(self.command, stored))
        return attrs.evolve(
            request,
            paid_before=self._limits.paid_before(stored),
            repeats_task_id=other.task_id if other else None,
            look_alike=other.message if other else None,
        )


def _describe(task: Summary, too: str = "") -> str:
    fate = _FATES[standing_of(task)] + (" before it was corrected" if task.corrected_key else "")
    return f"Task {quote_value(task.task_id)} is the same payment{too}, and {fate}."


def _is_sent(task: Summary) -> bool:
    return task.state in ("paid", "unresolved")


def _showing_order(task: Summary) -> tuple[bool, bool, float, str]:
    """A task that was sent comes first, then an original before its repeats, then the latest."""
    return not _is_sent(task), bool(task.repeats), -task.at, task.task_id


def _any_look_alike(one: Names, other: Names) -> bool:
    """An invoice is compared with every name, and a reference alone with tasks that are no rows."""
    pairs = [(one.full, other.full)]
    if one.invoice:
        pairs += [
            (one.invoice, name) for name in (other.full, other.reference, other.invoice) if name
        ]
    if one.reference and not other.batch:
        pairs.append((one.reference, other.full))
    return any(first.looks_like(second) for first, second in pairs)
