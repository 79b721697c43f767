"""The ``conclusion`` of each answer: what is known, and the one safe thing to do next.

A model follows a conclusion as an instruction, so these rules apply to all of them:

- It is made of the fixed sentences in this file, the tools' names and a date. It never includes
  text from the service, a contract or the arguments.
- It says that a task is unpaid only when the outcome is ``Failed``.
- It suggests another task id only for other work, since a retry under a new id pays twice.
"""

from datetime import UTC, datetime

import attrs

from keeperhub_core import (
    Chain,
    ContractCall,
    Failed,
    Outcome,
    Reason,
    Succeeded,
    TaskConflict,
    Transfer,
    Unknown,
)

from .arguments import LIST_PAYABLES, PAY, STATUS, TRANSFER

SAME_ID = "Never use a new task_id for this work."
_NOT_A_FAILURE = "The outcome is unknown. This is not a failure: the money may have moved."
_NOTHING_DONE = "This call did nothing, but an earlier call for the same work may have paid."
_UNPAID = "No money moved for this task."
_NO_WORKAROUND = "Do not retry as is, split the amount or work around it. Tell the user."

# An amount in base units is far too large, so it is refused for one of these reasons.
_TOO_MUCH = (
    Reason.INSUFFICIENT_BALANCE,
    Reason.WOULD_REVERT,
    Reason.TRANSFER_CAP,
    Reason.DAILY_CAP,
    Reason.NOT_ALLOWED,
    Reason.OVER_BUDGET,
)
_ONE_CENT_IN_BASE_UNITS = 10_000  # This is for USDC. Other assets have more decimals.

BASE_UNITS = (
    'The amount looks like base units, but `amount` is in whole units: 25 USDC is "25", not '
    '"25000000". If you converted it, call again with the amount in whole units and the same '
    "task_id. If the user did ask for this amount, do not change it: tell the user."
)
BAD_ARGUMENTS = (
    f"{_NOTHING_DONE} An argument is wrong: fix what `message` names; do not retry as is. {SAME_ID}"
)
UNKNOWN_ARGUMENT = (
    f"{_NOTHING_DONE} If the unknown argument asked for a dry run or another network, tell the "
    "user: without it, this would really pay. Otherwise fix what `message` names; do not retry as "
    f"is. {SAME_ID}"
)
NO_DRY_RUN = (
    "This call did nothing, and checked nothing: the tool has no dry run. Tell the user. Give "
    "dry_run false only if they ask for it to be done for real."
)
QUEUED_LOOK_ALIKE = (
    "This payment has NOT been made. It looks like another task, so a person will decide, and if "
    "they approve, it will be paid without you. Do not pay it another way. Tell the user."
)
MISCONFIGURED = (
    f"{_NOTHING_DONE} The tool is not set up properly, which no argument can fix. Tell the user. "
    f"{SAME_ID}"
)
OTHER_TASK = f"{_NOTHING_DONE} Tell the user what `message` says that the task is."
UNEXPECTED_ERROR = (
    f"{_NOT_A_FAILURE} Repeat this call later, unchanged; that cannot pay twice. "
    f"If this answer comes again, tell the user. {SAME_ID}"
)


@attrs.frozen
class ToolNames:
    """How descriptions and conclusions refer to the tools of one factory."""

    chain: Chain
    prefix: str
    has_payables: bool = False
    """Whether the host defines the payments, so that the model can change none of their details."""

    @property
    def transfer(self) -> str:
        return self.prefix + (PAY if self.has_payables else TRANSFER)

    @property
    def status(self) -> str:
        return self.prefix + STATUS

    def how_to_repeat(self, outcome: Outcome) -> str:
        if self.has_payables:
            return f"call {self.transfer} again with the same id"
        if isinstance(outcome.operation, ContractCall):
            return "call the same contract tool with the same task_id and arguments"
        # Tools for several chains can share a journal, and this one would pay on the wrong chain.
        if outcome.transfer and outcome.transfer.chain.id != self.chain.id:
            return (
                "repeat the original call, with the same task_id, on the tool that made it: "
                f"{self.transfer} pays on another chain"
            )
        return f"call {self.transfer} again with the same task_id and the same details"


