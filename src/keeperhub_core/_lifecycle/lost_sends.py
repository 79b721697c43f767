"""Telling which of the runs that no task owns were made by the journal's own lost sends.

A send that named no execution may have begun a run, up to 12 minutes later. That run is not an
outside run. But the journal may be a backup, and the run may be that of a later task, which the
backup lacks. Every send is stored before its run begins, so the question is whether the journal was
still being written when the run began:

    The run began                               It is taken for the lost send's
    ----------------------------------------    ---------------------------------------------
    under a running client of this journal      always.
    before the request's end was recorded       always.
    within the time-out of a request whose      if no other run that began then can be. The
    end was never recorded                      sender was killed, or this is a backup.
    later                                       never, although a late request can cause it.

A send makes at most one run. Where there are more runs than sends, any of them may be outside.
"""

import contextlib
from collections.abc import Sequence

from attrs import evolve

from .._operations.base import compare
from .._task.codec import decode
from .._task.outside_runs import StoredRun
from .._task.record import Record, Send
from .._task.storage import Stored
from .._values.errors import JournalError


class LostSends:
    """The lost sends that a journal gave with some runs.

    ``clock_offset`` is how far the server's clock is ahead of the wall clock.
    """

    def __init__(self, stored: Stored, clock_offset: float = 0) -> None:
        self._clock_offset = clock_offset
        self._sends: list[tuple[Record, Send]] = []
        for document in stored.tasks_with_lost_sends:
            with contextlib.suppress(JournalError):  # A task that cannot be read explains nothing.
                record = decode(document)
                self._sends += [(record, send) for send in record.lost_sends]

    def unexplained(
        self, runs: Sequence[StoredRun], neighbours: Sequence[StoredRun] = ()
    ) -> list[StoredRun]:
        """Return the runs that the sends cannot account for.

        ``neighbours`` are the other runs that no task owns, from the ``period_in_doubt``.
        """
        explained = self._explained(runs)
        if neighbours:
            # A neighbour counts only if it began during a request, even if a client saw it begin.
            unseen = (evolve(run, is_other_programs=False) for run in neighbours)
            everything = {run.id: run for run in (*unseen, *runs)}
            in_doubt = {run.id for run in runs if self._unended_makers(run)}
            explained -= in_doubt - self._explained(list(everything.values()))
        return [run for run in runs if run.id not in explained]

    def period_in_doubt(self, runs: Sequence[StoredRun]) -> tuple[float, float] | None:
        """Return when another run may have begun that leaves one of these unexplained."""
        sends = [send for run in runs for send in self._unended_makers(run)]
        if not sends:
            return None
        starts, ends = zip(*(send.run_window(self._clock_offset) for send in sends), strict=True)
        return min(starts), max(ends)

    def _explained(self, runs: Sequence[StoredRun]) -> set[str]:
        makers = {run.id: {send.id for send in self._makers(run)} for run in runs}
        explicable = [each for each in makers.values() if each]

        def has_enough_sends(run_id: str) -> bool:
            rivals = [each for each in explicable if each & makers[run_id]]
            return bool(rivals) and len(rivals) <= len(set().union(*rivals))

        return set(filter(has_enough_sends, makers))

    def _makers(self, run: StoredRun) -> list[Send]:
        offset = self._clock_offset
        return [send for record, send in self._sends if _may_have_begun(record, send, run, offset)]

    def _unended_makers(self, run: StoredRun) -> list[Send]:
        """Return the sends that may have begun a run, if it falls in the table's third row."""
        makers = self._makers(run)
        is_recorded = run.is_other_programs or any(send.lasted is not None for send in makers)
        return [] if is_recorded else makers


def _may_have_begun(record: Record, send: Send, run: StoredRun, clock_offset: float) -> bool:
    """A settled task keeps no run that paid, unless a person's word is all that it has."""
    start, end = send.run_window(clock_offset)
    if not run.is_other_programs:
        end = min(end, send.request_end(clock_offset))
    if not start <= run.started_at <= end:
        return False
    is_open = record.send(send.id) is not None
    is_declared = record.payment is not None and record.payment.snapshot is None
    # A run that only seems to be another payment is not taken for this send's either.
    is_alike = not compare(record.operation, run.details).objection
    return is_alike and (is_open or is_declared or run.status != "success")
