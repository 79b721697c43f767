"""The clients' methods that ask about the organisation. None of them moves money."""

import abc
from collections.abc import Callable
from typing import TypeVar

from keeperhub_core import Account, Balance, Chain, DailyCap, SupportedToken
from keeperhub_core.machine import Core, Machine

T = TypeVar("T")


class AccountMethods(abc.ABC):
    @abc.abstractmethod
    def _call(self, make: Callable[[Core], Machine[T]]) -> T: ...

    def account(self, *, deadline: float | None = None) -> Account:
        """Read whether the API key may pay, the signing wallet, and the Safes that pay.

        Args:
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: KeeperHub refused the key or gave no usable answer.
        """
        return self._call(lambda core: core.account(deadline=deadline))

    def balances(
        self, chain: Chain | str | int | None = None, *, deadline: float | None = None
    ) -> tuple[Balance, ...]:
        """Read what the paying account holds: a chain's Safe if one is active, else the wallet.

        The result covers the native coin and the tokens that KeeperHub tracks. A balance that
        KeeperHub could not read has ``amount=None``, never zero.

        Args:
            chain: Report only this chain. The default is every chain.
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: KeeperHub gave no usable answer.
            InvalidTransfer: ``chain`` is not a supported chain.
        """
        return self._call(lambda core: core.balances(chain, deadline=deadline))

    def daily_cap(self, *, deadline: float | None = None) -> DailyCap:
        """Read KeeperHub's daily cap on native coin, and how much of it is left today.

        Args:
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: KeeperHub gave no usable answer.
        """
        return self._call(lambda core: core.daily_cap(deadline=deadline))

    def supported_tokens(
        self, chain: Chain | str | int, *, deadline: float | None = None
    ) -> tuple[SupportedToken, ...]:
        """Read the tokens that KeeperHub lists on a chain.

        Args:
            chain: A chain's name or id, or a ``Chain``.
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: KeeperHub gave no usable answer.
            InvalidTransfer: ``chain`` is not a supported chain.
        """
        return self._call(lambda core: core.supported_tokens(chain, deadline=deadline))

    def has_direct_runs(self, *, deadline: float | None = None) -> bool:
        """Tell whether KeeperHub lists any transfer or call that the organisation has sent.

        If it does and your journal is empty, you may have opened the wrong journal.

        Args:
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: KeeperHub gave no usable answer.
        """
        return self._call(lambda core: core.has_direct_runs(deadline=deadline))

    def node_chain_id(self, chain: Chain | str | int, *, deadline: float | None = None) -> int:
        """Ask the node that ``rpc_urls`` gives for a chain which chain it really serves.

        Args:
            chain: One of the keys of ``rpc_urls``.
            deadline: Seconds for the whole call. The default is the policy's.

        Raises:
            LookupFailed: The node gave no usable answer.
            ConfigurationError: ``rpc_urls`` has no node for the chain.
        """
        return self._call(lambda core: core.node_chain_id(chain, deadline=deadline))


class AsyncAccountMethods(abc.ABC):
    @abc.abstractmethod
    async def _call(self, make: Callable[[Core], Machine[T]]) -> T: ...

    async def account(self, *, deadline: float | None = None) -> Account:
        """Read the key's permissions, the wallet and the Safes. See ``KeeperHub.account``."""
        return await self._call(lambda core: core.account(deadline=deadline))

    async def balances(
        self, chain: Chain | str | int | None = None, *, deadline: float | None = None
    ) -> tuple[Balance, ...]:
        """Read what the paying account holds. See ``KeeperHub.balances``."""
        return await self._call(lambda core: core.balances(chain, deadline=deadline))

    async def daily_cap(self, *, deadline: float | None = None) -> DailyCap:
        """Read the daily cap on native coin. See ``KeeperHub.daily_cap``."""
        return await self._call(lambda core: core.daily_cap(deadline=deadline))

    async def supported_tokens(
        self, chain: Chain | str | int, *, deadline: float | None = None
    ) -> tuple[SupportedToken, ...]:
        """Read the tokens listed on a chain. See ``KeeperHub.supported_tokens``."""
        return await self._call(lambda core: core.supported_tokens(chain, deadline=deadline))

    async def has_direct_runs(self, *, deadline: float | None = None) -> bool:
        """Tell whether the organisation has sent anything. See ``KeeperHub.has_direct_runs``."""
        return await self._call(lambda core: core.has_direct_runs(deadline=deadline))

    async def node_chain_id(
        self, chain: Chain | str | int, *, deadline: float | None = None
    ) -> int:
        """Ask your node which chain it serves. See ``KeeperHub.node_chain_id``."""
        return await self._call(lambda core: core.node_chain_id(chain, deadline=deadline))
