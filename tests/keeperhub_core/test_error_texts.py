"""Which of the server's error texts prove that nothing was sent, and which name a shortfall."""

import pytest

from keeperhub_core._wire import error_texts

CHECKS = {
    "before sponsor": error_texts.is_refused_before_sponsor,
    "billing": error_texts.is_billing_refusal,
    "gas": error_texts.is_gas_shortfall,
    "token": error_texts.is_token_shortfall,
}
LIMIT = "Stablecoin transfer of 1200.00 USDC exceeds the 100.00 USD per-transaction limit"
NO_GAS = (
    "Insufficient BASE balance. Have: 0.0, Need: 0.000000231. "
    f"Fund 0x{'12' * 20} with at least 0.000000231 BASE on this chain and retry."
)
TEXTS = {
    LIMIT: "before sponsor",
    LIMIT.replace("transfer of", "approval of"): "before sponsor",
    "Invalid recipient address: 0x12": "before sponsor",
    "Invalid function arguments: memo is missing": "before sponsor",
    "Failed to get wallet address: connection refused\n  at query": "before sponsor",
    "Function 'mint' is not payable -- cannot send a non-zero value with this call": (
        "before sponsor"
    ),
    "Daily pay-as-you-go spend limit reached. Raise your daily limit.": "billing",
    "Not enough USDC in your wallet to cover this execution. Top up USDC on Base.": "billing",
    NO_GAS: "gas",
    "Insufficient USDC balance. Have: 0.0, Need: 5": "token",
    "Contract call failed: Error(ERC20: transfer amount exceeds balance)": "token",
    # The server can give these after the sponsor has paid.
    "Invalid amount format: too many decimals": None,
    "Failed to initialize organization wallet: timeout": None,
    # A contract chooses its revert strings and its symbol.
    f"Contract call failed: Error({LIMIT})": None,
    f"Transaction failed: Error(\n{LIMIT}": None,
    "Insufficient X amount must not be negative balance. Have: 0.0, Need: 5": "token",
    f"{LIMIT}, but it was sent": None,
    "Daily spending cap exceeded": None,
    "": None,
    None: None,
}


@pytest.mark.parametrize(("text", "kind"), TEXTS.items())
def test_each_text_is_of_one_kind_at_most(text, kind):
    assert [name for name, check in CHECKS.items() if check(text)] == ([kind] if kind else [])
