"""The steps of any send, first or repeated: record it, transmit it, and record the reply.

A send is durably in the journal before any byte of it leaves. So if the process dies at any point,
the next call finds an open send and recovers it, and does not start a second payment.
"""

import enum
from collections.abc import Callable
from typing import TypeAlias

import attrs
from attrs import evolve

from .._limits.look_alikes import LookAlike
from .._runtime.commands import CallService, Flow
from .._runtime.task_view import reason_for
from .._task import events
from .._task.record import Record, Send
from .._task.storage import NO_READS, ExtraReads, Stored
from .._values.errors import JournalError
from .._values.reasons import Problem, Reason
from .._values.tasks import TaskConflict
from .._values.time import DAY, Instant, Stamp, as_datetime, elapsed
from .._wire.execute import Accepted, KeyConflict, KeyLocked, execute_path
from .._wire.request_errors import RequestError
from .state import CallState
from .verdicts import Undecided, undecided_after

SEND_UNANSWERED = Problem(Reason.NO_ANSWER, "A send of this task has not been answered.")
_NEVER_LEFT = Problem(Reason.DEADLINE, "The send was held up for too long, and never left.")


class NotSent(enum.Enum):
    """Why a send was not made, although nothing refused it. The loop then chooses again."""

    OUTDATED = enum.auto()
    """The record, or a check that allowed the send, may have changed since the loop chose it."""
    NEEDS_APPROVAL = enum.auto()
    HELD_UP = enum.auto()
    """The send was recorded, but it could not leave in time."""


Obstacle: TypeAlias = Problem | TaskConflict | LookAlike | NotSent
"""What stops a send. A ``Problem`` ends the attempt, and a ``TaskConflict`` is raised."""


@attrs.frozen
class SendRules:
    """What must be true for one send to be made."""

    precondition: Callable[[Record, Stored], Record | Obstacle]
    """A pure function that decides inside the journal's transaction.

    It returns the record to add the send to, or what stops the send.
    """
    safe_for: Callable[[Record], float]
    """Returns for how many more seconds the send is safe. It is asked again just before the
    request, because the journal or a sleeping machine can hold the send up for any time."""
    reads: ExtraReads = NO_READS
    """What the precondition needs from the journal besides the record."""


def send(state: CallState, make_rules: Callable[[], SendRules]) -> Flow[Undecided | None]:
    """Make one send. ``make_rules`` is called after any wait, so that the rules are up to date."""
    context, is_repeat = state.context, bool(state.record.sends)
    work = state.record if is_repeat else state.requested
    chain_id, sender = work.operation.value.chain.id, _sender(state)
    with (yield from context.turns.wait_to_send(chain_id, sender, work.task_id, is_repeat)):
        started, timeout = context.now, context.timeout(context.client.policy.request_timeout)
        rules, entry = make_rules(), Send(context.new_id(), context.stamp(), timeout)
        obstacle = yield from _record(state, entry, rules)
        result = obstacle or (yield from _transmit(state, entry, rules, started))

    match result:
        case Accepted():
            yield from _handle_accepted(state, entry, result)
        case RequestError():
            return (yield from _handle_error(state, entry, result))
        case JournalError():
            yield from _give_up_unrecorded(state, entry, result)
        case TaskConflict():
            raise result
        case Problem():
            yield from state.refuse_attempt(result)
        case LookAlike():
            state.attempt.look_alike = result
        case NotSent.NEEDS_APPROVAL:
            state.attempt.approved = False
        case NotSent.HELD_UP:
            yield from _apply(state, events.send_closed, entry, _NEVER_LEFT)
    return None


def _sender(state: CallState) -> str:
    """Return the wallet that the send is from, or else something that stands for it."""
    record, dry_run = state.record, state.attempt.dry_run
    wallet = dry_run.wallet if dry_run and not record.sends else record.wallet
    return wallet or state.context.client.key_fingerprint


def _record(
    state: CallState, entry: Send, rules: SendRules
) -> Flow[Obstacle | JournalError | None]:
    """Add the send to the journal if the rules allow it. Return None, or else what stopped it."""
    task = state.task

    def add_send(record: Record, stored: Stored) -> Record:
        # A first send lets the processes that are ``ahead`` go first. A repeat does not.
        if record.send(entry.id) or (stored.ahead and not record.sends):
            return record
        allowed = rules.precondition(record, stored)
        return events.send_began(allowed, entry) if isinstance(allowed, Record) else record

    if rules.safe_for(task.record) <= 0:
        return NotSent.OUTDATED
    if not (yield from task.commit(add_send, rules.reads)):
        assert task.error
        return task.error
    if task.record.send(entry.id):
        return None
    # Given what the transaction read, the precondition gives the answer that it gave there.
    decision = rules.precondition(task.record, task.stored)
    if not isinstance(decision, Record):
        return decision
    yield from state.context.turns.wait_for_lease()
    return NotSent.OUTDATED


def _transmit(
    state: CallState, entry: Send, rules: SendRules, started: Instant
) -> Flow[Accepted | RequestError | NotSent]:
    """Make the request of a send that has been recorded, if it is still safe."""
    context, record = state.context, state.record
    if len(record.sends) > 1:
        yield context.notify("resending", "Repeating the send under the same key.")
    else:
        yield context.notify("sending", f"Sending {record.operation.value}.")
    timeout = min(entry.timeout - elapsed(started, context.now), context.time_left)
    write_within = min(timeout, rules.safe_for(record))
    if write_within <= 0 or context.is_draining:
        return NotSent.HELD_UP

    state.has_sent = True
    request = CallService(
        method="POST",
        path=execute_path(record.operation.kind),
        headers=(("Idempotency-Key", record.key),),
        body=record.body.encode(),
        timeout=timeout,
        write_within=write_within,
    )
    return (yield from context.transmit(request))


def _give_up_unrecorded(state: CallState, entry: Send, error: JournalError) -> Flow[None]:
    """End the call, because the journal could not record the send. This always raises."""
    now = state.context.stamp()
    yield from state.task.undo_failed_commit(
        lambda record: events.send_closed(record, entry.id, _NEVER_LEFT, now)
    )
    state.raise_if_journal_is_broken()
    message = f"Nothing more was sent, since the journal could not record it: {error}"
    problem = Problem(reason_for(error), message)
    state.last_undecided = Undecided(problem, "retry")
    state.context.give_up(problem)


def _handle_accepted(state: CallState, entry: Send, accepted: Accepted) -> Flow[None]:
    """KeeperHub named the execution. Record it, so that the verify phase reads its status."""
    context, snapshot, now = state.context, accepted.snapshot, state.context.stamp()
    context.last_problem = state.last_undecided = None
    context.breaker.reset(state.record.operation.value.chain.id)
    state.may_have_paid |= not accepted.is_replay
    yield from state.task.apply(
        lambda record: events.send_answered(record, entry.id, snapshot, now)
    )
    if not state.task.error:
        context.client.wallet_view.last_own_run = snapshot.id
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
        context.breaker.send_was_lost(state.record.operation.value.chain.id, state.record.task_id)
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
