"""A wallet for AgentKit, which demands one even where KeeperHub does all the signing."""

from decimal import Decimal
from typing import NoReturn

from coinbase_agentkit import WalletProvider
from coinbase_agentkit.network import Network

from keeperhub_core import Chain, ConfigurationError

from ._registry import chain_setting


class KeylessWalletProvider(WalletProvider):  # type: ignore[misc]  # AgentKit ships no types.
    """Names a chain and nothing more: no key, no address, no credentials and no telemetry."""

    def __init__(self, *, chain: Chain | str | int) -> None:
        self._chain = chain_setting(chain)

    def track_initialization(self) -> None:
        """Sends nothing, where AgentKit's own posts to Coinbase's analytics."""

    def get_name(self) -> str:
        return "keyless_wallet_provider"

    def get_network(self) -> Network:
        return Network(
            protocol_family="evm", network_id=self._chain.name, chain_id=str(self._chain.id)
        )

    def get_address(self) -> NoReturn:
        # A placeholder would be passed on by a model, and someone would send money to it.
        _refuse("has no address")

    def get_balance(self) -> NoReturn:
        _refuse("has no balance")

    def sign_message(self, message: str) -> NoReturn:
        _refuse("cannot sign")

    def native_transfer(self, to: str, value: Decimal) -> NoReturn:
        _refuse("cannot transfer, and sent nothing")


def _refuse(lack: str) -> NoReturn:
    raise ConfigurationError(
        f"the keyless wallet {lack}; pay through KeeperHub, or give AgentKit a wallet with a key"
    )
