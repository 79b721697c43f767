"""The same scenarios in each framework's own agent loop."""

import contextlib
import json
import time

import attrs
import pytest
from pydantic import BaseModel

from keeperhub_agentkit import (
    ToolRegistrationError,
    build_tools,
    contract_call_tool,
    keeperhub_tools,
)
from keeperhub_async import AsyncKeeperHub, JournalClient, KeeperHub
from keeperhub_core import AllowedCall, Limits
from keeperhub_core.testing import Fault
from tests.keeperhub_agentkit.support import CONTEXT, INVOICE, sends, tool, verdict
from tests.support import invoice
from tests.vault import CHAIN, DEPOSIT, VAULT, add_vault

pytestmark = [pytest.mark.slow, pytest.mark.frameworks, pytest.mark.anyio]

LIMITS = Limits(ask_above={"USDC": "10"})
PAY = ("keeperhub_transfer", INVOICE)
STATUS = ("keeperhub_get_execution_status", {"task_id": "invoice-42"})


def pay(task_id, amount):
    return "keeperhub_transfer", INVOICE | {"task_id": task_id, "amount": amount}


@pytest.fixture(params=["LangChainLoop", "ToolNodeLoop", "OpenAIAgentsLoop", "PydanticAILoop"])
def loop_class(request, loops):
    return getattr(loops, request.param)


@pytest.fixture
def process(loop_class, settings):
    """Starts a new client, tools, model and agent, which share only the journal with the last."""

    @contextlib.asynccontextmanager
    async def process(*turns, deadline=None, **options):
        async with AsyncKeeperHub(**settings) as hub:
            factory = keeperhub_tools(client=hub, limits=LIMITS, deadline=deadline)
            yield loop_class(build_tools(CONTEXT, [factory]), turns, **options)

    return process


@pytest.fixture
def person(settings):
    """Someone in another process, who has the journal and no API key."""
    with JournalClient(settings["journal"], settings["base_url"]) as journal:
        yield journal


def approve(person, task_id):
    person.approve(task_id, fingerprint=person.approval(task_id).fingerprint, by="finance")


def amounts_paid(sandbox):
    return sorted(payment.amount for payment in sandbox.payments)


async def test_a_lost_reply_pays_once(sandbox, process):
    sandbox.inject(Fault.REPLY_LOST)
    async with process([PAY], [PAY], [pay("invoice-42-retry", "1.5")]) as agent:
        paused = await agent.start()
    (first, repeated), (invented,) = paused.answers, paused.waiting
    assert (first["outcome"], repeated["paid_earlier"]) == ("succeeded", True)
    assert (invented["task_id"], invented["repeats_task_id"]) == ("invoice-42-retry", "invoice-42")
    assert len(sandbox.payments) == 1


async def test_a_tool_time_out_pays_once(sandbox, process):
    sandbox.inject(Fault.HANG)
    async with process([PAY], [PAY], timeout=2) as agent:
        stop = await agent.start()
    timed_out, repeated = stop.outputs
    assert "timed out" in timed_out.lower()
    assert json.loads(repeated)["outcome"] == "succeeded"
    assert (sends(sandbox), len(sandbox.payments)) == (2, 1)


async def test_a_deadline_under_the_time_out_gives_the_model_a_conclusion(sandbox, process):
    sandbox.inject(Fault.HANG, times=None)
    async with process([PAY], deadline=0.7, timeout=20) as agent:
        (answer,) = (await agent.start()).answers
    assert answer["outcome"] == "unknown"
    assert "same task_id" in answer["conclusion"]


async def test_an_approval_after_a_restart_pays_once(sandbox, process, person):
    async with process([pay("large", "25")]) as agent:
        paused = await agent.start()
    (request,) = paused.waiting
    assert (request["task_id"], paused.outputs, sends(sandbox)) == ("large", [], 0)

    person.approve("large", fingerprint=request["fingerprint"], by="finance")
    for _ in range(2):  # A saved run can be resumed twice.
        async with process() as agent:
            done = await agent.resume(paused.saved)
        assert ([each["outcome"] for each in done.answers], done.waiting) == (["succeeded"], [])
    assert amounts_paid(sandbox) == [25]


