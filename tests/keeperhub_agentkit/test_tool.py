import contextvars
import functools
import json
import pickle
import signal
import threading
from collections.abc import Callable
from datetime import date
from decimal import Decimal

import anyio
import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, RootModel, create_model
from pydantic.alias_generators import to_camel
from pydantic.dataclasses import dataclass

from keeperhub_agentkit import InvalidToolArguments, ToolRegistrationError, ToolResultError
from keeperhub_core import KeeperHubError
from tests.keeperhub_agentkit.support import Greeting, tool

ADA = {"who": "Ada"}


@pytest.fixture(params=["call", "asyncio", "trio"])
def call(request):
    if request.param == "call":
        return lambda tool, arguments: tool.call(arguments)
    return lambda tool, arguments: anyio.run(tool.acall, arguments, backend=request.param)


async def greet_later(args):
    await anyio.sleep(0)
    return args.who


class Greeter:
    async def __call__(self, args):
        return await greet_later(args)


class Exact(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    day: date
    amount: Decimal


class Aliased(BaseModel):
    token_address: str = Field(alias="tokenAddress")


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    amount: str
    token_address: str


@dataclass
class AliasedLeg:
    token_address: str = Field(validation_alias=AliasChoices("token_address", "token"))


class Tree(BaseModel):
    children: list["Tree"] = []


@pytest.mark.parametrize("name", ["", "two words", "a.b", "é", "a\n", "x" * 65, None, 7])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(ToolRegistrationError, match="1 to 64") as caught:
        tool(name)
    assert repr(name) in str(caught.value)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("description", " "),
        ("function", None),
        ("async_function", "greet"),
        ("supports_chain", [8453]),
        ("supports_chain", greet_later),
        ("on_invalid_arguments", greet_later),
        ("input_model", None),
    ],
)
def test_an_unusable_field_is_named(field, value):
    with pytest.raises(ToolRegistrationError, match=f"'greet': {field} "):
        tool(**{field: value})


@pytest.mark.parametrize("field", ["input_model", "output_model"])
@pytest.mark.parametrize(
    ("model", "problem"),
    [
        (dict, "must be a pydantic model class"),
        (Greeting(who="Ada"), "must be a pydantic model class"),
        (RootModel[list[int]], "is not an object"),
        (RootModel[dict[str, int]], "is not an object"),
        (create_model("Hook", hook=(Callable, ...)), "Hook has no JSON Schema"),
        (create_model("Early", later=("Undefined", ...)), "Early has no JSON Schema"),
        (Aliased, "aliases, on token_address;"),
        (Camel, "aliases, on token_address;"),
        (create_model("Nested", legs=(list[Aliased] | None, None)), "aliases, on token_address;"),
        (create_model("Legs", type=(AliasedLeg, ...)), "aliases, on token_address;"),
    ],
)
def test_a_model_that_cannot_be_published_is_refused(field, model, problem):
    with pytest.raises(ToolRegistrationError, match=f"'greet': {field} .*{problem}"):
        tool(**{field: model})


def test_schemas_are_copies_that_a_framework_may_change():
    greet = tool(output_model=Exact)
    greet.input_schema["properties"].clear()
    assert greet.input_schema == Greeting.model_json_schema()
    assert greet.output_schema["properties"]["amount"]["type"] == "string"
    assert tool().output_schema is None


def test_a_recursive_model_is_published_as_an_object():
    schema = tool(input_model=Tree).input_schema
    assert schema["type"] == "object"
    assert schema["properties"]["children"]["items"] == {"$ref": "#/$defs/Tree"}
    assert "Tree" in schema["$defs"]


def test_the_output_model_is_not_enforced():
    assert tool(output_model=Exact, function=lambda _: [1]).call(ADA) == "[1]"


@pytest.mark.parametrize(
    "function",
    [
        lambda args: args.who,
        greet_later,
        functools.partial(greet_later),
        Greeter(),
        lambda args: greet_later(args),
    ],
)
def test_any_function_runs_by_any_call(call, function):
    assert call(tool(function=function), ADA) == '"Ada"'


@pytest.mark.parametrize("arguments", [{"who": "Ada", "other": 1}, '{"who": "Ada", "other": 1}'])
def test_defaults_apply_and_unknown_keys_are_dropped(call, arguments):
    assert json.loads(call(tool(), arguments)) == {"who": "Ada", "times": 2}


