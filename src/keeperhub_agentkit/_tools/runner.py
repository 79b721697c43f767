"""What all KeeperHub tools share: a client, limits, a deadline, and an answer to every error.

A tool's body is one ``async def``, for both kinds of client. With a ``KeeperHub``, everything that
the body awaits blocks and never suspends, so it runs to its end without an event loop.
"""

import contextlib
import inspect
import logging
import os
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeAlias, TypedDict, TypeVar

import attrs
from anyio import from_thread, to_thread
from pydantic import BaseModel

from keeperhub_async import AsyncKeeperHub, Journal, KeeperHub
from keeperhub_core import (
    ApprovalRequest,
    ConfigurationError,
    ContractCall,
    Failed,
    InvalidTransfer,
    JournalError,
    Limits,
    Outcome,
    Policy,
    Reason,
    Step,
    TaskConflict,
    Transfer,
)
from keeperhub_core._shared import HELD, check_seconds, parse_task_id

from .._errors import InvalidToolArguments
from .._registry.approvals import ToolApprovals, report_hold
from .._registry.tool import Tool, wait_for
from .answers import Answer, BriefAnswer, Report, brief, from_conflict, from_error, from_outcome
from .conclusions import QUEUED_LOOK_ALIKE, ToolNames
from .exposure import Exposure, exposure_of, has_bounded_total, require_bounded_total, why_forbidden

T = TypeVar("T")
Arguments = TypeVar("Arguments", bound=BaseModel)
Body: TypeAlias = Callable[[Arguments], Coroutine[Any, Any, T]]
Operation: TypeAlias = Transfer | ContractCall

log = logging.getLogger("keeperhub")

# Hosts commonly give up on a tool after a minute, and the model then never sees its answer.
_DEFAULT_DEADLINE = 45.0
_WINDOW_FOR_PAYMENTS = 3 * 86_400.0
# Calls such as ``harvest()`` are meant to be made again and again.
_WINDOW_FOR_OTHER_CALLS = 600.0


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


async def own_task_id(arguments: Any) -> list[str]:
    return [arguments.task_id]


