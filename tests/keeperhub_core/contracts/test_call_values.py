"""Describing a call: signatures, ABIs, arguments, and the one form behind its key and body."""

import json
import pickle
import sys
from decimal import Decimal

import attrs
import pytest

from keeperhub_core import (
    AllowedCall,
    ConfigurationError,
    ContractCall,
    ContractFunction,
    InvalidCall,
    KeeperHubError,
)
from keeperhub_core._values.contracts.events import decode_event
from keeperhub_core._wire.calls import dry_run_body, send_body

VAULT = "0x" + "a1" * 20
OWNER = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
ABI = [
    {"type": "constructor", "inputs": []},
    {
        "type": "function",
        "name": "deposit",
        "stateMutability": "nonpayable",
        "inputs": [{"name": "assets", "type": "uint256"}, {"name": "to", "type": "address"}],
        "outputs": [{"name": "shares", "type": "uint256"}],
    },
    {"type": "function", "name": "mint", "inputs": [], "payable": True},
    {"type": "function", "name": "mint", "inputs": [{"name": "n", "type": "uint8"}]},
    {"type": "function", "name": "rate", "inputs": [{"name": "", "type": "fixed168x10"}]},
    {"type": "function", "name": "total", "inputs": [], "constant": True},
]


def call(function="deposit(uint256,address)", args=(5, OWNER), **changes):
    fields = {"task_id": "t", "chain": "base-sepolia", "contract": VAULT} | changes
    return ContractCall(function=function, args=args, **fields)


@pytest.mark.parametrize(
    "spelling",
    [
        {"function": " function deposit( uint a , address payable b ) external returns (uint);"},
        {"function": "deposit(uint256,address) payable", "value": "0.0"},
        {"function": "deposit(uint256 n, address to)", "args": {"to": OWNER.lower(), "n": 5}},
        {"function": "deposit", "abi": ABI},
        {"function": "deposit", "abi": "\ufeff" + json.dumps({"abi": ABI, "bytecode": "0x"})},
        {"function": "deposit", "abi": ["function deposit(uint256 a, address b)"]},
        {"task_id": " t ", "chain": 84532, "contract": "0x" + "A1" * 20, "value": Decimal(0)},
    ],
)
def test_two_spellings_are_the_same_work(spelling):
    plain, other = call(), call(**spelling)
    assert other == plain
    assert hash(other) == hash(plain)
    assert other.idempotency_key == plain.idempotency_key
    assert send_body(other) == send_body(plain)


@pytest.mark.parametrize(
    "change",
    [
        {"task_id": "u"},
        {"chain": 1},
        {"contract": "0x" + "a2" * 20},
        {"args": [6, OWNER]},
        {"function": "deposit(uint128,address)"},
        {"function": "deposit(uint256,address) payable", "value": "0.001"},
    ],
)
def test_other_work_has_another_key(change):
    assert call(**change) != call()
    assert call(**change).idempotency_key != call().idempotency_key


def test_the_key_never_changes():
    # From sha256sum, over: t|84532|<vault>|deposit(uint256,address)|0|["5","<owner>"]
    assert (
        call().idempotency_key == "727027eb26ceebfac01acce7739dac10709c973a3e338a6f8352dd04a5122d5e"
    )


def test_calldata_matches_the_example_in_the_abi_specification():
    words = [0x45, 1]
    expected = bytes.fromhex("cdcd77c0") + b"".join(word.to_bytes(32) for word in words)
    assert call("baz(uint32 x, bool y)", [69, True]).calldata == expected


def test_the_body_has_strings_objects_errors_and_no_outputs():
    nested = call(
        "f((uint256 id, (bool, bytes2)[] flags) order, int8[2], bytes) payable returns (bool)",
        [{"id": 2**255, "flags": [(False, b"\xab\xcd")]}, [-1, 1], "0xAB"],
        value="0.010",
        abi=["error TooSmall(uint256 minimum)", "event Done()"],
    )
    body = json.loads(send_body(nested))
    function, error = json.loads(body["abi"])
    assert json.loads(body["functionArgs"]) == [
        {"arg0": str(2**255), "arg1": [{"arg0": False, "arg1": "0xabcd"}]},
        ["-1", "1"],
        "0xab",
    ]
    assert (body["functionName"], body["value"], "simulate" in body) == ("f", "0.01", False)
    assert (function["outputs"], error["name"]) == ([], "TooSmall")
    dry_run = json.loads(dry_run_body(nested))
    assert dry_run["simulate"] is True
    assert json.loads(dry_run["abi"])[0]["outputs"] == [{"name": "", "type": "bool"}]


