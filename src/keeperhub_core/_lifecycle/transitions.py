"""The lifecycle of one call: validate, simulate, execute, recover, verify.

A call keeps no place of its own in the lifecycle. Each turn of its loop reads the task's record,
which other callers may have changed, and that alone says what comes next:

    a payment                 Succeeded
    an unsettled execution    verify: read its status, and send nothing
    an open send              recover: repeat it while the key protects, and never simulate
    none of these             simulate and execute; or Failed, if this call's attempt is over

So the call that follows a crash is no special case, and neither is a second caller.
"""

from __future__ import annotations

import enum
from collections.abc import Callable

from attrs import evolve

from .._runtime.commands import CallService, Flow, Phase
from .._runtime.context import CallContext, OutOfTime
from .._runtime.journal import Stored
from .._runtime.pacing import Priority
from .._runtime.replies import NoReply, Reply
from .._runtime.task_view import TaskView
from .._task import record as facts
from .._task.record import Record, Send
from .._values.errors import JournalTimeout, TaskConflict
from .._values.limits import Limits, breach, spending_since
from .._values.outcomes import Outcome
from .._values.reasons import Problem, Reason
from .._values.time import DAY, MINUTE, Instant, Stamp, as_datetime, elapsed
from .._wire.execute import Accepted, Bound, Busy, Passed, execute_path, read_send
from .._wire.lookups import USER_PATH, read_wallet
from .._wire.request_errors import RequestError
from . import gate, verdicts
from .protection import clear_resend, is_young, protection_left, sync_server_clock
from .verdicts import Outlook, Paid, Undecided, Unpaid, doubt_of
from .verify import Verifier

_SIMULATION_LIFE = 5 * MINUTE
_FEW_TRIES = 3
_LOST = Problem(Reason.NO_ANSWER, "A send of this task has not been answered.")
_NEVER_LEFT = Problem(Reason.DEADLINE, "The send was held up for too long, and never left.")

Turn = Flow[Outcome | None]
"""One turn of the loop: an outcome, or None to read the record again."""


class Mode(enum.IntEnum):
    """How far a call may go."""

    READ_ONCE = enum.auto()
    WATCH = enum.auto()
    RESEND = enum.auto()
    PAY = enum.auto()


def check_same_work(record: Record, work: Record) -> None:
    if record.state != "failed" and record.key != work.key:
        raise TaskConflict(
            f"Task {record.transfer.task_id!r} is already {record.transfer}, and it is "
            f"{record.state}. A different payment needs a task id of its own.",
            earlier=record.transfer,
            state=record.state,
        )


class RetryBudget:
    """Decides whether a doubt is worth another look."""

    def __init__(self, waits: bool) -> None:
        self._waits = waits
        self._tries = 0

    def goes_on(self, doubt: Undecided) -> bool:
        if doubt.outlook is Outlook.FINAL:
            return False
        if doubt.outlook is Outlook.PENDING:
            self._tries = 0
            return self._waits
        if doubt.outlook is Outlook.GLITCH and self._waits:
            return True
        self._tries += 1
        return self._tries < _FEW_TRIES


