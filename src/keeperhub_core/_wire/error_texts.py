"""Recognises the error texts of KeeperHub that say more than "it failed".

The texts come from the server's source. Each pattern is matched from the start of the text,
because the server puts a prefix of its own before anything that a contract or a node wrote. A
revert string can therefore never pass for one of these refusals.
"""

import re

# The server asks a gas sponsor first, and signs with the wallet's own gas if that attempt raises
# an error. The second attempt can be refused although the first one paid, so only a refusal that
# is always raised before the sponsor is asked proves that nothing was sent. "Invalid amount
# format" is left out, since the server also raises it for a token after asking the sponsor.
_BEFORE_SPONSOR = (
    # Transfers: plugins/web3/steps/transfer-funds-core.ts and transfer-token-core.ts.
    r"Invalid (recipient|token) address: .*",
    r"No token selected",
    r"Amount is required",
    r"Tempo has no native token to transfer\. .*",
    # Contract calls: plugins/web3/steps/write-contract-core.ts.
    r"Invalid contract address: .*",
    r"Invalid ABI JSON: .*",
    r"ABI must be a JSON array",
    r"Function arguments must be a JSON array",
    r"Invalid function arguments( JSON)?: .*",
    r"Function '[^']*' not found in ABI",
    r"Function '[^']*' is not payable -- cannot send a non-zero value with this call",
    r'Invalid payable value "[^"]*" -- expected a decimal string .*',
    # All three of those files.
    r"Failed to get wallet address: .*",
    r"Failed to resolve Web3 Connection: .*",
    # The stablecoin limit: lib/execute/stablecoin-cap.ts.
    r"Stablecoin (transfer|approval) of [0-9.]+ \S+ exceeds the [0-9.]+ USD per-transaction limit",
    r"Invalid \S+ amount: \S*",
    r"\S+ amount must not be negative",
    r"Could not read the \S+ amount from the \w+ arguments",
)

# lib/billing/payg/errors.ts. The advice that follows the first sentence may change.
_BILLING = (
    "Not enough USDC in your wallet to cover this execution.",
    "Daily pay-as-you-go spend limit reached.",
    "Pay-as-you-go spend limit for this period reached.",
    "Pay-as-you-go payment could not be processed right now.",
    "Pay-as-you-go is not fully set up for this organization.",
)

# lib/execute/native-balance.ts. Only the check for gas goes on to name the account to fund.
_SHORTFALL = r"Insufficient .* balance\. Have: [0-9.]+, Need: [0-9]*\.?[0-9]+"
_GAS_SHORTFALL = rf"{_SHORTFALL}\. Fund .*"
_TOKEN_REVERT = r"(Token transfer|Contract call) failed: .*transfer amount exceeds balance.*"


def is_refused_before_sponsor(text: str | None) -> bool:
    """Return whether the server gives this error only before it asks a gas sponsor to send."""
    return _matches(text, *_BEFORE_SPONSOR)


def is_billing_refusal(text: str | None) -> bool:
    """Return whether pay-as-you-go billing refused the send, which leaves a failed execution."""
    return text is not None and text.startswith(_BILLING)


def is_gas_shortfall(text: str | None) -> bool:
    """Return whether the paying account lacks native coin for the gas and the value sent."""
    return _matches(text, _GAS_SHORTFALL)


def is_token_shortfall(text: str | None) -> bool:
    """Return whether the paying account holds less than the amount, of a token or the coin."""
    return _matches(text, _SHORTFALL, _TOKEN_REVERT)


def _matches(text: str | None, *patterns: str) -> bool:
    return text is not None and any(re.fullmatch(each, text, re.DOTALL) for each in patterns)
