"""The model with no fault injected: its checks, keys, limits and look-ups."""

import ast
import copy
from decimal import Decimal
from email.utils import parsedate_to_datetime
from pathlib import Path

import pytest

import keeperhub_core.testing
from keeperhub_core.testing import Fault, Service
from tests.keeperhub_core.testing.plain import PAYEE, TRANSFER, USDC, Direct

DAY = 86_400
OTHER = "0x" + "34" * 20
CHECKSUMMED = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"  # From EIP-55.


def test_a_send_moves_money_and_its_status_proves_it(service, client):
    sent = client.send(amount="1.50").json
    [payment] = service.payments
    assert (payment.chain_id, payment.token, payment.recipient) == (84532, USDC, PAYEE)
    assert (payment.amount, payment.idempotency_key) == (Decimal("1.5"), "k")
    assert (payment.execution_id, payment.hash) == (sent["executionId"], sent["transactionHash"])
    assert service.balance("base-sepolia", "USDC") == Decimal("998.5")
    assert service.balance(84532, USDC, wallet=PAYEE) == Decimal("1.5")
    status = client.status(payment.execution_id)
    [receipt] = status.json["receipts"]
    assert (receipt["verified"], receipt["receiptStatus"]) == (True, "success")
    assert status.headers["x-poll-interval-hint"] == "0"
    assert [(r.kind, r.status) for r in service.requests] == [("send", 202), ("status", 200)]


def test_only_simulate_true_is_a_dry_run(service, client):
    assert client.simulate().json["simulatedReturnValue"] is True
    assert client.simulate(simulate="true").status == 400
    assert service.payments == []
    client.send(dryRun=True, amount="0.01", tokenAddress=..., token_address=USDC)
    assert [p.token for p in service.payments] == ["native"]


@pytest.mark.parametrize("amount", ["1e3", "-1", "+1", "1,0", " 1", "1\n", ".", "0.0000001", 1, ""])
def test_amounts_are_never_rounded_or_guessed(service, client, amount):
    assert client.simulate(amount=amount).status == 400
    client.send(amount=amount)
    assert service.payments == []


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"amount": "0", "recipientAddress": "0x" + "0" * 40}, 200),
        ({"recipientAddress": CHECKSUMMED}, 200),
        ({"recipientAddress": CHECKSUMMED.replace("aA", "Aa")}, 400),
        ({"tokenAddress": None}, 400),
        ({"tokenAddress": ""}, 400),
        ({"tokenAddress": OTHER}, 400),
        ({"chainId": ...}, 400),
        ({"chainId": 101}, 400),
        ({"chainId": 100}, 503),
    ],
)
def test_dry_run_input(client, changes, status):
    assert client.simulate(**changes).status == status


def test_an_empty_wallet(service, client):
    service.set_balance(84532, "USDC", 0)
    service.set_balance(84532, "native", "0.25")
    assert client.simulate().json["code"] == "insufficient_token_balance"
    assert client.simulate(tokenAddress=...).json["shortfallWei"] == str(75 * 10**16)
    assert client.send().json["status"] == "failed"
    assert client.latest()["result"]["broadcastAttempted"] is False


def test_a_token_that_returns_false_completes_and_pays_nothing(service, client):
    service.add_token(84532, OTHER, returns=False)
    assert client.simulate(tokenAddress=OTHER).json["simulatedReturnValue"] is False
    assert client.send(tokenAddress=OTHER).json["status"] == "completed"
    assert service.payments == []


def test_order_of_checks():
    service = Service(rate_limit=1)
    client, reader = Direct(service), Direct(service, service.add_key(read_only=True))
    assert service.receive("POST", TRANSFER, {}, b"{").status == 401
    assert service.receive("POST", TRANSFER, reader.auth, b"{").status == 400
    assert reader.simulate().status == 200
    assert reader.send().json["error"] == "insufficient_scope"
    assert client.send().status == 202
    assert client.send(amount=...).status == 429
    assert client.send().status == 429, "the limit comes before the replay"


def test_a_key_replays_for_24_hours_and_then_pays_again(service, client):
    first = client.send().json
    service.advance(DAY - 1)
    assert client.send().json == first | {"idempotentReplay": True}
    service.advance(1)
    assert "idempotentReplay" not in client.send().json
    assert len(service.payments) == 2


def test_sends_without_a_key_all_pay(service, client):
    client.send(None)
    client.send(None)
    assert len(service.payments) == 2


@pytest.mark.parametrize("spelling", [{"amount": "1.0"}, {"chainId": "84532"}])
def test_a_conflict_names_the_execution_only_once_it_completed(spelling):
    service = Service(send_time=5)
    client = Direct(service)
    first = client.start()
    assert (first.ready, first.ready_at) == (False, service.now + 5)
    assert client.send().json["code"] == "idempotency_in_progress"
    assert client.send(**spelling).json["originalExecutionId"] is None
    assert (client.latest()["status"], client.latest()["completedAt"]) == ("running", None)
    assert [p.idempotency_key for p in service.in_flight] == ["k"]
    service.advance(5)
    assert (first.ready, first.status, service.in_flight) == (True, 202, [])
    assert client.send(**spelling).json["originalExecutionId"] == service.payments[0].execution_id


