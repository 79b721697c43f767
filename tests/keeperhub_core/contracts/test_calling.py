"""Contract calls in the lifecycle, against the model of the service on a virtual clock."""

import json
import sys
from decimal import Decimal

import pytest

from keeperhub_core import (
    Failed,
    Limits,
    ResolutionRefused,
    Succeeded,
    TaskConflict,
    Unknown,
)
from keeperhub_core._operations.call import CallOperation
from keeperhub_core._operations.run_details import Match, details_in
from keeperhub_core._values.executions import ExecutionSnapshot
from keeperhub_core._wire.lookups import read_runs
from keeperhub_core._wire.status import StatusReport, read_status
from keeperhub_core.machine import CallService, Reply
from keeperhub_core.testing import Fault, Revert
from tests.harness.client import VirtualClient
from tests.harness.driver import Driver
from tests.needs import need
from tests.paths import SHARED
from tests.support import PAYEE, invoice, sends
from tests.vault import CHAIN, DEPOSIT, TIP, VAULT, add_vault, call

NO_CODE = "0x" + "78" * 20
TOKEN = "0x" + "a1" * 20
APPROVE = "approve(address,uint256) returns (bool)"
DAY = 86_400


@pytest.fixture
def driver():
    driver = Driver()
    add_vault(driver.service)
    return driver


@pytest.fixture
def service(driver):
    return driver.service


@pytest.fixture
def hub(driver):
    return VirtualClient(driver)


def abandon(driver, work, fault=Fault.REPLY_LOST):
    """Sends a call, and kills the process before it learns anything."""
    process = driver.process()
    running = driver.start(process, process.core.call(work))
    driver.run_to(running, "send")
    driver.step(running, fault)
    driver.crash(process)
    driver.wait(30)


def test_a_call_is_made_once_for_ever(service, hub):
    service.inject(Fault.REPLY_LOST)
    first = hub.call(call())
    service.advance(2 * DAY)
    again = hub.call(call("deposit(uint)"))
    assert (type(first), first.operation, first.transfer) == (Succeeded, call(), None)
    assert (again.paid_earlier, again.transaction_hash) == (True, first.transaction_hash)
    assert [made.args for made in service.calls] == [(100,)]
    assert hub.read(chain=CHAIN, contract=VAULT, function="total() returns (uint256)") == 100
    assert json.loads(json.dumps(first.to_dict()))["operation"]["args"] == ["100"]


def test_another_spelling_resends_the_stored_body(driver, service, hub):
    abandon(driver, call())
    assert isinstance(hub.call(call("deposit(uint)", abi=["error Other()"])), Succeeded)
    first, second = sends(service)
    assert (second.body, len(service.calls)) == (first.body, 1)


@pytest.mark.parametrize("is_refused_in_between", [False, True])
def test_another_spelling_does_not_conflict_with_a_key_that_is_still_held(
    service, hub, is_refused_in_between
):
    service.inject(Fault.UNCONFIRMED_THEN_REVERT)
    assert hub.call(call(abi=None), deadline=600).reason == "reverted"
    if is_refused_in_between:
        assert hub.call(call(), limits=Limits()).reason == "not_allowed"
    assert hub.call(call()).reason == "key_held"
    service.advance(2 * DAY)
    assert (type(hub.call(call())), len(service.calls)) == (Succeeded, 1)


def test_errors_that_are_added_before_the_first_send_go_into_its_body(service, hub):
    assert hub.call(call(abi=None), limits=Limits()).reason == "not_allowed"
    hub.call(call())
    (send,) = sends(service)
    assert "TooSmall" in str(send.body)


def test_resume_recovers_a_call_and_reconcile_never_sends(driver, service, hub):
    abandon(driver, call())
    assert [type(outcome) for outcome in hub.reconcile()] == [Unknown]
    assert len(sends(service)) == 1
    assert [type(outcome) for outcome in hub.resume()] == [Succeeded]
    assert (hub.status(task_id="deposit-7").operation, len(service.calls)) == (call(), 1)


@pytest.mark.parametrize("other", [call(args=[101]), call(TIP, [], value="0.001")])
def test_a_task_id_names_one_call(service, hub, other):
    hub.call(call())
    with pytest.raises(TaskConflict):
        hub.call(other)
    assert len(service.calls) == 1


def test_a_transfer_and_a_call_cannot_share_a_task_id(hub):
    hub.call(call(task_id="a"))
    hub.transfer(invoice("b"))
    with pytest.raises(TaskConflict):
        hub.transfer(invoice("a"))
    with pytest.raises(TaskConflict):
        hub.call(call(task_id="b"))


