"""The ``list`` and ``show`` commands, which read only the journal."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TextIO, get_args

import click

from keeperhub_async import UnreadableTask
from keeperhub_core import Task, TaskState
from keeperhub_core._shared import counted, format_amount, printable, quote_value

from ._errors import Refusal
from ._invocation import Invocation, journal_options
from ._outcomes import Exit, format_time, operation_fields, show_commands, summarise
from ._requests import current_state
from ._terminal import Page, abbreviate_addresses, shorten

_LEAST_ID_WIDTH = 12
_AFTER_DECISION = {
    "waiting": "Nothing was sent. To review the request:",
    "approved": "Run the payment again to send it. To take the approval back:",
    "rejected": "No client of this journal sends it. To lift the rejection:",
}


def describe_journal(invocation: Invocation) -> str:
    """Say where a command looked, because an empty result usually means the wrong place."""
    journal = invocation.journal_client()
    namespace = f", namespace {quote_value(journal.namespace)}" if journal.namespace else ""
    return f"in the journal {journal.name} for {journal.base_url}{namespace}"


def task_not_found(invocation: Invocation, task_id: str) -> Refusal:
    return Refusal("not_found", f"There is no task {task_id!r} {describe_journal(invocation)}.")


def report_unreadable(invocation: Invocation, unreadable: Sequence[UnreadableTask]) -> Exit:
    """Warn about each task that a listing had to leave out, and return the exit code."""
    page = invocation.terminal.err
    for task in unreadable:
        page.prose(str(task), "warning", label="Warning: ", hang=False)
    if unreadable:
        page.prose("To check the whole journal:")
        page.line(f"  {invocation.command('doctor', online=False)}", "strong")
    return Exit.UNKNOWN if unreadable else Exit.SUCCEEDED


def _state_in_words(task: Task) -> str:
    """Return the state, or the more exact word for what became of a request for approval."""
    word = task.approval and current_state(task.approval)
    if word == "rejected" and task.state == "failed":
        return word
    return word if word in ("approved", "expired") and task.state == "held" else task.state


def show_tasks(page: Page, tasks: Iterable[Task]) -> int:
    """Print a table with one line for each task, and return how many there were.

    In a pipe, a line holds the whole id and the explorer link, for grep. At a terminal it is made
    to fit, and a summary follows.
    """
    rows = [
        (
            _state_in_words(task),
            f"{task.updated_at:%Y-%m-%d}",
            summarise(task.operation),
            task.operation.chain.name,
            task.explorer_link or task.transaction_hash or "-",
            task.task_id,
        )
        for task in tasks
    ]
    if rows and page.is_terminal:
        _show_fitted(page, rows)
    elif rows:
        page.table([("STATE", "UPDATED", "AMOUNT", "CHAIN", "TRANSACTION", "TASK"), *rows], "")
    return len(rows)


def _show_fitted(page: Page, rows: Sequence[Sequence[str]]) -> None:
    states, days, amounts, chains, _, ids = zip(*rows, strict=True)
    columns = [("STATE", *states), ("UPDATED", *days)]
    columns.append(("AMOUNT", *(abbreviate_addresses(amount) for amount in amounts)))
    on_chain = f" on {chains[0]}" if len(set(chains)) == 1 else ""
    if not on_chain:
        columns.append(("CHAIN", *chains))
    room = max(page.width - sum(max(map(len, column)) + 2 for column in columns), _LEAST_ID_WIDTH)
    columns.append(("TASK", *(shorten(task_id, room) for task_id in ids)))
    page.table(zip(*columns, strict=True), "")
    counts = ", ".join(f"{count:,} {state}" for state, count in Counter(states).most_common())
    page.prose(f"{counted(len(rows), 'task')}{on_chain}: {counts}.", "strong")
    if any(len(printable(task_id)) > room for task_id in ids):
        page.prose(
            'For whole ids and links, pipe the list, as in "keeperhub list | less".', "faint"
        )


def _write_json(tasks: Iterable[Task], unreadable: Sequence[UnreadableTask], out: TextIO) -> None:
    """Write one task at a time. ``unreadable`` is complete only once ``tasks`` has been read."""
    out.write('{"tasks": [')
    for number, task in enumerate(tasks):
        out.write((",\n" if number else "\n") + json.dumps(task.to_dict()))
    out.write(f'\n], "unreadable": {json.dumps([task.to_dict() for task in unreadable])}}}\n')


@click.command("list")
@click.option("--state", type=click.Choice(get_args(TaskState)), help="Only these tasks.")
@click.option("--batch", metavar="NAME", help="Only the rows of this payout.")
@journal_options
@click.pass_obj
def list_tasks(invocation: Invocation, state: TaskState | None, batch: str | None) -> Exit:
    """List the journal's tasks. It needs no API key."""
    terminal = invocation.terminal
    unreadable: list[UnreadableTask] = []
    with invocation.journal_client() as journal:
        tasks = journal.tasks(state, batch=batch, on_unreadable=unreadable.append)
        if terminal.json:
            try:
                with terminal.whole_output() as stream:
                    _write_json(tasks, unreadable, stream)
            except OSError as error:
                message = f"The list could not be written: {error.strerror}."
                raise Refusal("not_written", message) from None
        elif not show_tasks(terminal.out, tasks) and not unreadable:
            what = f"{state} tasks" if state else "tasks"
            of_batch = f" of batch {quote_value(batch)}" if batch else ""
            terminal.out.prose(f"No {what}{of_batch} {describe_journal(invocation)}.")
    return report_unreadable(invocation, unreadable)


