"""Tools for LangChain and LangGraph. A payment that needs approval interrupts the graph."""

from typing import Any

from ._errors import needs_extra

with needs_extra(__name__, "langchain"):
    from langchain_core.tools import BaseTool
    from langgraph.runtime import get_runtime
    from langgraph.types import interrupt
    from pydantic import PrivateAttr

    from ._registry.approvals import Hold, collecting_holds
    from ._registry.factories import Tools, tools_by_name
    from ._registry.tool import Tool

__all__ = ["langchain_tools"]


def langchain_tools(tools: Tools, *, pause: bool = True) -> list[BaseTool]:
    """Return tools for ``create_agent``, a ``ToolNode`` or ``bind_tools``.

    Inside a graph, a held payment raises an interrupt whose value is the approval request as a
    dict. Record the decision with ``approve`` or ``reject`` on a client, then resume the graph.
    The resume value is ignored, and the graph pauses again if nobody has decided.

    Args:
        tools: What ``build_tools`` returns, or a list of tools.
        pause: If false, the model is told that the payment is waiting, and the run goes on. That
            also happens when a tool is called outside a graph.

    Raises:
        ToolRegistrationError: ``tools`` holds something other than tools with distinct names.
    """
    return [_LangChainTool(tool, pause) for tool in tools_by_name(tools).values()]


class _LangChainTool(BaseTool):
    # StructuredTool is not used, because it would swallow a stray argument named "config".
    _tool: Tool = PrivateAttr()
    _pause: bool = PrivateAttr()

    def __init__(self, tool: Tool, pause: bool) -> None:
        # Given a JSON Schema, LangChain leaves the validation to the tool.
        super().__init__(
            name=tool.name, description=tool.description, args_schema=tool.input_schema
        )
        self._tool, self._pause = tool, pause

    def _run(self, /, **arguments: Any) -> str:
        with collecting_holds() as holds:
            result = self._tool.call(arguments)
        self._interrupt_for(holds)
        return result

    async def _arun(self, /, **arguments: Any) -> str:
        with collecting_holds() as holds:
            result = await self._tool.acall(arguments)
        self._interrupt_for(holds)
        return result

    def _interrupt_for(self, holds: list[Hold]) -> None:
        # On a resume, LangGraph reruns the tool, and interrupt() returns each earlier resume value
        # before it raises again. The payment is still held here, so all of them are skipped.
        while holds and self._pause and _is_in_graph():
            interrupt(holds[0].request.to_dict())


def _is_in_graph() -> bool:
    try:
        return get_runtime() is not None
    except (KeyError, RuntimeError):
        return False
