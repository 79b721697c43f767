"""Phase 4, recover: find out what became of a send whose reply was lost.

KeeperHub has no route that looks an execution up by its idempotency key. The only way to learn a
lost send's execution is to send the same key and body again. While the server still holds the key,
that is harmless:

    If the lost send            the server answers the repeat with
    ------------------------    ---------------------------------------------------------
    finished                    a replay of its reply, which names the execution.
    is still running            409 "in progress". The loop waits and comes back here.
    never arrived               a new execution, which is the task's only payment.

Once the server has forgotten the key, the same request pays again. ``key_protection.py`` decides
whether the key can still be relied on. If it cannot, the outcome is ``Unknown``.

Recovery makes no dry run, because the lost send may itself have emptied the wallet. It ignores the
limits too, because they were checked when that send was recorded.
"""

from attrs import evolve

from .._runtime.commands import Flow, Phase
from .._runtime.journal import Stored
from .._runtime.pacing import Priority
from .._task.record import Record
from .key_protection import check_resend_is_safe, protection_left, sends_are_recent
from .recheck import recheck_time_left
from .send import SEND_UNANSWERED, send
from .state import CallState
from .verdicts import Undecided


def recover(state: CallState) -> Flow[Undecided | None]:
    context, record = state.context, state.record
    context.phase = Phase.RECOVER
    if state.may_send and state.failure:
        # The failure freed the key, so a repeat could be a new attempt that nobody asked for.
        message = "An execution of this task failed, but another send of it is still open."
        return Undecided(evolve(SEND_UNANSWERED, message=message), "retry")
    if state.may_send:
        yield from context.acquire_send_turn(record.operation.value.chain.id, Priority.SETTLE)

    safety = yield from check_resend_is_safe(context, state.task)
    if state.record.sends != record.sends or state.record.unsettled:
        return None  # Another caller has changed the task in the meantime.
    if isinstance(safety, Undecided):
        # A recent send may still hold the wallet's nonce, so other sends keep waiting behind it.
        if not sends_are_recent(record, context.stamp()):
            context.release_send_turn()
        return safety
    if not state.may_send:
        return Undecided(SEND_UNANSWERED, "retry")

    yield from context.acquire_rate_slot(Priority.SETTLE)
    now = context.stamp()

    def still_recoverable(latest: Record, _: Stored) -> Record | None:
        is_open = latest.sends and not latest.unsettled and not state.failure_since_start(latest)
        is_ours = context.client.key_fingerprint in latest.key_fingerprints
        is_safe = latest.key == record.key and protection_left(latest, safety, now) > 0
        return latest if is_open and is_ours and is_safe else None

    def safe_for(latest: Record) -> float:
        if not context.server_clock_synced:
            return 0
        protected_for = protection_left(latest, safety, context.stamp())
        return min(protected_for, recheck_time_left(state, latest))

    return (yield from send(state, still_recoverable, safe_for))
