"""A contract call that takes an amount of a token, and the exact allowance that goes before it.

The allowance is a task of its own, ``<task_id>:allowance``. Limits count an allowance as a payment
and see nothing in the call, so the amount counts once. For that to hold, a call is begun only after
its own allowance of the same amount is paid, even if the contract already has a larger one.

A person who is asked about the allowance sees the call in its memo. Their approval covers only that
call, so other arguments are a conflict until the allowance is paid, and then need a further one.

Each use of the tool works out its next step from the journal, so it survives a restart:

    The call                         Its latest allowance          The next step
    -----------------------------    --------------------------    ---------------------------
    is paid or unresolved            (any)                         The call, which answers.
    is refused whatever is granted   (any)                         Report that. Grant nothing.
    could be made                    is not paid                   That allowance, given the funds.
    could be made                    is paid, and still there      The call.
    could be made                    is of another amount, or      A further allowance,
                                     another task has used it      ``<task_id>:allowance-2``.
"""

import hashlib
import itertools
import threading
import time
from decimal import Decimal
from typing import Any, NamedTuple

import anyio
import attrs

from keeperhub_core import (
    AllowedCall,
    Chain,
    ContractCall,
    Failed,
    LookupFailed,
    Reason,
    Task,
    TaskConflict,
)
from keeperhub_core._shared import parse_task_id

from .answers import Answer, from_conflict, from_outcome
from .conclusions import ToolNames
from .runner import ToolRunner, result_of

_APPROVE = "approve(address spender, uint256 amount) returns (bool)"
_ALLOWANCE = "allowance(address, address) returns (uint256)"
_SUFFIX = ":allowance"
_SENT = ("paid", "unresolved")
# A dry run without the allowance fails for one of these reasons.
_LACKS_ALLOWANCE = (Reason.WOULD_REVERT, Reason.INSUFFICIENT_BALANCE)
# With no time left, the client still reports what the journal has.
_SHORTEST_DEADLINE = 0.05
_LONGEST_CALL_SHOWN = 900  # A memo holds 1,000 characters.


class Amount(NamedTuple):
    base_units: int
    whole_units: Decimal


def allowed_approval(chain: Chain, token: str) -> AllowedCall:
    return AllowedCall(contract=token, function=_APPROVE, chain=chain)


