"""How a task's record changes when a person, or evidence other than its key, settles it."""

from collections.abc import Collection
from typing import TypeVar

import attrs
from attrs import evolve

from .._values.executions import ExecutionSnapshot, Payment
from .._values.reasons import Problem, Reason
from .._values.time import Stamp
from .events import add_history, key_confirmed, task_paid, with_open_sends
from .record import ChainWatch, DismissedSends, EarlierDetails, Execution, Record

_Details = TypeVar("_Details", Record, EarlierDetails)

_DECLARED_UNPAID = Problem(
    Reason.DECLARED_UNPAID, "A person declared it unpaid.", vouched_by="person"
)


@attrs.frozen
class Decider:
    """Who made a decision and why, for the task's history."""

    note: str
    by: str | None = None


@attrs.frozen
class UnpaidDeclaration:
    ruled_out: tuple[str, ...]
    """The executions that the person named as not being this task's payment."""
    waits_skipped: tuple[str, ...]
    """The executions that the person chose not to wait for."""
    unproven_candidates: tuple[str, ...]
    """The candidates that showed no payment, but have not failed for certain."""
    chain_watch: ChainWatch | None = None


def declared_paid(
    record: Record, decider: Decider, fingerprint: str, at: Stamp, shown: Payment | None = None
) -> Record:
    """``shown`` is the transaction that the person named, even after an earlier declaration."""
    earlier = record.payment
    if earlier and (not shown or earlier.vouched_by != "person" or record.claimed_hash):
        return record
    record = add_history(record, at, "resolved", f"Declared paid: {decider.note}", by=decider.by)
    if shown and shown.snapshot:
        record = evolve(record, claimed_hash=shown.snapshot.hash)
    if earlier and shown:
        return evolve(record, payment=evolve(shown, at=earlier.at, approved_by=earlier.approved_by))
    snapshot = record.unsettled[-1].snapshot if record.unsettled else None
    record = task_paid(record, shown or Payment("person", snapshot), True, at)
    return key_confirmed(record, record.wallet, fingerprint)


def attached(
    record: Record,
    snapshot: ExecutionSnapshot,
    send_ids: Collection[str],
    decider: Decider,
    fingerprint: str,
    at: Stamp,
) -> Record:
    """Give the task an execution, as the answer to the sends in ``send_ids``."""
    sends = tuple(
        evolve(send, execution_id=send.execution_id or snapshot.id) if send.id in send_ids else send
        for send in record.sends
    )
    record = evolve(
        record,
        sends=sends,
        executions=(*record.executions, Execution(snapshot, at)),
        payment=record.payment and evolve(record.payment, snapshot=snapshot),
    )
    # If the task has no wallet to compare, it accepts the API key that could read its execution.
    record = key_confirmed(record, None, fingerprint)
    return add_history(record, at, "resolved", f"Attached: {decider.note}", snapshot.id, decider.by)


def declared_unpaid(
    record: Record, declaration: UnpaidDeclaration, decider: Decider, at: Stamp
) -> Record:
    """Close everything that is open, and keep what must be rechecked before a new send."""
    ruled_out = declaration.ruled_out
    is_unsent = not (record.sends or record.unsettled)
    is_held = is_unsent and record.approval and record.approval.state != "approved"
    failure = record.failure if is_held else _DECLARED_UNPAID
    record = _closed(record, _DECLARED_UNPAID, declaration.unproven_candidates, ruled_out)
    record = evolve(
        record,
        failure=failure,
        outside_runs=(),
        other_runs=_without((*record.other_runs, *ruled_out), ()),
        chain_watch=declaration.chain_watch or record.chain_watch,
        earlier_details=tuple(_rule_out(each, ruled_out) for each in record.earlier_details),
    )
    record = _rule_out(record, ruled_out)
    message = f"Declared unpaid: {decider.note}"
    if ruled_out:
        message += f" (Ruled out: {', '.join(ruled_out)}.)"
    if declaration.waits_skipped:
        message += f" (Skipped the wait for: {', '.join(declaration.waits_skipped)}.)"
    return add_history(record, at, "resolved", message, by=decider.by)


def found_paid(record: Record, payment: Payment, at: Stamp) -> Record:
    """The task takes the only run or transaction that is its payment."""
    snapshot = payment.snapshot
    assert snapshot
    if snapshot.id and not record.execution(snapshot.id):
        record = evolve(record, executions=(*record.executions, Execution(snapshot, at)))
    message = f"Transaction {snapshot.hash} is this payment, and no other task can claim it."
    record = add_history(record, at, "found", message, snapshot.id or None)
    return task_paid(evolve(record, claimed_hash=snapshot.hash), payment, True, at)


def found_unpaid(
    record: Record,
    problem: Problem,
    candidate_ids: tuple[str, ...],
    chain_watch: ChainWatch | None,
    at: Stamp,
) -> Record:
    """Nothing that is open has paid, or still can."""
    record = _closed(record, problem, candidate_ids)
    record = evolve(record, chain_watch=chain_watch or record.chain_watch)
    return add_history(record, at, "closed", problem.message)


def _closed(
    record: Record, problem: Problem, candidate_ids: tuple[str, ...], also: Collection[str] = ()
) -> Record:
    """Fail everything that is open, and ``also`` these executions. Keep what must be rechecked."""
    executions = tuple(
        evolve(each, failure=evolve(problem, execution_id=each.id))
        if not each.failure or each.id in also
        else each
        for each in record.executions
    )
    earlier = record.dismissed or DismissedSends((), ())
    # Only a candidate can reopen a send, so one that had none need not be kept.
    sends = (*earlier.sends, *(record.sends if candidate_ids else ()))
    candidate_ids = _without((*earlier.candidate_ids, *candidate_ids), ())
    dismissed = DismissedSends(sends, candidate_ids)
    return evolve(
        with_open_sends(record, ()),
        executions=executions,
        failure=problem,
        declared_unpaid=(*record.declared_unpaid, *(each.id for each in record.unsettled)),
        dismissed=dismissed if candidate_ids else None,
    )


def _rule_out(details: _Details, ruled_out: tuple[str, ...]) -> _Details:
    """Take executions off the lists of those that are rechecked. The rest is a person's word."""
    dismissed = details.dismissed
    if dismissed:
        candidate_ids = _without(dismissed.candidate_ids, ruled_out)
        dismissed = evolve(dismissed, candidate_ids=candidate_ids) if candidate_ids else None
    own_ids = _without(details.declared_unpaid, ruled_out)
    watch = details.chain_watch and evolve(details.chain_watch, required=False)
    return evolve(details, declared_unpaid=own_ids, dismissed=dismissed, chain_watch=watch)


def _without(ids: tuple[str, ...], excluded: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for each in dict.fromkeys(ids) if each not in excluded)
