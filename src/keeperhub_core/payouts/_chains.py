"""How files name chains: by everyday names, and by address prefixes such as ``base:0x...``."""

import re
from collections.abc import Iterable

from .._values.addresses import is_address
from .._values.chains import CHAINS, Chain, find_chain
from ._problems import CellError
from ._words import word_set, words_of

STAGES = word_set("mainnet testnet sepolia hoodi amoy fuji")
"""The words that tell a family's chains apart."""
FAMILIES = {chain.name.partition("-")[0] for chain in CHAINS} | word_set(
    "solana gnosis tron celo fantom zksync starknet linea"
)
CHAIN_WORDS = FAMILIES - {"bnb"} | STAGES | {"bsc"}
"""The words that name a chain by themselves. "BNB" is more often the coin."""
ALIASES = {
    "eth": "ethereum",
    "arb": "arbitrum",
    "op": "optimism",
    "matic": "polygon",
    "avax": "avalanche",
    "bsc": "bnb",
    "binance": "bnb",
    "hyper": "hyperevm",
}
FILLER = word_set("one pos smart c chain network evm")
"""Words that are part of a chain's everyday name, as in "Arbitrum One", and tell nothing."""

# These prefixes are EIP-3770's, which Safe's apps copy with an address.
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


def names_chain(text: str, chain: Chain) -> bool:
    """Tell whether text is this chain's id, name or everyday name, and no other chain's."""
    words = words_of(text)
    named = find_chain(text) or find_chain(" ".join(word for word in words if word not in FILLER))
    return named.id == chain.id if named else words in (words_of(chain.name), [str(chain.id)])


def could_name(words: Iterable[str], chain: Chain) -> bool:
    """Tell whether each word fits this chain, as "base" and "testnet" fit base-sepolia."""
    own = set(words_of(chain.name))
    if "mainnet" not in own:
        own.add("testnet")
    return own.issuperset(ALIASES.get(word, word) for word in words)


def check_chain(cell: str, chain: Chain) -> None:
    if cell and not names_chain(cell, chain):
        raise CellError(
            f"the row's chain may not be {chain.name}",
            f"write {chain.name} or {chain.id}, or move the row to a file for its own chain",
        )


def without_prefix(cell: str) -> str:
    match = _PREFIXED.fullmatch(cell)
    return match[2] if match else cell


def holds_address(cell: str) -> bool:
    return is_address(without_prefix(cell))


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
