"""A contract call and a contract read. Each is checked when it is built."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NotRequired, Self, TypeAlias, TypedDict

import attrs

from ..addresses import parse_address
from ..amounts import decimals_of, format_amount, parse_amount
from ..chains import Chain, parse_chain
from ..json_values import read_chain, read_fields
from ..labels import labels_in, labels_of, parse_labels
from ..recipients import parse_allow_burn, recipient_problem
from ..structuring import NumberText
from ..transfer import NATIVE, parse_task_id, parse_token
from .abi import ContractFunction, as_function, restore_function
from .abi_sources import Abi
from .errors import InvalidCall, RefusedCallRecipient, as_invalid_call
from .parameters import as_tuple, load_eth_abi, with_positional_names
from .token_functions import token_function

Arguments: TypeAlias = Sequence[Any] | Mapping[str, Any]

NATIVE_DECIMALS = 18
MAX_CALLDATA = 128 * 1024
"""Nodes refuse a larger transaction."""

ERC20_FUNCTIONS = {
    "transfer(address,uint256)",
    "transferFrom(address,address,uint256)",
    "approve(address,uint256)",
    "increaseAllowance(address,uint256)",
}
"""The ERC-20 functions that spend. Unlike their variants, each is known to return a bool."""

_ZERO = re.compile(r"\s*(0+\.?0*|\.0+)\s*")
_MAX_SHOWN = 200
_MAX_VALUES = 20_000  # At most 4,096 fit in the calldata, but lists and tuples count here too.


class _Json(TypedDict):
    task_id: Any
    chain: Any
    contract: Any
    function: Any
    args: NotRequired[Any]
    value: NotRequired[NumberText]
    abi: NotRequired[Any]
    chain_id: NotRequired[Any]
    allow_burn: NotRequired[bool]
    payee: NotRequired[Any]
    memo: NotRequired[Any]
    labels_by_model: NotRequired[bool]


@attrs.frozen(init=False, repr=False)
class ContractCall:
    """One piece of work: call ``function`` on ``contract``, once per ``task_id``.

    Two calls are equal when they make the same transaction for the same task, however their
    signatures, ABIs and arguments were spelled.

    Args:
        task_id: Your name for this work. Transfers and calls share one set of task ids.
        chain: A chain's name or id.
        contract: The contract's address, or ``"USDC"`` for the chain's USDC.
        function: A signature, such as ``"deposit(uint256 assets) returns (uint256)"``. With
            ``abi``, the name is enough unless the function is overloaded.
        args: Python values in the contract's own units, as a list or as a mapping by name.
        value: The native coin to send to a ``payable`` function, in whole units.
        abi: A JSON ABI, build artifact or explorer's reply, parsed or as text, or a list of
            signatures. Its errors name reverts, and its events decode logs.
        allow_burn: Lets a token's ``transfer``, or a variant of it, pay a burn address.
        payee: Who gains. This and the next two are as for ``Transfer``.
        memo: What the call is for.
        labels_by_model: Whether a model wrote those two.

    Raises:
        InvalidCall: A field is wrong, or KeeperHub could not send this call.
        ConfigurationError: The ``contracts`` extra is not installed.
    """

    task_id: str
    chain: Chain
    contract: str
    function: ContractFunction = attrs.field(eq=str)
    args: tuple[Any, ...]
    value: Decimal
    allow_burn: bool = attrs.field(default=False, eq=False, kw_only=True)
    payee: str | None = attrs.field(default=None, eq=False, kw_only=True)
    memo: str | None = attrs.field(default=None, eq=False, kw_only=True)
    labels_by_model: bool = attrs.field(default=False, eq=False, kw_only=True)

    def __init__(
        self,
        *,
        task_id: str,
        chain: Chain | str | int,
        contract: str,
        function: str | ContractFunction,
        args: Arguments = (),
        value: Decimal | str | int = 0,
        abi: Abi | None = None,
        allow_burn: bool = False,
        payee: str | None = None,
        memo: str | None = None,
        labels_by_model: bool = False,
    ) -> None:
        function = as_function(function, abi)
        if function.read_only:
            raise InvalidCall(
                "function", f"{function.name} is declared view or pure; use read() for it"
            )
        with as_invalid_call():
            chain = parse_chain(chain)
            self.__attrs_init__(
                parse_task_id(task_id),
                chain,
                parse_contract(contract, chain),
                function,
                check_arguments(function, args),
                _parse_value(value, function, chain),
                allow_burn=parse_allow_burn(allow_burn),
                **parse_labels(payee, memo, labels_by_model),
            )
        if (recipient := token_recipient(self)) and (
            problem := recipient_problem(recipient, self.contract, chain, allow_burn)
        ):
            raise RefusedCallRecipient("args", problem, self)

    @property
    def calldata(self) -> bytes:
        """The selector and the encoded arguments, as the transaction carries them."""
        return _encode(self.function, self.args)

    @property
    def idempotency_key(self) -> str:
        """The SHA-256 of ``taskId|chainId|contract|signature|value|arguments``."""
        task = self.task_id.replace("%", "%25").replace("|", "%7C")
        return hashlib.sha256(f"{task}|{self._canonical_text()}".encode()).hexdigest()

    @property
    def transaction_digest(self) -> str:
        """A hash of everything but the task id. Two tasks that make the same call share it."""
        return hashlib.sha256(self._canonical_text().encode()).hexdigest()

    def _canonical_text(self) -> str:
        fields = (self.chain.id, self.contract, self.function, format_amount(self.value))
        return "|".join(map(str, (*fields, arguments_text(self.function, self.args))))

    def to_dict(self) -> dict[str, Any]:
        """The call as JSON types. Integers and the value are strings, and bytes are 0x hex."""
        pairs = zip(self.function.inputs, self.args, strict=True)
        return {
            "task_id": self.task_id,
            "chain": self.chain.name,
            "chain_id": self.chain.id,
            "contract": self.contract,
            "function": self.function.signature,
            "args": [parameter.to_json(argument) for parameter, argument in pairs],
            "value": format_amount(self.value),
            "abi": self.function.abi,
            **({"allow_burn": True} if self.allow_burn else {}),
            **labels_of(self),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, chains: Iterable[Chain] = ()) -> Self:
        """Read what ``to_dict`` wrote, with the same checks as the constructor.

        Args:
            data: The fields, with integers and the value as strings, and bytes as 0x hex.
                ``args``, ``value``, ``abi`` and ``chain_id`` may be left out.
            chains: Any chains of your own that ``data`` may name.

        Raises:
            InvalidCall: A key is missing or unknown, or its value is wrong.
            ConfigurationError: The ``contracts`` extra is not installed.
        """
        with as_invalid_call():
            data = read_fields(data, _Json)
            _check_count(data.get("args"))
            function = ContractFunction(data["function"], data.get("abi"))
            args = as_tuple(function.inputs).from_json(data.get("args", []), "args")
            _refuse_numbers(data.get("args", []))
            return cls(
                task_id=data["task_id"],
                chain=read_chain(data, chains),
                contract=data["contract"],
                function=function,
                args=args,
                value=data.get("value", "0"),
                allow_burn=data.get("allow_burn", False),
                **labels_in(data),
            )

    def describe(self, *, whole: bool = True) -> str:
        """The call on one line of printable text. Long arguments are cut unless ``whole``."""
        pairs = zip(self.function.inputs, self.args, strict=True)
        arguments = ", ".join(
            f"{parameter.name}={_show(argument)}" if parameter.name else _show(argument)
            for parameter, argument in pairs
        )
        if not whole and len(arguments) > _MAX_SHOWN:
            arguments = arguments[:_MAX_SHOWN] + "..."
        value = f" with {format_amount(self.value)} {self.chain.coin}" if self.value else ""
        return f"{self.function.name}({arguments}){value} at {self.contract} on {self.chain.name}"

    def __str__(self) -> str:
        return self.describe(whole=False)

    def __repr__(self) -> str:
        return f"<ContractCall {self.task_id!r}: {self}>"


def token_recipient(call: ContractCall) -> str | None:
    """Return whom the call pays if it is a token's transfer. An approval pays nobody."""
    function = token_function(call.function.signature)
    return str(call.args[function.position]) if function and function.moves else None


