"""A person who looks at the chain and resolves a task according to what it shows.

The person never lies, but can be out of date: a transaction may land between the look and the
``resolve`` call, or after it.
"""

from keeperhub_core import ResolutionRefused
from tests.harness.operations import effects


def decide(world, task_id, *, skip_wait=False, attach=True):
    """Returns the arguments of ``resolve`` for what the chain shows now.

    Args:
        skip_wait: Whether the person overrides the wait before "unpaid".
        attach: Whether the person names the execution that paid, or only declares the task paid.
    """
    decision = {"note": "I looked at the chain"}
    if done := world.judge.effects(task_id):
        paid = {"execution_id": done[0].execution_id} if attach else {"declare": "paid"}
        return decision | paid
    decision["declare"] = "unpaid"
    if skip_wait:
        decision["skip_wait"] = True
    if ruled_out := _other_payments_asked_about(world, task_id):
        decision["ruled_out"] = ruled_out
    return decision


def _other_payments_asked_about(world, task_id):
    """Returns the executions and hashes that a refusal named, and that paid for something else."""
    refusals = " ".join(
        str(call.outcome)
        for call in world.calls
        if call.task_id == task_id and isinstance(call.outcome, ResolutionRefused)
    )
    own = world.judge.effects(task_id)
    others = [each for each in effects(world.service).values() if each not in own]
    return [name for each in others for name in (each.execution_id, each.hash) if name in refusals]
