"""The events that make, decide and withdraw a task's request for approval.

    (none) --requested--> waiting --approved--> approved --the task is paid--> (none)

A person can reject the task in any of those states, and can withdraw either decision. Every person
who approves is recorded, and the request waits until there are enough of them. A rejection or a
withdrawal cancels all of their approvals. The request is part of the task's record, so a decision
and a send are writes to the same row: exactly one of them wins a race.

A rejection can end in two ways. ``withdrawn`` lifts everyone's. ``rejection_withdrawn`` lifts only
one person's own, so the task stays rejected while anyone else's stands.

Other details correct a rejected task. They always make a new request, which shows the rejection,
and the rejected details stay rejected.
"""

import hashlib
import json
import unicodedata
from collections.abc import Iterable

from attrs import evolve

from .._values.approvals import ApprovalRefused, ApprovalRequest, GivenApproval
from .._values.operations import known_spending
from .._values.reasons import Problem, Reason
from .._values.text import counted
from .._values.time import HOUR, Stamp, as_datetime
from .events import add_history, finally_failed, for_new_attempt
from .record import Approval, Approver, Record, Rejection

DEFAULT_LIFETIME = 72 * HOUR

_AWAITING = Problem(
    Reason.AWAITING_APPROVAL, "It is held until a person approves it, and nothing was sent."
)
_REJECTED = Problem(
    Reason.NOT_APPROVED, "A person rejected it.", vouched_by="person", is_final=True
)
_APPROVED = Problem(Reason.NOT_SENT, "A person approved it, and it has not been sent yet.")
_NO_LONGER_HELD = Problem(Reason.NOT_SENT, "Its hold was lifted, and it has not been sent yet.")
_LIFTED = Problem(Reason.NOT_SENT, "A person lifted its rejection, and it has not been sent.")


def fingerprint(record: Record) -> str:
    """Return a hash of the task id and the idempotency key, which covers every other detail."""
    parts = [record.task_id, record.operation.kind, record.key]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def public_request(record: Record) -> ApprovalRequest | None:
    if not (approval := record.approval):
        return None
    return ApprovalRequest(
        task_id=record.task_id,
        operation=record.operation.value,
        fingerprint=fingerprint(record),
        state=approval.state,
        reasons=approval.reasons,
        requested_at=as_datetime(approval.requested_at),
        expires_at=None if approval.state == "rejected" else as_datetime(approval.expires_at),
        paid_before=approval.paid_before,
        budgets=approval.budgets,
        repeats_task_id=record.repeats,
        decided_by=approval.decided_by,
        note=approval.note,
        approvals=tuple(
            GivenApproval(by=each.name, at=as_datetime(each.at), note=each.note)
            for each in approval.approvers
        ),
        approvals_needed=approval.needed,
        rejected_by=_rejecters(record),
        excluded_approvers=approval.excluded,
        spending=known_spending(record.operation.spending),
    )


def rejection_of(record: Record, operation: Record) -> Problem | None:
    """Return the outcome for these details, if a person has rejected them."""
    if not (approval := record.approval):
        return None
    if record.key == operation.key:
        return record.failure if approval.state == "rejected" else None
    earlier = (each for each in approval.rejections if each.key == operation.key)
    return next((evolve(_REJECTED, detail=each.description) for each in earlier), None)


def requested(
    record: Record, operation: Record, approval: Approval, at: Stamp, repeats: str | None = None
) -> Record:
    """Hold the operation, in place of any earlier request or approval for the task.

    If it ``repeats`` another task, the first of the approval's reasons describes that one.
    """
    failure, approval = _AWAITING, in_place_of(record, approval)
    if repeats:
        message = f"{approval.reasons[0]} So nothing was sent, and a person must decide."
        failure = Problem(Reason.DUPLICATE, message, related_task_id=repeats)
    record = evolve(
        for_new_attempt(record, operation),
        wallet=record.wallet,
        key_fingerprints=record.key_fingerprints,
        approval=approval,
        failure=failure,
        repeats=repeats,
    )
    message = f"Held for approval: {record.operation.value}. {' '.join(approval.reasons)}"
    return add_history(record, at, "held", message)


