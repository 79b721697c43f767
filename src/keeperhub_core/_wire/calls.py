"""KeeperHub's contract-call route: the bodies of its requests, and its replies to reads.

KeeperHub compares the ``abi`` and ``functionArgs`` of a repeated request as text. The bodies
therefore leave out whatever differs between two spellings of one call, such as parameter names.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import attrs

from .._values.amounts import format_amount
from .._values.contracts.abi import AbiEntry, ContractFunction
from .._values.contracts.call import ERC20_FUNCTIONS, ContractCall, arguments_text
from .._values.contracts.errors import InvalidCall
from .._values.contracts.parameters import Parameter, as_tuple, with_positional_names
from .._values.reasons import Problem, Reason
from .decoding import as_detail, decode
from .execute import UNPARSABLE_AMOUNT, describe_undecoded_revert
from .replies import NoReply, Reply
from .request_errors import RequestError, read_request_error

ROUTE = "contract-call"
_FAILED = "Contract call failed: "
_WRONG_OUTPUTS = ("Contract returned ", "could not decode result data")
_UNDECODED_REVERTS = ("execution reverted", "missing revert data")
# KeeperHub writes a decoded revert as Error(reason), Panic(name), Custom(arguments) or Custom.
_DECODED_REVERT = re.compile(r"[\w$]+\(.*\)|[A-Z][\w$]*", re.DOTALL)
_REVERT_DATA = re.compile(r'\bdata="(0x[0-9a-fA-F]{8})')


def declared_outputs(function: ContractFunction) -> tuple[Parameter, ...]:
    """The outputs to dry-run with. A token's ``false`` must show, whatever was declared."""
    if function.signature in ERC20_FUNCTIONS:
        return (Parameter("", "bool"),)
    return function.outputs


def dry_run_body(call: ContractCall) -> str:
    return json.dumps(_call_fields(call, declared_outputs(call.function)) | {"simulate": True})


def send_body(call: ContractCall) -> str:
    # If the ABI declares outputs that the function does not return, KeeperHub leaves the execution
    # unconfirmed for ever. A send's return value is never reported, so it declares none.
    return json.dumps(_call_fields(call, outputs=()))


def key_question_body(call: ContractCall) -> str:
    # A server that did not stop at the value would stop at the missing argument.
    inputs = [{"name": "missing", "type": "uint256"}]
    entry = {"type": "function", "name": "none", "inputs": inputs, "outputs": []}
    fields = {
        "chainId": call.chain.id,
        "contractAddress": call.contract,
        "abi": json.dumps([entry | {"stateMutability": "payable"}]),
        "functionName": "none",
        "functionArgs": "[]",
        "value": UNPARSABLE_AMOUNT,
    }
    return json.dumps(fields)


def read_body(chain_id: int, contract: str, function: ContractFunction, args: Sequence[Any]) -> str:
    # Either of "view" and "simulate" stops a broadcast. A read always says both.
    entry = attrs.evolve(function.entry, mutability="view")
    return json.dumps(_fields(chain_id, contract, function, entry, args) | {"simulate": True})


def _call_fields(call: ContractCall, outputs: tuple[Parameter, ...]) -> dict[str, object]:
    mutability = "payable" if call.value else "nonpayable"
    entry = attrs.evolve(call.function.entry, outputs=outputs, mutability=mutability)
    fields = _fields(call.chain.id, call.contract, call.function, entry, call.args)
    return fields | ({"value": format_amount(call.value)} if call.value else {})


def _fields(
    chain_id: int, contract: str, function: ContractFunction, entry: AbiEntry, args: Sequence[Any]
) -> dict[str, object]:
    # The ABI holds only this function, so its bare name picks the right overload. Without the
    # errors, a revert just before signing would also leave the execution unconfirmed for ever.
    errors = {error.signature: error for error in function.errors}
    abi = [
        attrs.evolve(each, inputs=with_positional_names(each.inputs)).to_json()
        for each in (entry, *(errors[signature] for signature in sorted(errors)))
    ]
    return {
        "chainId": chain_id,
        "contractAddress": contract,
        "abi": json.dumps(abi, separators=(",", ":")),
        "functionName": function.name,
        "functionArgs": arguments_text(function, args),
    }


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
