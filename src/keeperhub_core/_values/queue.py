"""What a journal shows about its queue: the feed of events, and whether a worker is running."""

from datetime import datetime

import attrs

from .errors import KeeperHubError
from .json_values import JsonValue
from .reason_names import ReasonName, as_optional_reason
from .tasks import TaskState


@attrs.frozen(kw_only=True)
class TaskEvent(JsonValue):
    """A task changed its state. The journal stores the event in the same transaction."""

    id: int
    """Counts from 1 in the order of the changes. Give the last one that you read as ``after``."""
    task_id: str
    state: TaskState
    at: datetime
    final: bool
    """Whether the task is paid, or was cancelled, rejected or given up by the worker. Nothing more
    is then sent for it, unless someone asks again. For a submitted task, ``failed`` is final."""
    reason: ReasonName | None = attrs.field(default=None, converter=as_optional_reason)
    """Why a queued, held or failed task is not paid."""


@attrs.frozen(kw_only=True)
class WorkerStatus(JsonValue):
    """What the journal's workers last said."""

    is_running: bool = False
    """Whether a worker has been heard from in the last 30 seconds, and has not stopped since."""
    seen_at: datetime | None = None
    """When a worker was last heard from, if one ever was."""
    problems: tuple[str, ...] = ()
    """Why it was sending nothing on some chain, such as an outage or a bad API key."""


class CancelRefused(KeeperHubError):
    """The task was not cancelled, because it has been sent or the journal does not have it."""
