"""From a context and factories to the tools that a model is offered. Nothing here is global."""

import copy
import inspect
from collections.abc import Callable, Iterable

import attrs

from keeperhub_core import Chain, ConfigurationError, InvalidTransfer
from keeperhub_core.formatting import quote_value
from keeperhub_core.parsing import parse_chain

from ._errors import ToolRegistrationError, described
from ._tool import Tool


def chain_setting(value: Chain | str | int) -> Chain:
    """A chain that the host chose, where a wrong one is no fault of any transfer."""
    try:
        return parse_chain(value)
    except InvalidTransfer as error:
        raise ConfigurationError(f"{error}; any other EVM chain is given as a Chain") from None


@attrs.frozen(kw_only=True)
class ToolContext:
    """What a factory is told. ``chain`` is a name, an id or a ``Chain`` of your own."""

    chain: Chain = attrs.field(converter=chain_setting)
    prefix: str = attrs.field(default="", init=False)
    """What ``build_tools`` will put before each name, for text in which a tool names another."""

    @property
    def chain_id(self) -> int:
        return self.chain.id


Factory = Callable[[ToolContext], Iterable[Tool]]


def build_tools(
    context: ToolContext, factories: Iterable[Factory] = (), *, prefix: str = ""
) -> dict[str, Tool]:
    """Run each factory once, and give the tools whose gates are open, by name and in order.

    ``prefix`` goes before every name exactly as written, so it includes its own separator.
    """
    if not isinstance(context, ToolContext):
        raise ToolRegistrationError(f"context must be a ToolContext, not {quote_value(context)}")
    if not isinstance(factories, Iterable):
        raise ToolRegistrationError(f"factories must be a list, not {quote_value(factories)}")
    if not isinstance(prefix, str):
        raise ToolRegistrationError(f"prefix must be a string, not {quote_value(prefix)}")
    if prefix != context.prefix:
        context = copy.copy(context)
        object.__setattr__(context, "prefix", prefix)
    tools: dict[str, Tool] = {}
    origins: dict[str, str] = {}
    for index, factory in enumerate(factories):
        # The position tells lambdas apart. A repr could show a key that a partial holds.
        origin = f"factories[{index}] ({_name_of(factory)})"
        for tool in _run_factory(factory, context, origin):
            if not _gate_is_open(tool, context, origin):
                continue
            if prefix:
                tool = attrs.evolve(tool, name=prefix + tool.name)
            if tool.name in tools:
                raise ToolRegistrationError(
                    f"two tools are named {tool.name!r}: from {origins[tool.name]} and {origin}"
                )
            tools[tool.name], origins[tool.name] = tool, origin
    return tools


def _name_of(factory: object) -> str:
    return getattr(getattr(factory, "func", factory), "__name__", type(factory).__name__)


def _run_factory(factory: Factory, context: ToolContext, origin: str) -> list[Tool]:
    if inspect.iscoroutinefunction(factory):
        raise ToolRegistrationError(f"{origin} is async; a factory is a plain function")
    try:
        made = factory(context)
        tools = list(made) if isinstance(made, Iterable) else None
    except Exception as error:
        raise ToolRegistrationError(f"{origin} failed: {described(error)}") from error
    if tools is None:
        raise ToolRegistrationError(f"{origin} must give a list of tools, not {quote_value(made)}")
    for tool in tools:
        if not isinstance(tool, Tool):
            raise ToolRegistrationError(f"{origin} gave {quote_value(tool)}, which is not a Tool")
    return tools


def _gate_is_open(tool: Tool, context: ToolContext, origin: str) -> bool:
    if tool.supports_chain is None:
        return True
    culprit = f"supports_chain of tool {tool.name!r} from {origin}"
    try:
        answer = tool.supports_chain(context.chain_id)
    except Exception as error:
        raise ToolRegistrationError(f"{culprit} failed: {described(error)}") from error
    # A forgotten return would otherwise hide the tool without a word.
    if not isinstance(answer, bool):
        raise ToolRegistrationError(f"{culprit} must give True or False, not {quote_value(answer)}")
    return answer
