"""KeeperHub's list of tokens, and stored tasks whose recipient would now be refused."""

import pytest
from attrs import evolve

from keeperhub_core import Transfer, outcome_from_dict
from keeperhub_core._values.errors import RefusedRecipient
from keeperhub_core.machine import NoReply, Reply
from keeperhub_core.testing import Fault
from tests.harness.client import VirtualClient
from tests.harness.driver import Driver
from tests.support import invoice
from tests.vault import CHAIN, USDC, call

DEAD = "0x" + "dead".rjust(40, "0")
TOKEN = "0x" + "70" * 20
PATH = "/api/supported-tokens"


def is_look_up(command):
    return getattr(command, "path", None) == PATH


def test_the_list_is_read_once_an_hour():
    hub = VirtualClient(driver := Driver(lists_tokens=True))
    for task_id in "ab":
        hub.transfer(invoice(task_id, recipient=TOKEN)).raise_for_outcome()
    assert sum(map(is_look_up, driver.commands)) == 1
    driver.service.add_token(CHAIN, TOKEN)
    driver.wait(3601)
    assert hub.transfer(invoice("c", recipient=TOKEN)).reason == "invalid_input"
    assert hub.transfer(invoice("a", recipient=TOKEN)).paid_earlier


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (NoReply(sent=True, cause="reset"), "unavailable"),
        (Reply(status=500, body=b'{"tokens": []}'), "unavailable"),
        (Reply(status=200, body=b"{}"), "unavailable"),
        (Reply(status=404, body=b""), "wrong_endpoint"),
    ],
)
def test_nothing_is_sent_while_the_list_cannot_be_read(answer, reason):
    hub = VirtualClient(driver := Driver(lists_tokens=True))
    driver.intercept = lambda command: answer if is_look_up(command) else None
    outcome = hub.transfer(invoice())
    assert (outcome.outcome, outcome.reason, driver.service.payments) == ("failed", reason, [])
    answers = [answer] if reason == "unavailable" else []
    driver.intercept = lambda command: answers.pop() if is_look_up(command) and answers else None
    assert hub.transfer(invoice()).outcome == "succeeded"


def burn(**changes):
    return invoice(recipient=DEAD, **changes)


def burn_by_call(**changes):
    return call("transfer(address,uint256)", (DEAD, 5), contract="USDC", **changes)


@pytest.mark.parametrize("build", [burn, burn_by_call])
def test_a_stored_burn_keeps_its_permission(build):
    hub, operation = VirtualClient(Driver()), build(allow_burn=True)
    (hub.transfer if build is burn else hub.call)(operation).raise_for_outcome()
    assert hub.show(operation.task_id).operation.allow_burn


@pytest.mark.parametrize("recipient", [DEAD, USDC])
def test_an_open_send_is_recovered_whatever_its_recipient(recipient, monkeypatch):
    hub = VirtualClient(driver := Driver(lists_tokens=True))
    with monkeypatch.context() as earlier:
        earlier.setattr("keeperhub_core._values.transfer.recipient_problem", lambda *_: None)
        earlier.setattr("keeperhub_core._operations.transfer.check_recipient", lambda *_: iter(()))
        payment = invoice(recipient=recipient, token="native", amount="0.001")
        unsent = evolve(payment, task_id="unsent")
        driver.service.inject(Fault.REPLY_LOST)
        driver.service.inject(Fault.BLOCKED, times=None)
        assert hub.transfer(payment).outcome == "unknown"
    driver.service.clear_faults()
    with pytest.raises(RefusedRecipient):
        Transfer.from_dict(payment.to_dict())
    (outcome,) = hub.resume()
    assert (outcome.outcome, outcome_from_dict(outcome.to_dict()).operation) == (
        "succeeded",
        payment,
    )
    assert hub.transfer(unsent).reason == "invalid_input"
    assert len(driver.service.payments) == 1
