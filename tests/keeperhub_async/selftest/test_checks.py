"""Each check passes on a sound server, and fails on one that breaks its assumption."""

import json
import time
from decimal import Decimal

import pytest

from keeperhub_async import JournalClient, KeeperHub, MemoryJournal
from keeperhub_async.selftest import SelfTest, replay
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import AllowedCall, Chain, ConfigurationError, Limits
from tests.keeperhub_async.selftest import broken_servers as broken
from tests.keeperhub_async.selftest.broken_servers import editing
from tests.support import PAYEE, invoice, sends

pytestmark = pytest.mark.slow


@pytest.fixture
def sandbox(monkeypatch):
    monkeypatch.setattr("keeperhub_async.selftest._probe._POLL_SECONDS", 0.03)
    with Sandbox(poll_interval=0.01, retry_after=0.01) as sandbox:
        yield sandbox


def run(sandbox, chain="base-sepolia", **options):
    """Run the self-test, and check that its saved report replays to the same results."""
    usual = {"api_key": sandbox.api_key, "base_url": sandbox.url, "token": "native"}
    with SelfTest(chain, **usual | options) as test:
        report = test.run()
    replayed = replay(json.loads(json.dumps(report.redacted())))
    assert [each.status for each in replayed.checks] == [each.status for each in report.checks]
    return report


def with_status(report, status):
    return {check.name: check for check in report.checks if check.status == status}


@pytest.mark.parametrize(("token", "to"), [("native", None), ("USDC", PAYEE)])
def test_a_sound_server_passes_and_only_the_planned_dust_moves(sandbox, token, to):
    report = run(sandbox, token=token, to=to)
    assert (report.passed, len(with_status(report, "passed"))) == (True, 11)
    assert list(with_status(report, "could_not_run")) == ["chain"]
    assert [payment.recipient for payment in sandbox.payments] == [to or sandbox.wallet] * 3
    total = sum(payment.amount for payment in sandbox.payments)
    assert total <= Decimal("0.00002")
    assert f" {total.normalize():f} " in str(report.plan)
    assert [call.function for call in sandbox.calls] == ["balanceOf(address)"]
    assert 429 not in [request.status for request in sandbox.requests]


@pytest.mark.parametrize("payer", ["wallet", "safe"])
@pytest.mark.parametrize(("usdc", "symbol"), [(1, "USDC"), ("0.000001", "ETH")])
def test_the_dust_is_usdc_if_the_payer_has_enough(sandbox, payer, usdc, symbol):
    safe = {"wallet": sandbox.add_safe("base-sepolia")} if payer == "safe" else {}
    sandbox.set_balance("base-sepolia", "native", 1, **safe)
    sandbox.set_balance("base-sepolia", "USDC", usdc, **safe)
    report = run(sandbox, token=None)
    assert (report.passed, report.plan.symbol) == (True, symbol)
    assert "safeId" not in json.dumps(report.redacted())


def test_a_pause_stops_a_run_and_refuses_the_next(sandbox):
    journal = MemoryJournal()

    def pause(result):
        if result.name == "dry_run":
            JournalClient(journal, sandbox.url).pause(allow_empty=True)

    with SelfTest(84532, api_key=sandbox.api_key, base_url=sandbox.url, journal=journal) as test:
        assert "paused" in with_status(test.run(pause), "could_not_run")["replay"].message
        with pytest.raises(ConfigurationError, match="paused"):
            test.run()
    assert (len(sends(sandbox)), sandbox.calls) == (1, [])


def test_its_contract_call_is_made_under_limits_that_allow_it(sandbox):
    call = AllowedCall(contract=invoice().token, function="balanceOf(address)")
    assert "contract_call" in with_status(run(sandbox, limits=Limits(calls=[call])), "passed")


def test_a_second_run_uses_fresh_keys(sandbox):
    with SelfTest(84532, api_key=sandbox.api_key, base_url=sandbox.url) as test:
        assert [test.run().passed, test.run().passed] == [True, True]
    assert len({payment.idempotency_key for payment in sandbox.payments}) == 6


