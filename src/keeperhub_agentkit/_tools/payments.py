"""The transfer and status tools."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Unpack

import attrs

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import Chain, ConfigurationError, Limits, Task
from keeperhub_core.formatting import quote_value
from keeperhub_core.parsing import as_execution_id

from .._errors import InvalidToolArguments
from .._registry.factories import ToolContext, check_prefix, parse_chain_setting
from .._registry.tool import Tool, check_name
from .answers import from_outcome
from .arguments import STATUS, TRANSFER, StatusArguments, TransferArguments
from .conclusions import ToolNames
from .mainnets import Exposure
from .reports import REPORT_TOOLS
from .runner import ClientSettings, ToolRunner, then


def keeperhub_tools(
    *,
    client: KeeperHub | AsyncKeeperHub | None = None,
    chain: Chain | str | int | None = None,
    limits: Limits | None = None,
    deadline: float | None = None,
    duplicate_window: float | None = None,
    prefix: str = "",
    include: Iterable[str] = (),
    transfer: bool = True,
    **settings: Unpack[ClientSettings],
) -> Callable[[ToolContext], list[Tool]]:
    """Return a factory of ``keeperhub_transfer`` and ``keeperhub_get_execution_status``.

    Args:
        client: A client that you own and close. With an ``AsyncKeeperHub``, the tools work only
            through ``acall``.
        chain: The chain to pay on. By default it is the context's chain.
        limits: Limits that apply in addition to the client's own.
        deadline: The seconds that one call may take. The default is 45, or the policy's deadline
            if that is shorter.
        duplicate_window: For how many seconds after a payment an identical one is refused under
            another task id. The default is the window of ``limits``, or else 600. Even at 0, the
            second payment is refused while the first is unresolved.
        prefix: Text to put before each tool's name.
        include: The read-only tools to add: any of ``"preview"``, ``"balances"``, ``"budget"``
            and ``"payments"``.
        transfer: Whether to offer ``keeperhub_transfer``.
        settings: Arguments for a new ``KeeperHub``, if ``client`` is not given. That client is
            never closed.

    Raises:
        ConfigurationError: A setting is invalid, or both ``client`` and ``settings`` are given.
            The factory raises it if no limit bounds the total that can be paid on a mainnet.
    """
    fixed_chain = None if chain is None else parse_chain_setting(chain)
    check_prefix(prefix)
    check_name(prefix + STATUS)
    makers = [*([_transfer_tool] if transfer else []), _status_tool, *_report_tools(include)]
    runner = ToolRunner.from_settings(client, limits, deadline, duplicate_window, settings)

    def keeperhub_tools(context: ToolContext) -> list[Tool]:
        names = ToolNames(fixed_chain or context.chain, context.prefix + prefix)
        tools = [make(runner, names) for make in makers]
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
    return runner.paying_tool(
        name=TRANSFER,
        description=f"Pays from the KeeperHub wallet, not the agent's own, on {names.chain.name}. "
        "A task_id is paid at most once, so if a result is lost, repeat the call unchanged. Never "
        "use a new task_id for the same work. Recurring work puts its period in task_id. The "
        "result's outcome is succeeded, failed (no money moved), refused (this call did nothing) "
        "or unknown (not a failure: the money may have moved). Do what its conclusion says. To "
        f"check a payment without sending, use {names.status}.",
        input_model=TransferArguments,
        exposures=[Exposure(names.chain)],
        operation=lambda arguments: arguments.to_transfer(names.chain),
        send=lambda transfer, **options: runner.hub.transfer(transfer, **options),
        answer=partial(from_outcome, names=names),
    )


def _status_tool(runner: ToolRunner, names: ToolNames) -> Tool:
    return runner.reading_tool(
        name=STATUS,
        description=f"Tells what became of a payment made with {names.transfer}. Give task_id or "
        "execution_id, not both. It never sends. An unknown outcome is not a failure: never pay "
        "the same work under a new task_id. Do what the result's conclusion says.",
        input_model=StatusArguments,
        request=partial(_read_status, runner),
        answer=partial(from_outcome, names=names),
    )


def _read_status(runner: ToolRunner, arguments: StatusArguments) -> Any:
    task_id, execution_id = arguments.task_id, arguments.execution_id
    status = partial(runner.hub.status, deadline=runner.deadline)
    if execution_id is None:
        if task_id is None:
            raise InvalidToolArguments(STATUS, ("give task_id or execution_id",))
        return status(task_id=task_id)
    if not as_execution_id(execution_id.strip()):
        raise InvalidToolArguments(STATUS, ("execution_id: copy it from an earlier result",))
    if task_id is None:
        return status(execution_id=execution_id)

    def status_if_ids_agree(task: Task | None) -> Any:
        if task is None or execution_id.strip() not in task.execution_ids:
            problem = "execution_id is not on record for that task_id; give only one of them"
            raise InvalidToolArguments(STATUS, (problem,))
        return status(task_id=task_id)

    return then(runner.hub.show(task_id), status_if_ids_agree)