@attrs.frozen
class ToolRunner:
    """Makes tools that use a sync or async client, and never raise."""

    hub: KeeperHub | AsyncKeeperHub
    limits: Limits | None
    deadline: float
    queue_held: bool = False
    """Whether a held payment is submitted, so that nobody waits for its approval."""
    allowance_token: str | None = None
    """The token whose allowances the tool grants. They are meant to repeat each other, and it is
    the call that each one serves that is checked for look-alikes."""
    _exposures: set[Exposure] = attrs.field(factory=set)
    """The ways in which the tools that have been made can spend."""

    @classmethod
    def from_settings(
        cls,
        client: KeeperHub | AsyncKeeperHub | None,
        limits: Limits | None,
        deadline: float | None,
        settings: ClientSettings,
    ) -> Self:
        """Check the arguments that ``keeperhub_tools`` documents, and apply their defaults."""
        _check_limits(limits)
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

    def queueing_held(self, queue_held: bool) -> Self:
        if queue_held and any(limits.approve for limits in self.own_limits):
            raise ConfigurationError("queue_held cannot be used with limits that have approve")
        return attrs.evolve(self, queue_held=queue_held)

    @property
    def own_limits(self) -> list[Limits]:
        """The tools' limits and the client's, which cannot change as the journal's can."""
        return [limits for limits in (self.limits, self.hub.journal.limits) if limits]

    @property
    def is_async(self) -> bool:
        return isinstance(self.hub, AsyncKeeperHub)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords for a method of the client that checks the limits."""
        return {"limits": self.limits, "deadline": self.deadline}

    def require_bounds(self, exposures: Collection[Exposure]) -> list[Limits]:
        """Return the journal's limits if a total on a mainnet needs them for a bound. This blocks.

        Raises:
            ConfigurationError: A total has no bound.
            JournalError: The journal's limits are needed, and cannot be read.
        """
        if all(has_bounded_total(each, self.own_limits) for each in exposures):
            return []
        stored = self.hub.journal.stored_limits()
        for exposure in exposures:
            require_bounded_total(exposure, [*self.own_limits, *stored])
        return stored

    async def _bounded_options(self, operation: Operation) -> dict[str, Any]:
        """Return ``options`` with the stored limits that bound the tools now.

        Given to the call as its own, they bind it even if a person removes them before the send.
        """
        exposures = self._exposures | {exposure_of(operation)}
        try:
            stored = await self.run_blocking(self.require_bounds, exposures)
        except (ConfigurationError, JournalError) as error:
            log.error("A KeeperHub tool begins no new payment. %s", error)
            stored = [
                Limits(chains=[])
            ]  # A task that was sent can still be recovered and reported.
        all_limits = tuple(filter(None, (self.limits, *stored)))
        return self._options_for(operation) | ({"limits": all_limits} if stored else {})

    def _options_for(self, operation: Operation) -> dict[str, Any]:
        is_allowance = (
            isinstance(operation, ContractCall)
            and operation.contract == self.allowance_token
            and operation.function.signature == "approve(address,uint256)"
        )
        return self.options | {"allow_repeat": is_allowance}

    # For a tool's body

    async def run_blocking(self, function: Callable[..., T], *args: object) -> T:
        return await to_thread.run_sync(function, *args) if self.is_async else function(*args)

    async def run_async(self, function: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run the host's async code, on the caller's event loop if ``acall`` gave us one."""
        if self.is_async:
            return await function()
        return from_thread.run(function) if _is_worker_thread() else wait_for(function())

    async def send(self, operation: Operation, names: ToolNames) -> Answer:
        """Carry out an operation within the limits and the deadline."""
        method: Any = self.hub.transfer if isinstance(operation, Transfer) else self.hub.call
        options = await self._bounded_options(operation)
        try:
            outcome: Outcome = await result_of(method(operation, **options))
        except TaskConflict as conflict:
            task = await result_of(self.hub.show(operation.task_id))
            return from_conflict(conflict, operation, task.paid_at if task else None, names)
        reason = outcome.reason if isinstance(outcome, Failed) else None
        if self.queue_held and reason in HELD:
            await result_of(self.hub.submit(operation, limits=options["limits"]))
            status = self.hub.status(task_id=operation.task_id, deadline=self.deadline)
            outcome = await result_of(status)
        elif reason in HELD:
            await self.run_blocking(report_hold, self.hub.journal, operation.task_id)
        answer = from_outcome(outcome, names)
        if answer.reason == Reason.QUEUED:
            request = await result_of(self.hub.approval(operation.task_id))
            if request and request.state == "waiting" and request.repeats_task_id:
                answer.conclusion = QUEUED_LOOK_ALIKE
                answer.related_task_id = request.repeats_task_id
        return answer

    # Making tools

    def paying_tool(
        self,
        *,
        name: str,
        description: str,
        input_model: type[Arguments],
        exposures: Sequence[Exposure],
        body: Body[Arguments, Answer],
        next_operation: Body[Arguments, Operation | None],
        task_ids: Body[Arguments, list[str]] = own_task_id,
        output_model: type[BaseModel] = Answer,
    ) -> Tool:
        """Make a tool that can send. Every such tool is made here.

        ``exposures`` are the ways in which ``body`` can spend. ``next_operation`` returns what
        ``body`` would send first, and sends nothing itself. ``task_ids`` returns the tasks that
        it can wait for, in the order in which it sends them.

        Raises:
            ConfigurationError: The limits do not bound what the tool can spend on a mainnet.
        """
        self.require_bounds(exposures)
        self._exposures.update(exposures)
        tool = self.reading_tool(
            name=name,
            description=description,
            input_model=input_model,
            body=body,
            output_model=output_model,
        )
        approvals = ToolApprovals(
            self.hub.journal,
            input_model,
            next_operation=partial(self._from_event_loop, next_operation),
            task_ids=partial(self._from_event_loop, task_ids),
            request_approval=partial(self._from_event_loop, self._request_approval),
            forbidden=why_forbidden(exposures, self.own_limits),
        )
        return attrs.evolve(tool, read_only=False, approvals=approvals)

    def reading_tool(
        self,
        *,
        name: str,
        description: str,
        input_model: type[Arguments],
        body: Body[Arguments, BaseModel],
        output_model: type[BaseModel] = Answer,
    ) -> Tool:
        """Make a tool that never sends."""

        def present(result: Any) -> object:
            return brief(result) if output_model is BriefAnswer else result

        def answer_error(error: Exception, arguments: BaseModel | None = None) -> object:
            return present(_answer_error(output_model, error, arguments))

        async def acall(arguments: Arguments) -> object:
            try:
                return present(await body(arguments))
            except Exception as error:
                return answer_error(error, arguments)

        def call(arguments: Arguments) -> object:
            if self.is_async:  # The client's connections belong to the caller's event loop.
                error = ConfigurationError("Tools on an AsyncKeeperHub work through acall only.")
                return answer_error(error, arguments)
            return _run_to_end(acall(arguments))

        return Tool(
            name=name,
            description=description,
            input_model=input_model,
            output_model=output_model,
            function=call,
            async_function=acall if self.is_async else None,
            on_invalid_arguments=answer_error,
            read_only=True,
            idempotent=True,
        )

    async def _request_approval(self, operation: Operation) -> ApprovalRequest | None:
        if self.queue_held:
            return None  # The run does not pause, because a worker pays once a person approves.
        return await result_of(self.hub.request_approval(operation, **self._options_for(operation)))

    async def _from_event_loop(self, body: Body[Any, T], argument: object) -> T:
        if self.is_async:
            return await body(argument)
        return await to_thread.run_sync(lambda: _run_to_end(body(argument)))