BROKEN = {
    "dry run that is sent": ("dry_run", lambda: broken.ignores_simulate),
    "dry run that pays unseen": ("dry_run", lambda: broken.pays_behind_a_dry_run),
    "no replay": ("replay", lambda: broken.ignores_keys),
    "race between two sends": ("replay", lambda: broken.forgets_key_number(2)),
    "no conflict": ("conflict", lambda: broken.keys_include_the_body),
    "conflict that pays": ("conflict", lambda: broken.pays_behind_a_conflict),
    "conflict that names nothing": (
        "key_question",
        lambda: editing("/transfer", lambda b: b.pop("originalExecutionId", None)),
    ),
    "key lost with the connection": ("cut_connection", lambda: broken.forgets_key_number(3)),
    "no receipt": ("records", lambda: editing("/status", lambda b: b.update(receipts=[]))),
    "unlisted run": ("records", lambda: editing("/runs", lambda b: b.update(runs=[], total=0))),
    "clocks that disagree": ("records", lambda: broken.has_a_fast_clock),
    "uncoded overdraft": (
        "overdraft",
        lambda: editing("/transfer", lambda b: "shortfallWei" in b and b.pop("code")),
    ),
    "no rate headers": ("rate_limit", lambda: broken.strips_rate_headers),
    "read as a number": (
        "read",
        lambda: editing("/contract-call", lambda b: "result" in b and b.update(result=1e9)),
    ),
    "call without replay": ("contract_call", lambda: broken.ignores_keys_of_calls),
    "renamed field": ("lookups", lambda: editing("/spend-cap", lambda b: b.pop("dailyUsedWei"))),
}


@pytest.mark.parametrize(("name", "make_server"), BROKEN.values(), ids=BROKEN)
def test_a_check_catches_its_broken_assumption(sandbox, monkeypatch, name, make_server):
    broken.install(monkeypatch, make_server())
    report = run(sandbox)
    check = with_status(report, "failed")[name]
    assert "" not in (check.guarantee or "", check.advice or "")
    assert report.passed == (not check.protects_money)


def test_a_dry_run_that_moves_money_with_no_execution_is_caught(sandbox, monkeypatch):
    def server(receive, request):
        if request.fields.get("simulate"):
            sandbox.set_balance("base-sepolia", "native", 9)
        return receive(request)

    broken.install(monkeypatch, server)
    assert "balance fell" in with_status(run(sandbox), "failed")["dry_run"].message


def test_every_check_but_the_chains_has_a_broken_server(sandbox):
    names = {check.name for check in run(sandbox).checks}
    assert names == {name for name, _ in BROKEN.values()} | {"chain"}


@pytest.mark.parametrize(
    ("fault", "on"),
    [
        (Fault.SIMULATOR_DOWN, "simulate"),
        (Fault.PLAN_LIMIT, "send"),
        (Fault.REQUEST_LOST, "send"),
        (Fault.GAS_SHORTFALL, "send"),
        (Fault.SERVER_ERROR, "status"),
        (Fault.BLOCKED, "runs"),
        (Fault.RUNS_MISCOUNTED, "runs"),
        (Fault.UNAUTHORIZED, "user"),
    ],
)
def test_an_outage_is_neither_a_pass_nor_a_failure(sandbox, fault, on):
    sandbox.inject(fault, on=on, times=None)
    report = run(sandbox)
    assert (report.passed, with_status(report, "failed")) == (False, {})


def test_an_empty_list_of_runs_proves_nothing(sandbox, monkeypatch):
    broken.install(monkeypatch, editing("/runs", lambda body: body.update(runs=[], total=0)))
    unproven = with_status(run(sandbox), "could_not_run")
    assert {"dry_run", "replay", "conflict", "cut_connection"} <= unproven.keys()


def test_a_cut_send_that_started_no_execution_proves_nothing(sandbox):
    def refuse_the_next_send(result):
        if result.name == "conflict":
            sandbox.inject(Fault.RATE_LIMITED, on="send")

    with SelfTest(84532, api_key=sandbox.api_key, base_url=sandbox.url) as test:
        report = test.run(refuse_the_next_send)
    assert (report.passed, "cut_connection" in with_status(report, "could_not_run")) == (
        False,
        True,
    )