def test_a_payable_call_sends_its_value(service, hub):
    assert isinstance(hub.call(call(TIP, [], value="0.001")), Succeeded)
    assert [(each.recipient, each.amount) for each in service.payments] == [
        (VAULT, Decimal("0.001"))
    ]


@pytest.mark.parametrize(
    ("work", "reason", "words"),
    [
        (call("closed()", []), "would_revert", "The vault is closed"),
        (call(args=[1]), "would_revert", "TooSmall(1, 10)"),
        (call(args=[1], abi=None), "would_revert", "Custom error 0x"),
        (call("claim() returns (bool)", []), "would_revert", "would return false"),
        (call("tip() returns (uint256)", []), "invalid_input", "declares outputs"),
        (call(contract=NO_CODE), "invalid_input", "no code"),
        (call(TIP, [], value="0.001", contract=NO_CODE), "invalid_input", "no code"),
        (call(APPROVE, [PAYEE, 1], contract=NO_CODE), "invalid_input", "no code"),
        (call("approve(address,uint256)", [PAYEE, 1], contract=TOKEN), "would_revert", "false"),
        (call(APPROVE, [PAYEE, 101 * 10**6], contract="USDC"), "transfer_cap", "limit"),
    ],
)
def test_a_call_that_would_not_work_is_not_sent(service, hub, work, reason, words):
    service.add_contract(CHAIN, TOKEN, {APPROVE: False, "decimals() returns (uint8)": 6})
    simulation, outcome = hub.simulate(work), hub.call(work)
    assert (simulation.passed, simulation.reason, simulation.operation) == (False, reason, work)
    assert (type(outcome), outcome.reason, sends(service)) == (Failed, reason, [])
    assert words in f"{outcome.message} {outcome.detail}"


def test_a_token_that_returns_nothing_is_not_left_unconfirmed():
    driver = Driver(sponsored=False)
    driver.service.add_token(CHAIN, TOKEN, returns=None)
    assert isinstance(
        VirtualClient(driver).call(call(APPROVE, [PAYEE, 1], contract=TOKEN)), Succeeded
    )


@pytest.mark.parametrize("work", [call(TIP, []), call(APPROVE, [PAYEE, 1], contract=TOKEN)])
def test_a_look_up_that_fails_is_not_a_pass(driver, service, hub, work):
    def outage(command):
        if isinstance(command, CallService) and b"decimals" in command.body:
            body = b'{"error": "Contract call failed: RPC failed on both endpoints"}'
            return Reply(status=400, headers={}, body=body)

    service.add_token(CHAIN, TOKEN)
    driver.intercept = outage
    outcome = hub.call(work)
    assert (outcome.reason, outcome.next_step, sends(service)) == ("unavailable", "later", [])


def test_a_revert_after_the_dry_run_is_never_a_success(driver, service):
    def close_the_vault(step):
        if step.kind == "simulated":
            add_vault(service, {DEPOSIT: Revert("The vault is closed")})

    outcome = VirtualClient(driver, on_step=close_the_vault).call(call())
    assert (isinstance(outcome, Succeeded), service.calls) == (False, [])


def test_a_contracts_own_limit_is_not_taken_for_keeperhubs(service, hub):
    add_vault(service, {DEPOSIT: Revert("Over the per-transaction limit")})
    assert hub.call(call()).reason == "would_revert"


def test_advice_on_funding_names_no_token_for_a_call_that_spends_none(service, hub):
    service.inject(Fault.FALLBACK_TOKEN_SHORTFALL)
    assert "with what the call spends on base-sepolia" in hub.call(call()).message


def test_a_lost_call_is_resolved_only_by_an_execution_of_that_call(driver, service, hub):
    abandon(driver, call())
    outsider = VirtualClient(driver, store=type(driver.store)())
    others = [
        outsider.call(call(args=[101], task_id="other arguments")),
        outsider.call(call(TIP, [], task_id="other function")),
        outsider.transfer(invoice()),
    ]
    driver.wait(2 * DAY)
    for other in others:
        with pytest.raises(ResolutionRefused, match=r"other arguments|another function|is not a"):
            hub.resolve("deposit-7", execution_id=other.execution_id, note="checked")
    with pytest.raises(ResolutionRefused):
        hub.resolve("deposit-7", declare="unpaid", note="checked")
    ours = service.calls[0].execution_id
    assert hub.call(call()).execution_id == ours


def test_nested_arguments_match_their_own_trace(driver, service, hub):
    legs = [["0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed", 2**200]]
    work = call("order((address,uint256)[],bool,bytes,string)", [legs, False, b"\xab", "[1]"])
    abandon(driver, work)
    driver.wait(2 * DAY)
    ours = service.calls[0].execution_id
    assert isinstance(hub.resolve("deposit-7", execution_id=ours, note="checked"), Succeeded)