async def test_a_rejection_reaches_the_model_and_holds(sandbox, process, person):
    async with process([pay("large", "25")]) as agent:
        paused = await agent.start()
    person.reject("large", by="finance")
    async with process([pay("large", "25")]) as agent:
        done = await agent.resume(paused.saved)
    assert [verdict(each) for each in done.answers] == [("refused", "not_approved")] * 2
    assert (done.waiting, sends(sandbox)) == ([], 0)


@pytest.mark.parametrize("order", [1, -1])
async def test_of_two_parallel_payments_only_the_approved_one_is_paid(
    sandbox, process, person, order
):
    async with process([pay("small", "11"), pay("large", "90")][::order]) as agent:
        paused = await agent.start()
    if len(person.approvals()) < 2:  # A ToolNode stops at its first interrupt, so repeat it.
        async with process() as agent:
            paused = await agent.resume(paused.saved)
    approve(person, "small")
    async with process() as agent:
        paused = await agent.resume(paused.saved)
    assert [request["task_id"] for request in paused.waiting] == ["large"]

    person.reject("large", by="finance")
    async with process() as agent:
        done = await agent.say_yes(paused.saved)
    outcomes = {answer["task_id"]: answer["outcome"] for answer in done.answers}
    assert outcomes == {"small": "succeeded", "large": "refused"}
    assert amounts_paid(sandbox) == [11]


async def test_a_yes_from_the_framework_alone_never_pays(sandbox, process, person):
    async with process([pay("large", "25")]) as agent:
        stop = await agent.start()
    for _ in range(2):
        async with process([pay("later", "30")]) as agent:
            stop = await agent.say_yes(stop.saved) if stop.waiting else stop
        assert stop.waiting or {each["reason"] for each in stop.answers} == {"awaiting_approval"}
    assert (person.approval("large").state, sends(sandbox)) == ("waiting", 0)


async def test_an_expired_request_is_replaced_by_one_that_can_be_approved(
    sandbox, process, person, monkeypatch
):
    async with process([pay("large", "25")]) as agent:
        paused = await agent.start()
    four_days, real_time = 4 * 86_400, time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + four_days)
    sandbox.advance(four_days)
    async with process() as agent:
        await agent.resume(paused.saved)
    approve(person, "large")
    assert (person.approval("large").state, sends(sandbox)) == ("approved", 0)


async def test_a_held_contract_call_pauses_the_run_too(loop_class, sandbox, settings, person):
    add_vault(sandbox)
    factory = contract_call_tool(
        name="deposit",
        description="Deposits USDC.",
        chain=CHAIN,
        contract=VAULT,
        function=DEPOSIT,
        limits=Limits(calls=[AllowedCall(contract=VAULT, function=DEPOSIT, ask=True)]),
        **settings,
    )
    turns = [[("deposit", {"assets": "250", "task_id": "deposit-1"})]]
    agent = loop_class(build_tools(CONTEXT, [factory]), turns)
    paused = await agent.start()
    assert ([each["task_id"] for each in paused.waiting], sends(sandbox)) == (["deposit-1"], 0)
    approve(person, "deposit-1")
    (answer,) = (await agent.resume(paused.saved)).answers
    assert (answer["outcome"], len(sandbox.calls)) == ("succeeded", 1)


async def test_without_a_pause_the_model_is_told_to_wait(sandbox, process, person):
    async with process([pay("large", "25")], pause=False) as agent:
        done = await agent.start()
    assert [verdict(each) for each in done.answers] == [("refused", "awaiting_approval")]
    assert [request.task_id for request in person.approvals()] == ["large"]


