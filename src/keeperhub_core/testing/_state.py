"""The modelled service's state: its settings, organisations, API keys and executions."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import attrs

from ._chains import Network
from ._clock import Clock
from ._faults import FaultQueues
from ._ledger import Asset, ChainReceipt, Ledger, Payment
from ._memory_node import MemoryNode

DAY = 86_400
MAX_OPEN_EXECUTIONS = 100


@attrs.define(kw_only=True)
class Execution:
    """A row of the service's database. It holds what the service reports, which may be wrong."""

    id: str
    kind: str
    """``"transfer"`` or ``"contract-call"``."""
    network: Network | None
    network_text: str
    created_at: float
    status: str = "running"
    completed_at: float | None = None
    hash: str | None = None
    receipt_status: str | None = None
    mined: ChainReceipt | None = None
    result: dict[str, Any] | None = None
    error: str | None = None
    sponsored: bool = False

    @property
    def link(self) -> str | None:
        """The transaction's page on the chain's block explorer."""
        return f"{self.network.explorer}/tx/{self.hash}" if self.network and self.hash else None


@attrs.define
class IdempotencyRecord:
    """An idempotency key in use. It is locked until it has a reply to replay."""

    fingerprint: str
    expires_at: float = math.inf
    """A live handler renews its lock, so the record lasts until the handler finishes or crashes."""
    reply: dict[str, Any] | None = None

    @property
    def completed_id(self) -> str | None:
        reply = self.reply
        return reply["executionId"] if reply and reply["status"] == "completed" else None


@attrs.frozen
class Safe:
    id: str
    address: str
    active: bool


@attrs.define
class Organisation:
    wallet: str
    safes: dict[int, Safe] = attrs.field(factory=dict)
    keys: list["ApiKey"] = attrs.field(factory=list)
    idempotency: dict[tuple[str, str | None], IdempotencyRecord] = attrs.field(factory=dict)
    """The idempotency keys in use, by route and key."""
    executions: dict[str, Execution] = attrs.field(factory=dict)
    runs: list[Execution] = attrs.field(factory=list)
    """The same executions, oldest first."""
    live_handlers: int = 0
    nonce_free_at: dict[str, float] = attrs.field(factory=dict)
    wei_by_day: dict[int, int] = attrs.field(factory=dict)

    def payer(self, network: Network | None) -> str:
        """Return the account that money leaves: the chain's active Safe, or else the wallet."""
        safe = self.safes.get(network.id) if network else None
        return safe.address if safe and safe.active else self.wallet


@attrs.define
class ApiKey:
    organisation: Organisation
    prefix: str
    read_only: bool = False
    has_creator: bool = True
    recent_requests: deque[float] = attrs.field(factory=deque)
    """When the requests that count against its rate limit arrived."""


@attrs.define(kw_only=True)
class World:
    """The settings and the state that all routes share."""

    clock: Clock
    ledger: Ledger
    node: MemoryNode
    faults: FaultQueues
    send_time: float
    poll_interval: float
    retry_after: float
    rate_limit: int | None
    daily_cap: int | None
    stablecoin_cap: int | None
    """Both caps are in 18-decimal units."""
    legacy: bool
    ignores: frozenset[str]
    sponsored: bool
    traces: bool
    id_seed: float
    keys: dict[str, ApiKey] = attrs.field(factory=dict)
    unsettled: dict[str, Callable[[], Payment | None]] = attrs.field(factory=dict)
    """For each execution that has not settled, a function that gives what it may still pay."""
    executions_started: int = 0
    tokens: dict[tuple[int, str], Asset] = attrs.field(factory=dict)
    """The tokens that a test added, by chain id and address."""
    unreadable: set[tuple[int, str]] = attrs.field(factory=set)
    """The chain ids and tokens whose balances the service fails to read."""

    def listed_tokens(self, network: Network) -> dict[str, Asset]:
        """Return the chain's supported tokens by address."""
        usdc = [Asset(network.usdc, "USDC", 6, True, stablecoin=True)] if network.usdc else []
        added = [asset for (chain_id, _), asset in self.tokens.items() if chain_id == network.id]
        return {asset.address: asset for asset in (*usdc, *added) if asset.listed}
