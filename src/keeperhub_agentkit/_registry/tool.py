"""One tool: what a model is told about it, and how it is called."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import attrs
from anyio import from_thread, to_thread
from pydantic import BaseModel

from keeperhub_core._shared import quote_value

from .._errors import InvalidToolArguments, ToolRegistrationError, ToolResultError
from .approvals import ToolApprovals
from .results import to_json
from .schemas import check_model, json_schema, parse_arguments, to_gemini_schema

T = TypeVar("T")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@attrs.frozen(kw_only=True)
class Tool:
    """A function that a model can call.

    Args:
        name: 1 to 64 ASCII letters, digits, underscores or hyphens.
        description: What the model is told about the tool.
        input_model: The pydantic model of the arguments. It may not have aliases.
        function: A sync or async function that takes an instance of ``input_model``.
        async_function: An async version of a sync ``function``. ``acall`` awaits it instead of
            running ``function`` in a thread.
        output_model: The pydantic model behind ``output_schema``. Results are not checked
            against it.
        supports_chain: A function from a chain id to ``True`` or ``False``. ``build_tools``
            calls it once, and leaves the tool out if it returns ``False``.
        on_invalid_arguments: A function that turns an ``InvalidToolArguments`` into a result.
            Without it, the error is raised.
        read_only: Whether the tool changes nothing. MCP clients are told so, and a read-only
            server offers only such tools.
        idempotent: Whether repeating a call with the same arguments has no further effect. MCP
            clients are told so.
        approvals: Set by the SDK on its tools that can pay, so that an adapter can pause for a
            held payment. Leave it out.

    Raises:
        ToolRegistrationError: A field is invalid, or a model has no usable JSON Schema.
    """

    name: str
    description: str
    input_model: type[BaseModel]
    function: Callable[[Any], object]
    async_function: Callable[[Any], Awaitable[object]] | None = None
    output_model: type[BaseModel] | None = None
    supports_chain: Callable[[int], bool] | None = None
    on_invalid_arguments: Callable[[InvalidToolArguments], object] | None = None
    read_only: bool = False
    idempotent: bool = False
    approvals: ToolApprovals | None = attrs.field(default=None, repr=False)

    def __attrs_post_init__(self) -> None:
        subject = f"tool {quote_value(self.name)}"
        check_name(self.name)
        if not (isinstance(self.description, str) and self.description.strip()):
            raise ToolRegistrationError(f"{subject}: description must say what the tool does")
        for field in ("function", "async_function", "supports_chain", "on_invalid_arguments"):
            value = getattr(self, field)
            if not callable(value) and (value is not None or field == "function"):
                raise ToolRegistrationError(
                    f"{subject}: {field} must be callable, not {quote_value(value)}"
                )
        for field in ("supports_chain", "on_invalid_arguments"):
            if inspect.iscoroutinefunction(getattr(self, field)):
                raise ToolRegistrationError(f"{subject}: {field} cannot be async")
        check_model(self.input_model, "validation", f"{subject}: input_model")
        if self.output_model is not None:
            check_model(self.output_model, "serialization", f"{subject}: output_model")

    @property
    def input_schema(self) -> dict[str, Any]:
        """The arguments' JSON Schema, as a new dict that a framework may change."""
        return json_schema(self.input_model, "validation")

    @property
    def gemini_schema(self) -> dict[str, Any]:
        """``input_schema`` without the keywords that Gemini refuses.

        Raises:
            ToolRegistrationError: The input model contains itself.
        """
        return to_gemini_schema(self.input_schema)

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The result's JSON Schema, if the tool has an output model."""
        if self.output_model is None:
            return None
        return json_schema(self.output_model, "serialization")

    def call(self, arguments: Mapping[str, object] | str) -> str:
        """Run the tool, and return its result as JSON text. The call blocks.

        The tool's own exceptions pass through unchanged.

        Args:
            arguments: The model's arguments, as a mapping or as JSON text.

        Raises:
            InvalidToolArguments: The arguments do not fit ``input_model``, and the tool has no
                ``on_invalid_arguments``.
            ToolResultError: The tool ran, but its result cannot be written as JSON.
        """
        try:
            parsed = parse_arguments(self.input_model, arguments, self.name)
        except InvalidToolArguments as error:
            return self._refuse(error)
        result = self.function(parsed)
        if inspect.isawaitable(result):
            result = wait_for(result)
        return self._to_json(result)

    async def acall(self, arguments: Mapping[str, object] | str) -> str:
        """Like ``call``, for asyncio and trio, with the same arguments and errors.

        A sync function runs in a worker thread, and runs to its end if the caller is cancelled.
        """
        try:
            parsed = parse_arguments(self.input_model, arguments, self.name)
        except InvalidToolArguments as error:
            return self._refuse(error)
        function = self.async_function or self.function
        result: object
        if inspect.iscoroutinefunction(function):
            result = function(parsed)
        else:
            # A thread cannot be stopped, and waiting for it would defeat the caller's time-out.
            # The result is wrapped in a list, because trio refuses a coroutine from a thread.
            [result] = await to_thread.run_sync(lambda: [function(parsed)], abandon_on_cancel=True)
        if inspect.isawaitable(result):
            result = await result
        return self._to_json(result)

    def _refuse(self, error: InvalidToolArguments) -> str:
        if self.on_invalid_arguments is None:
            raise error
        return self._to_json(self.on_invalid_arguments(error))

    def _to_json(self, result: object) -> str:
        try:
            return to_json(result)
        except Exception as error:
            raise ToolResultError(self.name, f"{type(error).__name__}: {error}") from error


def check_name(name: object) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ToolRegistrationError(
            f"tool {quote_value(name)}: a name is 1 to 64 ASCII letters, digits, "
            "underscores or hyphens"
        )


def wait_for(awaitable: Awaitable[T]) -> T:
    # The caller's thread may already be running an event loop, so a new loop runs in another
    # thread. That thread ends with the call, because a long-lived one would hang after a fork.
    with from_thread.start_blocking_portal() as portal:
        return portal.call(_await, awaitable)


async def _await(awaitable: Awaitable[T]) -> T:
    return await awaitable
