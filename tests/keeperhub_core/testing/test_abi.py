"""The model's own ABI encoder, compared with eth-abi."""

import pytest

from keeperhub_core.testing._abi import decode, encode, parse_function

ADDRESS = "0x" + "ab" * 20
CASES = {
    "uint8,int256,bool,address": [255, -(2**255), True, ADDRESS],
    "bytes,bytes3,string,bytes": [b"\1" * 33, b"abc", "é€", b""],
    "uint256[2][],string[2],bool[]": [[[1, 2], [3, 4]], ["a", ""], []],
    "(uint8,(bool,address))[2],int8": [[(1, (True, ADDRESS)), (2, (False, ADDRESS))], -1],
    "(string,(bytes,uint16[])[]),uint256": [("x", [(b"y", [7, 8]), (b"", [])]), 9],
}


@pytest.mark.parametrize(("types", "values"), CASES.items())
def test_encoding_agrees_with_eth_abi_and_decodes_again(types, values):
    eth_abi = pytest.importorskip("eth_abi")
    inputs = parse_function(f"f({types})").inputs
    data = encode(inputs, values)
    assert data == eth_abi.encode([each.type for each in inputs], values)
    assert decode(inputs, data) == values


def test_names_and_modifiers_do_not_change_the_selector():
    function = parse_function("transfer(address to, uint amount) external payable returns (bool)")
    assert (function.selector.hex(), function.mutability) == ("a9059cbb", "payable")
    nested = parse_function("f((uint8 a, bytes b)[] calldata items) returns ((bool, bool) pair)")
    assert (nested.signature, nested.outputs[0].type) == ("f((uint8,bytes)[])", "(bool,bool)")


@pytest.mark.parametrize("signature", ["f", "f(uint256", "f(float)", "f(uint256,)"])
def test_a_bad_signature_is_refused(signature):
    with pytest.raises(ValueError, match="is not a"):
        parse_function(signature)
