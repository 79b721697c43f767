"""A person's declaration that a task is unpaid.

The next call then pays the task, so everything that can still be checked is checked first: the
task's own executions, the age of its open sends, the candidates for any lost send, and the token's
logs on the user's node.
"""

from attrs import evolve

from .._operations.run_details import Match
from .._runtime.commands import Flow
from .._task import decisions
from .._task.record import KEY_LOCK, ChainWatch, Record
from .._task.storage import Stored
from .._values.reasons import Reason
from .._values.time import least_age
from .._wire.node import Unreadable
from .._wire.request_errors import RequestError
from .candidates import PossibleRun, examine_candidate, list_candidates
from .key_protection import sync_server_clock
from .recheck import executions_to_recheck, recheck
from .resolve import refuse, require_same_wallet
from .state import CallState
from .transfer_search import can_search, unowned_transfers
from .verdicts import Paid, Undecided, Verdict, undecided_after
from .verify import record_verdict

_HOW_LONG = "That is so for a day after it began, or for two hours if it shows no hash."
_HOW_TO_SKIP = (
    "KeeperHub says that it broadcast nothing. If the wallet's history agrees, and you accept that "
    "a late transaction would pay twice, you can skip the wait with skip_wait."
)


def declare_unpaid(
    state: CallState, decider: decisions.Decider, ruled_out: frozenset[str], skip_wait: bool
) -> Flow[None]:
    """Check the declaration and record it. ``KeeperHub.resolve`` describes the arguments."""
    context, task = state.context, state.task
    yield from require_same_wallet(state)
    if error := (yield from sync_server_clock(context)):
        refuse(task.record, error.problem.message)
    check = _DeclarationCheck(state, ruled_out, skip_wait)
    yield from check.earlier_failures()
    yield from check.own_executions()
    checked = task.record
    if checked.payment:
        refuse(checked, "it is paid.")
    check.outside_runs()
    check.age_of_sends()
    if any(not send.execution_id for send in checked.sends):
        yield from check.candidates()
    watch = yield from check.chain()

    now = context.stamp()
    declaration = decisions.UnpaidDeclaration(
        tuple(check.ruled_out), tuple(check.waits_skipped), tuple(check.unproven_candidates), watch
    )

    def declare(record: Record, _: Stored) -> Record:
        if record.payment or _open_parts(record) != _open_parts(checked):
            return record
        return decisions.declared_unpaid(record, declaration, decider, now)

    yield from task.commit_or_raise(declare)
    if not task.record.is_unpaid:
        refuse(task.record, "it changed meanwhile; look at it again.")
    # These were read a moment ago, so the outcome of this call need not read them again.
    just_read = set(executions_to_recheck(task.record)) - set(executions_to_recheck(checked))
    state.rechecked_at |= dict.fromkeys(just_read, context.now)


def _open_parts(record: Record) -> tuple[object, ...]:
    return record.sends, record.unsettled, record.outside_runs


