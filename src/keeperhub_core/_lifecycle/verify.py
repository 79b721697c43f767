"""Phase 5, verify: read the status of the task's executions, and record what it proves.

The reply to a send is not proof, because a replayed reply is frozen at the time of the first one.
``verdicts.py`` has the rules for what a status proves, and ``examine.py`` checks it against a node.
"""

from .._runtime.commands import Flow, Phase
from .._runtime.context import CallContext
from .._runtime.task_view import TaskView
from .._task import events
from .state import CallState
from .verdicts import Paid, Undecided, Unpaid, Verdict


def verify(state: CallState) -> Flow[Undecided | None]:
    context, record, undecided = state.context, state.record, []
    context.phase = Phase.VERIFY
    for execution in record.unsettled:
        yield context.notify("verifying", "Reading the execution's status.", execution.id)
        verdict = yield from state.examiner.examine(execution.id, record)
        yield from record_verdict(context, state.task, verdict)
        if isinstance(verdict, Paid):
            return None
        if isinstance(verdict, Undecided):
            undecided.append(verdict)
    if not undecided or not state.record.unsettled or state.record.payment:
        return None
    # Report the execution that waiting is most likely to settle.
    return max(undecided, key=lambda each: each.cause)


def record_verdict(context: CallContext, task: TaskView, verdict: Verdict) -> Flow[None]:
    now = context.stamp()
    match verdict:
        case Paid(payment, node_agrees):
            yield from task.apply(
                lambda record: events.task_paid(record, payment, node_agrees, now)
            )
        case Unpaid(snapshot, problem, node_agrees):
            yield from task.apply(
                lambda record: events.execution_failed(record, snapshot, problem, node_agrees, now)
            )
        case Undecided(snapshot=latest, disputed=disputed) if latest:
            # Most polls learn nothing new, and those need no write.
            if events.execution_updated(task.record, latest, disputed, now) is not task.record:
                yield from task.apply(
                    lambda record: events.execution_updated(record, latest, disputed, now)
                )
