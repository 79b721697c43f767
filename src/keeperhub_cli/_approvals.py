"""The ``approvals``, ``approve``, ``reject`` and ``withdraw`` commands. None needs an API key."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar, get_args

import click

from keeperhub_async import JournalClient
from keeperhub_core import ApprovalRefused, ApprovalRequest, ApprovalState
from keeperhub_core._shared import counted, parse_task_id, quote_value

from ._controls import describe_pause
from ._errors import Refusal
from ._invocation import Invocation, by_option, journal_options
from ._outcomes import Exit, show_commands
from ._requests import (
    count_approvals,
    current_state,
    headline,
    joint_fingerprint,
    requests_as_json,
    show_requests,
)
from ._tasks import describe_journal, task_not_found

F = TypeVar("F", bound=Callable[..., Any])

_AFTER_APPROVAL = (
    "Approving sends nothing. To pay, run the same payment or payout again, unless it is queued."
)
_STATES = (*get_args(ApprovalState), "expired")


@click.command()
@click.option(
    "--state",
    type=click.Choice([*_STATES, "all"]),
    default="waiting",
    metavar="STATE",
    help="waiting (the default), approved, rejected, expired or all.",
)
@click.option("--batch", metavar="NAME", help="Only the rows of this payout.")
@journal_options
@click.pass_obj
def approvals(invocation: Invocation, state: str, batch: str | None) -> Exit:
    """List the payments that wait for approval."""
    page, states = invocation.terminal.out, _STATES if state == "all" else [state]
    with invocation.journal_client() as journal:
        every_request, pause = _requests(journal, _STATES, batch), journal.paused()
    requests = [each for each in every_request if current_state(each) in states]
    show_requests(page, requests)
    if pause:
        page.prose(describe_pause(pause), "warning")
    if not requests:
        page.prose(_none_found(invocation, states, batch))
    elif state == "waiting":
        chosen = ["--batch", batch] if batch else []
        about = [] if batch else [requests[0].task_id]
        which = "it" if len(requests) == 1 else "them all" if batch else "the first"
        page.prose(f"To decide on {which}, run one of these:")
        commands = [
            invocation.command(name, *chosen, about=about, online=False)
            for name in ("approve", "reject")
        ]
        show_commands(invocation, page, commands)
    if expired := sum(current_state(each) == "expired" for each in every_request):
        page.prose(
            f"{counted(expired, 'request')} expired unpaid. Running a payment again makes a new "
            "request." + ("" if "expired" in states else " To see which, add --state expired."),
            "warning",
        )
    invocation.terminal.document({**requests_as_json(requests), "pause": pause and pause.to_dict()})
    return Exit.SUCCEEDED


def _decision_options(batch_help: str) -> Callable[[F], F]:
    options = (
        click.argument("task_ids", nargs=-1, metavar="[TASK_ID]..."),
        click.option("--batch", metavar="NAME", help=batch_help),
        click.option("--note", help="The reason, which is kept in the task's history."),
        by_option,
    )

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


@click.command()
@_decision_options("All the waiting rows of this payout.")
@click.option("--fingerprint", metavar="HASH", help="Do not ask, if this is what is waiting.")
@click.option("--pay", is_flag=True, help='Submit it too, for "keeperhub worker" to pay.')
@journal_options
@click.pass_obj
def approve(
    invocation: Invocation,
    task_ids: Sequence[str],
    batch: str | None,
    note: str | None,
    by: str | None,
    fingerprint: str | None,
    pay: bool,
) -> Exit:
    """Show held payments, and approve them.

    It asks first. A script must pass the --fingerprint that "keeperhub approvals" shows. Approving
    sends nothing: a worker pays a submitted task, and any other must be run again.
    """
    name = _check_usage(task_ids, batch, by)
    with invocation.journal_client() as journal:
        requests = [_named_request(invocation, journal, each) for each in _unique(task_ids)]
        requests = requests or _batch_requests(invocation, journal, ["waiting"], batch)
        show_requests(invocation.terminal.before_asking(fingerprint is not None), requests)
        _confirm(invocation, requests, fingerprint)
        shown = {request.task_id: request for request in requests}

        def record(task_id: str) -> ApprovalRequest:
            # A request can change or be rejected during the question, so the journal checks again.
            # A fingerprint may be older than a rejection, so only a person's yes lifts one.
            request = shown[task_id]
            return journal.approve(
                task_id,
                fingerprint=request.fingerprint,
                by=name,
                note=note,
                lift_rejection=request.state == "rejected" and fingerprint is None,
                pay=pay,
            )

        return _decide(
            invocation,
            list(shown),
            record,
            "Approved",
            "A worker pays it." if pay else _AFTER_APPROVAL,
        )


@click.command()
@_decision_options("All the held rows of this payout.")
@journal_options
@click.pass_obj
def reject(
    invocation: Invocation,
    task_ids: Sequence[str],
    batch: str | None,
    note: str | None,
    by: str | None,
) -> Exit:
    """Refuse held payments, even approved ones.

    No client of the journal sends a rejected task, until a person approves it or withdraws the
    rejection. Corrected details under the same id make a new request.
    """
    name, unrejected = _check_usage(task_ids, batch, by), ["waiting", "approved", "expired"]
    with invocation.journal_client() as journal:
        return _decide(
            invocation,
            _unique(task_ids) or _batch_ids(invocation, journal, unrejected, batch),
            lambda task_id: journal.reject(task_id, by=name, note=note),
            "Rejected",
            'A rejection holds until a person lifts it with "keeperhub withdraw".',
        )


@click.command()
@_decision_options("All the approved rows of this payout.")
@journal_options
@click.pass_obj
def withdraw(
    invocation: Invocation,
    task_ids: Sequence[str],
    batch: str | None,
    note: str | None,
    by: str | None,
) -> Exit:
    """Take back an approval or a rejection.

    A task that was held then waits for a new decision. An approval can be withdrawn until the
    payment is sent.
    """
    name = _check_usage(task_ids, batch, by)
    with invocation.journal_client() as journal:
        return _decide(
            invocation,
            _unique(task_ids) or _batch_ids(invocation, journal, ["approved"], batch),
            lambda task_id: journal.withdraw(task_id, by=name, note=note),
            "Withdrew the decision on",
            "A task that was held waits for a new decision. Any other can be sent again.",
        )


def _check_usage(task_ids: Sequence[str], batch: str | None, by: str | None) -> str:
    """Check the arguments of a decision, and return the name of the person who makes it."""
    if bool(task_ids) == bool(batch):
        raise click.UsageError("Give either a TASK_ID or --batch.")
    if not by:
        raise click.UsageError("Give your name with --by.")
    return by


def _unique(task_ids: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(parse_task_id, task_ids)))


def _requests(
    journal: JournalClient, states: Collection[str], batch: str | None
) -> list[ApprovalRequest]:
    prefix = "" if batch is None else f"{batch}:"
    requests = (each for each in journal.approvals(None) if each.task_id.startswith(prefix))
    return [each for each in requests if current_state(each) in states]


def _none_found(invocation: Invocation, states: Sequence[str], batch: str | None) -> str:
    of_batch = f" of batch {quote_value(batch)}" if batch else ""
    return f"No request{of_batch} is {' or '.join(states)} {describe_journal(invocation)}."


def _batch_requests(
    invocation: Invocation, journal: JournalClient, states: Sequence[str], batch: str | None
) -> list[ApprovalRequest]:
    if requests := _requests(journal, states, batch):
        return requests
    raise ApprovalRefused(_none_found(invocation, states, batch))


def _batch_ids(
    invocation: Invocation, journal: JournalClient, states: Sequence[str], batch: str | None
) -> list[str]:
    return [each.task_id for each in _batch_requests(invocation, journal, states, batch)]


def _named_request(invocation: Invocation, journal: JournalClient, task_id: str) -> ApprovalRequest:
    """Return a task's request, or refuse before a person is asked about one that cannot pass."""
    if (task := journal.show(task_id)) is None:
        raise task_not_found(invocation, task_id)
    if (request := journal.approval(task_id)) is None:
        why = f"it is {task.state}, and has no request for approval."
    elif current_state(request) == "expired":
        why = "its request has expired. Run the payment again to make a new one."
    else:
        return request
    raise ApprovalRefused(f"Nothing was approved. Task {task_id!r} was left as it is: {why}")


