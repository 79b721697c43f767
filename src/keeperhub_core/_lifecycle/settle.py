"""Settling a task from evidence, when its key and its execution's status have no more to tell.

The *possible runs* of a task are its unsettled execution, and the candidates for its lost sends
that nothing rules out. For a token, the user's node is searched for transfers as well.

    Evidence                                                        Result
    ------------------------------------------------------------    ---------------------------
    Exactly one run or transaction that no task owns is this        Paid.
    payment, a possible run can have made it, and no equal task
    in any namespace could claim it. No outside run has been
    seen to equal it.
    The send is too old to repeat, and there is no possible run.    It never arrived.
    No possible run can still pay, and up to a final block the      Unpaid, until ``recheck.py``
    node shows no transfer to the recipient that no task owns.      finds otherwise.
    Anything else                                                   A person decides.

Only the key ties a run to a task. So the first row assumes that nobody outside the journal made the
same payment at the same time.
"""

import attrs
from attrs import evolve

from .._operations.base import NodeResult, compare
from .._operations.run_details import Match, RunDetails
from .._runtime.commands import Flow
from .._task import decisions
from .._task.codec import decode, decode_runs, encode
from .._task.outside_runs import runs_like
from .._task.record import CLOCK_MARGIN, ChainWatch, Record
from .._task.storage import ExtraReads, SpendingQuery, Stored
from .._values.executions import ExecutionSnapshot, Payment
from .._values.reasons import Problem, Reason
from .._values.time import as_datetime
from .._wire import node as rpc
from .._wire.request_errors import RequestError
from .candidates import (
    PossibleRun,
    examine_candidates,
    list_candidates,
    search_windows,
    still_possible,
)
from .examine import pays_until
from .node_verifier import NodeVerifier
from .state import CallState
from .transfer_search import ChainTransfer, can_search, search_transfers
from .verdicts import Paid, Undecided

_BLOCK_TIME_MARGIN = 2
"""A block's time is set before its transactions are chosen, so it can be this much before them."""
_NEVER_ARRIVED = Problem(
    Reason.NEVER_ARRIVED,
    "A send was never answered, and KeeperHub has no run that can have paid it.",
    vouched_by="keeperhub",
)
_NOT_ON_CHAIN = Problem(
    Reason.NOT_ON_CHAIN,
    "The node shows no such payment, and the time in which it could be made has passed.",
    vouched_by="chain",
)


def settle(state: CallState, undecided: Undecided) -> Flow[Undecided | None]:
    """Return None if the task has changed, or else ``undecided`` with what has been learned."""
    context, record = state.context, state.record
    own = [PossibleRun(undecided.report, undecided)] if undecided.report else []
    if record.payment or [each.id for each in record.unsettled] != [run.id for run in own]:
        return undecided  # With several unsettled executions, the verdict is about only one.
    if undecided.problem.reason == Reason.RUNS_UNREADABLE or not all(
        map(_shows_nothing_mined, own)
    ):
        return undecided
    now, candidates = context.stamp(), []
    if any(not send.execution_id for send in record.sends):
        state.last_undecided = evolve(undecided, next_step="retry")  # In case time runs out.
        listed = yield from list_candidates(context, state.task)
        if isinstance(listed, RequestError):
            return undecided
        # The outside runs that hold a repeat began too late to be among these.
        outside = undecided.candidates if undecided.problem.reason == Reason.OUTSIDE_PAYMENT else ()
        examined = yield from examine_candidates(context, state.task, listed)
        if isinstance(examined, RequestError):
            return evolve(undecided, candidates=(*outside, *listed))
        candidates = examined
        undecided = evolve(undecided, candidates=(*outside, *still_possible(listed, examined)))

    # Everything below compares times, which must all be the server's.
    starts = [*(send.at.server for send in record.sends), *(run.report.created_at for run in own)]
    if not starts or None in starts or now.server is None:
        return undecided
    began = min(filter(None, starts))
    evidence = _Evidence(state, record, own + candidates, began, now.server)
    if can_search(context, record):
        yield from evidence.search_chain()

    if payment := (yield from evidence.find_payment()):
        if (yield from _others_pay_the_same(evidence, payment)):
            return _adding(undecided, "One payment matches, but another program makes equal ones.")
        if (yield from _record_payment(evidence, payment)):
            return None
        return _adding(undecided, "One payment matches, but an equal task may have made it.")
    # If another client used the key, its run may have begun long before our send.
    blocker = record.resend_blocker
    if record.key_used_elsewhere or (blocker and blocker.reason == Reason.KEY_CONFLICT):
        return undecided
    if evidence.search_error:
        message = f"The chain could not be searched. {evidence.search_error}"
        return evolve(_adding(undecided, message), next_step="review")
    if evidence.shows_never_arrived(undecided):
        return (yield from _record_unpaid(evidence, _NEVER_ARRIVED, None))
    return (yield from _settle_by_absence(evidence, undecided))