class CallWithAllowance:
    """Carries out both steps for one tool."""

    def __init__(self, runner: ToolRunner, token: str) -> None:
        self._runner = runner
        self._token = token
        # An allowance replaces the one before it, so parallel calls take turns.
        self._lock: Any = anyio.Lock() if runner.is_async else threading.Lock()

    async def send(
        self, call: ContractCall, amount: Amount, names: ToolNames, end: float
    ) -> Answer:
        """Carry out the steps that remain, by ``end`` on the monotonic clock."""
        await result_of(self._lock.acquire())
        try:
            step = await self.next_step(call, amount, end)
            if isinstance(step, Failed):
                return await self._if_submitted(call, names) or from_outcome(step, names)
            if step is not call:
                answer = await self._until(end).send(step, names)
                if answer.outcome != "succeeded":
                    return await self._if_submitted(call, names) or _about_allowance(answer, call)
            return await self._until(end).send(call, names)
        except TaskConflict as conflict:
            return _about_allowance(from_conflict(conflict, conflict.earlier, None, names), call)
        finally:
            self._lock.release()

    async def next_step(
        self, call: ContractCall, amount: Amount, end: float
    ) -> ContractCall | Failed:
        """Return ``call`` itself, an allowance, or why neither may be sent. This never sends.

        Raises:
            TaskConflict: A person was asked about the allowance, for a call with other arguments.
        """
        hub, units = self._runner.hub, amount.base_units
        # The journal is read before the dry run, so that a revert shows a paid allowance's fate.
        granted, next_id = await self._allowances(call.task_id)
        try:
            preview = await result_of(hub.simulate(call, **self._until(end).options))
        except TaskConflict:
            return call  # Sending it raises the same conflict, which is then explained.
        if preview.reason in (Reason.ALREADY_PAID, Reason.UNRESOLVED, Reason.DUPLICATE):
            return call  # It needs no allowance to be reported, recovered or held.
        if preview.reason and preview.reason not in _LACKS_ALLOWANCE:
            return Failed(
                task_id=call.task_id,
                operation=call,
                reason=preview.reason,
                message=preview.message,
                detail=preview.detail,
            )
        is_same = granted and granted.operation == self._approval(call, units, granted.task_id)
        if granted and is_same and not _was_asked_for_another(granted, call):
            if preview.passed or await self._allowance_left(granted, call, end) >= units:
                return call
            task = await result_of(hub.show(call.task_id))
            if task and task.state in _SENT:
                return call  # Another process has just used the allowance for this very call.
        unpaid = await result_of(hub.show(next_id))
        if unpaid and _was_asked_for_another(unpaid, call):
            message = "A person was asked about this allowance for a call with other arguments."
            raise TaskConflict(message, earlier=unpaid.operation, state=unpaid.state)
        # An allowance that cannot be used would still take its amount from the budget.
        is_sent = unpaid and unpaid.state in _SENT
        if not (preview.passed or is_sent) and await self._lacks_funds(call, amount, end):
            return Failed(
                task_id=call.task_id,
                operation=call,
                reason=Reason.INSUFFICIENT_BALANCE,
                message="The KeeperHub wallet holds less than that, so no allowance was granted.",
            )
        return self._approval(call, units, next_id)

    async def task_ids(self, arguments: Any) -> list[str]:
        """Return the ids of the next allowance and of the call, for the tool's arguments."""
        call_id = parse_task_id(arguments.task_id)
        _, allowance_id = await self._allowances(call_id)
        return [allowance_id, call_id]

    async def _allowances(self, call_id: str) -> tuple[Task | None, str]:
        """Return the call's latest allowance if it is paid, and the first id that is not paid."""
        granted = None
        for number in itertools.count(1):
            task_id = call_id + _SUFFIX + (f"-{number}" if number > 1 else "")
            task = await result_of(self._runner.hub.show(task_id))
            if task is None or task.state != "paid":
                break
            granted = task
        return granted if task is None or task.state == "failed" else None, task_id

    async def _allowance_left(self, granted: Task, call: ContractCall, end: float) -> int:
        read = self._runner.hub.read(
            chain=call.chain,
            contract=self._token,
            function=_ALLOWANCE,
            args=[granted.paying_account, call.contract],
            deadline=self._until(end).deadline,
        )
        return int(await result_of(read))

    async def _lacks_funds(self, call: ContractCall, amount: Amount, end: float) -> bool:
        """Tell whether the balance is known to be too small. The call's dry run checks it later."""
        hub, deadline = self._runner.hub, self._until(end).deadline
        try:
            balances = await result_of(hub.balances(call.chain, deadline=deadline))
        except LookupFailed:
            return False
        held = next((each.amount for each in balances if each.token == self._token), None)
        return held is not None and held < amount.whole_units

    def _approval(self, call: ContractCall, units: int, task_id: str) -> ContractCall:
        return ContractCall(
            task_id=task_id,
            chain=call.chain,
            contract=self._token,
            function=_APPROVE,
            args=[call.contract, units],
            memo=_memo(call),
            labels_by_model=True,
        )

    async def _if_submitted(self, call: ContractCall, names: ToolNames) -> Answer | None:
        """Report a call that a worker may still make, whatever has stopped this tool."""
        hub = self._runner.hub
        task = await result_of(hub.show(call.task_id))
        if not (task and task.submitted_at):
            return None
        status = hub.status(task_id=call.task_id, deadline=self._runner.deadline)
        return from_outcome(await result_of(status), names)

    def _until(self, end: float) -> ToolRunner:
        return attrs.evolve(self._runner, deadline=max(end - time.monotonic(), _SHORTEST_DEADLINE))


def _memo(call: ContractCall) -> str:
    text = " ".join(call.describe(whole=True).split())
    if len(text) > _LONGEST_CALL_SHOWN:  # The hash stands for the arguments that are cut off.
        text = f"{text[:_LONGEST_CALL_SHOWN]}... ({hashlib.sha256(text.encode()).hexdigest()})"
    return f"For {text}"


def _was_asked_for_another(allowance: Task, call: ContractCall) -> bool:
    """Tell whether a person was shown another call. The journal keeps the memo that they saw."""
    was_asked = bool(allowance.approval or allowance.approved_by)
    return was_asked and allowance.operation.memo != _memo(call)


def _about_allowance(answer: Answer, call: ContractCall) -> Answer:
    """Report an allowance that stopped the call under the id that the model knows."""
    answer.task_id = call.task_id
    answer.message = f"Its allowance comes first. {answer.message}"
    return answer
