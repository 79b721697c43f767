"""The SDK pays with none of its extras, although the tests' own environment has them all."""

import os
import subprocess
import sys

from keeperhub_async import KeeperHub, MemoryJournal
from keeperhub_async.testing import Sandbox
from keeperhub_core import ContractCall

EXTRAS = """apprise coinbase_agentkit eth_abi jinja2 opentelemetry psycopg pydantic standardwebhooks
    starlette temporalio uvicorn""".split()  # noqa: SIM905
TOKEN, PAYEE = "0x" + "a1" * 20, "0x" + "c4" * 20

PROGRAM = f"""
import sys
sys.modules.update(dict.fromkeys({EXTRAS}))

import keeperhub_agentkit, keeperhub_cli, keeperhub_pytest
from keeperhub_async import *
from keeperhub_core import Limits, Transfer

with KeeperHub(journal=":memory:", limits=Limits(daily_budget={{"{TOKEN}": 100}})) as hub:
    for amount in (11, 10):
        details = dict(chain="base-sepolia", recipient="{PAYEE}", token="{TOKEN}", amount=amount)
        outcome = hub.transfer(Transfer(task_id=f"invoice-{{amount}}", **details))
        print(getattr(outcome, "reason", outcome.outcome))
"""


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
        where = {"KEEPERHUB_API_KEY": sandbox.api_key, "KEEPERHUB_BASE_URL": sandbox.url}
        words = [sys.executable, "-c", PROGRAM]
        run = subprocess.run(words, env=os.environ | where, capture_output=True, text=True)
    assert run.stdout.split() == ["over_budget", "succeeded"], run.stderr
