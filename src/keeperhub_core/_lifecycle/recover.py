"""Phase 4, recover: find out what became of a send whose reply was lost.

KeeperHub has no route that looks an execution up by its idempotency key. There are two ways to use
the key all the same: *repeat* the send, or *ask* about the key with a request that cannot pay.

    If the lost send     a repeat gets                          a question gets
    -----------------    -----------------------------------    ---------------------------
    completed            a replay, which names the execution.   a conflict that names it.
    is still running     409 "in progress".                     nothing that proves anything.
    never arrived        a new execution, the only payment.     nothing that proves anything.

Once the server has lost the key, a repeat pays again. ``key_protection.py`` decides whether the key
can still be relied on. Wherever that is in doubt, the question comes first. During a pause no send
is repeated, because nothing shows that the repeat would not be the first payment.

Recovery makes no dry run, because the lost send may itself have emptied the wallet. It ignores the
limits too, because they were checked when that send was recorded.
"""

from functools import partial

from attrs import evolve

from .._runtime.commands import Flow, Phase
from .._runtime.context import CallContext
from .._runtime.pacing import Priority
from .._task import events
from .._task.record import Record
from .._task.storage import ExtraReads, Stored
from .._values.executions import ExecutionSnapshot
from .._values.outcomes import Candidate
from .._values.reasons import Problem, Reason
from .._values.time import DAY, HOUR, Stamp, elapsed, least_age
from .._wire.execute import execute_path, read_key_answer
from .._wire.request_errors import RequestError
from .candidates import list_candidates, search_windows
from .key_protection import (
    Clearance,
    check_repeat_is_safe,
    protection_left,
    sends_are_recent,
    sync_server_clock,
)
from .namesakes import paid_namesake
from .outside import explain, find_outside_runs, unreadable
from .recheck import recheck_time_left
from .run_list import look
from .send import SEND_UNANSWERED, NotSent, SendRules, send
from .state import CallState
from .validate import check_server
from .verdicts import Cause, Undecided, undecided_after

KEY_LIFETIME = DAY + HOUR
"""A key lasts for a day after its execution ends, which can be well after the send."""

_PAUSE_AND_NAMESAKES = ExtraReads(pause=True, namesakes=True)
_PAUSED = Problem(
    Reason.PAUSED,
    "A send was never answered. It is not repeated while sending is paused, because the repeat "
    "could be the first payment.",
)


def recover(state: CallState) -> Flow[Undecided | None]:
    context, record, is_paused = state.context, state.record, False
    context.phase = Phase.RECOVER
    if state.may_send and state.failure:
        # The failure freed the key, so a repeat could be a new attempt that nobody asked for.
        message = "An execution of this task failed, but another send of it is still open."
        return Undecided(evolve(SEND_UNANSWERED, message=message), "retry")
    if error := (yield from check_server(context, state.task)):
        return undecided_after(error, "retry")
    if state.may_send:
        yield from context.turns.wait_to_recover(record.operation.value.chain.id)
        if (yield from state.task.refresh(_PAUSE_AND_NAMESAKES)):
            is_paused = state.task.stored.pause is not None
            if problem := paid_namesake(state.task.stored, record.wallet):
                return Undecided(problem, "review")

    result = None
    if not _has_changed(state, record):
        result = yield from _investigate(state, is_paused)
    if isinstance(result, Clearance) and state.may_send and not _has_changed(state, record):
        result = (yield from _check_later_runs(state)) or result
    if result is None or _has_changed(state, record):
        return None
    if isinstance(result, Clearance):
        if state.may_send and not is_paused:
            return (yield from send(state, partial(_repeat_rules, state, result)))
        result = Undecided(_PAUSED if is_paused else SEND_UNANSWERED, "retry")
    # A recent send may still hold the wallet's nonce, so other sends keep waiting behind it.
    if not sends_are_recent(record, context.stamp()):
        context.turns.release_send_turn()
    return result


def _has_changed(state: CallState, before: Record) -> bool:
    """Return whether this call, or another, has learned something since ``before`` was read."""
    return state.record.sends != before.sends or bool(state.record.unsettled)