@attrs.define
class _Evidence:
    """What was read about one unresolved task, starting at the server's time ``read_at``."""

    state: CallState
    record: Record
    runs: list[PossibleRun]
    began: float
    read_at: float
    transfers: list[ChainTransfer] | None = None
    """What the node shows. It is None if the chain was not searched."""
    matches: dict[str, Match] = attrs.field(factory=dict)
    """How each transfer that no task owns compares with the task, by its hash."""
    has_pending_nonce: bool = True
    final_block: rpc.Block | None = None
    search_error: str | None = None

    @property
    def node(self) -> NodeVerifier:
        return self.state.examiner.node(self.record.operation.value.chain.id)

    @property
    def since(self) -> float:
        watch = self.record.chain_watch
        return min(self.began, watch.since) if watch else self.began

    @property
    def unowned(self) -> list[ChainTransfer]:
        ruled_out = self.record.chain_watch.ruled_out if self.record.chain_watch else ()
        return [t for t in self.transfers or () if not t.owner and t.hash not in ruled_out]

    def search_chain(self) -> Flow[None]:
        state, record, node = self.state, self.record, self.node
        assert record.wallet
        try:
            # These come first, so that the logs hold whatever they no longer show as pending.
            self.has_pending_nonce = yield from node.has_pending_nonce(record.wallet)
            self.final_block = yield from node.final_block()
            self.transfers = yield from search_transfers(
                state.context, state.task, record, self.since
            )
        except rpc.Unreadable as error:
            self.search_error = str(error)
        for each in self.unowned:
            details = yield from node.describe(each.hash, record.wallet, RunDetails())
            self.matches[each.hash] = compare(record.operation, details).match

    def find_payment(self) -> Flow[Payment | None]:
        """Return the only run or transaction that is this payment, if one of ours can be it."""
        equal_runs = {run.hash: run for run in self.runs if run.hash and run.match is Match.SAME}
        equal = {hash for hash, match in self.matches.items() if match is not Match.DIFFERENT}
        if len(equal := equal | equal_runs.keys()) != 1:
            return None
        (hash,) = equal
        if run := equal_runs.get(hash):
            # The server's clock is known only to the second, and a run's time is rounded down.
            is_after_send = (run.report.created_at or 0) > self.began - 1
            return run.verdict.payment if is_after_send and isinstance(run.verdict, Paid) else None

        (transfer,) = (each for each in self.unowned if each.hash == hash)
        makers = [run for run in self.runs if _can_have_made(run, transfer)]
        is_after_send = transfer.mined_at >= self.began - _BLOCK_TIME_MARGIN
        if not (self.matches[hash] is Match.SAME and makers and is_after_send):
            return None
        finding = yield from self.node.inspect(hash, None, self.record, sponsored=False)
        if finding.result is not NodeResult.PAID or not finding.receipt:
            return None
        # A candidate is not attached on a guess, since it could then hide another task's crash.
        snapshot = makers[0].report.snapshot
        is_only_maker = len(makers) == 1 and not self.record.unproven_details
        if not (is_only_maker and self.record.execution(snapshot.id)):
            snapshot = ExecutionSnapshot(id="", status="completed")
        return finding.payment(evolve(snapshot, link=None, receipts=(finding.receipt,)))

    @property
    def arrivals_end(self) -> float:
        """The server's time after which no lost send can become a run."""
        lost = evolve(self.record, sends=tuple(s for s in self.record.sends if not s.execution_id))
        return max((end for _, end in search_windows(lost, self.state.context.stamp())), default=0)

    def shows_never_arrived(self, undecided: Undecided) -> bool:
        is_too_old = undecided.problem.reason == Reason.KEY_EXPIRED
        if self.runs or not is_too_old or self.read_at <= self.arrivals_end:
            return False
        return set(self.matches.values()) <= {Match.DIFFERENT}

    def stored_snapshot(self, run: PossibleRun) -> ExecutionSnapshot:
        """The journal remembers a nonce or a deadline that the node may have forgotten."""
        known = self.record.execution(run.id)
        return known.snapshot if known else run.snapshot

    def is_earlier_run(self, transfer: ChainTransfer) -> bool:
        """Return whether another run made this transfer, before the task's first open send."""
        is_ours = transfer.run_id in (None, *(run.id for run in self.runs))
        is_ours = is_ours or bool(self.record.execution(transfer.run_id))
        return not is_ours and transfer.mined_at < self.since - _BLOCK_TIME_MARGIN