def of_outcome(outcome: Outcome, names: ToolNames) -> str:
    if isinstance(outcome, Succeeded):
        return _succeeded(outcome)
    if isinstance(outcome, Unknown):
        conclusion = _unknown(outcome, names)
    elif isinstance(outcome.operation, ContractCall) and outcome.reason == Reason.WOULD_REVERT:
        return _would_revert(outcome, names)
    else:
        conclusion = _failed(outcome, names)
    return conclusion if names.has_payables else f"{conclusion} {SAME_ID}"


def of_conflict(
    conflict: TaskConflict,
    requested: Transfer | ContractCall,
    paid_at: datetime | None,
    names: ToolNames,
) -> str:
    unpaid = "has failed" if conflict.scope else "was held for a person and has not been paid"
    fates = {"paid": f"was paid{_on(paid_at)}", "unresolved": "may have been paid"}
    fates["queued"] = "is in the queue to be paid"
    fate = fates.get(conflict.state, unpaid)
    known = f"Nothing was sent: this id already names the task in `message`, which {fate}."
    is_anothers = conflict.scope or conflict.earlier == requested  # Another scope's or wallet's.
    if names.has_payables or is_anothers:
        return f"{known} Only a person can put that right. Tell the user."
    if _is_allowance(conflict.earlier) != _is_allowance(requested):
        return f"{known} An allowance is a step of its own, so give this step another task_id."
    return (
        f"{known} If this is the same work with changed details, never send it under another id: "
        "tell the user. Only work that the user asked for as well gets a task_id of its own."
    )


def not_listed(names: ToolNames) -> str:
    return (
        "Nothing was sent. Give the id of the payment that the user asked for, such as its invoice "
        f"number. {names.prefix}{LIST_PAYABLES} has the ids. If that payment is not there, tell "
        "the user, and do not pay another in its place."
    )


def _is_allowance(operation: Transfer | ContractCall) -> bool:
    names = ("approve", "increaseAllowance")
    return isinstance(operation, ContractCall) and operation.function.name in names


def _on(time: datetime | None) -> str:
    return f" on {time.astimezone(UTC).date()}" if time else ""


def looks_like_base_units(transfer: Transfer, reason: str | None) -> bool:
    amount = transfer.amount
    return reason in _TOO_MUCH and amount >= _ONE_CENT_IN_BASE_UNITS and amount == int(amount)


def _succeeded(outcome: Succeeded) -> str:
    transfer = outcome.transfer
    if outcome.operation is None:
        return "That execution succeeded, and nothing new was sent. Do not pay it again."
    verb, again = ("paid", "pay") if transfer else ("made", "make")
    done = "Paid." if transfer else "The contract call was made."
    if outcome.paid_earlier:
        subject = "task" if transfer else "contract call"
        done = f"This {subject} was {verb} earlier{_on(outcome.paid_at)}, and nothing new was sent."
    if transfer and outcome.received not in (None, transfer.amount):
        return (
            f"{done} The amount that arrived, in `received`, differs from the amount sent. "
            "Do not pay again or make up the difference. Tell the user."
        )
    tell = ", and tell the user that date" if outcome.paid_earlier and outcome.paid_at else ""
    return f"{done} The task is done: do not {again} it again{tell}."


def _would_revert(outcome: Failed, names: ToolNames) -> str:
    refused = "The contract would refuse this call, so it was not sent. Tell the user why."
    if names.has_payables:
        return f"{refused} Once the cause has passed, {names.how_to_repeat(outcome)}."
    return (
        f"{refused} If a step must come first, give that step its own task_id. Then, or with an "
        "argument corrected, call this tool again with the same task_id."
    )


