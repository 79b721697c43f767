"""Phase 1, validate: check that the request agrees with the stored task and with the limits.

The operation's own fields were checked when the user built it.
"""

from attrs import evolve

from .._limits.checks import LimitCheck
from .._limits.look_alikes import LookAlikeCheck, RowContext, duplicate_window
from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task import events
from .._task.approvals import rejection_of
from .._task.outside_runs import runs_like
from .._task.record import Record
from .._task.storage import ExtraReads
from .._values.limits import Limits
from .._values.reasons import Problem, Reason
from .._values.tasks import TaskConflict
from .._wire.account import SPEND_CAP_PATH, read_daily_cap
from .._wire.lookups import USER_PATH, read_wallet
from .._wire.request_errors import RequestError
from .namesakes import check_namesakes_of_key
from .run_list import progress_name
from .state import Attempt, CallState
from .verdicts import Undecided, undecided_after

_SERVER_IS_RECENT = "server is recent"

WALLET_UNCONFIRMED = Undecided(
    Problem(
        Reason.WALLET_UNCONFIRMED,
        "The task was begun under another API key, whose wallet cannot be matched.",
    ),
    "review",
)


def check_same_operation(state: CallState) -> None:
    """Raise ``TaskConflict`` if a call that can send has other details than the stored task."""
    if state.may_send:
        check_no_conflict(state.record, state.requested, state.limits)


def is_conflict(record: Record, requested: Record, all_limits: tuple[Limits, ...]) -> bool:
    """Return whether the details differ from those of a task that cannot be given others."""
    if record.is_unpaid and rejection_of(record, requested):
        return False  # A conflict's advice, to use another id, would get round the rejection.
    return record.conflicts_with(requested, all(limits.replace_requests for limits in all_limits))


def check_no_conflict(record: Record, requested: Record, all_limits: tuple[Limits, ...]) -> None:
    if is_conflict(record, requested, all_limits):
        raise record.conflict()


def load_for_attempt(
    context: CallContext,
    task: TaskView,
    requested: Record,
    limits: tuple[Limits, ...],
    row: RowContext | None = None,
) -> Flow[tuple[LimitCheck, Attempt]]:
    """Read the task, and with it the pause, the limits' totals, its look-alikes and outside runs.

    ``execute.py`` makes the checks that count, in the transaction that records the send.
    """
    while True:
        expected, all_limits = (
            context.client.stored_limits,
            context.client.with_stored_limits(limits),
        )
        pooled = context.client.service_limits
        check = LimitCheck(all_limits, requested.operation, context.stamp(), service_limits=pooled)
        look_alikes = LookAlikeCheck(requested, context.stamp(), duplicate_window(all_limits), row)
        runs = runs_like(requested.operation, check.budgets_since)
        reads = look_alikes.added_to(check.reads)
        yield from task.load(evolve(reads, runs=runs, facts=(progress_name(context),)))
        if task.stored.limits == expected:
            break
    context.client.wallet_view.journal_keeps_runs = task.stored.outside_runs is not None
    attempt = Attempt(limit_violation=check.violation(task.stored))
    if task.record.is_unpaid:
        check_namesakes_of_key(context, task.stored)
        attempt.look_alike = look_alikes.find(task.record, task.stored, context.client.lost_tasks)
    return check, attempt


def check_server(context: CallContext, task: TaskView) -> Flow[RequestError | None]:
    """Require the sign that the server honours dry runs and idempotency keys.

    Old self-hosted servers ignore one or both, and no reply shows that until they have paid.
    """
    client = context.client
    if client.server_is_recent:
        return None
    was_read = yield from task.refresh(ExtraReads(facts=(_SERVER_IS_RECENT,)))
    if not (was_read and task.stored.facts.get(_SERVER_IS_RECENT)):
        cap = read_daily_cap((yield from context.request(SPEND_CAP_PATH)))
        if isinstance(cap, RequestError):
            return cap
        yield from task.write_facts({_SERVER_IS_RECENT: "yes"})
    client.server_is_recent = True
    return None


def is_wallet_confirmed(state: CallState) -> bool:
    """Return whether this call's API key may act on the task, or report its payment."""
    record = state.record
    if record.is_unpaid or (record.payment and not record.wallet):
        return True  # Nothing is open, or the payment records no wallet to compare.
    return state.context.client.key_fingerprint in record.key_fingerprints


def confirm_wallet(state: CallState) -> Flow[Undecided | None]:
    """Check that an API key which is new to this task pays from the task's wallet.

    KeeperHub keeps idempotency keys per organisation. Under another organisation's API key, a
    repeated send would be a second payment.
    """
    context, record = state.context, state.record
    if record.wallet is None:
        return WALLET_UNCONFIRMED
    wallet = read_wallet((yield from context.request(USER_PATH)))
    if isinstance(wallet, RequestError):
        problem = WALLET_UNCONFIRMED.problem
        problem = evolve(problem, message=f"{problem.message} {wallet.problem.message}")
        return evolve(undecided_after(wallet, "retry"), problem=problem)
    if wallet is None:
        return WALLET_UNCONFIRMED
    if wallet != record.wallet:
        raise TaskConflict(
            f"Task {record.task_id!r} is already {record.operation.value}, {record.state}, from "
            f"the wallet {record.wallet}; this API key pays from {wallet}. Use that wallet's key.",
            earlier=record.operation.value,
            state=record.state,
        )
    fingerprint = context.client.key_fingerprint
    yield from state.task.apply(lambda latest: events.key_confirmed(latest, wallet, fingerprint))
    return None
