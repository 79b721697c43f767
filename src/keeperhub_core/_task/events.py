"""The events that change a task's record. Each is a pure function from a record to a record.

A caller never writes back a record that it read earlier. It gives the journal an event, which is
applied to the latest record inside the journal's transaction. So a slow caller cannot undo a newer
change. An event that has already been applied, or no longer applies, returns the record unchanged,
so a write that may or may not have committed can safely be made again.
"""

import math

from attrs import evolve

from .._values.executions import ExecutionSnapshot, Payment
from .._values.labels import labels_of
from .._values.reasons import Problem, Reason
from .._values.time import Stamp, greatest_age, least_age
from .payment_keys import rejected_payments
from .record import Ending, Entry, Execution, Record, Send

_NEVER_SENT = Problem(Reason.NOT_SENT, "It has not been sent. Run it again to pay it.")

# A task can be retried thousands of times, so these bound its document.
_MAX_HISTORY = 60
_FIRST_ENTRIES_KEPT = 10
_MAX_OPEN_SENDS = 10
_MAX_REFUSED_EXECUTIONS = 10
_MAX_CLOSED_SENDS = 20
_DECISIONS = ("approved", "rejected", "withdrawn", "retracted", "resolved", "cancelled")
"""The history keeps every entry of these kinds, and the latest one of each other kind."""


def add_history(
    record: Record,
    at: Stamp,
    kind: str,
    message: str,
    execution_id: str | None = None,
    by: str | None = None,
) -> Record:
    entry = Entry(at.wall, kind, message, execution_id, by)
    history = (*record.history, entry)
    if len(history) <= _MAX_HISTORY:
        return evolve(record, history=history)
    latest = {each.kind: index for index, each in enumerate(history)}
    superseded = (
        index
        for index, each in enumerate(history)
        if _FIRST_ENTRIES_KEPT <= index < latest[each.kind] and each.kind not in _DECISIONS
    )
    if (oldest := next(superseded, None)) is None:
        return evolve(record, history=history)
    history = history[:oldest] + history[oldest + 1 :]
    return evolve(record, history=history, entries_dropped=record.entries_dropped + 1)


def finally_failed(record: Record, problem: Problem, at: Stamp) -> Record:
    """End an unpaid task's submission and its approval, and stop the calls that are under way."""
    earlier = record.ending or Ending(0, 0)
    return evolve(
        _without_live_request(record, at),
        failure=evolve(problem, is_final=True),
        submission=None,
        postponement=None,
        ending=Ending(earlier.number + 1, max(earlier.at, at.wall)),
    )


# Attempts


def for_new_attempt(record: Record, requested: Record) -> Record:
    """Start again with the requested operation, whose details may differ, and keep the past."""
    is_same_key = record.key == requested.key
    if is_same_key:
        requested = _with_kept_labels(record, _with_kept_amount(record, requested))
    unproven = {each.key: each for each in record.unproven_details}
    sent_before = unproven.pop(requested.key, record if is_same_key and record.executions else None)
    fresh = evolve(
        requested,
        executions=record.executions,
        history=record.history,
        closed_lost_sends=record.closed_lost_sends,
        other_runs=record.other_runs if is_same_key else (),
        entries_dropped=record.entries_dropped,
        submission=record.submission if is_same_key else None,
        ending=record.ending,
        earlier_details=tuple(unproven.values()),
        approval=record.approval if is_same_key else None,
        invoice=requested.invoice or record.invoice,
        repeats=record.repeats if is_same_key else None,
        corrected_from=record.corrected_from if is_same_key else rejected_payments(record),
        attended_until=0.0,
    )
    if not sent_before:
        return fresh
    # A call that was refused before its token's decimals were read must not erase the amount.
    knows_amount = requested.operation.spending.is_amount_known
    return evolve(
        fresh,
        operation=requested.operation if knows_amount else sent_before.operation,
        body=sent_before.body,  # The server may still hold the key, and refuses it another body.
        declared_unpaid=sent_before.declared_unpaid,
        dismissed=sent_before.dismissed,
        chain_watch=sent_before.chain_watch,
    )


def _with_kept_amount(record: Record, requested: Record) -> Record:
    """A new call has not read its token's decimals, without which no look-alike can be shown."""
    if requested.operation.spending.is_amount_known:
        return requested
    operation = evolve(record.operation, value=requested.operation.value)  # type: ignore[misc]
    return evolve(requested, operation=operation)


def _with_kept_labels(record: Record, requested: Record) -> Record:
    """Keep the labels that an approver is shown, and those that a retry has merely left out."""
    old, new = record.operation.value, requested.operation.value
    if labels_of(old) == labels_of(new) or (labels_of(new) and not record.approval):
        return requested
    value = evolve(new, payee=old.payee, memo=old.memo, labels_by_model=old.labels_by_model)
    return evolve(requested, operation=evolve(requested.operation, value=value))  # type: ignore[misc]


