"""The MCP server in process, with the official client, on both protocol revisions."""

import contextlib
import json

import anyio
import pytest

from keeperhub_agentkit import build_tools, contract_call_tool, keeperhub_tools
from keeperhub_async import AsyncKeeperHub
from keeperhub_core import AllowedCall, Limits
from keeperhub_core._wire import request_errors
from keeperhub_core.testing import Fault
from tests.keeperhub_agentkit.support import ADA, CONTEXT, INVOICE, sends, tool, verdict
from tests.vault import CHAIN, VAULT, add_vault

pytestmark = [
    pytest.mark.slow,
    pytest.mark.frameworks,
    pytest.mark.anyio,
    pytest.mark.usefixtures("mcp"),
]

LIMITS = Limits(ask_above={"USDC": "10"}, daily_budget={"USDC": "200"})
LARGE = INVOICE | {"amount": "25"}
YES = {"action": "accept", "content": {"approve": True}}


@pytest.fixture(params=["auto", "legacy"])
def mode(request):
    return request.param


@pytest.fixture
async def hub(settings):
    async with AsyncKeeperHub(**settings) as hub:
        yield hub


@pytest.fixture
def connect(mcp, hub, mode):
    """Connects a client whose user gives ``answer`` to every question, if there is an answer."""
    from keeperhub_agentkit.mcp import mcp_server

    @contextlib.asynccontextmanager
    async def connect(*more_tools, answer=None, deadline=None, **options):
        async def ask_user(context, question):
            connect.questions.append(question.message)
            return mcp.types.ElicitResult(**(answer() if callable(answer) else answer))

        include = ["preview", "balances", "budget", "payments"]
        factory = keeperhub_tools(client=hub, limits=LIMITS, deadline=deadline, include=include)
        server = mcp_server([*build_tools(CONTEXT, [factory]).values(), *more_tools], **options)
        async with mcp.Client(
            server, mode=mode, elicitation_callback=answer and ask_user
        ) as client:
            yield client

    connect.questions = []
    return connect


async def pay(client, arguments=INVOICE, **options):
    result = await client.call_tool("keeperhub_transfer", arguments, **options)
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def test_only_the_transfer_tool_can_change_anything(connect, mode):
    async with connect() as client:
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")
        tools = {each.name: each for each in (await client.list_tools()).tools}
    hints = {
        name: (each.annotations.read_only_hint, each.annotations.destructive_hint)
        for name, each in tools.items()
    }
    assert hints == {
        "keeperhub_transfer": (False, True),
        "keeperhub_get_execution_status": (True, False),
        "keeperhub_preview_transfer": (True, False),
        "keeperhub_get_balances": (True, False),
        "keeperhub_get_budget": (True, False),
        "keeperhub_list_payments": (True, False),
    }
    assert all(each.annotations.idempotent_hint and each.output_schema for each in tools.values())


async def test_every_result_fits_its_schema_and_only_bad_arguments_are_errors(connect):
    async with connect() as client:
        assert (await pay(client))["outcome"] == "succeeded"
        for each in (await client.list_tools()).tools:
            arguments = {name: INVOICE.get(name) for name in each.input_schema["properties"]}
            assert not (await client.call_tool(each.name, arguments)).is_error
            refused = await client.call_tool(each.name, arguments | {"stray": 1})
            assert refused.is_error
            await client.session.validate_tool_result(each.name, refused)


async def test_an_unknown_outcome_is_not_an_error_and_progress_is_reported(connect, sandbox):
    progress = []

    async def on_progress(value, total, message):
        progress.append(value)

    sandbox.inject(Fault.HANG, times=None)
    async with connect(deadline=2.3) as client:
        result = await client.call_tool(
            "keeperhub_transfer", INVOICE, progress_callback=on_progress
        )
    assert (result.structured_content["outcome"], result.is_error) == ("unknown", False)
    assert progress[:2] == [0, 2]


async def test_a_payment_that_the_client_gave_up_on_still_finishes(connect, sandbox, hub):
    async with connect() as client:
        async with anyio.create_task_group() as group:
            sandbox.inject(Fault.UNCONFIRMED)
            group.start_soon(pay, client)
            while not sends(sandbox):
                await anyio.sleep(0.01)
            group.cancel_scope.cancel()
            sandbox.advance(120)
        with anyio.fail_after(20):  # Reading the journal asks KeeperHub nothing.
            while (await hub.show("invoice-42")).state != "paid":
                await anyio.sleep(0.02)
        assert (await pay(client))["paid_earlier"] is True
    assert sends(sandbox) == 1