def is_token_transfer(call: ContractCall) -> bool:
    """Return whether the call pays a token from the wallet, as a ``Transfer`` does."""
    function = token_function(call.function.signature)
    return bool(function and function.pays_from_wallet and not call.value)


def _refuse_numbers(value: object) -> None:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _refuse_numbers(item)
    elif not isinstance(value, bool):
        read_fields(value, NumberText, "args")


def _show(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show, value))}]"
    return "0x" + value.hex() if isinstance(value, bytes) else repr(value)


def restore_call(
    task_id: str,
    chain: Chain,
    contract: str,
    abi: Any,
    args: Any,
    value: Decimal,
    **options: Any,
) -> ContractCall:
    """Rebuild a call that was checked before it was stored. This needs no eth-abi."""
    call, function = ContractCall.__new__(ContractCall), restore_function(abi)
    arguments = as_tuple(function.inputs).restore(args)
    call.__attrs_init__(task_id, chain, contract, function, arguments, value, **options)
    return call


def parse_contract(value: object, chain: Chain) -> str:
    """Return a contract's address in lower case, or raise ``InvalidTransfer``. It takes "USDC"."""
    if isinstance(value, str) and value.strip().upper() == "USDC":
        if chain.usdc is None:
            raise InvalidCall("contract", f"KeeperHub lists no USDC on {chain.name}")
        return chain.usdc
    address = parse_address(value, "contract")
    # This also refuses another chain's USDC, where a dry run would pass for want of any code.
    with as_invalid_call("contract"):
        return parse_token(address, chain)