@pytest.mark.parametrize("server", [broken.ignores_simulate, broken.pays_behind_a_dry_run])
def test_a_server_that_pays_dry_runs_is_never_asked_for_more_than_dust(
    sandbox, monkeypatch, server
):
    broken.install(monkeypatch, server)
    run(sandbox, to=PAYEE)
    amounts = [
        json.loads(each.body or "{}").get("amount", 0)
        for each in sandbox.requests
        if each.kind != "key"
    ]
    assert 0 < max(map(Decimal, amounts)) < Decimal("0.000001")


def test_a_passing_fault_is_waited_out(sandbox):
    sandbox.inject(Fault.RATE_LIMITED)
    sandbox.inject(Fault.RUNS_MISCOUNTED)
    assert run(sandbox).passed


def test_an_empty_wallet_sends_nothing(sandbox):
    sandbox.set_balance("base-sepolia", "native", 0)
    report = run(sandbox)
    assert "doctor" in with_status(report, "could_not_run")["replay"].message
    assert (report.passed, sends(sandbox)) == (False, [])


def test_a_safe_pays_itself_and_an_old_key_works(sandbox):
    safe = sandbox.add_safe("base-sepolia")
    sandbox.set_balance("base-sepolia", "native", 1, wallet=safe)
    report = run(sandbox, api_key=sandbox.add_key(has_creator=False))
    assert len(with_status(report, "passed")) == 11
    assert {(payment.sender, payment.recipient) for payment in sandbox.payments} == {(safe, safe)}


def test_the_deadline_ends_a_run_against_a_silent_server(sandbox):
    sandbox.inject(Fault.HANG, times=None)
    report = run(sandbox, deadline=0.3)
    assert "ran out of time" in with_status(report, "could_not_run")["lookups"].message


def test_sends_that_take_time_overlap_and_are_really_cut():
    with Sandbox(send_time=0.5) as sandbox:
        report = run(sandbox, cut_after=0.1)
        statuses = [request.status for request in sends(sandbox)]
        assert (report.passed, len(sandbox.payments), statuses.count(409)) == (True, 3, 3)


def test_a_long_wait_stays_within_the_rate_limit(monkeypatch):
    def sleep(seconds):
        nonlocal slept
        slept += seconds
        sandbox.advance(seconds)

    slept, monotonic = 0, time.monotonic
    with Sandbox(poll_interval=0.01) as sandbox:
        clock = type("Clock", (), {"sleep": sleep, "monotonic": lambda: monotonic() + slept})
        monkeypatch.setattr("keeperhub_async.selftest._connection.time", clock)
        sandbox.inject(Fault.DROPPED, times=None)
        assert not run(sandbox).passed
        assert sum(each.target.startswith("/api/execute/") for each in sandbox.requests) > 60
        assert 429 not in [request.status for request in sandbox.requests]


@pytest.mark.parametrize(
    ("chain", "edit", "words"),
    [
        ("base-mainnet", {"isTestnet": True}, "is a mainnet"),
        (Chain(id=1, name="my-testnet"), {"isTestnet": True}, "is a mainnet"),
        (Chain(id=777, name="private"), {}, "does not serve it"),
        ("base-sepolia", {"isTestnet": False}, "does not mark it"),
        ("base-sepolia", {"isTestnet": "true"}, "does not mark it"),
    ],
)
def test_only_a_certain_testnet_is_accepted(sandbox, monkeypatch, chain, edit, words):
    broken.install(monkeypatch, editing("/chains", lambda rows: [r.update(edit) for r in rows]))
    with pytest.raises(ConfigurationError, match=words):
        run(sandbox, chain)
    assert [request for request in sandbox.requests if request.method != "GET"] == []


@pytest.mark.parametrize("junk", [None, [], "text", {"runs": [1], "status": [], "error": {}}])
@pytest.mark.parametrize("path", ["/transfer", "/status", "/runs"])
def test_a_reply_of_any_shape_is_no_pass_and_no_crash(sandbox, monkeypatch, path, junk):
    def server(receive, request):
        delivery = receive(request)
        if path in request.target:
            delivery.body = json.dumps(junk).encode()
        return delivery

    monkeypatch.setattr("keeperhub_async.selftest._probe._MAX_POLLS", 1)
    monkeypatch.setattr("keeperhub_async.selftest._probe._POLL_SECONDS", 0)
    broken.install(monkeypatch, server)
    assert not run(sandbox).passed


