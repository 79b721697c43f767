"""Which asset a row pays. Everything in the file that names an asset or a chain must agree."""

import attrs

from .._values.chains import Chain, find_chain
from .._values.transfer import NATIVE, USDC, parse_token
from ._problems import Refused
from ._words import words_of


@attrs.frozen
class Asset:
    token: str
    symbol: str | None
    decimals: int | None

    def __str__(self) -> str:
        return self.symbol or self.token

    def is_called(self, unit: str) -> bool:
        # A dollar is not a USDC, and an unknown contract's symbol cannot be checked here.
        return self.symbol is not None and words_of(unit) == words_of(self.symbol)


def asset_named(name: str, chain: Chain) -> Asset:
    # Where the coin is itself called USDC, the name keeps the meaning that Transfer gives it.
    is_coin = chain.coin is not None and USDC != name.upper() == chain.coin.upper()
    token = parse_token(NATIVE if is_coin else name, chain)
    if token == NATIVE:
        return Asset(token, chain.coin, 18)
    if token == chain.usdc:
        return Asset(token, USDC, chain.usdc_decimals)
    return Asset(token, None, None)


def row_asset(cell: str | None, kind: str, chain: Chain, given: Asset | None) -> Asset:
    """``cell`` is None where the file has no token column; ``kind`` is Safe's ``token_type``."""
    kind = kind.lower().replace("-", "")
    if kind in ("nft", "erc721", "erc1155"):
        raise Refused("NFTs are not supported", "delete the row, and send the NFT another way")
    if kind not in ("", "erc20", NATIVE):
        raise Refused("the token type is not known", "write 'erc20' or 'native'")
    if cell or kind == NATIVE:
        asset = asset_named(cell or NATIVE, chain)
    elif cell is None and given:
        asset = given
    else:
        # To Safe a blank token is the native coin; to a person it is "as above".
        raise Refused(
            f"{'an erc20' if kind else 'the'} row names no token",
            "give a contract's address, 'USDC', or 'native' for the chain's own coin",
        )
    if kind and (kind == NATIVE) != (asset.token == NATIVE):
        raise Refused(f"the token type is {kind}, but the token is {asset}", "correct one of them")
    if given and asset != given:
        raise Refused(
            f"the row pays {asset}, but --token says {given}",
            "correct the row, or leave out --token to pay what the file says",
        )
    return asset


def check_unit(unit: str, asset: Asset) -> None:
    if unit and not asset.is_called(unit):
        raise Refused(
            f"the amount is marked with a unit that may not be {asset}, and nothing is converted",
            f"give the amount in whole units of {asset}, and remove the mark",
        )


def check_chain(cell: str, chain: Chain) -> None:
    name = "-".join(cell.lower().replace("_", " ").split())
    named = find_chain(name)
    if name not in ("", chain.name.lower(), str(chain.id)) and not (named and named.id == chain.id):
        raise Refused(
            f"the row's chain may not be {chain.name}",
            f"write {chain.name} or {chain.id}, or move the row to a file for its own chain",
        )