def attempt_began(
    record: Record, requested: Record, wallet: str | None, fingerprint: str
) -> Record:
    record = for_new_attempt(record, requested)
    return evolve(record, wallet=wallet, key_fingerprints=(fingerprint,))


def reported_unknown(record: Record) -> Record:
    """A caller was told ``Unknown``, and may now try to pay the same debt under another id."""
    return evolve(record, attended_until=0.0) if record.attended_until else record


def attempt_failed(record: Record, requested: Record, problem: Problem, at: Stamp) -> Record:
    """An attempt ended without a send. If another caller's send is open, nothing changes."""
    if not record.is_unpaid or (record.failure == problem and record.key == requested.key):
        return record
    if record.approval and record.approval.state != "approved":
        return record  # Being held or rejected is the reason that the task has not been paid.
    is_tied_to_details = record.declared_unpaid or record.dismissed or record.approval
    if record.key != requested.key and (is_tied_to_details or record.submission):
        return record  # Details that were never sent must not displace a decision about others.
    record = evolve(
        for_new_attempt(record, requested),
        failure=problem,
        wallet=record.wallet,
        key_fingerprints=record.key_fingerprints,
    )
    return add_history(record, at, "failed", problem.message, problem.execution_id)


def dry_run_executed(
    record: Record, requested: Record, snapshot: ExecutionSnapshot, fingerprint: str, at: Stamp
) -> Record:
    """A server that does not know ``simulate`` took a dry run for a send."""
    if record.execution(snapshot.id):
        return record
    if record.is_unpaid:
        record = attempt_began(record, requested, None, fingerprint)
    record = evolve(record, executions=(*record.executions, Execution(snapshot, at)))
    return add_history(record, at, "answered", "KeeperHub executed the simulation.", snapshot.id)


def key_confirmed(record: Record, wallet: str | None, fingerprint: str) -> Record:
    """An API key was shown to pay from ``wallet``."""
    if record.wallet != wallet or fingerprint in record.key_fingerprints:
        return record
    return evolve(record, key_fingerprints=(*record.key_fingerprints, fingerprint))


def outside_runs_found(
    record: Record,
    requested: Record,
    run_ids: tuple[str, ...],
    wallet: str | None,
    fingerprint: str,
    at: Stamp,
) -> Record:
    """Runs that no task owns may have paid the requested operation, so the task is unresolved."""
    is_same_key = record.key == requested.key
    if record.payment or record.sends or record.unsettled or record.outside_runs == run_ids:
        return record
    if not is_same_key and (record.approval or record.outside_runs):
        return record  # Details that were never sent must not displace a decision about others.
    if not record.outside_runs:
        failure = (is_same_key and record.failure) or _NEVER_SENT
        record = evolve(attempt_began(record, requested, wallet, fingerprint), failure=failure)
    message = f"It may have been paid outside this journal, by execution {', '.join(run_ids[:5])}."
    return add_history(evolve(record, outside_runs=run_ids), at, "outside", message)


def outside_runs_ruled_out(record: Record, run_ids: tuple[str, ...], at: Stamp) -> Record:
    """Each of these runs has failed, has been accepted, or has turned out to be another payment."""
    if not record.outside_runs or record.outside_runs != run_ids:
        return record
    message = "No outside run can have paid it."
    return add_history(evolve(record, outside_runs=()), at, "released", message)


# Sends


def with_open_sends(record: Record, still_open: tuple[Send, ...]) -> Record:
    """Close every other send. One that named no execution is kept, since it may have left a run.

    Only the latest are kept. The run of a forgotten send counts as an outside run, which can hold
    a payment but never allow one.
    """
    closed = tuple(send for send in record.lost_sends if send not in still_open)
    return evolve(record, sends=still_open, closed_lost_sends=closed[-_MAX_CLOSED_SENDS:])


def send_began(record: Record, send: Send) -> Record:
    position = record.position
    # A caller that was killed never reports that its request ended, so its time-out is used.
    earlier = tuple(
        evolve(other, ended=position)
        if other.ended is None and least_age(other.at, send.at) > other.timeout
        else other
        for other in record.sends
    )
    record = _with_fewer_sends(evolve(record, sends=(*earlier, evolve(send, began=position))))
    kind = "resent" if earlier else "sent"
    return add_history(record, send.at, kind, f"Sending {record.operation.value}.")


def send_closed(record: Record, send_id: str, problem: Problem, at: Stamp) -> Record:
    """The request never left, or was refused. That closes this send and no other."""
    if not record.send(send_id):
        return record
    others = tuple(send for send in record.sends if send.id != send_id)
    return add_history(
        evolve(record, sends=others, failure=problem), at, "refused", problem.message
    )


