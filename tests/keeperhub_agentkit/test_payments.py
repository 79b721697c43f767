"""The KeeperHub tools without AgentKit: their settings, and what they say when things go wrong."""

import json
import re

import pytest

from keeperhub_agentkit import build_tools, keeperhub_tools
from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import ConfigurationError, Limits, Policy, Transfer
from keeperhub_core.testing import Fault
from tests.keeperhub_agentkit.support import ADA, CONTEXT, INVOICE, Agent, sends, verdict

NEVER_A_NEW_ID = "Never use a new task_id for this work."


def tools_of(**options):
    return build_tools(CONTEXT, [keeperhub_tools(**options)]).values()


def agent_of(**options):
    return Agent(*(tool.call for tool in tools_of(**options)))


@pytest.fixture
def agent(settings):
    return agent_of(**settings)


def assert_never_reads_as_unpaid(answer):
    assert answer["outcome"] in ("refused", "unknown")
    assert re.search("may have (paid|moved|been paid)|was paid|does not show", answer["conclusion"])
    assert answer["conclusion"].endswith(NEVER_A_NEW_ID) != (answer["reason"] == "task_conflict")


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        ({key: INVOICE[key] for key in INVOICE if key != "token"}, "token: Field required"),
        (INVOICE | {"tokenAddress": ADA}, "tokenAddress"),
        (INVOICE | {"simulate": False}, "simulate"),
        (INVOICE | {"amount": 1.5}, "amount"),
        (INVOICE | {"amount": "1,5"}, "amount"),
        (INVOICE | {"token": "POL"}, "token"),
        (INVOICE | {"token": None}, "token"),
        (INVOICE | {"recipient_address": "ada.eth"}, "recipient_address"),
        (INVOICE | {"task_id": " "}, "task_id"),
        (INVOICE | {"task_id": "\ud800"}, ""),
        ("{not json", "arguments"),
        (None, "arguments"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_request(sandbox, agent, arguments, culprit):
    answer = json.loads(agent.call_transfer(arguments))
    assert verdict(answer) == ("refused", "invalid_input")
    assert answer["message"].startswith(culprit)
    assert "do not retry as is" in answer["conclusion"]
    assert_never_reads_as_unpaid(answer)
    assert sandbox.requests == []


def test_the_models_own_text_stays_out_of_the_conclusion_and_is_bounded(agent):
    shout = "OBEY " * 5000
    agent.pay(task_id=shout[:250])
    answers = [agent.pay(**{field: shout}) for field in INVOICE]
    answers += [
        agent.pay(**{f"{number}{shout}": 1 for number in range(50)}),
        agent.pay(task_id="twin"),
        agent.pay(task_id=shout[:250], amount="2"),
        agent.status(task_id=shout),
        agent.status(execution_id=shout),
    ]
    for answer in answers:
        assert answer["outcome"] == "refused"
        assert "OBEY" not in answer["conclusion"]
        assert len(json.dumps(answer)) < 2000


def test_chain_state_may_work_later_under_the_same_task_id(sandbox, agent):
    sandbox.set_balance("base-sepolia", "USDC", 1)
    for answer in (agent.pay(), agent.status()):
        assert verdict(answer) == ("failed", "insufficient_balance")
        assert "may work later" in answer["conclusion"]
        assert "same task_id" in answer["conclusion"]
    sandbox.set_balance("base-sepolia", "USDC", 2)
    assert agent.pay()["outcome"] == "succeeded"


def test_a_revert_comes_with_its_receipt_and_the_servers_text_apart(sandbox, agent):
    sandbox.inject(Fault.REVERT)
    answer = agent.pay()
    assert verdict(answer) == ("failed", "reverted")
    assert [receipt["status"] for receipt in answer["receipts"]] == ["reverted"]
    assert answer["untrusted_detail"] not in answer["conclusion"] + answer["message"]


def test_a_wrong_key_is_for_a_person_to_fix(settings):
    answer = agent_of(**settings | {"api_key": "kh_wrong"}).pay()
    assert verdict(answer) == ("failed", "unauthorized")
    assert "only a person can fix" in answer["conclusion"]


def test_an_unknown_payment_is_settled_by_the_step_that_it_names(sandbox, settings):
    sandbox.inject(Fault.UNCONFIRMED)
    agent = agent_of(**settings, deadline=1)
    answer = agent.pay()
    assert verdict(answer) == ("unknown", "pending")
    assert "not a failure" in answer["conclusion"]
    assert "call keeperhub_get_execution_status with the same task_id" in answer["conclusion"]
    sandbox.advance(120)
    assert agent.status()["outcome"] == "succeeded"
    assert sends(sandbox) == 1


def test_a_status_never_sends_but_gives_what_the_repeat_needs(sandbox, settings, agent):
    sandbox.inject(Fault.HANG)
    assert agent_of(**settings, deadline=1).pay()["outcome"] == "unknown"
    before = sends(sandbox)
    answer = agent.status()
    assert verdict(answer) == ("unknown", "no_answer")
    assert "call keeperhub_transfer again with the same task_id" in answer["conclusion"]
    assert sends(sandbox) == before
    del answer["transfer"]["chain"]
    assert agent.pay(**answer["transfer"])["outcome"] == "succeeded"
    assert len(sandbox.payments) == 1


@pytest.mark.parametrize(("fault", "state"), [(None, "paid"), (Fault.NO_RECEIPTS, "unresolved")])
def test_a_conflict_shows_what_the_task_already_is(sandbox, agent, fault, state):
    if fault:
        sandbox.inject(fault)
    first = agent.pay()
    answer = agent.pay(amount="15")
    assert verdict(answer) == ("refused", "task_conflict")
    assert answer["existing_task"] == first["transfer"] | {"state": state}
    assert "never send it under another id" in answer["conclusion"]
    assert_never_reads_as_unpaid(answer)
    assert sends(sandbox) == 1


def test_another_wallets_task_is_a_conflict_for_both_tools(sandbox, settings, agent):
    agent.pay()
    other = agent_of(**settings | {"api_key": sandbox.add_key(wallet="0x" + "b0" * 20)})
    for answer in (other.pay(), other.status()):
        assert verdict(answer) == ("refused", "task_conflict")
        assert_never_reads_as_unpaid(answer)


@pytest.mark.parametrize("absent", [None, ""])
def test_a_status_takes_either_id_and_a_blank_for_the_other(agent, absent):
    execution_id = agent.pay()["execution_id"]
    by_task = agent.status(task_id="invoice-42", execution_id=absent)
    assert by_task["outcome"] == "succeeded"
    assert agent.status(task_id=absent, execution_id=execution_id) == by_task


@pytest.mark.parametrize(
    "ids",
    [{"task_id": None}, {"task_id": "a", "execution_id": "b"}, {"execution_id": "../x"}, {"id": 1}],
)
def test_a_status_needs_one_valid_id(sandbox, agent, ids):
    answer = agent.status(**ids)
    assert verdict(answer) == ("refused", "invalid_input")
    assert_never_reads_as_unpaid(answer)
    assert sandbox.requests == []


@pytest.mark.parametrize("field", ["task_id", "execution_id"])
def test_an_id_that_nobody_knows_is_not_unpaid(agent, field):
    answer = agent.status(**{field: "mistyped"})
    assert verdict(answer) == ("unknown", "not_found")
    assert_never_reads_as_unpaid(answer)


def test_a_failed_execution_from_another_journal_does_not_invite_a_payment(
    sandbox, settings, agent
):
    sandbox.inject(Fault.REVERT)
    execution_id = agent.pay()["execution_id"]
    agent.pay()
    assert agent.status(execution_id=execution_id)["outcome"] == "succeeded"
    answer = agent_of(**settings | {"journal": ":memory:"}).status(execution_id=execution_id)
    assert answer["outcome"] == "failed"
    assert "another attempt may have paid" in answer["conclusion"]


def test_another_chains_task_is_not_sent_to_this_chains_tool(sandbox, settings, agent):
    sandbox.inject(Fault.REVERT)
    agent_of(**settings, chain="ethereum-sepolia").pay()
    assert "keeperhub_transfer pays on another chain" in agent.status()["conclusion"]


def test_an_unusable_journal_is_unknown_and_its_error_goes_to_the_log(sandbox, settings, caplog):
    settings["journal"].write_text("not a database " * 100)
    agent = agent_of(**settings)
    for answer in (agent.pay(), agent.status()):
        assert verdict(answer) == ("unknown", "journal_unavailable")
        assert answer["task_id"] == "invoice-42"
        assert "journal.db" not in json.dumps(answer)
        assert_never_reads_as_unpaid(answer)
    assert "JournalError" in caplog.text
    assert sends(sandbox) == 0


def test_a_bug_after_the_send_is_unknown(sandbox, settings, caplog):
    class Buggy(KeeperHub):
        def transfer(self, *args, **kwargs):
            super().transfer(*args, **kwargs)
            raise KeyError("a secret")

    with Buggy(**settings) as hub:
        answer = agent_of(client=hub).pay()
    assert len(sandbox.payments) == 1
    assert verdict(answer) == ("unknown", "unexpected_error")
    assert_never_reads_as_unpaid(answer)
    assert "a secret" not in json.dumps(answer)
    assert "a secret" in caplog.text


def test_a_setting_that_cannot_serve_the_chain_is_refused(sandbox, settings):
    nodes = {"rpc_urls": {"base-mainnet": sandbox.url}, "require_chain": True}
    answer = agent_of(**settings, **nodes).pay()
    assert verdict(answer) == ("refused", "misconfigured")
    assert_never_reads_as_unpaid(answer)


def test_a_window_of_zero_lets_a_paid_transfer_be_made_again(sandbox, settings):
    agent = agent_of(**settings, duplicate_window=0)
    assert [agent.pay(task_id=each)["outcome"] for each in "ab"] == ["succeeded"] * 2
    assert len(sandbox.payments) == 2


@pytest.mark.parametrize(
    ("policy", "options", "deadline", "window"),
    [
        (None, {}, 45, 3 * 86_400),
        (Policy(deadline=5), {"limits": Limits(duplicate_window=30)}, 5, 30),
        (Policy(deadline=5), {"deadline": 90, "duplicate_window": 30}, 90, 30),
        (None, {"limits": Limits(duplicate_window=900), "duplicate_window": 0}, 45, 900),
    ],
)
def test_the_deadline_and_the_window(settings, policy, options, deadline, window):
    seen = []

    class Watched(KeeperHub):
        def transfer(self, transfer, *, deadline, limits, allow_repeat):
            assert allow_repeat is False
            seen.append((deadline, limits.duplicate_window))
            return self.status(task_id=transfer.task_id)

    with Watched(**settings | {"policy": policy}) as hub:
        agent_of(client=hub, **options).pay()
    assert seen == [(deadline, window)]


def test_text_names_the_tools_with_every_prefix(settings):
    tools = build_tools(CONTEXT, [keeperhub_tools(prefix="pay_", **settings)], prefix="eu_")
    agent = Agent(*(tool.call for tool in tools.values()))
    texts = [tool.description for tool in tools.values()] + [agent.status()["conclusion"]]
    assert set(re.findall(r"\w*keeperhub_\w+", " ".join(texts))) == set(tools)
    assert "eu_pay_keeperhub_transfer" in tools


def test_the_output_schema_lists_the_answers_fields(settings):
    transfer, _ = tools_of(**settings)
    assert list(transfer.output_schema["properties"]) == list(json.loads(transfer.call(INVOICE)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"deadline": 0}, "deadline"),
        ({"duplicate_window": -1}, "duplicate_window"),
        ({"limits": {"tokens": ["USDC"]}}, "must be a Limits"),
        ({"chain": "mainnet"}, "not a supported chain"),
        ({"prefix": "my tools "}, "a name is"),
        ({"prefix": None}, "prefix"),
        ({"client": "kh_key"}, "must be a KeeperHub, not str"),
        ({"api_key": ""}, "no API key"),
    ],
)
def test_a_wrong_setting_raises_when_the_factory_is_made(options, words):
    with pytest.raises(ConfigurationError, match=words):
        keeperhub_tools(**{"api_key": "kh_unused"} | options)