@pytest.mark.parametrize(
    "arguments",
    [
        {"day": "2025-01-31", "amount": "1.50"},
        {"day": date(2025, 1, 31), "amount": Decimal("1.50")},
    ],
)
def test_a_strict_model_takes_json_values_and_parsed_ones(arguments):
    assert tool(input_model=Exact).call(arguments) == '{"day": "2025-01-31", "amount": "1.50"}'


def test_empty_text_is_no_arguments():
    assert tool(input_model=Tree).call("") == '{"children": []}'


@pytest.mark.parametrize(
    ("arguments", "where"),
    [
        ({"day": "2025-01-31"}, "amount"),
        ({"day": "2025-01-31", "amount": "1", "tokenAddress": "0x"}, "tokenAddress"),
        ('{"day": ', "arguments"),
        (None, "arguments"),
        ([1], "arguments"),
    ],
)
def test_invalid_arguments_never_reach_the_function(call, arguments, where):
    ran = []
    with pytest.raises(InvalidToolArguments, match=f"for greet: {where}: ") as caught:
        call(tool(input_model=Exact, function=ran.append), arguments)
    assert ran == []
    assert isinstance(caught.value, KeeperHubError)
    assert pickle.loads(pickle.dumps(caught.value)).problems == caught.value.problems


def test_problems_are_bounded():
    arguments = {f"{n}" * 5000: 0 for n in range(50)}
    with pytest.raises(InvalidToolArguments, match="and 42 more") as caught:
        tool(input_model=Exact).call(arguments)
    assert len(str(caught.value)) < 2000


def test_invalid_arguments_can_be_made_a_result(call):
    lenient = tool(on_invalid_arguments=lambda error: {"refused": error.problems})
    assert json.loads(call(lenient, {})) == {"refused": ["who: Field required"]}


def test_an_inner_tools_invalid_arguments_are_not_taken_for_a_refusal(call):
    outer = tool(function=lambda _: tool("inner").call({}), on_invalid_arguments=lambda _: "no")
    with pytest.raises(InvalidToolArguments, match="inner"):
        call(outer, ADA)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [LookupError, TimeoutError])
def test_a_tools_exception_passes_through_as_the_same_object(call, is_async, kind):
    error = kind("mine")

    def fail(args):
        raise error

    async def fail_later(args):
        raise error

    with pytest.raises(kind) as caught:
        call(tool(function=fail_later if is_async else fail), ADA)
    assert caught.value is error


def test_a_result_without_a_json_form_names_the_tool_and_the_cause(call):
    with pytest.raises(ToolResultError, match=r"greet ran.*result\.a\[1\] is of type") as caught:
        call(tool(function=lambda _: {"a": [1, object()]}), ADA)
    assert isinstance(caught.value.__cause__, TypeError)


def test_the_callers_context_variables_reach_the_function(call):
    user = contextvars.ContextVar("user")
    user.set("Ada")

    async def read(args):
        return user.get()

    assert call(tool(function=read), ADA) == '"Ada"'
    assert call(tool(function=lambda _: user.get()), ADA) == '"Ada"'


@pytest.mark.anyio
async def test_an_async_function_is_called_synchronously_on_a_running_loop():
    before = set(threading.enumerate())
    assert tool(function=greet_later).call(ADA) == '"Ada"'
    assert set(threading.enumerate()) <= before


def test_ctrl_c_cancels_an_async_function_that_was_called_synchronously():
    cancelled, caller = threading.Event(), threading.get_ident()

    async def hang(args):
        try:
            await anyio.sleep(0.05)
            signal.pthread_kill(caller, signal.SIGINT)
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    # A suite started in the background inherits an ignored SIGINT.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tool(function=hang).call(ADA)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert cancelled.is_set()


@pytest.mark.anyio
async def test_a_sync_function_holds_neither_the_loop_nor_a_cancelled_caller():
    started, release, finished = threading.Event(), threading.Event(), threading.Event()

    def block(args):
        started.set()
        release.wait(10)
        finished.set()

    async with anyio.create_task_group() as group:
        group.start_soon(tool(function=block).acall, ADA)
        while not started.is_set():
            await anyio.sleep(0.001)
        group.cancel_scope.cancel()
    assert not finished.is_set()
    release.set()


@pytest.mark.anyio
async def test_twins_each_run_on_the_callers_thread():
    async def twin(args):
        return ["async", threading.get_ident()]

    both = tool(function=lambda _: ["sync", threading.get_ident()], async_function=twin)
    assert json.loads(both.call(ADA)) == ["sync", threading.get_ident()]
    assert json.loads(await both.acall(ADA)) == ["async", threading.get_ident()]
