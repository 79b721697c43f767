"""A wallet uses a task id in only one scope of a journal.

A task's *namesakes* have its id, under another namespace or base URL. KeeperHub knows nothing of
scopes. It would answer the second task with the first one's execution for 24 hours, and after that
would pay again. So once a wallet has sent a task, an attempt at its namesake is a ``TaskConflict``.
The same is true while the task is held or rejected, since its namesake would bypass that decision.

Likewise, a wallet that pays under a namespace's stored limits cannot pay in a scope that has none.
"""

from collections.abc import Iterator

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task.codec import decode
from .._task.record import Record
from .._task.storage import ExtraReads, Stored, describe_scope
from .._values.reasons import Problem, Reason
from .._values.tasks import TaskConflict
from .._wire.lookups import USER_PATH, read_wallet


def namesake_conflict(stored: Stored, wallet: str | None) -> TaskConflict | None:
    """Return the conflict for a send from this wallet. An unknown wallet may be the same one."""
    for scope, other in _used_namesakes(stored):
        if wallet is None or other.wallet in (None, wallet):
            return _conflict(scope, other)
    return None


def paid_namesake(stored: Stored, wallet: str | None) -> Problem | None:
    """Return why an open send must not be repeated, if its wallet has paid a namesake.

    A migrated journal can hold such a pair, and the key may expire by the earlier payment's time.
    """
    for scope, other in _used_namesakes(stored):
        if other.payment and (wallet is None or other.wallet in (None, wallet)):
            return Problem(Reason.TASK_CONFLICT, str(_conflict(scope, other)))
    return None


def bypassed_limits(stored: Stored, wallet: str | None) -> Problem | None:
    """Return why this wallet must not send here, if it has stored limits in another namespace."""
    for scope, document in stored.limited_scopes.items():
        if wallet is not None and decode(document).wallet == wallet:
            return Problem(
                Reason.NOT_ALLOWED,
                f"This wallet pays under the limits stored for {describe_scope(scope)}, and this "
                "namespace has none. Use that namespace, or run `keeperhub limits set` or "
                "`keeperhub limits clear` for this one.",
            )
    return None


def check_namesakes_of_key(context: CallContext, stored: Stored) -> None:
    """Raise the conflict that the API key alone shows, before any request is made."""
    for scope, other in _used_namesakes(stored):
        if context.client.key_fingerprint in other.key_fingerprints:
            raise _conflict(scope, other)


def check_namesakes_of_wallet(context: CallContext, task: TaskView) -> Flow[None]:
    """Raise the conflict behind a failed dry run: a namesake may have spent the funds."""
    if (yield from task.refresh(ExtraReads(namesakes=True))) and any(_used_namesakes(task.stored)):
        wallet = read_wallet((yield from context.request(USER_PATH)))
        if isinstance(wallet, str) and (conflict := namesake_conflict(task.stored, wallet)):
            raise conflict


def _used_namesakes(stored: Stored) -> Iterator[tuple[str, Record]]:
    for scope, document in stored.namesakes.items():
        other = decode(document)
        was_sent = not other.is_unpaid or other.executions or other.unproven_details
        if was_sent or _is_stopped_by_person(other):
            yield scope, other


def _is_stopped_by_person(record: Record) -> bool:
    """A task that names no wallet may be another organisation's, so it stops no namesake."""
    is_waiting = record.state == "held" and record.approval and record.approval.state == "waiting"
    return bool(record.wallet and (is_waiting or record.is_rejected))


def _conflict(scope: str, other: Record) -> TaskConflict:
    state = "rejected" if other.is_unpaid and other.is_rejected else other.state
    return TaskConflict(
        f"Task {other.task_id!r} is already {other.operation.value}, and it is {state}, "
        f"under {describe_scope(scope)}. To go on with it, use that base URL and namespace. Only a "
        "different payment may have a new task id.",
        earlier=other.operation.value,
        state=other.state,
        scope=scope,
    )
