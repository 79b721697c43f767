"""Decides which asset a row pays. Everything that names an asset must agree."""

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from .._values.account import SupportedToken
from .._values.addresses import is_address
from .._values.chains import Chain
from .._values.errors import InvalidTransfer
from .._values.text import quote_value
from .._values.transfer import NATIVE, USDC, parse_token
from ._chains import address_on
from ._problems import CellError
from ._words import words_of

TokenFinder: TypeAlias = Callable[[str], Sequence[SupportedToken]]

_SYMBOL = re.compile(r"(?!0x)[\w.+₮-]{2,16}")


@attrs.frozen
class Asset:
    token: str
    symbol: str | None
    decimals: int | None

    def __str__(self) -> str:
        return self.symbol or self.token

    def has_symbol(self, unit: str) -> bool:
        # The match is exact: USD is not USDC, and a token with no known symbol matches nothing.
        return self.symbol is not None and words_of(unit) == words_of(self.symbol)


@attrs.define
class AssetNames:
    """Resolves the names of assets on one chain."""

    chain: Chain
    find_tokens: TokenFinder
    needs_decimals: bool
    """Whether to look up a token that is given by its address, to learn its decimals."""
    given: Asset | None = None
    """The asset that was chosen for the whole file."""
    symbols: dict[str, SupportedToken] = attrs.Factory(dict)
    """The symbols that were looked up, in upper case."""

    def resolve(self, name: str) -> Asset:
        chain, symbol = self.chain, name.strip().upper()
        # On Arc the native coin is also called USDC. There the name means the token.
        if symbol == NATIVE.upper() or USDC != symbol == (chain.coin or NATIVE).upper():
            return Asset(parse_token(NATIVE, chain), chain.coin, 18)
        if _SYMBOL.fullmatch(symbol.lower()) and not (symbol == USDC and chain.usdc):
            listed = self.symbols[symbol] = self._listed(symbol)
            return Asset(listed.address, listed.symbol, listed.decimals)
        token = parse_token(name, chain)
        if token == chain.usdc:
            return Asset(token, USDC, chain.usdc_decimals)
        found = self.find_tokens(token) if self.needs_decimals and is_address(token) else ()
        return Asset(token, None, found[0].decimals if found else None)

    def _listed(self, symbol: str) -> SupportedToken:
        found = {token.address: token for token in self.find_tokens(symbol)}
        if len(found) > 1:
            raise InvalidTransfer(
                "token",
                f"KeeperHub lists several tokens as {quote_value(symbol)} on {self.chain.name}; "
                f"give the address of the one that you mean: {' or '.join(found)}",
            )
        if not found:
            raise InvalidTransfer(
                "token",
                f"{quote_value(symbol)} is not a token that KeeperHub lists on {self.chain.name}; "
                "give the contract's address, or 'native' for the chain's own coin",
            )
        return next(iter(found.values()))

    def of_row(self, cell: str | None, kind: str) -> Asset:
        """Return the asset that a row pays.

        ``cell`` is its token cell, or None if the file has no token column. ``kind`` is its
        ``token_type`` cell, as in Safe's files.
        """
        kind, given = kind.lower().replace("-", ""), self.given
        if kind in ("nft", "erc721", "erc1155"):
            raise CellError("NFTs are not supported", "delete the row, and send it another way")
        if kind not in ("", "erc20", NATIVE):
            raise CellError("the token type is not known", "write 'erc20' or 'native'")
        if cell or kind == NATIVE:
            asset = self.resolve(address_on(self.chain, cell or NATIVE))
        elif given and (cell is None or (given.token == NATIVE and not kind)):
            asset = given
        else:
            # Safe reads a blank token as the native coin, but a person may mean "same as above".
            raise CellError(
                f"{'an erc20' if kind else 'the'} row names no token",
                "give a contract's address, a symbol such as 'USDC', or 'native'"
                + ("" if kind else "; if every row pays the chain's own coin, add --token native"),
            )
        if kind and (kind == NATIVE) != (asset.token == NATIVE):
            raise CellError(f"the token type is {kind}, but the token is {asset}", "correct one")
        if given and asset.token != given.token:
            raise CellError(
                f"the row pays {asset}, but --token says {given}",
                "correct the row, or leave out --token to pay what the file says",
            )
        return given if given and given.symbol else asset


def check_decimals(cell: str, asset: Asset) -> None:
    """Check a cell of the ``decimals`` column that Safe's first files had."""
    if cell and cell != str(asset.decimals):
        known = "are not known" if asset.decimals is None else f"are {asset.decimals}"
        raise CellError(
            f"the decimals of {asset} {known}, so the row may mean another token or unit",
            "check the token; if the amounts are in whole units, add --ignore-column decimals",
        )


def check_unit(unit: str, asset: Asset) -> None:
    if unit and not asset.has_symbol(unit):
        raise CellError(
            f"the amount is marked with a unit that may not be {asset}, and nothing is converted",
            f"give the amount in whole units of {asset}, and remove the mark",
        )
