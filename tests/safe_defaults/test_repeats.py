"""A send is repeated only when that cannot pay twice, and a lost reply is still recovered."""

import functools

import pytest

import keeperhub_cli
from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import ContractCall, Failed, ResolutionRefused, Succeeded, Unknown
from tests.keeperhub_cli.running import PAY, run
from tests.support import OTHER, QUICK, Killed, at, die, invoice, kinds, sends

MINUTE, HOUR = 60, 3600
COUNTER = "0x" + "c0" * 20
COIN = invoice(token="native", amount="0.001")
CALL = ContractCall(task_id="invoice-42", chain="base-sepolia", contract=COUNTER, function="add()")
cli = functools.partial(run, keeperhub_cli.main)


@pytest.fixture
def ignores():
    return ()


@pytest.fixture
def sandbox(ignores, monkeypatch):
    with Sandbox(poll_interval=0.01, retry_after=0, rate_limit=None, ignores=ignores) as sandbox:
        monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
        monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
        sandbox.add_contract("base-sepolia", COUNTER, {"add()": None})
        yield sandbox


def pay(operation=None, **settings):
    with KeeperHub(policy=QUICK, **settings) as hub:
        operation = operation or invoice()
        return (hub.call if operation is CALL else hub.transfer)(operation, deadline=5)


def abandon(sandbox, fault, operation=None):
    sandbox.inject(fault)
    with pytest.raises(Killed):
        pay(operation, on_step=at("no_answer", die))


def effects(sandbox):
    return len(sandbox.payments) + len(sandbox.calls)


@pytest.mark.parametrize("ignores", [["keys"], ["simulate"], ["keys", "simulate"]])
def test_nothing_is_sent_to_a_server_that_is_too_old(sandbox):
    sandbox.inject(Fault.REPLY_LOST, times=3)
    outcome = pay()
    assert (type(outcome), "too old" in outcome.message) == (Failed, True)
    for command in (f"{PAY} --dry-run", "doctor"):
        ended = cli(command)
        assert (ended.code != 0, "too old" in " ".join(ended.out.split())) == (True, True)
    assert not [request for request in sandbox.requests if request.method == "POST"]


def test_the_journal_remembers_that_a_server_is_new_enough(sandbox):
    for number in range(2):
        assert isinstance(pay(invoice(f"fee-{number}")), Succeeded)
    assert sum("spend-cap" in request.target for request in sandbox.requests) == 1


@pytest.mark.parametrize("refusal", [Fault.UNAUTHORIZED, Fault.BLOCKED, Fault.NOT_FOUND])
def test_no_send_is_repeated_without_the_list_of_runs(sandbox, refusal):
    sandbox.inject(Fault.FALLBACK_GAS_SHORTFALL)
    abandon(sandbox, Fault.REPLY_LOST)
    sandbox.inject(refusal, on="runs", times=None)
    outcome = pay()
    assert (type(outcome), outcome.reason) == (Unknown, "runs_unreadable")
    assert (len(sends(sandbox)), len(sandbox.payments)) == (1, 1)


def test_a_lost_reply_is_recovered_without_the_list_of_runs(sandbox):
    abandon(sandbox, Fault.REPLY_LOST)
    sandbox.inject(Fault.BLOCKED, on="runs", times=None)
    assert (type(pay()), len(sandbox.payments)) == (Succeeded, 1)


@pytest.mark.parametrize("operation", [invoice(), COIN, CALL], ids=["token", "coin", "call"])
def test_a_key_that_the_server_never_stored_is_not_used_again(sandbox, operation):
    abandon(sandbox, Fault.CRASH_BEFORE_KEY_STORED, operation)
    sandbox.advance(15 * MINUTE)
    assert not isinstance(pay(operation), Failed)
    assert (len(sends(sandbox)), effects(sandbox)) == (1, 1)


@pytest.mark.parametrize("operation", [invoice(), COIN, CALL], ids=["token", "coin", "call"])
@pytest.mark.parametrize("fault", [Fault.REPLY_LOST, Fault.REQUEST_LOST])
def test_an_ordinary_lost_send_is_recovered_hours_later(sandbox, operation, fault):
    abandon(sandbox, fault, operation)
    sandbox.advance(5 * HOUR)
    assert (type(pay(operation)), effects(sandbox)) == (Succeeded, 1)


def test_another_payment_does_not_stop_the_repeat_of_a_lost_request(sandbox):
    abandon(sandbox, Fault.REQUEST_LOST)
    pay(invoice("other", recipient=OTHER), journal=":memory:")
    sandbox.advance(5 * HOUR)
    assert (type(pay()), len(sandbox.payments)) == (Succeeded, 2)


@pytest.mark.parametrize("age", [0, 5 * HOUR])
def test_a_pause_stops_a_repeat_that_would_be_the_first_payment(sandbox, age):
    abandon(sandbox, Fault.REQUEST_LOST)
    with KeeperHub(policy=QUICK) as hub:
        hub.pause()
        sandbox.advance(age)
        (outcome,) = hub.resume()
        assert (type(outcome), outcome.reason, sandbox.payments) == (Unknown, "paused", [])
        hub.unpause()
        assert ([type(each) for each in hub.resume()], len(sandbox.payments)) == ([Succeeded], 1)


def test_a_lost_reply_is_recovered_during_a_pause(sandbox):
    abandon(sandbox, Fault.REPLY_LOST)
    with KeeperHub(policy=QUICK) as hub:
        hub.pause()
        assert [type(each) for each in hub.resume()] == [Succeeded]
    assert (kinds(sandbox).count("send"), len(sandbox.payments)) == (1, 1)


def test_unpaid_waits_until_the_sponsors_signature_has_surely_expired(sandbox):
    sandbox.inject(Fault.GAS_SHORTFALL)
    pay()
    with KeeperHub(policy=QUICK) as hub:
        sandbox.advance(HOUR + MINUTE)
        with pytest.raises(ResolutionRefused, match="may still be mined"):
            hub.resolve("invoice-42", declare="unpaid", note="Nothing arrived.")
        sandbox.advance(HOUR)
        assert isinstance(hub.resolve("invoice-42", declare="unpaid", note="Nothing."), Failed)
