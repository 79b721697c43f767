"""The set of tools that a model is offered: built from factories, and checked for an adapter."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import attrs

from keeperhub_core import Chain, ConfigurationError, InvalidTransfer
from keeperhub_core._shared import parse_chain, quote_value

from .._errors import InvalidToolArguments, ToolRegistrationError, as_registration_error
from .tool import Tool


def parse_chain_setting(value: Chain | str | int) -> Chain:
    """Parse a chain that the host chose. A wrong one is a ``ConfigurationError``."""
    try:
        return parse_chain(value)
    except InvalidTransfer as error:
        raise ConfigurationError(f"{error}; any other EVM chain is given as a Chain") from None


@attrs.frozen(kw_only=True)
class ToolContext:
    """What ``build_tools`` passes to each factory.

    Args:
        chain: A chain's name or id, or a ``Chain`` of your own.

    Raises:
        ConfigurationError: The chain is not supported.
    """

    chain: Chain = attrs.field(converter=parse_chain_setting)
    prefix: str = attrs.field(default="", init=False)
    """The prefix that ``build_tools`` will add to each name. Use it in text that names a tool."""

    @property
    def chain_id(self) -> int:
        """The id of ``chain``."""
        return self.chain.id


Factory = Callable[[ToolContext], Iterable[Tool]]
Tools: TypeAlias = Mapping[str, Tool] | Iterable[Tool]


def build_tools(
    context: ToolContext, factories: Iterable[Factory] = (), *, prefix: str = ""
) -> dict[str, Tool]:
    """Run each factory once, and return the tools that support the context's chain.

    Args:
        context: What each factory is given.
        factories: Functions from the context to tools.
        prefix: Text to put before every name. Include a separator, as in ``"eu_"``.

    Returns:
        The tools by name, in the order in which the factories gave them.

    Raises:
        ToolRegistrationError: A factory or a ``supports_chain`` function fails, or two tools
            have the same name.
    """
    if not isinstance(context, ToolContext):
        raise ToolRegistrationError(f"context must be a ToolContext, not {quote_value(context)}")
    if not isinstance(factories, Iterable):
        raise ToolRegistrationError(f"factories must be a list, not {quote_value(factories)}")
    check_prefix(prefix)
    if prefix != context.prefix:
        context = copy.copy(context)
        object.__setattr__(context, "prefix", prefix)
    tools: dict[str, Tool] = {}
    origins: dict[str, str] = {}
    for index, factory in enumerate(factories):
        # The index tells lambdas apart. A repr is avoided, as a partial's could show an API key.
        origin = f"factories[{index}] ({_name_of(factory)})"
        for tool in _run_factory(factory, context, origin):
            if not _supports_chain(tool, context, origin):
                continue
            if prefix:
                tool = attrs.evolve(tool, name=prefix + tool.name)
            if tool.name in tools:
                raise ToolRegistrationError(
                    f"two tools are named {tool.name!r}: from {origins[tool.name]} and {origin}"
                )
            tools[tool.name], origins[tool.name] = tool, origin
    return tools


def check_prefix(prefix: object) -> None:
    if not isinstance(prefix, str):
        raise ToolRegistrationError(f"prefix must be a string, not {quote_value(prefix)}")


def _name_of(factory: object) -> str:
    return getattr(getattr(factory, "func", factory), "__name__", type(factory).__name__)


def _run_factory(factory: Factory, context: ToolContext, origin: str) -> list[Tool]:
    if inspect.iscoroutinefunction(factory):
        raise ToolRegistrationError(f"{origin} is async; a factory is a plain function")
    with as_registration_error(f"{origin} failed"):
        made = factory(context)
        tools = list(made) if isinstance(made, Iterable) else None
    if tools is None:
        raise ToolRegistrationError(f"{origin} must give a list of tools, not {quote_value(made)}")
    for tool in tools:
        if not isinstance(tool, Tool):
            raise ToolRegistrationError(f"{origin} gave {quote_value(tool)}, which is not a Tool")
    return tools


def _supports_chain(tool: Tool, context: ToolContext, origin: str) -> bool:
    if tool.supports_chain is None:
        return True
    subject = f"supports_chain of tool {tool.name!r} from {origin}"
    with as_registration_error(f"{subject} failed"):
        answer = tool.supports_chain(context.chain_id)
    # Without this check, a forgotten return statement would silently hide the tool.
    if not isinstance(answer, bool):
        raise ToolRegistrationError(f"{subject} must give True or False, not {quote_value(answer)}")
    return answer


def tools_by_name(tools: Tools) -> dict[str, Tool]:
    """Check an adapter's ``tools`` argument, and make each tool answer bad arguments in words.

    An exception would end the agent's run, although the model can usually correct its call.
    """
    if not isinstance(tools, Iterable):
        raise ToolRegistrationError(
            f"tools must be a list of tools, not a {type(tools).__name__}; see build_tools"
        )
    by_name: dict[str, Tool] = {}
    for tool in tools.values() if isinstance(tools, Mapping) else tools:
        if not isinstance(tool, Tool):
            raise ToolRegistrationError(
                f"{quote_value(tool)} is not a Tool; pass factories to build_tools first"
            )
        if tool.name in by_name:
            raise ToolRegistrationError(f"two tools are named {tool.name!r}")
        by_name[tool.name] = attrs.evolve(
            tool, on_invalid_arguments=tool.on_invalid_arguments or _describe_bad_arguments
        )
    return by_name


def _describe_bad_arguments(error: InvalidToolArguments) -> dict[str, str]:
    return {"reason": "invalid_input", "message": "; ".join(error.problems)}
