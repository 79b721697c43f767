"""The contract-call route: reads, dry runs, sends and the ways in which they fail."""

import copy
import json
from decimal import Decimal

import pytest

from keeperhub_core.testing import Fault, Revert, Service
from tests.keeperhub_core.testing.plain import PAYEE, USDC, Direct, abi

VAULT = "0x" + "56" * 20
NO_CODE = "0x" + "78" * 20
TOO_SMALL = ("TooSmall", ["uint256", "address"])
APPROVE = abi("approve", ["address", "uint256"])
DEPOSIT = abi("deposit", ["uint256 assets"])
SHARES = abi("shares", ["address"], ["uint256"], "view")


def deposit(context, assets):
    context.state[context.sender] = context.state.get(context.sender, 0) + assets
    if assets < 10:
        raise Revert.custom("TooSmall(uint256,address)", assets, context.sender)
    pull = "transferFrom(address,address,uint256)"
    context.call(USDC, pull, context.sender, context.contract, assets)
    return assets


def with_vault(service):
    functions = {
        "deposit(uint256) returns (uint256)": deposit,
        "shares(address) returns (uint256)": lambda context, who: context.state.get(who, 0),
        "tip() payable": lambda context: context.pay(PAYEE, context.value // 2),
        "ping()": None,
        "flag(bool,string) returns (bool)": lambda context, flag, text: flag,
        "info() returns (uint8,(bool,address))": (6, (True, PAYEE)),
        "closed()": Revert("Closed"),
        "silent()": Revert(),
        "overflow()": Revert.custom("Panic(uint256)", 0x11),
        "buggy()": lambda context: 1 / 0,
    }
    service.add_contract("base-sepolia", VAULT, functions)
    return service


@pytest.fixture
def service():
    return with_vault(Service())


def test_approve_and_deposit(service, client):
    assert client.call(VAULT, DEPOSIT, "50", simulate=True).json["code"] == "insufficient_allowance"
    client.call(USDC, APPROVE, VAULT, "50", key="a")
    dry = client.call(VAULT, abi("deposit", ["uint256"], ["uint256"]), "50", simulate=True)
    assert (dry.json["simulatedReturnValue"], "x-ratelimit-limit" in dry.headers) == ("50", True)
    assert client.call(VAULT, SHARES, service.wallet).json == {"result": "0"}

    sent = client.call(VAULT, DEPOSIT, "50", key="b").json
    assert client.call(VAULT, SHARES, service.wallet, simulate=True).json == {"result": "50"}
    assert [(c.function, c.args, c.idempotency_key) for c in service.calls] == [
        ("approve(address,uint256)", (VAULT, 50), "a"),
        ("deposit(uint256)", (50,), "b"),
    ]
    [payment] = service.payments
    assert (payment.token, payment.recipient, payment.amount) == (USDC, VAULT, Decimal("0.00005"))
    status = client.status(sent["executionId"]).json
    traced = status["result"]["executedCall"]
    assert (status["type"], traced["contractAddress"]) == ("contract-call", VAULT)
    assert (traced["functionSignature"], traced["args"]) == ("deposit(uint256)", {"assets": "50"})
    assert [run["directType"] for run in client.runs()["runs"]] == ["contract-call"] * 2


def test_a_tokens_own_functions(service, client):
    def read(name, inputs, *args):
        return client.call(USDC, abi(name, inputs, ["uint256"], "view"), *args).json["result"]

    client.call(USDC, abi("transfer", ["address", "uint256"]), PAYEE, "2000000")
    client.call(USDC, APPROVE, PAYEE, "7", key="a")
    assert (read("decimals", []), read("balanceOf", ["address"], PAYEE)) == ("6", "2000000")
    assert read("allowance", ["address", "address"], service.wallet, PAYEE) == "7"
    assert [(p.recipient, p.amount) for p in service.payments] == [(PAYEE, 2)]


def test_the_shapes_of_a_read(client):
    pair = {"type": "tuple", "components": [{"type": "bool", "name": "on"}, {"type": "address"}]}
    assert client.call(VAULT, abi("info", [], ["uint8 n"], "pure")).json == {"result": {"n": "6"}}
    assert client.call(VAULT, abi("info", [], ["uint8", pair], "view")).json["result"] == {
        "unnamedOutput0": "6",
        "unnamedOutput1": {"on": True, "unnamedOutput1": PAYEE},
    }
    dry = client.call(VAULT, abi("info", [], ["uint8", pair]), simulate=True).json
    assert dry["simulatedReturnValue"] == ["6", [True, PAYEE]]


@pytest.mark.parametrize(
    ("contract", "name", "changes", "words"),
    [
        (VAULT, "closed", {}, "Error(Closed)"),
        (NO_CODE, "info", {}, "Contract returned no data"),
        (VAULT, "info", {"network": "100"}, "RPC failed on both endpoints"),
    ],
)
def test_every_failed_read_is_a_400(client, contract, name, changes, words):
    reply = client.call(contract, abi(name, [], ["uint8"], "view"), **changes)
    assert (reply.status, list(reply.json)) == (400, ["error"])
    assert reply.json["error"].startswith(f"Contract call failed: {words}")


def test_only_view_and_pure_are_reads_and_a_read_only_key_needs_the_flag(service, client):
    reader = Direct(service, service.add_key(read_only=True))
    assert reader.call(VAULT, SHARES, PAYEE).status == 403
    assert reader.call(VAULT, SHARES, PAYEE, simulate=True).status == 200
    assert service.executions == []
    client.call(VAULT, [abi("ping")[0] | {"constant": True}])
    assert len(service.calls) == 1


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"functionArgs": []}, "functionArgs"),
        ({"contractAddress": None}, "contractAddress"),
        ({"abi": "{"}, "abi"),
        ({"abi": json.dumps(abi("ping", ["float"]))}, "abi"),
        ({"functionName": "pong"}, "functionName"),
        ({"value": "1e3"}, "value"),
    ],
)
def test_a_bad_body_is_refused_without_a_row(service, client, changes, field):
    reply = client.call(VAULT, abi("ping"), **changes)
    assert (reply.status, reply.json["field"], service.executions) == (400, field, [])


