"""What the adapters for MCP and the agent frameworks share."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import attrs

from keeperhub_core.formatting import quote_value

from .._errors import InvalidToolArguments, ToolRegistrationError
from .tool import Tool

Tools: TypeAlias = Mapping[str, Tool] | Iterable[Tool]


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
