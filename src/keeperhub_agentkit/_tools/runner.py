"""What all KeeperHub tools share: a client, limits, a deadline, and an answer to every error."""

import contextlib
import inspect
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypedDict, TypeVar

import attrs
from anyio import to_thread
from pydantic import BaseModel

from keeperhub_async import AsyncKeeperHub, Journal, KeeperHub
from keeperhub_core import (
    ConfigurationError,
    InvalidTransfer,
    Limits,
    Outcome,
    Policy,
    Step,
    TaskConflict,
)
from keeperhub_core.parsing import check_seconds, parse_task_id

from .._errors import InvalidToolArguments
from .._registry.approvals import ToolApprovals
from .._registry.schemas import parse_arguments
from .._registry.tool import Tool
from .answers import Answer, Report, from_error
from .mainnets import Exposure, require_bounded_total

Arguments = TypeVar("Arguments", bound=BaseModel)

log = logging.getLogger("keeperhub")

# Hosts commonly give up on a tool after a minute, and the model then never sees its answer.
_DEFAULT_DEADLINE = 45.0
_DEFAULT_DUPLICATE_WINDOW = 600.0


class ClientSettings(TypedDict, total=False):
    """The arguments of ``KeeperHub``, except ``limits``, which the tools take themselves."""

    api_key: str | None
    base_url: str | None
    journal: Journal | str | os.PathLike[str] | None
    namespace: str | None
    policy: Policy | None
    on_step: Callable[[Step], object] | None
    http_client: Any
    rpc_urls: Mapping[Any, str] | None
    confirmations: int
    require_chain: bool
    paying_accounts: Sequence[str]
    tracer_provider: Any
    meter_provider: Any


@attrs.frozen
class ToolRunner:
    """Makes tools that each call one method of a sync or async client, and never raise."""

    hub: KeeperHub | AsyncKeeperHub
    limits: Limits
    deadline: float

    @classmethod
    def from_settings(
        cls,
        client: KeeperHub | AsyncKeeperHub | None,
        limits: Limits | None,
        deadline: float | None,
        duplicate_window: float | None,
        settings: ClientSettings,
    ) -> Self:
        """Check the arguments that ``keeperhub_tools`` documents, and apply their defaults."""
        limits = _for_model_ids(limits, duplicate_window)
        if deadline is not None:
            check_seconds("deadline", deadline)
        if not isinstance(client, KeeperHub | AsyncKeeperHub | None):
            raise ConfigurationError(f"client must be a KeeperHub, not {type(client).__name__}")
        if client is not None and settings:
            raise ConfigurationError(
                f"give a client or its settings ({', '.join(settings)}), not both"
            )
        hub = client or KeeperHub(**settings)
        return cls(hub, limits, deadline or min(_DEFAULT_DEADLINE, hub.policy.deadline))

    @property
    def all_limits(self) -> list[Limits]:
        """Every ``Limits`` that binds the tools: their own and the client's."""
        return [limits for limits in (self.limits, self.hub.journal.limits) if limits]

    def run_blocking(self, function: Callable[[], Any]) -> Any:
        """Call a blocking function as the client would: an async client returns an awaitable."""
        return to_thread.run_sync(function) if isinstance(self.hub, AsyncKeeperHub) else function()

    def paying_tool(
        self,
        *,
        name: str,
        description: str,
        input_model: type[Arguments],
        exposures: Sequence[Exposure],
        operation: Callable[[Arguments], Any],
        send: Callable[..., Any],
        answer: Callable[[Outcome], BaseModel],
        output_model: type[BaseModel] = Answer,
    ) -> Tool:
        """Make a tool that can send, within the limits and the deadline.

        ``operation`` turns the model's arguments into a transfer or a contract call. ``send`` is
        the client's method for that kind of operation.

        Raises:
            ConfigurationError: The limits do not bound what the tool can spend on a mainnet.
        """
        for exposure in exposures:
            require_bounded_total(exposure, self.all_limits)
        tool = self.reading_tool(
            name=name,
            description=description,
            input_model=input_model,
            request=lambda arguments: send(
                operation(arguments), deadline=self.deadline, limits=self.limits
            ),
            answer=answer,
            output_model=output_model,
        )
        approvals = ToolApprovals(
            self.hub,
            exposures[0].chain,
            self.limits,
            self.deadline,
            parse_operation=lambda raw: operation(parse_arguments(input_model, raw, name)),
        )
        return attrs.evolve(tool, read_only=False, approvals=approvals)

    def reading_tool(
        self,
        *,
        name: str,
        description: str,
        input_model: type[Arguments],
        request: Callable[[Arguments], Any],
        answer: Callable[[Any], BaseModel],
        output_model: type[BaseModel] = Answer,
    ) -> Tool:
        """Make a tool that never sends.

        ``request`` calls the client and returns what the client returns, which is an awaitable
        if the client is async. ``answer`` turns the client's result into the tool's result.
        """
        is_async = isinstance(self.hub, AsyncKeeperHub)

        def call(arguments: Arguments) -> BaseModel:
            try:
                if is_async:  # The client's connections belong to the caller's event loop.
                    raise ConfigurationError("Tools on an AsyncKeeperHub work through acall only.")
                return answer(request(arguments))
            except Exception as error:
                return _answer_error(output_model, error, arguments)

        async def acall(arguments: Arguments) -> BaseModel:
            try:
                return answer(await request(arguments))
            except Exception as error:
                return _answer_error(output_model, error, arguments)

        return Tool(
            name=name,
            description=description,
            input_model=input_model,
            output_model=output_model,
            function=call,
            async_function=acall if is_async else None,
            on_invalid_arguments=partial(_answer_error, output_model),
            read_only=True,
            idempotent=True,
        )


def then(result: Any, next_step: Callable[[Any], Any]) -> Any:
    """Pass a client's result to ``next_step``, which may call the client again.

    An async client returns awaitables, and in that case this function returns one too.
    """
    if not inspect.isawaitable(result):
        return next_step(result)

    async def run() -> Any:
        following = next_step(await result)
        return await following if inspect.isawaitable(following) else following

    return run()


def _for_model_ids(limits: Limits | None, window: float | None) -> Limits:
    """Guard against a model that gives one payment two task ids, or two payments one."""
    if not isinstance(limits, Limits | None):
        raise ConfigurationError(f"limits must be a Limits, not {type(limits).__name__}")
    limits = limits or Limits()
    if window not in (None, 0):
        check_seconds("duplicate_window", window)
    given = [each for each in (window, limits.duplicate_window) if each is not None]
    longest = max(given, default=_DEFAULT_DUPLICATE_WINDOW)
    return attrs.evolve(limits, duplicate_window=longest, replace_requests=False)


def _answer_error(
    output_model: type[BaseModel], error: Exception, arguments: BaseModel | None = None
) -> BaseModel:
    if not isinstance(error, InvalidToolArguments | InvalidTransfer | TaskConflict):
        log.error("A KeeperHub tool could not do its work.", exc_info=error)
    answer = from_error(error)
    if issubclass(output_model, Report):
        return output_model(outcome="error", reason=answer.reason, message=answer.message)
    with contextlib.suppress(InvalidTransfer):
        answer.task_id = parse_task_id(getattr(arguments, "task_id", None))
    return answer
