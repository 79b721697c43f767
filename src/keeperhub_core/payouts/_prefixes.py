"""Addresses with a chain prefix (EIP-3770), such as ``base:0x...``, which Safe's apps copy."""

import re

from .._values.chains import Chain
from ._problems import CellError

_PREFIXED = re.compile(r"([a-z][a-z0-9-]{0,30}):(0x\w*)", re.IGNORECASE)
_SHORT_NAMES = {
    1: "eth",
    11155111: "sep",
    8453: "base",
    84532: "basesep",
    42161: "arb1",
    421614: "arb-sep",
    137: "matic pol",
    80002: "polygonamoy",
    43114: "avax",
    43113: "fuji",
    10: "oeth",
    11155420: "opsep",
    56: "bnb",
    97: "bnbt",
    130: "unichain",
    1301: "unichain-sep",
    9745: "plasma",
}


def without_prefix(cell: str) -> str:
    match = _PREFIXED.fullmatch(cell)
    return match[2] if match else cell


def address_on(chain: Chain, cell: str) -> str:
    """Remove a cell's prefix, or raise ``CellError`` if the prefix is not this chain's."""
    match = _PREFIXED.fullmatch(cell)
    own = _SHORT_NAMES.get(chain.id, chain.name).split()
    if match and match[1].lower() not in (*own, chain.name):
        # A Safe's address on one chain may belong to nobody, or to someone else, on another.
        raise CellError(
            f"the prefix {match[1]!r} does not name {chain.name}, whose prefix is {own[0]!r}",
            "check --chain, or move the row to a file for its own chain",
        )
    return without_prefix(cell)
