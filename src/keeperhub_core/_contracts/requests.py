"""The bodies of requests to KeeperHub's contract-call route.

KeeperHub compares the ``abi`` and ``functionArgs`` of a repeated request as text. The bodies
therefore leave out whatever differs between two spellings of one call, such as parameter names.
"""

import json
from collections.abc import Sequence
from typing import Any

import attrs

from .._values.amounts import format_amount
from .._values.chains import Chain
from .._wire.execute import UNPARSABLE_AMOUNT
from .abi import AbiEntry, ContractFunction
from .call import TOKEN_FUNCTIONS, ContractCall, arguments_text
from .parameters import Parameter, with_positional_names

ROUTE = "contract-call"


def declared_outputs(function: ContractFunction) -> tuple[Parameter, ...]:
    """The outputs to dry-run with. A token's ``false`` must show, whatever was declared."""
    if function.signature in TOKEN_FUNCTIONS:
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


def read_body(chain: Chain, contract: str, function: ContractFunction, args: Sequence[Any]) -> str:
    # Either of "view" and "simulate" stops a broadcast. A read always says both.
    entry = attrs.evolve(function.entry, mutability="view")
    return json.dumps(_fields(chain, contract, function, entry, args) | {"simulate": True})


def _call_fields(call: ContractCall, outputs: tuple[Parameter, ...]) -> dict[str, object]:
    mutability = "payable" if call.value else "nonpayable"
    entry = attrs.evolve(call.function.entry, outputs=outputs, mutability=mutability)
    fields = _fields(call.chain, call.contract, call.function, entry, call.args)
    return fields | ({"value": format_amount(call.value)} if call.value else {})


def _fields(
    chain: Chain, contract: str, function: ContractFunction, entry: AbiEntry, args: Sequence[Any]
) -> dict[str, object]:
    # The ABI holds only this function, so its bare name picks the right overload. Without the
    # errors, a revert just before signing would also leave the execution unconfirmed for ever.
    errors = {error.signature: error for error in function.errors}
    abi = [
        attrs.evolve(each, inputs=with_positional_names(each.inputs)).to_json()
        for each in (entry, *(errors[signature] for signature in sorted(errors)))
    ]
    return {
        "chainId": chain.id,
        "contractAddress": contract,
        "abi": json.dumps(abi, separators=(",", ":")),
        "functionName": function.name,
        "functionArgs": arguments_text(function, args),
    }
