"""An entry of ``Limits.calls``."""

import attrs

from ..addresses import parse_address
from ..chains import Chain, parse_chain
from ..errors import ConfigurationError, InvalidTransfer
from ..text import quote_value
from ..transfer import USDC
from .abi import ContractFunction, as_function
from .abi_sources import Abi


@attrs.frozen(init=False)
class AllowedCall:
    """Lets calls of one function on one contract pass a ``Limits``, which refuses all others.

    Args:
        contract: The contract's address, or ``"USDC"`` for each chain's USDC.
        function: A signature, such as ``"deposit(uint256,address)"``, or a name in ``abi``. Each
            overload needs an entry of its own.
        chain: Allow it on this chain only. The same address can hold other code on another chain.
        ask: Hold every such call until a person approves it.
        abi: The ABI in which to look up a name.

    Raises:
        ConfigurationError: An argument is wrong, or the ``contracts`` extra is not installed.
    """

    contract: str
    function: str
    chain: Chain | None
    ask: bool

    def __init__(
        self,
        *,
        contract: str,
        function: str | ContractFunction,
        chain: Chain | str | int | None = None,
        ask: bool = False,
        abi: Abi | None = None,
    ) -> None:
        if not isinstance(ask, bool):
            raise ConfigurationError(f"AllowedCall.ask must be a bool, not {quote_value(ask)}")
        is_usdc = isinstance(contract, str) and contract.strip().upper() == USDC
        try:
            self.__attrs_init__(
                USDC if is_usdc else parse_address(contract, "contract"),
                as_function(function, abi).signature,
                None if chain is None else parse_chain(chain),
                ask,
            )
        except InvalidTransfer as error:
            raise ConfigurationError(f"AllowedCall.{error.field}: {error.problem}") from None

    def covers(self, chain: Chain, contract: str, signature: str) -> bool:
        """Whether this entry allows the function with that signature on that chain's contract."""
        return (
            (self.chain is None or self.chain.id == chain.id)
            and contract == (chain.usdc if self.contract == USDC else self.contract)
            and signature == self.function
        )
