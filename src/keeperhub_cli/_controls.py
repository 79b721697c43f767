"""The commands that pause sending, and report on or maintain the journal, with no API key."""

import contextlib
import os

import attrs
import click

from keeperhub_async import JournalClient, UnreadableTask, copy_journal
from keeperhub_core import Balance, ConfigurationError, JournalError, Pause
from keeperhub_core._shared import counted, parse_address
from keeperhub_core.machine import UseJournal

from ._errors import Refusal
from ._invocation import (
    Invocation,
    by_option,
    has_api_key,
    journal_options,
    json_option,
    limits_option,
)
from ._outcomes import Exit, format_time, show_commands
from ._tasks import describe_journal

_TIMEOUT = 30.0
_MIGRATION_TIMEOUT = 3600.0


def describe_pause(pause: Pause) -> str:
    by = f" by {pause.by}" if pause.by else ""
    why = f", with the note {pause.note!r}" if pause.note else ""
    return f"New sends were paused{by} at {format_time(pause.since)}{why}."


def _warn_if_empty(invocation: Invocation, journal: JournalClient) -> bool:
    """Warn of a journal with no tasks, and return True. A mistyped path opens such a journal."""
    unreadable: list[UnreadableTask] = []
    if journal.list(limit=1, on_unreadable=unreadable.append) or unreadable:
        return False
    message = (
        "This journal has no tasks for this service and namespace. Check that --journal, "
        "--base-url and --namespace are those of the programs that pay."
    )
    invocation.terminal.err.prose(message, "warning", label="Warning: ", hang=False)
    return True


@click.command()
@click.option("--note", help="The reason, which doctor and unpause show.")
@by_option
@click.option("--allow-empty", is_flag=True, help="Pause a journal that has no tasks yet.")
@journal_options
@click.pass_obj
def pause(invocation: Invocation, note: str | None, by: str | None, allow_empty: bool) -> Exit:
    """Stop new sends from every user of the journal.

    It covers one service: the namespace that you name, or else all of them. Status reads go on.
    It fails if the journal has no tasks there, and needs no API key.
    """
    page = invocation.terminal.out
    with invocation.journal_client() as journal:
        is_empty = False
        try:
            journal.pause(note=note or None, by=by or None)
        except ConfigurationError as error:
            if not allow_empty:
                error.args = (str(error).replace("allow_empty=True", "--allow-empty"),)
                raise
            journal.pause(note=note or None, by=by or None, allow_empty=True)
            is_empty = True
        current = journal.paused()
    where = describe_journal(invocation) + ("" if journal.namespace else ", in any namespace")
    page.prose(f"No new send can begin {where}.", "warning", label="Paused. ", hang=False)
    page.prose("A send that is already on its way is still finished. To allow new sends again:")
    show_commands(invocation, page, [invocation.command("unpause", online=False)])
    invocation.terminal.document(
        {"pause": current and current.to_dict(), "empty_journal": is_empty}
    )
    return Exit.SUCCEEDED


@click.command()
@journal_options
@click.pass_obj
def unpause(invocation: Invocation) -> Exit:
    """Allow new sends again after a pause."""
    page, lifted, was_paused = invocation.terminal.out, None, True
    with invocation.journal_client() as journal:
        with contextlib.suppress(JournalError):  # A pause with a corrupt note can still be lifted.
            lifted = journal.paused()
            was_paused = lifted is not None
        if was_paused:
            journal.unpause()
        still_paused = [] if journal.namespace else _paused_namespaces(journal)
    if lifted:
        page.prose(describe_pause(lifted))
    if was_paused:
        page.prose("The pause is lifted. Run again any payment that it stopped.", "good")
    elif not still_paused:
        page.prose(f"Sending is not paused {describe_journal(invocation)}.")
    for name in still_paused:
        page.prose(f"The namespace {name!r} is still paused. To lift its own pause:", "warning")
        command = attrs.evolve(invocation, namespace=name).command("unpause", online=False)
        show_commands(invocation, page, [command])
    invocation.terminal.document(
        {"lifted": lifted and lifted.to_dict(), "still_paused": still_paused}
    )
    return Exit.SUCCEEDED