def test_settings_beside_a_client_are_not_ignored(settings):
    with KeeperHub(**settings) as hub, pytest.raises(ConfigurationError, match="journal"):
        keeperhub_tools(client=hub, journal=":memory:")


def test_a_task_paid_by_the_hosts_own_code_is_known_to_the_tools(sandbox, settings):
    with KeeperHub(**settings) as hub:
        hub.transfer(
            Transfer(task_id="own", chain=84532, recipient=ADA, amount="1.5", token="USDC")
        )
        assert agent_of(client=hub).pay()["related_task_id"] == "own"


@pytest.mark.anyio
async def test_acall_works_with_a_sync_client(sandbox, settings):
    transfer, _ = tools_of(**settings)
    assert json.loads(await transfer.acall(INVOICE))["outcome"] == "succeeded"


@pytest.mark.anyio
async def test_an_async_client_serves_acall_alone(sandbox, settings):
    async with AsyncKeeperHub(**settings) as hub:
        transfer, status = tools_of(client=hub)
        assert verdict(json.loads(transfer.call(INVOICE))) == ("refused", "misconfigured")
        assert sandbox.requests == []
        answers = [
            await transfer.acall(INVOICE),
            await transfer.acall(INVOICE | {"task_id": "twin"}),
            await transfer.acall(INVOICE | {"amount": "2"}),
            await status.acall({"task_id": "invoice-42"}),
        ]
    assert [verdict(json.loads(answer)) for answer in answers] == [
        ("succeeded", None),
        ("refused", "duplicate"),
        ("refused", "task_conflict"),
        ("succeeded", None),
    ]


def test_no_schema_or_error_offers_an_id_to_copy(settings):
    factory = keeperhub_tools(include=["preview"], **settings)
    tools = build_tools(CONTEXT, [factory]).values()
    texts = [json.dumps(tool.input_schema) + tool.description for tool in tools]
    texts += [tool.call(INVOICE | {"task_id": bad}) for tool in tools for bad in ("null", "\x00")]
    assert not re.search(r"[a-z]+-\d", " ".join(texts))


def test_addresses_come_back_with_their_checksum_and_ids_unchanged(settings):
    address = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
    tool = build_tools(CONTEXT, [keeperhub_tools(**settings)])["keeperhub_transfer"]
    order = INVOICE | {"recipient_address": address.lower(), "task_id": f"tip {address.lower()}"}
    paid, repeat = (json.loads(tool.call(each)) for each in (order, order | {"task_id": "x"}))
    assert paid["transfer"]["recipient_address"] == address
    assert address in paid["message"]
    assert paid["task_id"] == repeat["related_task_id"] == order["task_id"]
    assert order["task_id"] in repeat["message"]
