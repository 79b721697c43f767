"""What new work must pass before it is sent: its simulation, and the host's approval."""

from collections.abc import Sequence

import attrs

from .._runtime.commands import Approve, Flow
from .._runtime.context import CallContext
from .._runtime.pacing import Priority
from .._runtime.task_view import TaskView
from .._task.record import ExecutionSnapshot, Record, dry_run_executed
from .._values.limits import Limits
from .._values.outcomes import Simulation
from .._values.reasons import Problem, Reason
from .._values.transfer import Transfer, body_of
from .._wire.execute import Passed, SimulatorDown, execute_path, read_dry_run
from .._wire.lookups import CHAINS_PATH, USER_PATH, lacks_chain, read_wallet

_CANNOT_SIMULATE = Problem(
    Reason.WRONG_ENDPOINT,
    "This KeeperHub service takes a simulation for a real payment, so it cannot be used safely. "
    "Upgrade it, and reconcile.",
)


def simulate(call: CallContext, book: TaskView, work: Record) -> Flow[Passed | Problem]:
    transfer, chain_checked = work.transfer, False
    body = body_of(transfer, simulate=True).encode()
    yield call.notify("simulating", f"Simulating {transfer}.")
    while not call.client.server_executes_dry_runs:
        answer = yield from call.request(execute_path(work.kind), Priority.SIMULATE, body)
        result = read_dry_run(answer)
        if isinstance(result, ExecutionSnapshot):
            yield from _executed(call, book, work, result)
            return attrs.evolve(_CANNOT_SIMULATE, execution_id=result.id)
        if isinstance(result, Passed):
            yield call.notify("simulated", "The simulation passed.")
            if result.wallet:
                return result
            wallet = read_wallet((yield from call.request(USER_PATH)))
            return attrs.evolve(result, wallet=wallet if isinstance(wallet, str) else None)

        problem = result.problem
        if problem.reason == Reason.NO_ANSWER:  # A lost dry run leaves nothing in doubt.
            problem = Problem(Reason.DEADLINE, "KeeperHub did not answer the simulation in time.")
        call.last_problem = problem
        yield call.notify("refused" if result.unsent else "setback", result.problem.message)
        if not result.retryable:
            return problem
        if isinstance(result, SimulatorDown) and not chain_checked:
            chain_checked = True
            if lacks_chain((yield from call.request(CHAINS_PATH)), transfer.chain.id):
                message = f"This KeeperHub service has not enabled {transfer.chain.name}."
                return Problem(Reason.UNSUPPORTED_CHAIN, message, vouched_by="keeperhub")
        yield from call.back_off(result.retry_after)
    return _CANNOT_SIMULATE


def _executed(
    call: CallContext, book: TaskView, work: Record, seen: ExecutionSnapshot
) -> Flow[None]:
    call.client.server_executes_dry_runs = True
    now, fingerprint = call.stamp(), call.client.key_fingerprint
    yield from book.note(lambda record: dry_run_executed(record, work, seen, fingerprint, now))
    yield call.notify("answered", _CANNOT_SIMULATE.message, seen.id)


def preview_of(transfer: Transfer, result: Passed | Problem) -> Simulation:
    if isinstance(result, Passed):
        return Simulation(
            transfer=transfer,
            passed=True,
            message=f"The simulation of {transfer} passed.",
            wallet=result.wallet,
            gas_estimate=result.gas_estimate,
        )
    return Simulation(
        transfer=transfer,
        passed=False,
        message=result.message,
        reason=result.reason,
        detail=result.detail,
    )


def approve(
    call: CallContext, limits: Sequence[Limits], transfer: Transfer, passed: Passed
) -> Flow[Problem | None]:
    for callback in filter(None, (each.approve for each in limits)):
        yield call.notify("approving", "Waiting for approval.")
        answer = yield Approve(
            approve=callback,
            transfer=transfer,
            simulation=preview_of(transfer, passed),
            timeout=call.timeout(call.time_left),
        )
        if answer is not True:
            call.last_problem = Problem(Reason.DEADLINE, "The approval did not come in time.")
            call.check_deadline()
            return Problem(Reason.NOT_APPROVED, "The payment was not approved.")
    return None