def _can_have_made(run: PossibleRun, transfer: ChainTransfer) -> bool:
    """Return whether a run that shows no mined transaction can have made this one."""
    if transfer.run_id or not _shows_nothing_mined(run):
        return False
    return (
        (run.report.created_at or 0) - CLOCK_MARGIN <= transfer.mined_at <= pays_until(run.report)
    )


def _shows_nothing_mined(run: PossibleRun) -> bool:
    verdict = run.verdict
    if isinstance(verdict, Paid) or verdict.shown_paid or verdict.disputed or verdict.read_error:
        return False
    snapshot = run.snapshot
    is_mined = snapshot.looks_paid or any(each.block_number for each in snapshot.receipts)
    return run.report.created_at is not None and not is_mined


def _settle_by_absence(evidence: _Evidence, undecided: Undecided) -> Flow[Undecided | None]:
    runs, final = evidence.runs, evidence.final_block
    if evidence.transfers is None:
        return undecided
    if found := [each.hash for each in evidence.unowned if not evidence.is_earlier_run(each)]:
        return _adding(undecided, f"The node shows a transfer to the recipient in {found[0]}.")
    if not (runs and final and all(map(_shows_nothing_mined, runs))):
        return undecided
    may_be_mined = "Nothing shows that its transaction can no longer be mined."
    transactions = [evidence.stored_snapshot(run) for run in runs if run.hash]
    if any(each.nonce is None and each.deadline is None for each in transactions):
        return _adding(undecided, may_be_mined)

    wait_ends = max(evidence.arrivals_end, *(pays_until(run.report) for run in runs))
    if min(final.time, evidence.read_at) <= wait_ends:
        message = (
            "The node shows no such payment so far. It can settle the task once a block from after "
            f"{as_datetime(wait_ends):%Y-%m-%d %H:%M} UTC is final."
        )
        return evolve(_adding(undecided, message), next_step="wait")
    if evidence.has_pending_nonce:
        message = "The wallet has a pending transaction, which may be this one."
        return evolve(_adding(undecided, message), next_step="wait")
    for each in transactions:
        if not (yield from _has_expired(evidence, each, final)):
            return _adding(undecided, may_be_mined)
    others = tuple(each.hash for each in evidence.transfers if not each.owner)
    watch = ChainWatch(evidence.since, others, required=True)
    return (yield from _record_unpaid(evidence, _NOT_ON_CHAIN, watch))


def _has_expired(evidence: _Evidence, snapshot: ExecutionSnapshot, final: rpc.Block) -> Flow[bool]:
    """Return whether a transaction that was never mined has lost its nonce or its deadline."""
    wallet = evidence.record.wallet
    if not wallet or {each.hash for each in snapshot.receipts} - {snapshot.hash}:
        return False
    if snapshot.deadline is not None:
        return final.time > snapshot.deadline
    try:
        return snapshot.nonce is not None and (
            (yield from evidence.node.nonce(wallet, hex(final.number))) > snapshot.nonce
        )
    except rpc.Unreadable:
        return False


