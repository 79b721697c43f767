"""The KeeperHub tools as an AgentKit provider, on the wallet's chain or a pinned one."""

from typing import Unpack

from coinbase_agentkit import Action, ActionProvider, WalletProvider
from coinbase_agentkit.network import Network

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import Chain, ConfigurationError, Limits
from keeperhub_core.parsing import find_chain

from ._actions import to_agentkit_action
from ._payments import ClientSettings, keeperhub_tools
from ._registry import Factory, ToolContext, build_tools, chain_setting


def keeperhub_action_provider(
    *,
    client: KeeperHub | None = None,
    chain: Chain | str | int | None = None,
    limits: Limits | None = None,
    deadline: float | None = None,
    duplicate_window: float | None = None,
    prefix: str = "",
    **settings: Unpack[ClientSettings],
) -> ActionProvider:
    """An AgentKit provider of the two tools of ``keeperhub_tools``, with the same arguments.

    Without ``chain``, actions pay on the chain that the wallet had when ``get_actions()`` made
    them, and there are none where KeeperHub lacks that chain.
    """
    if isinstance(client, AsyncKeeperHub):
        raise ConfigurationError(
            "AgentKit's actions are synchronous: give a KeeperHub, which can share the "
            "AsyncKeeperHub's journal"
        )
    pinned = None if chain is None else chain_setting(chain)
    factory = keeperhub_tools(
        client=client,
        limits=limits,
        deadline=deadline,
        duplicate_window=duplicate_window,
        prefix=prefix,
        **settings,
    )
    return _KeeperHubActionProvider(factory, pinned)


class _KeeperHubActionProvider(ActionProvider):  # type: ignore[misc]  # AgentKit ships no types.
    def __init__(self, factory: Factory, pinned: Chain | None) -> None:
        super().__init__("keeperhub", [])
        self._factory = factory
        self._pinned = pinned

    def get_actions(self, wallet_provider: WalletProvider) -> list[Action]:
        chain = self._pinned or _chain_of(wallet_provider.get_network())
        if chain is None:
            return []
        tools = build_tools(ToolContext(chain=chain), [self._factory])
        return [to_agentkit_action(tool) for tool in tools.values()]

    def supports_network(self, network: Network) -> bool:
        return (self._pinned or _chain_of(network)) is not None


def _chain_of(network: Network) -> Chain | None:
    if network.protocol_family != "evm":
        return None
    # The name is asked only without an id: a local fork can bear a real network's name.
    return find_chain(network.chain_id or network.network_id or "")
