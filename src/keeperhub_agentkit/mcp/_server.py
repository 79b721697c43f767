"""An MCP server over a set of tools."""

import contextlib
import itertools
import json
import logging
from functools import partial
from typing import Any, get_args

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity

from keeperhub_async import __version__
from keeperhub_core import Reason
from keeperhub_core._shared import quote_value

from .._registry.factories import Tools, tools_by_name
from .._registry.tool import Tool
from .._tools.answers import Answer, BriefAnswer, Report
from . import _elicitation as elicitation

log = logging.getLogger("keeperhub")

_NAME = "keeperhub"
_PROGRESS_INTERVAL = 2.0


def mcp_server(tools: Tools, *, elicit: bool = False, gemini: bool = False) -> Server[Any]:
    """Return an MCP server that offers these tools.

    A call that has started runs to its end even if the client cancels it or times out.

    Args:
        tools: What ``build_tools`` returns, or a list of tools.
        elicit: Ask the client's user to decide on a held payment, and record the answer in the
            journal. This trusts the client to show the question to a person.
        gemini: Publish each tool's ``gemini_schema`` in place of its ``input_schema``.

    Raises:
        ToolRegistrationError: ``tools`` holds something other than tools with distinct names.
    """
    by_name = tools_by_name(tools)
    elicitor = elicitation.Elicitor() if elicit else None
    listing = [_describe(tool, gemini) for tool in by_name.values()]

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listing)

    async def call_tool(
        context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if call.name not in by_name:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {quote_value(call.name)}.")
        tool = by_name[call.name]
        async with anyio.create_task_group() as group:
            group.start_soon(_report_progress, context)
            result = await _answer(context, tool, call, elicitor)
            group.cancel_scope.cancel()
        return result

    server = Server(_NAME, version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
    # This signs the state of each question, so that a client can answer only what was asked.
    security = RequestStateSecurity.ephemeral(ttl=elicitation.TIME_TO_ANSWER)
    server.middleware.append(RequestStateBoundary(security, default_audience=_NAME))
    return server


def _describe(tool: Tool, gemini: bool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.gemini_schema if gemini else tool.input_schema,
        output_schema=None if gemini else _output_schema(tool),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.read_only,
            destructive_hint=not tool.read_only,
            idempotent_hint=tool.idempotent,
        ),
    )


def _output_schema(tool: Tool) -> dict[str, Any] | None:
    """Describe only the outcome, since a client may put the whole schema into every prompt."""
    # A client discards a result that does not fit the output schema, and the registry does not
    # check results. So the schema is published only where every result is known to fit it.
    model = tool.output_model
    if not (model and issubclass(model, Answer | BriefAnswer | Report)):
        return None
    outcome = {"enum": list(get_args(model.model_fields["outcome"].annotation))}
    return {"type": "object", "properties": {"outcome": outcome}, "required": ["outcome"]}


async def _answer(
    context: ServerRequestContext[Any],
    tool: Tool,
    call: types.CallToolRequestParams,
    elicitor: elicitation.Elicitor | None,
) -> types.CallToolResult | types.InputRequiredResult:
    try:
        if elicitor and elicitation.is_supported(context):
            result = await elicitor.run_and_ask(context, call, partial(_run, tool, call))
        else:
            result = await _run(tool, call)
    except Exception as error:  # The error's text can hold secrets, so only the log gets it.
        log.exception("The tool %s raised an exception.", tool.name)
        text = f"The tool broke ({type(error).__name__}). It may have done its work first."
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
    return _to_result(result) if isinstance(result, str) else result


async def _run(tool: Tool, call: types.CallToolRequestParams) -> str:
    # A cancelled payment would stay unresolved until someone repeated the call. The tool's own
    # deadline bounds the wait.
    with anyio.CancelScope(shield=True):
        result = await tool.acall(call.arguments or {})
    return result


async def _report_progress(context: ServerRequestContext[Any]) -> None:
    """Report on a timer, because a send is silent until KeeperHub answers."""
    with contextlib.suppress(Exception):  # A client that has disconnected must not fail the call.
        for seconds in itertools.count(0, _PROGRESS_INTERVAL):
            await context.session.report_progress(seconds, message="The call is in progress.")
            await anyio.sleep(_PROGRESS_INTERVAL)


def _to_result(text: str) -> types.CallToolResult:
    value = json.loads(text)
    fields = value if isinstance(value, dict) else {"result": value}
    # Clients make the model retry after an error. That is right for wrong arguments, but not for a
    # payment's outcome, whose conclusion says what to do. An outcome can have the same reason as
    # wrong arguments, because KeeperHub may refuse even the repeat of a send that has paid.
    is_outcome = fields.get("outcome") in ("failed", "unknown")
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content=fields,
        is_error=fields.get("reason") == Reason.INVALID_INPUT and not is_outcome,
    )
