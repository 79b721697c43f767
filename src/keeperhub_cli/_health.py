"""The ``health`` command, for cron and monitors."""

import os

import click

from ._errors import Refusal
from ._invocation import Invocation, journal_options
from ._outcomes import Exit, show_commands
from ._tasks import describe_journal

_NAMES_SHOWN = 20
_NEXT_COMMAND = {
    "unknown": "reconcile",
    "outside_payment": "audit",
    "waiting_approval": "approvals",
    "low_funds": "balances",
    "unreadable": "doctor",
}


@click.command()
@journal_options
@click.pass_obj
def health(invocation: Invocation) -> Exit:
    """Exit 1, and name the tasks, if anything needs a person.

    It reads only the journal, and needs no API key.
    """
    with invocation.journal_client() as journal:
        if journal.path and not os.path.exists(journal.path):  # A typo must not look healthy.
            raise Refusal("not_found", f"There is no journal at {journal.path}.")
        report = journal.health()
    page = invocation.terminal.out
    for problem in report.problems:
        page.prose(problem.message, "warning")
        names = [*problem.task_ids, *(f"execution {each}" for each in problem.execution_ids)]
        for name in names[:_NAMES_SHOWN]:
            page.line(f"  {name}")
        if rest := len(names[_NAMES_SHOWN:]):
            page.line(f"  and {rest:,} more, which --json lists")
        if command := _NEXT_COMMAND.get(problem.kind):
            show_commands(invocation, page, [invocation.command(command, online=False)])
    if report.is_healthy:
        page.prose(f"Nothing needs a person {describe_journal(invocation)}.", "good")
    backlog = ", ".join(f"{count:,} {state}" for state, count in report.backlog.items())
    page.prose(f"Backlog: {backlog}.")
    invocation.terminal.document(report.to_dict())
    return Exit.SUCCEEDED if report.is_healthy else Exit.FAILED
