"""The ``conclusion`` of each answer: what is known, and the one safe thing to do next.

A model follows a conclusion as an instruction, so these rules apply to all of them:

- It is made of the fixed sentences in this file and the tools' names. It never includes text from
  the service, a contract or the arguments.
- It says that a task is unpaid only when the outcome is ``Failed``.
- It never suggests a new task id, because that is how a model pays twice.
"""

import attrs

from keeperhub_core import (
    Chain,
    ContractCall,
    Failed,
    Outcome,
    Reason,
    Succeeded,
    Transfer,
    Unknown,
)

from .arguments import STATUS, TRANSFER

_SAME_ID = "Never use a new task_id for this work."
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
    f"{_NOTHING_DONE} An argument is wrong: fix what `message` names; do not retry as is. "
    f"{_SAME_ID}"
)
MISCONFIGURED = (
    f"{_NOTHING_DONE} The tool is not set up properly, which no argument can fix. Tell the user. "
    f"{_SAME_ID}"
)
UNEXPECTED_ERROR = (
    f"{_NOT_A_FAILURE} Repeat this call later, unchanged; that cannot pay twice. "
    f"If this answer comes again, tell the user. {_SAME_ID}"
)


@attrs.frozen
class ToolNames:
    """How descriptions and conclusions refer to the tools of one factory."""

    chain: Chain
    prefix: str

    @property
    def transfer(self) -> str:
        return self.prefix + TRANSFER

    @property
    def status(self) -> str:
        return self.prefix + STATUS

    def how_to_repeat(self, outcome: Outcome) -> str:
        if isinstance(outcome.operation, ContractCall):
            return "use the same contract tool again, with the same task_id and the same arguments"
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
    if isinstance(outcome, Failed):
        return f"{_failed(outcome, names)} {_SAME_ID}"
    return f"{_unknown(outcome, names)} {_SAME_ID}"


def of_conflict(state: str, earlier: Transfer | ContractCall) -> str:
    if state not in ("paid", "unresolved"):
        return (
            "This task_id already names the request in `message`, which was held for a person and "
            "has not been paid. It is unchanged, and nothing was sent. If it is wrong, ask the "
            "user to reject it. If this call is separate work, give that a task_id of its own."
        )
    if isinstance(earlier, ContractCall):
        status = "was made earlier" if state == "paid" else "may have been made"
        return (
            f"This task_id already names the contract call in `message`, which {status}. Nothing "
            f"new was sent. Tell the user what the task already is. {_SAME_ID}"
        )
    status = "was paid earlier" if state == "paid" else "may have been paid"
    return (
        f"This task_id already names the payment in `existing_task`, which {status}. Nothing new "
        f"was sent. Do not pay again: tell the user what the task already is. {_SAME_ID}"
    )


def looks_like_base_units(transfer: Transfer, reason: str | None) -> bool:
    amount = transfer.amount
    return reason in _TOO_MUCH and amount >= _ONE_CENT_IN_BASE_UNITS and amount == int(amount)


def _succeeded(outcome: Succeeded) -> str:
    if isinstance(outcome.operation, ContractCall):
        made = "was made earlier, and nothing new was sent" if outcome.paid_earlier else "was made"
        return f"The contract call {made}. The task is done: do not make it again."
    transfer = outcome.transfer
    if transfer is None:
        return "That execution succeeded, and nothing new was sent. Do not pay it again."
    paid = "Paid."
    if outcome.paid_earlier:
        paid = "This task was paid earlier, and nothing new was sent."
    if outcome.received not in (None, transfer.amount):
        return (
            f"{paid} The amount that arrived, in `received`, differs from the amount sent. "
            "Do not pay again or make up the difference. Tell the user."
        )
    return f"{paid} The task is done: do not pay it again."


def _failed(outcome: Failed, names: ToolNames) -> str:
    if outcome.operation is None:
        return (
            "That execution moved no money, but its task is not on record here, so another "
            "attempt may have paid for the same work. Do not pay it. Tell the user."
        )
    if outcome.transfer and looks_like_base_units(outcome.transfer, outcome.reason):
        return f"{_UNPAID} {BASE_UNITS}"
    if isinstance(outcome.operation, ContractCall) and outcome.reason == Reason.WOULD_REVERT:
        return (
            "The contract would refuse this call, so nothing was sent. Tell the user the reason in "
            "`message` and `untrusted_detail`. If an argument was wrong or the cause has passed, "
            "call this tool again with the same task_id."
        )
    match outcome.reason:
        case Reason.DUPLICATE:
            return (
                "The same payment was already made, or may have been, by the task in "
                "`related_task_id`, so nothing new was sent. Do not retry this call. Call "
                f"{names.status} with that task's id, and report its result to the user."
            )
        case Reason.NOT_ALLOWED:
            return f"{_UNPAID} The host's limits forbid this payment. {_NO_WORKAROUND}"
        case Reason.NOT_APPROVED:
            return f"{_UNPAID} The payment was not approved. {_NO_WORKAROUND}"
        case Reason.AWAITING_APPROVAL:
            return (
                f"{_UNPAID} A person must approve it first, and you cannot. Do not split the "
                "amount or work around it. Tell the user that it is waiting. It may work later: "
                f"once they say that it is approved, {names.how_to_repeat(outcome)}."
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
        case Reason.INVALID_INPUT:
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