def send_unanswered(record: Record, send_id: str, problem: Problem, at: Stamp) -> Record:
    """The request is over and proved nothing, so the send stays open."""
    send = record.send(send_id)
    if not send or send.ended is not None:
        return record
    record = _with_fewer_sends(_request_ended(record, send_id, at))
    return add_history(record, at, "unanswered", problem.message)


def _with_fewer_sends(record: Record) -> Record:
    """Once many sends are open, keep the second and third as one that lasted as long as both.

    Whatever either may have done, the long one may have done too, so no rule becomes less careful.
    """
    if len(record.sends) <= _MAX_OPEN_SENDS:
        return record
    first, second, third, *rest = record.sends
    timeout = max(second.timeout, greatest_age(second.at, third.at) + third.timeout)
    if not (second.ended and third.ended) or second.execution_id or third.execution_id:
        return record
    if not math.isfinite(timeout):
        return record
    # It takes no send's id, since a late refusal of one of its requests must not close it.
    ended = max(second.ended, third.ended)
    merged = evolve(second, id=f"after {first.id}", timeout=timeout, ended=ended, lasted=None)
    return evolve(record, sends=(first, merged, *rest))


def send_answered(record: Record, send_id: str, snapshot: ExecutionSnapshot, at: Stamp) -> Record:
    """The reply to a send named an execution."""
    known, send = record.execution(snapshot.id), record.send(send_id)
    if known and (not send or send.execution_id):
        return record
    record = _request_ended(record, send_id, at, snapshot.id)
    record = add_history(record, at, "answered", f"It is {snapshot.status}.", snapshot.id)
    if not known:
        return evolve(record, executions=(*record.executions, Execution(snapshot, at)))
    return _close_sends_of(record, snapshot.id, known.failure) if known.failure else record


def key_was_locked(record: Record, send_id: str, problem: Problem, at: Stamp) -> Record:
    """The server answered 409 "in progress". If no other send is open, the lock is not ours."""
    if not record.send(send_id):
        return record
    record = evolve(record, key_used_elsewhere=record.key_used_elsewhere or len(record.sends) == 1)
    return send_unanswered(record, send_id, problem, at)


def resends_blocked(record: Record, send_id: str, problem: Problem, at: Stamp) -> Record:
    """Another client holds the key for another body, and nobody knows when that key expires."""
    if record.resend_blocker or not record.send(send_id):
        return record
    record = evolve(_request_ended(record, send_id, at), resend_blocker=problem)
    return add_history(record, at, "blocked", problem.message)


def key_answered(record: Record, key: str, snapshot: ExecutionSnapshot, at: Stamp) -> Record:
    """KeeperHub named the execution that completed under this idempotency key."""
    is_in_doubt = record.sends or record.outside_runs
    if record.key != key or not is_in_doubt or record.execution(snapshot.id):
        return record
    record = evolve(record, executions=(*record.executions, Execution(snapshot, at)))
    return add_history(record, at, "answered", "It completed under the task's key.", snapshot.id)


def _request_ended(
    record: Record, send_id: str, at: Stamp, execution_id: str | None = None
) -> Record:
    def end(send: Send) -> Send:
        seconds = max(at.wall - send.at.wall, at.monotonic - send.at.monotonic)
        lasted = None if execution_id else seconds
        # The position is just after the entry that will report it.
        return evolve(send, ended=record.position + 1, execution_id=execution_id, lasted=lasted)

    sends = tuple(end(send) if send.id == send_id else send for send in record.sends)
    return evolve(record, sends=sends)


def _close_sends_of(record: Record, execution_id: str, failure: Problem) -> Record:
    """Close the sends that a failed execution answered, and those that ended before they began.

    If one of those earlier sends had paid, the server would have replayed that payment. A send that
    overlapped may have reached the server after the failure freed the key, so it stays open.
    """
    answered = [send.began for send in record.sends if send.execution_id == execution_id]
    last_began = max(answered, default=-1)
    still_open = tuple(
        send
        for send in record.sends
        if send.execution_id != execution_id and (send.ended is None or send.ended > last_began)
    )
    return evolve(with_open_sends(record, still_open), failure=failure)


# Executions


def execution_updated(
    record: Record, snapshot: ExecutionSnapshot, disputed: bool, at: Stamp
) -> Record:
    """An execution is still unsettled. What is known of it is kept if a report lacks it."""
    known = record.execution(snapshot.id)
    if not known or known.failure or record.payment:
        return record
    snapshot = evolve(
        snapshot,
        hash=snapshot.hash or known.snapshot.hash,
        link=snapshot.link or known.snapshot.link,
    )
    if snapshot.hash == known.snapshot.hash and (snapshot.nonce, snapshot.deadline) == (None, None):
        snapshot = evolve(snapshot, nonce=known.snapshot.nonce, deadline=known.snapshot.deadline)
    latest = evolve(known, snapshot=snapshot, disputed=known.disputed or disputed)
    if latest == known:
        return record
    message = f"It is {snapshot.status}" + (", and the node disagrees." if disputed else ".")
    return add_history(_replace_execution(record, latest), at, "status", message, snapshot.id)


