"""A person's decision about a task that evidence has not settled.

A person can declare the task paid, attach the execution that its lost send became, or declare it
unpaid (see ``declare_unpaid.py``). A decision that could lead to a second payment is refused.
"""

from typing import NoReturn

from attrs import evolve

from .._lookups import signing_wallet
from .._operations.base import NodeResult, compare
from .._operations.run_details import Match, RunDetails
from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task import decisions
from .._task.record import KEY_LOCK, Record
from .._task.storage import ExtraReads, Stored, describe_scope
from .._values.account import LookupFailed
from .._values.errors import ResolutionRefused
from .._values.executions import ExecutionSnapshot, Payment
from .._values.time import Stamp, least_age
from .._wire.lookups import USER_PATH, read_wallet
from .._wire.node import Unreadable, read_transaction
from .._wire.request_errors import RequestError
from .._wire.status import StatusReport
from .candidates import compare_run, list_candidates, search_windows
from .examine import fetch_status
from .loop import wait_and_refresh
from .state import CallState
from .transfer_search import ChainTransfer, with_owners
from .validate import confirm_wallet
from .verdicts import Paid, Undecided, Verdict, judge


def refuse(
    record: Record,
    why: str,
    candidates: tuple[str, ...] = (),
    matches: tuple[str, ...] = (),
    can_skip_wait: bool = False,
) -> NoReturn:
    message = f"Task {record.task_id!r} was left as it is: {why}"
    raise ResolutionRefused(
        message, candidates=candidates, matches=matches, can_skip_wait=can_skip_wait
    )


def require_same_wallet(state: CallState) -> Flow[None]:
    """Refuse unless this call's API key pays from the task's wallet, where the task has one."""
    fingerprint = state.context.client.key_fingerprint
    while state.record.wallet and fingerprint not in state.record.key_fingerprints:
        undecided = yield from confirm_wallet(state)
        if undecided and not (yield from wait_and_refresh(state, undecided)):
            why = "it was begun under another API key, whose wallet cannot be matched."
            refuse(state.record, why)


def declare_paid(state: CallState, decider: decisions.Decider, hash: str | None) -> Flow[None]:
    """Any API key may do this: it cannot pay twice, and the old wallet's keys may be gone."""
    context, task, checked = state.context, state.task, state.record
    payment = (yield from _declared_payment(state, hash)) if hash else None
    now, fingerprint = context.stamp(), context.client.key_fingerprint

    def declare(record: Record, stored: Stored) -> Record:
        if payment and (
            record.key != checked.key or set(stored.owners.values()) - {record.task_id}
        ):
            return record
        return decisions.declared_paid(record, decider, fingerprint, now, payment)

    yield from task.commit_or_raise(declare, ExtraReads(execution_ids=(hash,) if hash else ()))
    recorded = task.record.payment and task.record.payment.snapshot
    if hash and not (recorded and recorded.hash == hash):
        for owner in set(task.stored.owners.values()) - {checked.task_id}:
            refuse(checked, f"transaction {hash} belongs to task {owner!r}.")
        refuse(checked, "another transaction paid it." if recorded else "it changed meanwhile.")


def _declared_payment(state: CallState, hash: str) -> Flow[Payment]:
    """Check a transaction that a person names, as far as there is a node to check it with."""
    context, record = state.context, state.record
    chain_id, name = record.operation.value.chain.id, f"transaction {hash}"
    snapshot = ExecutionSnapshot(id="", status="completed", hash=hash)
    if chain_id not in context.client.verification.chain_ids:
        return Payment("person", snapshot, remark="No node was set to check the transaction.")
    record, node = (yield from _with_wallet(context, record)), state.examiner.node(chain_id)
    finding = yield from node.inspect(hash, None, record, sponsored=False)
    is_shown = finding.result is NodeResult.PAID or finding.paid_by_other_account
    if not (finding.receipt and (is_shown or finding.result is NodeResult.CANNOT_TELL)):
        refuse(record, f"the node does not confirm {name}. {finding.message}")
    try:
        mined = yield from node.block(hex(finding.receipt.block_number or 0))
        (found,) = yield from with_owners(context, state.task, [ChainTransfer(hash, mined.time)])
        # A person may have paid from any account, so the call is read as its own sender's.
        sent = read_transaction((yield from node.request("eth_getTransactionByHash", hash)))
    except Unreadable as error:
        refuse(record, f"{name} cannot be checked. {error}")
    if found.owner:
        refuse(record, f"{name} belongs to task {found.owner!r}.")
    comparison = compare(
        record.operation, (yield from node.describe(hash, sent.sender, RunDetails()))
    )
    if comparison.match is Match.DIFFERENT:
        refuse(record, f"{name} {comparison.objection}.")
    snapshot = evolve(snapshot, receipts=(finding.receipt,))
    if finding.result is NodeResult.PAID:
        return evolve(finding.payment(snapshot), vouched_by="person")
    return Payment(
        "person", snapshot, payer=sent.sender if comparison.match is Match.SAME else None
    )


