"""Presents an outcome as text, JSON and an exit code, with the commands to run next."""

import enum
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from keeperhub_core import (
    ContractCall,
    Failed,
    Outcome,
    Reason,
    Spending,
    Step,
    Succeeded,
    Transfer,
    Unknown,
)
from keeperhub_core._shared import HELD, counted, format_amount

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
_PERSON_MUST_ACT = {
    Reason.AWAITING_APPROVAL: ("approve", "A person reviews it with this command:"),
    Reason.DUPLICATE: (
        "approve",
        "If the repeat is meant, add --allow-repeat, or have a person review it with this command:",
    ),
    Reason.NOT_APPROVED: ("show", "To see who rejected it, and why:"),
    Reason.PAUSED: ("doctor", "To see who paused sending, and how to lift the pause:"),
    Reason.OVER_BUDGET: ("budget", "Try again later. To see what is left of each budget:"),
}


def exit_code(outcomes: Iterable[Outcome]) -> Exit:
    """Return the worst outcome's code. Unknown is worse than failed."""
    return max((Exit[outcome.outcome.upper()] for outcome in outcomes), default=Exit.SUCCEEDED)


def is_held(outcome: Outcome | None) -> bool:
    return isinstance(outcome, Failed) and outcome.reason in HELD


def format_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def rough_duration(seconds: float) -> str:
    """Write a length of time roughly, in the one unit that suits it."""
    if seconds < 90:
        return counted(round(seconds), "second")
    if seconds < 90 * 60:
        return counted(round(seconds / 60), "minute")
    return counted(round(seconds / 3600), "hour")


def with_flags(message: str) -> str:
    """Replace the names of ``resolve``'s arguments in a library message with their flags."""
    return re.sub(r"(?<= )(ruled|skip)_(out|wait)\b", r"--\1-\2", message)


def summarise(operation: Transfer | ContractCall) -> str:
    """Return a transfer's amount and asset, or the name of the function that a call runs."""
    if isinstance(operation, Transfer):
        return f"{format_amount(operation.amount)} {operation.asset}"
    return f"{operation.function.name}()"


def describe_spending(spending: Spending) -> str:
    return f"{format_amount(spending.amount)} {spending.asset}"


def operation_fields(
    operation: Transfer | ContractCall, spending: Spending | None = None
) -> dict[str, object]:
    """Describe a transfer or a call completely, as labelled lines.

    A token function's arguments are in base units, so ``spending`` gives them in whole units too.
    """
    chain = operation.chain
    if isinstance(operation, Transfer):
        amount = f"{summarise(operation)} on {chain.name}"
        return {"Amount": amount, "Recipient": operation.recipient, **_label_fields(operation)}
    fields: dict[str, object] = {
        "Function": operation.function.signature,
        "Contract": f"{operation.contract} on {chain.name}",
        "Value": f"{format_amount(operation.value)} {chain.coin}" if operation.value else None,
    }
    arguments = zip(operation.function.inputs, operation.to_dict()["args"], strict=True)
    for number, (parameter, value) in enumerate(arguments, 1):
        fields[f"Argument {number}"] = f"{value} ({parameter.name})" if parameter.name else value
    if spending and not operation.value:
        moves = operation.function.name.startswith("transfer")
        fields["Amount" if moves else "Allowance"] = describe_spending(spending)
        fields["Recipient" if moves else "Spender"] = spending.recipient
    return fields | _label_fields(operation)


def _label_fields(operation: Transfer | ContractCall) -> dict[str, object]:
    source = ", by a model" if operation.labels_by_model else ""
    return {f"Payee{source}": operation.payee, f"Memo{source}": operation.memo}


def next_commands(invocation: Invocation, unknown: Unknown, again: str | None = None) -> list[str]:
    """Return the command that settles an Unknown, or several for a person to choose from.

    ``again`` is the command that gave this outcome, if running it again is safe.
    """
    task_id, step = unknown.task_id, unknown.next_step
    if task_id is None:
        return [invocation.command("status", "--wait", about=[unknown.execution_id or ""])]
    if unknown.reason == Reason.TASK_CONFLICT:
        return [invocation.command("show", about=[task_id], online=False)]
    if unknown.reason == Reason.NOT_FOUND and unknown.operation is None:
        return [invocation.command("list", online=False)]
    if unknown.reason == Reason.OUTSIDE_PAYMENT and step == "resolve":
        ids = [each.execution_id for each in unknown.candidates if each.matches]
        attach = [
            invocation.command("resolve", "--execution-id", id, about=[task_id]) for id in ids
        ]
        return [invocation.command("audit"), *attach]
    if unknown.reason == Reason.QUEUED:
        return [invocation.command("worker", "--until-idle")]
    if step == "resolve":
        choices = [
            ["--execution-id", each.execution_id] for each in unknown.candidates if each.matches
        ]
        choices += [["--declare", "paid"], ["--declare", "unpaid"]]
        if unknown.reason == Reason.NOT_FOUND and unknown.execution_id:
            choices[-1] += ["--ruled-out", unknown.execution_id]
        return [invocation.command("resolve", *choice, about=[task_id]) for choice in choices]
    if step == "wait":
        return [invocation.command("status", "--task-id", task_id, "--wait")]
    if step == "review":
        return [again or invocation.command("status", "--task-id", task_id)]
    return [again or invocation.command("resume", about=[task_id])]


