"""Logs that a contract writes although the call had no effect are not proof of the call."""

import pytest

from keeperhub_core._values.contracts.parameters import keccak
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.node import give_node, log
from tests.keeperhub_core.lifecycle.scenario import Scenario
from tests.support import PAYEE
from tests.vault import USDC, VAULT, add_vault, call

SPONSOR, RELAY, FEE_COLLECTOR = ("0x" + byte * 20 for byte in ("91", "92", "93"))


@pytest.fixture
def scenario():
    scenario = Scenario()
    add_vault(scenario.service)
    return scenario


def event(contract, signature, data="0x"):
    return {"address": contract, "topics": ["0x" + keccak(signature).hex()], "data": data}


@pytest.mark.parametrize(
    ("logged", "expected"),
    [
        (log(SPONSOR, PAYEE), "succeeded"),
        (event(USDC, "Transfer(address,address,uint256)", f"0x{PAYEE[2:]:0>64}"), "succeeded"),
        (event(USDC, "Failure(uint256,uint256,uint256)"), "unknown"),
        (log(SPONSOR, FEE_COLLECTOR), "unknown"),
        (log(SPONSOR, PAYEE, token=VAULT), "unknown"),
    ],
    ids=["indexed", "not-indexed", "failure", "fee", "other-token"],
)
def test_a_token_must_log_the_recipient(scenario, logged, expected):
    work = call("transfer(address,uint256)", [PAYEE, 5], contract=USDC)
    node = give_node(scenario)
    node.input, node.logs = "0x" + work.calldata.hex(), [logged]
    assert scenario.hub().call(work).outcome == expected


@pytest.mark.parametrize(
    "failure", ["ExecutionFailure(bytes32,uint256)", "ExecutionFromModuleFailure(address)"]
)
def test_a_safe_that_logs_the_failure_of_a_call_to_itself_has_not_made_it(scenario, failure):
    node = give_node(scenario)
    node.sender, node.target = SPONSOR, RELAY
    node.input = scenario.service.wallet + VAULT[2:] + call().calldata.hex()
    node.logs = [event(VAULT, "BeforeTheCall()"), event(VAULT, failure)]
    scenario.inject(Fault.SAFE_INNER_FAILURE)
    assert (scenario.hub().call(call()).outcome, scenario.service.calls) == ("unknown", [])
