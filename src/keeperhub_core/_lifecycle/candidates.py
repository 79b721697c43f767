"""Finding the executions that a lost send may have become, and ruling out those that it did not.

KeeperHub's list of runs shows no idempotency key and nothing of the request. So any run of the
right kind, on the right chain and at the right time is a candidate, unless a task already owns it.
A candidate is ruled out if its details show another payment, or if it has failed for certain. The
journal remembers such a run, since each read of a status counts against the rate limit.
"""

from collections.abc import Iterable

import attrs

from .._operations.base import compare
from .._operations.run_details import Comparison, Match, RunDetails, details_in
from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.pacing import Priority
from .._runtime.task_view import TaskView, reason_for
from .._task.codec import decode_runs
from .._task.outside_runs import StoredRun, token_without_decimals
from .._task.record import KEY_LOCK, Record
from .._task.storage import ExtraReads, RunQuery
from .._values.amounts import MAX_DECIMALS
from .._values.contracts.abi import restore_function
from .._values.executions import ExecutionSnapshot
from .._values.outcomes import Candidate
from .._values.reasons import Problem, Reason
from .._values.time import Stamp
from .._wire.account import TOKENS_PATH, read_token_with_symbol
from .._wire.calls import ROUTE, read_body, read_result
from .._wire.execute import execute_path
from .._wire.lookups import Run, read_runs, runs_path
from .._wire.request_errors import RequestError
from .._wire.status import StatusReport
from .examine import Examiner, fetch_status, pays_until
from .node_verifier import NodeVerifier
from .verdicts import FEW_TRIES, Cause, Paid, Undecided, Unpaid, judge

_MAX_PAGES = 50
# ContractFunction's constructor needs the contracts extra, which a client of transfers may lack.
_DECIMALS = restore_function(
    [{"type": "function", "name": "decimals", "inputs": [], "outputs": [{"type": "uint256"}]}]
)
_NO_SUCH_FUNCTION = (Reason.WOULD_REVERT, Reason.INVALID_INPUT)


@attrs.frozen
class PossibleRun:
    """An execution that may have paid the task, or may still do so."""

    report: StatusReport
    verdict: Paid | Undecided
    match: Match = Match.CANNOT_TELL

    @property
    def id(self) -> str:
        return self.report.snapshot.id

    @property
    def snapshot(self) -> ExecutionSnapshot:
        """The execution with whatever the node has added to KeeperHub's report."""
        verdict = self.verdict
        checked = verdict.payment.snapshot if isinstance(verdict, Paid) else verdict.snapshot
        return checked or self.report.snapshot

    @property
    def hash(self) -> str | None:
        return self.snapshot.hash


# Listing


def list_candidates(
    context: CallContext, task: TaskView
) -> Flow[tuple[Candidate, ...] | RequestError]:
    """Return the runs that may come from the task's open sends, as far as the journal knows."""
    operation = task.record.operation
    runs = yield from list_runs(context, search_windows(task.record, context.stamp()))
    if isinstance(runs, RequestError):
        return runs
    found = {
        run.candidate.execution_id: run.candidate
        for run in runs
        if run.kind in (None, operation.kind) and run.chain_id in (None, operation.value.chain.id)
    }
    reads = ExtraReads(execution_ids=tuple(found), runs=RunQuery(execution_ids=tuple(found)))
    if found and (yield from task.refresh(reads)):
        known = decode_runs(task.stored.outside_runs)
        for id in list(found):
            details = known[id].details if id in known else RunDetails()
            is_other = compare(operation, details).match is Match.DIFFERENT
            if id in task.stored.owners or is_other or details.paid is False:
                del found[id]
    message = f"{len(found)} of KeeperHub's runs may be the lost send."
    yield context.notify("candidates", message)
    return tuple(found.values())


def search_windows(record: Record, now: Stamp) -> list[tuple[float, float]]:
    """Return the periods, by the server's clock, in which an open send's run can have started."""
    look_back = KEY_LOCK if record.key_used_elsewhere else 0
    windows = (send.run_window(now.clock_offset) for send in record.sends)
    return _merged((start - look_back, end) for start, end in windows)