def execution_failed(
    record: Record, snapshot: ExecutionSnapshot, problem: Problem, node_agrees: bool, at: Stamp
) -> Record:
    known = record.execution(snapshot.id)
    if not known or known.failure or record.payment or (known.disputed and not node_agrees):
        return record
    record = _replace_execution(record, evolve(known, snapshot=snapshot, failure=problem))
    record = _with_fewer_refusals(_close_sends_of(record, snapshot.id, problem))
    if (submission := record.submission) and snapshot.hash:
        record = evolve(record, submission=evolve(submission, reverts=submission.reverts + 1))
    return add_history(record, at, "failed", problem.message, snapshot.id)


def _with_fewer_refusals(record: Record) -> Record:
    """Forget the oldest executions that KeeperHub refused. The journal still knows their owner."""
    unproven = {id for details in record.unproven_details for id in details.execution_ids}
    refused = [
        each
        for each in record.executions
        if each.failure and not each.snapshot.hash and each.id not in unproven
    ]
    forgotten = refused[:-_MAX_REFUSED_EXECUTIONS]
    executions = tuple(each for each in record.executions if each not in forgotten)
    return evolve(record, executions=executions)


def failure_contradicted(record: Record, execution_id: str, at: Stamp) -> Record:
    """A recheck found that an execution, or a candidate, may have paid the task after all."""
    if record.payment:
        return record
    message = f"It was recorded as unpaid, but execution {execution_id} may have paid it."
    earlier = record.earlier_details_of(execution_id)
    if earlier and not record.is_unpaid:
        # Other details have been sent since, so all that can be done is not to repeat them.
        if record.resend_blocker:
            return record
        message = (
            f"Execution {execution_id} may have paid the task's earlier details "
            f"({earlier.operation.value}), so the open send of its new details is not repeated. "
            "If that send did not pay, declare it unpaid, and the earlier payment will count."
        )
        record = evolve(record, resend_blocker=Problem(Reason.UNPROVEN, message))
        return add_history(record, at, "blocked", message)
    if earlier:
        # Nobody has submitted or approved the earlier details.
        record = evolve(_without_live_request(record.with_details(earlier), at), submission=None)

    known = record.execution(execution_id)
    if known and known.failure:
        others = tuple(each for each in record.declared_unpaid if each != execution_id)
        record = _replace_execution(record, evolve(known, failure=None))
        record = evolve(record, declared_unpaid=others)
    elif record.dismissed and execution_id in record.dismissed.candidate_ids:
        sends = (*record.dismissed.sends, *record.sends)
        blocker = Problem(Reason.UNPROVEN, message)
        record = evolve(record, sends=sends, dismissed=None, resend_blocker=blocker)
    else:
        return record
    return add_history(record, at, "reopened", message, execution_id)


def _without_live_request(record: Record, at: Stamp) -> Record:
    """Expire the task's request or its approval. A rejection stays."""
    if not record.approval or record.approval.state == "rejected":
        return record
    expired = evolve(
        record.approval, state="waiting", expires_at=at.wall, has_ended=True, approvers=()
    )
    return evolve(record, approval=expired)


def task_paid(record: Record, payment: Payment, node_agrees: bool, at: Stamp) -> Record:
    known = record.execution(payment.snapshot.id) if payment.snapshot else None
    if record.payment or (known and known.disputed and not node_agrees):
        return record
    approved = record.approval if record.approval and record.approval.state == "approved" else None
    approved_by = ", ".join(each.name for each in approved.approvers) if approved else None
    # A slow clock must not date it before its send, which would take it out of a budget early.
    paid_at = max([at.latest, *(send.at.server or send.at.wall for send in record.sends)])
    payment = evolve(payment, at=paid_at, approved_by=approved_by)
    if known and [send.execution_id for send in record.sends] == [None]:
        record = evolve(record, sends=())  # The only send became this execution, and left no other.
    record = evolve(with_open_sends(record, ()), outside_runs=())
    record = evolve(record, payment=payment, failure=None, attended_until=0.0)
    record = evolve(record, dismissed=None, chain_watch=None, earlier_details=(), approval=None)
    record = evolve(record, submission=None, postponement=None)
    message = f"Paid, on the word of {payment.source}. {payment.remark}".strip()
    return add_history(record, at, "paid", message, known.id if known else None)


def _replace_execution(record: Record, execution: Execution) -> Record:
    executions = (execution if each.id == execution.id else each for each in record.executions)
    return evolve(record, executions=tuple(executions))
