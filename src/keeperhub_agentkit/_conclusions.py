"""What a model is told to do next.

A model obeys a conclusion, so each is made of the fixed sentences here and the host's prefix:
nothing from the service, a contract or the arguments. Each gives one next step. None says that a
task is unpaid without the journal's word, and none offers a new task id, which is how a model
pays twice.
"""

import attrs

from keeperhub_core import Chain, Failed, Outcome, Reason, Succeeded, Unknown

from ._arguments import STATUS, TRANSFER

_SAME_ID = "Never use a new task_id for this work."
_NOT_A_FAILURE = "The outcome is unknown. This is not a failure: the money may have moved."
_NOTHING_DONE = "This call did nothing, but an earlier call for the same work may have paid."
_UNPAID = "No money moved for this task."
_NO_WAY_ROUND = "Do not retry as is, split the amount or work around it. Tell the user."

BAD_ARGUMENTS = (
    f"{_NOTHING_DONE} An argument is wrong: fix what `message` names; do not retry as is. "
    f"{_SAME_ID}"
)
MISCONFIGURED = (
    f"{_NOTHING_DONE} The tool is not set up properly, which no argument can fix. Tell the user. "
    f"{_SAME_ID}"
)
BROKEN = (
    f"{_NOT_A_FAILURE} Repeat this call later, unchanged; that cannot pay twice. "
    f"If this answer comes again, tell the user. {_SAME_ID}"
)


@attrs.frozen
class Speaker:
    """The pair of tools that is answering."""

    chain: Chain
    prefix: str

    @property
    def status(self) -> str:
        return self.prefix + STATUS

    def repeat(self, outcome: Outcome) -> str:
        # Tools for several chains can share a journal, and this one would pay on the wrong chain.
        if outcome.transfer and outcome.transfer.chain.id != self.chain.id:
            return (
                "repeat the original call, with the same task_id, on the tool that made it: "
                f"{self.prefix}{TRANSFER} pays on another chain"
            )
        return f"call {self.prefix}{TRANSFER} again with the same task_id and the same details"


def of_outcome(outcome: Outcome, speaker: Speaker) -> str:
    if isinstance(outcome, Succeeded):
        return _succeeded(outcome)
    if isinstance(outcome, Failed):
        return f"{_failed(outcome, speaker)} {_SAME_ID}"
    return f"{_unknown(outcome, speaker)} {_SAME_ID}"


def of_conflict(state: str) -> str:
    fate = "was paid earlier" if state == "paid" else "may have been paid"
    return (
        f"This task_id already names the payment in `existing_task`, which {fate}. Nothing new "
        f"was sent. Do not pay again: tell the user what the task already is. {_SAME_ID}"
    )


def _succeeded(outcome: Succeeded) -> str:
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


def _failed(outcome: Failed, speaker: Speaker) -> str:
    if outcome.transfer is None:
        return (
            "That execution moved no money, but its task is not on record here, so another "
            "attempt may have paid for the same work. Do not pay it. Tell the user."
        )
    match outcome.reason:
        case Reason.DUPLICATE:
            return (
                "The same payment was already made, or may have been, by the task in "
                "`related_task_id`, so nothing new was sent. Do not retry this call. Call "
                f"{speaker.status} with that task's id, and report its result to the user."
            )
        case Reason.NOT_ALLOWED:
            return f"{_UNPAID} The host's limits forbid this payment. {_NO_WAY_ROUND}"
        case Reason.NOT_APPROVED:
            return f"{_UNPAID} The payment was not approved. {_NO_WAY_ROUND}"
        case Reason.OVER_BUDGET | Reason.DAILY_CAP:
            return (
                f"{_UNPAID} It would pass a daily spending limit, which takes hours to lift. "
                "Do not split the amount or work around it. Tell the user that it may work "
                "later, with the same task_id."
            )
        case Reason.INSUFFICIENT_BALANCE:
            return (
                f"{_UNPAID} The KeeperHub wallet holds too little. It may work later. Once the "
                f"user has funded that wallet, {speaker.repeat(outcome)}."
            )
        case Reason.INVALID_INPUT:
            return (
                f"{_UNPAID} KeeperHub rejected the input: fix it and keep the same task_id; "
                "do not retry as is."
            )
    if outcome.next_step == "fix":
        return (
            f"{_UNPAID} The KeeperHub account or its set-up does not allow it, as `message` "
            f"says, and only a person can fix that. {_NO_WAY_ROUND}"
        )
    when = "After `retry_at`" if outcome.retry_at else "Once the cause in `message` has passed"
    return f"{_UNPAID} It may work later. {when}, {speaker.repeat(outcome)}."


def _unknown(outcome: Unknown, speaker: Speaker) -> str:
    if outcome.reason == Reason.NOT_FOUND and outcome.transfer is None:
        return (
            "Nothing is on record under this id. This is not a failure, and does not show that "
            f"the work is unpaid. Call {speaker.status} with the exact task_id of the original "
            "transfer; if this was it, tell the user."
        )
    match outcome.next_step:
        case "retry" if outcome.transfer:
            step = f"To find out, {speaker.repeat(outcome)}; that cannot pay twice."
        case "retry" | "wait":
            name = "task_id" if outcome.task_id else "execution_id"
            step = f"Wait a little, then call {speaker.status} with the same {name}."
        case _:
            step = "Do not pay again. Tell the user that a person must check this payment."
    return f"{_NOT_A_FAILURE} {step}"
