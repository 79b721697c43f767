"""The account look-ups, through both clients."""

import json

import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import ConfigurationError, DailyCap, LookupFailed
from keeperhub_core._shared import parse_chain
from keeperhub_core.machine import CallService, Core, Finish, Instant, Reply
from tests.support import OTHER, PAYEE, QUICK, client, invoice

CHAIN = parse_chain("base-sepolia")


@pytest.fixture
def sandbox():
    with Sandbox(poll_interval=0.01) as sandbox:
        yield sandbox


def settings(sandbox):
    return {"api_key": sandbox.api_key, "base_url": sandbox.url, "policy": QUICK}


@pytest.mark.parametrize("flavour", ["sync", "asyncio"])
def test_each_look_up_reports_what_the_service_holds(sandbox, flavour):
    safe = sandbox.add_safe("base-sepolia")
    sandbox.add_safe("base-mainnet", OTHER, active=False)
    sandbox.set_balance("base-sepolia", "USDC", "7", wallet=safe)
    with client(flavour, **settings(sandbox)) as hub:
        account = hub.account()
        assert (account.can_pay, account.wallet) == (True, sandbox.wallet)
        assert (account.safes, account.paying_account(CHAIN)) == ({CHAIN.id: safe}, safe)
        usdc = {b.chain.name: (b.amount, b.account) for b in hub.balances() if b.asset == "USDC"}
        assert (usdc["base-sepolia"], usdc["base-mainnet"]) == ((7, safe), (1000, sandbox.wallet))
        assert [b.asset for b in hub.balances("base-sepolia")] == ["ETH", "USDC"]
        assert hub.daily_cap().to_dict() == {"limit": "0.02", "used": "0", "left": "0.02"}
        (token,) = hub.supported_tokens(CHAIN)
        assert (token.address, token.symbol, token.decimals) == (CHAIN.usdc, "USDC", 6)
        assert not hub.has_direct_runs()
        hub.transfer(invoice()).raise_for_outcome()
        assert hub.has_direct_runs()
        with pytest.raises(ConfigurationError, match="rpc_urls lacks base-sepolia"):
            hub.node_chain_id(CHAIN)


def test_a_brief_outage_is_retried_and_a_lasting_one_raises(sandbox):
    with KeeperHub(**settings(sandbox)) as hub:
        sandbox.inject(Fault.SERVER_ERROR, on="other", times=2)
        assert hub.daily_cap().used == 0
        sandbox.inject(Fault.SERVER_ERROR, on="other", times=None)
        with pytest.raises(LookupFailed) as caught:
            hub.daily_cap()
    assert (caught.value.subject, caught.value.reason) == ("daily cap", "unavailable")


def ask(method, replies):
    """Run a look-up in the core alone. ``replies`` gives a body, or an HTTP status, by path."""
    machine, event, clock = method(Core(api_key="kh_abcde_secret", seed="s")), None, 0
    while True:
        clock += 1
        command, event = machine.advance(event, Instant(wall=clock, monotonic=clock)), None
        if isinstance(command, Finish):
            return command.result
        if isinstance(command, CallService):
            body = next((v for k, v in replies.items() if command.path.endswith(k)), 404)
            status = body if isinstance(body, int) else 200
            event = Reply(status=status, body=json.dumps(body).encode())


def test_a_balance_that_was_not_read_is_not_zero_and_no_symbol_is_trusted():
    fake = {"address": "0x" + "ab" * 20, "symbol": "USDC", "decimals": 2, "balanceRaw": "150"}
    zero = {"tokenAddress": PAYEE, "decimals": 6, "balance": "0.000000", "balanceRaw": "0"}
    unread = zero | {"tokenAddress": OTHER, "balance": "0"}
    listed = [
        {"chainId": 8453, "nativeBalanceRaw": "0", "error": "RPC down"},
        {"chainId": 10, "nativeBalanceRaw": "5", "tokens": [fake], "supportedTokens": [fake]},
        {"chainId": 56, "nativeBalanceRaw": "0", "supportedTokens": [zero, unread]},
        {"chainId": 101, "nativeBalanceRaw": "7"},
    ]
    found = ask(Core.balances, {"/balances": {"balances": listed}})
    assert [(each.asset, each.to_dict()["amount"]) for each in found] == [
        *[("ETH", None), ("USDC", None)],
        *[("ETH", "0.000000000000000005"), (fake["address"], "1.5")],
        *[("BNB", "0"), (PAYEE, "0"), (OTHER, None)],
    ]


def test_the_wallets_balance_never_stands_in_for_a_safes():
    safe = {"id": "s1", "chainId": 10, "safeAddress": OTHER, "status": "deployed"}
    wallets = {"walletAddress": PAYEE, "balances": [{"chainId": 10, "nativeBalanceRaw": "5"}]}
    replies = {"/safe": {"safes": [safe | {"isSigningActive": True}]}, "/balances": wallets}
    for answer in (500, wallets):
        (balance,) = ask(Core.balances, replies | {"safeId=s1": answer})
        assert (balance.amount, balance.account) == (None, OTHER)
    with pytest.raises(LookupFailed):
        ask(Core.balances, replies | {"/safe": 500})


@pytest.mark.parametrize("method", [Core.balances, Core.daily_cap, Core.account])
@pytest.mark.parametrize("body", [[], {}, {"balances": [1], "dailyUsedWei": "x"}])
def test_an_unreadable_answer_raises(method, body):
    with pytest.raises(LookupFailed):
        ask(method, {"/safe": 404, "": body})


@pytest.mark.parametrize(
    ("limit", "used", "expected"),
    [(None, 0, DailyCap(None, 0, None)), (str(10**18), 2 * 10**18, DailyCap(1, 2, 0))],
)
def test_a_cap_may_be_absent_or_overdrawn(limit, used, expected):
    body = {"effectiveDailyCapWei": limit, "dailyUsedWei": str(used)}
    assert ask(Core.daily_cap, {"": body}) == expected


@pytest.mark.parametrize(
    ("scopes", "can_pay"),
    [
        ([None], True),
        (["mcp:read mcp:write"], True),
        (["mcp:admin"], True),
        (["mcp:read"], False),
        ([""], False),
        ([], None),
        (["mcp:read", None], None),
    ],
)
def test_the_key_is_found_by_its_prefix_on_any_page(scopes, can_pay):
    def page(prefix, scopes):
        items = [{"keyPrefix": prefix, "scope": scope} for scope in scopes]
        return {"items": items, "meta": {"totalPages": 2}}

    replies = {"page=1": page("kh_other", [None]), "page=2": page("kh_abcde", scopes)}
    assert ask(Core.account, replies | {"/user": {"walletAddress": PAYEE}}).can_pay is can_pay
