"""The stored form of limits, which every later release must read."""

import json

from keeperhub_core import AllowedCall, Budget, Chain, CountLimit, Limits
from keeperhub_core._task.stored_limits import decode_limits, encode_limits
from tests.support import PAYEE

OWN = Chain(id=7, name="own")
BUDGET = Budget(token="USDC", amount="1.5", window="1h", per_recipient=True)
LIMITS = Limits(
    chains=[OWN], tokens=["USDC"], recipients=[], blocked_recipients=[PAYEE],
    max_per_transfer={"USDC": 1}, daily_budget={"USDC": 2}, budgets=[BUDGET],
    count_limits=[CountLimit(count=3, window=4)], duplicate_window=0,
    calls=[AllowedCall(contract="USDC", function="f(uint8)", chain=OWN, ask=True)],
    ask_above={"native": 5}, ask_above_total=[BUDGET], ask_new_recipients=True,
    approvals_needed=6, approval_lifetime=7, replace_requests=False,
)  # fmt: skip
STORED_CHAIN = {
    "id": 7, "name": "own", "coin": "ETH", "usdc": None, "usdc_decimals": 6, "explorer_url": None
}  # fmt: skip
STORED_BUDGET = {"token": "USDC", "amount": "1.5", "window": 3600, "per_recipient": True}
DOCUMENT = {
    "format": 1, "chains": [STORED_CHAIN], "tokens": ["USDC"], "recipients": [],
    "blocked_recipients": [PAYEE], "max_per_transfer": {"USDC": "1"},
    "daily_budget": {"USDC": "2"}, "budgets": [STORED_BUDGET],
    "count_limits": [{"count": 3, "window": 4, "per_recipient": False}], "duplicate_window": 0,
    "calls": [{"contract": "USDC", "function": "f(uint8)", "chain": STORED_CHAIN, "ask": True}],
    "ask_above": {"native": "5"}, "ask_above_total": [STORED_BUDGET], "ask_new_recipients": True,
    "approvals_needed": 6, "approval_lifetime": 7, "replace_requests": False,
}  # fmt: skip


def test_limits_and_their_document_correspond():
    assert json.loads(encode_limits(LIMITS)) == DOCUMENT
    assert decode_limits(json.dumps(DOCUMENT)) == LIMITS


def test_the_defaults_are_stored_too():
    assert json.loads(encode_limits(Limits())).keys() == DOCUMENT.keys()
    assert decode_limits(encode_limits(Limits())) == Limits()