def test_organisations_share_nothing_but_their_keys_share_everything(service, client):
    execution_id = client.send().json["executionId"]
    colleague = Direct(service, service.add_key())
    stranger = Direct(service, service.add_key(wallet=OTHER))
    assert colleague.send().json["idempotentReplay"]
    assert stranger.status(execution_id).status == 404
    assert stranger.runs()["runs"] == []
    assert stranger.get("/api/user").json["walletAddress"] == OTHER
    stranger.send()
    assert [p.sender for p in service.payments] == [service.wallet, OTHER]


def test_sends_on_one_chain_queue_and_a_long_wait_throws():
    service = Service(send_time=50)
    client, start = Direct(service), service.now
    queued = [client.start(key) for key in "abcd"]
    elsewhere = client.start("e", chainId=1, tokenAddress=..., amount="0.01")
    assert [d.ready_at - start for d in [*queued, elsewhere]] == [50, 100, 150, 120, 50]
    service.advance(150)
    assert [d.status for d in queued] == [202, 202, 202, 500]
    assert [run["status"] for run in client.runs(network=84532)["runs"]][:2] == [
        "running",
        "success",
    ]
    service.advance(569)
    assert client.send("d").status == 409, "the lock was renewed at two minutes"
    service.advance(1)
    assert client.send("d").status == 202


def test_a_queued_send_cannot_spend_what_the_one_before_it_took():
    service = Service(send_time=1)
    service.set_balance(84532, "USDC", 1)
    for key in "ab":
        Direct(service).start(key)
    service.advance(2)
    assert [p.idempotency_key for p in service.payments] == ["a"]


def test_a_hundred_open_executions_is_the_limit():
    client = Direct(Service(send_time=1, rate_limit=500))
    assert not any(client.start(str(n)).ready for n in range(100))
    refused = client.send("0")
    assert (refused.status, refused.headers["retry-after"]) == (429, "30")
    assert refused.headers["x-ratelimit-limit"] == "100"


def test_the_rate_limit_is_a_sliding_log(service, client):
    start = service.now
    assert "x-ratelimit-limit" not in client.simulate().headers
    service.advance(20)
    remaining = [int(client.status("x").headers["x-ratelimit-remaining"]) for _ in range(59)]
    assert remaining == list(range(58, -1, -1))
    refused = client.send()
    assert (refused.status, refused.headers["retry-after"]) == (429, "40")
    assert int(refused.headers["x-ratelimit-reset"]) == start + 60
    assert client.get("/api/user").status == 200
    service.advance(40)
    assert [client.send().status, client.send().status] == [202, 429]


def test_the_daily_cap_is_one_pool_that_dry_runs_and_replays_ignore(service, client):
    coin = {"tokenAddress": ..., "amount": "0.015"}
    service.inject(Fault.REVERT)
    assert [client.send(**coin).status for _ in range(3)] == [202] * 3
    assert client.simulate(**coin).status == 200
    assert client.send("b", chainId=1, **coin).status == 403
    assert client.get("/api/analytics/spend-cap").json == {
        "effectiveDailyCapWei": str(20 * 10**15),
        "dailyUsedWei": str(15 * 10**15),
    }
    service.advance(DAY - service.now % DAY)
    assert client.send("b", chainId=1, **coin).json["status"] == "completed"


def test_the_stablecoin_limit(client):
    assert client.simulate(amount="100").status == 200
    assert "per-transaction limit" in client.simulate(amount="100.000001").json["error"]
    assert "per-transaction limit" in client.send(amount="101").json["error"]
    assert Direct(Service(stablecoin_cap=None)).send(amount="101").json["status"] == "completed"


def test_runs_by_range_page_and_cursor(service, client):
    ids = []
    for key, pause in zip("abcde", [3600, 1, 0, 1, 1], strict=True):
        ids.append(client.send(key).json["executionId"])
        service.advance(pause)
    a, b, c, d, e = ids

    def listed(**query):
        return [run["id"] for run in client.runs(**query)["runs"]]

    assert listed(range="1h") == [e, d, c, b]
    assert [listed(limit=2, page=n) for n in (1, 2, 3, 4)] == [[e, d], [c, b], [a], []]
    first = client.runs(limit=2)
    assert first["total"] == 5
    assert listed(cursor=first["nextCursor"]) == [b, a], "c started in the same instant as d"
    assert client.runs()["nextCursor"] is None
    newest, _, _, start, _ = (run["startedAt"] for run in client.runs()["runs"])
    assert listed(range="custom", customStart=start, customEnd=newest) == [d, c, b]
    assert listed(network=1) == listed(status="error") == []