def _confirm(
    invocation: Invocation, requests: Sequence[ApprovalRequest], fingerprint: str | None
) -> None:
    """Raise ``Refusal`` unless a person or the fingerprint confirms exactly these requests."""
    terminal, kind = invocation.terminal, "not_confirmed"
    what = headline(requests[0]) if len(requests) == 1 else f"all {len(requests):,} requests"
    if any(request.state == "rejected" for request in requests):
        what += ", and so lift a rejection"
    if fingerprint is not None:
        if fingerprint.strip().lower() == joint_fingerprint(requests):
            return
        kind = "approval_refused"
        why = "that is not the fingerprint of what is waiting, which may have changed."
    elif not terminal.can_ask:
        why = "there is no terminal to confirm at. Check the details, and add their --fingerprint."
    elif terminal.ask(f"Approve {what}? [y/N]").lower() in ("y", "yes"):
        return
    else:
        why = "you did not confirm."
    raise Refusal(kind, f"Nothing was approved: {why}", **requests_as_json(requests))


def _decide(
    invocation: Invocation,
    task_ids: Sequence[str],
    record: Callable[[str], ApprovalRequest | None],
    verb: str,
    advice: str,
) -> Exit:
    """Record a decision on each task. One that is refused does not stop the others."""
    terminal = invocation.terminal
    decided: list[dict[str, Any]] = []
    refused: list[dict[str, str]] = []
    for task_id in task_ids:
        try:
            request = record(task_id)
        except ApprovalRefused as error:
            refused.append({"task_id": task_id, "message": str(error)})
        else:
            decided.append({"task_id": task_id, "request": request and request.to_dict()})
            terminal.out.prose(f"{task_id!r}.", "good", label=f"{verb} ")
            if request and request.state == "waiting" and request.approvals:
                message = f"Its approvals are {count_approvals(request)}, each from another person."
                terminal.out.prose(message, "warning", label="  Still held. ")
    if decided:
        terminal.out.prose(advice)
    if refused:
        message = refused[0]["message"]
        if len(task_ids) > 1:
            for each in refused:
                terminal.err.prose(each["message"], label="- ")
            message = f"The decision was refused for {len(refused):,} of {len(task_ids):,} tasks."
        raise Refusal("approval_refused", message, decided=decided, refused=refused)
    terminal.document({"decided": decided, "refused": refused})
    return Exit.SUCCEEDED
