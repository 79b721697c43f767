"""Ask the user of an MCP client to decide on a held payment.

The answer is only ever written to the journal. The tool then runs again, and pays if the journal
allows it, exactly as after ``keeperhub approve``.
"""

import contextlib
import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Self

import anyio
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from keeperhub_async import JournalClient
from keeperhub_core import ApprovalRefused, ApprovalRequest, ContractCall, JournalError
from keeperhub_core._shared import format_amount, load_json, quote_value

from .._registry.approvals import collecting_holds

log = logging.getLogger("keeperhub")

TIME_TO_ANSWER = 600.0

_QUESTION_KEY = "approval"
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve this payment"}},
    "required": ["approve"],
}
_CAN_SHOW_FORMS = types.ClientCapabilities(
    elicitation=types.ElicitationCapability(form=types.FormElicitationCapability())
)


class _Asked(NamedTuple):
    """The request that a question was about, as it stood then."""

    journal_id: int
    task_id: str
    fingerprint: str
    expires_at: str
    """Every approval and withdrawal moves the expiry, so this shows whether one came in between."""

    @classmethod
    def about(cls, request: ApprovalRequest, journal: JournalClient) -> Self:
        return cls(id(journal), request.task_id, request.fingerprint, str(request.expires_at))


def is_supported(context: ServerRequestContext[Any]) -> bool:
    return context.session.check_client_capability(_CAN_SHOW_FORMS)


class Elicitor:
    """Asks the questions of one server."""

    def __init__(self) -> None:
        # An answer can come in a later call, which must find the journal without running the tool.
        self._journals: dict[int, JournalClient] = {}

    async def run_and_ask(
        self,
        context: ServerRequestContext[Any],
        call: types.CallToolRequestParams,
        run: Callable[[], Awaitable[str]],
    ) -> str | types.InputRequiredResult:
        """Run a tool. If its payment is held, ask the user, record the answer, and run it again."""
        answer: object
        if call.request_state is not None:
            # From revision 2026-07-28 on, the client brings the answer by repeating its call.
            asked = _Asked(*load_json(call.request_state))
            answer = (call.input_responses or {}).get(_QUESTION_KEY)
        else:
            with collecting_holds() as holds:
                result = await run()
            if not holds:
                return result
            request, journal = holds[0]
            asked = _Asked.about(request, journal)
            self._journals[asked.journal_id] = journal
            if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                return _as_input_required(request, asked)
            answer = await _ask_now(context, request)
        approved = _decision(answer)
        if approved is not None:
            journal = self._journals[asked.journal_id]
            await anyio.to_thread.run_sync(_record, journal, asked, _decider(context), approved)
        return await run()


def _question(request: ApprovalRequest) -> str:
    operation = request.operation
    # str() shortens a call's arguments, but the user must see all that they approve.
    described = operation.describe() if isinstance(operation, ContractCall) else operation
    lines = [f"Approve {described}?"]
    if isinstance(operation, ContractCall) and (spending := request.spending):
        amount = f"{format_amount(spending.amount)} {spending.asset}"
        lines.append(f"It lets {spending.recipient} receive or spend {amount}.")
    if request.approvals_needed > 1:
        lines.append(f"It has {len(request.approvals)} of {request.approvals_needed} approvals.")
    source = "The agent says that the" if operation.labels_by_model else "The"
    labels = {"payee": operation.payee, "memo": operation.memo}
    lines += [f"{source} {name} is {quote_value(text)}." for name, text in labels.items() if text]
    # The model chose the task ids, so they are quoted, shortened and put last.
    lines += dict.fromkeys(filter(None, [*request.reasons, request.look_alike]))
    return "\n".join([*lines, f"The agent calls this task {quote_value(request.task_id)}."])


def _as_input_required(request: ApprovalRequest, asked: _Asked) -> types.InputRequiredResult:
    form = types.ElicitRequestFormParams(message=_question(request), requested_schema=_FORM)
    return types.InputRequiredResult(
        input_requests={_QUESTION_KEY: types.ElicitRequest(params=form)},
        request_state=json.dumps(asked),
    )


async def _ask_now(context: ServerRequestContext[Any], request: ApprovalRequest) -> object:
    """Ask within the call, as the revisions before 2026-07-28 do. Return None for no answer."""
    with contextlib.suppress(MCPError, ValidationError), anyio.move_on_after(TIME_TO_ANSWER):
        return await context.session.elicit_form(_question(request), _FORM, context.request_id)
    return None


def _decision(answer: object) -> bool | None:
    """Return True for yes, False for no, and None for a dismissed or malformed answer."""
    match answer:
        case types.ElicitResult(action="accept", content={"approve": bool(approved)}):
            return approved
        case types.ElicitResult(action="decline"):
            return False
    return None


def _decider(context: ServerRequestContext[Any]) -> str:
    client = context.session.client_params
    name = f" {quote_value(client.client_info.name)}" if client else ""
    return f"the user of MCP client{name}"


def _record(journal: JournalClient, asked: _Asked, by: str, yes: bool) -> None:
    """Record a no in any case, and a yes only if nobody has decided since the question.

    A client can send one answer twice, and the second must not undo a withdrawal of the first.
    """
    task_id = asked.task_id
    try:
        if not yes:
            journal.reject(task_id, by=by)
        elif (current := journal.approval(task_id)) and _Asked.about(current, journal) == asked:
            journal.approve(task_id, fingerprint=asked.fingerprint, by=by)
        else:
            log.warning("A yes from the MCP client was ignored, because its request has changed.")
    except (ApprovalRefused, JournalError) as error:  # The tool then reports what the journal has.
        log.warning("An answer from the MCP client was not recorded. %s", error)