def test_look_ups(service, client):
    anyone = Direct(service, "wfb_webhook")
    assert (client.get("/api/keys").status, anyone.get("/api/keys").status) == (200, 401)
    assert 84532 in [chain["chainId"] for chain in anyone.get("/api/chains").json]
    assert USDC in [t["tokenAddress"] for t in anyone.get("/api/supported-tokens").json["tokens"]]
    balances = client.get("/api/user/wallet/balances").json["balances"]
    [base] = [entry for entry in balances if entry["chainId"] == 84532]
    assert (base["nativeBalance"], base["supportedTokens"][0]["balance"]) == (
        "10.000000",
        "1000.000000",
    )


def test_an_older_server():
    service = Service(legacy=True)
    client = Direct(service)
    service.inject(Fault.NOT_BROADCAST)
    client.send()
    assert client.send().json["idempotentReplay"]
    assert (client.latest()["result"], client.latest()["network"]) == (None, "base-sepolia")
    assert client.runs(network=84532)["total"] == 1
    service.advance(DAY)
    assert client.send().json.keys() == {"executionId", "status"}


@pytest.mark.parametrize("fault", [f for f in Fault if f is not Fault.REQUEST_LOST])
def test_every_reply_is_dated_by_the_models_clock(service, client, fault):
    service.advance(12_345)
    service.inject(fault, on="send")
    assert parsedate_to_datetime(client.send().headers["date"]).timestamp() == service.now


def test_a_copy_goes_its_own_way_and_gives_the_same_answers():
    service = Service(send_time=5)
    Direct(service).start()
    fork = copy.deepcopy(service)
    fork.advance(5)
    assert (len(fork.payments), service.payments) == (1, [])
    service.advance(5)
    assert Direct(fork).send() == Direct(service).send()


def test_the_model_shares_no_code_with_the_client():
    for path in Path(keeperhub_core.testing.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "keeperhub" not in ast.unparse(node), path.name
                assert getattr(node, "level", 0) <= 1, path.name


def holdings(client, **query):
    balances = client.get("/api/user/wallet/balances", **query).json["balances"]
    return next(entry for entry in balances if entry["chainId"] == 84532)


def test_a_safe_pays_but_the_dry_run_ignores_it(service, client):
    safe = service.add_safe("base-sepolia")
    [listed] = client.get("/api/user/safe").json["safes"]
    assert (listed["safeAddress"], listed["isSigningActive"]) == (safe, True)
    assert (client.simulate().status, client.send().json["status"]) == (200, "failed")
    service.set_balance(84532, "USDC", 3, wallet=safe)
    service.set_balance(84532, "USDC", 0)
    assert (client.simulate().status, client.send().json["status"]) == (400, "completed")
    assert holdings(client, safeId=listed["id"])["supportedTokens"][0]["balance"] == "2.000000"


def test_a_failed_balance_read_looks_almost_like_zero(service, client):
    service.add_token(84532, OTHER, balance=0)
    service.fail_balance_reads(84532, "USDC")
    assert [token["balance"] for token in holdings(client)["supportedTokens"]] == ["0", "0.000000"]
    assert "error" not in holdings(client)
    service.fail_balance_reads(84532, "native")
    assert (holdings(client)["nativeBalance"], "error" in holdings(client)) == ("0", True)
    service.clear_faults()
    assert holdings(client)["supportedTokens"][0]["balance"] == "1000.000000"


def test_keys_show_their_scopes_and_an_old_one_has_no_user(service, client):
    reader, old = service.add_key(read_only=True), service.add_key(has_creator=False)
    page = client.get("/api/keys", limit=2).json
    assert [(key["keyPrefix"], key["scope"]) for key in page["items"]] == [
        (service.api_key[:8], None),
        (reader[:8], "mcp:read"),
    ]
    assert page["meta"] == {"total": 3, "page": 1, "pageSize": 2, "totalPages": 2}
    assert Direct(service, old).get("/api/user").status == 400
    assert Direct(service, old).send().json["status"] == "completed"


def test_an_added_stablecoin_is_listed_and_limited(service, client):
    service.add_token(84532, OTHER, symbol="DAI", stablecoin=True)
    tokens = client.get("/api/supported-tokens").json["tokens"]
    assert [t["isStablecoin"] for t in tokens if t["tokenAddress"] == OTHER] == [True]
    assert "101.00 DAI exceeds" in client.simulate(tokenAddress=OTHER, amount="101").json["error"]


def test_a_billing_refusal_leaves_a_row_and_the_total_can_be_wrong(service, client):
    service.inject(Fault.BILLING_REFUSED)
    assert list(client.send().json) == ["error"]
    assert (client.latest()["status"], client.latest()["result"]) == ("failed", None)
    service.inject(Fault.RUNS_MISCOUNTED)
    assert [(len(page["runs"]), page["total"]) for page in (client.runs(), client.runs())] == [
        (1, 2),
        (1, 1),
    ]
