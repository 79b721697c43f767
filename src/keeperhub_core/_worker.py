"""A worker's decisions: which task comes next, what follows an attempt, and its heartbeat.

A driver runs ``poll`` again and again, and starts ``work_on`` for each task that it names. That
takes the task through the ordinary lifecycle, so nothing here decides whether a send is safe.

Only one of a journal's workers is *active*. It holds a lease, and the others take over if it dies.
One is enough to reach KeeperHub's rate limit, and it keeps the tasks in order. No rule about money
depends on the lease: two active workers would only repeat each other's requests.
"""

import contextlib
import heapq
import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Self, TypeVar

import attrs

from ._lifecycle import outcomes
from ._lifecycle.entry_points import attend, report_outcome
from ._lifecycle.loop import run_task
from ._lifecycle.state import CallState, Mode
from ._lifecycle.validate import load_for_attempt
from ._lifecycle.verdicts import RetryBudget, Undecided
from ._limits.look_alikes import RowContext
from ._runtime.batches import CONCURRENCY, Breaker
from ._runtime.commands import Flow, Wait
from ._runtime.context import CallContext
from ._runtime.deadline import MIN_WAIT
from ._runtime.task_view import TaskView
from ._task import submissions
from ._task.record import Record, new_record
from ._task.storage import DueQuery, Lease, Stored, UseJournal
from ._task.stored_limits import decode_limits
from ._values.errors import JournalError
from ._values.outcomes import Outcome, Succeeded, Unknown
from ._values.reasons import NEEDS_FIX, STOPS_A_BATCH, Problem, Reason
from ._values.tasks import TaskConflict, WorkerStatus
from ._values.time import HOUR, MINUTE, as_datetime

HEARTBEAT = "worker"
"""The name of the fact in which the active worker says that it is running, and what stops it."""
HEARTBEAT_INTERVAL = 10.0
"""Seconds between writes of the heartbeat."""
_MISSED_BEATS = 3


@attrs.frozen
class Stop:
    """Why a worker begins no attempt on one chain, and until when."""

    reason: str
    message: str
    until: float
    times: int
    """How many stops in a row have had this reason."""


@attrs.frozen
class Heartbeat:
    at: float
    is_running: bool
    stops: Mapping[int, Stop]

    def encode(self) -> str:
        return json.dumps(attrs.asdict(self))

    @classmethod
    def decode(cls, text: str | None) -> Self | None:
        """Return None if there is no heartbeat, or if it is damaged. The next one replaces it."""
        try:
            fields = json.loads(text or "")
            stops = {int(chain): Stop(**stop) for chain, stop in fields["stops"].items()}
            return cls(float(fields["at"]), fields["is_running"], stops)
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    def status(self, now: float) -> WorkerStatus:
        return WorkerStatus(
            is_running=self.is_running and now - self.at < _MISSED_BEATS * HEARTBEAT_INTERVAL,
            seen_at=as_datetime(self.at),
            problems=tuple(dict.fromkeys(stop.message for stop in self.stops.values())),
        )


T = TypeVar("T")

# These are in seconds.
IDLE_HORIZON = 60.0
"""A worker is idle when nothing is due within this time."""
_POLL_INTERVAL = 1.0
_LEASE_SECONDS = 5.0
_JOURNAL_TIMEOUT = 30.0
_SET_ASIDE_FOR = 2 * MINUTE
"""How long a task is left alone if its record cannot be read or written."""

_STOPS_A_CHAIN = STOPS_A_BATCH - {Reason.DAILY_CAP, Reason.PAUSED}
"""The daily cap leaves tokens free to be paid, and a pause is read from the journal."""
_KEEPS_ITS_PLACE = _STOPS_A_CHAIN | {Reason.PAUSED, Reason.CLIENT_CLOSED}
_RISKS_A_SEND = (Reason.OUTAGE, Reason.INSUFFICIENT_GAS)
"""Only a send shows whether these are over, and each can leave a task for a person to settle."""
_MAY_BE_AN_OUTAGE = (
    *(Reason.UNAVAILABLE, Reason.NO_ANSWER, Reason.RATE_LIMITED),
    *(Reason.RUNS_UNREADABLE, Reason.DEADLINE),
)
"""One task alone can meet these again and again, so they do not stop its chain."""
_CAN_END = (*_MAY_BE_AN_OUTAGE, Reason.INSUFFICIENT_BALANCE, Reason.OVER_BUDGET, Reason.DAILY_CAP)
"""Each of these postpones many tasks, and ends for all of them together."""


