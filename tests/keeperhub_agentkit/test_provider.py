"""The KeeperHub provider, through AgentKit's own ``get_actions()`` and against the sandbox."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from importlib.util import find_spec

import pytest

import keeperhub_agentkit as kit
from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import Chain, ConfigurationError, Limits
from keeperhub_core.testing import Fault
from tests.keeperhub_agentkit.support import ADA, Agent, actions_of, sends, verdict
from tests.needs import need

pytestmark = pytest.mark.slow

need(find_spec("coinbase_agentkit"), "the extra 'agentkit'")

NAMES = ["keeperhub_transfer", "keeperhub_get_execution_status"]


def agent_of(wallet_chain="base-sepolia", **options):
    actions = actions_of(kit.keeperhub_action_provider(**options), wallet_chain=wallet_chain)
    return Agent(*(action.invoke for action in actions))


def wallet_on(**fields):
    from coinbase_agentkit.network import Network

    wallet = kit.KeylessWalletProvider(chain=1)
    wallet.get_network = lambda: Network(**{"protocol_family": "evm"} | fields)
    return wallet


def test_a_payment_is_reported_with_its_proof_and_silently(sandbox, settings, capfd):
    answer = agent_of(**settings).pay()
    (payment,) = sandbox.payments
    assert (payment.chain_id, payment.recipient, payment.amount) == (84532, ADA, Decimal("1.5"))
    (receipt,) = answer.pop("receipts")
    assert receipt.pop("block_number") > 0
    assert receipt.pop("gas_used") > 0
    assert receipt == {"hash": payment.hash, "status": "success", "source": "keeperhub"}
    age = datetime.now(UTC) - datetime.fromisoformat(answer.pop("paid_at"))
    assert abs(age.total_seconds()) < 100
    assert answer == {
        "outcome": "succeeded",
        "conclusion": "Paid. The task is done: do not pay it again.",
        "reason": None,
        "message": answer["message"],
        "task_id": "invoice-42",
        "execution_id": payment.execution_id,
        "transfer": {
            "chain": "base-sepolia",
            "recipient_address": "0xadADADadAdADAdadADADADadadADAdAdadaDAdAD",
            "amount": "1.5",
            "token": "USDC",
        },
        "paid_earlier": False,
        "vouched_by": "keeperhub",
        "received": None,
        "transaction_hash": payment.hash,
        "explorer_link": f"https://sepolia.basescan.org/tx/{payment.hash}",
        "retry_at": None,
        "related_task_id": None,
        "existing_task": None,
        "untrusted_detail": None,
    }
    assert capfd.readouterr() == ("", "")


def test_the_schemas_are_flat_closed_and_without_a_default_token(settings):
    transfer, status = actions_of(kit.keeperhub_action_provider(**settings))
    assert [transfer.name, status.name] == NAMES
    schema = transfer.args_schema.model_json_schema()
    assert schema["required"] == ["recipient_address", "amount", "token", "task_id"]
    fields = schema["properties"]
    assert list(fields) == [*schema["required"], "payee", "memo"]
    assert [fields[name]["type"] for name in schema["required"]] == ["string"] * 4
    for label in ("payee", "memo"):
        assert [each["type"] for each in fields[label]["anyOf"]] == ["string", "null"]
    assert schema["additionalProperties"] is False
    assert list(status.args_schema.model_json_schema()["properties"]) == ["execution_id", "task_id"]
    for lesson in ("KeeperHub wallet", "base-sepolia", "repeat the call unchanged"):
        assert lesson in transfer.description
    for lesson in ("period", "A retry never changes it"):
        assert lesson in fields["task_id"]["description"]


def test_a_star_import_gives_the_provider():
    names = {}
    exec("from keeperhub_agentkit import *", names)
    assert names["keeperhub_action_provider"] is kit.keeperhub_action_provider
    assert names["KeylessWalletProvider"] is kit.KeylessWalletProvider


def test_the_settings_come_from_the_environment(sandbox, monkeypatch):
    monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
    monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
    assert agent_of().pay()["outcome"] == "succeeded"


def test_a_lost_reply_and_a_restarted_agent_pay_once(sandbox, settings):
    sandbox.inject(Fault.REPLY_LOST)
    first = agent_of(**settings).pay()
    again = agent_of(**settings).pay(amount="1.50")
    assert (first["outcome"], again["outcome"]) == ("succeeded", "succeeded")
    assert again["paid_earlier"] is True
    day = first["paid_at"][:10]
    assert f"paid earlier on {day}, and nothing new was sent" in again["conclusion"]
    assert len(sandbox.payments) == 1


def test_one_client_serves_every_get_actions(sandbox, settings):
    provider = kit.keeperhub_action_provider(**settings | {"journal": ":memory:"})
    first, second = (Agent(*(each.invoke for each in actions_of(provider))) for _ in range(2))
    first.pay()
    assert second.status()["outcome"] == "succeeded"


@pytest.mark.anyio
async def test_the_actions_work_on_a_running_loop(sandbox, settings):
    agent = agent_of(**settings)
    assert (agent.pay()["outcome"], agent.status()["outcome"]) == ("succeeded", "succeeded")


@pytest.mark.parametrize("host_gives", ["nothing", "limits", "client", "client with limits"])
def test_an_invented_task_id_is_refused(sandbox, settings, host_gives):
    limits = Limits(max_per_transfer={"USDC": 5}) if "limits" in host_gives else None
    with KeeperHub(**settings, limits=limits) as hub:
        options = {"client": hub} if "client" in host_gives else settings | {"limits": limits}
        agent = agent_of(**options)
        agent.pay()
        answer = agent.pay(task_id="invoice-42-retry")
    assert verdict(answer) == ("refused", "duplicate")
    assert answer["related_task_id"] == "invoice-42"
    assert "it is held, and a person will decide" in answer["conclusion"]
    assert "No money moved" not in answer["conclusion"]
    assert sends(sandbox) == 1


def test_an_invented_task_id_is_refused_while_the_first_is_unresolved(sandbox, settings):
    sandbox.inject(Fault.FAILED_BUT_LANDED)
    agent = agent_of(**settings, duplicate_window=0)
    assert agent.pay()["outcome"] == "unknown"
    assert verdict(agent.pay(task_id="second-try")) == ("refused", "duplicate")
    assert len(sandbox.payments) == 1


def test_parallel_calls_under_several_task_ids_pay_once(sandbox, settings):
    agent = agent_of(**settings)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda task_id: agent.pay(task_id=task_id), "abcd"))
    assert sorted(each["outcome"] for each in answers) == ["refused"] * 3 + ["succeeded"]
    assert len(sandbox.payments) == 1


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        (Limits(chains=["base-mainnet"]), "not_allowed"),
        (Limits(tokens=["native"]), "not_allowed"),
        (Limits(recipients=["0x" + "b0" * 20]), "not_allowed"),
        (Limits(max_per_transfer={"USDC": 1}), "not_allowed"),
        (Limits(approve=lambda transfer, simulation: False), "not_approved"),
    ],
)
def test_a_limit_refuses(sandbox, settings, limits, reason):
    answer = agent_of(**settings, limits=limits).pay()
    assert verdict(answer) == ("refused", reason)
    assert "Do not retry as is, split the amount" in answer["conclusion"]
    assert sends(sandbox) == 0


def test_a_spent_budget_refuses_new_work_but_still_answers_for_old(sandbox, settings):
    agent = agent_of(**settings, limits=Limits(daily_budget={"USDC": 2}))
    agent.pay()
    assert verdict(agent.pay(task_id="tip", amount="1")) == ("refused", "over_budget")
    assert agent.pay()["paid_earlier"] is True
    assert len(sandbox.payments) == 1


def test_the_clients_limits_and_the_providers_both_hold(sandbox, settings):
    asked = []

    def approve(transfer, simulation):
        asked.append((transfer.amount, simulation.wallet))
        return True

    with KeeperHub(**settings, limits=Limits(max_per_transfer={"USDC": 2})) as hub:
        agent = agent_of(client=hub, limits=Limits(approve=approve))
        assert verdict(agent.pay(amount="3")) == ("refused", "not_allowed")
        assert agent.pay()["outcome"] == "succeeded"
    assert asked == [(Decimal("1.5"), sandbox.wallet)]


def test_the_chain_is_the_wallets_unless_pinned(sandbox, settings):
    agent_of("ethereum-sepolia", **settings).pay(task_id="follows")
    agent_of("ethereum-sepolia", chain="base-sepolia", **settings).pay(task_id="pinned")
    assert [payment.chain_id for payment in sandbox.payments] == [11155111, 84532]


def test_a_wallet_without_a_chain_id_is_known_by_its_networks_name(settings):
    mainnet = wallet_on(network_id="base-mainnet")
    with pytest.raises(ConfigurationError, match="daily_budget"):
        actions_of(kit.keeperhub_action_provider(**settings), wallet=mainnet)
    provider = kit.keeperhub_action_provider(limits=Limits(daily_budget={"USDC": 1}), **settings)
    transfer, _ = actions_of(provider, wallet=mainnet)
    assert "on base-mainnet" in transfer.description


@pytest.mark.parametrize(
    "network",
    [
        {"chain_id": "31337", "network_id": "base-mainnet"},
        {"protocol_family": "svm", "network_id": "solana-devnet"},
        {"protocol_family": "svm", "chain_id": "1"},
        {},
    ],
)
def test_a_chain_that_keeperhub_lacks_gives_no_actions_unless_one_is_pinned(settings, network):
    wallet, provider = wallet_on(**network), kit.keeperhub_action_provider(**settings)
    assert provider.supports_network(wallet.get_network()) is False
    assert provider.get_actions(wallet) == []
    pinned = kit.keeperhub_action_provider(chain=Chain(id=31337, name="anvil"), **settings)
    assert [action.name for action in actions_of(pinned, wallet=wallet)] == NAMES


def test_a_prefix_tells_two_providers_apart(settings):
    actions = actions_of(
        kit.keeperhub_action_provider(**settings),
        kit.keeperhub_action_provider(chain="ethereum-sepolia", prefix="eth_", **settings),
    )
    assert [action.name for action in actions] == NAMES + ["eth_" + name for name in NAMES]
    assert "eth_keeperhub_transfer" in actions[3].description


@pytest.mark.anyio
async def test_an_async_client_is_turned_away_at_once(settings):
    async with AsyncKeeperHub(**settings) as hub:
        with pytest.raises(ConfigurationError, match="give a KeeperHub"):
            kit.keeperhub_action_provider(client=hub)
