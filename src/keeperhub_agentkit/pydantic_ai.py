"""Tools for Pydantic AI. A payment that needs approval becomes a deferred tool request."""

from typing import Any

from ._errors import needs_extra

with needs_extra(__name__, "pydantic-ai"):
    from pydantic_ai import ApprovalRequired, DeferredToolRequests, DeferredToolResults
    from pydantic_ai import Tool as PydanticAITool

    from ._registry.approvals import collecting_holds
    from ._registry.factories import Tools, tools_by_name
    from ._registry.tool import Tool

__all__ = ["pydantic_ai_tools", "retry_held_payments"]

_METADATA_KEY = "keeperhub"


def pydantic_ai_tools(tools: Tools, *, pause: bool = True) -> list[PydanticAITool[Any]]:
    """Return tools for a Pydantic AI ``Agent``.

    A held payment ends the run with ``DeferredToolRequests``, which the agent's ``output_type``
    must include. The approval request is the dict in ``metadata[tool_call_id]["keeperhub"]``.
    Record the decision with ``approve`` or ``reject`` on a client, then run the agent again with
    ``retry_held_payments``.

    Args:
        tools: What ``build_tools`` returns, or a list of tools.
        pause: If false, the model is told that the payment is waiting, and the run goes on.

    Raises:
        ToolRegistrationError: ``tools`` holds something other than tools with distinct names.
    """
    return [_adapt(tool, pause) for tool in tools_by_name(tools).values()]


def retry_held_payments(requests: DeferredToolRequests) -> DeferredToolResults:
    """Return ``deferred_tool_results`` that make each held payment's tool run again.

    This approves no payment. The tool pays if the journal has an approval, tells the model if the
    journal has a rejection, and otherwise pauses the run again.

    Args:
        requests: The output of the paused run. Add your own results for any other tools in it.
    """
    return DeferredToolResults(
        approvals={
            call_id: True
            for call_id, metadata in requests.metadata.items()
            if _METADATA_KEY in metadata
        }
    )


def _adapt(tool: Tool, pause: bool) -> PydanticAITool[Any]:
    async def run(**arguments: Any) -> str:
        with collecting_holds() as holds:
            result = await tool.acall(arguments)
        if pause and holds:
            raise ApprovalRequired(metadata={_METADATA_KEY: holds[0].request.to_dict()})
        return result

    return PydanticAITool.from_schema(run, tool.name, tool.description, tool.input_schema)
