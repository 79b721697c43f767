import contextlib
import os
import sqlite3

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault
from keeperhub_cli._invocation import Invocation
from keeperhub_cli._terminal import Terminal
from keeperhub_core import JournalError
from tests.keeperhub_cli.running import PAY, leave_unanswered
from tests.support import sends

pytestmark = pytest.mark.slow


def test_list_and_show_need_no_key(cli, sandbox, monkeypatch):
    cli(PAY.replace("inv-1", "inv-0"))
    leave_unanswered(cli, sandbox)
    monkeypatch.delenv("KEEPERHUB_API_KEY")
    rows = [line.split() for line in cli("list").out.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [("paid", "inv-0"), ("unresolved", "inv-1")]
    assert [task["task_id"] for task in cli("list --state paid --json").json["tasks"]] == ["inv-0"]
    assert "keeperhub status --task-id inv-1" in cli("show inv-1").out
    assert cli("show inv-0 --json").json["history"][-1]["kind"] == "paid"
    assert cli("show inv-2").code == 2
    assert "namespace 'other'" in cli("list --namespace other").out


def test_reconcile_never_sends_and_resume_only_once_confirmed(cli, sandbox):
    leave_unanswered(cli, sandbox, fault=Fault.REQUEST_LOST)
    before = len(sends(sandbox))
    reconciled = cli("reconcile --json")
    (command,) = reconciled.json["outcomes"][0]["next_commands"]
    unasked, declined = cli(command), cli(command, typed="n\n")
    assert (reconciled.code, unasked.code, declined.code) == (3, 2, 2)
    assert "--yes" in unasked.err
    assert "inv-1" in declined.out
    assert len(sends(sandbox)) == before
    assert cli("resume", typed="y\n").code == 0
    assert len(sandbox.payments) == 1
    assert cli("reconcile --json").json == {"outcome": "succeeded", "outcomes": []}


def test_an_error_while_resuming_is_unknown(cli, sandbox, monkeypatch):
    def fail(*_):
        raise JournalError("The disk is full.")

    leave_unanswered(cli, sandbox)
    monkeypatch.setattr(KeeperHub, "resume", fail)
    result = cli("resume --yes --json")
    assert result.code == 3
    assert result.json["next_commands"] == ["keeperhub resume"]


def test_a_person_attaches_a_candidate_that_an_equal_task_could_claim(cli, sandbox):
    leave_unanswered(cli, sandbox, PAY.replace("inv-1", "other-2"), fault=Fault.REQUEST_LOST)
    cli("resolve other-2 --declare paid --note guessed")
    leave_unanswered(cli, sandbox)
    sandbox.advance(2 * 86_400)
    attach, paid, unpaid = cli("status --task-id inv-1 --json").json["next_commands"]
    assert f"--execution-id {sandbox.payments[0].execution_id}" in attach
    assert ("--declare paid" in paid, "--declare unpaid" in unpaid) == (True, True)
    assert cli(attach).code == 2  # A script cannot stumble into a decision: it has no note.
    assert cli(attach, typed="seen in the explorer\n").code == 0
    assert "seen in the explorer" in cli("show inv-1").out


def test_no_command_attaches_a_candidate_whose_details_are_unknown(cli, sandbox):
    sandbox.inject(Fault.CRASH_BEFORE_BROADCAST)
    leave_unanswered(cli, sandbox)
    sandbox.advance(2 * 86_400)
    result = cli("status --task-id inv-1")
    assert ("details unknown" in result.out, "--execution-id" in result.out) == (True, False)


def run_out_of_gas(cli, sandbox):
    for number, fault in enumerate([Fault.GAS_SHORTFALL, Fault.GAS_SHORTFALL, Fault.NO_RECEIPTS]):
        sandbox.inject(fault)
        assert cli(PAY.replace("inv-1", f"inv-{number}").replace("1.5", f"{number}.5")).code == 3


def test_one_command_decides_the_tasks_that_have_one_cause(cli, sandbox):
    run_out_of_gas(cli, sandbox)
    line = "resolve --reason insufficient_gas --declare unpaid --skip-wait --note empty --json"
    unconfirmed = cli(line)
    assert [task["task_id"] for task in unconfirmed.json["tasks"]] == ["inv-0", "inv-1"]
    assert (unconfirmed.code, len(cli("list --state unresolved --json").json["tasks"])) == (2, 3)
    decided = cli(line, "--yes")
    assert [each["reason"] for each in decided.json["outcomes"]] == ["declared_unpaid"] * 2
    assert (decided.code, cli("show inv-2 --json").json["state"]) == (1, "unresolved")
    assert cli(line, "--yes").json["outcomes"] == []


def test_each_of_several_tasks_is_checked_by_itself(cli, sandbox):
    run_out_of_gas(cli, sandbox)
    result = cli("resolve inv-2 inv-0 --declare unpaid --skip-wait --note empty --json")
    assert [each["task_id"] for each in result.json["refused"]] == ["inv-2"]
    assert (result.code, [each["task_id"] for each in result.json["outcomes"]]) == (3, ["inv-0"])
    assert "1 task decided, 1 refused" in cli("resolve inv-2 inv-0 --declare unpaid --note x").out
    for wrong in ("a b --execution-id x", "--declare paid", "a --reason unproven --declare paid"):
        assert cli(f"resolve {wrong} --note x").code == 2


def test_an_incident_is_rehearsed_with_the_sandboxs_node_and_clock(cli, sandbox, monkeypatch):
    monkeypatch.setenv("KEEPERHUB_RPC_URLS", f"base-sepolia={sandbox.rpc_url('base-sepolia')}")
    sandbox.inject(Fault.GAS_SHORTFALL)
    assert cli(PAY, "--json").json["next_step"] == "wait"
    assert cli("sandbox --advance 3h").code == 0
    assert cli("reconcile --json").json["outcomes"][0]["reason"] == "not_on_chain"
    assert (cli(PAY).code, len(sandbox.payments)) == (0, 1)


def test_only_a_sandbox_on_this_machine_has_its_clock_moved(cli, sandbox, monkeypatch):
    assert "90min" in cli("sandbox --advance soon").err
    assert "not a supported chain" in cli("sandbox --node nowhere").err
    monkeypatch.delenv("KEEPERHUB_BASE_URL")
    assert "no sandbox answers" in cli("sandbox --advance 1h").err


def test_unpaid_is_refused_while_the_send_is_young(cli, sandbox):
    leave_unanswered(cli, sandbox, fault=Fault.REQUEST_LOST)
    line = "resolve inv-1 --declare unpaid --note looked --json"
    assert cli(line).json["error"]["kind"] == "resolution_refused"
    sandbox.advance(3600)
    declared = cli(line)
    assert (declared.code, declared.json["reason"]) == (1, "declared_unpaid")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1:9/db",
        "postgresql://me@127.0.0.1:9/db?password=s3cret",
        "postgresql://me@127.0.0.1:9/db?pass%77ord=s3cret&sslpassword=s3cret",
    ],
)
def test_a_command_names_the_database_without_its_password(url, monkeypatch):
    pytest.importorskip("psycopg")
    given = Invocation(Terminal(json=False), "keeperhub", journal=url)
    assert "--journal postgresql://me@127.0.0.1:9/db" in given.command("list")
    assert given.omitted_secrets
    monkeypatch.setenv("KEEPERHUB_JOURNAL", url)
    inherited = Invocation(Terminal(json=False), "keeperhub")
    assert '--journal "$KEEPERHUB_JOURNAL" ' in inherited.command("payout")
    assert inherited.command("list") == "keeperhub list"


