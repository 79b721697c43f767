"""ABIs as compilers, explorers and people write them, and the limits on their size."""

import json

import pytest

from keeperhub_core import ContractCall, ContractFunction, InvalidCall, InvalidTransfer, Transfer
from tests.support import PAYEE
from tests.vault import call


def entry(name, *types, kind="function", **fields):
    return {"type": kind, "name": name, "inputs": [{"type": each} for each in types], **fields}


ABI = [entry("setFee", "uint256"), entry("TooHigh", "uint256", kind="error")]
TEXT = json.dumps(ABI)


@pytest.mark.parametrize(
    "source",
    [
        {"abi": ABI, "bytecode": "0x" + "60" * 3_000_000},
        {"abi": TEXT},
        {"status": "1", "message": "OK", "result": TEXT},
        {"status": "1", "result": [{"SourceCode": "...", "ABI": TEXT}]},
        {"compiler": {"version": "0.8.26"}, "output": {"abi": ABI, "devdoc": {}}},
        {"contracts": {"Fees.sol:Fees": {"abi": ABI}}, "version": "0.8.26"},
        {"contracts": {"Fees.sol": {"Fees": {"abi": ABI}}}, "sources": {}},
    ],
    ids=["artifact", "abi as text", "getabi", "getsourcecode", "metadata", "combined", "standard"],
)
def test_an_abi_is_found_in_whatever_wraps_it(source):
    for abi in (source, json.dumps(source)):
        assert ContractFunction("setFee", abi) == ContractFunction("setFee", ABI)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"status": "0", "result": "Contract source code not verified"}, "says .*not verified"),
        ({"contracts": {"A.sol": {"A": {"abi": ABI}, "B": {"abi": []}}}}, r"\['A', 'B'\]; give"),
        ({"bytecode": "0x"}, "holds none under 'abi'"),
        ([1, 2], "neither objects nor signatures"),
        ("Fees.json", "To use a file, give its text"),
    ],
)
def test_something_that_holds_no_one_abi_is_refused_with_its_cause(source, message):
    with pytest.raises(InvalidCall, match=message):
        ContractFunction("setFee", source)


def test_structs_and_enums_are_read_wherever_they_are_declared():
    abi = [
        "function route(Route[2] calldata routes) external view virtual returns (Leg best) @90000",
        "struct Route { Leg[] legs; Side side; }",
        "struct Leg { address to; uint256 amount }",
        "enum Side { Buy, Sell }",
        "error BadLeg(Leg leg)",
    ]
    function = ContractFunction("route", abi)
    assert function.signature == "route(((address,uint256)[],uint8)[2])"
    assert [each.name for each in function.outputs[0].components] == ["to", "amount"]
    assert [each.signature for each in function.errors] == ["BadLeg((address,uint256))"]
    assert ContractFunction("route(Route[2])", abi) == function


@pytest.mark.parametrize(
    "other",
    [
        "constructor(address owner) payable",
        "receive() external payable",
        "function route(Undeclared leg)",
        "struct Loop { Loop next; }",
        "error Broken(",
        "// Fees",
        "",
        None,
        entry("rate", "fixed168x10"),
        entry("Odd", "function", kind="event"),
        {"type": [], "name": {}},
    ],
    ids=str,
)
def test_an_entry_that_the_call_does_not_need_spoils_nothing(other):
    assert ContractFunction("setFee", [other, *ABI]) == ContractFunction("setFee", ABI)


@pytest.mark.parametrize("unreadable", ["setFee(Fee fee)", entry("setFee", "fixed168x10")], ids=str)
def test_an_unreadable_overload_is_never_taken_for_absent(unreadable):
    abi = [unreadable, *ABI]
    with pytest.raises(InvalidCall, match=r"signatures for it: setFee\(uint256\)$"):
        ContractFunction("setFee", abi)
    assert ContractFunction("setFee(uint256)", abi) == ContractFunction("setFee", ABI)