def _failed(outcome: Failed, names: ToolNames) -> str:
    if outcome.operation is None:
        return (
            "That execution moved no money, but its task is not on record here, so another "
            "attempt may have paid for the same work. Do not pay it. Tell the user."
        )
    transfer = None if names.has_payables else outcome.transfer  # The model chose this one.
    if transfer and looks_like_base_units(transfer, outcome.reason):
        return f"{_UNPAID} {BASE_UNITS}"
    match outcome.reason:
        case Reason.DUPLICATE:
            return (
                "This payment has NOT been made. It looks like another task, so it is held, and a "
                "person will decide. Do not report it as paid. Tell the user, and do not retry "
                f"unless they say that it is approved. Then {names.how_to_repeat(outcome)}."
            )
        case Reason.NOT_ALLOWED:
            return f"{_UNPAID} The host's limits forbid this payment. {_NO_WORKAROUND}"
        case Reason.CANCELLED | Reason.EXPIRED:
            return f"{_UNPAID} It was cancelled or has expired. Do not retry. Tell the user."
        case Reason.NOT_APPROVED:
            return f"{_UNPAID} The payment was not approved. {_NO_WORKAROUND}"
        case Reason.AWAITING_APPROVAL:
            return (
                f"{_UNPAID} A person must approve it. Do not split it or work around it. Tell "
                "the user. It may work later: once they say that it is approved, "
                f"{names.how_to_repeat(outcome)}."
            )
        case Reason.APPROVAL_UNAVAILABLE:
            return (
                f"{_UNPAID} The approver could not be reached, so nobody has approved or rejected "
                "it. Do not work around it. It may work later: wait a little, then "
                f"{names.how_to_repeat(outcome)}."
            )
        case Reason.NOT_SENT:
            return (
                f"{_UNPAID} A person's decision is on record, but a decision sends nothing. It may "
                f"work later or at once: {names.how_to_repeat(outcome)}."
            )
        case Reason.PAUSED:
            return (
                f"{_UNPAID} A person has paused all payments. Do not work around it, or try "
                "other payments. Tell the user that it may work later, with the same task_id, "
                "once they lift the pause."
            )
        case Reason.OVER_BUDGET | Reason.DAILY_CAP:
            return (
                f"{_UNPAID} It would pass a spending limit, which can take hours or days to lift. "
                "Do not split the amount or work around it. Tell the user that it may work "
                "later, with the same task_id."
            )
        case Reason.INSUFFICIENT_BALANCE:
            return (
                f"{_UNPAID} The KeeperHub wallet holds too little. It may work later. Once the "
                f"user has funded that wallet, {names.how_to_repeat(outcome)}."
            )
        case Reason.INVALID_INPUT if not names.has_payables:
            return (
                f"{_UNPAID} KeeperHub rejected the input: fix it and keep the same task_id; "
                "do not retry as is."
            )
    if outcome.next_step == "fix":
        return (
            f"{_UNPAID} The KeeperHub account or its set-up does not allow it, as `message` "
            f"says, and only a person can fix that. {_NO_WORKAROUND}"
        )
    when = "After `retry_at`" if outcome.retry_at else "Once the cause in `message` has passed"
    return f"{_UNPAID} It may work later. {when}, {names.how_to_repeat(outcome)}."


def _unknown(outcome: Unknown, names: ToolNames) -> str:
    if outcome.reason == Reason.NOT_FOUND and outcome.operation is None:
        return (
            "Nothing is on record under this id. This is not a failure, and does not show that "
            f"the work is unpaid. Call {names.status} with the exact task_id of the original "
            "transfer; if this was it, tell the user."
        )
    if outcome.reason == Reason.QUEUED:
        return (
            "It is not paid yet. That is not a failure: it is queued, and will be paid without "
            "you once it has any approval that it needs. Do not pay it another way. Tell the user."
        )
    if outcome.reason == Reason.INSUFFICIENT_GAS:
        return (
            f"{_NOT_A_FAILURE} The KeeperHub wallet seems to be out of gas. Do not pay again, or "
            "try other payments. Tell the user that a person must fund the wallet with the "
            "chain's own coin, and then check this payment."
        )
    match outcome.next_step:
        case "wait" if isinstance(outcome.operation, ContractCall):  # There may be no status tool.
            step = f"Wait a little, then {names.how_to_repeat(outcome)}; that cannot pay twice."
        case "retry" if outcome.operation:
            step = f"To find out, {names.how_to_repeat(outcome)}; that cannot pay twice."
        case "retry" | "wait":
            name = "task_id" if outcome.task_id else "execution_id"
            step = f"Wait a little, then call {names.status} with the same {name}."
        case _:
            step = "Do not pay again. Tell the user that a person must check this payment."
    return f"{_NOT_A_FAILURE} {step}"
