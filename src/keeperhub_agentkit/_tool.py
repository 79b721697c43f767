"""One tool: what a model is told about it, and how it is called."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs
from anyio import from_thread, to_thread
from pydantic import BaseModel

from keeperhub_core.formatting import quote_value

from ._errors import InvalidToolArguments, ToolRegistrationError, ToolResultError, described
from ._results import to_json
from ._schemas import check_model, json_schema, parse_arguments

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@attrs.frozen(kw_only=True)
class Tool:
    """A function that a model can call. One that cannot be published cannot be built."""

    name: str
    description: str
    input_model: type[BaseModel]
    function: Callable[[Any], object]
    """Sync or async. Takes an instance of ``input_model``."""
    async_function: Callable[[Any], Awaitable[object]] | None = None
    """The async twin of a sync ``function``, which ``acall`` awaits instead of using a thread."""
    output_model: type[BaseModel] | None = None
    """Published as ``output_schema``. Results are not checked against it."""
    supports_chain: Callable[[int], bool] | None = None
    """The gate: asked once, at registration, with the context's chain id."""
    on_invalid_arguments: Callable[[InvalidToolArguments], object] | None = None
    """Makes a result of the error, which is otherwise raised."""

    def __attrs_post_init__(self) -> None:
        culprit = f"tool {quote_value(self.name)}"
        check_name(self.name)
        if not (isinstance(self.description, str) and self.description.strip()):
            raise ToolRegistrationError(f"{culprit}: description must say what the tool does")
        for field in ("function", "async_function", "supports_chain", "on_invalid_arguments"):
            value = getattr(self, field)
            if not callable(value) and (value is not None or field == "function"):
                raise ToolRegistrationError(
                    f"{culprit}: {field} must be callable, not {quote_value(value)}"
                )
        for field in ("supports_chain", "on_invalid_arguments"):
            if inspect.iscoroutinefunction(getattr(self, field)):
                raise ToolRegistrationError(f"{culprit}: {field} cannot be async")
        check_model(self.input_model, "validation", f"{culprit}: input_model")
        if self.output_model is not None:
            check_model(self.output_model, "serialization", f"{culprit}: output_model")

    @property
    def input_schema(self) -> dict[str, Any]:
        """The arguments' JSON Schema, as a new dict that a framework may change."""
        return json_schema(self.input_model, "validation")

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The result's JSON Schema, if the tool has an output model."""
        if self.output_model is None:
            return None
        return json_schema(self.output_model, "serialization")

    def call(self, arguments: Mapping[str, object] | str) -> str:
        """Run the tool on a mapping or JSON text, blocking, and give its result as JSON text."""
        try:
            parsed = parse_arguments(self.input_model, arguments, self.name)
        except InvalidToolArguments as error:
            return self._refuse(error)
        result = self.function(parsed)
        if inspect.isawaitable(result):
            result = _wait_for(result)
        return self._to_json(result)

    async def acall(self, arguments: Mapping[str, object] | str) -> str:
        """``call`` for asyncio and trio. A sync function runs in a worker thread."""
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
            # In a list, since trio refuses the coroutine that a lambda may give.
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
            raise ToolResultError(self.name, described(error)) from error


def check_name(name: object) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ToolRegistrationError(
            f"tool {quote_value(name)}: a name is 1 to 64 ASCII letters, digits, "
            "underscores or hyphens"
        )


def _wait_for(awaitable: Awaitable[object]) -> object:
    # The caller's thread may be running a loop already, so this one gets a thread of its own.
    # It ends with the call: a lasting one would hang after a fork.
    with from_thread.start_blocking_portal() as portal:
        return portal.call(_await, awaitable)


async def _await(awaitable: Awaitable[object]) -> object:
    return await awaitable