@pytest.mark.parametrize(
    ("declarations", "cause"),
    [
        ([], "'Leg' is not a type"),
        (["struct Leg { Leg next; }"], "nested more than 16 deep"),
        (["struct Leg { address to, bool b }"], "in the struct Leg, expected '}'"),
        (["struct Leg { bool a; }", "struct Leg { uint8 a; }"], "declares Leg in two ways"),
    ],
)
def test_a_needed_entry_that_cannot_be_read_is_named_and_the_advice_works(declarations, cause):
    abi = ["function route(Leg leg)", *declarations]
    with pytest.raises(InvalidCall, match=rf"route\(Leg leg\)' cannot be read: .*{cause}.*whole"):
        ContractFunction("route", abi)
    assert ContractFunction("route((address,uint256))", abi).name == "route"


def test_parameters_that_share_a_name_go_by_position():
    outputs = [{"name": name, "type": "uint256"} for name in ("out", "out", "fee")]
    function = ContractFunction("leave", [entry("leave", outputs=outputs)])
    assert [each.name for each in function.outputs] == ["", "", "fee"]
    assert function.result_to_json((1, 2, 3)) == ["1", "2", "3"]
    with pytest.raises(InvalidCall, match="give a list"):
        call("f(uint8 a, uint8 a)", {"a": 1})


@pytest.mark.parametrize("own", [[], [entry("upgradeTo", "address")]])
def test_a_proxys_abi_is_recognised(own):
    with pytest.raises(InvalidCall, match="probably a proxy's; give the ABI of its implementation"):
        ContractFunction("setFee", [{"type": "constructor"}, {"type": "fallback"}, *own])


@pytest.mark.parametrize("item", ["fund()", entry("fund"), entry("fund", constant=False)], ids=str)
def test_a_signature_adds_what_the_abi_leaves_out(item):
    with pytest.raises(InvalidCall, match="add 'payable' to its signature"):
        call("fund", (), abi=[item], value=1)
    funding = call("fund() payable returns (uint256)", (), abi=[item], value=1)
    assert ContractCall.from_dict(funding.to_dict()).function == funding.function
    assert (funding.function.payable, len(funding.function.outputs)) == (True, 1)


def test_outputs_may_follow_the_inputs_as_in_cast():
    assert ContractFunction("f(address)(uint256,(bool,bytes)[])") == ContractFunction(
        "f(address) returns (uint256, (bool, bytes)[])"
    )


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_an_abi_past_a_limit_is_refused():
    errors = [entry(f"E{number}", "uint256", kind="error") for number in range(80_000)]
    with pytest.raises(InvalidCall, match="more than 1 MiB; keep only the function"):
        ContractFunction("setFee", json.dumps(ABI + errors))
    assert len(ContractFunction("setFee", ABI + errors[:2000]).errors) == 2001
    with pytest.raises(InvalidCall, match="nested more deeply"):
        ContractFunction("setFee", '[{"inputs":' + "[" * 5000 + "]" * 5000 + "}]")
    fields = "".join(f" S{{next}} f{number};" for number in range(9))
    structs = [f"struct S{n} {{{fields.format(next=n + 1)} }}" for n in range(12)]
    with pytest.raises(InvalidCall, match="more than 50,000 fields"):
        ContractFunction("f", ["f(S0 s)", *structs, "struct S12 { bool b; }"])


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (nested(5000), "give an int for uint256, not "),
        (nested(30_000), "more than 20,000 values"),
        ([1] * 5_000_000, "more than 20,000 values"),
        ([1] * 5000, "more than 131,072 bytes"),
        ([1 << 30_000_000], "a number too large to show"),
    ],
    ids=["deep", "deeper", "vast", "long", "huge"],
)
def test_arguments_past_a_limit_are_refused(argument, message):
    with pytest.raises(InvalidCall, match=message):
        call("f(uint256[])", [argument])
    with pytest.raises(InvalidCall):
        ContractCall.from_dict(call("f(uint256[])", [[]]).to_dict() | {"args": [argument]})


@pytest.mark.parametrize("field", ["task_id", "chain", "recipient", "amount", "token"])
@pytest.mark.parametrize("junk", [1 << 30_000_000, nested(5000)], ids=["huge", "deep"])
def test_a_huge_or_deep_field_of_a_transfer_is_refused(field, junk):
    fields = {"task_id": "t", "chain": 1, "recipient": PAYEE, "amount": "1", "token": "USDC"}
    for build in (Transfer.from_dict, lambda data: Transfer(**data)):
        with pytest.raises(InvalidTransfer, match=f"^{field}: "):
            build(fields | {field: junk})
