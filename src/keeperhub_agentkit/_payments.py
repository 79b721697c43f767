"""The two KeeperHub tools: arguments to a client's call, and its outcome to an answer."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import attrs

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async._client.journal_client import JournalSetting
from keeperhub_core import (
    Chain,
    ConfigurationError,
    InvalidTransfer,
    Limits,
    Policy,
    Step,
    TaskConflict,
)
from keeperhub_core.formatting import quote_value
from keeperhub_core.parsing import as_execution_id, check_seconds, parse_task_id

from ._answers import Answer, from_bad_arguments, from_error, from_outcome
from ._arguments import (
    STATUS,
    TRANSFER,
    StatusArguments,
    TransferArguments,
    describe_status,
    describe_transfer,
)
from ._conclusions import Speaker
from ._errors import InvalidToolArguments, ToolRegistrationError
from ._registry import ToolContext, chain_setting
from ._tool import Tool, check_name

log = logging.getLogger("keeperhub")

# Under the minute after which hosts commonly give up on a tool, and lose its answer.
_DEADLINE = 45.0
_DUPLICATE_WINDOW = 600.0


class ClientSettings(TypedDict, total=False):
    """The arguments of ``KeeperHub``, but for ``limits``, which the tools take themselves."""

    api_key: str | None
    base_url: str | None
    journal: JournalSetting
    namespace: str | None
    policy: Policy | None
    on_step: Callable[[Step], object] | None
    http_client: Any
    rpc_urls: Mapping[Any, str] | None
    confirmations: int
    require_chain: bool
    paying_accounts: Sequence[str]


def keeperhub_tools(
    *,
    client: KeeperHub | AsyncKeeperHub | None = None,
    chain: Chain | str | int | None = None,
    limits: Limits | None = None,
    deadline: float | None = None,
    duplicate_window: float | None = None,
    prefix: str = "",
    **settings: Unpack[ClientSettings],
) -> Callable[[ToolContext], list[Tool]]:
    """A factory of ``keeperhub_transfer`` and ``keeperhub_get_execution_status``.

    Args:
        client: Yours to close. With an ``AsyncKeeperHub`` the tools work through ``acall`` only.
        chain: Where to pay, whatever the context's chain is.
        limits: On top of the client's own.
        deadline: Seconds for one call: by default 45, or the policy's if that is shorter.
        duplicate_window: For how many seconds after a payment the same one is refused under
            another task id: by default that of ``limits``, else 600. While the first is
            unresolved it is refused even at 0.
        prefix: Goes before both names.
        settings: Without ``client``, the arguments of one that is made here and never closed.
    """
    pinned = None if chain is None else chain_setting(chain)
    guarded = _guarded(limits, duplicate_window)
    if not isinstance(prefix, str):
        raise ToolRegistrationError(f"prefix must be a string, not {quote_value(prefix)}")
    check_name(prefix + STATUS)
    if deadline is not None:
        check_seconds("deadline", deadline)
    if client is not None and not isinstance(client, KeeperHub | AsyncKeeperHub):
        raise ConfigurationError(f"client must be a KeeperHub, not {type(client).__name__}")
    if client is not None and settings:
        raise ConfigurationError(f"give a client or its settings ({', '.join(settings)}), not both")

    hub = client or KeeperHub(**settings)
    seconds = deadline or min(_DEADLINE, (hub._policy or Policy()).deadline)
    payer = _Payer(hub, guarded, seconds)

    def keeperhub_tools(context: ToolContext) -> list[Tool]:
        speaker = Speaker(pinned or context.chain, context.prefix + prefix)
        return [
            payer.tool(
                prefix + TRANSFER,
                describe_transfer(speaker.chain, speaker.prefix),
                TransferArguments,
                speaker,
            ),
            payer.tool(prefix + STATUS, describe_status(speaker.prefix), StatusArguments, speaker),
        ]

    return keeperhub_tools


def _guarded(limits: Limits | None, window: float | None) -> Limits:
    """The host's limits with the duplicate guard on, since a model may invent a task id."""
    if not isinstance(limits, Limits | None):
        raise ConfigurationError(f"limits must be a Limits, not {type(limits).__name__}")
    limits = limits or Limits()
    if window not in (None, 0):
        check_seconds("duplicate_window", window)
    given = [each for each in (window, limits.duplicate_window) if each is not None]
    return attrs.evolve(limits, duplicate_window=max(given, default=_DUPLICATE_WINDOW))


Arguments = TransferArguments | StatusArguments


@attrs.frozen
class _Payer:
    hub: KeeperHub | AsyncKeeperHub
    limits: Limits
    deadline: float

    def tool(self, name: str, description: str, model: type[Arguments], speaker: Speaker) -> Tool:
        def call(arguments: Arguments) -> Answer:
            try:
                if isinstance(self.hub, AsyncKeeperHub):
                    # Its connections and its queue belong to one loop, and this is not it.
                    raise ConfigurationError("Tools on an AsyncKeeperHub work through acall only.")
                return from_outcome(self._ask(arguments, speaker.chain), speaker)
            except Exception as error:
                return _answer_error(error, arguments)

        async def acall(arguments: Arguments) -> Answer:
            try:
                return from_outcome(await self._ask(arguments, speaker.chain), speaker)
            except Exception as error:
                return _answer_error(error, arguments)

        return Tool(
            name=name,
            description=description,
            input_model=model,
            output_model=Answer,
            function=call,
            async_function=acall if isinstance(self.hub, AsyncKeeperHub) else None,
            on_invalid_arguments=from_bad_arguments,
        )

    def _ask(self, arguments: Arguments, chain: Chain) -> Any:
        """The client's outcome or, from an async client, its awaitable."""
        if isinstance(arguments, TransferArguments):
            transfer = arguments.on(chain)
            return self.hub.transfer(transfer, deadline=self.deadline, limits=self.limits)
        execution_id, task_id = arguments.ids()
        if (execution_id is None) == (task_id is None):
            raise InvalidToolArguments(STATUS, ("give exactly one of task_id and execution_id",))
        if execution_id and not as_execution_id(execution_id.strip()):
            raise InvalidToolArguments(STATUS, ("execution_id: copy it from an earlier result",))
        return self.hub.status(execution_id=execution_id, task_id=task_id, deadline=self.deadline)


def _answer_error(error: Exception, arguments: Arguments) -> Answer:
    if isinstance(error, InvalidToolArguments | InvalidTransfer):
        answer = from_bad_arguments(error)
    else:
        if not isinstance(error, TaskConflict):
            log.error("A KeeperHub tool could not do its work.", exc_info=error)
        answer = from_error(error)
    with contextlib.suppress(InvalidTransfer):
        answer.task_id = parse_task_id(arguments.task_id)
    return answer