@click.command()
@click.argument("task_id")
@journal_options
@click.pass_obj
def show(invocation: Invocation, task_id: str) -> Exit:
    """Show one task and its history. It needs no API key."""
    with invocation.journal_client() as journal:
        task = journal.show(task_id)
    if task is None:
        raise task_not_found(invocation, task_id)
    page = invocation.terminal.out
    page.line(f"{task.task_id} is {_state_in_words(task)}.", "strong")
    page.fields(
        {
            **operation_fields(task.operation, task.spending),
            "Reason": task.reason,
            "Approved by": task.approved_by,
            "Wallet": task.wallet,
            "Paid from": task.paying_account if task.paying_account != task.wallet else None,
            "Execution": ", ".join(task.execution_ids) or None,
            "Hash": task.transaction_hash,
            "Link": task.explorer_link,
            "Fee": task.fee and f"{format_amount(task.fee)} {task.operation.chain.coin}",
        }
    )
    for day, entries in groupby(task.history, lambda entry: entry.at.date()):
        page.line()
        page.line(f"{day}, UTC", "strong")
        for entry in entries:
            is_unnamed = entry.by and entry.kind == "resolved"  # Other decisions name their author.
            message = f"{entry.message} (By {entry.by}.)" if is_unnamed else entry.message
            page.prose(message, "faint", label=f"  {entry.at:%H:%M:%S}  {entry.kind:<11}")
    if task.state == "unresolved":
        page.line()
        page.prose("The money may have moved. This command finds out, and never sends:")
        show_commands(invocation, page, [invocation.command("status", "--task-id", task.task_id)])
    elif task.state == "queued" and task.expires_at:
        page.line()
        page.prose(f"A worker will pay it, until {format_time(task.expires_at)}. To stop that:")
        cancel = invocation.command("cancel", about=[task_id], online=False)
        show_commands(invocation, page, [cancel])
    elif task.approval and current_state(task.approval) == "expired":
        page.line()
        page.prose("Its request has expired unpaid. Run the payment again to make a new one.")
    elif task.approval:
        page.line()
        page.prose(_AFTER_DECISION[task.approval.state])
        name = "approve" if task.approval.state == "waiting" else "withdraw"
        show_commands(invocation, page, [invocation.command(name, about=[task_id], online=False)])
    invocation.terminal.document(task.to_dict())
    return Exit.SUCCEEDED