@pytest.mark.parametrize(
    ("entries", "args", "expected"),
    [
        (abi("closed"), [], {"revertReason": "Error(Closed)"}),
        (abi("overflow"), [], {"error": "Panic(ArithmeticOverflowUnderflow)", "code": "panic"}),
        (abi("deposit", ["uint256"]), ["x"], {"failureKind": "validation"}),
        (abi("silent"), [], {"failureKind": "revert", "undecodedRevertData": None}),
        (abi("absent"), [], {"failureKind": "revert"}),
    ],
)
def test_a_dry_run_that_fails(client, entries, args, expected):
    reply = client.call(VAULT, entries, *args, simulate=True)
    assert (reply.status, {name: reply.json.get(name) for name in expected}) == (400, expected)


def test_a_custom_error_is_named_only_if_an_abi_declares_it(client):
    named = abi("deposit", ["uint256"], errors=[TOO_SMALL])
    assert client.call(VAULT, named, "5", simulate=True).json["error"].startswith("TooSmall(5, 0x")
    assert len(client.call(VAULT, DEPOSIT, "5", simulate=True).json["undecodedRevertData"]) == 138
    extra = {"errorAbis": [json.dumps(named[1:])]}
    assert "TooSmall" in client.call(VAULT, DEPOSIT, "5", simulate=True, **extra).json["error"]
    assert client.call(VAULT, DEPOSIT, "5", **extra).json["status"] == "unconfirmed"


def test_a_mistake_in_a_script_shows_as_a_revert(client):
    assert "ZeroDivisionError" in client.call(VAULT, abi("buggy"), simulate=True).json["error"]


