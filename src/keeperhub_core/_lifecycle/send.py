"""The steps of any send, first or repeated: record it, transmit it, and record the reply.

A send is durably in the journal before any byte of it leaves. So if the process dies at any point,
the next call finds an open send and recovers it, and does not start a second payment.
"""

import enum
from collections.abc import Callable
from typing import TypeAlias

from attrs import evolve

from .._runtime.commands import CallService, Flow
from .._runtime.journal import NO_READS, ExtraReads, Stored
from .._runtime.task_view import reason_for
from .._task import events
from .._task.record import Record, Send
from .._values.reasons import Problem, Reason
from .._values.time import DAY, Stamp, as_datetime, elapsed
from .._wire.execute import Accepted, KeyConflict, KeyLocked, execute_path, read_send
from .._wire.request_errors import RequestError
from .state import CallState
from .verdicts import Undecided, undecided_after

SEND_UNANSWERED = Problem(Reason.NO_ANSWER, "A send of this task has not been answered.")
_NEVER_LEFT = Problem(Reason.DEADLINE, "The send was held up for too long, and never left.")


class Changed(enum.Enum):
    """What has changed since the loop chose to send, so that it must choose again."""

    RECORD = enum.auto()
    APPROVAL = enum.auto()


Precondition: TypeAlias = Callable[[Record, Stored], Record | Problem | Changed]
"""A pure function that decides, inside the journal's transaction, whether a send may be made.

It returns the record to add the send to, a ``Problem`` that ends the attempt, or what has changed.
"""


def send(
    state: CallState,
    precondition: Precondition,
    safe_for: Callable[[Record], float],
    reads: ExtraReads = NO_READS,
) -> Flow[Undecided | None]:
    """Make one send. The caller already holds a send turn and a rate-limit slot.

    ``safe_for`` returns for how many more seconds the send is safe. It is asked again just before
    the request, because the journal or a sleeping machine can hold the send up for any time.
    """
    context = state.context
    if not state.record.sends:
        context.check_time_to_send()
    started, timeout = context.now, context.timeout(context.client.policy.request_timeout)
    entry = Send(context.new_id(), context.stamp(), timeout)
    if safe_for(state.record) <= 0 or not (yield from _record(state, entry, precondition, reads)):
        context.release_rate_slot()
        return None

    record = state.record
    if len(record.sends) > 1:
        yield context.notify("resending", "Repeating the send under the same key.")
    else:
        yield context.notify("sending", f"Sending {record.operation.value}.")
    timeout = min(timeout - elapsed(started, context.now), context.time_left)
    write_within = min(timeout, safe_for(record))
    if write_within <= 0 or context.is_draining:
        context.release_rate_slot()
        context.release_lease()
        yield from _apply(state, events.send_closed, entry, _NEVER_LEFT)
        return None

    state.has_sent = True
    request = CallService(
        method="POST",
        path=execute_path(record.operation.kind),
        headers=(("Idempotency-Key", record.key),),
        body=record.body.encode(),
        timeout=timeout,
        write_within=write_within,
        keep_alive=context.lease_renewal(),
    )
    result = read_send((yield from context.exchange(request)))
    context.release_lease()
    context.release_admission()
    if isinstance(result, Accepted):
        if not result.is_replay:
            context.record_send_time(context.now.monotonic - started.monotonic)
        yield from _handle_accepted(state, entry, result)
        return None
    return (yield from _handle_error(state, entry, result))


def _record(
    state: CallState, entry: Send, precondition: Precondition, reads: ExtraReads
) -> Flow[bool]:
    """Add the send to the journal if the precondition allows it, and return whether it did."""
    context, task = state.context, state.task

    def add_send(record: Record, stored: Stored) -> Record:
        # ``stored.ahead`` counts the processes ahead in the lease's queue. A repeat does not wait.
        if record.send(entry.id) or (stored.ahead and not record.sends):
            return record
        allowed = precondition(record, stored)
        return events.send_began(allowed, entry) if isinstance(allowed, Record) else record

    context.request_lease(_lease_name(state), holder=state.requested.task_id)
    if not (yield from task.commit(add_send, reads)):
        context.forget_lease()
        yield from _give_up_unrecorded(state, entry)
    ahead = task.stored.ahead
    if ahead is None:  # This journal has no leases.
        context.forget_lease()
    if state.record.send(entry.id):
        return True
    context.release_rate_slot()
    # Given what the transaction read, the precondition gives the answer that it gave there.
    decision = precondition(task.record, task.stored)
    if isinstance(decision, Record) and ahead:
        yield context.notify("waiting", "Waiting for another process's send from this wallet.")
        yield from context.wait_for_lease(ahead)
        return False
    context.release_lease()
    if isinstance(decision, Problem):
        yield from state.refuse_attempt(decision)
    elif decision is Changed.APPROVAL:
        state.attempt.approved = False
    return False


