"""Tools for payments that the host defines. The model names one, and chooses nothing else."""

import bisect
import inspect
import re
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

import attrs
from pydantic import BaseModel, Field

from keeperhub_core import ConfigurationError, ContractCall, Outcome, Transfer, Unknown
from keeperhub_core._shared import Name, quote_value

from .._registry.schemas import truncate
from .._registry.tool import Tool
from . import conclusions
from .answers import Answer, BriefAnswer, Report, from_outcome, with_checksums
from .arguments import ARGUMENTS, LIST_PAYABLES, PAY, Digits, OptionalId
from .conclusions import ToolNames
from .exposure import Exposure, exposure_of
from .runner import Operation, ToolRunner, result_of

_Listed: TypeAlias = Iterable[Operation] | AsyncIterable[Operation]
Payables: TypeAlias = Callable[[], _Listed | Awaitable[_Listed]]

_PAGE_SIZE = 20
_SENT = ("paid", "unresolved")
_MAX_MEMO = 100
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{20,}")  # A model often miscounts the digits.
_AMOUNT = re.compile(r"\$?([0-9]+(?:\.[0-9]+)?)(?: ?[A-Za-z]+)?")


class PayArguments(BaseModel):
    model_config = ARGUMENTS

    id: Digits = Field(description="Its invoice number, or other reference.")


class ListArguments(BaseModel):
    model_config = ARGUMENTS

    after: OptionalId = Field(default=None, description="Null, or the last page's `next`.")


class PayablesPage(Report):
    payables: list[dict[str, str]] | None = None
    next: str | None = None


def list_tool(runner: ToolRunner, names: ToolNames, payables: Payables) -> Tool:
    async def list_page(arguments: ListArguments) -> Any:
        listed = await _ask_host(runner, payables)
        # Pages follow the order of the ids, so none is skipped when paid ones leave the list.
        ids = sorted(listed)
        remaining = ids[bisect.bisect_right(ids, arguments.after or "") :]
        page = [listed[each] for each in remaining[:_PAGE_SIZE]]
        rows = await runner.run_blocking(lambda: [_row(runner, each) for each in page])
        result = {"outcome": "ok", "message": f"{len(rows)} of {len(ids)}.", "payables": rows}
        if len(remaining) > _PAGE_SIZE:
            message = f"{result['message']} For more, call again with `next` as `after`."
            result |= {"message": message, "next": page[-1].task_id}
        return result

    return runner.reading_tool(
        name=LIST_PAYABLES,
        description=f"Lists the payments that {names.transfer} can make, with their ids.",
        input_model=ListArguments,
        body=list_page,
        output_model=PayablesPage,
    )


def pay_tool(runner: ToolRunner, names: ToolNames, payables: Payables) -> Tool:
    async def find(arguments: PayArguments) -> Operation | None:
        return await find_in(await _ask_host(runner, payables), arguments)

    async def find_in(listed: Mapping[str, Operation], arguments: PayArguments) -> Operation | None:
        operation = listed.get(arguments.id.strip())
        if operation:  # It can be a call, or on another chain than the tools were built for.
            await runner.run_blocking(runner.require_bounds, [exposure_of(operation)])
        return operation

    async def task_ids(arguments: PayArguments) -> list[str]:
        return [arguments.id.strip()]

    async def pay(arguments: PayArguments) -> Answer:
        listed = await _ask_host(runner, payables)
        if operation := await find_in(listed, arguments):
            return await runner.send(operation, names)
        return await _answer_unlisted(runner, names, arguments.id.strip(), listed)

    return runner.paying_tool(
        name=PAY,
        description="Pays one invoice or other payable, by its id. An id is paid at most once, "
        "so if a result is lost, repeat the call. Do what the result's conclusion says.",
        input_model=PayArguments,
        exposures=[Exposure(names.chain)],
        body=pay,
        next_operation=find,
        task_ids=task_ids,
        output_model=BriefAnswer,
    )


async def _ask_host(runner: ToolRunner, payables: Payables) -> dict[str, Operation]:
    def start() -> Any:
        listed = payables()
        return list(listed) if isinstance(listed, Iterable) else listed  # A generator may block.

    async def finish() -> Any:
        listed = await result_of(started)
        return [each async for each in listed] if isinstance(listed, AsyncIterable) else listed

    # The result is wrapped in a list, because trio refuses a coroutine from a thread.
    [started] = await runner.run_blocking(lambda: [start()])
    is_async = inspect.isawaitable(started) or isinstance(started, AsyncIterable)
    return _by_id(await runner.run_async(finish) if is_async else started)


def _by_id(listed: object) -> dict[str, Operation]:
    by_id: dict[str, Operation] = {}
    for each in listed if isinstance(listed, Iterable) else [listed]:
        if not isinstance(each, Transfer | ContractCall):
            kind = type(each).__name__
            raise ConfigurationError(f"A payable must be a Transfer or a ContractCall, not {kind}.")
        if by_id.setdefault(each.task_id, each) != each:
            raise ConfigurationError(f"Two payables have the id {quote_value(each.task_id)}.")
    return by_id


def _row(runner: ToolRunner, operation: Operation) -> dict[str, str]:
    row = {"id": operation.task_id}  # What a user would call it comes next to its id.
    if operation.payee:
        row["payee"] = operation.payee
    if operation.memo:
        row["memo"] = truncate(operation.memo, _MAX_MEMO)
    row["payment"] = with_checksums(str(operation))
    if task := runner.hub.journal.show(operation.task_id):
        is_rejected = task.approval and task.approval.state == "rejected"
        row["state"] = "rejected" if is_rejected and task.operation == operation else task.state
        if task.state in _SENT and task.operation != operation:
            row["state"] = "conflict"
    return row


def _why_unlisted(given: str, listed: Mapping[str, Operation]) -> str:
    """Name the model's mistake. Offer only a respelling: any other id may be another debt."""
    if _ADDRESS.fullmatch(given):
        return "That is an address, not an id."
    amounts = {each.amount for each in listed.values() if isinstance(each, Transfer)}
    if (number := _AMOUNT.fullmatch(given)) and Decimal(number[1]) in amounts:
        return "That is an amount, not an id."
    name = Name.of(given)
    alike = [each for each in listed if name.parts and name.looks_like(Name.of(each))]
    offer = f" Is it {quote_value(alike[0])}?" if len(alike) == 1 else ""
    return f"No payable has this id.{offer}"


async def _answer_unlisted(
    runner: ToolRunner, names: ToolNames, task_id: str, listed: Mapping[str, Operation]
) -> Answer:
    """Report a payment that was sent before it left the list. This never sends."""
    task = await result_of(runner.hub.show(task_id)) if task_id else None
    if task is None or task.state not in _SENT:
        return Answer(
            outcome="refused",
            conclusion=conclusions.not_listed(names),
            reason="not_listed",
            message=_why_unlisted(task_id, listed),
        )
    outcome: Outcome = await result_of(runner.hub.status(task_id=task_id, deadline=runner.deadline))
    if isinstance(outcome, Unknown) and outcome.next_step == "retry":
        outcome = attrs.evolve(outcome, next_step="review")  # Calling again would not resend it.
    return from_outcome(outcome, names)