async def result_of(returned: Awaitable[T] | T) -> T:
    """Return the result of a method of either client."""
    return await returned if inspect.isawaitable(returned) else returned


def _run_to_end(body: Coroutine[Any, Any, T]) -> T:
    try:
        body.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a tool on a KeeperHub awaited something that needs an event loop")


def _is_worker_thread() -> bool:
    try:
        return from_thread.run_sync(lambda: True)
    except RuntimeError:
        return False


def limits_for_model_ids(
    limits: Limits | None, window: float | None, *, spends: bool = True
) -> Limits:
    """Guard against a model that gives one payment two task ids, or two payments one."""
    _check_limits(limits)
    limits = limits or Limits()
    if window not in (None, 0):
        check_seconds("duplicate_window", window)
    given = [each for each in (window, limits.duplicate_window) if each is not None]
    longest = max(given, default=_WINDOW_FOR_PAYMENTS if spends else _WINDOW_FOR_OTHER_CALLS)
    return attrs.evolve(limits, duplicate_window=longest, replace_requests=False)


def _check_limits(limits: object) -> None:
    if not isinstance(limits, Limits | None):
        raise ConfigurationError(f"limits must be a Limits, not {type(limits).__name__}")


def _answer_error(
    output_model: type[BaseModel], error: Exception, arguments: BaseModel | None
) -> BaseModel:
    if not isinstance(error, InvalidToolArguments | InvalidTransfer | TaskConflict):
        log.error("A KeeperHub tool could not do its work.", exc_info=error)
    answer = from_error(error)
    if issubclass(output_model, Report):
        return output_model(outcome="error", reason=answer.reason, message=answer.message)
    with contextlib.suppress(InvalidTransfer):
        answer.task_id = parse_task_id(getattr(arguments, "task_id", None))
    return answer
