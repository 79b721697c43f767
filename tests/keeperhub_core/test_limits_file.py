"""A file of limits gives the same limits as Python does, and no mistake in it loosens one."""

import inspect
from datetime import timedelta

import pytest

from keeperhub_core import AllowedCall, Budget, ConfigurationError, CountLimit, Limits
from tests.support import OTHER, PAYEE

BASE_USDC = "0x833589fcd6edb6e08f4c7c32d4f71b54bda02913"
EVERY_KEY = f"""
chains = ["base-sepolia", 1]
tokens = ["USDC", "native"]
recipients = ["{PAYEE}"]
blocked_recipients = ["{OTHER}"]
max_per_transfer = {{ USDC = "50" }}
daily_budget = {{ USDC = 200, native = "0.01" }}
duplicate_window = "10min"
ask_above = {{ usdc = "10" }}
ask_new_recipients = true
approvals_needed = 2
replace_requests = false
approval_lifetime = 3600
budgets = [{{ token = "USDC", amount = "500", window = "7d", per_recipient = true }}]
ask_above_total = [{{ token = "USDC", amount = "30", window = "1h" }}]
count_limits = [{{ count = 5, window = "2w" }}]

[[calls]]
contract = "{PAYEE}"
function = "deposit(uint256,address)"
ask = true
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "limits.toml").write_bytes(text.encode(encoding))
        return Limits.from_file(tmp_path / "limits.toml")

    return load


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_every_argument_that_is_data_has_a_key(load, newline, encoding):
    arguments = {
        "chains": ["base-sepolia", "ethereum-mainnet"],
        "tokens": ["USDC", "native"],
        "recipients": [PAYEE],
        "blocked_recipients": [OTHER],
        "max_per_transfer": {"USDC": 50},
        "daily_budget": {"USDC": 200, "native": "0.01"},
        "duplicate_window": 600,
        "ask_above": {"USDC": 10},
        "ask_new_recipients": True,
        "approvals_needed": 2,
        "replace_requests": False,
        "approval_lifetime": timedelta(hours=1),
        "budgets": [Budget(token="USDC", amount=500, window=7 * 86400, per_recipient=True)],
        "ask_above_total": [Budget(token="USDC", amount=30, window=3600)],
        "count_limits": [CountLimit(count=5, window=timedelta(weeks=2))],
        "calls": [AllowedCall(contract=PAYEE, function="deposit(uint256,address)", ask=True)],
    }
    assert {*arguments, "approve"} == set(inspect.signature(Limits).parameters)
    assert load(EVERY_KEY.replace("\n", newline), encoding) == Limits(**arguments)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "sets no limit"),
        ("# ask_above = { USDC = '10' }", "sets no limit"),
        ("daily_budjet = { USDC = '1' }", "'daily_budjet' is unknown; did you mean daily_budget"),
        ("[limits]\nask_new_recipients = true", "'limits' is unknown"),
        ("approve = true", "'approve' is unknown"),
        ("ask_above = { USCD = '1' }", "ask_above: 'USCD' is not a token"),
        ("ask_above = { USDC = 10.5 }", "ask_above: a float"),
        ("max_per_transfer = { USDC = true }", "max_per_transfer: "),
        ("daily_budget = { USDC = '1,000' }", "daily_budget: '1,000' is not a plain number"),
        ("daily_budget = { USDC = '1', usdc = '9' }", "daily_budget may name a token only once"),
        ("ask_above = '10'", "ask_above must map"),
        ("ask_new_recipients = 'false'", "ask_new_recipients must be true or false"),
        ("duplicate_window = '1 month'", "duplicate_window must be seconds"),
        ("duplicate_window = false", "duplicate_window must be"),
        ("recipients = '0x12'", "recipients must be a list"),
        ("blocked_recipients = ['0x12']", "blocked_recipients: '0x12' is not an address"),
        ("[ask_above]\nUSDC = '1'\nask_new_recipients = true", "ask_above: 'ask_new_recipients'"),
        ("[budgets]\ntoken = 'USDC'", r"budgets: it must be a list, .* two brackets"),
        (
            "[[budgets]]\ntoken = 'USDC'\namount = '1'",
            r"budgets\[0\].window: it is missing",
        ),
        (
            "budgets = [{token='USDC', amount=1.5, window='1h'}]",
            r"budgets\[0\]: amount: a float",
        ),
        ("[[count_limits]]\ncount = 1\nwindow = 9\nchains = [1]", r"\[0\]: the key 'chains'"),
        (f"tokens = ['{PAYEE}']\nask_above = {{ {OTHER} = '1' }}", f"{OTHER} has an amount limit"),
        (
            f"tokens = ['USDC']\nchains = ['base-sepolia']\nask_above = {{ {BASE_USDC} = '1' }}",
            f"{BASE_USDC} has an amount limit",
        ),
        ("chains = [1]\n[daily_budget]", "the table 'daily_budget' is empty"),
        ("count_limits = [{count=1, window=30}]", r"\[0\].window: it needs a unit"),
        ("count_limits = [{count=1, window='1m'}]", r"\[0\]: window must be seconds, or text"),
        ("duplicate_window = " + "1" * 5000, "not valid TOML"),
        ("chains = " + "[" * 5000 + "]" * 5000, "nested more than 32 deep"),
        ("chains = " + "[" * 40 + "]" * 40, "nested more than 32 deep"),
        ("ask_above = " + "{a=" * 5000 + "1" + "}" * 5000, "nested more than 32 deep"),
        ("[" + "a . 'b'.\"c\"." * 200_000 + "d]", "nested more than 32 deep"),
        ("daily_budget.USDC = 0x" + "f" * 3_000_000, "daily_budget: it has over 41 digits"),
        ("count_limits = [{window='1h', count=0x" + "f" * 99 + "}]", "count must be at most"),
        ("chains = [[0x" + "f" * 9999 + "]]", "chains: a list too large to show"),
        ("chains = [", "not valid TOML"),
        ("#" * (5 << 20), "larger than 4 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_an_error_that_names_it(load, text, words):
    with pytest.raises(ConfigurationError, match=f"limits.toml.*{words}"):
        load(text)


def test_a_file_that_cannot_be_read_is_an_error(load, tmp_path):
    with pytest.raises(ConfigurationError, match="save it as UTF-8"):
        load("chains = [1]", "utf-16")
    with pytest.raises(ConfigurationError, match="cannot be read"):
        Limits.from_file(tmp_path / "missing.toml")