class _DeclarationCheck:
    """Each check raises ``ResolutionRefused``, or notes what the person has taken on themselves."""

    def __init__(self, state: CallState, named: frozenset[str], skip_wait: bool) -> None:
        self.ruled_out: list[str] = []
        self.waits_skipped: list[str] = []
        self.unproven_candidates: list[str] = []
        self._starts: list[float] = []
        self._state = state
        self._named = named
        self._skip_wait = skip_wait

    def earlier_failures(self) -> Flow[None]:
        """Recheck a task that is already failed. This reopens it if an execution has paid."""
        state = self._state
        while state.record.is_unpaid and (
            set(executions_to_recheck(state.record)) - state.rechecked_at.keys()
        ):
            if undecided := (yield from recheck(state, needs_node=False)):
                problem = undecided.problem
                if not problem.execution_id:  # Another caller has sent the task.
                    refuse(state.record, "it changed meanwhile; look at it again.")
                missing = (problem.execution_id,) if problem.reason == Reason.NOT_FOUND else ()
                if not missing or problem.execution_id not in self._named:
                    why = f"its execution cannot be checked. {problem.message}"
                    refuse(state.record, why, missing)
                self.ruled_out.append(problem.execution_id)
                state.rechecked_at[problem.execution_id] = state.context.now

    def own_executions(self) -> Flow[None]:
        state = self._state
        for execution in () if state.record.payment else state.record.unsettled:
            verdict = yield from self._examine(execution.id)
            yield from record_verdict(state.context, state.task, verdict)
            if state.record.payment:
                return
            if not isinstance(verdict, Undecided):
                continue
            created_at = verdict.report and verdict.report.created_at
            self._starts.append(created_at or execution.first_seen_at.earliest - KEY_LOCK)
            if verdict.shown_paid:
                refuse(state.record, f"its execution shows as paid. {verdict.problem.message}")
            if error := verdict.read_error:
                # After a lasting 404 the declaration is accepted. But unless the person names the
                # execution, every later call must read it before it can send.
                if error.problem.reason != Reason.NOT_FOUND:
                    why = f"its execution cannot be checked. {error.problem.message}"
                    refuse(state.record, why)
                if execution.id in self._named:
                    self.ruled_out.append(execution.id)
            elif verdict.problem.reason == Reason.NODE_UNAVAILABLE:
                refuse(state.record, f"its execution cannot be checked. {verdict.problem.message}")
            self._require_wait_over(execution.id, verdict, "its transaction may still be mined.")
            if _is_completed(verdict) and not verdict.is_refuted_by_node:
                self._require_named(execution.id)

    def _require_named(self, execution_id: str) -> None:
        if execution_id not in self._named:
            why = (
                f"KeeperHub calls execution {execution_id} completed, so it has probably paid. "
                "Look it up in an explorer. If it did not pay, name it in ruled_out."
            )
            refuse(self._state.record, why, (execution_id,))
        self.ruled_out.append(execution_id)

    def _examine(self, execution_id: str) -> Flow[Verdict]:
        """Examine an execution. A 404 is read again, since only one that lasts means anything."""
        state = self._state
        while True:
            verdict = yield from state.examiner.examine(execution_id, state.record)
            error = verdict.read_error if isinstance(verdict, Undecided) else None
            if not error or error.problem.reason != Reason.NOT_FOUND:
                return verdict
            if not (yield from state.retries.wait_before_retry(undecided_after(error, "retry"))):
                return verdict

    def outside_runs(self) -> None:
        record = self._state.record
        runs = [id for id in record.outside_runs if not record.execution(id)]
        if unnamed := tuple(id for id in runs if id not in self._named):
            why = (
                f"it may have been paid outside this journal, by execution {', '.join(unnamed)}. "
                "Look each one up in an explorer. If it paid this task, attach it. If it is "
                "another payment, name it in ruled_out."
            )
            refuse(record, why, unnamed)
        self.ruled_out += runs

    def age_of_sends(self) -> None:
        record, now = self._state.record, self._state.context.stamp()
        for send in record.sends:
            if least_age(send.at, now) < KEY_LOCK and send.execution_id not in self.waits_skipped:
                refuse(
                    record, "a send is under 10 minutes old, and may still pay; try again later."
                )

    def candidates(self) -> Flow[None]:
        context, task, record = self._state.context, self._state.task, self._state.record
        candidates = yield from list_candidates(context, task)
        if isinstance(candidates, RequestError):
            refuse(record, f"its runs cannot be checked. {candidates.problem.message}")
        paid: list[PossibleRun] = []
        for execution_id in (candidate.execution_id for candidate in candidates):
            run = yield from examine_candidate(context, task, record, execution_id)
            if run is None:
                continue
            name, is_named = f"execution {execution_id}", execution_id in self._named
            if isinstance(run, RequestError):
                if not (is_named and run.problem.reason == Reason.NOT_FOUND):
                    refuse(record, f"{name} cannot be checked. {run.problem.message}")
            elif isinstance(run.verdict, Paid) or run.verdict.shown_paid:
                paid += [] if is_named else [run]
            elif error := run.verdict.read_error:
                refuse(record, f"{name} cannot be checked. {error.problem.message}")
            else:
                why = f"{name} may be its own, and may still be mined."
                self._require_wait_over(execution_id, run.verdict, why)
            (self.ruled_out if is_named else self.unproven_candidates).append(execution_id)
        if paid:
            advice = (
                "Look each one up in an explorer. If it paid this task, attach it. If it is "
                "another payment, attach it to its own task, or name it in ruled_out."
            )
            why = " ".join([*map(_describe_paid_candidate, paid), advice])
            matches = tuple(run.id for run in paid if run.match is Match.SAME)
            refuse(record, why, tuple(run.id for run in paid), matches)

    def chain(self) -> Flow[ChainWatch | None]:
        """Refuse while the node shows a transfer that may be this one. Return what to watch."""
        context, task, record = self._state.context, self._state.task, self._state.record
        starts = self._starts + [send.at.server or send.at.wall for send in record.sends]
        if not starts:
            return None
        earlier = record.chain_watch or ChainWatch(min(starts))
        watch = ChainWatch(min(*starts, earlier.since), earlier.ruled_out)
        if not can_search(context, record):
            return watch
        try:
            transfers = yield from unowned_transfers(context, task, record, watch)
        except Unreadable as error:
            refuse(record, f"the chain cannot be checked. {error}")
        found = []
        for each in transfers:
            if each.hash in self._named:
                self.ruled_out.append(each.hash)
            elif each.run_id not in self._named and not (yield from self._is_other(each.run_id)):
                found.append(each.hash)
        if found:
            why = (
                f"the node shows a transfer to its recipient in {', '.join(found)}. If that is "
                "this payment, declare the task paid. If not, name the hash in ruled_out."
            )
            refuse(record, why, tuple(found))
        return evolve(watch, ruled_out=(*watch.ruled_out, *(each.hash for each in transfers)))

    def _is_other(self, run_id: str | None) -> Flow[bool]:
        state = self._state
        if run_id is None:
            return False
        return (
            yield from examine_candidate(state.context, state.task, state.record, run_id)
        ) is None

    def _require_wait_over(self, execution_id: str, verdict: Undecided, why: str) -> None:
        if not verdict.may_still_pay:
            return
        if not verdict.reported_unsent:
            refuse(self._state.record, f"{why} {_HOW_LONG}")
        if not self._skip_wait:
            refuse(self._state.record, f"{why} {_HOW_LONG} {_HOW_TO_SKIP}", can_skip_wait=True)
        self.waits_skipped.append(execution_id)


def _is_completed(verdict: Undecided) -> bool:
    return bool(verdict.snapshot and verdict.snapshot.status == "completed")


def _describe_paid_candidate(run: PossibleRun) -> str:
    name, verdict = f"execution {run.id}", run.verdict
    if isinstance(verdict, Undecided):
        return f"{name} may have made this payment. {verdict.problem.message}"
    if verdict.payment.vouched_by == "chain":
        return f"{name} made such a payment, as the node shows. {verdict.payment.remark}".strip()
    return f"{name} made a payment that may be this one. If you set a node, it can often tell."