class _Postponed:
    """The tasks that this worker has postponed, so that they can regain their order.

    Each waits for a time of its own. Once a payment shows that what stopped them is over, they are
    *recalled*: tried at once, in order of submission. One that fails then must wait out its next
    delay before it can be recalled again, so tasks that can never be paid do not block the others.
    """

    def __init__(self) -> None:
        self._waiting: defaultdict[tuple[int, str], dict[str, float]] = defaultdict(dict)
        """By chain and reason, each task's time of submission."""
        self._recalled: defaultdict[int, list[tuple[float, str]]] = defaultdict(list)
        """By chain, a heap of times of submission and task ids."""

    def add(self, task_id: str, chain_id: int, reason: str, submitted_at: float) -> None:
        self._waiting[chain_id, reason][task_id] = submitted_at

    def discard(self, task_id: str) -> None:
        for tasks in self._waiting.values():
            tasks.pop(task_id, None)

    def recall(self, chain_id: int, reasons: Iterable[str]) -> None:
        for reason in reasons:
            for task_id, submitted_at in self._waiting.pop((chain_id, reason), {}).items():
                heapq.heappush(self._recalled[chain_id], (submitted_at, task_id))

    def take_recalled(self, except_chains: Container[int]) -> tuple[str, int] | None:
        """Return the next task to try, and its chain."""
        chains = (id for id, heap in self._recalled.items() if heap and id not in except_chains)
        chain_id = min(chains, key=lambda id: self._recalled[id][0], default=None)
        return None if chain_id is None else (heapq.heappop(self._recalled[chain_id])[1], chain_id)


