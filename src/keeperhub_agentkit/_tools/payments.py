"""``keeperhub_tools``, and its transfer and status tools."""

from collections.abc import Callable, Iterable
from typing import Unpack

import attrs

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import Chain, ConfigurationError, Limits, Outcome, Transfer
from keeperhub_core._shared import as_execution_id, quote_value

from .._errors import InvalidToolArguments
from .._registry.factories import ToolContext, check_prefix, parse_chain_setting
from .._registry.tool import Tool, check_name
from .answers import Answer, from_outcome
from .arguments import STATUS, TRANSFER, StatusArguments, TransferArguments
from .conclusions import ToolNames
from .exposure import Exposure
from .payables import Payables, list_tool, pay_tool
from .reports import REPORT_TOOLS
from .runner import ClientSettings, ToolRunner, limits_for_model_ids, result_of


def keeperhub_tools(
    *,
    payables: Payables | None = None,
    client: KeeperHub | AsyncKeeperHub | None = None,
    chain: Chain | str | int | None = None,
    limits: Limits | None = None,
    deadline: float | None = None,
    duplicate_window: float | None = None,
    prefix: str = "",
    include: Iterable[str] = (),
    transfer: bool = True,
    queue_held: bool = False,
    **settings: Unpack[ClientSettings],
) -> Callable[[ToolContext], list[Tool]]:
    """Return a factory of the tools that pay, and of ``keeperhub_get_execution_status``.

    Args:
        payables: A plain or async function that returns the ``Transfer`` and ``ContractCall``
            objects that may be paid now. The model then gets ``keeperhub_list_payables`` and
            ``keeperhub_pay`` in place of ``keeperhub_transfer``, and chooses only an id.
        client: A client that you own and close. With an ``AsyncKeeperHub``, the tools work only
            through ``acall``.
        chain: The chain to pay on. By default it is the context's chain.
        limits: Limits that apply in addition to the client's own.
        deadline: The seconds that one call may take. The default is 45, or the policy's deadline
            if that is shorter.
        duplicate_window: For how many seconds after a payment an equal one is held for a person,
            whatever its task id. The default is the window of ``limits``, or else three days. Even
            at 0, the second payment is held while the first is unresolved. It does not go with
            ``payables``, whose ids are your own.
        prefix: Text to put before each tool's name.
        include: The read-only tools to add: any of ``"preview"``, ``"balances"``, ``"budget"``
            and ``"payments"``.
        transfer: Whether to offer ``keeperhub_transfer`` or ``keeperhub_pay``.
        queue_held: Submit each payment that is held for a person, so that a worker pays it once it
            is approved. The model is told so, and the run does not pause.
        settings: Arguments for a new ``KeeperHub``, if ``client`` is not given. That client is
            never closed.

    Raises:
        ConfigurationError: A setting is invalid, or both ``client`` and ``settings`` are given.
            The factory raises it if no limit bounds the total that can be paid on a mainnet.
    """
    fixed_chain = None if chain is None else parse_chain_setting(chain)
    check_prefix(prefix)
    check_name(prefix + STATUS)
    reports = _report_tools(include)
    if payables is None:
        limits = limits_for_model_ids(limits, duplicate_window)
    elif not callable(payables):
        raise ConfigurationError("payables must be a function, such as lambda: invoices")
    elif duplicate_window is not None:
        raise ConfigurationError("with payables, set duplicate_window in limits, or leave it out")
    runner = ToolRunner.from_settings(client, limits, deadline, settings).queueing_held(queue_held)

    def keeperhub_tools(context: ToolContext) -> list[Tool]:
        chain = fixed_chain or context.chain
        names = ToolNames(chain, context.prefix + prefix, has_payables=payables is not None)
        tools = []
        if payables is not None:
            tools.append(list_tool(runner, names, payables))
        if transfer:
            tools.append(
                _transfer_tool(runner, names)
                if payables is None
                else pay_tool(runner, names, payables)
            )
        tools += [make(runner, names) for make in (_status_tool, *reports)]
        return [attrs.evolve(tool, name=prefix + tool.name) for tool in tools] if prefix else tools

    return keeperhub_tools


def _report_tools(include: Iterable[str]) -> list[Callable[[ToolRunner, ToolNames], Tool]]:
    try:
        return [REPORT_TOOLS[name] for name in dict.fromkeys(include)]
    except (KeyError, TypeError):
        raise ConfigurationError(
            f"include must be a list out of {', '.join(REPORT_TOOLS)}, not {quote_value(include)}"
        ) from None


def _transfer_tool(runner: ToolRunner, names: ToolNames) -> Tool:
    async def to_transfer(arguments: TransferArguments) -> Transfer:
        return arguments.to_transfer(names.chain)

    async def pay(arguments: TransferArguments) -> Answer:
        return await runner.send(arguments.to_transfer(names.chain), names)

    return runner.paying_tool(
        name=TRANSFER,
        description=f"Pays from the KeeperHub wallet, not the agent's own, on {names.chain.name}. "
        "A task_id is paid at most once, so if a result is lost, repeat the call unchanged. An "
        "unknown outcome is not a failure. Do what the result's conclusion says.",
        input_model=TransferArguments,
        exposures=[Exposure(names.chain)],
        body=pay,
        next_operation=to_transfer,
    )


def _status_tool(runner: ToolRunner, names: ToolNames) -> Tool:
    async def report(arguments: StatusArguments) -> Answer:
        return from_outcome(await _read_status(runner, arguments), names)

    return runner.reading_tool(
        name=STATUS,
        description=f"Tells what became of a payment made with {names.transfer}, and never "
        "sends. Give task_id or execution_id.",
        input_model=StatusArguments,
        body=report,
    )


async def _read_status(runner: ToolRunner, arguments: StatusArguments) -> Outcome:
    hub, task_id, execution_id = runner.hub, arguments.task_id, arguments.execution_id
    if execution_id is not None and not as_execution_id(execution_id.strip()):
        raise InvalidToolArguments(STATUS, ("execution_id: copy it from an earlier result",))
    if task_id is None:
        if execution_id is None:
            raise InvalidToolArguments(STATUS, ("give task_id or execution_id",))
        return await result_of(hub.status(execution_id=execution_id, deadline=runner.deadline))
    if execution_id is not None:
        task = await result_of(hub.show(task_id))
        if task is None or execution_id.strip() not in task.execution_ids:
            problem = "execution_id is not on record for that task_id; give only one of them"
            raise InvalidToolArguments(STATUS, (problem,))
    return await result_of(hub.status(task_id=task_id, deadline=runner.deadline))
