"""``reconcile``, ``resume`` and ``resolve``."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import click

from keeperhub_core import Outcome, Step
from keeperhub_core.formatting import counted

from .._client.sync_client import KeeperHub
from ._errors import confirm
from ._invocation import Invocation, client_options
from ._outcomes import Exit, as_json, exit_code, report, show_outcome
from ._tasks import show_tasks, whereabouts
from ._transfer import not_a_key


def _settle(
    invocation: Invocation, total: int, run: Callable[[KeeperHub], Sequence[Outcome]]
) -> Exit:
    terminal, lock = invocation.terminal, threading.Lock()
    with terminal.progress(total) as advance:

        def on_step(step: Step) -> None:
            if step.outcome is not None:
                with lock:
                    advance(step.task_id or "", step.outcome.outcome)

        with invocation.hub(on_step) as hub:
            outcomes = sorted(run(hub), key=lambda each: (exit_code([each]), each.task_id or ""))

    for outcome in outcomes:
        show_outcome(invocation, outcome)
        terminal.out.line()
    if outcomes:
        tally = Counter(outcome.outcome for outcome in outcomes)
        counts = ", ".join(f"{count:,} {word}" for word, count in tally.items())
        terminal.out.line(f"{counted(len(outcomes), 'task')}: {counts}.", "strong")
    else:
        terminal.out.prose(f"Nothing is unresolved {whereabouts(invocation)}.")
    code = exit_code(outcomes)
    documents = [as_json(invocation, outcome) for outcome in outcomes]
    terminal.document({"outcome": code.name.lower(), "outcomes": documents})
    return code


@click.command()
@client_options
@click.pass_obj
def reconcile(invocation: Invocation) -> Exit:
    """Check every unresolved task. It never sends."""
    with invocation.hub() as hub:
        total = len(hub.list("unresolved"))
    return _settle(invocation, total, KeeperHub.reconcile)


@click.command()
@click.argument("task_ids", nargs=-1, metavar="[TASK_ID]...")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@client_options
@click.pass_obj
def resume(invocation: Invocation, task_ids: Sequence[str], yes: bool) -> Exit:
    """Finish unresolved tasks, repeating a send where that is safe.

    It takes up these tasks, or all that are unresolved. One whose send never arrived is paid
    now; none is paid twice, and one that failed is not tried again.
    """
    task_ids = list(dict.fromkeys(task_ids))
    with invocation.hub() as hub:
        tasks = map(hub.show, task_ids) if task_ids else hub.list("unresolved")
        unresolved = [task for task in tasks if task and task.state == "unresolved"]
    if unresolved:
        page = invocation.terminal.before_asking(yes)
        show_tasks(page, unresolved)
        if not yes:
            question = f"Resume {counted(len(unresolved), 'task')}? Any not yet paid may be paid."
            confirm(invocation, question, tasks=[task.to_dict() for task in unresolved])
        page.line()
    # Only what was shown: others may have become unresolved while the question stood.
    chosen = task_ids or [task.task_id for task in unresolved]
    if chosen:
        invocation.way_back = invocation.command("resume", about=task_ids)
    return _settle(invocation, len(chosen), lambda hub: hub.resume(chosen))


@click.command()
@click.argument("task_id")
@click.option(
    "--execution-id", metavar="ID", callback=not_a_key, help="The execution that its send became."
)
@click.option("--declare", type=click.Choice(["paid", "unpaid"]), help="What you found.")
@click.option("--note", help="How you know. Asked for at a terminal.")
@client_options
@click.pass_obj
def resolve(
    invocation: Invocation,
    task_id: str,
    execution_id: str | None,
    declare: Literal["paid", "unpaid"] | None,
    note: str | None,
) -> Exit:
    """Record your own decision on a task that nothing can settle.

    After "--declare unpaid" the next transfer or payout pays the task, so look at the wallet's
    history first. The exit code is the task's outcome: 1 once it is declared unpaid.
    """
    if (execution_id is None) == (declare is None):
        raise click.UsageError("Give either --execution-id or --declare.")
    with invocation.hub() as hub:
        if note is None and invocation.terminal.can_ask:
            note = invocation.terminal.ask("How do you know? This is kept in the task's history:")
        if not note:
            raise click.UsageError("Nothing was recorded: give a --note that says how you know.")
        outcome = hub.resolve(task_id, note=note, execution_id=execution_id, declare=declare)
        return report(invocation, outcome)
