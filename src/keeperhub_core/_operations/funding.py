"""Advice on what to fund, when a send was refused for lack of money."""

from .._wire import error_texts
from .base import Operation


def funding_advice(error: str | None, operation: Operation) -> str | None:
    """Return the likely cause of KeeperHub's error and its cure, if it reports a shortfall."""
    chain = operation.value.chain
    if error_texts.is_gas_shortfall(error):
        coin = chain.coin or "its fee token"
        return f"Most likely it is out of gas: fund the signing wallet with {coin} on {chain.name}."
    if error_texts.is_token_shortfall(error):
        spending = operation.spending
        asset = spending.asset if spending.recipient else "what the call spends"
        return (
            f"Most likely the balance is too low: fund the wallet, or its Safe if one pays, with "
            f"{asset} on {chain.name}."
        )
    return None