def _paused_namespaces(client: JournalClient) -> list[str]:
    """Return the service's namespaces that have tasks and are paused."""
    prefix, read = f"{client.scope} ", UseJournal(task_id=None, timeout=_TIMEOUT, read_pause=True)
    return [
        scope.removeprefix(prefix)
        for scope in client.journal.scopes(timeout=_TIMEOUT)
        if scope.startswith(prefix) and client.journal.use(scope, read).pause is not None
    ]


@click.command()
@limits_option
@click.option("--recipient", metavar="ADDRESS", help="Whom to report limits per recipient for.")
@journal_options
@click.pass_obj
def budget(invocation: Invocation, recipient: str | None) -> Exit:
    """Show what is left of each budget, stored or in --limits.

    Unresolved payments count as spent. It needs no API key.
    """
    page = invocation.terminal.out
    address = None if recipient is None else parse_address(recipient, "--recipient")
    with invocation.journal_client() as journal:
        if invocation.limits is None and not journal.stored_limits():
            raise click.UsageError(
                f"No limits are stored {describe_journal(invocation)}. Give --limits, the file "
                "that sets the budgets."
            )
        budgets, current = journal.budgets(invocation.limits, recipient=address), journal.paused()
        is_empty = bool(budgets) and _warn_if_empty(invocation, journal)
    for each in budgets:
        page.prose(str(each), "bad" if each.left == 0 else None, label="- ")
    if not budgets:
        page.prose("The limits set no budget and no count limit.")
    elif any(each.left is None for each in budgets):
        page.prose("To see what is left for one recipient, add --recipient ADDRESS.")
    if current:
        page.prose(describe_pause(current), "warning")
    invocation.terminal.document(
        {
            "budgets": [each.to_dict() for each in budgets],
            "pause": current and current.to_dict(),
            "empty_journal": is_empty,
        }
    )
    return Exit.SUCCEEDED


@click.command()
@journal_options
@click.pass_obj
def migrate(invocation: Invocation) -> Exit:
    """Bring the journal's tables up to date.

    Any other command does that too. Use this one to migrate a large journal before its workers
    start, or as the role that owns a PostgreSQL journal's tables. It needs no API key.
    """
    with invocation.journal_client() as journal:
        if journal.path and not os.path.exists(journal.path):
            raise Refusal("journal", f"There is no journal at {journal.path}.")
        journal.journal.scopes(timeout=_MIGRATION_TIMEOUT)  # The first use migrates it.
    invocation.terminal.out.prose(f"The journal {journal.name} is up to date.", "good")
    invocation.terminal.document({"journal": journal.name})
    return Exit.SUCCEEDED


@click.command("copy-journal")
@click.argument("source", metavar="FROM")
@click.argument("destination", metavar="TO")
@json_option
@click.pass_obj
def copy(invocation: Invocation, source: str, destination: str) -> Exit:
    """Move a journal to a new file or an empty PostgreSQL database.

    FROM and TO are paths or postgresql:// URLs. The copy is checked, and FROM is then retired, so
    that nothing pays from it again. If it is interrupted, run it again. It needs no API key.
    """
    tasks = copy_journal(source, destination)
    old, new = (JournalClient(each).name for each in (source, destination))
    page = invocation.terminal.out
    page.prose(f"The journal has moved to {new}, and has {counted(tasks, 'task')}.", "good")
    page.prose(f"{old} is retired. Give every program the new journal, and start it again.")
    invocation.terminal.document({"from": old, "to": new, "tasks": tasks})
    return Exit.SUCCEEDED


_NAMES_SHOWN = 20
_NEXT_COMMAND = {
    "unknown": "reconcile",
    "outside_payment": "audit",
    "waiting_approval": "approvals",
    "low_funds": "balances",
    "unknown_funds": "doctor",
    "unreadable": "doctor",
}


@click.command()
@journal_options
@click.pass_obj
def health(invocation: Invocation) -> Exit:
    """Exit 1, and name the tasks, if anything needs a person.

    It needs no API key. With one, it also checks that the wallet's balances cover the queue.
    """

    def read_balances() -> tuple[Balance, ...]:
        with invocation.hub() as hub:
            return hub.balances(deadline=_TIMEOUT)

    with invocation.journal_client() as journal:
        if journal.path and not os.path.exists(journal.path):  # A typo must not look healthy.
            raise Refusal("journal", f"There is no journal at {journal.path}.")
        report = journal.health(read_balances if has_api_key() else None)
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
