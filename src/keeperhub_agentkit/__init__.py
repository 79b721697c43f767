"""KeeperHub's payment tools, their framework-neutral registry, and AgentKit providers of both."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import InvalidToolArguments, ToolRegistrationError, ToolResultError
from ._errors import MissingExtra as _MissingExtra

__all__ = [
    "InvalidToolArguments",
    "KeylessWalletProvider",
    "Tool",
    "ToolContext",
    "ToolRegistrationError",
    "ToolResultError",
    "answer_validation_error",
    "build_tools",
    "keeperhub_action_provider",
    "keeperhub_tools",
    "to_agentkit_action",
    "tool_action_provider",
]

# Loaded on first use, with the extra that each needs: AgentKit takes seconds to import.
_LAZY = {
    "Tool": ("._tool", "tools"),
    "ToolContext": ("._registry", "tools"),
    "build_tools": ("._registry", "tools"),
    "keeperhub_tools": ("._payments", "tools"),
    "answer_validation_error": ("._answers", "tools"),
    "keeperhub_action_provider": ("._provider", "agentkit"),
    "KeylessWalletProvider": ("._wallet", "agentkit"),
    "to_agentkit_action": ("._actions", "agentkit"),
    "tool_action_provider": ("._actions", "agentkit"),
}

if TYPE_CHECKING:
    from ._actions import to_agentkit_action, tool_action_provider
    from ._answers import answer_validation_error
    from ._payments import keeperhub_tools
    from ._provider import keeperhub_action_provider
    from ._registry import ToolContext, build_tools
    from ._tool import Tool
    from ._wallet import KeylessWalletProvider
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module, extra = _LAZY[name]
        try:
            value = globals()[name] = getattr(import_module(module, __name__), name)
        except ImportError as error:
            raise _MissingExtra(
                f'{__name__}.{name} needs the extra "{extra}": '
                f'pip install "keeperhub-sdk[{extra}]" ({error})'
            ) from error
        return value
