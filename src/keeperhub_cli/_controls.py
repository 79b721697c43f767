"""The ``pause``, ``unpause`` and ``budget`` commands, which use only the journal."""

import contextlib

import click

from keeperhub_async import JournalClient, UnreadableTask
from keeperhub_core import JournalError, Pause
from keeperhub_core.parsing import parse_address

from ._invocation import Invocation, by_option, journal_options, limits_option
from ._outcomes import Exit, format_time, show_commands
from ._tasks import describe_journal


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
@journal_options
@click.pass_obj
def pause(invocation: Invocation, note: str | None, by: str | None) -> Exit:
    """Stop new sends from every user of the journal.

    Status reads go on, and a send whose reply was lost is still repeated. It covers one service
    and one namespace, and needs no API key.
    """
    page = invocation.terminal.out
    with invocation.journal_client() as journal:
        journal.pause(note=note or None, by=by or None)
        current = journal.paused()
        page.prose(
            f"No new send can begin {describe_journal(invocation)}.",
            "warning",
            label="Paused. ",
            hang=False,
        )
        is_empty = _warn_if_empty(invocation, journal)
    page.prose("A send that is already open is still finished. To allow new sends again:")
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
    if lifted:
        page.prose(describe_pause(lifted))
    if was_paused:
        page.prose("The pause is lifted. Run again any payment that it stopped.", "good")
    else:
        page.prose(f"Sending is not paused {describe_journal(invocation)}.")
    invocation.terminal.document({"lifted": lifted and lifted.to_dict()})
    return Exit.SUCCEEDED


@click.command()
@limits_option
@click.option("--recipient", metavar="ADDRESS", help="Whom to report limits per recipient for.")
@journal_options
@click.pass_obj
def budget(invocation: Invocation, recipient: str | None) -> Exit:
    """Show what is left of each budget in --limits.

    Unresolved payments count as spent. It needs no API key.
    """
    if invocation.limits is None:
        raise click.UsageError("Give --limits, the file that sets the budgets.")
    page = invocation.terminal.out
    address = None if recipient is None else parse_address(recipient, "--recipient")
    with invocation.journal_client() as journal:
        budgets, current = journal.budgets(invocation.limits, recipient=address), journal.paused()
        is_empty = bool(budgets) and _warn_if_empty(invocation, journal)
    for each in budgets:
        page.prose(str(each), "bad" if each.left == 0 else None, label="- ")
    if not budgets:
        page.prose("The limits file sets no budget and no count limit.")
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
