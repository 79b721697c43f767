"""Nothing is paid to an address that could never spend it, unless a burn is asked for."""

from pathlib import Path

import pytest

import keeperhub_agentkit as kit
from keeperhub_async import KeeperHub
from keeperhub_core import InvalidCall, InvalidTransfer
from tests.keeperhub_cli.conftest import cli, sandbox  # noqa: F401
from tests.support import PAYEE, QUICK, invoice
from tests.vault import CHAIN, USDC, call

pytestmark = pytest.mark.usefixtures("sandbox")

DEAD = "0x000000000000000000000000000000000000dEaD"
MAINNET_USDC = "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48"
LISTED = "0x" + "70" * 20
UNSPENDABLE = {
    DEAD: "burn address",
    "0x" + "1".zfill(40): "burn address",
    "0xdead000000000000000042069420694206942069": "burn address",
    "0x" + "e" * 40: "burn address",
    USDC: "contract",
    MAINNET_USDC: "USDC's contract on ethereum-mainnet",
}
PAY = f"transfer --task-id t --chain {CHAIN} --amount 0.001 --token native --to"
CALL = f"call --task-id t --chain {CHAIN} --contract USDC --function 'transfer(address,uint256)'"


@pytest.fixture
def hub(sandbox):  # noqa: F811
    sandbox.add_token(CHAIN, LISTED)
    with KeeperHub(policy=QUICK) as hub:
        yield hub


def token_call(function, *args, **changes):
    return call(function, args, contract="USDC", abi=None, **changes)


@pytest.mark.parametrize(("recipient", "cause"), UNSPENDABLE.items())
def test_the_commands_refuse_a_known_token_or_burn_address(cli, sandbox, recipient, cause):  # noqa: F811
    for line in (f"{PAY} {recipient}", f"{CALL} {recipient} 5"):
        result = cli(line, "--json")
        assert (result.code, sandbox.requests) == (2, [])
        assert cause in result.json["error"]["message"]


@pytest.mark.parametrize("recipient", [*UNSPENDABLE, "0x" + "0" * 40])
def test_a_transfer_from_another_account_is_checked_too(recipient):
    with pytest.raises(InvalidCall, match=recipient.lower()):
        token_call("transferFrom(address,address,uint256)", PAYEE, recipient, 5)


@pytest.mark.parametrize(
    ("function", "before", "after"),
    [
        ("transferAndCall(address,uint256)", [], []),
        ("transferAndCall(address,uint256,bytes)", [], [b""]),
        ("transferFromAndCall(address,address,uint256,bytes)", [PAYEE], [b""]),
        ("transfer(address,uint256,bytes)", [], [b""]),
        ("transferWithMemo(address,uint256,bytes32)", [], [bytes(32)]),
        ("transferWithAuthorization(address,address,uint256,uint256,bytes)", [PAYEE], [0, b""]),
        ("send(address,uint256,bytes)", [], [b""]),
        ("operatorSend(address,address,uint256,bytes,bytes)", [PAYEE], [b"", b""]),
    ],
)
def test_every_variant_of_a_transfer_is_checked(function, before, after):
    for recipient in (DEAD, USDC):
        with pytest.raises(InvalidCall, match=recipient.lower()):
            token_call(function, *before, recipient, 5, *after)
    assert token_call(function, *before, PAYEE, 5, *after).args[len(before)] == PAYEE


@pytest.mark.parametrize(
    ("function", "args"),
    [
        ("approveAndCall(address,uint256,bytes)", [USDC, 5, b""]),
        ("transferTokens(address,uint256,uint16,bytes32)", [USDC, 5, 2, bytes(32)]),
        ("transferAndCall(address,uint256,address)", [USDC, 5, PAYEE]),
        ("send(address,uint256)", [USDC, 5]),
        ("send(address,uint256,bytes32)", [USDC, 5, bytes(32)]),
    ],
)
def test_a_function_that_may_take_a_tokens_address_is_not_refused(function, args):
    assert call(function, args, abi=None).args[0] == USDC


@pytest.mark.parametrize("chain", [CHAIN, "ethereum-sepolia"])
def test_a_token_that_keeperhub_lists_is_refused(hub, sandbox, chain):  # noqa: F811
    payment = invoice(recipient=LISTED, chain=chain)
    assert not hub.simulate(payment).passed
    as_call = token_call("transfer(address,uint256)", LISTED, 5, chain=chain)
    for outcome in (hub.transfer(payment), hub.call(as_call)):
        assert (outcome.outcome, outcome.reason) == ("failed", "invalid_input")
        assert "a token that KeeperHub lists" in outcome.message
    assert sandbox.payments == []


def test_an_address_that_only_starts_with_zeros_is_paid(hub):
    hub.transfer(invoice("vanity", recipient="0x" + "00" * 8 + "c4" * 12)).raise_for_outcome()


def test_a_payee_is_paid_and_a_token_can_be_approved(hub, sandbox):  # noqa: F811
    hub.transfer(invoice(token=LISTED)).raise_for_outcome()
    hub.call(token_call("transfer(address,uint256)", PAYEE, 5)).raise_for_outcome()
    hub.call(token_call("approve(address,uint256)", LISTED, 5, task_id="a")).raise_for_outcome()
    assert [payment.recipient for payment in sandbox.payments] == [PAYEE, PAYEE]


@pytest.mark.parametrize("line", [f"{PAY} {DEAD}", f"{CALL} {DEAD} 5"])
def test_the_advice_for_a_deliberate_burn_works(cli, sandbox, line):  # noqa: F811
    assert "--allow-burn" in cli(line).err
    assert [cli(line, "--allow-burn").code for _ in range(2)] == [0, 0]
    assert [payment.recipient for payment in sandbox.payments] == [DEAD.lower()]


def test_allowing_a_burn_changes_no_key_and_allows_nothing_else():
    assert invoice(allow_burn=True) == invoice()
    assert invoice(allow_burn=True).idempotency_key == invoice().idempotency_key
    burn = invoice(recipient=DEAD, allow_burn=True)
    assert type(burn).from_dict(burn.to_dict()).allow_burn
    for changes in ({"recipient": MAINNET_USDC, "allow_burn": True}, {"allow_burn": "no"}):
        with pytest.raises(InvalidTransfer):
            invoice(**changes)


def test_a_model_cannot_burn(hub, sandbox):  # noqa: F811
    Path("tools.toml").write_text(
        f"[[call]]\nname = 'send'\ndescription = 'Sends.'\nchain = '{CHAIN}'\ncontract = 'USDC'\n"
        "function = 'transfer(address to, uint256 units)'"
    )
    factories = [
        kit.keeperhub_tools(client=hub),
        kit.contract_tools_from_file("tools.toml", client=hub),
    ]
    tools = kit.build_tools(kit.ToolContext(chain=CHAIN), factories)
    asked = {
        "keeperhub_transfer": {
            "recipient_address": DEAD,
            "amount": "1",
            "token": "USDC",
            "task_id": "a",
        },
        "send": {"to": DEAD, "units": "5", "task_id": "b"},
    }
    for name, arguments in asked.items():
        assert "burn address" in tools[name].call(arguments)
        assert "succeeded" not in tools[name].call(arguments | {"allow_burn": True})
    assert sandbox.payments == []
