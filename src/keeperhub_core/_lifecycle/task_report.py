"""Building the public ``Task`` from a stored document."""

from .._task import submissions
from .._task.approvals import public_request
from .._task.codec import decode
from .._values.operations import known_spending
from .._values.reasons import Reason
from .._values.tasks import HistoryEntry, Task
from .._values.time import as_datetime
from . import outcomes


def read_task(document: str) -> Task:
    """Return the task that a journal's document describes.

    Raises:
        JournalError: The document is corrupt, or a newer release wrote it.
    """
    record = decode(document)
    payment, operation = record.payment, record.operation
    history = tuple(
        HistoryEntry(
            at=as_datetime(entry.at),
            kind=entry.kind,
            message=entry.message,
            execution_id=entry.execution_id,
            by=entry.by,
        )
        for entry in record.history
    )
    open_snapshot = record.unsettled[-1].snapshot if record.unsettled else None
    snapshot = payment.snapshot if payment else open_snapshot
    resolutions = [entry for entry in history if entry.kind == "resolved"]
    expires_at, since = submissions.expires_at(record), record.unresolved_since
    reason = record.failure.reason if record.failure and record.is_unpaid else None
    return Task(
        operation=operation.value,
        task_id=record.task_id,
        state=record.state,
        wallet=record.wallet,
        execution_ids=tuple(execution.id for execution in record.executions),
        updated_at=history[-1].at,
        history=history,
        reason=Reason.OUTSIDE_PAYMENT if record.outside_runs else reason,
        transaction_hash=snapshot.hash if snapshot else None,
        explorer_link=snapshot.explorer_link(operation.value.chain) if snapshot else None,
        paid_at=as_datetime(payment.at) if payment else None,
        paying_account=(payment.payer or record.wallet) if payment else None,
        fee=payment.fee if payment else None,
        reverts=sum(bool(each.failure and each.snapshot.hash) for each in record.executions),
        approved_by=payment.approved_by if payment else None,
        resolved_by=resolutions[-1].by if resolutions else None,
        approval=public_request(record),
        unresolved_since=None if since is None else as_datetime(since),
        submitted_at=as_datetime(record.submission.at) if record.submission else None,
        expires_at=None if expires_at is None else as_datetime(expires_at),
        spending=known_spending(operation.spending),
        payment=outcomes.succeeded(operation, payment, paid_earlier=True) if payment else None,
    )
