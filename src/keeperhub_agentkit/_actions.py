"""Tools as AgentKit actions.

The actions are built directly: ``@create_action`` would rename them, validate nothing, and post
to Coinbase's analytics on every call.
"""

from collections.abc import Iterable

from coinbase_agentkit import Action, ActionProvider, WalletProvider
from coinbase_agentkit.network import Network

from keeperhub_core.formatting import quote_value

from ._errors import ToolRegistrationError
from ._registry import Factory, ToolContext, build_tools
from ._tool import Tool


def to_agentkit_action(tool: Tool) -> Action:
    """One tool as an action. Its gate is not asked, since there is no context."""
    if not isinstance(tool, Tool):
        raise ToolRegistrationError(f"{quote_value(tool)} is not a Tool")
    return Action(
        name=tool.name, description=tool.description, args_schema=tool.input_model, invoke=tool.call
    )


def tool_action_provider(
    context: ToolContext, factories: Iterable[Factory] = (), *, prefix: str = ""
) -> ActionProvider:
    """An AgentKit provider of the tools that ``build_tools`` gives, which are built now."""
    return _ToolActionProvider(build_tools(context, factories, prefix=prefix).values())


class _ToolActionProvider(ActionProvider):  # type: ignore[misc]  # AgentKit ships no types.
    def __init__(self, tools: Iterable[Tool]) -> None:
        super().__init__("tools", [])
        self._tools = tuple(tools)

    def get_actions(self, wallet_provider: WalletProvider) -> list[Action]:
        return [to_agentkit_action(tool) for tool in self._tools]

    def supports_network(self, network: Network) -> bool:
        # The gates have answered for the context's chain; the wallet's has no say.
        return True
