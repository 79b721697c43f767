"""The commands that settle unresolved tasks: ``reconcile``, ``resume`` and ``resolve``."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal

import click

from keeperhub_async import KeeperHub
from keeperhub_core import (
    Failed,
    Outcome,
    Reason,
    ResolutionRefused,
    Step,
    Succeeded,
    Task,
    Unknown,
)
from keeperhub_core._shared import counted

from ._errors import Refusal, confirm
from ._invocation import Invocation, by_option, client_options, limits_option
from ._outcomes import (
    TONES,
    Exit,
    as_json,
    exit_code,
    report,
    show_commands,
    show_outcome,
    with_flags,
)
from ._tasks import describe_journal, show_tasks
from ._terminal import shorten
from ._transfer import refuse_api_key


def _settle(
    invocation: Invocation, total: int, run: Callable[[KeeperHub], Sequence[Outcome]]
) -> Exit:
    """Call ``run`` on ``total`` tasks with a progress bar, and report the outcomes, worst last."""
    terminal, lock = invocation.terminal, threading.Lock()
    with terminal.progress(total) as advance:

        def on_step(step: Step) -> None:
            if step.outcome is not None:
                with lock:
                    advance(step.task_id or "", step.outcome.outcome)

        with invocation.hub(on_step) as hub:
            outcomes = sorted(run(hub), key=lambda each: (exit_code([each]), each.task_id or ""))

    _show_by_cause(invocation, outcomes)
    if outcomes:
        tally = Counter(outcome.outcome for outcome in outcomes)
        counts = ", ".join(f"{count:,} {word}" for word, count in tally.items())
        terminal.out.line(f"{counted(len(outcomes), 'task')}: {counts}.", "strong")
    else:
        terminal.out.prose(f"Nothing is unresolved {describe_journal(invocation)}.")
    code = exit_code(outcomes)
    documents = [as_json(invocation, outcome) for outcome in outcomes]
    terminal.document({"outcome": code.name.lower(), "outcomes": documents})
    return code


def _show_by_cause(invocation: Invocation, outcomes: Sequence[Outcome]) -> None:
    by_cause = defaultdict(list)
    for outcome in outcomes:
        by_cause[_cause(outcome)].append(outcome)
    for alike in by_cause.values():
        if len(outcomes) == 1:
            show_outcome(invocation, alike[0])
        else:
            _show_alike(invocation, alike)
        invocation.terminal.out.line()


def _cause(outcome: Outcome) -> tuple[str, ...]:
    if isinstance(outcome, Succeeded):
        return (outcome.outcome,)
    return outcome.outcome, outcome.reason, outcome.next_step


def _show_alike(invocation: Invocation, outcomes: Sequence[Outcome]) -> None:
    """Explain once the outcomes that have one cause, and give each task one line."""
    page, first = invocation.terminal.out, outcomes[0]
    heading = f"{counted(len(outcomes), 'task')} {first.outcome}"
    if isinstance(first, Succeeded):
        page.line(f"{heading}.", TONES[first.outcome])
    else:
        label = f"{heading} ({first.reason}). "
        example = "The first: " if any(each.message != first.message for each in outcomes) else ""
        message = example + with_flags(first.message)
        page.prose(message, TONES[first.outcome], label=label, hang=False)
    for outcome in outcomes:
        page.line(f"  {shorten(outcome.task_id or '', page.width - 2)}")
    if isinstance(first, Failed):
        page.prose("No money moved. Try again with the same task ids.")
    elif isinstance(first, Unknown):
        if first.reason in (Reason.OUTSIDE_PAYMENT, Reason.CATCHING_UP):
            advice, command = "To see the runs, and what to do:", invocation.command("audit")
        elif first.next_step == "retry":
            advice, command = "To continue, without paying twice:", invocation.command("resume")
        elif first.next_step == "wait":
            advice, command = "To check again later:", invocation.command("reconcile")
        else:
            advice = (
                f"A person must look at each, and `resolve --reason {first.reason}` can then "
                "decide them together. This shows what to do about the first:"
            )
            command = invocation.command("status", "--task-id", first.task_id or "")
        page.prose(f"The money may have moved: never pay it under a new task id. {advice}")
        show_commands(invocation, page, [command])


@click.command()
@client_options
@click.pass_obj
def reconcile(invocation: Invocation) -> Exit:
    """Check every unresolved task. It never sends."""
    with invocation.journal_client() as journal:
        total = len(journal.to_settle()[0])
    return _settle(invocation, total, KeeperHub.reconcile)


@click.command()
@click.argument("task_ids", nargs=-1, metavar="[TASK_ID]...")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@limits_option
@client_options
@click.pass_obj
def resume(invocation: Invocation, task_ids: Sequence[str], yes: bool) -> Exit:
    """Finish unresolved tasks, repeating a send where that is safe.

    It works on the tasks that you name, or else on all unresolved tasks. A task whose request
    never reached KeeperHub is paid now. No task is paid twice, and a failed task is not retried.
    """
    task_ids = list(dict.fromkeys(task_ids))
    with invocation.hub() as hub:
        readable, unreadable = hub.journal.to_settle(task_ids or None)
        tasks = map(hub.show, readable)
        unresolved = [task for task in tasks if task and task.state == "unresolved"]
    if unresolved:
        page = invocation.terminal.before_asking(yes)
        show_tasks(page, unresolved)
        if not yes:
            question = f"Resume {counted(len(unresolved), 'task')}? Any not yet paid may be paid."
            confirm(invocation, question, tasks=[task.to_dict() for task in unresolved])
        page.line()
    # Tasks that became unresolved during the question were not confirmed, so they are left out.
    chosen = task_ids or [
        *(task.task_id for task in unresolved),
        *(task.task_id for task in unreadable if task.task_id),
    ]
    if chosen:
        invocation.recovery_command = invocation.command("resume", about=task_ids)
    return _settle(invocation, len(chosen), lambda hub: hub.resume(chosen))


@click.command()
@click.argument("task_ids", nargs=-1, metavar="[TASK_ID]...")
@click.option(
    "--reason",
    type=click.Choice([each.value for each in Reason]),
    metavar="REASON",
    help="Decide every unresolved task whose outcome has this reason, such as insufficient_gas.",
)
@click.option(
    "--execution-id",
    metavar="ID",
    callback=refuse_api_key,
    help="The execution that made this task's payment.",
)
@click.option("--declare", type=click.Choice(["paid", "unpaid"]), help="What you found.")
@click.option("--transaction-hash", metavar="HASH", help="With paid: the transaction that paid.")
@click.option(
    "--ruled-out",
    multiple=True,
    metavar="ID",
    help="With unpaid: an execution or a hash that you checked, and that did not pay. Repeatable.",
)
@click.option(
    "--skip-wait",
    is_flag=True,
    help="With unpaid: trust KeeperHub's word that it broadcast nothing, without waiting.",
)
@click.option("--note", help="How you know. At a terminal, you are asked for it.")
@click.option("--yes", is_flag=True, help="With --reason: do not ask for confirmation.")
@by_option
@client_options
@click.pass_obj
def resolve(
    invocation: Invocation,
    task_ids: Sequence[str],
    reason: str | None,
    execution_id: str | None,
    declare: Literal["paid", "unpaid"] | None,
    transaction_hash: str | None,
    ruled_out: Sequence[str],
    skip_wait: bool,
    note: str | None,
    yes: bool,
    by: str | None,
) -> Exit:
    """Record your own decision on tasks whose outcome is unknown.

    Once a task is declared unpaid, the next transfer or payout pays it, so look at the wallet's
    history first. Each task is checked by itself. The exit code is the worst outcome, which is 1
    for a task that is declared unpaid.
    """
    if (execution_id is None) == (declare is None):
        raise click.UsageError("Give either --execution-id or --declare.")
    if bool(task_ids) == bool(reason):
        raise click.UsageError("Give either task ids or --reason.")
    if execution_id and len(task_ids) != 1:
        raise click.UsageError("--execution-id goes with one task id, since an execution pays one.")
    if transaction_hash is not None and (declare != "paid" or len(task_ids) != 1):
        raise click.UsageError("--transaction-hash goes with one task id and --declare paid.")
    if (ruled_out or skip_wait) and declare != "unpaid":
        raise click.UsageError("--ruled-out and --skip-wait go only with --declare unpaid.")
    for each in ruled_out:
        refuse_api_key(None, None, each)
    with invocation.hub() as hub:
        if note is None and invocation.terminal.can_ask:
            note = invocation.terminal.ask("How do you know? This is kept in the task's history:")
        if not note:
            raise click.UsageError("Nothing was recorded: give a --note that says how you know.")
        decide = partial(
            hub.resolve,
            note=note,
            execution_id=execution_id,
            declare=declare,
            transaction_hash=transaction_hash,
            ruled_out=ruled_out,
            skip_wait=skip_wait,
            by=by,
        )

        def refusal(task_id: str, error: ResolutionRefused) -> Refusal:
            task = hub.show(task_id)
            advice, commands = _after_refusal(invocation, error, task, ruled_out, skip_wait)
            return Refusal("resolution_refused", f"{error} {advice}", next_commands=commands)

        if len(task_ids) == 1:
            try:
                return report(invocation, decide(task_ids[0]))
            except ResolutionRefused as error:
                raise refusal(task_ids[0], error) from None
        if reason:
            task_ids = _tasks_with_reason(invocation, hub, reason, f"{declare}", yes)
        outcomes, refused = [], {}
        for task_id in dict.fromkeys(task_ids):
            try:
                outcomes.append(decide(task_id))
            except ResolutionRefused as error:
                refused[task_id] = refusal(task_id, error)
    return _report_decisions(invocation, outcomes, refused)


def _tasks_with_reason(
    invocation: Invocation, hub: KeeperHub, reason: str, declare: str, yes: bool
) -> list[str]:
    """Return the tasks that stay unknown for this reason, once a person has confirmed them."""
    unknown = (each for each in hub.reconcile() if isinstance(each, Unknown))
    found = (hub.show(each.task_id) for each in unknown if each.task_id and each.reason == reason)
    tasks = sorted(filter(None, found), key=lambda task: task.task_id)
    if tasks:
        page = invocation.terminal.before_asking(yes)
        show_tasks(page, tasks)
        if not yes:
            question = f"Declare {counted(len(tasks), 'task')} {declare}?"
            confirm(invocation, question, tasks=[task.to_dict() for task in tasks])
        page.line()
    return [task.task_id for task in tasks]


def _report_decisions(
    invocation: Invocation, outcomes: Sequence[Outcome], refused: Mapping[str, Refusal]
) -> Exit:
    page = invocation.terminal.out
    _show_by_cause(invocation, outcomes)
    for refusal in refused.values():
        page.prose(with_flags(str(refusal)), "warning", label="Refused. ", hang=False)
        show_commands(invocation, page, refusal.more["next_commands"])
        page.line()
    page.line(f"{counted(len(outcomes), 'task')} decided, {len(refused):,} refused.", "strong")
    code = Exit.UNKNOWN if refused else exit_code(outcomes)
    invocation.terminal.document(
        {
            "outcome": code.name.lower(),
            "outcomes": [as_json(invocation, outcome) for outcome in outcomes],
            "refused": [
                {"task_id": task_id, "message": with_flags(str(refusal)), **refusal.more}
                for task_id, refusal in refused.items()
            ],
        }
    )
    return code


def _after_refusal(
    invocation: Invocation,
    error: ResolutionRefused,
    task: Task | None,
    ruled_out: Sequence[str],
    skip_wait: bool,
) -> tuple[str, list[str]]:
    """Return advice and the commands that can follow a refused decision.

    The commands have no ``--note``, so a script that runs them blindly decides nothing.
    """
    if task is None:
        return "To see the tasks that it holds:", [invocation.command("list", online=False)]
    if not (error.candidates or error.can_skip_wait):
        status = invocation.command("status", "--task-id", task.task_id)
        return "To see where the task stands:", [status]
    choices = [["--execution-id", id] for id in error.matches]
    unpaid = ["--declare", "unpaid"] + ["--skip-wait"] * (skip_wait or error.can_skip_wait)
    for id in dict.fromkeys((*ruled_out, *error.candidates)):
        unpaid += ["--ruled-out", id]
    commands = [
        invocation.command("resolve", *choice, about=[task.task_id])
        for choice in (*choices, unpaid)
    ]
    return f"Once you are sure, run {'one of these' if choices else 'this'}:", commands