def _merged(periods: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in sorted(periods):
        if merged and start <= merged[-1][1]:
            start, earlier_end = merged.pop()
            end = max(end, earlier_end)
        merged.append((start, end))
    return merged


def list_runs(
    context: CallContext, periods: Iterable[tuple[float, float]]
) -> Flow[list[Run] | RequestError]:
    """Return every run that started in these periods."""
    found = []
    for start, end in _merged(periods):
        runs = yield from _list_period(context, start, end)
        if isinstance(runs, RequestError):
            return runs
        found += [run for run in runs if start <= run.candidate.started_at.timestamp() <= end]
    return found


def _list_period(context: CallContext, start: float, end: float) -> Flow[list[Run] | RequestError]:
    # The server counts its total in a separate query, so a send that arrives in between makes a
    # whole list look incomplete. Reading it again is enough.
    for _ in range(FEW_TRIES):
        if (runs := (yield from _read_pages(context, start, end))) is not None:
            return runs
    return RequestError(Problem(Reason.RUNS_UNREADABLE, "The list is incomplete."))


def _read_pages(
    context: CallContext, start: float, end: float
) -> Flow[list[Run] | RequestError | None]:
    """Return every run of the period, or None if the pages hold fewer than their total."""
    runs: dict[str, Run] = {}
    total = None
    for number in range(1, _MAX_PAGES + 1):
        page = read_runs((yield from context.request(runs_path(start, end, number))))
        if isinstance(page, RequestError):
            return page
        total = (page.total or 0) if total is None else total
        count_before = len(runs)
        runs |= {run.candidate.execution_id: run for run in page.runs}
        if not page.has_more and len(runs) >= total:
            return list(runs.values())
        if len(runs) == count_before:
            break
    return None


# Examining


def examine_candidates(
    context: CallContext, task: TaskView, candidates: Iterable[Candidate]
) -> Flow[list[PossibleRun] | RequestError]:
    """Return the candidates that are still possible."""
    possible, record = [], task.record
    for candidate in candidates:
        run = yield from examine_candidate(context, task, record, candidate.execution_id)
        if isinstance(run, RequestError):
            return run
        possible += [run] if run else []
    return possible


def still_possible(
    candidates: Iterable[Candidate], runs: Iterable[PossibleRun]
) -> tuple[Candidate, ...]:
    """Return the candidates to show to a person, each with whether its details are the task's."""
    matches = {run.id: run.match is Match.SAME for run in runs}
    return tuple(
        attrs.evolve(each, matches=matches[each.execution_id])
        for each in candidates
        if each.execution_id in matches
    )


def examine_candidate(
    context: CallContext, task: TaskView, record: Record, execution_id: str
) -> Flow[PossibleRun | RequestError | None]:
    """Read a candidate. Return None if evidence shows that it did not pay ``record``."""
    report = yield from fetch_status(context, execution_id)
    if isinstance(report, RequestError):
        return report
    details, comparison = yield from compare_run(context, report, record)
    if comparison.match is not Match.DIFFERENT:
        verdict = yield from Examiner(context).check(judge(report), report, record)
        if isinstance(verdict, Undecided) and not verdict.is_refuted_by_node:
            shown_paid = verdict.shown_paid or report.snapshot.looks_paid
            verdict = attrs.evolve(verdict, shown_paid=shown_paid)
        if not isinstance(verdict, Unpaid):
            return PossibleRun(report, verdict, comparison.match)
        # The node's word that nothing reached this task's recipient is no news for other tasks.
        if report.snapshot.has_inner_failure:
            return None
        details = attrs.evolve(details, paid=False)
    yield from remember_run(context, task, report, details)
    return None


def remember_run(
    context: CallContext, task: TaskView, report: StatusReport, details: RunDetails
) -> Flow[RequestError | None]:
    """Store what has been read of a run that no task owns, with what budgets need to count it."""
    if details.chain_id and (token := token_without_decimals(details)):
        decimals = yield from _read_decimals(context, details.chain_id, token)
        if isinstance(decimals, RequestError):
            return decimals
        details = attrs.evolve(details, decimals=decimals)
    verdict, snapshot, fingerprint = judge(report), report.snapshot, context.client.key_fingerprint
    is_pending = isinstance(verdict, Undecided) and verdict.cause is Cause.PENDING
    is_final = not is_pending or pays_until(report) < context.stamp().earliest
    status = {"completed": "success", "failed": "error"}.get(snapshot.status, "running")

    def update(run: StoredRun) -> StoredRun:
        return attrs.evolve(
            run,
            started_at=run.started_at or report.created_at or 0.0,
            status=status,
            hash=snapshot.hash or run.hash,
            listed_by=tuple(sorted({*run.listed_by, fingerprint})),
            details=details,
            is_read=True,
            is_final=is_final,
        )

    return None if (yield from task.update_runs([snapshot.id], update)) else journal_error(task)


def journal_error(task: TaskView) -> RequestError:
    return RequestError(Problem(reason_for(task.error), f"{task.error}"), retryable=True)


def _read_decimals(
    context: CallContext, chain_id: int, token: str
) -> Flow[int | RequestError | None]:
    """Return None if the token gives no usable decimals. A client asks each token once."""
    known = context.client.wallet_view.token_decimals
    if (chain_id, token) not in known:
        body = read_body(chain_id, token, _DECIMALS, ()).encode()
        answer = yield from context.request(execute_path(ROUTE), Priority.SEND, body)
        result = read_result(answer, _DECIMALS)
        if isinstance(result, RequestError) and result.problem.reason not in _NO_SUCH_FUNCTION:
            return result
        is_usable = isinstance(result, int) and result <= MAX_DECIMALS
        known[chain_id, token] = result if is_usable else None
    return known[chain_id, token]


def compare_run(
    context: CallContext, report: StatusReport, record: Record
) -> Flow[tuple[RunDetails, Comparison]]:
    """Compare a run with a task, and look up more of its details only if the status cannot tell."""
    operation, details = record.operation, details_in(report)
    if compare(operation, details).match is Match.CANNOT_TELL:
        chain_id = operation.value.chain.id
        details = yield from more_details(context, details, chain_id, report, record.wallet)
    return details, compare(operation, details)


def more_details(
    context: CallContext,
    details: RunDetails,
    chain_id: int,
    report: StatusReport,
    wallet: str | None,
) -> Flow[RunDetails]:
    """Add what the user's node shows of a run, or else which token its symbol stands for."""
    if report.snapshot.hash and chain_id in context.client.verification.chain_ids:
        node = NodeVerifier(context, chain_id)
        details = yield from node.describe(report.snapshot.hash, wallet, details)
    if details.symbol and not details.contract:
        answer = yield from context.request(TOKENS_PATH)
        token = read_token_with_symbol(answer, chain_id, details.symbol)
        details = attrs.evolve(details, listed_token=token)
    return details
