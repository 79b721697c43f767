"""Comparing the whole journal with KeeperHub's runs and the chain, and a person's answer to that.

An audit can take hours under the rate limit, so the deadline bounds each of its steps. What each
step reads of a run is stored, and the next audit or payment does not read it again.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter

from attrs import evolve

from .._operations.base import NodeResult, compare
from .._operations.call import CallOperation
from .._operations.run_details import Match
from .._runtime.commands import Flow, Notify
from .._runtime.context import CallContext
from .._runtime.deadline import GaveUp
from .._runtime.task_view import TaskView
from .._task.codec import decode_runs, encode_run
from .._task.outside_runs import Acceptance, StoredRun, runs_like
from .._task.storage import ExtraReads, RunQuery, RunRow, Stored, UseJournal
from .._values.account import LookupFailed
from .._values.audit import Audit, OutsideRun, UnconfirmedPayment
from .._values.errors import ConfigurationError, JournalError
from .._values.policy import check_note
from .._values.reasons import Reason
from .._values.tasks import Task
from .._values.text import quote_value
from .._values.time import as_datetime
from .._wire.decoding import as_id
from .._wire.request_errors import RequestError
from .lost_sends import LostSends
from .node_verifier import NodeVerifier
from .outside import HAS_OTHER_PROGRAMS
from .run_list import LOOK_BACK, look, read_details, read_period
from .verdicts import FEW_TRIES

_SHOWS_IT_MINED = (NodeResult.PAID, NodeResult.CANNOT_TELL, NodeResult.TOO_FEW_CONFIRMATIONS)


def audit(
    context: CallContext,
    unresolved: Sequence[Task],
    paid_ids: Sequence[str],
    since: float | None,
    until: float,
) -> Flow[Audit]:
    """Audit the runs that began in a period. With no ``since``, that is all the journal knows."""
    view = TaskView(context)
    try:
        yield from _step(context, view, partial(look, context, view))
        now = context.stamp().server or context.now.wall
        if since is not None and since < min(now - LOOK_BACK, until):
            earlier = partial(read_period, context, view, since, min(now, until + 1))
            yield from _step(context, view, earlier)

        period = (-math.inf if since is None else since, until)
        runs = yield from _open_runs(context, view, *period)
        to_read = [run for run in runs if _may_tell_more(context, run)]
        total = len(to_read) + len(paid_ids)
        for done, run in enumerate(to_read):
            yield _progress(context, f"Reading run {run.id}.", done, total)
            yield from _step(context, view, partial(read_details, context, view, run))

        unconfirmed, nodes = [], dict[int, NodeVerifier]()
        for done, task_id in enumerate(paid_ids, start=len(to_read)):
            yield _progress(context, f"Looking for task {task_id!r} on the chain.", done, total)
            unconfirmed += yield from _check_on_chain(context, view, nodes, task_id)

        runs = yield from _open_runs(context, view, *period)
        runs = _unexplained(runs, view.stored, context.stamp().clock_offset)
        matches = yield from _matching_tasks(context, view, runs, unresolved)
    except GaveUp:
        message = "The audit stopped before KeeperHub had answered. Run it again to go on."
        raise LookupFailed(message, subject="runs", reason=Reason.DEADLINE) from None
    return Audit(
        outside_runs=tuple(_public(run, matches[run.id]) for run in runs),
        unconfirmed=tuple(unconfirmed),
        unresolved=tuple(unresolved),
        confirmed=len(paid_ids) - len(unconfirmed),
        has_other_programs=bool(view.stored.facts.get(HAS_OTHER_PROGRAMS)),
    )


def _begin_step(context: CallContext) -> None:
    context.check_not_draining()
    context.begin(context.now)


def _step(
    context: CallContext, view: TaskView, work: Callable[[], Flow[RequestError | None]]
) -> Flow[None]:
    """Do the work, with a few tries. A run that KeeperHub denies is reported without details."""
    _begin_step(context)
    tries = 0
    while (error := (yield from work())) and error.problem.reason != Reason.NOT_FOUND:
        if view.error:
            raise view.error
        tries += error.problem.reason != Reason.RATE_LIMITED
        if not error.retryable or tries == FEW_TRIES:
            message = f"KeeperHub's runs cannot be read. {error.problem.message}"
            raise LookupFailed(message, subject="runs", reason=error.problem.reason)
        yield from context.back_off(error.retry_after)


def _progress(context: CallContext, message: str, done: int, total: int) -> Notify:
    return Notify(step=evolve(context.notify("auditing", message).step, progress=(done, total)))


def _open_runs(
    context: CallContext, view: TaskView, since: float, until: float
) -> Flow[list[StoredRun]]:
    _begin_step(context)
    query = RunQuery(includes_closed=True)  # A closed run may be the one that a lost send made.
    yield from view.load(ExtraReads(runs=query, facts=(HAS_OTHER_PROGRAMS,)))
    if view.stored.outside_runs is None:
        raise JournalError("This journal keeps no outside runs, so it cannot be audited.")
    foreign = context.client.wallet_view.foreign_runs
    runs = (run for run in _open_runs_in(view.stored) if since <= run.started_at <= until)
    return [run for run in runs if run.id not in foreign]


def _open_runs_in(stored: Stored) -> list[StoredRun]:
    runs = (run for run in decode_runs(stored.outside_runs).values() if not run.is_closed)
    return sorted(runs, key=attrgetter("started_at"))


def _unexplained(runs: Sequence[StoredRun], stored: Stored, offset: float = 0) -> list[StoredRun]:
    neighbours = list(decode_runs(stored.outside_runs).values())
    return LostSends(stored, offset).unexplained(runs, neighbours)


def _may_tell_more(context: CallContext, run: StoredRun) -> bool:
    details = run.details
    has_node = details.chain_id in context.client.verification.chain_ids
    is_described = run.spending or details.input or details.arrivals
    return not run.is_final or bool(has_node and run.hash and not is_described)


def _check_on_chain(
    context: CallContext, view: TaskView, nodes: dict[int, NodeVerifier], task_id: str
) -> Flow[list[UnconfirmedPayment]]:
    _begin_step(context)
    record = yield from view.read_other(task_id)
    if not (record and record.payment and record.payment.snapshot and record.payment.snapshot.hash):
        raise JournalError(f"The payment of task {task_id!r} cannot be read.")
    hash, chain_id = record.payment.snapshot.hash, record.operation.value.chain.id
    node = nodes.setdefault(chain_id, NodeVerifier(context, chain_id))
    finding = yield from node.inspect(hash, None, record, sponsored=False)
    # A person can declare a payment that another account made.
    is_declared = finding.paid_by_other_account and record.payment.vouched_by == "person"
    if finding.result in _SHOWS_IT_MINED or is_declared:
        return []
    is_missing = finding.result is NodeResult.NOT_MINED
    return [
        UnconfirmedPayment(
            task_id=task_id,
            transaction_hash=hash,
            message="The node has no such transaction." if is_missing else finding.message,
            node_answered=finding.result is not NodeResult.NO_ANSWER,
        )
    ]


def _matching_tasks(
    context: CallContext, view: TaskView, runs: Sequence[StoredRun], unresolved: Sequence[Task]
) -> Flow[defaultdict[str, list[str]]]:
    """Return, for each outside run, the tasks that it holds and that it is known to match."""
    by_party = defaultdict(list)
    for run in runs:
        by_party[run.party].append(run)
    matches = defaultdict(list)
    for task in (each for each in unresolved if each.reason == Reason.OUTSIDE_PAYMENT):
        _begin_step(context)
        if record := (yield from view.read_other(task.task_id)):
            operation = record.operation
            for run in by_party[""] + by_party[runs_like(operation).party or ""]:
                is_same = compare(operation, run.details).match is Match.SAME
                if is_same and run.id not in record.other_runs:
                    matches[run.id].append(task.task_id)
    return matches


def _public(run: StoredRun, matches: Iterable[str]) -> OutsideRun:
    details = run.details
    return OutsideRun(
        execution_id=run.id,
        status=run.status,
        started_at=as_datetime(run.started_at),
        kind=details.kind,
        chain_id=details.chain_id,
        transaction_hash=run.hash,
        spending=run.spending,
        contract=details.contract or details.target if details.kind == CallOperation.kind else None,
        matches=tuple(matches),
    )


# These work on the journal alone, and need no API key.


def outside_runs_command(*, timeout: float) -> UseJournal:
    """Return the command whose answer ``read_outside_runs`` takes."""
    return UseJournal(task_id=None, timeout=timeout, read_runs=RunQuery())


def read_outside_runs(stored: Stored) -> list[OutsideRun]:
    return [_public(run, ()) for run in _unexplained(_open_runs_in(stored), stored)]


def accept_runs_command(
    execution_ids: Iterable[str], *, note: str | None, by: str | None, now: float, timeout: float
) -> UseJournal:
    """Return the command that records these runs as other work. They need not be listed yet."""
    ids = tuple(dict.fromkeys([execution_ids] if isinstance(execution_ids, str) else execution_ids))
    for id in ids:
        if not as_id(id):
            raise ConfigurationError(f"{quote_value(id)} is not an execution id")
    acceptance = Acceptance(now, note and check_note("note", note), by and check_note("by", by))

    def accept(stored: Stored) -> list[RunRow]:
        known = decode_runs(stored.outside_runs)
        runs = (known.get(id, StoredRun(id=id)) for id in ids)
        return [encode_run(evolve(run, acceptance=run.acceptance or acceptance)) for run in runs]

    query = RunQuery(execution_ids=ids)
    return UseJournal(task_id=None, timeout=timeout, read_runs=query, change_runs=accept)


def other_programs_command(has_any: bool, *, timeout: float) -> UseJournal:
    """Return the command that makes or withdraws the statement about other programs."""
    facts = {HAS_OTHER_PROGRAMS: "yes" if has_any else ""}
    return UseJournal(task_id=None, timeout=timeout, write_facts=facts)
