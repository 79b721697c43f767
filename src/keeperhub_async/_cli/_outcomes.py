"""Presents an outcome as text, JSON and an exit code, with the commands to run next."""

import enum
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from keeperhub_core import Failed, Outcome, Reason, Step, Succeeded, Transfer, Unknown
from keeperhub_core.formatting import format_amount

from ._invocation import Invocation
from ._terminal import Page, Tone


class Exit(enum.IntEnum):
    SUCCEEDED = 0
    FAILED = 1
    USAGE = 2
    UNKNOWN = 3


TONES: dict[str, Tone] = {"succeeded": "good", "failed": "bad", "unknown": "warning"}

_ADVICE = {
    "retry": "This command continues the task, and cannot pay twice:",
    "wait": "This command waits for the result:",
    "resolve": "Look at KeeperHub's dashboard and at the wallet's history in an explorer, then "
    "record what you found with one of these:",
    "review": "Put right what the message names, and then run:",
}


def exit_code(outcomes: Iterable[Outcome]) -> Exit:
    """Return the worst outcome's code. Unknown is worse than failed."""
    return max((Exit[outcome.outcome.upper()] for outcome in outcomes), default=Exit.SUCCEEDED)


def format_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def amount_of(transfer: Transfer) -> str:
    return f"{format_amount(transfer.amount)} {transfer.asset}"


def transfer_fields(transfer: Transfer) -> dict[str, object]:
    amount = f"{amount_of(transfer)} on {transfer.chain.name}"
    return {"Amount": amount, "Recipient": transfer.recipient}


def next_commands(invocation: Invocation, unknown: Unknown, again: str | None = None) -> list[str]:
    """Return the command that settles an Unknown, or several for a person to choose from.

    ``again`` is the command that gave this outcome, if running it again is safe.
    """
    task_id, step = unknown.task_id, unknown.next_step
    if task_id is None:
        return [invocation.command("status", "--wait", about=[unknown.execution_id or ""])]
    if unknown.reason == Reason.TASK_CONFLICT:
        return [invocation.command("show", about=[task_id], online=False)]
    if unknown.reason == Reason.NOT_FOUND and unknown.transfer is None:
        return [invocation.command("list", online=False)]
    if step == "resolve":
        choices = [("--execution-id", each.execution_id) for each in unknown.candidates]
        choices += [("--declare", "paid"), ("--declare", "unpaid")]
        return [invocation.command("resolve", *choice, about=[task_id]) for choice in choices]
    if step == "wait":
        return [invocation.command("status", "--task-id", task_id, "--wait")]
    if step == "review":
        return [again or invocation.command("status", "--task-id", task_id)]
    return [again or invocation.command("resume", about=[task_id])]


def as_json(invocation: Invocation, outcome: Outcome, again: str | None = None) -> dict[str, Any]:
    if isinstance(outcome, Unknown):
        return {**outcome.to_dict(), "next_commands": next_commands(invocation, outcome, again)}
    return outcome.to_dict()


def show_commands(invocation: Invocation, page: Page, commands: Sequence[str]) -> None:
    for command in commands:
        page.line(f"  {command}", "strong")
    if reminder := invocation.omitted_secrets:
        page.prose(reminder)


def show_step(page: Page, step: Step) -> None:
    if step.kind not in ("started", "finished"):
        page.prose(step.message, "faint", label=f"  {step.phase:<10}")


def show_outcome(invocation: Invocation, outcome: Outcome, again: str | None = None) -> None:
    page, word = invocation.terminal.out, outcome.outcome
    page.prose(outcome.message, TONES[word], label=f"{word.capitalize()}. ", hang=False)
    fields: dict[str, object] = {"Task": outcome.task_id}
    if not isinstance(outcome, Succeeded):
        fields |= transfer_fields(outcome.transfer) if outcome.transfer else {}
        fields |= {"Reason": outcome.reason, "Detail": outcome.detail}
        fields |= {"Request": outcome.request_id}
    fields |= {"Execution": outcome.execution_id}
    if outcome.explorer_link:
        fields["Link"] = outcome.explorer_link
    else:
        fields["Hash"] = outcome.transaction_hash
    page.fields(fields)

    if isinstance(outcome, Succeeded):
        if outcome.paid_earlier and again:
            page.prose("Nothing was paid this time.")
    elif isinstance(outcome, Failed):
        later = f"after {format_time(outcome.retry_at)}" if outcome.retry_at else "later"
        when = "once you have fixed the cause" if outcome.next_step == "fix" else later
        page.prose(f"No money moved. Try again with the same task id {when}.")
    else:
        page.table(
            ("Candidate", each.execution_id, each.status, format_time(each.started_at))
            for each in outcome.candidates
        )
        warning = "The money may have moved: never pay it under a new task id."
        page.prose(f"{warning} {_ADVICE[outcome.next_step]}")
        show_commands(invocation, page, next_commands(invocation, outcome, again))


def report(invocation: Invocation, outcome: Outcome, again: str | None = None) -> Exit:
    show_outcome(invocation, outcome, again)
    invocation.terminal.document(as_json(invocation, outcome, again))
    return exit_code([outcome])