def in_place_of(record: Record, approval: Approval) -> Approval:
    """Make a new request as hard to pass as the task's last one, and show its rejections.

    If a person asks for the new one, they take the place of whoever asked before. Otherwise two
    colleagues who had each asked once could never pay the task.
    """
    if not (earlier := record.approval):
        return approval
    rejections = earlier.rejections
    if earlier.state == "rejected":
        note = f", with the note {earlier.note!r}" if earlier.note else ""
        description = f"{earlier.decided_by} rejected this task as {record.operation.value}{note}."
        rejections += (Rejection(record.key, description),)
    reasons = (*approval.reasons, *(each.description for each in rejections))
    return evolve(
        approval,
        reasons=tuple(dict.fromkeys(reasons)),
        needed=max(approval.needed, earlier.needed),
        excluded=approval.excluded or earlier.excluded,
        rejections=rejections,
        only_repeat=approval.only_repeat and not rejections,
    )


def tightened(record: Record, at: Stamp, needed: int = 1, excluded: Iterable[str] = ()) -> Record:
    """Make an unsent task's request need at least ``needed`` people, and none of ``excluded``.

    The other approvals stand. If they are now too few, the request waits again.
    """
    if not (record.is_unpaid and (before := record.approval)):
        return record
    names = tuple(dict.fromkeys((*before.excluded, *excluded)))
    approval = evolve(
        before,
        needed=max(needed, before.needed),
        excluded=names,
        approvers=tuple(each for each in before.approvers if not _is_among(each.name, names)),
        only_repeat=before.only_repeat and not names,
    )
    if approval == before:
        return record
    if approval.state != "approved" or len(approval.approvers) >= approval.needed:
        return evolve(record, approval=approval)
    approval = evolve(approval, state="waiting", decided_by=None, note=None)
    message = f"Held again: it needs {counted(approval.needed, 'approval')}."
    return add_history(evolve(record, approval=approval, failure=_AWAITING), at, "held", message)


def no_longer_a_repeat(record: Record, operation: Record, at: Stamp) -> Record:
    """Drop a request that only a look-alike caused, if the repeat is meant or details change."""
    approval = record.approval
    if not (record.is_unpaid and approval and approval.only_repeat and approval.state == "waiting"):
        return record
    if record.key != operation.key:
        why = "it has been given other details"
    elif operation.allow_repeat:
        why = "the caller means the repeat"
    else:
        return record
    record = evolve(record, approval=None, repeats=None, failure=_NO_LONGER_HELD)
    return add_history(record, at, "withdrawn", f"The request was withdrawn, since {why}.")


def approved(
    record: Record,
    given_fingerprint: str,
    by: str,
    note: str | None,
    at: Stamp,
    lift_rejection: bool = False,
) -> Record:
    """Record one person's approval. The one that makes them enough starts its lifetime."""
    approval = _unsent(record).approval
    if not approval:
        raise _refusal(record, "it has no request for approval.")
    _check_fingerprint(record, given_fingerprint)
    if approval.state == "rejected" and not lift_rejection:
        raise _refusal(
            record,
            f"it has been rejected by {approval.decided_by}. To overrule that, withdraw the "
            "rejection first.",
        )
    if approval.state != "rejected" and approval.is_expired(at):
        raise _refusal(record, "its request has expired. Run it again to make a new one.")
    if _is_among(by, approval.excluded):
        raise _refusal(record, f"{by} asked for this payment, so someone else must approve it.")
    if _is_among(by, (each.name for each in approval.approvers)):
        return record
    if approval.state == "rejected":
        approval = _waiting_again(approval, at)
        record = evolve(record, failure=_AWAITING)
    approver = Approver(by, at.wall, note, not record.operation.spending.is_amount_known)
    approval = evolve(approval, approvers=(*approval.approvers, approver))
    if approval.state != "approved" and len(approval.approvers) >= approval.needed:
        expires_at = at.wall + approval.lifetime
        approval = evolve(
            approval, state="approved", expires_at=expires_at, decided_by=by, note=note
        )
        record = evolve(record, failure=_APPROVED)
    record = evolve(record, approval=approval)
    return add_history(record, at, "approved", _entry("Approved", by, note), by=by)