async def test_your_own_tools_are_served_and_their_errors_stay_private(connect, mcp, caplog):
    def broken(arguments):
        raise KeyError("a secret")

    extra = [tool("count", function=lambda arguments: 3), tool("broken", function=broken)]
    async with connect(*extra) as client:
        counted = await client.call_tool("count", {"who": "Ada"})
        failed = await client.call_tool("broken", {"who": "Ada"})
        with pytest.raises(mcp.MCPError, match="no tool 'keeperhub_approve'"):
            await client.call_tool("keeperhub_approve", {})
    assert (counted.content[0].text, counted.structured_content) == ("3", {"result": 3})
    assert failed.is_error
    assert "a secret" not in failed.content[0].text
    assert "a secret" in caplog.text


async def test_gemini_schemas_can_be_published(connect):
    async with connect(gemini=True) as client:
        assert "additionalProperties" not in (await client.list_tools()).model_dump_json()
        assert (await pay(client, INVOICE | {"dry_run": True}))["reason"] == "invalid_input"


@pytest.mark.parametrize("options", [{"answer": YES}, {"elicit": True}], ids=["host", "client"])
async def test_nobody_is_asked_unless_both_host_and_client_agree(connect, hub, sandbox, options):
    async with connect(**options) as client:
        assert verdict(await pay(client, LARGE)) == ("refused", "awaiting_approval")
        assert (connect.questions, sends(sandbox)) == ([], 0)
        (request,) = await hub.approvals()
        await hub.approve(request.task_id, fingerprint=request.fingerprint, by="finance")
        assert (await pay(client, LARGE))["outcome"] == "succeeded"


async def test_a_yes_is_recorded_in_the_journal_and_then_paid(connect, hub, sandbox):
    async with connect(elicit=True, answer=YES) as client:
        assert (await pay(client, LARGE))["outcome"] == "succeeded"
        assert (await pay(client, LARGE))["paid_earlier"] is True
        assert (await pay(client, INVOICE | {"task_id": "small"}))["outcome"] == "succeeded"
    (question,) = connect.questions
    assert question.startswith(f"Approve 25 USDC to {ADA} on base-sepolia?")
    assert any("MCP client" in entry.message for entry in (await hub.show("invoice-42")).history)
    assert len(sandbox.payments) == 2


@pytest.mark.parametrize(
    ("answer", "reason", "questions"),
    [
        ({"action": "accept", "content": {"approve": False}}, "not_approved", 1),
        ({"action": "decline"}, "not_approved", 1),
        ({"action": "cancel"}, "awaiting_approval", 2),
        ({"action": "accept"}, "awaiting_approval", 2),
        ({"action": "accept", "content": {"approve": "false"}}, "awaiting_approval", 2),
        ({"action": "accept", "content": {"approve": 1}}, "awaiting_approval", 2),
    ],
)
async def test_any_other_answer_pays_nothing(connect, sandbox, answer, reason, questions):
    async with connect(elicit=True, answer=answer) as client:
        for _ in range(2):
            assert verdict(await pay(client, LARGE)) == ("refused", reason)
    assert (len(connect.questions), sends(sandbox)) == (questions, 0)


@pytest.mark.parametrize(("action", "reason"), [("reject", "not_approved"), ("pause", "paused")])
async def test_a_yes_does_not_override_the_journal(connect, hub, sandbox, action, reason):
    def answer():
        if action == "reject":
            hub.journal.reject("invoice-42", by="finance")
        else:
            hub.journal.pause(note="An incident.")
        return YES

    async with connect(elicit=True, answer=answer) as client:
        assert verdict(await pay(client, LARGE)) == ("refused", reason)
    assert sends(sandbox) == 0


@pytest.mark.parametrize("mode", ["auto"])
async def test_an_answer_counts_only_for_the_question_that_was_asked(connect, mcp, hub, sandbox):
    yes = {"approval": mcp.types.ElicitResult(**YES)}
    async with connect(elicit=True, answer=YES) as client:

        def call(arguments, **options):
            return client.session.call_tool(
                "keeperhub_transfer", arguments, allow_input_required=True, **options
            )

        asked = await call(LARGE, input_responses=yes)
        assert asked.result_type == "input_required"
        (request,) = await hub.approvals()
        made_up = json.dumps([request.task_id, request.fingerprint, str(request.expires_at)])
        for arguments, state in [(LARGE, made_up), (LARGE | {"amount": "90"}, asked.request_state)]:
            with pytest.raises(mcp.MCPError, match="requestState"):
                await call(arguments, input_responses=yes, request_state=state)
    assert sends(sandbox) == 0


async def test_the_question_says_that_the_payment_was_rejected_under_another_id(connect):
    async with connect(elicit=True, answer={"action": "decline"}) as client:
        await pay(client, LARGE)
        await pay(client, LARGE | {"task_id": "again"})
    first, second = connect.questions
    assert "rejected" not in first
    assert "Task 'invoice-42' is the same payment, and was rejected." in second


