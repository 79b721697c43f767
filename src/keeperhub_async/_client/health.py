"""Finds what in a journal needs a person.

It reads indexes, so its cost follows the problems. Only a check of balances reads the whole queue.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import attrs

from keeperhub_core import Balance, LookupFailed, Reason, Task, TaskState, Transfer
from keeperhub_core._shared import HAS_OTHER_PROGRAMS, TaskQuery, counted
from keeperhub_core.machine import DueQuery, KeySearch, UseJournal

from .controls import TIMEOUT

if TYPE_CHECKING:
    from .journal_client import JournalClient, UnreadableTask

ProblemKind: TypeAlias = Literal[
    "unknown",
    "outside_payment",
    "never_arrived",
    "waiting_approval",
    "expired_approval",
    "stalled_queue",
    "low_funds",
    "unknown_funds",
    "unreadable",
]

ReadBalances: TypeAlias = Callable[[], Iterable[Balance]]

BACKLOG_STATES: tuple[TaskState, ...] = ("queued", "held", "unresolved")

_MESSAGES: dict[ProblemKind, str] = {
    "unknown": "Unknown for over an hour. The money may have moved.",
    "outside_payment": "The wallet made payments that no task of this journal owns.",
    "never_arrived": "A send never arrived, and the task is not yet paid or cancelled.",
    "waiting_approval": "Waiting for approval.",
    "expired_approval": "The approval, or the request for it, has expired unpaid.",
    "stalled_queue": "The queue has paid nothing for five minutes.",
    "low_funds": "The wallet lacks the funds to pay these.",
    "unknown_funds": "The wallet's balance could not be read, so it may not cover the queue.",
    "unreadable": "The task's record cannot be read, so nothing is sent for it.",
}
_LONG_UNKNOWN = timedelta(hours=1)
_RECENT_FAILURE = timedelta(days=1)
"""For this long, a task that failed for lack of funds is reported although it is not queued."""
_STALL = timedelta(minutes=5)
_FRONT_OF_QUEUE = 100
_WAITS_BY_DESIGN = (
    *(Reason.OVER_BUDGET, Reason.DAILY_CAP),
    *(Reason.INSUFFICIENT_BALANCE, Reason.INSUFFICIENT_GAS),
)


@attrs.frozen(kw_only=True)
class HealthProblem:
    """One kind of thing that needs a person, and the tasks that it concerns."""

    kind: ProblemKind
    message: str
    task_ids: tuple[str, ...]
    """For ``stalled_queue``, these are only the first 100 in the queue."""
    execution_ids: tuple[str, ...] = ()
    """For ``outside_payment``, the runs that nobody has accepted."""


@attrs.frozen(kw_only=True)
class Health:
    """What ``JournalClient.health`` found."""

    problems: tuple[HealthProblem, ...]
    backlog: Mapping[TaskState, int]
    """How many tasks are queued, held and unresolved."""

    @property
    def is_healthy(self) -> bool:
        return not self.problems

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types."""
        problems = [
            attrs.asdict(each)
            | {"task_ids": [*each.task_ids], "execution_ids": [*each.execution_ids]}
            for each in self.problems
        ]
        return {"is_healthy": self.is_healthy, "backlog": dict(self.backlog), "problems": problems}


def read_backlog(journal: "JournalClient") -> dict[TaskState, int]:
    def count(state: TaskState) -> int:
        query = TaskQuery(state=state)
        return journal.journal.count(journal.scope, query, timeout=TIMEOUT).get(state, 0)

    return {state: count(state) for state in BACKLOG_STATES}


