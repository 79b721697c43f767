"""Between simulate and execute: get the approvals that the limits ask for."""

from .._runtime.commands import Approve, Flow
from .._values.reasons import Problem, Reason
from . import outcomes
from .state import CallState

_CALLBACK_TOO_SLOW = Problem(Reason.DEADLINE, "The approval did not come in time.")
_CALLBACK_REFUSED = Problem(Reason.NOT_APPROVED, "The payment was not approved.")
_CALLBACK_RAISED = Problem(
    Reason.APPROVAL_UNAVAILABLE,
    "The approval callback raised an exception, which is in the log. Nobody has rejected the "
    "payment, so try again later.",
)


def approve(state: CallState) -> Flow[None]:
    if problem := (yield from _ask_callbacks(state)):
        yield from state.refuse_attempt(problem)
    else:
        state.attempt.approved = True


def _ask_callbacks(state: CallState) -> Flow[Problem | None]:
    """Ask each ``Limits.approve`` callback in turn. Every one of them must answer True."""
    context, operation, dry_run = state.context, state.requested.operation, state.attempt.dry_run
    assert dry_run
    for callback in (limits.approve for limits in state.limits if limits.approve):
        context.check_not_draining()
        context.step_aside()
        yield context.notify("approving", "Waiting for approval.")
        state.rechecked_at.clear()  # A person can take long enough for a transaction to land.
        answer = yield Approve(
            approve=callback,
            transfer=operation.value,
            simulation=outcomes.simulation(operation, dry_run),
            timeout=context.timeout(context.time_left),
        )
        if isinstance(answer, Exception):
            return _CALLBACK_RAISED
        if answer is not True:
            context.last_problem = _CALLBACK_TOO_SLOW
            context.check_deadline()
            context.check_not_draining()
            return _CALLBACK_REFUSED
    return None
