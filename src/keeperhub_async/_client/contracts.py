"""The clients' methods for reading contracts."""

import abc
from collections.abc import Callable
from typing import Any, TypeVar

from keeperhub_core import Abi, Arguments, Chain, ContractFunction
from keeperhub_core.machine import Core, Machine

T = TypeVar("T")


class ContractMethods(abc.ABC):
    @abc.abstractmethod
    def _call(self, make: Callable[[Core], Machine[T]]) -> T: ...

    def read(
        self,
        *,
        chain: Chain | str | int,
        contract: str,
        function: str | ContractFunction,
        args: Arguments = (),
        abi: Abi | None = None,
        deadline: float | None = None,
    ) -> Any:
        """Return what a function gives at the latest block. A read never sends a transaction.

        Args:
            chain: A chain's name or id.
            contract: The contract's address, or ``"USDC"`` for the chain's USDC.
            function: A signature with its outputs, such as ``"balanceOf(address) returns
                (uint256)"``. With ``abi``, the name is enough unless the function is overloaded.
            args: Python values, as a list or as a mapping by name.
            abi: A compiler's JSON ABI or build artifact, or a list of signatures.
            deadline: Seconds for the whole call. The default is the policy's.

        Returns:
            The one output, or a tuple of several. An address is a lower-case str, an array is a
            list, and a struct is a tuple.

        Raises:
            ReadReverted: The contract reverted.
            ReadFailed: There was an outage, or the address does not answer as declared.
            InvalidCall: An argument is wrong.
        """
        return self._call(
            lambda core: core.read(
                chain=chain,
                contract=contract,
                function=function,
                args=args,
                abi=abi,
                deadline=deadline,
            )
        )


class AsyncContractMethods(abc.ABC):
    @abc.abstractmethod
    async def _call(self, make: Callable[[Core], Machine[T]]) -> T: ...

    async def read(
        self,
        *,
        chain: Chain | str | int,
        contract: str,
        function: str | ContractFunction,
        args: Arguments = (),
        abi: Abi | None = None,
        deadline: float | None = None,
    ) -> Any:
        """Return what a function gives at the latest block. See ``KeeperHub.read``."""
        return await self._call(
            lambda core: core.read(
                chain=chain,
                contract=contract,
                function=function,
                args=args,
                abi=abi,
                deadline=deadline,
            )
        )