def read_health(journal: "JournalClient", read_balances: ReadBalances | None = None) -> Health:
    now = datetime.fromtimestamp(time.time(), UTC)
    found: dict[str, list[str]] = {kind: [] for kind in _MESSAGES}
    stored = journal._transact(
        UseJournal(
            task_id=None,
            timeout=TIMEOUT,
            searches=(KeySearch(column="concern", keys=(*found,)),),
            read_due=DueQuery(before=math.inf, limit=_FRONT_OF_QUEUE),
            read_facts=(HAS_OTHER_PROGRAMS,),
        )
    )
    for summary in stored.found or ():
        is_old = summary.state == "failed" and summary.at < (now - _RECENT_FAILURE).timestamp()
        if not (summary.concern == "low_funds" and is_old):
            found[summary.concern].append(summary.task_id)

    unreadable: list[UnreadableTask] = []
    for state in ("unresolved", "held"):
        for task in journal.tasks(state, on_unreadable=unreadable.append):
            if kind := _problem_of(task, now):
                found[kind].append(task.task_id)

    backlog, messages = read_backlog(journal), dict(_MESSAGES)
    just_paid = TaskQuery(state="paid", since=(now - _STALL).timestamp())
    if not journal.journal.search(journal.scope, just_paid, limit=1, timeout=TIMEOUT):
        front, damaged = journal.to_settle(
            each.task_id for each in stored.due if each.state == "queued"
        )
        unreadable += damaged
        queued = filter(None, map(journal.show, front))
        found["stalled_queue"] = [task.task_id for task in queued if _is_overdue(task, now)]
        waiting = f"It has {counted(backlog['queued'], 'task')}."
        messages["stalled_queue"] += " ".join(["", waiting, *_causes_of_stall(journal)])

    if read_balances and backlog["queued"]:
        queue = journal.tasks("queued", on_unreadable=unreadable.append)
        try:
            for kind, task_id in _not_covered(queue, read_balances(), now):
                found[kind].append(task_id)
        except LookupFailed as error:
            found["unknown_funds"] = [each.task_id for each in stored.due if each.state == "queued"]
            messages["unknown_funds"] += f" {error}"

    found["unreadable"] = [task.task_id for task in unreadable]

    runs: Mapping[str, Sequence[str]] = {}
    if not stored.facts.get(HAS_OTHER_PROGRAMS):
        runs = {"outside_payment": [run.execution_id for run in journal.outside_runs()]}
    problems = (
        HealthProblem(
            kind=kind,
            message=message,
            task_ids=tuple(dict.fromkeys(found[kind])),
            execution_ids=tuple(runs.get(kind, ())),
        )
        for kind, message in messages.items()
        if found[kind] or runs.get(kind)
    )
    return Health(problems=tuple(problems), backlog=backlog)


def _problem_of(task: Task, now: datetime) -> ProblemKind | None:
    """Judge a task that is unresolved or held."""
    if task.reason == Reason.OUTSIDE_PAYMENT:
        return "outside_payment"
    if task.unresolved_since:
        return "unknown" if now - task.unresolved_since > _LONG_UNKNOWN else None
    state = task.approval and task.approval.state_at(now)
    if state == "expired":
        return "expired_approval"
    return "waiting_approval" if state == "waiting" else None


def _not_covered(
    queue: Iterable[Task], balances: Iterable[Balance], now: datetime
) -> Iterator[tuple[ProblemKind, str]]:
    """Spend the balances on the queued transfers in order, as a worker would."""
    left = {(each.chain.id, each.token): each.amount for each in balances}
    transfers = sorted(
        (task.submitted_at or now, task.task_id, (each.chain.id, each.token), each.amount)
        for task in queue
        if isinstance(each := task.operation, Transfer)
    )
    for _, task_id, token, amount in transfers:
        if token not in left:
            continue  # KeeperHub does not track this token, so only an attempt can tell.
        if (balance := left[token]) is None:
            yield "unknown_funds", task_id
        elif amount > balance:
            yield "low_funds", task_id
        else:
            left[token] = balance - amount


def _is_overdue(task: Task, now: datetime) -> bool:
    approvals = (entry.at for entry in task.history if entry.kind == "approved")
    ready_at = max([task.submitted_at or now, *approvals])
    return now - ready_at > _STALL and task.reason not in _WAITS_BY_DESIGN


def _causes_of_stall(journal: "JournalClient") -> Iterator[str]:
    worker = journal.worker_status()
    if journal.paused():
        yield "Sending is paused."
    if not worker.is_running:
        yield "No worker is running."
    yield from worker.problems