class Worker:
    """What one worker remembers between its calls. Its core's machines read and change it."""

    def __init__(self) -> None:
        self.is_active = False
        self.is_idle = False
        """Whether nothing is running, or due within a minute."""
        self.obstacle: Problem | None = None
        """A fault in the worker's own set-up, such as a bad API key, that stops it from paying."""
        self.breaker = Breaker()
        self._name: str | None = None
        self._running: set[str] = set()
        self._starting: str | None = None
        """The task that the next must wait for, so that they reach the send's queue in order."""
        self._set_aside: dict[str, float] = {}
        self._postponed = _Postponed()
        self._early: set[str] = set()
        """The running tasks that were recalled before their time."""
        self._stops: dict[int, Stop] = {}
        """Why no new attempt begins on each of these chains, and until when."""
        self._beat_at: float | None = None
        self._should_make_way = self._has_news = False
        self._wake: Callable[[], None] = lambda: None

    # Choosing a task

    def poll(self, context: CallContext) -> Flow[str | None]:
        """Return the id of a task to pass to ``work_on``, or wait briefly and return None."""
        now, self._wake = context.now.wall, context.turns.wake
        self._name = self._name or context.new_id()
        self._has_news = self.is_idle = False
        self._set_aside = {id: until for id, until in self._set_aside.items() if until > now}
        # A task that ends during the read may still be listed as it was before.
        busy, has_room = {*self._running, *self._set_aside}, self._has_room
        was_running = bool(self._running)
        stopped = {chain: stop for chain, stop in self._stops.items() if stop.until > now}
        query = DueQuery(before=now + IDLE_HORIZON, limit=len(busy) + 1, except_chains=(*stopped,))
        stored = yield from self._use_journal(context, query if has_room else None)

        if stored.ahead == 0 and not self.is_active:
            self._take_over(stored)
            return None
        self.is_active = stored.ahead == 0
        tasks = [each for each in stored.due if each.task_id not in busy]
        tasks = [each for each in tasks if each.state != "queued" or stored.pause is None]
        ready = next((each for each in tasks if (each.due_at or 0) <= now), None)
        is_recovery_due = ready is not None and ready.state == "unresolved"
        if self.is_active and has_room and stored.pause is None and not is_recovery_due:
            while recalled := self._postponed.take_recalled(except_chains=stopped):
                if (task_id := recalled[0]) not in busy:
                    self._early.add(task_id)
                    return self._start(task_id, sends_on=recalled[1])
        if ready and self.is_active:
            return self._start(ready.task_id, ready.chain_id if ready.state == "queued" else None)

        resumes_soon = any(stop.until < now + IDLE_HORIZON for stop in stopped.values())
        self.is_idle = has_room and not (was_running or tasks or resumes_soon)
        if not self._has_news and not context.is_draining:
            waits = [each.due_at - now for each in tasks if each.due_at and each.due_at > now]
            yield Wait(seconds=max(min([_POLL_INTERVAL, *waits]), MIN_WAIT))
        return None

    def retire(self, context: CallContext) -> Flow[None]:
        """Let another worker take over at once, and record that this one has stopped."""
        facts = self._heartbeat(context, is_running=False) if self.is_active else {}
        self.is_active = False
        yield UseJournal(task_id=None, timeout=1, write_facts=facts, lease=self._lease(0))

    @property
    def _has_room(self) -> bool:
        return self._starting is None and len(self._running) < CONCURRENCY

    def _use_journal(self, context: CallContext, query: DueQuery | None) -> Flow[Stored]:
        now = context.now.monotonic
        if self._should_make_way and not self._running:
            # Another worker's API key may be good, so this one goes to the back of the queue.
            self._should_make_way = False
            yield UseJournal(task_id=None, timeout=_JOURNAL_TIMEOUT, lease=self._lease(0))
        is_beat_due = self._beat_at is None or now - self._beat_at >= HEARTBEAT_INTERVAL
        facts = self._heartbeat(context, is_running=True) if self.is_active and is_beat_due else {}
        if facts:
            self._beat_at = now
        answer: Stored | JournalError = yield UseJournal(
            task_id=None,
            timeout=_JOURNAL_TIMEOUT,
            lease=self._lease(_LEASE_SECONDS),
            read_due=query,
            read_pause=True,
            read_facts=() if self.is_active else (HEARTBEAT,),
            write_facts=facts,
        )
        if isinstance(answer, JournalError):
            self.is_active = False
            raise answer
        return attrs.evolve(answer, ahead=answer.ahead or 0)

    def _lease(self, seconds: float) -> Lease:
        return Lease(name="worker", holder=self._name or "", seconds=seconds)

    def _heartbeat(self, context: CallContext, is_running: bool) -> dict[str, str]:
        return {HEARTBEAT: Heartbeat(context.now.wall, is_running, self._stops).encode()}

    def _take_over(self, stored: Stored) -> None:
        """Keep the last worker's caution, or one that cron starts would open sends every minute."""
        self.is_active, self._beat_at = True, None
        if last := Heartbeat.decode(stored.facts.get(HEARTBEAT)):
            stops = last.stops.items()
            self._stops |= {chain: stop for chain, stop in stops if stop.reason in _RISKS_A_SEND}

    def _start(self, task_id: str, sends_on: int | None) -> str:
        """``sends_on`` is the task's chain, if it may begin a new attempt."""
        if sends_on is not None and sends_on in self._stops:
            self.breaker.allow_one_more(sends_on)
        self._running.add(task_id)
        self._starting = task_id
        return task_id

    # Working on a task

    def work_on(self, context: CallContext, task_id: str) -> Flow[Outcome]:
        """Recover the task if it is unresolved, and pay it or give it up if it is submitted."""
        context.task_id, context.breaker = task_id, self.breaker
        try:
            return (yield from report_outcome(context, self._work_on(context, task_id)))
        except Exception:
            self._set_aside[task_id] = context.now.wall + _SET_ASIDE_FOR
            raise
        finally:
            self._running.discard(task_id)
            self._early.discard(task_id)
            self._let_next_start(task_id)

    def _work_on(self, context: CallContext, task_id: str) -> Flow[Outcome]:
        state = yield from _load(context, task_id)

        def watch() -> None:
            has_begun = state.attempt.dry_run or state.has_sent
            has_setback = context.last_problem or state.last_undecided
            if self._starting == task_id and (has_begun or has_setback):
                self._let_next_start(task_id)

        try:
            outcome = yield from _watching(_run(state), watch)
        except TaskConflict as conflict:  # It may be paid from another wallet or namespace.
            undecided = Undecided(Problem(Reason.TASK_CONFLICT, str(conflict)), "review")
            outcome = outcomes.unknown(task_id, state.record.operation, undecided)
        self._learn(state, outcome)
        self._keep_order(state, outcome)
        if not isinstance(outcome, Unknown):
            return outcome
        yield from _give_up_or_postpone(state, is_unpaid=outcome.reason == Reason.QUEUED)
        is_over = outcome.reason == Reason.QUEUED and state.record.state == "failed"
        return (yield from run_task(state)) if is_over else outcome

    def _let_next_start(self, task_id: str) -> None:
        if self._starting == task_id:
            self._starting = None
        self._has_news = True
        self._wake()

    def _learn(self, state: CallState, outcome: Outcome) -> None:
        """Stop new attempts on a chain where all would fail alike, and resume after a payment."""
        chain, now = state.record.operation.value.chain.id, state.context.now.wall
        stop = self._stops.get(chain)
        if isinstance(outcome, Succeeded):
            self.obstacle = None
            if stop:
                del self._stops[chain]
                self.breaker.reset(chain)
                self._beat_at = None
            return
        problem = _problem_of(state) or Problem(outcome.reason, outcome.message)
        is_news = state.initial.state == "queued" and not (stop and stop.until > now)
        if not is_news or problem.reason not in _STOPS_A_CHAIN:
            return
        times = stop.times if stop and stop.reason == problem.reason else 0
        if problem.reason in _RISKS_A_SEND:
            delay = submissions.growing_delay(times, first=5 * MINUTE, most=HOUR)
        elif problem.reason in NEEDS_FIX:
            self.obstacle, self._should_make_way, delay = problem, True, 2 * MINUTE
        else:
            delay = submissions.growing_delay(times, most=80)
        self._stops[chain] = Stop(problem.reason, problem.message, now + delay, times + 1)
        self._beat_at = None

    def _keep_order(self, state: CallState, outcome: Outcome) -> None:
        """Remember why a task could not go, and after a payment recall those that now may."""
        task_id, chain = state.record.task_id, state.record.operation.value.chain.id
        submission, problem, earlier = state.record.submission, _problem_of(state), state.initial
        self._postponed.discard(task_id)
        if isinstance(outcome, Succeeded):
            overcome = [earlier.failure.reason] if earlier.failure else []
            self._postponed.recall(chain, [*_MAY_BE_AN_OUTAGE, *overcome])
        elif submission and problem and problem.reason in _CAN_END and task_id not in self._early:
            self._postponed.add(task_id, chain, problem.reason, submission.at)


