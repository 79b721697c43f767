"""What the service remembers: organisations, their keys and their executions."""

import math
from collections import deque
from typing import Any

import attrs

from ._chains import Network
from ._clock import Clock
from ._faults import Faults
from ._ledger import Asset, Ledger, Mined

DAY = 86_400
MAX_OPEN_EXECUTIONS = 100


@attrs.define(kw_only=True)
class Execution:
    """A row of the service's database: what it believes, not what happened."""

    id: str
    network: Network | None
    network_text: str
    created_at: float
    status: str = "running"
    completed_at: float | None = None
    hash: str | None = None
    receipt_status: str | None = None
    mined: Mined | None = None
    result: dict[str, Any] | None = None
    error: str | None = None
    sponsored: bool = False

    @property
    def link(self) -> str | None:
        return f"{self.network.explorer}/tx/{self.hash}" if self.network and self.hash else None


@attrs.define(kw_only=True)
class Claim:
    """An idempotency key in use: locked, or holding the answer to replay."""

    fingerprint: str
    expires_at: float = math.inf
    """A live handler renews its lock, so there is no end until it finishes or dies."""
    answer: dict[str, Any] | None = None

    @property
    def completed_id(self) -> str | None:
        answer = self.answer
        return answer["executionId"] if answer and answer["status"] == "completed" else None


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
    claims: dict[str, Claim] = attrs.field(factory=dict)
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
    recent: deque[float] = attrs.field(factory=deque)
    """When the requests that count against its rate limit arrived."""


@attrs.define(kw_only=True)
class World:
    """The settings and the parts that every route shares."""

    clock: Clock
    ledger: Ledger
    faults: Faults
    send_time: float
    poll_interval: float
    rate_limit: int | None
    daily_cap: int | None
    stablecoin_cap: int | None
    """Both caps are in 18-decimal units."""
    legacy: bool
    sponsored: bool
    id_seed: float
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
