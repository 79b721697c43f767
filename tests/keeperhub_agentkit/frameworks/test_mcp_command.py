"""``keeperhub-mcp`` as users start it: over stdio and HTTP, and with wrong settings."""

import json
import os
import pty
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import httpx
import pytest
from click.testing import CliRunner

import keeperhub_cli
from keeperhub_agentkit._mcp_command import main
from keeperhub_async import JournalClient, KeeperHub
from keeperhub_async.payouts import Payout
from keeperhub_core.testing import Fault
from tests.keeperhub_agentkit.support import INVOICE, sends, verdict
from tests.keeperhub_cli import running
from tests.needs import need
from tests.paths import ROOT
from tests.support import invoice
from tests.vault import DEPOSIT, VAULT, add_vault

pytestmark = [
    pytest.mark.slow,
    pytest.mark.frameworks,
    pytest.mark.anyio,
    pytest.mark.usefixtures("mcp"),
]

MODULE = ["-m", "keeperhub_agentkit.mcp"]
TOKEN = "0123456789abcdef" * 2
LARGE = INVOICE | {"task_id": "large", "amount": "25"}
CONTRACTS = f"""
[[call]]
name = "vault_deposit"
description = "Deposits USDC."
chain = "base-sepolia"
contract = "{VAULT}"
function = "{DEPOSIT}"

[[read]]
name = "vault_total"
description = "Tells what the vault holds."
chain = "base-sepolia"
contract = "{VAULT}"
function = "total() returns (uint256)"
"""


@pytest.fixture
def environment(sandbox, tmp_path):
    """All that the server gets. As with a real client, KEEPERHUB_JOURNAL is not in it."""
    return {
        "KEEPERHUB_API_KEY": sandbox.api_key,
        "KEEPERHUB_BASE_URL": sandbox.url,
        "HOME": str(tmp_path),
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }


@pytest.fixture
def flags(settings, tmp_path):
    limits = tmp_path / "limits.toml"
    limits.write_text('ask_above = { USDC = "10" }\n')
    return ["--chain=base-sepolia", f"--limits={limits}", f"--journal={settings['journal']}"]


@pytest.fixture
def contracts(tmp_path):
    path = tmp_path / "contracts.toml"
    path.write_text(CONTRACTS)
    return path


@pytest.fixture
def stdio(mcp, environment, tmp_path):
    from mcp.client.stdio import stdio_client

    with open(tmp_path / "server.log", "w") as log:

        def connect(*flags, **options):
            command = mcp.StdioServerParameters(
                command=sys.executable, args=[*MODULE, *flags], env=environment
            )
            return mcp.Client(stdio_client(command, errlog=log), **options)

        yield connect


async def call(client, arguments, name="keeperhub_transfer"):
    return (await client.call_tool(name, arguments)).structured_content


async def cancel_once_sent(sandbox, request):
    before = sends(sandbox)
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: request)
        while sends(sandbox) == before:
            await anyio.sleep(0.01)
        group.cancel_scope.cancel()


