"""Reading a contract through KeeperHub. A read has no task, and cannot broadcast."""

import re
from itertools import count
from typing import Any

import attrs

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._runtime.deadline import GaveUp
from .._runtime.pacing import Priority
from .._runtime.replies import NoReply, Reply
from .._values.chains import Chain, parse_chain
from .._values.reasons import Problem, Reason
from .._wire.decoding import as_detail, decode
from .._wire.execute import describe_undecoded_revert, execute_path
from .._wire.request_errors import RequestError, read_request_error
from .abi import ContractFunction, as_function
from .abi_sources import Abi
from .call import Arguments, check_arguments, parse_contract
from .errors import InvalidCall, NoReturnData, ReadFailed, ReadReverted, as_invalid_call
from .parameters import as_tuple
from .requests import ROUTE, read_body

_ATTEMPTS = 3
_FAILED = "Contract call failed: "
_WRONG_OUTPUTS = ("Contract returned ", "could not decode result data")
_NO_DATA = re.compile(r'Contract returned no data|could not decode result data \(value="0x"')
_UNDECODED_REVERTS = ("execution reverted", "missing revert data")
# KeeperHub writes a decoded revert as Error(reason), Panic(name), Custom(arguments) or Custom.
_DECODED_REVERT = re.compile(r"[\w$]+\(.*\)|[A-Z][\w$]*", re.DOTALL)
_REVERT_DATA = re.compile(r'\bdata="(0x[0-9a-fA-F]{8})')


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


def read_contract(context: CallContext, read: ContractRead) -> Flow[Any]:
    """Return the function's result, or raise ``ReadFailed``. An outage gets a few attempts."""
    body = read_body(read.chain, read.contract, read.function, read.args).encode()
    problem = Problem(Reason.DEADLINE, "The deadline came before KeeperHub answered.")
    try:
        for attempt in count(1):
            answer = yield from context.request(execute_path(ROUTE), Priority.SIMULATE, body)
            result = read_result(answer, read.function)
            if not isinstance(result, RequestError):
                return result
            problem = result.problem
            if not result.retryable or attempt == _ATTEMPTS:
                break
            yield from context.back_off(result.retry_after)
    except GaveUp:
        pass
    error = ReadFailed
    if problem.reason == Reason.WOULD_REVERT:
        error = ReadReverted
    elif _NO_DATA.match(problem.detail or ""):
        error = NoReturnData
    raise error(problem.message, reason=problem.reason, detail=problem.detail)


@attrs.frozen
class _Body:
    result: Any = None
    error: Any = None


def read_result(answer: Reply | NoReply, function: ContractFunction) -> Any:
    """The value in a read's reply, or a ``RequestError``."""
    if isinstance(answer, NoReply) or not (body := decode(answer, _Body)):
        return read_request_error(answer)
    if answer.status == 400 and isinstance(body.error, str) and body.error.startswith(_FAILED):
        return _failure(body.error.removeprefix(_FAILED), function)
    if answer.status != 200:
        return read_request_error(answer)
    outputs = function.outputs
    # One output comes bare if it has no name. In every other case the outputs come as an object.
    results = [body.result] if len(outputs) == 1 and not outputs[0].name else body.result
    try:
        values = as_tuple(outputs).from_json(results)
        as_tuple(outputs).check(values)
    except InvalidCall:
        message = f"KeeperHub's answer does not fit the outputs of {function.name}."
        return RequestError(Problem(Reason.UNAVAILABLE, message), retryable=True)
    return values[0] if len(values) == 1 else values


def _failure(text: str, function: ContractFunction) -> RequestError:
    """KeeperHub answers 400 to every failed read, so only the text tells their causes apart."""
    if text.startswith(_WRONG_OUTPUTS):
        message = (
            f"The address did not return what {function.name} declares. "
            "Check the chain, the address and the outputs."
        )
        return RequestError(Problem(Reason.INVALID_INPUT, message, as_detail(text)))
    if text.startswith(_UNDECODED_REVERTS):
        data = _REVERT_DATA.search(text)
        detail = describe_undecoded_revert(data[1] if data else None)
    elif _DECODED_REVERT.fullmatch(text) or any(text == each.name for each in function.errors):
        detail = text
    else:
        message = "KeeperHub could not read the chain."
        return RequestError(Problem(Reason.UNAVAILABLE, message, as_detail(text)), retryable=True)
    return RequestError(
        Problem(Reason.WOULD_REVERT, f"The contract reverted {function.name}.", as_detail(detail))
    )