def test_an_unreadable_task_is_reported_and_the_others_are_served(cli, sandbox):
    leave_unanswered(cli, sandbox, PAY.replace("inv-1", "inv-0").replace("1.5", "2"))
    leave_unanswered(cli, sandbox)
    with contextlib.closing(sqlite3.connect(os.environ["KEEPERHUB_JOURNAL"])) as db, db:
        db.execute("UPDATE keeperhub_tasks SET document = '{' WHERE task_id = 'inv-0'")
    listed = cli("list --json")
    assert [task["task_id"] for task in listed.json["tasks"]] == ["inv-1"]
    assert [task["task_id"] for task in listed.json["unreadable"]] == ["inv-0"]
    assert (listed.code, "'inv-0' cannot be read" in listed.err) == (3, True)
    assert len(cli("reconcile --json").json["outcomes"]) == 2
    outcomes = cli("resume --yes --json").json["outcomes"]
    assert {o["task_id"]: o["outcome"] for o in outcomes} == {
        "inv-0": "unknown",
        "inv-1": "succeeded",
    }
    assert len(sandbox.payments) == 2


@pytest.mark.parametrize("name", ["KEEPERHUB_JOURNAL", "KEEPERHUB_RPC_URLS"])
def test_a_quoted_variable_is_refused_by_name(cli, sandbox, monkeypatch, name):
    monkeypatch.setenv(name, "'value'")
    result = cli(PAY)
    assert (result.code, sandbox.requests) == (2, [])
    assert name in result.err
    assert "quote" in result.err


def test_list_filters_by_batch(cli):
    for task_id in ("jan", "jan-2:1", "jan:1", "jan:2", "jane:1"):
        cli(PAY.replace("inv-1", task_id))
    listed = cli("list --batch jan --json").json["tasks"]
    assert [task["task_id"] for task in listed] == ["jan:1", "jan:2"]
    assert "No tasks of batch 'feb'" in cli("list --batch feb").out


def test_the_printed_commands_lead_a_person_through_ruling_out_a_candidate(cli, sandbox):
    coin = PAY.replace("1.5", "0.001").replace("USDC", "native")
    leave_unanswered(cli, sandbox, coin, fault=Fault.REQUEST_LOST)
    other = cli(coin.replace("inv-1", "other"), "--journal", "other.db", "--json").json
    sandbox.advance(2 * 86_400)
    *_, unpaid = cli("status --task-id inv-1 --json").json["next_commands"]
    refused = cli(unpaid, "--note", "looked", "--json")
    (rule_out,) = refused.json["next_commands"]
    assert (refused.code, refused.json["error"]["kind"]) == (2, "resolution_refused")
    assert f"--ruled-out {other['execution_id']}" in rule_out
    assert (rule_out in refused.err, "ruled_out" in refused.err) == (True, False)
    assert cli(rule_out).code == 2  # It has no note, so a script cannot follow it blindly.
    assert cli(rule_out, "--by", "ann", typed="that was the rent\n").code == 1
    assert "(By ann.)" in cli("show inv-1").out
    assert (cli(coin).code, len(sandbox.payments)) == (0, 2)


def test_the_printed_commands_lead_a_person_through_skipping_the_wait(cli, sandbox):
    sandbox.inject(Fault.GAS_SHORTFALL)
    *_, unpaid = cli(PAY, "--json").json["next_commands"]
    (skip,) = cli(unpaid, "--note", "looked", "--json").json["next_commands"]
    assert "--skip-wait" in skip
    assert cli(skip, "--note", "no transaction in the explorer").code == 1
    assert (cli(PAY).code, len(sandbox.payments)) == (0, 1)