async def test_a_person_approves_with_the_command_that_the_server_prints(
    stdio, flags, sandbox, tmp_path
):
    def keeperhub(*words):
        command = [sys.executable, "-m", "keeperhub_async", *words, "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    async with stdio(*flags) as client:
        held = await call(client, LARGE)
        assert verdict(held) == ("refused", "awaiting_approval")
        log = (tmp_path / "server.log").read_text()
        (printed,) = re.findall(r"'large' is waiting .* run: keeperhub approvals (.*)", log)
        journal_flags = shlex.split(printed)
        (request,) = keeperhub("approvals", *journal_flags)["requests"]
        assert request["fingerprint"] not in json.dumps(held)
        keeperhub("approve", "large", "--fingerprint", request["fingerprint"], *journal_flags)
        assert (await call(client, LARGE))["outcome"] == "succeeded"
    assert len(sandbox.payments) == 1
    assert sandbox.api_key not in log


async def test_a_server_that_is_killed_during_a_send_recovers_after_a_restart(
    stdio, flags, sandbox, tmp_path
):
    sandbox.inject(Fault.HANG)
    # When it disconnects, the client gives the server two seconds and then kills it.
    async with stdio(*flags, mode="legacy") as client, anyio.create_task_group() as group:
        group.start_soon(call, client, INVOICE)
        while not sandbox.payments:
            await anyio.sleep(0.02)
        group.cancel_scope.cancel()

    async with stdio(*flags, mode="legacy") as client:
        (listed,) = (await call(client, {}, "keeperhub_list_payments"))["payments"]
        assert (listed["task_id"], listed["state"]) == ("invoice-42", "unresolved")
        assert (await call(client, INVOICE | {"task_id": "again"}))["reason"] == "duplicate"
        assert (await call(client, INVOICE))["outcome"] == "succeeded"
    assert len(sandbox.payments) == 1
    assert "1 unresolved task" in (tmp_path / "server.log").read_text()


async def test_declared_contract_tools_are_served_within_the_limits(
    stdio, flags, contracts, sandbox, tmp_path
):
    add_vault(sandbox)
    allowed = f'[[calls]]\ncontract = "{VAULT}"\nfunction = "{DEPOSIT}"\n'
    (tmp_path / "limits.toml").write_text(allowed)
    deposit = {"assets": "250", "task_id": "deposit-1"}
    sandbox.inject(Fault.REPLY_LOST)
    async with stdio(*flags, f"--contracts={contracts}") as client:
        await client.list_tools()  # From here on, the client checks each result against its schema.
        assert (await call(client, deposit, "vault_deposit"))["outcome"] == "succeeded"
        assert (await call(client, deposit, "vault_deposit"))["paid_earlier"] is True
        assert (await call(client, {}, "vault_deposit"))["reason"] == "invalid_input"
        assert (await call(client, {}, "vault_total"))["result"] == "250"
    assert len(sandbox.calls) == 1


@pytest.mark.usefixtures("loops")
async def test_the_openai_agents_client_cancels_a_call_and_repeats_it(environment, flags, sandbox):
    from agents.mcp import MCPServerStdio

    sandbox.inject(Fault.UNCONFIRMED)
    command = {"command": sys.executable, "args": [*MODULE, *flags], "env": environment}
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
        await cancel_once_sent(sandbox, server.call_tool("keeperhub_transfer", INVOICE))
        sandbox.advance(120)
        result = await server.call_tool("keeperhub_transfer", INVOICE)
    assert result.structured_content["outcome"] == "succeeded"
    assert sends(sandbox) == 1


async def test_a_read_only_server_needs_no_limits_and_cannot_pay(
    stdio, mcp, flags, contracts, sandbox
):
    options = ["--chain=base-mainnet", "--read-only", f"--contracts={contracts}", flags[-1]]
    async with stdio(*options) as client:
        tools = (await client.list_tools()).tools
        assert [each.annotations.read_only_hint for each in tools] == [True] * 6
        assert (await call(client, INVOICE, "keeperhub_preview_transfer"))["passed"] is True
        with pytest.raises(mcp.MCPError, match="no tool"):
            await call(client, INVOICE)
    assert sends(sandbox) == 0


def test_a_server_that_is_started_in_a_terminal_says_so_and_stops_at_ctrl_c(environment, flags):
    keyboard, terminal = pty.openpty()
    options = {"env": environment, "stdin": terminal, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *MODULE, *flags], **options) as server, open(keyboard):
        os.close(terminal)
        assert any("Press Ctrl-C" in line for line in server.stderr)
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == -signal.SIGINT


