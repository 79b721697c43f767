"""The chains that KeeperHub serves, under AgentKit's names."""

import re
from collections.abc import Iterable

import attrs

from .addresses import parse_address
from .errors import ConfigurationError, InvalidTransfer
from .text import quote_value

_LOCAL_IDS = (1337, 31337)
_SOLANA_IDS = (101, 103)
_NO_SOLANA = "KeeperHub cannot simulate Solana transfers, so they are not sent; use an EVM chain"


def _contract(value: str | None) -> str | None:
    return None if value is None else parse_address(value, "chain")


@attrs.frozen(kw_only=True)
class Chain:
    """An EVM chain. Make your own for one that a KeeperHub deployment adds."""

    id: int = attrs.field()
    name: str
    coin: str | None = "ETH"
    """The native coin's symbol, or None where only tokens can be sent."""
    usdc: str | None = attrs.field(default=None, converter=_contract)
    usdc_decimals: int = 6
    explorer_url: str | None = None

    @id.validator
    def _check_id(self, _: object, value: object) -> None:
        # The service reads the id as a JavaScript number.
        if type(value) is not int or not 0 < value < 2**53:
            raise InvalidTransfer("chain", f"{quote_value(value)} is not a chain id")
        if value in _SOLANA_IDS:
            raise InvalidTransfer("chain", _NO_SOLANA)


_USDC = {
    1: "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48",
    11155111: "0x1c7d4b196cb0c7b01d743fbc6116a902379c7238",
    8453: "0x833589fcd6edb6e08f4c7c32d4f71b54bda02913",
    84532: "0x036cbd53842c5426634e7929541ec2318f3dcf7e",
    42161: "0xaf88d065e77c8cc2239327c5edb3a432268e5831",
    421614: "0x75faf114eafb1bdbe2f0316df893fd58ce46aa4d",
    137: "0x3c499c542cef5e3811e1192ce70d8cc03d5c3359",
    80002: "0x41e94eb019c0762f9bfcf9fb1e58725bfb0e7582",
    43114: "0xb97ef9ef8734c71904d8002f8b6bc66dd9c48a6e",
    43113: "0x5425890298aed601595a70ab815c96711a31bc65",
    5042: "0x3600000000000000000000000000000000000000",
    5042002: "0x3600000000000000000000000000000000000000",
    130: "0x078d782b760474a361dda0af3839290b0ef57ad6",
    1301: "0x31d0220469e10c4e71834a79b1f276d740d3768f",
    999: "0xb88339cb7199b77e23db6e890353e22632ba630f",
    50312: "0x0ed782b8079529f7385c3eda9faf1eaa0dbc6a17",
}