def _lease_name(state: CallState) -> str:
    record, dry_run = state.record, state.attempt.dry_run
    if dry_run and not record.sends:
        wallet, record = dry_run.wallet, state.requested
    else:
        wallet = record.wallet
    sender = wallet or state.context.client.key_fingerprint
    return f"send {sender} {record.operation.value.chain.id}"


def _give_up_unrecorded(state: CallState, entry: Send) -> Flow[None]:
    """End the call, because the journal could not record the send. This always raises."""
    context, error, now = state.context, state.task.error, state.context.stamp()
    context.release_rate_slot()
    yield from state.task.undo_failed_commit(
        lambda record: events.send_closed(record, entry.id, _NEVER_LEFT, now)
    )
    state.raise_if_journal_is_broken()
    message = f"Nothing more was sent, since the journal could not record it: {error}"
    problem = Problem(reason_for(error), message)
    state.last_undecided = Undecided(problem, "retry")
    context.give_up(problem)


def _handle_accepted(state: CallState, entry: Send, accepted: Accepted) -> Flow[None]:
    """KeeperHub named the execution. Record it, so that the verify phase reads its status."""
    context, snapshot, now = state.context, accepted.snapshot, state.context.stamp()
    context.last_problem = state.last_undecided = None
    state.may_have_paid |= not accepted.is_replay
    yield from state.task.apply(
        lambda record: events.send_answered(record, entry.id, snapshot, now)
    )
    context.release_send_turn()  # The write above released the lease, so the next call can have it.
    how = "replayed the answer of" if accepted.is_replay else "answered with"
    yield context.notify("answered", f"KeeperHub {how} execution {snapshot.id}.", snapshot.id)

    execution = state.record.execution(snapshot.id)
    if execution and state.had_failed_at_start(execution.id):
        # The server replayed an earlier failure. It does so until the key expires.
        state.rechecked_at.pop(execution.id, None)
        expires_at = execution.first_seen_at.wall + DAY
        message = (
            "Nothing new was sent: KeeperHub still holds this task's key for an earlier "
            f"attempt that failed. It frees by {as_datetime(expires_at):%Y-%m-%d %H:%M} UTC."
        )
        state.failure = Problem(
            Reason.KEY_HELD,
            message,
            vouched_by="keeperhub",
            execution_id=execution.id,
            retry_at=expires_at,
        )
        yield from state.refuse_attempt(state.failure)


def _handle_error(state: CallState, entry: Send, error: RequestError) -> Flow[Undecided | None]:
    """No execution was named. The send is closed only if it certainly started nothing."""
    context, problem = state.context, error.problem
    context.last_problem = problem
    if isinstance(error, KeyConflict):
        yield from _apply(state, events.resends_blocked, entry, problem)
        return None
    if isinstance(error, KeyLocked):
        yield from _apply(state, events.key_was_locked, entry, problem)
    elif error.unsent:
        yield from _apply(state, events.send_closed, entry, problem)
    else:
        state.may_have_paid = True
        yield from _apply(state, events.send_unanswered, entry, problem)
    yield context.notify("refused" if error.unsent else "no_answer", problem.message)

    record = state.record
    if record.payment or record.unsettled:
        return None
    if record.sends:
        if error.unsent:  # A refusal of this send says nothing about the earlier, open ones.
            problem = evolve(problem, message=f"{SEND_UNANSWERED.message} {problem.message}")
        return undecided_after(evolve(error, problem=problem), "retry")
    if error.retryable:
        yield from context.back_off(error.retry_after)
    else:
        state.attempt.refusal = problem
    return None


def _apply(
    state: CallState,
    event: Callable[[Record, str, Problem, Stamp], Record],
    entry: Send,
    problem: Problem,
) -> Flow[None]:
    now = state.context.stamp()
    return state.task.apply(lambda record: event(record, entry.id, problem, now))