async def test_the_typescript_client_pays_and_approves_in_the_sandbox(environment, flags):
    check = ["node", "-e", "require('@modelcontextprotocol/sdk/types.js')"]
    found = shutil.which("node") and subprocess.run(check, capture_output=True).returncode == 0
    need(found, "Node, with @modelcontextprotocol/sdk on NODE_PATH")
    del environment["KEEPERHUB_API_KEY"]
    calls = [
        ("keeperhub_transfer", LARGE),
        ("keeperhub_transfer", LARGE),
        ("keeperhub_transfer", LARGE | {"amount": 2.5}),
        ("keeperhub_get_balances", {}),
        ("keeperhub_get_budget", {"stray": 1}),
    ]
    args = [*MODULE, "--sandbox", "--elicit", flags[1]]
    plan = {"command": sys.executable, "args": args, "env": environment, "calls": calls}
    script = Path(__file__).with_name("typescript_client.cjs")
    done = subprocess.run(["node", script, json.dumps(plan)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    paid, repeated, wrong, balances, error = report["results"]
    assert (report["questions"], paid["outcome"], repeated["paid_earlier"]) == (
        1,
        "succeeded",
        True,
    )
    assert (wrong["reason"], error["outcome"]) == ("invalid_input", "error")
    assert {each["asset"]: each["amount"] for each in balances["balances"]}["USDC"] == "975"


@pytest.fixture
def http_url(environment, flags):
    options = ["--http", "--port=0", "--elicit", "--allow-origin=https://app.example"]
    with subprocess.Popen(
        [sys.executable, *MODULE, *flags, *options],
        env=environment | {"KEEPERHUB_MCP_TOKEN": TOKEN},
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            yield next(line.split()[-1] for line in server.stderr if "Listening on" in line)
        finally:
            server.terminate()


async def test_http_checks_the_token_host_and_origin_and_then_pays(mcp, http_url, sandbox):
    from mcp.client.oauth import BearerAuth

    assert http_url.startswith("http://127.0.0.1:")
    client_info = {"name": "test", "version": "1"}
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client_info}
    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    token = {"Authorization": f"Bearer {TOKEN}"}
    modern = {"MCP-Protocol-Version": "2026-07-28"}
    for headers, status in [
        ({}, 401),
        (modern, 401),
        ({"Authorization": f"Bearer {TOKEN[::-1]}"}, 401),
        (token | {"Host": "other.example"}, 421),
        (token | modern | {"Host": "other.example"}, 421),
        (token | {"Origin": "http://localhost:3000"}, 403),
        (token | modern | {"Origin": "http://localhost:3000"}, 403),
        (token | {"Origin": "https://app.example"}, 200),
    ]:
        accept = {"Accept": "application/json, text/event-stream"}
        assert httpx.post(http_url, json=initialize, headers=accept | headers).status_code == status

    async def approve(context, question):
        return mcp.types.ElicitResult(action="accept", content={"approve": True})

    for mode, amount in [("auto", "25"), ("legacy", "26")]:
        async with mcp.Client(
            http_url, mode=mode, auth=BearerAuth(TOKEN), elicitation_callback=approve
        ) as client:
            answer = await call(client, INVOICE | {"task_id": mode, "amount": amount})
        assert answer["outcome"] == "succeeded"
    assert [payment.amount for payment in sandbox.payments] == [25, 26]


async def test_a_payment_finishes_after_its_http_client_has_gone(mcp, http_url, sandbox, settings):
    from mcp.client.oauth import BearerAuth

    for mode, amount in [("auto", "1"), ("legacy", "2")]:
        sandbox.inject(Fault.UNCONFIRMED)
        async with mcp.Client(http_url, mode=mode, auth=BearerAuth(TOKEN)) as client:
            request = call(client, INVOICE | {"task_id": mode, "amount": amount})
            await cancel_once_sent(sandbox, request)
        sandbox.advance(120)
        with JournalClient(settings["journal"], sandbox.url) as journal, anyio.fail_after(30):
            while journal.show(mode).state != "paid":  # Only the server can record this.
                await anyio.sleep(0.02)
    assert sends(sandbox) == 2


@pytest.fixture
def refusal(monkeypatch, environment, tmp_path):
    monkeypatch.delenv("KEEPERHUB_JOURNAL")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.chdir(tmp_path)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    def refusal(*flags, **variables):
        result = CliRunner().invoke(main, flags, env=variables)
        assert (result.exit_code, result.stdout) == (2, ""), result.exception
        return result.stderr

    return refusal


@pytest.mark.parametrize(
    "limits",
    [
        None,
        'chains = ["base-mainnet"]',
        'ask_above = { USDC = "10" }',
        'tokens = ["USDC", "native"]\ndaily_budget = { USDC = "1" }',
    ],
)
def test_a_mainnet_needs_a_limit_on_the_total(refusal, flags, limits):
    Path("mainnet.toml").write_text(limits or "")
    given = [] if limits is None else ["--limits=mainnet.toml"]
    assert "need limits" in refusal("--chain=8453", flags[-1], *given)


def test_a_contract_tool_on_a_mainnet_needs_limits_whatever_the_chain_flag_says(
    refusal, flags, contracts
):
    contracts.write_text(CONTRACTS.replace("base-sepolia", "base-mainnet"))
    message = refusal("--chain=base-sepolia", flags[-1], f"--contracts={contracts}")
    assert "Payments on base-mainnet spend real money" in message


def test_the_command_line_and_a_second_server_learn_of_the_servers_journal(
    refusal, flags, settings, sandbox, tmp_path
):
    # The port is the last thing to be checked, so a server that fails on it has passed the rest.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        http = ["--http", f"--port={taken.getsockname()[1]}"]

        def start(*more):
            return refusal(*flags, *http, *more, KEEPERHUB_MCP_TOKEN=TOKEN)

        other, noted = f"--journal={tmp_path / 'other.db'}", f"payments in {settings['journal']}"
        assert "Cannot listen" in start()
        assert noted in start(other)
        assert "Cannot listen" in start(other, "--separate-journal")
        assert "Cannot listen" in start()
    assert noted in running.run(keeperhub_cli.main, running.PAY, "--json").json["error"]["message"]
    assert sends(sandbox) == 0


@pytest.mark.parametrize("journal", [None, "journal.db", "sqlite:///journal.db", ":memory:"])
def test_the_journal_must_not_depend_on_how_the_server_is_started(refusal, journal):
    given = [] if journal is None else [f"--journal={journal}"]
    assert "absolute path" in refusal("--chain=base-sepolia", *given)
    assert "absolute path" in refusal("--chain=base-sepolia", KEEPERHUB_JOURNAL=journal)


def test_another_journal_than_the_command_lines_needs_a_flag(refusal, flags):
    with KeeperHub() as hub:
        hub.transfer(invoice())
        usual = hub.journal.name
    assert f"has tasks in {usual}" in refusal(*flags)
    # A short token is the next thing to be refused, once the journal is accepted.
    for accepted in (["--separate-journal"], [f"--journal={usual}"]):
        assert "16 letters" in refusal(
            *flags, *accepted, "--http", "--port=0", KEEPERHUB_MCP_TOKEN="x"
        )


def test_other_wrong_settings_are_named(refusal, flags, settings):
    Path("typo.toml").write_text('daily_bugdet = { USDC = "1" }')
    assert "daily_bugdet" in refusal(flags[0], flags[-1], "--limits=typo.toml")
    assert "missing.toml" in refusal(flags[0], flags[-1], "--limits=missing.toml")
    assert "missing.toml" in refusal(*flags, "--contracts=missing.toml")
    assert "deadline" in refusal(*flags, "--deadline=0")
    assert "--chain" in refusal(flags[-1])
    assert "base-sepolia" in refusal(*flags, "--chain=base-test")
    assert "KEEPERHUB_API_KEY" in refusal(*flags, KEEPERHUB_API_KEY=None)
    assert "KEEPERHUB_MCP_TOKEN" in refusal(*flags, "--http")
    assert "--base-url" in refusal("--sandbox", f"--base-url={settings['base_url']}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--port={taken.getsockname()[1]}"
        assert "Cannot listen" in refusal(*flags, "--http", port, KEEPERHUB_MCP_TOKEN=TOKEN)
    Path("damaged.db").write_text("not a database " * 100)
    assert "damaged.db" in refusal(*flags, f"--journal={Path('damaged.db').absolute()}")


def test_the_guide_names_every_option_and_its_configurations_use_real_ones():
    guide = (ROOT / "docs/guides/mcp.md").read_text("utf-8")
    assert [each.opts for each in main.params if f"`{each.opts[0]}" not in guide] == []
    for block in re.findall(r"```json\n(.*?)```", guide, re.S):
        (servers,) = json.loads(block).values()
        main.make_context("keeperhub-mcp", servers["keeperhub"].get("args", []))


@pytest.mark.parametrize("option", ["--limits", "--contracts"])
def test_a_second_file_does_not_silently_replace_the_first(refusal, flags, option):
    message = refusal(flags[0], flags[-1], f"{option}=a.toml", f"{option}=b.toml")
    assert f"'{option}': give it once" in message


async def test_a_payout_file_is_served_as_payables(stdio, flags, sandbox, tmp_path):
    file = tmp_path / "march.csv"
    file.write_text(f"reference,address,amount\nA-1,0x{'ad' * 20},2\nA-2,0x{'b0' * 20},3\n")
    payout = [f"--payables={file}", "--batch=march", "--token=USDC"]
    for paid_earlier in (False, True):
        async with stdio(*flags, *payout) as client:
            names = {each.name for each in (await client.list_tools()).tools}
            assert not names & {"keeperhub_transfer", "keeperhub_preview_transfer"}
            first, _ = (await call(client, {}, "keeperhub_list_payables"))["payables"]
            answer = await call(client, {"id": first["id"]}, "keeperhub_pay")
            assert answer["paid_earlier"] is paid_earlier
    # The command for payouts knows the row that the model paid.
    with KeeperHub(
        api_key=sandbox.api_key, base_url=sandbox.url, journal=flags[-1].partition("=")[2]
    ) as hub:
        Payout.prepare(hub, file.read_bytes(), batch="march", chain=84532, token="USDC").run()
    assert [payment.amount for payment in sandbox.payments] == [2, 3]


def test_a_payout_file_that_cannot_be_served_stops_the_server(refusal, flags):
    Path("bad.csv").write_text("address,amount\n0x12,1\n")
    assert "go together" in refusal(*flags, "--payables=bad.csv")
    assert "cannot be read" in refusal(*flags, "--payables=none.csv", "--batch=b")
    assert "0x12" in refusal(*flags, "--payables=bad.csv", "--batch=b", "--token=USDC")


async def test_the_toml_that_a_refusal_shows_lets_the_tool_work(
    stdio, flags, contracts, sandbox, environment
):
    add_vault(sandbox)
    amount = 'amount = { argument = "assets", token = "USDC", max = "9" }\n\n[[read]]'
    contracts.write_text(CONTRACTS.replace("[[read]]", amount))
    options = [*flags, f"--contracts={contracts}", "--no-transfer"]
    command = [sys.executable, *MODULE, *options]
    refused = subprocess.run(command, env=environment, input="", capture_output=True, text=True)
    assert refused.returncode == 2
    with open(flags[1].partition("=")[2], "a") as limits:
        limits.write(refused.stderr.partition("\n\n")[2])
    async with stdio(*options) as client:
        tools = (await client.list_tools()).tools
        assert [each.name for each in tools if not each.annotations.read_only_hint] == [
            "vault_deposit"
        ]
        answer = await call(client, {"assets": "8", "task_id": "d"}, "vault_deposit")
    assert (answer["outcome"], sandbox.calls[-1].args) == ("succeeded", (8_000_000,))