CHAINS = tuple(
    Chain(id=id, name=name, coin=coin, usdc=_USDC.get(id), explorer_url=host and f"https://{host}")
    for id, name, coin, host in (
        (1, "ethereum-mainnet", "ETH", "etherscan.io"),
        (11155111, "ethereum-sepolia", "ETH", "sepolia.etherscan.io"),
        (560048, "ethereum-hoodi", "ETH", None),
        (8453, "base-mainnet", "ETH", "basescan.org"),
        (84532, "base-sepolia", "ETH", "sepolia.basescan.org"),
        (42161, "arbitrum-mainnet", "ETH", "arbiscan.io"),
        (421614, "arbitrum-sepolia", "ETH", "sepolia.arbiscan.io"),
        (137, "polygon-mainnet", "POL", "polygonscan.com"),
        (80002, "polygon-amoy", "POL", "amoy.polygonscan.com"),
        (43114, "avalanche-mainnet", "AVAX", "snowtrace.io"),
        (43113, "avalanche-fuji", "AVAX", "testnet.snowtrace.io"),
        (10, "optimism-mainnet", "ETH", "optimistic.etherscan.io"),
        (11155420, "optimism-sepolia", "ETH", "sepolia-optimism.etherscan.io"),
        (56, "bnb-mainnet", "BNB", "bscscan.com"),
        (97, "bnb-testnet", "BNB", "testnet.bscscan.com"),
        (4217, "tempo-mainnet", None, "explore.mainnet.tempo.xyz"),
        (42431, "tempo-testnet", None, "explore.testnet.tempo.xyz"),
        (9745, "plasma-mainnet", "XPL", "plasmascan.to"),
        (9746, "plasma-testnet", "XPL", "testnet.plasmascan.to"),
        (16661, "0g-mainnet", "0G", "chainscan.0g.ai"),
        (16602, "0g-testnet", "0G", "chainscan-galileo.0g.ai"),
        (4663, "robinhood-mainnet", "ETH", None),
        (46630, "robinhood-testnet", "ETH", None),
        (5042, "arc-mainnet", "USDC", None),
        (5042002, "arc-testnet", "USDC", None),
        (130, "unichain-mainnet", "ETH", None),
        (1301, "unichain-sepolia", "ETH", None),
        (999, "hyperevm-mainnet", "HYPE", None),
        (5031, "somnia-mainnet", "SOMI", None),
        (50312, "somnia-testnet", "SOMI", None),
    )
)
# The names that wallets and explorers use. A coin's symbol, such as ETH, is no chain's name, and
# neither is "mainnet", which every family of chains has.
_OTHER_NAMES = {
    11155111: ("sepolia",),
    560048: ("hoodi",),
    42161: ("arbitrum-one",),
    137: ("polygon-pos",),
    80002: ("amoy",),
    43114: ("avalanche-c-chain",),
    43113: ("fuji",),
    10: ("op-mainnet",),
    11155420: ("op-sepolia",),
    56: ("bsc", "bnb-chain", "bnb-smart-chain", "binance-smart-chain"),
    97: ("bsc-testnet", "bnb-smart-chain-testnet"),
}
_BY_TEXT = {
    text: chain
    for chain in CHAINS
    for text in (
        str(chain.id),
        chain.name,
        chain.name.removesuffix("-mainnet"),
        *_OTHER_NAMES.get(chain.id, ()),
    )
    if text != (chain.coin or "").lower()
}


def find_chain(text: str) -> Chain | None:
    """The chain with this decimal id, name or everyday name, such as "Arbitrum One"."""
    return _BY_TEXT.get("-".join(text.lower().replace("_", " ").split()))


def is_testnet(chain: Chain) -> bool:
    """Whether the chain's money is play money. A chain that is in doubt is taken for a mainnet."""
    if known := find_chain(str(chain.id)):
        return not known.name.endswith("-mainnet")
    return chain.id in _LOCAL_IDS or chain.name.lower().endswith(("testnet", "sepolia"))


def parse_chain(value: object) -> Chain:
    """Return the chain that has this name or id, or raise ``InvalidTransfer``."""
    if isinstance(value, Chain):
        return value
    text = value.strip().lower() if isinstance(value, str) else quote_value(value)
    # "base" alone never chooses "base-mainnet": a guess between networks spends real money.
    if (chain := find_chain(text)) and chain.name != f"{text}-mainnet":
        return chain
    if text.startswith("solana") or text in map(str, _SOLANA_IDS):
        raise InvalidTransfer("chain", _NO_SOLANA)
    near = [chain.name for chain in CHAINS if text and text in chain.name.split("-")]
    choices = ", ".join(near or (chain.name for chain in CHAINS))
    raise InvalidTransfer(
        "chain", f"{quote_value(value)} is not a supported chain; use its id or one of {choices}"
    )


def parse_node_urls(variable: str, flags: Iterable[str] = ()) -> dict[Chain, str]:
    """Read the ``CHAIN=URL`` pairs in ``KEEPERHUB_RPC_URLS``, and then any from ``--rpc-url``."""
    # A URL can hold a comma, so one separates pairs only where another pair or nothing follows.
    listed = filter(None, re.split(r"\s+|,(?=\s|[\w-]+=http|$)", variable))
    nodes = {}
    for pair in (*listed, *flags):
        name, _, url = pair.partition("=")
        if not (chain := find_chain(name)) or not url:
            # The pair is not shown, because a node's URL often holds a key.
            raise ConfigurationError(
                "KEEPERHUB_RPC_URLS and --rpc-url take CHAIN=URL, where CHAIN is a supported "
                "chain's name or id, such as base-sepolia"
            )
        nodes[chain] = url
    return nodes