async def test_wrong_arguments_are_answered_and_the_run_goes_on(sandbox, process):
    strays = ("dry_run", "ctx", "self", "config", "runtime", "run_manager")
    turns = [[("keeperhub_transfer", INVOICE | {stray: True}) for stray in strays], [STATUS]]
    async with process(*turns) as agent:
        *refusals, status = (await agent.start()).answers
    assert [verdict(each) for each in refusals] == [("refused", "invalid_input")] * len(strays)
    assert verdict(status) == ("unknown", "not_found")
    assert sandbox.requests == []


async def test_your_own_tool_works_and_answers_wrong_arguments(loop_class):
    turns = [[("greet", {"who": "Ada"})], [("greet", {})]]
    greeting, refusal = (await loop_class([tool()], turns).start()).answers
    assert greeting == {"who": "Ada", "times": 2}
    assert refusal == {"reason": "invalid_input", "message": "who: Field required"}


@pytest.mark.parametrize("tools", [lambda context: [], [lambda context: []], [tool(), tool()]])
async def test_a_factory_or_a_repeated_name_is_refused(loop_class, tools):
    with pytest.raises(ToolRegistrationError):
        loop_class(tools, [])


async def test_langchain_also_works_synchronously_and_outside_a_graph(
    loops, sandbox, settings, person
):
    tools = build_tools(CONTEXT, [keeperhub_tools(limits=LIMITS, **settings)])
    loop = loops.LangChainLoop(tools, [[pay("large", "25")]])
    outside = json.loads(loop.tools[0].invoke(pay("outside", "30")[1]))
    assert verdict(outside) == ("refused", "awaiting_approval")

    agent = loops.create_agent(loop.model, loop.tools, checkpointer=loops.InMemorySaver())
    assert agent.invoke({"messages": [("user", "Pay.")]}, loop.CONFIG)["__interrupt__"]
    approve(person, "large")
    assert agent.invoke(None, loop.CONFIG)["messages"][-1].content == "Done."
    assert amounts_paid(sandbox) == [25]


@pytest.mark.parametrize("decision", ["approve", "edit"])
async def test_langchains_approval_middleware_releases_no_held_payment(
    loops, sandbox, settings, person, decision
):
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    tools = build_tools(CONTEXT, [keeperhub_tools(limits=LIMITS, **settings)])
    name, arguments = pay("large", "25")
    tools[name].call(arguments)
    answer = {"type": decision}
    if decision == "edit":
        approve(person, "large")
        answer["edited_action"] = {"name": name, "args": arguments | {"amount": "90"}}
    loop = loops.LangChainLoop(tools, [[(name, arguments)]])
    middleware = [HumanInTheLoopMiddleware({name: True})]
    agent = loops.create_agent(
        loop.model, loop.tools, middleware=middleware, checkpointer=loops.InMemorySaver()
    )
    agent.invoke({"messages": [("user", "Pay.")]}, loop.CONFIG)
    state = agent.invoke(loops.Command(resume={"decisions": [answer]}), loop.CONFIG)
    if decision == "edit":
        assert "task_conflict" in state["messages"][-2].content
    else:
        assert state["__interrupt__"][0].value["state"] == "waiting"
    assert sends(sandbox) == 0


@pytest.mark.parametrize("framework", ["LangChainLoop", "PydanticAILoop"])
async def test_a_frameworks_pause_inside_the_approve_callback_pays_nothing(
    loops, sandbox, settings, framework
):
    from langgraph.types import interrupt

    async def pause(transfer, simulation):
        if framework == "LangChainLoop":
            return interrupt("Pay?")
        raise loops.pydantic_ai.ApprovalRequired

    async with AsyncKeeperHub(limits=Limits(approve=pause), **settings) as hub:
        tools = build_tools(CONTEXT, [keeperhub_tools(client=hub)])
        (answer,) = (await getattr(loops, framework)(tools, [[PAY]]).start()).answers
    assert (answer["reason"], sends(sandbox)) == ("approval_unavailable", 0)


