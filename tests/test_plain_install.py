"""The SDK pays with none of its extras, although the tests' own environment has them all."""

import os
import subprocess
import sys

import pytest

from keeperhub_async import JournalClient, KeeperHub, MemoryJournal
from keeperhub_async.testing import Sandbox
from keeperhub_core import ContractCall, Limits

EXTRAS = """apprise coinbase_agentkit eth_abi jinja2 opentelemetry psycopg pydantic standardwebhooks
    starlette temporalio uvicorn""".split()  # noqa: SIM905
TOKEN, PAYEE = "0x" + "a1" * 20, "0x" + "c4" * 20

PRELUDE = f"""
import sys
sys.modules.update(dict.fromkeys({EXTRAS}))

import keeperhub_agentkit, keeperhub_cli, keeperhub_pytest
from keeperhub_async import *
from keeperhub_core import Limits, Transfer
"""

PAY = f"""
with KeeperHub(journal=":memory:", limits=Limits(daily_budget={{"{TOKEN}": 100}})) as hub:
    for amount in (11, 10):
        details = dict(chain="base-sepolia", recipient="{PAYEE}", token="{TOKEN}", amount=amount)
        outcome = hub.transfer(Transfer(task_id=f"invoice-{{amount}}", **details))
        print(getattr(outcome, "reason", outcome.outcome))
"""


def run_without_extras(program, sandbox):
    where = {"KEEPERHUB_API_KEY": sandbox.api_key, "KEEPERHUB_BASE_URL": sandbox.url}
    words = [sys.executable, "-c", PRELUDE + program]
    return subprocess.check_output(words, env=os.environ | where, text=True)


def test_it_pays_and_counts_another_programs_contract_call_against_a_budget():
    # Counting the call reads its token's decimals, which is a contract read.
    call = ContractCall(
        task_id="other work",
        chain="base-sepolia",
        contract=TOKEN,
        function="transfer(address,uint256)",
        args=[PAYEE, 90 * 10**8],
    )
    with Sandbox(poll_interval=0.01) as sandbox:
        sandbox.add_token("base-sepolia", TOKEN, decimals=8, listed=False)
        with KeeperHub(
            api_key=sandbox.api_key, base_url=sandbox.url, journal=MemoryJournal()
        ) as hub:
            hub.call(call).raise_for_outcome()
        assert run_without_extras(PAY, sandbox).split() == ["over_budget", "succeeded"]


@pytest.mark.slow
@pytest.mark.parametrize(("has_limits", "status"), [(False, "passed"), (True, "could not run")])
def test_the_self_test_needs_no_extra_but_to_check_its_call_against_limits(has_limits, status):
    with Sandbox(poll_interval=0.01) as sandbox:
        if has_limits:
            with JournalClient(base_url=sandbox.url) as journal:
                journal.set_limits(Limits(daily_budget={"USDC": 1}), by="finance")
        program = 'keeperhub_cli.main("selftest --chain base-sepolia --yes".split())'
        printed = " ".join(run_without_extras(program, sandbox).split())
    assert f"{status} A contract call can be simulated" in printed
    assert "All 5 checks that protect money passed." in printed
