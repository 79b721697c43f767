"""Reads, against replies that are scripted or were recorded from the live service."""

import json
import pickle

import pytest

from keeperhub_core import InvalidCall, ReadFailed, ReadReverted
from keeperhub_core.machine import CallService, NoReply, Reply, UseJournal
from tests.harness.driver import Driver
from tests.needs import need
from tests.paths import SHARED

TOKEN = "0x" + "a1" * 20
OWNER = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"


def reply(status=200, **body):
    return Reply(status=status, headers={}, body=json.dumps(body).encode())


def failed(text):
    return reply(400, error=f"Contract call failed: {text}")


def read(function, *replies, driver=None, **fields):
    """Reads with these replies in turn. The last one repeats."""
    driver, replies = driver or Driver(), list(replies)

    def answer(command):
        if isinstance(command, CallService):
            return replies.pop(0) if len(replies) > 1 else replies[0]

    driver.intercept, core = answer, driver.core()
    return driver.run(core, core.read(chain=84532, contract=TOKEN, function=function, **fields))


@pytest.mark.parametrize(
    ("outputs", "result", "expected"),
    [
        ("uint256", str(2**256 - 1), 2**256 - 1),
        ("int8 change", {"change": "-3"}, -3),
        ("bool", False, False),
        ("string", "12", "12"),
        ("address", OWNER, OWNER.lower()),
        ("bytes2", "0xabcd", b"\xab\xcd"),
        ("uint8[]", ["1"], [1]),
        ("uint8 a, bool", {"unnamedOutput1": True, "a": "1"}, (1, True)),
        ("(uint8 a, bytes b)", {"a": "1", "b": "0x"}, (1, b"")),
        ("(uint8, (bool ok))[] all", {"all": [["1", {"ok": True}]]}, [(1, (True,))]),
    ],
)
def test_a_read_returns_python_values(outputs, result, expected):
    value = read(f"f() returns ({outputs})", reply(result=result))
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize("mutability", ["", "payable", "view"])
def test_a_read_cannot_broadcast_whatever_the_abi_claims(mutability):
    driver = Driver()
    read(f"withdraw() {mutability} returns (uint8)", reply(result="1"), driver=driver)
    (request,) = [each for each in driver.commands if isinstance(each, CallService | UseJournal)]
    body = json.loads(request.body)
    assert (body["simulate"], json.loads(body["abi"])[0]["stateMutability"]) == (True, "view")


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ("Error(RPC failed on both endpoints)", "Error(RPC failed on both endpoints)"),
        ("TooSmall(1, 2)", "TooSmall(1, 2)"),
        ("EnforcedPause", "EnforcedPause"),
        ("Error(a\n\x1b[2Jb)", "Error(a [2Jb)"),
        (
            'execution reverted (unknown custom error) (data="0x9ad8bb47")',
            "Custom error 0x9ad8bb47",
        ),
        ('missing revert data (action="call", data=null)', "It gave no reason"),
    ],
)
def test_a_revert_is_told_with_its_reason(text, detail):
    with pytest.raises(ReadReverted) as caught:
        read("f() returns (bool)", failed(text))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reason, error.detail.startswith(detail)) == ("would_revert", True)
    assert detail in str(error)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (failed("RPC failed on both endpoints. Primary: timeout (code=TIMEOUT)"), "unavailable"),
        (failed("timeout"), "unavailable"),
        (failed("Contract returned no data, but the ABI declares 1 output"), "invalid_input"),
        (reply(502), "unavailable"),
        (reply(401, error="Unauthorized"), "unauthorized"),
        (NoReply(sent=True, cause="reset"), "no_answer"),
        *[(reply(result=value), "unavailable") for value in (None, "", "256", 1.5, True, {})],
    ],
)
def test_any_other_failure_is_neither_a_revert_nor_a_value(answer, reason):
    with pytest.raises(ReadFailed) as caught:
        read("f() returns (uint8)", answer)
    assert (isinstance(caught.value, ReadReverted), caught.value.reason) == (False, reason)


def test_a_short_outage_is_retried():
    assert read("f() returns (uint8)", failed("RPC failed on both"), reply(result="7")) == 7


def test_a_read_must_declare_its_outputs():
    with pytest.raises(InvalidCall, match="say what it returns"):
        read("f()", reply(result=[]))


def recorded(name):
    path = SHARED / "captures" / f"{name}.json"
    need(path.exists(), "the recorded replies")
    capture = json.loads(path.read_text())
    return reply(capture["http_status"], **capture["body"])


def test_a_recorded_balance():
    balance = read("balanceOf(address) returns (uint)", recorded("read-200-balance"), args=[OWNER])
    assert balance == 3328703018194595557


@pytest.mark.parametrize(
    ("name", "reason", "detail"),
    [
        ("execute-400-bare-error", "would_revert", "Error(PROBE: boom)"),
        ("read-400-arguments-not-a-string", "invalid_input", "must be a JSON string"),
        ("read-400-function-not-in-fetched-abi", "invalid_input", "not found in ABI"),
    ],
)
def test_recorded_failures(name, reason, detail):
    with pytest.raises(ReadFailed) as caught:
        read("f() returns (bool)", recorded(name))
    assert caught.value.reason == reason
    assert detail in caught.value.detail