def check_arguments(function: ContractFunction, args: object) -> tuple[Any, ...]:
    _check_count(args)
    arguments: tuple[Any, ...] = as_tuple(function.inputs).check(args, "args")
    if arguments and arguments[-1] == "":
        raise InvalidCall(
            "args", "KeeperHub drops a last argument that is an empty string, and then fails"
        )
    if len(_encode(function, arguments)) > MAX_CALLDATA:
        raise InvalidCall("args", f"they encode to more than {MAX_CALLDATA:,} bytes")
    return arguments


def _check_count(args: object) -> None:
    """Refuse a vast number of values before any time goes into checking each of them."""
    values = [args]
    for value in values:
        if isinstance(value, Mapping | list | tuple):
            if len(values) + len(value) > _MAX_VALUES:
                raise InvalidCall("args", f"they hold more than {_MAX_VALUES:,} values")
            values += value.values() if isinstance(value, Mapping) else value


def arguments_text(function: ContractFunction, args: Sequence[Any]) -> str:
    """The one spelling of these arguments: a JSON array, with tuples as objects by position."""
    pairs = zip(with_positional_names(function.inputs), args, strict=True)
    return json.dumps([each.to_json(argument) for each, argument in pairs], separators=(",", ":"))


def _encode(function: ContractFunction, args: Sequence[Any]) -> bytes:
    types = [parameter.canonical_type for parameter in function.inputs]
    return function.entry.signature_hash[:4] + bytes(load_eth_abi().encode(types, args))


def _parse_value(value: object, function: ContractFunction, chain: Chain) -> Decimal:
    if isinstance(value, str) and _ZERO.fullmatch(value):
        return Decimal(0)
    if (type(value) is int and value == 0) or (isinstance(value, Decimal) and value.is_zero()):
        return Decimal(0)
    amount = parse_amount(value, "value")
    if chain.coin is None:
        problem = f"{chain.name} has no {NATIVE} coin"
    elif not function.payable:
        problem = f"{function.name} is not payable; if it is, add 'payable' to its signature"
    elif function.signature in ERC20_FUNCTIONS:
        problem = f"a token's {function.name} takes no {chain.coin}"
    elif decimals_of(amount) > NATIVE_DECIMALS:
        problem = f"it has more than {NATIVE_DECIMALS} decimals; round it first"
    else:
        return amount
    raise InvalidCall("value", problem)


@attrs.frozen
class ContractRead:
    """A checked request for one function's result."""

    chain: Chain
    contract: str
    function: ContractFunction
    args: tuple[Any, ...] = ()


def parse_read(
    chain: Chain | str | int,
    contract: str,
    function: str | ContractFunction,
    args: Arguments,
    abi: Abi | None,
) -> ContractRead:
    function = as_function(function, abi)
    if not function.outputs:
        raise InvalidCall(
            "function", f"say what it returns, as in '{function.signature} returns (uint256)'"
        )
    with as_invalid_call():
        chain = parse_chain(chain)
        return ContractRead(
            chain, parse_contract(contract, chain), function, check_arguments(function, args)
        )
