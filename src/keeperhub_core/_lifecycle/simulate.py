"""Phase 2, simulate: ask KeeperHub for a dry run. No attempt is sent unless its dry run passed."""

from attrs import evolve

from .._lookups import ServiceLookups
from .._operations.base import Operation
from .._runtime.commands import Flow, Phase
from .._runtime.context import CallContext
from .._runtime.pacing import Priority
from .._runtime.task_view import TaskView
from .._task import events
from .._task.record import Record
from .._values.chains import Chain
from .._values.executions import ExecutionSnapshot
from .._values.limits import Limits
from .._values.reasons import Problem, Reason
from .._values.time import elapsed
from .._wire.account import SAFES_PATH, read_safes
from .._wire.execute import DryRunPassed, SimulatorDown, execute_path, read_dry_run
from .._wire.lookups import CHAINS_PATH, USER_PATH, lacks_chain, read_wallet
from .._wire.request_errors import RequestError
from .key_protection import sync_server_clock
from .namesakes import check_namesakes_of_wallet
from .node_verifier import NodeVerifier
from .state import CHECK_LIFETIME, CallState
from .validate import check_server, load_for_attempt

_SERVER_CANNOT_SIMULATE = Problem(
    Reason.WRONG_ENDPOINT,
    "This KeeperHub service takes a simulation for a real payment, so it cannot be used safely. "
    "Upgrade it, and reconcile.",
)


def simulate(state: CallState) -> Flow[None]:
    context = state.context
    if (yield from context.turns.wait_for_admission(state.requested.operation.value.chain.id)):
        yield from state.task.refresh()  # Another caller may have paid the task during the wait.
        return
    context.phase = Phase.SIMULATE
    prepared = yield from prepare(context, state.requested.operation, state.limits)
    if isinstance(prepared, Problem):
        yield from state.refuse_attempt(prepared)
        return
    if prepared != state.requested.operation:  # Its spending is now known: check the limits again.
        state.requested = evolve(state.requested, operation=prepared)
        _, state.attempt = yield from load_for_attempt(
            context, state.task, state.requested, state.own_limits, state.row
        )
        return
    result = yield from dry_run(context, state.task, state.requested)
    if isinstance(result, Problem):
        if result.execution_id:  # The server executed the dry run.
            state.has_sent = state.may_have_paid = True
        yield from state.refuse_attempt(result)
        return
    state.attempt.dry_run, state.attempt.simulated_at = result, context.last_request_at
    context.last_problem = None
    yield from sync_server_clock(context)


def prepare(
    context: CallContext, operation: Operation, limits: tuple[Limits, ...]
) -> Flow[Operation | Problem]:
    """Let the operation make the look-ups that it needs before a dry run."""
    chain_id = operation.value.chain.id
    has_node = chain_id in context.client.verification.chain_ids
    node = NodeVerifier(context, chain_id) if has_node else None
    return operation.prepare(ServiceLookups(context), node, limits)


def dry_run_time_left(state: CallState) -> float:
    """Return for how many more seconds the last dry run allows a send."""
    context, simulated_at = state.context, state.attempt.simulated_at
    if not simulated_at or not context.server_clock_synced:
        return 0
    return CHECK_LIFETIME - elapsed(simulated_at, context.now)


def dry_run(
    context: CallContext, task: TaskView, requested: Record
) -> Flow[DryRunPassed | Problem]:
    """Repeat the dry run until it passes, or fails in a way that a retry cannot change."""
    operation, chain_checked = requested.operation, False
    path, body = execute_path(operation.kind), operation.request_body(simulate=True).encode()
    chain = operation.value.chain
    while error := (yield from check_server(context, task)):
        context.last_problem = _before_any_send(error.problem)
        if not error.retryable:
            return context.last_problem
        yield from context.back_off(error.retry_after)
    yield context.notify("simulating", f"Simulating {operation.value}.")
    while not context.client.server_executes_dry_runs:
        answer = yield from context.request(path, Priority.SIMULATE, body)
        result = read_dry_run(answer, operation.check_return_value)
        if isinstance(result, ExecutionSnapshot):
            return (yield from _record_executed_dry_run(context, task, requested, result))
        if isinstance(result, DryRunPassed):
            yield context.notify("simulated", "The simulation passed.")
            return (yield from _with_wallet(context, result))

        context.last_problem = problem = _before_any_send(result.problem)
        yield context.notify("refused" if result.unsent else "setback", result.problem.message)
        if not result.retryable:
            yield from check_namesakes_of_wallet(context, task)
            return (yield from _with_safe_advice(context, problem, chain))
        if isinstance(result, SimulatorDown) and not chain_checked:
            chain_checked = True
            if lacks_chain((yield from context.request(CHAINS_PATH)), chain.id):
                message = f"This KeeperHub service has not enabled {chain.name}."
                return Problem(Reason.UNSUPPORTED_CHAIN, message, vouched_by="keeperhub")
        yield from context.back_off(result.retry_after)
    return _SERVER_CANNOT_SIMULATE


def _before_any_send(problem: Problem) -> Problem:
    """Unlike a lost send, a request that is lost before it has moved nothing."""
    if problem.reason != Reason.NO_ANSWER:
        return problem
    return Problem(Reason.DEADLINE, "KeeperHub did not answer the simulation in time.")


def _with_wallet(context: CallContext, passed: DryRunPassed) -> Flow[DryRunPassed]:
    """Look the wallet up if the dry run did not name it.

    If that fails too, the task is stored with no wallet, and only this API key can recover it.
    """
    if passed.wallet:
        return passed
    wallet = read_wallet((yield from context.request(USER_PATH)))
    return evolve(passed, wallet=wallet if isinstance(wallet, str) else None)


def _with_safe_advice(context: CallContext, problem: Problem, chain: Chain) -> Flow[Problem]:
    """KeeperHub simulates from the signing wallet even when a Safe pays. Say so where one does."""
    if problem.reason not in (Reason.INSUFFICIENT_BALANCE, Reason.WOULD_REVERT):
        return problem
    safes = read_safes((yield from context.request(SAFES_PATH)))
    if isinstance(safes, RequestError):
        advice = "Whether a Safe pays on this chain could not be read; if one does, fund it too."
    elif chain.id in safes:
        advice = (
            f"The Safe {safes[chain.id]} pays on {chain.name}, but KeeperHub simulates from the "
            "signing wallet, so both accounts need the funds."
        )
    else:
        return problem
    return evolve(problem, message=f"{problem.message} {advice}")


def _record_executed_dry_run(
    context: CallContext, task: TaskView, requested: Record, execution: ExecutionSnapshot
) -> Flow[Problem]:
    """A server too old to know ``simulate`` executes the request. Record that as a send."""
    context.client.server_executes_dry_runs = True
    now, fingerprint = context.stamp(), context.client.key_fingerprint
    yield from task.apply(
        lambda record: events.dry_run_executed(record, requested, execution, fingerprint, now)
    )
    yield context.notify("answered", _SERVER_CANNOT_SIMULATE.message, execution.id)
    return evolve(_SERVER_CANNOT_SIMULATE, execution_id=execution.id)