def _load(context: CallContext, task_id: str) -> Flow[CallState]:
    task = TaskView(context)
    yield context.notify("started", "A worker took the task.")
    if not (yield from task.load()):
        raise JournalError(f"The journal's index has task {task_id!r}, but its row is missing.")
    record = task.record
    if submission := record.submission:
        limits = (*context.client.limits, *map(decode_limits, submission.limits))
        requested = attrs.evolve(
            new_record(record.operation),
            allow_repeat=submission.allow_repeat,
            invoice=record.invoice,
        )
        row = RowContext(
            equal_rows=frozenset(submission.equal_rows),
            invoice=record.invoice,
            may_repeat_batch=submission.may_repeat_batch,
        )
        state = CallState(
            context, task, Mode.PAY, requested, limits, row=row if row.equal_rows else None
        )
        state.is_worker = True
    else:
        state = CallState(context, task, Mode.RESUME)
    if record.state == "unresolved":  # Waiting for it here would keep a place from other tasks.
        state.retries = RetryBudget(context, waits=False)
    return state


def _run(state: CallState) -> Flow[Outcome]:
    context, chain = state.context, state.requested.operation.value.chain
    if state.is_worker:
        _, state.attempt = yield from load_for_attempt(
            context, state.task, state.requested, state.own_limits, state.row
        )
    settings = context.client.verification
    if settings.require_chain and chain.id not in settings.chain_ids:
        message = f"The worker has require_chain, but its rpc_urls lacks {chain.name}."
        state.attempt.refusal = Problem(Reason.NODE_UNAVAILABLE, message)
    return (yield from attend(state))


def _problem_of(state: CallState) -> Problem | None:
    """Return why the call's attempt failed, if nothing of the task is open."""
    return (state.failure or state.attempt.refusal) if state.record.is_unpaid else None


def _give_up_or_postpone(state: CallState, is_unpaid: bool) -> Flow[None]:
    """``is_unpaid`` says that the call would be ``Failed``, if the task were not submitted."""
    seen, problem, now = state.record, _problem_of(state), state.context.stamp()
    earlier = state.initial.postponement
    has_progressed = seen.unsettled and not state.initial.unsettled
    times = earlier.times if earlier and earlier.state == seen.state and not has_progressed else 0

    def decide(record: Record, _: Stored) -> Record:
        if record.position != seen.position or state.was_ended(record):
            return record  # Someone else has changed the task, so it is looked at afresh.
        if is_unpaid and record.submission:
            if reason := submissions.reason_to_give_up(record, problem, now):
                return submissions.given_up(record, reason, now)
            if problem and problem.reason in _KEEPS_ITS_PLACE:
                return record
        not_before = problem.retry_at if problem else None
        if record.state == "held":
            not_before = submissions.expires_at(record)
        return submissions.postponed(record, times, not_before, now)

    if not (yield from state.task.commit(decide, wait_until_deadline=False)):
        yield state.context.notify("journal_failed", f"It was not postponed: {state.task.error}")


def _watching(flow: Flow[T], watch: Callable[[], None]) -> Flow[T]:
    """Run a flow, and call ``watch`` before each of its commands."""
    event = None
    with contextlib.closing(flow):
        while True:
            try:
                command = flow.send(event)
            except StopIteration as end:
                result: T = end.value
                return result
            watch()
            event = yield command
