"""Contract calls as an operation: the look-ups before a dry run, and what a receipt proves."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import ClassVar, Self

import attrs

from .._values.amounts import MAX_DECIMALS, from_units, to_units
from .._values.contracts.abi import ContractFunction
from .._values.contracts.call import (
    ERC20_FUNCTIONS,
    NATIVE_DECIMALS,
    ContractCall,
    ContractRead,
    token_recipient,
)
from .._values.contracts.errors import InvalidCall, NoReturnData, ReadFailed, ReadReverted
from .._values.contracts.events import ContractEvent, decode_event
from .._values.contracts.parameters import Parameter, keccak
from .._values.contracts.token_functions import token_function
from .._values.executions import Log, Payment
from .._values.limits import Limits
from .._values.operations import Spending
from .._values.reasons import Problem, Reason
from .._values.text import load_json
from .._values.transfer import NATIVE, USDC
from .._wire import calls
from .._wire import node as rpc
from .._wire.node import MinedTransaction
from .base import Finding, Lookup, Node, NodeResult, Service, check_recipient
from .run_details import CANNOT_TELL, SAME, Comparison, RunDetails, different


@attrs.frozen
class CallOperation:
    """See ``Operation`` for what each member means."""

    kind: ClassVar[str] = calls.ROUTE
    verb: ClassVar[str] = "call"
    past_tense: ClassVar[str] = "Called"

    value: ContractCall
    token_decimals: int | None = None
    """For a function that spends a token other than USDC, the decimals that ``prepare`` read."""

    @property
    def idempotency_key(self) -> str:
        return self.value.idempotency_key

    @property
    def _is_token_function(self) -> bool:
        return not self.value.value and token_function(self.value.function.signature) is not None

    @property
    def _decimals(self) -> int | None:
        call = self.value
        return call.chain.usdc_decimals if call.contract == call.chain.usdc else self.token_decimals

    @property
    def spending(self) -> Spending:
        call = self.value
        if call.value:
            return Spending(call.contract, NATIVE, call.chain.coin or NATIVE, call.value)
        if not (function := token_function(call.function.signature)):
            # The name identifies the transaction, so that only the same call is its duplicate.
            name = f"call:{call.transaction_digest}"
            return Spending(recipient="", token=name, asset=name, amount=Decimal(0))
        recipient, units = call.args[function.position : function.position + 2]
        asset = USDC if call.contract == call.chain.usdc else call.contract
        if self._decimals is None:
            # Nothing is sent until ``prepare`` has read the decimals and the limits have run again.
            return Spending(recipient, call.contract, asset, Decimal(0), is_amount_known=False)
        return Spending(recipient, call.contract, asset, from_units(units, self._decimals))

    def prepare(
        self, service: Service, node: Node | None, limits: Sequence[Limits]
    ) -> Lookup[Self | Problem]:
        call = self.value
        if (recipient := token_recipient(call)) and (
            problem := (yield from check_recipient(service, call, recipient, call.contract))
        ):
            return problem
        # A dry run passes for an address with no code, and so does the send, which loses its value.
        if node and (problem := (yield from _check_code_with_node(node, call))):
            return problem
        if self._is_token_function and self._decimals is None:
            decimals = yield from _read_decimals(service, call, limits, has_code=bool(node))
            if isinstance(decimals, Problem):
                return decimals
            return attrs.evolve(self, token_decimals=decimals)
        if node or self._is_token_function or call.function.outputs:
            return self  # In the last case, the dry run will show whether anything answers.
        return (yield from _check_code_through_keeperhub(service, call)) or self

    def request_body(self, *, simulate: bool) -> str:
        return calls.dry_run_body(self.value) if simulate else calls.send_body(self.value)

    def key_question_body(self) -> str:
        return calls.key_question_body(self.value)

    def check_return_value(self, returned: object) -> Problem | None:
        function = self.value.function
        if returned is False:
            message = f"{function.name} would return false, which is how a contract refuses."
            return Problem(Reason.WOULD_REVERT, message)
        # Some tokens, such as USDT, return nothing although ERC-20 says that they return a bool.
        if returned is None and function.outputs and function.signature not in ERC20_FUNCTIONS:
            message = (
                f"{function.name} would return nothing, although it declares outputs. Either "
                f"{self.value.contract} has no code on {self.value.chain.name}, or the signature "
                "is wrong."
            )
            return Problem(Reason.INVALID_INPUT, message)
        return None

    def compare(self, run: RunDetails) -> Comparison:
        call = self.value
        if run.contract not in (None, call.contract):
            return different(f"called {run.contract}, not {call.contract}")
        if run.function not in (None, call.function.signature):
            return different(f"called another function than {call.function.name}")
        if run.arguments is not None and _has_other_arguments(call, run.arguments):
            return different(f"called {call.function.name} with other arguments")
        if run.input is not None:
            calldata = f"0x{call.calldata.hex()}"
            if run.is_missing_from_transaction(call.contract, calldata):
                return different("made a transaction with another contract, function or arguments")
            if run.target == call.contract and run.input.startswith(calldata):
                is_same_value = run.value == to_units(call.value, NATIVE_DECIMALS)
                return SAME if is_same_value else different("sent another value")
        # KeeperHub's trace does not show the value that was sent.
        is_traced = run.contract and run.function and not call.function.payable
        return SAME if is_traced and _has_same_arguments(call, run.arguments or {}) else CANNOT_TELL

    def check_receipt(
        self, node: Node, mined: MinedTransaction, wallet: str | None, sponsored: bool
    ) -> Lookup[Finding]:
        return _check_call(node, mined, self.value, wallet, sponsored)

    def events(self, payment: Payment) -> tuple[ContractEvent, ...]:
        function = self.value.function
        return tuple(
            decode_event(function, log.address, log.topics, log.data) for log in payment.logs
        )


def _has_same_arguments(call: ContractCall, traced: Mapping[str, object]) -> bool:
    """Only arguments that are named by position, as this SDK names them, are certain to match."""
    return all(
        _parse_traced(parameter, traced.get(f"arg{index}")) == ours
        for index, (parameter, ours) in enumerate(zip(call.function.inputs, call.args, strict=True))
    )


def _has_other_arguments(call: ContractCall, traced: Mapping[str, object]) -> bool:
    """Compare KeeperHub's trace, which gives each argument as text under its parameter's name."""
    types = [parameter.canonical_type for parameter in call.function.inputs]
    for index, (parameter, ours) in enumerate(zip(call.function.inputs, call.args, strict=True)):
        if f"arg{index}" in traced:  # This SDK names every parameter by its position.
            texts, expected_count = [traced[f"arg{index}"]], 1
        else:  # Another client chose the names, and the server does not keep their order.
            texts, expected_count = list(traced.values()), types.count(types[index])
        values = [value for text in texts if (value := _parse_traced(parameter, text)) is not None]
        # With too few readable values of this type, an unreadable one may be ours.
        if ours not in values and len(values) >= expected_count:
            return True
    return False


def _parse_traced(parameter: Parameter, text: object) -> object:
    """Return the value, or None if it cannot be read. An unreadable value proves nothing."""
    is_json = parameter.element or parameter.type in ("tuple", "bool")
    try:
        return parameter.restore(load_json(text) if is_json and isinstance(text, str) else text)
    except (InvalidCall, ValueError, RecursionError):
        return None


def _check_code_with_node(node: Node, call: ContractCall) -> Lookup[Problem | None]:
    try:
        chain_id = rpc.read_number((yield from node.request("eth_chainId")))
        has_code = rpc.read_has_code(
            (yield from node.request("eth_getCode", call.contract, "latest"))
        )
    except rpc.Unreadable:
        message = f"The node could not be asked whether {call.contract} has code."
        return Problem(Reason.NODE_UNAVAILABLE, message)
    if chain_id != call.chain.id:
        message = f"The node serves chain {chain_id}, not {call.chain.id}."
        return Problem(Reason.NODE_UNAVAILABLE, message)
    if not has_code:
        message = f"{call.contract} has no code on {call.chain.name}. Check the chain and address."
        return Problem(Reason.INVALID_INPUT, message, vouched_by="chain")
    return None


def _check_code_through_keeperhub(service: Service, call: ContractCall) -> Lookup[Problem | None]:
    """Read any function. A contract answers or reverts, and an empty address returns no data."""
    answer = yield from _ask_decimals(service, call)
    if isinstance(answer, NoReturnData):
        return _seems_to_have_no_code(call)
    if isinstance(answer, int | ReadReverted):
        return None
    return _look_up_failed(answer, f"Whether {call.contract} has code could not be checked.")


def _read_decimals(
    service: Service, call: ContractCall, limits: Sequence[Limits], has_code: bool
) -> Lookup[int | Problem]:
    """Return the decimals by which the call's amount counts against limits and budgets.

    They are read even under no limits, since another client of the journal may have a budget.
    """
    answer = yield from _ask_decimals(service, call)
    if isinstance(answer, int) and answer <= MAX_DECIMALS:
        return answer
    if isinstance(answer, NoReturnData) and not has_code:
        return _seems_to_have_no_code(call)
    if not isinstance(answer, int | ReadReverted | NoReturnData):
        return _look_up_failed(answer, f"The decimals of {call.contract} could not be read.")
    if any(call.contract in (each.allowed_tokens or ()) for each in limits):
        message = (
            f"The limits name the token {call.contract}, but it gives no usable decimals, so the "
            "amount cannot be checked against them."
        )
        return Problem(Reason.NOT_ALLOWED, message)
    # An NFT has functions of the same names, and no decimals. Base units never understate a spend.
    return 0


def _ask_decimals(service: Service, call: ContractCall) -> Lookup[int | ReadFailed]:
    read = ContractRead(call.chain, call.contract, ContractFunction("decimals() returns (uint256)"))
    try:
        decimals: int = yield from service.read(read)
    except ReadFailed as error:
        return error
    return decimals


def _seems_to_have_no_code(call: ContractCall) -> Problem:
    message = (
        f"{call.contract} seems to have no code on {call.chain.name}. Check the chain and address. "
        "If it is a contract that accepts any call, give rpc_urls a node, which can tell."
    )
    return Problem(Reason.INVALID_INPUT, message, vouched_by="keeperhub")


def _look_up_failed(error: ReadFailed, message: str) -> Problem:
    # "No answer" is the reason for a lost send. A lost read moved nothing.
    reason = Reason.UNAVAILABLE if error.reason == Reason.NO_ANSWER else Reason(error.reason)
    return Problem(reason, f"{message} {error.args[0]}", error.detail)


_SAFE_FAILURE_EVENTS = ("ExecutionFailure(bytes32,uint256)", "ExecutionFromModuleFailure(address)")


def _check_call(
    node: Node, mined: rpc.MinedTransaction, call: ContractCall, wallet: str | None, sponsored: bool
) -> Lookup[Finding]:
    sent = rpc.read_transaction((yield from node.request("eth_getTransactionByHash", mined.hash)))
    result, message = _judge(sent, mined, call, wallet, sponsored)
    return Finding(result, message, logs=mined.logs)


def _judge(
    sent: rpc.Transaction,
    mined: rpc.MinedTransaction,
    call: ContractCall,
    wallet: str | None,
    sponsored: bool,
) -> tuple[NodeResult, str]:
    calldata = call.calldata.hex()
    logs = [log for log in mined.logs if log.address == call.contract]
    is_direct = (sent.sender, sent.target) == (wallet, call.contract)
    # A Safe or an unknown relay carries the inner call's address and data inside its own input.
    is_wrapped = call.contract[2:] in sent.input and calldata in sent.input
    is_from_wallet = wallet and (wallet in (sent.sender, sent.target) or wallet[2:] in sent.input)

    if is_direct:
        value = to_units(call.value, NATIVE_DECIMALS)
        if not sent.input.startswith(f"0x{calldata}") or sent.value != value:
            return NodeResult.NO_PAYMENT, "The node shows another function, arguments or value."
    elif sent.sender == wallet and (sent.is_sponsored or not sponsored) and not is_wrapped:
        return NodeResult.NO_PAYMENT, "The node shows that the wallet made another call."

    if call.function.signature in ERC20_FUNCTIONS:
        # A token that returns false leaves a successful transaction, and may log that failure.
        recipient, units = call.args[-2:]
        if units and not any(_mentions(log, recipient) for log in logs):
            message = f"The node shows it mined, but the token logged nothing about {recipient}."
            return NodeResult.NO_PAYMENT, message
    # A reverted inner call leaves no logs, so the contract's log shows that the call took effect.
    # The exception is a Safe that was calling itself, which logs the failure.
    took_effect = logs and not any(map(_is_safe_failure, logs))
    if is_direct or (is_wrapped and is_from_wallet and took_effect and not call.value):
        return NodeResult.PAID, ""
    message = "The node shows it mined, but cannot see inside a relayed or Safe transaction."
    return NodeResult.CANNOT_TELL, message


def _mentions(log: Log, address: str) -> bool:
    """Older tokens put their addresses in a log's data, and not in its topics."""
    return any(address[2:] in field for field in (*log.topics, log.data))


def _is_safe_failure(log: Log) -> bool:
    return any(log.topics[:1] == ("0x" + keccak(event).hex(),) for event in _SAFE_FAILURE_EVENTS)