def test_the_traps_of_a_dry_run(service, client):
    flag = abi("flag", ["bool", "string"], ["bool"])

    def returned(contract, entries, *args):
        return client.call(contract, entries, *args, simulate=True).json["simulatedReturnValue"]

    assert returned(NO_CODE, flag, True, "x") is None
    assert returned(VAULT, flag, "no", "") is True
    assert returned(VAULT, abi("flag", ["bool", "string"]), False, "x") == []
    assert returned(VAULT, abi("flag", ["bool", "string"], ["bool"] * 2), 0, "x") == "0x" + "0" * 64
    assert client.call(VAULT, flag, False, "x").json["status"] == "completed"
    client.call(NO_CODE, abi("tip", mutability="payable"), key="lost", value="0.01")
    assert service.balance("base-sepolia", "native", wallet=NO_CODE) == Decimal("0.01")


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize(
    ("contract", "entries", "args", "changes", "status", "words"),
    [
        ("0x12", abi("ping"), [], {}, "failed", "Invalid contract address"),
        (VAULT, abi("flag", ["bool", "string s"]), [True, ""], {}, "failed", "s is missing"),
        (VAULT, abi("ping"), [], {"value": "0.01"}, "failed", "is not payable"),
        (USDC, APPROVE, [VAULT, "250000000"], {}, "failed", "approval of 250.00 USDC exceeds"),
        (VAULT, abi("closed"), [], {}, "failed", "Contract call failed: Error(Closed)"),
        (VAULT, abi("silent"), [], {}, "unconfirmed", "missing revert data"),
        (VAULT, DEPOSIT, ["5"], {}, "unconfirmed", "unknown custom error"),
        (VAULT, abi("ping", [], ["bool"]), [], {}, "unconfirmed", "returned no data"),
    ],
)
def test_a_send_that_is_never_signed(legacy, contract, entries, args, changes, status, words):
    service = with_vault(Service(legacy=legacy))
    client = Direct(service)
    client.call(contract, entries, *args, **changes)
    service.advance(3600)
    row = client.latest()
    assert (row["status"], row["transactionHash"]) == ("failed" if legacy else status, None)
    assert words in row["error"]
    held = status == "unconfirmed"
    assert row["result"] == (None if legacy else {"success": False, "broadcastAttempted": held})
    again = client.call(contract, entries, *args, **changes).json
    assert (again.get("idempotentReplay", False), service.calls) == (held or legacy, [])


def test_a_sponsor_does_not_check_the_outputs():
    client = Direct(with_vault(Service(sponsored=True, traces=False)))
    assert client.call(VAULT, abi("ping", [], ["bool"])).json["status"] == "completed"
    assert "executedCall" not in client.latest()["result"]


def test_value_counts_against_the_daily_cap_and_only_the_payers_money_is_a_payment(service, client):
    tip = abi("tip", mutability="payable")
    assert client.call(VAULT, tip, value="0.015").status == 202
    assert client.call(VAULT, tip, key="b", value="0.015").status == 403
    assert [(p.recipient, p.amount) for p in service.payments] == [(VAULT, Decimal("0.015"))]
    assert service.balance("base-sepolia", "native", wallet=PAYEE) == Decimal("0.0075")


def test_keys_are_per_route_and_bodies_are_compared_as_text(service, client):
    client.send("k")
    assert "idempotentReplay" not in client.call(VAULT, abi("ping")).json
    assert client.call(VAULT, abi("ping")).json["idempotentReplay"]
    for change in ({"functionArgs": "[ ]"}, {"simulate": False}, {"value": "0"}):
        assert client.call(VAULT, abi("ping"), **change).json["code"] == "idempotency_conflict"
    assert len(service.calls) == 1


def test_a_safe_sends_the_call_but_the_dry_run_tries_the_wallet(service, client):
    safe = service.add_safe("base-sepolia")
    assert client.call(VAULT, abi("ping"), simulate=True).json["from"] == service.wallet
    client.call(VAULT, abi("ping"))
    assert [call.sender for call in service.calls] == [safe]


@pytest.mark.parametrize("fault", Fault)
def test_a_fault_does_to_a_call_what_it_does_to_a_transfer(fault):
    def history(send, count):
        service = with_vault(Service())
        client, seen = Direct(service), []
        service.inject(fault, on="send")
        for wait in (0, 0, 700, 100_000):
            service.advance(wait)
            status = send(client).status
            rows = [(row.status, row.receipt_status) for row in service.executions]
            seen.append((status, rows, len(service.in_flight), count(service)))
        return seen

    as_call = history(lambda c: c.call(VAULT, abi("ping")), lambda s: len(s.calls))
    assert as_call == history(Direct.send, lambda s: len(s.payments))


def test_a_copy_has_its_own_contract_state(service, client):
    client.call(USDC, APPROVE, VAULT, "50", key="a")
    fork = copy.deepcopy(service)
    assert Direct(fork).call(VAULT, DEPOSIT, "50").json["status"] == "completed"
    assert client.call(VAULT, SHARES, service.wallet).json == {"result": "0"}
