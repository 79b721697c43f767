"""Payment tools for agents, a registry for your own tools, and Coinbase AgentKit providers."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ._errors import InvalidToolArguments, ToolRegistrationError, ToolResultError
from ._errors import needs_extra as _needs_extra

__all__ = [
    "InvalidToolArguments",
    "KeylessWalletProvider",
    "Tool",
    "ToolContext",
    "ToolRegistrationError",
    "ToolResultError",
    "answer_validation_error",
    "build_tools",
    "contract_call_tool",
    "contract_read_tool",
    "contract_tools_from_file",
    "keeperhub_action_provider",
    "keeperhub_tools",
    "to_agentkit_action",
    "tool_action_provider",
]

# Each name's module and extra. They load on first use, because AgentKit takes seconds to import.
_LAZY = {
    "Tool": ("._registry.tool", "tools"),
    "ToolContext": ("._registry.factories", "tools"),
    "build_tools": ("._registry.factories", "tools"),
    "keeperhub_tools": ("._tools.payments", "tools"),
    "contract_call_tool": ("._tools.contracts", "tools"),
    "contract_read_tool": ("._tools.contracts", "tools"),
    "contract_tools_from_file": ("._tools.contract_file", "tools"),
    "answer_validation_error": ("._tools.answers", "tools"),
    "keeperhub_action_provider": ("._provider", "agentkit"),
    "KeylessWalletProvider": ("._provider", "agentkit"),
    "to_agentkit_action": ("._provider", "agentkit"),
    "tool_action_provider": ("._provider", "agentkit"),
}
_PACKAGE_OF_EXTRA = {"tools": "pydantic", "agentkit": "coinbase_agentkit"}

if TYPE_CHECKING:
    from ._provider import (
        KeylessWalletProvider,
        keeperhub_action_provider,
        to_agentkit_action,
        tool_action_provider,
    )
    from ._registry.factories import ToolContext, build_tools
    from ._registry.tool import Tool
    from ._tools.answers import answer_validation_error
    from ._tools.contract_file import contract_tools_from_file
    from ._tools.contracts import contract_call_tool, contract_read_tool
    from ._tools.payments import keeperhub_tools
else:
    # `import *` loads every name in __all__, so leave out those whose extra is not installed.
    for _name, (_, _extra) in _LAZY.items():
        if not find_spec(_PACKAGE_OF_EXTRA[_extra]):
            __all__.remove(_name)

    # Type checkers must not see this function, or they would accept any misspelt name.
    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module, extra = _LAZY[name]
        with _needs_extra(f"{__name__}.{name}", extra):
            return getattr(import_module(module, __name__), name)