def attach(state: CallState, execution_id: str, decider: decisions.Decider) -> Flow[None]:
    """Record which execution a lost send became. That execution's evidence then settles the task.

    The execution is checked before it is stored, because no other task can have it afterwards.
    """
    context, task = state.context, state.task
    yield from require_same_wallet(state)
    report = yield from fetch_status(context, execution_id)
    if isinstance(report, RequestError):
        refuse(task.record, report.problem.message)
    checked = yield from _with_wallet(context, task.record)
    verdict = yield from state.examiner.check(judge(report), report, checked)
    objection = yield from _objection(context, report, verdict, checked)
    now = context.stamp()
    # A task that was declared paid can still take a proven execution, which stops an identical task
    # from claiming it. Any API key may have made that declaration, so the wallet is compared here.
    is_proven = False
    if checked.payment and isinstance(verdict, Paid):
        is_proven = checked.wallet in (None, read_wallet((yield from context.request(USER_PATH))))
    send_ids = yield from _sends_explained_by(context, task, report, now)

    names = tuple(filter(None, (execution_id, report.snapshot.hash)))

    def add_execution(record: Record, stored: Stored) -> Record:
        if objection or record.key != checked.key or stored.owners:
            return record
        if record.payment and (record.payment.snapshot or not is_proven):
            return record
        fingerprint = context.client.key_fingerprint
        if checked.wallet and not record.wallet:
            record = evolve(record, wallet=checked.wallet, key_fingerprints=(fingerprint,))
        return decisions.attached(record, report.snapshot, send_ids, decider, fingerprint, now)

    yield from task.commit_or_raise(add_execution, ExtraReads(execution_ids=names))
    record = task.record
    if record.execution(execution_id):
        return
    for owner in task.stored.owners.values():
        scope = task.stored.owner_scopes.get(execution_id)
        where = f" under {describe_scope(scope)}" if scope else ""
        refuse(record, f"execution {execution_id} belongs to task {owner!r}{where}.")
    if objection:
        refuse(record, f"execution {execution_id} {objection}.")
    refuse(record, "it is already paid." if record.payment else "it changed meanwhile.")


def _with_wallet(context: CallContext, record: Record) -> Flow[Record]:
    """Look up the wallet of a task that was never sent, since the node's check needs it."""
    has_node = record.operation.value.chain.id in context.client.verification.chain_ids
    if record.wallet or not has_node:
        return record
    try:
        wallet = yield from signing_wallet(context)
    except LookupFailed as error:
        refuse(record, f"the wallet, which the node's check needs, cannot be read. {error}")
    if not wallet:
        refuse(record, "KeeperHub shows no wallet, and the node's check needs it.")
    return evolve(record, wallet=wallet)


def _objection(
    context: CallContext, report: StatusReport, verdict: Verdict, record: Record
) -> Flow[str | None]:
    """Return why the execution cannot be attached. Attaching is permanent, so doubt refuses it."""
    _, comparison = yield from compare_run(context, report, record)
    if comparison.match is Match.DIFFERENT:
        return comparison.objection
    has_node = record.operation.value.chain.id in context.client.verification.chain_ids
    if has_node and report.snapshot.hash:
        if isinstance(verdict, Undecided):
            return f"is not confirmed by the node. {verdict.problem.message.removesuffix('.')}"
        if not verdict.node_agrees:
            return "cannot be checked, since the node did not answer"
    return comparison.objection


def _sends_explained_by(
    context: CallContext, task: TaskView, report: StatusReport, now: Stamp
) -> Flow[set[str]]:
    """Return the open sends that the execution closes if it turns out to have failed.

    A send qualifies only if it can no longer be on its way, and no other run can be its execution.
    """
    sends = task.record.sends
    candidates = yield from list_candidates(context, task)
    if isinstance(candidates, RequestError):
        return set()
    windows = search_windows(task.record, now)
    began_in_time = any(start <= (report.created_at or 0) <= end for start, end in windows)
    if not began_in_time or any(each.execution_id != report.snapshot.id for each in candidates):
        return set()
    return {
        send.id for send in sends if not send.execution_id and least_age(send.at, now) >= KEY_LOCK
    }
