"""This SDK on a SQLite journal. Transfers go through an action of a real AgentKit."""

import json
from contextlib import contextmanager

from coinbase_agentkit import AgentKit, AgentKitConfig

from keeperhub_agentkit import KeylessWalletProvider, keeperhub_action_provider
from keeperhub_async import KeeperHub
from keeperhub_core import ContractCall, Policy

from .job import BACKOFF, CHAIN_ID, DEADLINE, MAX_BACKOFF, REQUEST_TIMEOUT, USDC, Verdict

_POLICY = Policy(
    deadline=DEADLINE, request_timeout=REQUEST_TIMEOUT, backoff=BACKOFF, max_backoff=MAX_BACKOFF
)
_VERDICTS = {"succeeded": Verdict.PAID, "failed": Verdict.UNPAID, "unknown": Verdict.UNKNOWN}


@contextmanager
def sdk(job):
    arguments = {
        "task_id": job.task_id,
        "recipient_address": job.recipient,
        "amount": job.amount,
        "token": "USDC",
    }
    with _connect(job) as hub:
        config = AgentKitConfig(
            wallet_provider=KeylessWalletProvider(chain=CHAIN_ID),
            action_providers=[keeperhub_action_provider(client=hub)],
        )
        actions = {action.name: action for action in AgentKit(config).get_actions()}
        yield lambda: _verdict(json.loads(actions["keeperhub_transfer"].invoke(arguments)))


@contextmanager
def sdk_call(job):
    call = ContractCall(
        task_id=job.task_id,
        chain=CHAIN_ID,
        contract=USDC,
        function="transfer(address,uint256)",
        args=[job.recipient, job.units],
    )
    with _connect(job) as hub:
        yield lambda: _VERDICTS[hub.call(call).outcome]


def _connect(job):
    return KeeperHub(
        api_key=job.api_key,
        base_url=job.base_url,
        journal=job.journal,
        policy=_POLICY,
        rpc_urls={CHAIN_ID: job.node_url} if job.node_url else None,
    )


def _verdict(answer):
    # The tool turns its own errors into answers, which must not be counted as Unknown.
    if answer["outcome"] not in _VERDICTS or answer.get("reason") == "unexpected_error":
        raise RuntimeError(f"the action could not do its work: {answer}")
    return _VERDICTS[answer["outcome"]]