async def test_the_question_shows_all_of_a_contract_calls_arguments(connect, hub, sandbox):
    function = "post(string memo, address payee) payable"
    add_vault(sandbox, {function: None})
    factory = contract_call_tool(
        name="post",
        description="Posts a memo.",
        chain=CHAIN,
        contract=VAULT,
        function=function,
        value="0.01",
        client=hub,
        limits=Limits(calls=[AllowedCall(contract=VAULT, function=function, ask=True)]),
    )
    arguments = {"memo": "Line.\n" * 200, "payee": ADA, "task_id": "memo"}
    async with connect(*factory(CONTEXT), elicit=True, answer=YES) as client:
        result = await client.call_tool("post", arguments)
    assert (result.structured_content["outcome"], len(sandbox.calls)) == ("succeeded", 1)
    (question,) = connect.questions
    assert ADA in question.splitlines()[0]
    assert f"It lets {VAULT} receive or spend 0.01 ETH." in question.splitlines()


@pytest.mark.parametrize("mode", ["auto"])
async def test_a_question_from_before_a_restart_is_asked_again(connect, mcp, sandbox):
    yes = {"approval": mcp.types.ElicitResult(**YES)}
    async with connect(elicit=True, answer=YES) as client:
        asked = await client.session.call_tool(
            "keeperhub_transfer", LARGE, allow_input_required=True
        )
    async with connect(elicit=True, answer=YES) as client:
        with pytest.raises(mcp.MCPError, match="requestState"):
            await pay(client, LARGE, input_responses=yes, request_state=asked.request_state)
        assert sends(sandbox) == 0
        assert (await pay(client, LARGE))["outcome"] == "succeeded"
    assert (len(connect.questions), sends(sandbox)) == (1, 1)


@pytest.mark.parametrize("mode", ["auto"])
async def test_a_repeated_yes_does_not_undo_a_withdrawal(connect, mcp, hub, sandbox):
    yes = {"approval": mcp.types.ElicitResult(**YES)}
    async with connect(elicit=True, answer=YES) as client:
        asked = await client.session.call_tool(
            "keeperhub_transfer", LARGE, allow_input_required=True
        )
        answer = {"input_responses": yes, "request_state": asked.request_state}
        sandbox.inject(Fault.NO_WALLET, on="simulate")
        assert verdict(await pay(client, LARGE, **answer)) == ("failed", "no_wallet")
        await hub.withdraw("invoice-42", by="finance")
        assert verdict(await pay(client, LARGE, **answer)) == ("refused", "awaiting_approval")
    assert sends(sandbox) == 0


async def test_a_yes_to_an_earlier_question_does_not_undo_a_withdrawal(connect, hub, sandbox):
    def answer():
        (request,) = hub.journal.approvals()
        hub.journal.approve("invoice-42", fingerprint=request.fingerprint, by="finance")
        hub.journal.withdraw("invoice-42", by="finance")
        return YES

    async with connect(elicit=True, answer=answer) as client:
        assert verdict(await pay(client, LARGE)) == ("refused", "awaiting_approval")
    assert sends(sandbox) == 0


@pytest.mark.parametrize(("lost_replies", "outcome"), [(0, "failed"), (1, "unknown")])
async def test_an_outcome_is_no_error_even_if_keeperhub_calls_the_request_invalid(
    connect, sandbox, monkeypatch, lost_replies, outcome
):
    # The sandbox has no fault that answers 400, so its 422 is read as one.
    explain = request_errors._explain
    monkeypatch.setattr(request_errors, "_explain", lambda _, *rest: explain(400, *rest))
    sandbox.inject(Fault.REPLY_LOST, times=lost_replies)
    sandbox.inject(Fault.NO_WALLET, times=None)
    async with connect(deadline=5) as client:
        result = await client.call_tool("keeperhub_transfer", INVOICE)
    assert verdict(result.structured_content) == (outcome, "invalid_input")
    assert (result.is_error, len(sandbox.payments)) == (False, lost_replies)


async def test_the_user_is_asked_about_a_payment_in_a_wrapper(sandbox, hub, connect):
    ours = build_tools(CONTEXT, [keeperhub_tools(client=hub, limits=LIMITS)])

    async def wrapper(_):
        return json.loads(await ours["keeperhub_transfer"].acall(LARGE))["outcome"]

    async with connect(tool(function=wrapper), answer=YES, elicit=True) as client:
        result = await client.call_tool("greet", {"who": "Ada"})
    assert (result.structured_content, len(connect.questions)) == ({"result": "succeeded"}, 1)
    assert len(sandbox.payments) == 1