class Lifecycle:
    def __init__(
        self,
        call: CallContext,
        book: TaskView,
        work: Record,
        reach: Mode,
        limits: tuple[Limits, ...],
    ) -> None:
        self._call = call
        self._book = book
        self._work = work
        self._reach = reach
        self._limits = limits
        self._verifier = Verifier(call)
        self._patience = RetryBudget(waits=reach > Mode.READ_ONCE)
        self._failed_before = {each.seen.id for each in book.record.executions if each.failure}
        self._history_before = len(book.record.history)
        self._rechecked: set[str] = set()
        self._simulated: tuple[Instant, Passed] | None = None
        self._approved = False
        self._sent = False
        self._may_have_paid = False
        self._refusal: Problem | None = None
        """Why this call will begin no attempt."""
        self._defeat: Problem | None = None
        """The definite failure after which this call sends nothing at all."""
        self._doubt: Undecided | None = None
        self._late = False

    def run(self) -> Flow[Outcome]:
        outcome = None
        while outcome is None:
            try:
                outcome = yield from self._turn()
            except OutOfTime:
                yield from self._run_out()
        return outcome

    def _turn(self) -> Turn:
        record = self._book.record
        if record.state != "failed":
            if self._reach >= Mode.RESEND:
                check_same_work(record, self._work)
            paid_by_hand = record.payment and not record.wallet
            if self._call.client.key_fingerprint not in record.fingerprints and not paid_by_hand:
                return (yield from self._confirm_wallet(record))
        if record.payment:
            earlier = not self._may_have_paid
            return verdicts.succeeded(record.transfer, record.payment, earlier=earlier)
        self._defeat = self._defeat or self._new_failure(record)
        if record.state == "unresolved" and self._late:
            return self._unknown(self._last_doubt(record))
        if record.unsettled:
            return (yield from self._verify(record))
        if record.sends:
            return (yield from self._recover(record))
        for execution_id in record.disowned:
            if execution_id not in self._rechecked:
                return (yield from self._recheck(execution_id, record))
        if self._reach is Mode.PAY and not (self._defeat or self._refusal):
            return (yield from self._attempt())
        return (yield from self._fail(record))

    def _new_failure(self, record: Record) -> Problem | None:
        """A definite failure of this work since the call began, whoever saw or declared it."""
        if record.key != self._work.key:
            return None
        declared = record.failure and record.failure.reason == Reason.DECLARED_UNPAID
        if declared and any(e.kind == "resolved" for e in record.history[self._history_before :]):
            return record.failure
        for execution in record.executions:
            if execution.failure and execution.seen.id not in self._failed_before:
                return execution.failure
        return None

    # Validate

    def is_ours(self) -> Flow[bool]:
        """Whether this API key pays from the task's wallet, where the task has one."""
        while (record := self._book.record).wallet:
            if self._call.client.key_fingerprint in record.fingerprints:
                break
            if (yield from self._confirm_wallet(record)) is not None:
                return False
        return True

    def _confirm_wallet(self, record: Record) -> Turn:
        """Keys are per organisation: under another one, a resend would be a new payment."""
        call, fingerprint = self._call, self._call.client.key_fingerprint
        message = "The task was begun under another API key, whose wallet cannot be matched."
        doubt = Undecided(Problem(Reason.WALLET_UNCONFIRMED, message), "review")
        if self._late or record.wallet is None:
            return self._unknown(doubt)
        wallet = read_wallet((yield from call.request(USER_PATH)))
        if isinstance(wallet, RequestError):
            problem = evolve(doubt.problem, message=f"{message} {wallet.problem.message}")
            return (yield from self._bear(evolve(doubt_of(wallet, "retry"), problem=problem)))
        if wallet is None:
            return self._unknown(doubt)
        if wallet != record.wallet:
            raise TaskConflict(
                f"Task {call.task_id!r} is already {record.transfer}, {record.state}, from the "
                f"wallet {record.wallet}; this API key pays from {wallet}. Use that wallet's key.",
                earlier=record.transfer,
                state=record.state,
            )
        yield from self._book.note(lambda latest: facts.key_confirmed(latest, wallet, fingerprint))
        return None

    # Simulate

    def _simulation_left(self, now: Instant) -> float:
        if not self._simulated or not self._call.server_clock_synced:
            return 0
        return _SIMULATION_LIFE - elapsed(self._simulated[0], now)

    def _attempt(self) -> Turn:
        call, transfer = self._call, self._work.transfer
        if problem := breach(self._limits, transfer, self._book.stored.spending, call.now.wall):
            return (yield from self._refuse(problem))
        if self._simulation_left(call.now) <= 0:
            call.release_send_turn()
            call.phase = Phase.SIMULATE
            result = yield from gate.simulate(call, self._book, self._work)
            if isinstance(result, Problem):
                if result.execution_id:
                    self._sent = self._may_have_paid = True
                return (yield from self._refuse(result))
            self._simulated, call.last_problem = (call.last_request_at, result), None
            yield from sync_server_clock(call)
            if not self._approved:
                if problem := (yield from gate.approve(call, self._limits, transfer, result)):
                    return (yield from self._refuse(problem))
                self._approved = True
        return (yield from self._execute())

    def _refuse(self, problem: Problem) -> Turn:
        book, now = self._book, self._call.stamp()
        self._refusal = problem
        saved = yield from book.decide(
            lambda record, _: facts.attempt_failed(record, self._work, problem, now), patient=False
        )
        if not saved:
            self._raise_if_unusable()
        return None

    def _raise_if_unusable(self) -> None:
        error = self._book.error
        if error and not self._sent and not isinstance(error, JournalTimeout):
            raise error

    # Execute

    def _execute(self) -> Turn:
        call, work = self._call, self._work
        call.phase = Phase.EXECUTE
        yield from call.acquire_send_turn(work.transfer.chain.id, Priority.SEND)
        yield from call.acquire_rate_slot(Priority.SEND)
        assert self._simulated
        wallet, wall = self._simulated[1].wallet, call.now.wall

        def admit(record: Record, stored: Stored) -> Record | None:
            if record.state != "failed" or self._new_failure(record):
                return None  # Another caller got here first.
            if breach(self._limits, work.transfer, stored.spending, wall):
                return None  # The next turn sees the same spending, and says why.
            return facts.attempt_began(record, work, wallet, call.client.key_fingerprint)

        since = spending_since(self._limits, wall)
        return (yield from self._send(admit, lambda _: self._simulation_left(call.now), since))

    def _send(
        self,
        admit: Callable[[Record, Stored], Record | None],
        safe_for: Callable[[Record], float],
        spending_since: float | None = None,
    ) -> Turn:
        """Write the send down, then make it. Both steps check that it is still safe."""
        call, book = self._call, self._book
        started = call.now
        send = Send(
            call.new_send_id(), call.stamp(), call.timeout(call.client.policy.request_timeout)
        )
        offered = withdrawn = False

        def begin(record: Record, stored: Stored) -> Record:
            nonlocal offered
            offered = True  # Before the next line, since an abandoned write runs in its own thread.
            if withdrawn:
                return record
            admitted = None if record.send(send.id) else admit(record, stored)
            return facts.send_began(admitted, send) if admitted else record

        if safe_for(book.record) <= 0:
            call.release_rate_slot()
            return None
        if not (yield from book.decide(begin, spending_since=spending_since)):
            withdrawn = True
            return (yield from self._not_written(send, offered))
        record = book.record
        if not record.send(send.id):
            call.release_rate_slot()
            return None

        resend = len(record.sends) > 1
        yield call.notify(
            "resending" if resend else "sending",
            "Repeating the send under the same key." if resend else f"Sending {record.transfer}.",
        )
        timeout = min(send.timeout - elapsed(started, call.now), call.time_left)
        write_within = min(timeout, safe_for(record))
        if write_within <= 0:
            call.release_rate_slot()
            yield from self._note(facts.send_closed, send, _NEVER_LEFT)
            return None
        self._sent = True
        answer = yield from call.exchange(
            CallService(
                method="POST",
                path=execute_path(record.kind),
                headers=(("Idempotency-Key", record.key),),
                body=record.body.encode(),
                timeout=timeout,
                write_within=write_within,
            )
        )
        return (yield from self._answered(send, answer))

    def _not_written(self, send: Send, in_doubt: bool) -> Turn:
        call, book, error = self._call, self._book, self._book.error
        call.release_rate_slot()
        if in_doubt:  # It may yet be committed, and only another write waits to see that.
            book.error = None  # So that it is tried even past the deadline.
            yield from self._note(facts.send_closed, send, _NEVER_LEFT)
        book.error = error
        self._raise_if_unusable()
        message = f"Nothing more was sent, since the journal could not record it: {error}"
        call.last_problem = Problem(Reason.JOURNAL_UNAVAILABLE, message)
        self._doubt = Undecided(call.last_problem, "retry")
        raise OutOfTime

    def _note(
        self, fact: Callable[[Record, str, Problem, Stamp], Record], send: Send, problem: Problem
    ) -> Flow[None]:
        now = self._call.stamp()
        return self._book.note(lambda record: fact(record, send.id, problem, now))

    def _answered(self, send: Send, answer: Reply | NoReply) -> Turn:
        call, book, result = self._call, self._book, read_send(answer)
        if isinstance(result, Accepted):
            yield from self._accepted(send, result)
            return None

        problem = call.last_problem = result.problem
        if isinstance(result, Bound):
            yield from self._note(facts.resends_blocked, send, problem)
            return None
        if isinstance(result, Busy):
            then = evolve(call.stamp(), server=result.server_time)
            yield from book.note(lambda record: facts.key_was_busy(record, send.id, problem, then))
        elif result.unsent:
            yield from self._note(facts.send_closed, send, problem)
        else:
            self._may_have_paid = True
            yield from self._note(facts.send_unanswered, send, problem)
        yield call.notify("refused" if result.unsent else "no_answer", problem.message)

        if book.record.payment or book.record.unsettled:
            return None
        if book.record.sends:
            # Whatever was said of this request, it was not said of the ones still open.
            if result.unsent:
                problem = evolve(problem, message=f"{_LOST.message} {problem.message}")
            return (yield from self._bear(doubt_of(evolve(result, problem=problem), "retry")))
        if result.retryable:
            yield from call.back_off(result.retry_after)
        else:
            self._refusal = problem
        return None

    def _accepted(self, send: Send, accepted: Accepted) -> Flow[None]:
        call, seen, now = self._call, accepted.seen, self._call.stamp()
        call.release_send_turn()
        call.last_problem = self._doubt = None
        self._may_have_paid |= not accepted.replay
        yield from self._book.note(lambda record: facts.execution_named(record, send.id, seen, now))
        how = "replayed the answer of" if accepted.replay else "answered with"
        yield call.notify("answered", f"KeeperHub {how} execution {seen.id}.", seen.id)

        earlier = self._book.record.execution(seen.id)
        if earlier and seen.id in self._failed_before:
            self._rechecked.discard(seen.id)
            frees = earlier.at.wall + DAY
            message = (
                "Nothing new was sent: KeeperHub still holds this task's key for an earlier "
                f"attempt that failed. It frees by {as_datetime(frees):%Y-%m-%d %H:%M} UTC."
            )
            self._defeat = Problem(
                Reason.KEY_HELD, message, None, None, "keeperhub", seen.id, frees
            )
            yield from self._refuse(self._defeat)

    # Recover

    def _recover(self, record: Record) -> Turn:
        call, book = self._call, self._book
        call.phase = Phase.RECOVER
        if self._defeat and self._reach >= Mode.RESEND:
            message = "An execution of this task failed, but another send of it is still open."
            return self._unknown(Undecided(evolve(_LOST, message=message), "retry"))
        if self._reach >= Mode.RESEND:
            yield from call.acquire_send_turn(record.transfer.chain.id, Priority.SETTLE)
        clearance = yield from clear_resend(call, book)
        if book.record.sends != record.sends or book.record.unsettled:
            return None
        if isinstance(clearance, Undecided):
            if not is_young(record, call.stamp()):
                call.release_send_turn()
            return (yield from self._bear(clearance))
        if self._reach < Mode.RESEND:
            return (yield from self._bear(Undecided(_LOST, "retry")))
        yield from call.acquire_rate_slot(Priority.SETTLE)
        now = call.stamp()

        def admit(latest: Record, _: Stored) -> Record | None:
            still_open = latest.sends and not latest.unsettled and not self._new_failure(latest)
            ours = latest.key == record.key and call.client.key_fingerprint in latest.fingerprints
            safe = protection_left(latest, clearance, now) > 0
            return latest if still_open and ours and safe else None

        def safe_for(latest: Record) -> float:
            return (
                protection_left(latest, clearance, call.stamp()) if call.server_clock_synced else 0
            )

        return (yield from self._send(admit, safe_for))

    # Verify

    def _verify(self, record: Record) -> Turn:
        call, doubts = self._call, []
        call.release_send_turn()
        call.phase = Phase.VERIFY
        for execution in record.unsettled:
            yield call.notify("verifying", "Reading the execution's status.", execution.seen.id)
            verdict = yield from self._verifier.examine(execution.seen.id, record)
            yield from note_verdict(call, self._book, verdict)
            if isinstance(verdict, Paid):
                return None
            if isinstance(verdict, Undecided):
                doubts.append(verdict)
        if not doubts or not self._book.record.unsettled or self._book.record.payment:
            return None
        return (yield from self._bear(max(doubts, key=lambda doubt: doubt.outlook.value)))

    def _recheck(self, execution_id: str, record: Record) -> Turn:
        """A person declared it unpaid, but it may have paid since."""
        self._rechecked.add(execution_id)
        verdict = yield from self._verifier.examine(execution_id, record)
        if isinstance(verdict, Paid) or (isinstance(verdict, Undecided) and verdict.shown_paid):
            now = self._call.stamp()
            yield from self._book.note(
                lambda latest: facts.execution_reopened(latest, execution_id, now)
            )
        return None

    # Finish

    def _bear(self, doubt: Undecided) -> Turn:
        """Wait and look again if that can help, else answer Unknown."""
        call = self._call
        self._doubt = doubt
        if doubt.problem is not call.last_problem:
            yield call.notify("unsettled", doubt.problem.message)
        if not self._patience.goes_on(doubt):
            return self._unknown(doubt)
        yield from call.back_off(doubt.wait)
        yield from self._book.look()
        return None

    def _run_out(self) -> Flow[None]:
        call, book = self._call, self._book
        self._late = True
        call.close()
        problem = call.last_problem or Problem(
            Reason.DEADLINE, "The deadline came before the send."
        )
        unended = self._reach is Mode.PAY and not (self._refusal or self._defeat)
        self._refusal = self._refusal or problem
        if unended and book.record.state == "failed" and not book.error:
            yield from self._refuse(problem)
        elif not book.is_current:
            yield from book.look()

    def _last_doubt(self, record: Record) -> Undecided:
        doubt = self._doubt
        if not record.unsettled:
            return doubt if doubt and not doubt.seen else Undecided(_LOST, "retry")
        problem = Problem(Reason.PENDING, "The deadline came before the execution was settled.")
        if doubt and doubt.seen:
            return doubt
        return Undecided(problem, "wait", seen=record.unsettled[-1].seen)

    def _fail(self, record: Record) -> Turn:
        """Failed needs the journal's own word, just now, that nothing is paid or open."""
        book = self._book
        problem = self._defeat or (self._refusal if self._reach is Mode.PAY else None)
        problem = problem or record.failure
        assert problem
        if not book.is_current:
            if (yield from book.save()):
                return None
            message = (
                f"{problem.message} But the journal, which must confirm that no other send is "
                f"open, cannot be used: {book.error}"
            )
            return self._unknown(Undecided(Problem(Reason.JOURNAL_UNAVAILABLE, message), "retry"))
        execution = record.execution(problem.execution_id)
        transfer = self._work.transfer if self._reach is Mode.PAY else record.transfer
        return verdicts.failed(transfer, problem, execution.seen if execution else None)

    def _unknown(self, doubt: Undecided) -> Outcome:
        transfer = (self._work if self._reach is Mode.PAY else self._book.record).transfer
        return verdicts.unknown(transfer.task_id, transfer, doubt)


def note_verdict(
    call: CallContext, book: TaskView, verdict: Paid | Unpaid | Undecided
) -> Flow[None]:
    now = call.stamp()
    if isinstance(verdict, Paid):
        payment, sure = verdict.payment, verdict.corroborated
        yield from book.note(lambda record: facts.task_paid(record, payment, sure, now))
    elif isinstance(verdict, Unpaid):
        seen, problem, sure = verdict.seen, verdict.problem, verdict.corroborated
        yield from book.note(
            lambda record: facts.execution_failed(record, seen, problem, sure, now)
        )
    elif verdict.seen:
        seen, disputed = verdict.seen, verdict.disputed
        if facts.execution_seen(book.record, seen, disputed, now) is not book.record:
            yield from book.note(lambda record: facts.execution_seen(record, seen, disputed, now))
