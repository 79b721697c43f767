"""The recipients that could never spend a payment: token contracts and burn addresses."""

from .chains import CHAINS, Chain
from .errors import InvalidTransfer
from .text import quote_value

_LAST_RESERVED_ADDRESS = 0xFFFF
"""The lowest addresses are kept for precompiled contracts. They include 0x…0001 and 0x…dEaD."""
_BURN_ADDRESSES = {
    "0xdead000000000000000000000000000000000000",
    "0xdead000000000000000042069420694206942069",
    "0x" + "dead" * 10,
    "0x" + "e" * 40,  # Many protocols use this one to mean the native coin.
    "0x" + "f" * 40,
}
USDC_HOMES = {chain.usdc: chain for chain in CHAINS if chain.usdc}


def parse_allow_burn(value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidTransfer("allow_burn", f"give True or False, not {quote_value(value)}")
    return value


def recipient_problem(recipient: str, token: str, chain: Chain, allow_burn: bool) -> str | None:
    """Return why the recipient must not be paid, as far as that is known without asking anyone.

    Another chain's token counts too, since nobody has a key for its address on this one.
    """
    if recipient == token:
        return token_contract_problem(recipient, "the token's own contract")
    if home := (chain if recipient == chain.usdc else USDC_HOMES.get(recipient)):
        return token_contract_problem(recipient, f"USDC's contract on {home.name}")
    is_burn = int(recipient, 16) <= _LAST_RESERVED_ADDRESS or recipient in _BURN_ADDRESSES
    if is_burn and not allow_burn:
        return (
            f"{recipient} is a burn address, so nobody could ever spend the money; give the "
            "payee's address, or burn it on purpose with allow_burn=True or --allow-burn"
        )
    return None


def token_contract_problem(recipient: str, contract: str) -> str:
    return f"{recipient} is {contract}, which cannot give the money back; give the payee's address"