@pytest.mark.parametrize(
    ("abi_type", "value"),
    [
        *[("bool", value) for value in ("no", "true", 0, 1, None)],
        *[("uint8", value) for value in (True, 1.5, 1.0, "1", Decimal(1), -1, 256, 10**5000)],
        ("int8", -129),
        *[("address", value) for value in ("0x12", OWNER.replace("aA", "aa"), "me.eth", 1)],
        *[("bytes", value) for value in ("0xabc", "abcd", "", 5)],
        *[("bytes2", value) for value in (b"a", b"abc")],
        *[("string", value) for value in (b"a", 1, "\ud800", "")],
        *[("uint8[]", value) for value in ("12", b"12", {1, 2}, [1, True], 1)],
        ("uint8[2]", [1]),
        ("(uint8,bool)", [1]),
        ("(uint8 a,bool b)", {"a": 1, "c": True}),
        ("(uint8 a,(bool c)[] b)", {"a": 1, "b": [{"c": "no"}]}),
        ("bytes", bytes(200_000)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_arguments_are_checked_strictly(abi_type, value):
    with pytest.raises(KeeperHubError) as caught:
        call(f"f({abi_type} x)", [value])
    assert caught.value.field.startswith("args")


def test_an_error_names_the_nested_argument():
    with pytest.raises(InvalidCall, match=r"args\.order\.legs\[1\]: give an int for uint8"):
        call("f((uint8[] legs) order)", [[[1, "2"]]])


def test_the_zero_address_and_an_inner_empty_string_are_arguments():
    assert call("f(string,address)", ["", "0x" + "0" * 40]).args == ("", "0x" + "0" * 40)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"function": "deposit"}, "add its parameters"),
        ({"function": "f(uint256"}, "expected ',' or '\\)'"),
        ({"function": "f(uint256,)"}, "expected a type"),
        ({"function": "f(uint7)"}, "size"),
        ({"function": "f(bytes33)"}, "size"),
        ({"function": "f(uint8[0])"}, "not a type"),
        ({"function": "f(Order order)"}, "write a struct as"),
        ({"function": "f(())"}, "at least one"),
        ({"function": "f() onlyOwner"}, "found 'onlyOwner'"),
        ({"function": "f" + "(" * 5000}, "nested"),
        ({"function": "f(" + "bool," * 5000 + "bool)"}, "10,000 characters"),
        ({"function": "event F()"}, "not a function"),
        ({"function": "f() view", "args": []}, "use read"),
        ({"function": "total", "abi": ABI, "args": []}, "use read"),
        ({"function": "mint", "abi": ABI}, r"mint\(\), mint\(uint8\)"),
        ({"function": "deposit(uint8)", "abi": ABI}, r"deposit\(uint256,address\)"),
        ({"function": "withdraw", "abi": ABI}, "no function of that name"),
        ({"function": "rate", "abi": ABI}, "not a type"),
        ({"abi": "abi.json"}, "abi: it cannot be read"),
        ({"abi": "[" * 10_000}, "abi: it is nested more deeply"),
        ({"args": [5]}, "takes 2 values, not 1"),
        ({"args": "ab"}, "give a list"),
        ({"value": "1"}, "not payable"),
        ({"function": "deposit(uint256,address) payable", "value": 0.5}, "float"),
        ({"function": "deposit(uint256,address) payable", "value": "-1"}, "value"),
        ({"function": "deposit(uint256,address) payable", "value": "0." + "1" * 19}, "decimals"),
        ({"function": "approve(address,uint) payable", "args": [OWNER, 1], "value": 1}, "takes no"),
        ({"contract": "0x833589fcd6edb6e08f4c7c32d4f71b54bda02913"}, "contract: .* USDC on base-"),
        ({"chain": "nowhere"}, "chain"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(fields, message):
    with pytest.raises(InvalidCall, match=message):
        call(**fields)


def test_an_overload_is_picked_by_its_signature():
    body = json.loads(send_body(call("mint()", [], abi=ABI, value=1)))
    assert [(entry["name"], entry["inputs"]) for entry in json.loads(body["abi"])] == [("mint", [])]


def test_a_call_is_an_ordinary_value():
    original = call("note(string text, bytes2[] tags)", ["a\x1b[2J\nb", [b"ab"]])
    assert pickle.loads(pickle.dumps(original)) == original
    assert attrs.evolve(original, task_id="u").args == original.args
    assert str(original) == f"note(text='a\\x1b[2J\\nb', tags=[0x6162]) at {VAULT} on base-sepolia"
    assert original.to_dict()["args"] == ["a\x1b[2J\nb", ["0x6162"]]


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "eth_abi", None)
    with pytest.raises(ConfigurationError, match=r"keeperhub-sdk\[contracts\]"):
        call()


def test_an_allowed_call_needs_a_whole_signature():
    assert AllowedCall(contract=VAULT, function="f(uint a) returns (bool)").function == "f(uint256)"
    with pytest.raises(ConfigurationError, match=r"AllowedCall\.function"):
        AllowedCall(contract=VAULT, function="deposit")
    with pytest.raises(ConfigurationError, match="ask"):
        AllowedCall(contract=VAULT, function="f()", ask="no")


TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


def word(value):
    return f"0x{int(value, 16) if isinstance(value, str) else value:064x}"


def test_a_token_event_is_decoded_without_an_abi():
    topics = (TRANSFER, word(OWNER), word(VAULT))
    event = decode_event(ContractFunction("f()"), VAULT, topics, word(7))
    assert (event.name, event.args) == (
        "Transfer",
        {"from": OWNER.lower(), "to": VAULT, "value": 7},
    )
    assert event.to_dict()["args"]["value"] == "7"


def test_an_indexed_string_is_its_hash():
    function = ContractFunction("f()", ["event Named(string indexed name, uint8)"])
    topic = "0x" + function.events[0].signature_hash.hex()
    event = decode_event(function, VAULT, (topic, word(9)), word(3))
    assert event.args == {"name": (9).to_bytes(32), "arg1": 3}


@pytest.mark.parametrize(
    ("topics", "data"),
    [
        ((), "0x"),
        ((TRANSFER, word(1), word(2), word(3)), "0x"),  # ERC-721's Transfer.
        ((TRANSFER, word(1), word(2)), "0x01"),
        ((TRANSFER, word(2**200), word(2)), word(1)),
    ],
)
def test_a_log_that_does_not_fit_stays_raw(topics, data):
    event = decode_event(ContractFunction("f()"), VAULT, topics, data)
    assert (event.name, event.args, event.topics, event.data) == (None, {}, topics, data)