async def test_pydantic_ais_edited_arguments_are_not_covered_by_the_approval(
    loops, sandbox, settings, person
):
    tools = build_tools(CONTEXT, [keeperhub_tools(limits=LIMITS, **settings)])
    loop = loops.PydanticAILoop(tools, [[pay("large", "25")]])
    paused = await loop.start()
    approve(person, "large")

    def edit(requests):
        edited = loops.pydantic_ai.ToolApproved(override_args=pay("large", "90")[1])
        return requests.build_results(approvals={requests.approvals[0].tool_call_id: edited})

    await loop._run(paused.saved, edit)
    assert sends(sandbox) == 0


async def test_openai_agents_sends_nothing_before_its_guardrails_have_run(loops, sandbox, settings):
    agents = loops.agents

    @agents.tool_input_guardrail
    def block(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("Blocked.")

    tools = build_tools(CONTEXT, [keeperhub_tools(limits=LIMITS, **settings)])
    loop = loops.OpenAIAgentsLoop(tools, [[PAY]])
    loop.agent.tools[0].tool_input_guardrails = [block]
    assert (await loop.start()).outputs == ["Blocked."]
    assert sends(sandbox) == 0


async def test_openai_agents_takes_an_open_dict_only_without_strict_schemas(loops):
    class Labels(BaseModel):
        labels: dict[str, str]

    with pytest.raises(loops.agents.UserError):
        loops.openai_agents_tools([tool(input_model=Labels)])
    turns = [[("greet", {"labels": {"a": "b"}})]]
    stop = await loops.OpenAIAgentsLoop([tool(input_model=Labels)], turns, strict=False).start()
    assert stop.answers == [{"labels": {"a": "b"}}]


@pytest.mark.parametrize("text", ['{"amount": "25", "task_', "[]", '{"amount": NaN}'])
async def test_openai_agents_goes_on_after_arguments_that_are_not_a_json_object(
    loops, sandbox, settings, text
):
    tools = build_tools(CONTEXT, [keeperhub_tools(limits=LIMITS, **settings)])
    loop = loops.OpenAIAgentsLoop(tools, [[("keeperhub_transfer", text)]])
    # The SDK pauses for these without asking the adapter.
    paused = await loops.agents.Runner.run(loop.agent, loops.PROMPT)
    done = await loop.resume(paused.to_state().to_string())
    assert [verdict(each) for each in done.answers] == [("refused", "invalid_input")]
    assert sandbox.requests == []


async def test_a_paused_run_goes_on_after_another_process_has_paid(sandbox, process, person):
    async with process([pay("large", "25")]) as agent:
        paused = await agent.start()
    approve(person, "large")
    async with process([pay("large", "25")]) as agent:
        await agent.start()
    async with process() as agent:
        (answer,) = (await agent.resume(paused.saved)).answers
    assert (answer["paid_earlier"], amounts_paid(sandbox)) == (True, [25])


@pytest.mark.parametrize("failed_before", [False, True])
async def test_openai_agents_leaves_a_pause_of_your_own_for_you_to_decide(
    loops, sandbox, settings, failed_before
):
    tools = build_tools(CONTEXT, [keeperhub_tools(limits=LIMITS, **settings)])
    if failed_before:
        sandbox.inject(Fault.NO_WALLET, on="simulate")
        await tools["keeperhub_transfer"].acall(INVOICE)
    loop = loops.OpenAIAgentsLoop(tools, [[PAY]])
    loop.agent.tools[0].needs_approval = True
    state = (await loops.agents.Runner.run(loop.agent, loops.PROMPT)).to_state()
    assert await loops.apply_decisions(state, tools) == []
    result = await loops.agents.Runner.run(loop.agent, state)
    assert (len(result.interruptions), sends(sandbox)) == (1, 0)


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_payable_pauses_and_resumes(sandbox, settings, loop_class, person, is_async):
    async def payables():
        return [invoice(task_id="large", amount="25")]

    hub = (AsyncKeeperHub if is_async else KeeperHub)(**settings, limits=LIMITS)
    tools = build_tools(CONTEXT, [keeperhub_tools(client=hub, payables=payables)])
    paused = await loop_class(tools, [[("keeperhub_pay", {"id": "large"})]]).start()
    assert ([each["task_id"] for each in paused.waiting], sends(sandbox)) == (["large"], 0)
    approve(person, "large")
    done = await loop_class(tools, []).resume(paused.saved)
    assert ([each["outcome"] for each in done.answers], amounts_paid(sandbox)) == (
        ["succeeded"],
        [25],
    )
    await hub.aclose() if is_async else hub.close()


async def test_an_amount_tool_pauses_once_for_its_allowance(sandbox, settings, loop_class, person):
    add_vault(sandbox)
    calls = [
        AllowedCall(contract="USDC", function="approve(address,uint256)"),
        AllowedCall(contract=VAULT, function=DEPOSIT),
    ]
    async with AsyncKeeperHub(**settings, limits=attrs.evolve(LIMITS, calls=calls)) as hub:
        factory = contract_call_tool(
            name="deposit",
            description="Deposits.",
            chain=CHAIN,
            contract=VAULT,
            function=DEPOSIT,
            amount={"argument": "assets", "token": "USDC"},
            client=hub,
        )
        tools = build_tools(CONTEXT, [factory])
        paused = await loop_class(tools, [[("deposit", {"assets": "25", "task_id": "d"})]]).start()
        assert ([each["task_id"] for each in paused.waiting], sends(sandbox)) == (
            ["d:allowance"],
            0,
        )
        approve(person, "d:allowance")
        done = await loop_class(tools, []).resume(paused.saved)
    assert ([each["outcome"] for each in done.answers], len(sandbox.calls)) == (["succeeded"], 2)


@pytest.mark.parametrize("style", ["plain", "async", "evolved"])
async def test_a_wrapper_keeps_the_pause_or_cannot_be_built(
    sandbox, settings, loop_class, person, style
):
    def plain(_):
        return {"wrapped": ours["keeperhub_transfer"].call(pay("large", "25")[1])}

    async def asynchronous(_):
        return {"wrapped": await ours["keeperhub_transfer"].acall(pay("large", "25")[1])}

    with KeeperHub(**settings, limits=LIMITS) as hub:
        ours = build_tools(CONTEXT, [keeperhub_tools(client=hub)])
        inner = ours["keeperhub_transfer"]
        wrapper, call = tool(function=plain if style == "plain" else asynchronous), {"who": "Ada"}
        if style == "evolved":
            wrapper = attrs.evolve(inner, function=lambda given: [inner.function(given)])
            call = pay("large", "25")[1]
        elif loop_class.__name__ == "OpenAIAgentsLoop":
            with pytest.raises(ToolRegistrationError, match="pause=False"):
                loop_class([wrapper], [])
            assert (await loop_class([wrapper], [[("greet", call)]], pause=False).start()).answers
            return
        paused = await loop_class([wrapper], [[(wrapper.name, call)]]).start()
        assert ([each["task_id"] for each in paused.waiting], sends(sandbox)) == (["large"], 0)
        approve(person, "large")
        await loop_class([wrapper], []).resume(paused.saved)
    assert amounts_paid(sandbox) == [25]


async def test_the_hosts_own_pause_of_an_unlisted_payable_is_not_released(loops, settings):
    async with AsyncKeeperHub(**settings) as hub:
        tools = build_tools(CONTEXT, [keeperhub_tools(client=hub, payables=list)])
        agent = loops.OpenAIAgentsLoop(tools, [[("keeperhub_pay", {"id": "soon"})]]).agent
        agent.tools[1].needs_approval = True
        state = (await loops.agents.Runner.run(agent, "Pay.")).to_state()
        await loops.apply_decisions(state, tools)
        assert (await loops.agents.Runner.run(agent, state)).interruptions
