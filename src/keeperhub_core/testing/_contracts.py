"""Contracts for the in-memory chain, written as Python functions."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import attrs

from ._abi import Function, decode, encode, encode_call, parse_function
from ._ledger import Asset


class Revert(Exception):
    """Raised by a scripted function to revert the transaction.

    Args:
        reason: The revert string. Without one, the transaction reverts with no data.
    """

    def __init__(self, reason: str | None = None) -> None:
        super().__init__(reason)
        self.data = b"" if reason is None else encode_call("Error(string)", reason)

    @classmethod
    def custom(cls, signature: str, *args: Any) -> Self:
        """Make a custom error, as in ``Revert.custom("TooSmall(uint256)", 5)``."""
        revert = cls()
        revert.data = encode_call(signature, *args)
        return revert


@attrs.frozen
class ContractContext:
    """The first argument of a scripted function. Addresses are in lower case."""

    sender: str
    """The caller, which Solidity calls ``msg.sender``."""
    contract: str
    """The address of the scripted contract."""
    value: int
    """The native coin sent with the call, in wei."""
    state: dict[Any, Any]
    """The contract's storage. A dry run, a read or a revert leaves it unchanged."""
    _send: Callable[[str, str, int, bytes], bytes]

    def call(self, address: str, signature: str, *args: Any) -> Any:
        """Call another contract or a token, and return the outputs that ``signature`` declares.

        Raises:
            Revert: The other contract reverted.
        """
        function = parse_function(signature)
        output = self._send(self.contract, address.lower(), 0, function.calldata(*args))
        values = decode(function.outputs, output)
        return values[0] if len(values) == 1 else tuple(values)

    def pay(self, recipient: str, wei: int) -> None:
        """Send native coin from the contract, or raise ``Revert`` if it has too little."""
        self._send(self.contract, recipient.lower(), wei, b"")


Contract = dict[bytes, tuple[Function, Any]]
"""A contract's functions and their scripts, by selector."""


def compile_contract(scripts: Mapping[str, Any]) -> Contract:
    parsed = [(parse_function(signature), script) for signature, script in scripts.items()]
    return {function.selector: (function, script) for function, script in parsed}


def run_contract(contract: Contract, context: ContractContext, calldata: bytes) -> bytes:
    """Run the function that ``calldata`` selects and return its output, or raise ``Revert``."""
    function, script = contract.get(calldata[:4], (None, None))
    if function is None or (context.value and function.mutability != "payable"):
        raise Revert
    try:
        args = decode(function.inputs, calldata[4:])
        result: Any = script(context, *args) if callable(script) else script
        if isinstance(result, Revert):
            raise result.with_traceback(None)
        outputs = function.outputs
        return encode(outputs, [result] if len(outputs) == 1 else result if outputs else [])
    except Revert:
        raise
    except Exception as error:
        # The script may be running on the sandbox's own thread, where a test would never see an
        # exception. As a revert reason, the mistake shows in the outcome.
        raise Revert(f"The script of {function.name} raised {error!r}") from error


@attrs.frozen
class Erc20:
    """The standard functions of a token whose balances the ledger keeps."""

    asset: Asset
    balance: Callable[[str], int]
    move: Callable[[str, str, int], None]

    def contract(self) -> Contract:
        returns = "" if self.asset.returns is None else " returns (bool)"
        return compile_contract(
            {
                "symbol() returns (string)": self.asset.symbol,
                "decimals() returns (uint8)": self.asset.decimals,
                "balanceOf(address) returns (uint256)": lambda _, holder: self.balance(holder),
                "allowance(address,address) returns (uint256)": self._allowance,
                f"approve(address,uint256){returns}": self._approve,
                f"increaseAllowance(address,uint256){returns}": self._increase_allowance,
                f"transfer(address,uint256){returns}": self._transfer,
                f"transferFrom(address,address,uint256){returns}": self._transfer_from,
            }
        )

    def _allowance(self, context: ContractContext, owner: str, spender: str) -> int:
        return int(context.state.get((owner, spender), 0))

    def _approve(self, context: ContractContext, spender: str, units: int) -> bool:
        context.state[context.sender, spender] = units
        return True

    def _increase_allowance(self, context: ContractContext, spender: str, units: int) -> bool:
        allowed = self._allowance(context, context.sender, spender)
        return self._approve(context, spender, allowed + units)

    def _transfer(self, context: ContractContext, recipient: str, units: int) -> bool:
        if self.asset.returns is False:
            return False
        self.move(context.sender, recipient, units)
        return True

    def _transfer_from(self, context: ContractContext, owner: str, to: str, units: int) -> bool:
        if self.asset.returns is False:
            return False
        allowed = self._allowance(context, owner, context.sender)
        if allowed < units:
            raise Revert("ERC20: transfer amount exceeds allowance")
        context.state[owner, context.sender] = allowed - units
        self.move(owner, to, units)
        return True
