"""The ``limits`` commands, for the limits that the journal stores. None needs an API key."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from keeperhub_core import AllowedCall, Budget, Chain, CountLimit, Limits
from keeperhub_core._shared import counted, format_amount, format_duration

from ._errors import Refusal
from ._invocation import Invocation, by_option, journal_options
from ._outcomes import Exit, format_time
from ._tasks import describe_journal
from ._terminal import Page

F = TypeVar("F", bound=Callable[..., Any])

_PERIODS = ("duplicate_window", "approval_lifetime")


@click.group()
def limits() -> None:
    """Set or show the limits that bind every client.

    They are stored in the journal, so no command or program can forget them. With no --namespace,
    they bind every namespace.
    """


def _change_options(command: F) -> F:
    note = click.option("--note", help="The reason, which is kept in the history.")
    yes = click.option("--yes", is_flag=True, help="Do not ask first.")
    return yes(note(by_option(journal_options(command))))


@limits.command("set")
@click.argument("file")
@_change_options
@click.pass_obj
def set_limits(
    invocation: Invocation, file: str, yes: bool, note: str | None, by: str | None
) -> Exit:
    """Store a TOML file's limits in place of the stored ones."""
    return _change(invocation, Limits.from_file(file), yes, note, by)


@limits.command("clear")
@_change_options
@click.pass_obj
def clear_limits(invocation: Invocation, yes: bool, note: str | None, by: str | None) -> Exit:
    """Remove the stored limits."""
    return _change(invocation, None, yes, note, by)


def _change(
    invocation: Invocation, new: Limits | None, yes: bool, note: str | None, by: str | None
) -> Exit:
    if not by:
        raise click.UsageError("Give your name with --by.")
    terminal, where = invocation.terminal, describe_journal(invocation)
    if new:
        _show(terminal.before_asking(yes), new)
    action = "Replace the stored limits with these" if new else "Remove the stored limits"
    if not yes and not terminal.can_ask:
        raise Refusal("not_confirmed", "Nothing was changed: there is no terminal, so add --yes.")
    if not yes and terminal.ask(f"{action} {where}? [y/N]").lower() not in ("y", "yes"):
        raise Refusal("not_confirmed", "Nothing was changed: you did not confirm.")
    with invocation.journal_client() as journal:
        journal.set_limits(new, by=by, note=note)
    done = "These limits now bind every client" if new else "The stored limits are removed"
    terminal.out.prose(f"{done} {where}.", "good")
    terminal.document({"limits": new and new.to_dict()})
    return Exit.SUCCEEDED


@limits.command("show")
@journal_options
@click.pass_obj
def show_limits(invocation: Invocation) -> Exit:
    """Show the stored limits, and who has changed them."""
    page, where = invocation.terminal.out, describe_journal(invocation)
    with invocation.journal_client() as journal:
        in_force, history = journal.stored_limits(), journal.limits_history()
    for number, each in enumerate(in_force):
        page.prose("And these, for every namespace:" if number else f"The limits {where}:")
        _show(page, each)
    if not in_force:
        page.prose(f"No limits are stored {where}.")
    for change in history:
        what = f"{'Set' if change.limits else 'Removed'} by {change.by}"
        text = f"{what}: {change.note}" if change.note else f"{what}."
        page.prose(text, "faint", label=f"{format_time(change.at)}  ")
    invocation.terminal.document(
        {
            "limits": [each.to_dict() for each in in_force],
            "history": [change.to_dict() for change in history],
        }
    )
    return Exit.SUCCEEDED


def _show(page: Page, shown: Limits) -> None:
    """Print each limit that is not at its default, under its key in a limits file."""
    defaults = Limits().to_dict()
    names = [name for name, value in shown.to_dict().items() if value != defaults[name]]
    page.fields({name: _in_words(name, getattr(shown, name)) for name in names})


def _in_words(name: str, value: Any) -> str:
    match value:
        case dict():
            return ", ".join(f"{format_amount(amount)} {token}" for token, amount in value.items())
        case frozenset() | tuple():
            return "; ".join(sorted(_in_words(name, each) for each in value)) or "none"
        case Budget() | CountLimit():
            size = (
                f"{format_amount(value.amount)} {value.token}"
                if isinstance(value, Budget)
                else counted(value.count, "payment")
            )
            whom = " for each recipient" if value.per_recipient else ""
            return f"{size}{whom} in any {format_duration(value.window)}"
        case AllowedCall():
            chain = f" on {value.chain.name}" if value.chain else ""
            return f"{value.function} at {value.contract}{chain}{', with approval' * value.ask}"
        case Chain():
            return value.name
        case bool():
            return str(value).lower()
    return format_duration(value) if name in _PERIODS else str(value)
