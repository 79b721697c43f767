"""The chains and tokens that the modelled deployment has."""

from typing import NamedTuple

NATIVE = "native"
"""Stands in for a token's address when the asset is the chain's native coin."""


class Network(NamedTuple):
    """A chain of the modelled deployment."""

    id: int
    slug: str
    symbol: str
    """The native coin's symbol as the service gives it, which is sometimes wrong."""
    testnet: bool
    explorer: str
    usdc: str | None = None


_ROWS: tuple[tuple[int, str, str, bool, str], ...] = (
    (1, "ethereum-mainnet", "ETH", False, "etherscan.io"),
    (11155111, "ethereum-sepolia", "ETH", True, "sepolia.etherscan.io"),
    (560048, "ethereum-hoodi", "ETH", True, "hoodi.etherscan.io"),
    (8453, "base-mainnet", "BASE", False, "basescan.org"),
    (84532, "base-sepolia", "BASE", True, "sepolia.basescan.org"),
    (42161, "arbitrum-mainnet", "ETH", False, "arbiscan.io"),
    (421614, "arbitrum-sepolia", "ETH", True, "sepolia.arbiscan.io"),
    (137, "polygon-mainnet", "MATIC", False, "polygonscan.com"),
    (80002, "polygon-amoy", "MATIC", True, "amoy.polygonscan.com"),
    (43114, "avalanche-mainnet", "AVAX", False, "snowtrace.io"),
    (43113, "avalanche-fuji", "AVAX", True, "testnet.snowtrace.io"),
    (10, "optimism-mainnet", "ETH", False, "optimistic.etherscan.io"),
    (11155420, "optimism-sepolia", "ETH", True, "sepolia-optimism.etherscan.io"),
    (56, "bnb-mainnet", "BNB", False, "bscscan.com"),
    (97, "bnb-testnet", "BNB", True, "testnet.bscscan.com"),
    (4217, "tempo-mainnet", "TEMPO", False, "explore.mainnet.tempo.xyz"),
    (42431, "tempo-testnet", "TEMPO", True, "explore.testnet.tempo.xyz"),
    (9745, "plasma-mainnet", "XPL", False, "plasmascan.to"),
    (9746, "plasma-testnet", "XPL", True, "testnet.plasmascan.to"),
    (16661, "0g-mainnet", "0G", False, "chainscan.0g.ai"),
    (16602, "0g-testnet", "0G", True, "chainscan-galileo.0g.ai"),
    (101, "solana-mainnet", "SOL", False, "solscan.io"),
    (103, "solana-devnet", "SOL", True, "solscan.io/?cluster=devnet"),
    # No recorded reply names these chains' explorers.
    (4663, "robinhood-mainnet", "ETH", False, "explorer.invalid"),
    (46630, "robinhood-testnet", "ETH", True, "explorer.invalid"),
    (5042, "arc-mainnet", "USDC", False, "explorer.invalid"),
    (5042002, "arc-testnet", "USDC", True, "explorer.invalid"),
    (130, "unichain-mainnet", "ETH", False, "explorer.invalid"),
    (1301, "unichain-sepolia", "ETH", True, "explorer.invalid"),
    (999, "hyperevm-mainnet", "HYPE", False, "explorer.invalid"),
    (5031, "somnia-mainnet", "SOMI", False, "explorer.invalid"),
    (50312, "somnia-testnet", "SOMI", True, "explorer.invalid"),
)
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

NETWORKS = {
    number: Network(number, slug, symbol, testnet, f"https://{host}", _USDC.get(number))
    for number, slug, symbol, testnet, host in _ROWS
}
SOLANA = frozenset({101, 103})
WITHOUT_COIN = frozenset({4217, 42431})
_BY_TEXT = {text: n for n in NETWORKS.values() for text in (str(n.id), n.slug)}


def find_network(chain: object) -> Network | None:
    return _BY_TEXT.get(str(chain))
