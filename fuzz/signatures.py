"""A caller's function signature, as text.

Only ``InvalidCall`` is raised. A signature that is accepted has types that eth-abi can encode. Its
canonical form, its JSON ABI and its stored form all describe the same function.
"""

import json

import eth_abi

from keeperhub_core import ContractFunction, InvalidCall
from keeperhub_core._values.contracts.abi import restore_function

DEEP = {"refused", "no inputs", "array", "nested tuple", "outputs", "payable"}


def check(data):
    try:
        function = ContractFunction(data.decode(errors="surrogateescape"))
    except InvalidCall as error:
        message = str(error)
    else:
        return _check_accepted(function)
    assert message.isprintable(), f"the error would garble a terminal: {message!r}"
    return {"refused"}


def _check_accepted(function):
    for parameter in function.inputs + function.outputs:
        assert eth_abi.is_encodable_type(parameter.canonical_type), parameter
    signature = function.signature
    assert signature.isascii()
    assert " " not in signature
    assert ContractFunction(signature).signature == signature
    assert ContractFunction(function.name, abi=json.dumps(function.abi)) == function
    assert restore_function(function.abi) == function
    states = {
        "no inputs": not function.inputs,
        "array": "[" in signature,
        "nested tuple": any(
            part.components for each in function.inputs for part in each.components
        ),
        "outputs": function.outputs,
        "payable": function.payable,
    }
    return {state for state, reached in states.items() if reached}