def _adding(undecided: Undecided, sentence: str) -> Undecided:
    message = f"{undecided.problem.message} {sentence}"
    return evolve(undecided, problem=evolve(undecided.problem, message=message))


def _others_pay_the_same(evidence: _Evidence, payment: Payment) -> Flow[bool]:
    """Return whether an outside run has ever been seen to make this payment, or may have been."""
    task, operation = evidence.state.task, evidence.record.operation
    query = evolve(runs_like(operation), includes_closed=True)
    if not (yield from task.refresh(ExtraReads(runs=query))):
        return True
    assert payment.snapshot
    return any(
        compare(operation, run.details).match is Match.SAME and run.details.paid is not False
        for run in decode_runs(task.stored.outside_runs).values()
        if run.acceptance or run.hash != payment.snapshot.hash
    )


def _record_payment(evidence: _Evidence, payment: Payment) -> Flow[bool]:
    """Store the payment unless another task could claim it. Return whether the task changed."""
    task, checked, now = evidence.state.task, evidence.record, evidence.state.context.stamp()
    spending, snapshot = checked.operation.spending, payment.snapshot
    assert snapshot
    equal_tasks = SpendingQuery(
        since=evidence.since - CLOCK_MARGIN,
        token=spending.token,
        recipient=spending.recipient,
        chain_id=checked.operation.value.chain.id,
        amount=spending.amount,
        reads_other_scopes=True,
    )
    names = tuple(filter(None, (snapshot.id, snapshot.hash)))
    reads = ExtraReads(execution_ids=names, spending_queries=(equal_tasks,))

    # The journal only counts this scope's equal tasks, so each is a rival until it has been read.
    known = {each.owner for each in evidence.transfers or () if each.owner}
    if (yield from task.refresh(reads)) and task.stored.totals and task.stored.totals[0].example:
        known.add(task.stored.totals[0].example.task_id)
    harmless = 0
    for task_id in sorted(known):
        other = yield from task.read_other(task_id)
        if other and equal_tasks.matches(encode(other).summary):
            harmless += not _could_claim(other, snapshot, checked.wallet)

    def claim(record: Record, stored: Stored) -> Record:
        assert stored.totals
        is_taken = set(stored.owners.values()) - {record.task_id} or stored.owner_scopes
        elsewhere = map(decode, stored.totals[0].in_other_scopes)
        has_rival = stored.totals[0].count > harmless or any(
            _could_claim(other, snapshot, checked.wallet) for other in elsewhere
        )
        if _has_changed(record, checked) or is_taken or has_rival:
            return record
        return decisions.found_paid(record, payment, now)

    yield from task.commit(claim, reads)
    return _has_changed(task.record, checked)


def _could_claim(equal_task: Record, snapshot: ExecutionSnapshot, wallet: str | None) -> bool:
    """An equal task could, unless it pays from another wallet or has a proven transaction."""
    if wallet and equal_task.wallet not in (None, wallet):
        return False
    payment = equal_task.payment
    proof = payment.snapshot if payment and payment.vouched_by != "person" else None
    return not proof or proof.hash == snapshot.hash


def _record_unpaid(
    evidence: _Evidence, problem: Problem, watch: ChainWatch | None
) -> Flow[Undecided | None]:
    state, checked, now = evidence.state, evidence.record, evidence.state.context.stamp()
    candidate_ids = tuple(run.id for run in evidence.runs if not checked.execution(run.id))

    def close(record: Record, _: Stored) -> Record:
        if _has_changed(record, checked):
            return record
        return decisions.found_unpaid(record, problem, candidate_ids, watch, now)

    if not (yield from state.task.commit(close)):
        message = f"{problem.message} But the journal could not record that: {state.task.error}"
        return Undecided(Problem(Reason.JOURNAL_UNAVAILABLE, message), "retry")
    if state.record.failure == problem and not state.has_sent:
        state.initial = state.record  # That attempt was an earlier call's, so this one may go on.
    return None


def _has_changed(record: Record, checked: Record) -> bool:
    return bool(record.payment) or (record.key, record.sends, record.unsettled) != (
        checked.key,
        checked.sends,
        checked.unsettled,
    )