def _investigate(state: CallState, is_paused: bool) -> Flow[Clearance | Undecided | None]:
    """Find the lost send's execution and return None, or else say whether a repeat is safe."""
    context, record = state.context, state.record
    if error := (yield from sync_server_clock(context)):
        return undecided_after(error, "retry")
    now = context.stamp()
    listed = yield from list_candidates(context, state.task)
    candidates = () if isinstance(listed, RequestError) else listed
    yield from _record_late_runs(state, candidates)

    # If another client used the key first, its lock is older than our send, by an unknown time.
    relies_on_lock = sends_are_recent(record, now) and not (record.key_used_elsewhere or is_paused)
    question_error = None
    if _should_ask_about_key(listed, relies_on_lock):
        if _key_may_be_kept(record, now):
            question_error = yield from attach_by_key(state, record)
        if _has_changed(state, record):
            return None

    result = yield from check_repeat_is_safe(
        context, state.task, record, listed, now, relies_on_lock
    )
    if isinstance(result, Clearance):
        return result
    if question_error and question_error.retryable:
        # A person is not needed while the key may yet answer.
        retry_after = question_error.retry_after
        result = Undecided(result.problem, "retry", Cause.TRANSIENT_ERROR, retry_after)
    return evolve(result, candidates=candidates)


def _should_ask_about_key(
    listed: tuple[Candidate, ...] | RequestError, relies_on_lock: bool
) -> bool:
    """Ask if the key may name a run that completed, and a repeat may not be safe."""
    if isinstance(listed, RequestError):
        return True
    statuses = {candidate.status for candidate in listed}
    may_have_lost_key = not relies_on_lock or "error" in statuses
    return may_have_lost_key and "success" in statuses


def _key_may_be_kept(record: Record, now: Stamp) -> bool:
    return any(least_age(send.at, now) <= KEY_LIFETIME for send in record.sends)


def _record_late_runs(state: CallState, candidates: tuple[Candidate, ...]) -> Flow[None]:
    """Look at the list if a candidate began after our first request had ended.

    The look stores that the run began under this client. A later client cannot know that, and would
    take it for an outside run (see ``lost_sends.py``).
    """
    context, sends = state.context, state.record.sends
    looked_at, now = context.client.wallet_view.looked_at, context.stamp()
    if not (sends and looked_at and now.server):
        return
    last_look = now.server - elapsed(looked_at, context.now)
    after = max(last_look, sends[0].request_end(now.clock_offset))
    if any(each.started_at.timestamp() > after for each in candidates):
        yield from look(context, state.task)


def _check_later_runs(state: CallState) -> Flow[Undecided | None]:
    """A backup can hold an open send, and lack the later send of the same task that paid."""
    context, record, now = state.context, state.record, state.context.stamp()
    last_window_ends = max(end for _, end in search_windows(record, now))
    if (now.server or now.wall) <= last_window_ends:
        return None  # Every run so far is among the candidates.
    runs = yield from find_outside_runs(context, state.task, record.operation)
    if isinstance(runs, RequestError):
        return undecided_after(evolve(runs, problem=unreadable(state.task, runs)), "retry")
    if not (later := [run for run in runs if run.started_at > last_window_ends]):
        return None
    yield from attach_by_key(state, record)
    return explain(context, record.operation, later)


def attach_by_key(state: CallState, record: Record) -> Flow[RequestError | None]:
    """Give the task the execution that its key names. Return the error if the question failed."""
    now = state.context.stamp()
    answer = yield from ask_about_key(state.context, record)
    if not isinstance(answer, ExecutionSnapshot):
        return answer
    yield from state.task.apply(lambda latest: events.key_answered(latest, record.key, answer, now))
    message = f"KeeperHub names execution {answer.id} for the task's key."
    yield state.context.notify("answered", message, answer.id)
    return None


def ask_about_key(
    context: CallContext, record: Record
) -> Flow[ExecutionSnapshot | RequestError | None]:
    """Return the execution that completed under the record's key, if KeeperHub names one."""
    yield context.notify("asking", "Asking KeeperHub about the key, without paying.")
    path, body = execute_path(record.operation.kind), record.operation.key_question_body().encode()
    headers = (("Idempotency-Key", record.key),)
    return read_key_answer((yield from context.request(path, Priority.SETTLE, body, headers)))


def _repeat_rules(state: CallState, clearance: Clearance) -> SendRules:
    context, key, now = state.context, state.record.key, state.context.stamp()

    def still_recoverable(latest: Record, stored: Stored) -> Record | NotSent:
        is_open = latest.sends and not latest.unsettled and not state.failure_since_start(latest)
        is_ours = context.client.key_fingerprint in latest.key_fingerprints
        is_safe = latest.key == key and protection_left(latest, clearance, now) > 0
        may_repeat = is_open and is_ours and is_safe and stored.pause is None
        if paid_namesake(stored, latest.wallet):
            return NotSent.OUTDATED
        return latest if may_repeat else NotSent.OUTDATED

    def safe_for(latest: Record) -> float:
        if not context.server_clock_synced:
            return 0
        protected_for = protection_left(latest, clearance, context.stamp())
        return min(protected_for, recheck_time_left(state, latest))

    return SendRules(still_recoverable, safe_for, _PAUSE_AND_NAMESAKES)