def rejected(
    record: Record, by: str, note: str | None, at: Stamp, given_fingerprint: str | None = None
) -> Record:
    """A failed task can be rejected even if it was never held. Each person's reason is kept."""
    approval = _unsent(record).approval or Approval("", "waiting", (), at.wall, 0, DEFAULT_LIFETIME)
    if given_fingerprint is not None:
        _check_fingerprint(record, given_fingerprint)
    if approval.state == "rejected":
        if _is_among(by, _rejecters(record)):
            return record
    else:
        approval = evolve(approval, state="rejected", decided_by=by, note=note, approvers=())
        if record.submission:  # Its limits still apply if the rejection is overruled.
            limits = dict.fromkeys((*approval.limits, *record.submission.limits))
            approval = evolve(approval, limits=tuple(limits))
        problem = evolve(_REJECTED, detail=note)
        record = evolve(record, approval=approval, failure=problem)
        if record.submission:
            record = finally_failed(record, problem, at)
    return add_history(record, at, "rejected", _entry("Rejected", by, note), by=by)


def withdrawn(record: Record, by: str, note: str | None, at: Stamp) -> Record:
    """Take a decision back. The task then waits for a new one, unless it was only rejected."""
    approval = _unsent(record).approval
    if not approval or (approval.state == "waiting" and not approval.approvers):
        raise _refusal(record, "it has no approval or rejection to withdraw.")
    if approval.state == "rejected":
        approval, record = evolve(approval, rejections=()), evolve(record, corrected_from=())
    return _undecided(record, approval, by, note, at)


def rejection_withdrawn(
    record: Record, given_fingerprint: str, by: str, note: str | None, at: Stamp
) -> Record:
    """Take back one person's own rejection. Other people's stand, as do those of other details."""
    approval, rejecters = _unsent(record).approval, _rejecters(record)
    _check_fingerprint(record, given_fingerprint)
    if not (approval and _is_among(by, rejecters)):
        raise _refusal(record, f"{by} has no rejection of it to withdraw.")
    others = [name for name in rejecters if person_key(name) != person_key(by)]
    if not others:
        return _undecided(record, approval, by, note, at)
    if approval.decided_by != others[0]:  # The note was that of the person who withdraws.
        approval = evolve(approval, decided_by=others[0], note=None)
        record = evolve(record, approval=approval, failure=_REJECTED)
    return add_history(record, at, "retracted", _entry("Own rejection withdrawn", by, note), by=by)


def _rejecters(record: Record) -> tuple[str, ...]:
    """Return the people whose rejections stand, earliest first. The history keeps all decisions."""
    if not (record.approval and record.approval.state == "rejected"):
        return ()
    names: dict[str, str] = {}
    for entry in record.history:
        if entry.kind in ("held", "approved", "withdrawn"):
            names.clear()
        elif entry.by and entry.kind == "rejected":
            names.setdefault(person_key(entry.by), entry.by)
        elif entry.by and entry.kind == "retracted":
            names.pop(person_key(entry.by), None)
    if first := record.approval.decided_by:  # Earlier releases put no names in the history.
        names = {person_key(first): first} | names
    return tuple(names.values())


def _undecided(record: Record, approval: Approval, by: str, note: str | None, at: Stamp) -> Record:
    is_rejected = approval.state == "rejected"
    action = "Rejection lifted" if is_rejected else "Approval withdrawn"
    if approval.reasons or not is_rejected:
        record = evolve(record, approval=_waiting_again(approval, at), failure=_AWAITING)
    else:
        record = evolve(record, approval=None, failure=_LIFTED)
    return add_history(record, at, "withdrawn", _entry(action, by, note), by=by)


def _waiting_again(approval: Approval, at: Stamp) -> Approval:
    renewed = evolve(approval, expires_at=at.wall + approval.lifetime, has_ended=False)
    return evolve(renewed, state="waiting", decided_by=None, note=None, approvers=())


def _is_among(name: str, names: Iterable[str]) -> bool:
    return person_key(name) in map(person_key, names)


def person_key(name: str) -> str:
    """Names that differ only in case, spacing or Unicode form belong to one person."""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())
    return "".join(char for char in folded if char.isprintable() and not char.isspace())


def _unsent(record: Record) -> Record:
    if record.state == "paid":
        raise _refusal(record, "it has already been sent, and is paid.")
    if record.state == "unresolved":
        raise _refusal(record, "it has already been sent, and the money may have moved.")
    return record


def _check_fingerprint(record: Record, given: str) -> None:
    if given != fingerprint(record):
        raise _refusal(record, "that is not the fingerprint of its request; look at it again.")


def _refusal(record: Record, why: str) -> ApprovalRefused:
    return ApprovalRefused(f"Task {record.task_id!r} was left as it is: {why}")


def _entry(action: str, by: str, note: str | None) -> str:
    return f"{action} by {by}: {note}" if note else f"{action} by {by}."
