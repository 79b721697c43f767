"""Tools for the OpenAI Agents SDK. A payment that needs approval interrupts the run."""

import inspect
from collections.abc import Iterable
from functools import partial
from typing import Any

from keeperhub_core import ApprovalRequest

from ._errors import ToolRegistrationError, needs_extra

with needs_extra(__name__, "openai-agents"):
    from agents import FunctionTool, RunState

    from ._registry.approvals import collecting_holds
    from ._registry.factories import Tools, tools_by_name
    from ._registry.tool import Tool

__all__ = ["apply_decisions", "openai_agents_tools"]

# This reaches a paying tool in a dict, in an object, in the closure of a decorated function.
_SEARCH_DEPTH = 5


def openai_agents_tools(
    tools: Tools, *, pause: bool = True, strict: bool = True
) -> list[FunctionTool]:
    """Return function tools for an ``Agent``.

    A held payment ends the run with an interruption. Record the decision with ``approve`` or
    ``reject`` on a client, call ``apply_decisions`` on the run's state, and run it again.

    Args:
        tools: What ``build_tools`` returns, or a list of tools.
        pause: If false, the model is told that the payment is waiting, and the run goes on.
        strict: Whether to use OpenAI's strict schemas, in which every field is required.

    Raises:
        ToolRegistrationError: ``tools`` holds something other than tools with distinct names,
            or ``pause`` is set and a tool wraps a paying tool in a way that cannot pause.
        agents.UserError: ``strict`` is set, and a tool's arguments include an open dict.
    """
    return [_adapt(tool, pause, strict) for tool in tools_by_name(tools).values()]


async def apply_decisions(state: RunState[Any, Any], tools: Tools) -> list[ApprovalRequest]:
    """Release each paused payment that is no longer waiting, and return those that still are.

    A released call runs its tool, which pays if the journal has an approval, and otherwise tells
    the model why not. A call with malformed arguments, which the SDK always pauses, is released
    so that the model can correct it. Interruptions of other tools, and of payments that the
    journal never held, are left for you to decide.

    Args:
        state: The state of the paused run. It is changed in place.
        tools: The tools that were given to ``openai_agents_tools``.

    Raises:
        JournalError: The journal cannot be read. It is safe to call this again.
    """
    by_name, waiting = tools_by_name(tools), []
    for call in state.get_interruptions():
        tool = by_name.get(call.name or "")
        if tool is None or tool.approvals is None:
            continue
        found = await tool.approvals.for_paused_call(call.arguments or "")
        if isinstance(found, ApprovalRequest):
            waiting.append(found)
        elif found == "run":
            # A rejected payment is released too, so that the model gets the tool's conclusion.
            state.approve(call)
    return waiting


def _adapt(tool: Tool, pause: bool, strict: bool) -> FunctionTool:
    can_pause = tool.approvals and tool.approvals.input_model is tool.input_model
    must_not_pay = pause and not can_pause
    functions = (tool.function, tool.async_function)
    if must_not_pay and not tool.read_only and (tool.approvals or _reach_paying_tool(functions)):
        raise _cannot_pause(tool)

    async def run(_context: object, arguments: str) -> str:
        with collecting_holds() as holds:
            result = await tool.acall(arguments)
        if holds and must_not_pay:  # The tool finds the one that it wraps only as it runs.
            raise _cannot_pause(tool)
        return result

    # The SDK can pause only here, before the tool and its guardrails run, so nothing may be sent.
    async def needs_approval(_context: object, arguments: dict[str, Any], _call_id: str) -> bool:
        return bool(tool.approvals and await tool.approvals.before_call(arguments))

    return FunctionTool(
        name=tool.name,
        description=tool.description,
        params_json_schema=tool.input_schema,
        on_invoke_tool=run,
        strict_json_schema=strict,
        needs_approval=needs_approval if pause and tool.approvals else False,
    )


def _cannot_pause(tool: Tool) -> ToolRegistrationError:
    return ToolRegistrationError(
        f"tool {tool.name!r} wraps a tool that can pay, but the OpenAI Agents SDK pauses only "
        "before a tool runs, when that payment is not known. Make it with "
        "attrs.evolve(paying_tool, function=...) and keep the arguments, or adapt it separately "
        "with pause=False"
    )


def _reach_paying_tool(values: Iterable[object], depth: int = _SEARCH_DEPTH) -> bool:
    return depth > 0 and any(
        bool(value.approvals) or _reach_paying_tool([value.function], depth - 1)
        if isinstance(value, Tool)
        else _reach_paying_tool(_referred_to_by(value), depth - 1)
        for value in values
    )


def _referred_to_by(value: object) -> Iterable[object]:
    if inspect.isfunction(value):
        try:
            used = inspect.getclosurevars(value)
        except ValueError:  # One of its variables has no value yet.
            return []
        return [*used.nonlocals.values(), *used.globals.values(), *(value.__defaults__ or ())]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)
    is_namespace = inspect.ismodule(value) or inspect.isclass(value)
    return [] if is_namespace else list(getattr(value, "__dict__", {}).values())
