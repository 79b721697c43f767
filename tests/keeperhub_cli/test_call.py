"""``keeperhub call`` and ``keeperhub read``."""

import json
import shlex

import pytest

from keeperhub_async.testing import Fault
from keeperhub_core import ContractCall, ContractFunction
from tests.keeperhub_cli.running import leave_unanswered
from tests.support import PAYEE
from tests.vault import CHAIN, DEPOSIT, ERRORS, VAULT, add_vault, call

AT = f"--chain {CHAIN} --contract {VAULT} --function"
CALL = f"call --task-id deposit-7 {AT}"


@pytest.fixture(autouse=True)
def _vault(sandbox):
    add_vault(sandbox)


def test_a_call_is_made_once_and_its_effect_can_be_read(cli, sandbox):
    assert cli(f"{CALL} '{DEPOSIT}' 100 --dry-run").code == 0
    assert sandbox.calls == []
    assert [cli(f"{CALL} '{DEPOSIT}' 100").code for _ in range(2)] == [0, 0]
    assert cli(f"read {AT} 'total() returns (uint256)'").out == "100\n"
    assert cli(f"read {AT} 'total() returns (uint256)' --json").json == {"result": "100"}
    assert "deposit" in cli("list").out
    assert cli("show deposit-7 --json").json["operation"]["function"] == "deposit(uint256)"


def test_the_printed_command_finishes_the_same_call(cli, sandbox):
    legs = shlex.quote(json.dumps([[VAULT, "5"]]))
    line = f"{CALL} 'order((address,uint256)[],bool,bytes,string)' {legs} false 0xab 'a b'"
    (again,) = leave_unanswered(cli, sandbox, line).json["next_commands"]
    assert cli(again).code == 0
    assert [made.args[1:] for made in sandbox.calls] == [(False, b"\xab", "a b")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_abi_file_names_the_function_and_the_revert(cli, tmp_path, encoding):
    (tmp_path / "vault.json").write_text(json.dumps({"abi": [DEPOSIT, *ERRORS]}), encoding)
    result = cli(f"{CALL} deposit --abi vault.json 1")
    assert (result.code, "TooSmall(1, 10)" in result.out) == (1, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("'f(uint256)' 1.5", "argument 1: give a whole number"),
        ("'f(bool)' no", "argument 1: give true or false"),
        ("'f(uint8[])' 1,2", "write an array as"),
        ("'f(uint8)'", "takes 1 argument, not 0"),
        ("'f()' --value 1", "not payable"),
    ],
)
def test_a_bad_argument_sends_nothing(cli, sandbox, words, message):
    result = cli(f"{CALL} {words} --json")
    assert (result.code, sandbox.requests) == (2, [])
    assert message in result.json["error"]["message"]


def test_a_read_tells_a_revert_from_an_outage(cli, sandbox):
    reverted = cli(f"read {AT} 'closed() returns (bool)' --json")
    sandbox.inject(Fault.SIMULATOR_DOWN, times=None)
    outage = cli(f"read {AT} 'total() returns (uint256)' --json")
    assert (reverted.code, reverted.json["error"]["reason"]) == (1, "would_revert")
    assert (outage.code, outage.json["error"]["reason"]) == (1, "unavailable")


@pytest.mark.parametrize(
    ("types", "word", "value"),
    [
        ("address[]", f"[{VAULT}, {PAYEE}]", [VAULT, PAYEE]),
        ("int8[][]", "[[1,-2],[],[0]]", [[1, -2], [], [0]]),
        ("(address,bool,bytes)", f"({VAULT},true,0xab)", [VAULT, True, "0xab"]),
        ("(uint8,(bool,uint8[]))[]", "[(1,(false,[2,3]))]", [[1, [False, [2, 3]]]]),
        (
            "string[]",
            """[two words, "a, \\"b\\"", '(c)', "", 7]""",
            ["two words", 'a, "b"', "(c)", "", "7"],
        ),
        ("(uint8,bool)[]", '[["1", true], [2, false]]', [[1, True], [2, False]]),
        ("(uint8 a,bool b)[]", '[{"b": true, "a": "1"}]', [[1, True]]),
    ],
)
def test_an_array_or_a_tuple_is_written_as_for_cast_or_as_json(cli, sandbox, types, word, value):
    function = ContractFunction(f"f({types})")
    add_vault(sandbox, {function.signature: None})
    made = cli(f"{CALL} 'f({types})' --json", word).json["operation"]
    assert ContractCall.from_dict(made) == call(function, [value], abi=None)
    assert len(sandbox.calls) == 1


@pytest.mark.parametrize(
    ("types", "word", "message"),
    [
        ("uint256[]", "[1,000]", "leave out its commas"),
        ("uint256[]", "[1,,2]", "expected a value of type uint256, but found ','"),
        ("uint256[]", "[1,2", "expected ',' or ']', but found the end"),
        ("uint256[]", "[1] [2]", "expected the end"),
        ("uint256[]", "[1 2]", "argument 1[0]: give a whole number"),
        ("uint256[]", "(1,2)", "expected '['"),
        ("uint256[]", "[" * 100_000, "expected a value"),
        ("bool[]", "[yes]", "give true or false"),
        ("string[]", '["a]', "expected a value"),
        ("(bool,bool)", "(true)", "takes 2 values, not 1"),
        ("(bool,bool)", "(true,true,true)", "too many values"),
        ("(bool a)", '{"a":' * 10_000, "nested more deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_array_or_tuple_sends_nothing(cli, sandbox, types, word, message):
    result = cli(f"{CALL} 'f({types})' --json", word)
    assert (result.code, sandbox.requests) == (2, [])
    assert message in result.json["error"]["message"]


def test_a_read_takes_outputs_as_cast_writes_them(cli):
    assert cli(f"read {AT} 'total()(uint256)'").out == "0\n"


def test_the_advice_to_declare_outputs_works_beside_an_abi(cli, tmp_path):
    (tmp_path / "vault.json").write_text(json.dumps(["total()"]))
    assert "as in 'total() returns (uint256)'" in " ".join(
        cli(f"read {AT} total --abi vault.json").err.split()
    )
    assert cli(f"read {AT} 'total() returns (uint256)' --abi vault.json").out == "0\n"