def test_a_report_holds_nothing_that_identifies_its_owner(sandbox, monkeypatch):
    private = ["Some Name", "someone@example.org", "https://rpc.example/s3cret", "kh_other_key"]

    def server(receive, request):
        delivery = receive(request)
        body = json.loads(delivery.body)
        if request.target == "/api/user":
            body |= {"name": private[0], "email": private[1], "phone": "555-0100"}
        elif "contract-call" in request.target:
            body = {"error": " ".join([*private, sandbox.api_key, PAYEE.upper().replace("X", "x")])}
        delivery.body = json.dumps(body).encode()
        delivery.headers["set-cookie"] = "session=s3cret"
        return delivery

    broken.install(monkeypatch, server)
    sandbox.set_balance("base-mainnet", "USDC", 987_654_321)
    report = run(sandbox, to=PAYEE)
    saved = json.dumps(report.redacted()).lower()
    hashes = [payment.hash[2:] for payment in sandbox.payments]
    more = ["555-0100", "s3cret", "sandbox", "127.0.0.1", sandbox.wallet[2:], PAYEE[2:], *hashes]
    assert "987654321" not in saved
    assert [each for each in [*private, *more] if each.lower() in saved] == []
    assert sandbox.payments[0].execution_id in saved


@pytest.mark.parametrize(
    ("error", "private"),
    [
        ("x" * 160 + f" {PAYEE}", PAYEE[2:20]),
        (f"the wallet {PAYEE[2:]} is frozen", PAYEE[2:20]),
        (f"the wallet {PAYEE[:8]}...{PAYEE[-4:]} is frozen", PAYEE[:8]),
        ("x" * 186 + " someone.else@example.org", "someone"),
        ("x" * 190 + " Ann O'Malley", "Ann O"),
        ('"ANN O\'MALLEY" may not do that', "malley"),
        ("Example Treasury has no quota", "Example Treasury"),
        ({"someone@example.org": "is not allowed"}, "someone"),
        ("cannot reach 127.0.0.1", "127.0.0.1"),
    ],
)
def test_a_report_holds_no_part_of_a_name_or_an_address(sandbox, monkeypatch, error, private):
    def server(receive, request):
        delivery = receive(request)
        body = json.loads(delivery.body)
        if request.target == "/api/user":
            body["name"] = "Ann O'Malley"
        elif request.target.endswith("/spend-cap"):
            body["organizationName"] = "Example Treasury"
        elif "contract-call" in request.target:
            body = {"error": error}
        delivery.body = json.dumps(body).encode()
        return delivery

    broken.install(monkeypatch, server)
    assert private.lower() not in json.dumps(run(sandbox).redacted()).lower()


def test_a_report_holds_no_secret_that_a_node_echoes(sandbox, monkeypatch):
    def server(receive, request):
        delivery = receive(request)
        if "n0de-s3cret" in request.target:
            delivery.body = b'{"error": {"message": "the key n0de-s3cret has expired"}}'
        return delivery

    monkeypatch.setattr("keeperhub_async.selftest._probe._TRIES", 1)
    broken.install(monkeypatch, server)
    report = run(sandbox, rpc_url=f"{sandbox.url}/v2/n0de-s3cret")
    assert "did not answer" in report.checks[-1].message
    assert "n0de-s3cret" not in json.dumps(report.redacted())


def test_a_report_says_nothing_of_runs_on_other_chains(sandbox):
    with KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, journal=MemoryJournal()) as hub:
        paid = hub.transfer(invoice("real", chain="base-mainnet"))
    report = run(sandbox)
    assert (report.passed, paid.execution_id in json.dumps(report.redacted())) == (True, False)


@pytest.mark.parametrize("saved", [{}, [], {"format": 2}, {"format": 1, "plan": {}}])
def test_something_else_is_not_replayed(saved):
    with pytest.raises(ConfigurationError, match="report"):
        replay(saved)