@pytest.mark.parametrize(
    ("traced", "is_another_call"),
    [
        ({"flags": "[true]", "low": "5", "high": "6"}, False),
        ({"flags": "[false]", "low": "5", "high": "6"}, True),
        ({"flags": "[true]", "low": "5", "high": "7"}, True),
        ({"flags": "true,", "low": "5", "high": "6"}, False),
        ({"flags": "[true]", "low": "5", "high": "0x06"}, False),
        ({"flags": "[true]", "low": "5"}, False),
        ({"arg0": "true,", "arg1": "5", "arg2": "6"}, False),
        ({}, False),
    ],
)
def test_an_argument_that_cannot_be_read_from_a_trace_rules_nothing_out(traced, is_another_call):
    work = call("f(bool[],uint256,uint256)", [[True], 5, 6])
    report = StatusReport(ExecutionSnapshot("id", "completed"), arguments=traced)
    match = CallOperation(work).compare(details_in(report)).match
    assert match is (Match.DIFFERENT if is_another_call else Match.CANNOT_TELL)


def test_a_stored_call_is_shown_without_the_extra(hub, monkeypatch):
    hub.call(call())
    monkeypatch.setitem(sys.modules, "eth_abi", None)
    (task,) = hub.list()
    assert str(task.operation) == f"deposit(assets=100) at {VAULT} on base-sepolia"
    assert (task.to_dict()["transfer"], task.to_dict()["operation"]["args"]) == (None, ["100"])


def recorded(name):
    path = SHARED / "captures" / f"{name}.json"
    need(path.exists(), "the recorded replies")
    capture = json.loads(path.read_text())
    body = json.dumps(capture["body"]).encode()
    return capture["body"], Reply(status=capture["http_status"] or 200, headers={}, body=body)


REPAY = "repay(address,uint256,uint256,address) returns (uint256)"


@pytest.mark.parametrize(
    ("name", "function", "passes"),
    [
        ("simulate-ok-erc20-returns-true", "f() returns (bool)", True),
        ("simulate-ok-returns-integer", "f() returns (uint256)", True),
        ("simulate-400-revert", "f() returns (uint256)", False),
    ],
)
def test_recorded_dry_runs(driver, hub, name, function, passes):
    _, reply = recorded(name)
    driver.intercept = lambda command: reply if isinstance(command, CallService) else None
    assert hub.simulate(call(function, [])).passed is passes


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("status-completed-contract-call-sponsored", Succeeded),
        ("status-completed-sponsored-executed-call", Succeeded),
        ("status-failed-no-hash-erc20-balance", Unknown),
        ("status-failed-revert-shown-as-gas-shortfall", Unknown),
    ],
)
def test_recorded_statuses_of_a_call(driver, hub, name, expected):
    body, status = recorded(name)
    accepted = {"executionId": body["executionId"], "status": body["status"]}

    def replay(command):
        if isinstance(command, CallService) and command.path.endswith("/status"):
            return status
        if isinstance(command, CallService) and command.headers:
            return Reply(status=202, headers={}, body=json.dumps(accepted).encode())

    driver.intercept = replay
    assert type(hub.call(call())) is expected


def test_a_recorded_revert_before_signing_does_not_prove_that_nothing_was_sent(driver, hub):
    body, accepted = recorded("execute-202-failed-custom-error")
    status = Reply(status=200, headers={}, body=json.dumps(body).encode())

    def replay(command):
        if isinstance(command, CallService) and command.path.endswith("/status"):
            return status
        return accepted if isinstance(command, CallService) and command.headers else None

    driver.intercept = replay
    outcome = hub.call(call())
    assert (type(outcome), outcome.execution_id) == (Unknown, body["executionId"])
    assert "Refused_Healthy(16667, 13000)" in outcome.detail


def test_recorded_runs_of_calls_keep_their_kind_and_chain():
    calls = read_runs(recorded("other-200-runs-with-contract-calls")[1]).runs[2:]
    assert [(run.kind, run.candidate.status) for run in calls] == [
        ("contract-call", "success"),
        ("contract-call", "error"),
    ]
    assert {run.chain_id for run in calls} == {11155111}


@pytest.mark.parametrize(("amount", "is_another_call"), [(50_000_000, False), (5, True)])
def test_a_recorded_trace_rules_out_only_another_call(amount, is_another_call):
    body, reply = recorded("status-completed-sponsored-executed-call")
    trace = body["result"]["executedCall"]
    args = [trace["args"]["asset"], amount, 2, trace["args"]["onBehalfOf"]]
    work = call(REPAY, args, chain=11155111, contract=trace["contractAddress"])
    match = CallOperation(work).compare(details_in(read_status(reply, body["executionId"]))).match
    assert match is (Match.DIFFERENT if is_another_call else Match.CANNOT_TELL)
