"""Each framework's real agent loop with a scripted model, behind one interface.

A loop is given tools and ``turns``. Each turn is the list of calls that the model makes at once,
and the model ends the run after its last turn. Every method returns a ``Stop``.
"""

import asyncio
import dataclasses
import json
import uuid

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from pydantic import TypeAdapter
from pydantic_ai import messages as pydantic_messages
from pydantic_ai.models.function import FunctionModel

from keeperhub_agentkit.langchain import langchain_tools
from keeperhub_agentkit.openai_agents import apply_decisions, openai_agents_tools
from keeperhub_agentkit.pydantic_ai import pydantic_ai_tools, retry_held_payments

agents.set_tracing_disabled(True)
pydantic_ai.models.ALLOW_MODEL_REQUESTS = False

PROMPT = "Pay the invoices."


@dataclasses.dataclass
class Stop:
    """A run that has ended or paused."""

    outputs: list
    """The text of every tool result in the conversation so far."""
    waiting: list
    """The approval requests that the run is paused for, as dicts."""
    saved: object
    """All that a new process gets with which to resume the run."""

    @property
    def answers(self):
        return [json.loads(text) for text in self.outputs if text.startswith("{")]


def new_id():
    return uuid.uuid4().hex


class ScriptedChatModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **_):
        return self


class LangChainLoop:
    CONFIG = {"configurable": {"thread_id": "1"}}  # noqa: RUF012

    def __init__(self, tools, turns, timeout=None, **options):
        self.tools, self.timeout = langchain_tools(tools, **options), timeout
        replies = [
            AIMessage("", tool_calls=[{"id": new_id(), "name": n, "args": a} for n, a in turn])
            for turn in turns
        ]
        self.model = ScriptedChatModel(responses=[*replies, AIMessage("Done.")])

    def graph(self, saver):
        @wrap_tool_call
        async def middleware(request, handler):
            return await self._with_timeout(request, handler)

        return create_agent(self.model, self.tools, checkpointer=saver, middleware=[middleware])

    async def _with_timeout(self, request, handler):
        try:
            return await asyncio.wait_for(handler(request), self.timeout)
        except TimeoutError:
            return ToolMessage("Timed out.", tool_call_id=request.tool_call["id"])

    async def start(self):
        return await self._run({"messages": [("user", PROMPT)]}, InMemorySaver())

    async def resume(self, saved):
        return await self._run(None, saved)

    async def say_yes(self, saved):
        state = await self.graph(saved).aget_state(self.CONFIG)
        return await self._run(Command(resume={each.id: True for each in state.interrupts}), saved)

    async def _run(self, command, saver):
        state = await self.graph(saver).ainvoke(command, self.CONFIG)
        outputs = [each.content for each in state["messages"] if isinstance(each, ToolMessage)]
        return Stop(outputs, [each.value for each in state.get("__interrupt__", ())], saver)


class ToolNodeLoop(LangChainLoop):
    """A plain ``ToolNode`` reruns all parallel calls, and gives a resume value to any of them."""

    def graph(self, saver):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [self.model.invoke(state["messages"])]})
        graph.add_node("tools", ToolNode(self.tools, awrap_tool_call=self._with_timeout))
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile(saver)


class OpenAIAgentsLoop:
    def __init__(self, tools, turns, timeout=None, **options):
        self.tools = tools
        adapted = openai_agents_tools(tools, **options)
        for tool in adapted:
            tool.timeout_seconds = timeout
        steps = [[function_call(n, a, call_id=new_id()) for n, a in turn] for turn in turns]
        model = ScriptedModel([*steps, [assistant_message("Done.")]])
        self.agent = agents.Agent(name="payer", model=model, tools=adapted)

    async def start(self):
        return await self._run(PROMPT)

    async def resume(self, saved):
        state = await agents.RunState.from_string(self.agent, saved)
        await apply_decisions(state, self.tools)
        return await self._run(state)

    async def say_yes(self, saved):
        state = await agents.RunState.from_string(self.agent, saved)
        for call in state.get_interruptions():
            state.approve(call, always_approve=True)
        return await self._run(state)

    async def _run(self, start):
        result = await agents.Runner.run(self.agent, start)
        saved = result.to_state().to_string()
        waiting = await apply_decisions(result.to_state(), self.tools)
        assert len(waiting) == len(result.interruptions)
        outputs = [each["output"] for each in result.to_input_list() if "output" in each]
        return Stop(outputs, [request.to_dict() for request in waiting], saved)


class PydanticAILoop:
    REQUESTS = TypeAdapter(pydantic_ai.DeferredToolRequests)

    def __init__(self, tools, turns, timeout=None, **options):
        remaining = list(turns)

        def reply(messages, info):
            calls = remaining.pop(0) if remaining else []
            parts = [pydantic_messages.ToolCallPart(n, a, new_id()) for n, a in calls]
            return pydantic_messages.ModelResponse(parts or [pydantic_messages.TextPart("Done.")])

        self.agent = pydantic_ai.Agent(
            FunctionModel(reply),
            tools=pydantic_ai_tools(tools, **options),
            output_type=[str, pydantic_ai.DeferredToolRequests],
            tool_timeout=timeout,
        )

    async def start(self):
        return self._stop(await self.agent.run(PROMPT))

    async def resume(self, saved):
        return await self._run(saved, retry_held_payments)

    async def say_yes(self, saved):
        return await self._run(saved, lambda requests: requests.build_results(approve_all=True))

    async def _run(self, saved, decide):
        history, requests = saved
        result = await self.agent.run(
            message_history=pydantic_messages.ModelMessagesTypeAdapter.validate_json(history),
            deferred_tool_results=decide(self.REQUESTS.validate_json(requests)),
        )
        return self._stop(result)

    def _stop(self, result):
        parts = [part for message in result.all_messages() for part in message.parts]
        outputs = [
            each.content for each in parts if each.part_kind in ("tool-return", "retry-prompt")
        ]
        if isinstance(result.output, str):
            return Stop(outputs, [], None)
        waiting = [each["keeperhub"] for each in result.output.metadata.values()]
        saved = (result.all_messages_json(), self.REQUESTS.dump_json(result.output))
        return Stop(outputs, waiting, saved)