def after_refusal(invocation: Invocation, failed: Failed) -> tuple[str, list[str]] | None:
    """Return advice and a command, if a limit or a person's decision stopped the payment.

    The command has no ``--fingerprint``, so a script that runs it blindly approves nothing.
    """
    if failed.reason not in _PERSON_MUST_ACT or not failed.task_id:
        return None
    name, advice = _PERSON_MUST_ACT[Reason(failed.reason)]
    if name == "budget" and not invocation.limits:
        return None
    about = [failed.task_id] if name in ("approve", "show") else []
    return advice, [invocation.command(name, about=about, online=False)]


def as_json(invocation: Invocation, outcome: Outcome, again: str | None = None) -> dict[str, Any]:
    if isinstance(outcome, Unknown):
        return {**outcome.to_dict(), "next_commands": next_commands(invocation, outcome, again)}
    if isinstance(outcome, Failed) and (refusal := after_refusal(invocation, outcome)):
        return {**outcome.to_dict(), "next_commands": refusal[1]}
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
    label = "Not sent. " if is_held(outcome) else f"{word.capitalize()}. "
    tone = "warning" if is_held(outcome) else TONES[word]
    page.prose(with_flags(outcome.message), tone, label=label, hang=False)
    fields: dict[str, object] = {"Task": outcome.task_id}
    if not isinstance(outcome, Succeeded):
        fields |= operation_fields(outcome.operation) if outcome.operation else {}
        fields |= {"Reason": outcome.reason, "Detail": outcome.detail}
        fields |= {"Request": outcome.request_id}
    fields |= {"Execution": outcome.execution_id}
    if outcome.explorer_link:
        fields["Link"] = outcome.explorer_link
    else:
        fields["Hash"] = outcome.transaction_hash
    page.fields(fields)

    if isinstance(outcome, Succeeded):
        for event in outcome.events:
            page.fields({"Event": f"{event.name or 'not decoded'}, from {event.contract}"})
        if outcome.paid_earlier and again:
            page.prose("Nothing was paid this time. A different payment needs its own task id.")
    elif isinstance(outcome, Failed) and (refusal := after_refusal(invocation, outcome)):
        page.prose(f"No money moved. {refusal[0]}")
        show_commands(invocation, page, refusal[1])
        if is_held(outcome):
            page.prose("Once it is approved, run the payment again with the same task id.")
    elif isinstance(outcome, Failed):
        later = f"after {format_time(outcome.retry_at)}" if outcome.retry_at else "later"
        when = "once you have fixed the cause" if outcome.next_step == "fix" else later
        advice = f"Try again with the same task id {when}."
        if outcome.reason == Reason.TRANSFER_CAP:
            advice = "Only the server's operator can raise that limit, so pay it some other way."
        page.prose(f"No money moved. {advice}")
    elif outcome.reason == Reason.QUEUED:
        page.prose("Never pay it under a new task id. If no worker is running, run one:")
        show_commands(invocation, page, next_commands(invocation, outcome))
    else:
        for each in outcome.candidates:
            about = f"{each.execution_id}, {each.status}, {format_time(each.started_at)}"
            about += ", same details" if each.matches else ", details unknown"
            page.fields({"Candidate": about, "": each.transaction_hash})
        warning = "The money may have moved: never pay it under a new task id."
        page.prose(f"{warning} {_ADVICE[outcome.next_step]}")
        show_commands(invocation, page, next_commands(invocation, outcome, again))


def report(invocation: Invocation, outcome: Outcome, again: str | None = None) -> Exit:
    show_outcome(invocation, outcome, again)
    invocation.terminal.document(as_json(invocation, outcome, again))
    return exit_code([outcome])
