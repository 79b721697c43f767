"""``list`` and ``show``, which read the journal alone."""

from collections.abc import Iterable
from itertools import groupby
from typing import get_args

import click

from keeperhub_core import Task, TaskState
from keeperhub_core.formatting import quote_value

from .._client.endpoints import parse_base_url
from ._errors import Refusal
from ._invocation import Invocation, journal_options
from ._outcomes import Exit, amount_of, show_commands, transfer_fields
from ._terminal import Page


def whereabouts(invocation: Invocation) -> str:
    """An empty answer most often means the wrong journal, service or namespace."""
    namespace = f", namespace {quote_value(invocation.namespace)}" if invocation.namespace else ""
    base_url = parse_base_url(invocation.base_url)
    return f"in the journal {invocation.journal_name} for {base_url}{namespace}"


def show_tasks(page: Page, tasks: Iterable[Task]) -> None:
    rows = [
        (
            task.state,
            f"{task.updated_at:%Y-%m-%d}",
            amount_of(task.transfer),
            task.transfer.chain.name,
            task.task_id,
        )
        for task in tasks
    ]
    page.table([("STATE", "UPDATED", "AMOUNT", "CHAIN", "TASK"), *rows], indent="")


@click.command("list")
@click.option("--state", type=click.Choice(get_args(TaskState)), help="Only these tasks.")
@journal_options
@click.pass_obj
def list_tasks(invocation: Invocation, state: TaskState | None) -> Exit:
    """List the journal's tasks. It needs no API key."""
    terminal = invocation.terminal
    with invocation.journal_client() as journal_client:
        tasks = journal_client.tasks(state)
        if terminal.json:
            terminal.document({"tasks": [task.to_dict() for task in tasks]})
        elif found := list(tasks):
            show_tasks(terminal.out, found)
        else:
            terminal.out.prose(f"No {f'{state} ' if state else ''}tasks {whereabouts(invocation)}.")
    return Exit.SUCCEEDED


@click.command()
@click.argument("task_id")
@journal_options
@click.pass_obj
def show(invocation: Invocation, task_id: str) -> Exit:
    """Show one task and its history. It needs no API key."""
    with invocation.journal_client() as journal_client:
        task = journal_client.show(task_id)
    if task is None:
        raise Refusal("not_found", f"There is no task {task_id!r} {whereabouts(invocation)}.")
    page = invocation.terminal.out
    page.line(f"{task.task_id} is {task.state}.", "strong")
    page.fields(
        {
            **transfer_fields(task.transfer),
            "Wallet": task.wallet,
            "Executions": ", ".join(task.execution_ids) or None,
        }
    )
    for day, entries in groupby(task.history, lambda entry: entry.at.date()):
        page.line()
        page.line(f"{day}, UTC", "strong")
        for entry in entries:
            page.prose(entry.message, "faint", label=f"  {entry.at:%H:%M:%S}  {entry.kind:<11}")
    if task.state == "unresolved":
        page.line()
        page.prose("The money may have moved. This finds out, and never sends:")
        show_commands(invocation, page, [invocation.command("status", "--task-id", task.task_id)])
    invocation.terminal.document(task.to_dict())
    return Exit.SUCCEEDED
