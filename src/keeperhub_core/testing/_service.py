"""The model's public class."""

import math
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any, Literal

from ._chains import NATIVE, Network, find_network
from ._clock import Clock
from ._contracts import compile_contract
from ._faults import Fault, FaultQueues, RequestKind
from ._formats import fake_hash, is_address, setting_to_units, to_text
from ._http import Delivery, Exchange, Request
from ._ledger import Asset, ChainReceipt, ExecutedCall, Ledger, Payment
from ._memory_ledger import MemoryLedger
from ._memory_node import MemoryNode
from ._routes import classify, handle
from ._state import ApiKey, Execution, Organisation, Safe, World

Amount = str | int | Decimal
"""An amount in whole units, such as ``"1.5"`` for 1.5 USDC."""


class Service:
    """KeeperHub's direct-execution API, with a ledger that says what was really paid.

    The same calls always give the same replies, and ``copy.deepcopy`` forks a model. It is
    not thread-safe. The wallet starts with 10 of each chain's coin, and 1,000 USDC wherever
    KeeperHub lists it. Gas is free.

    Args:
        now: Where the clock starts, in seconds since the epoch.
        api_key: The key that it accepts; ``add_key`` makes more.
        wallet: The address that pays.
        send_time: Seconds that a send takes once it has the chain's nonce lock.
        poll_interval: The hint, in seconds, on a status that is not final.
        retry_after: The ``Retry-After`` of an injected 429.
        rate_limit: Requests a minute for each API key; None for no limit.
        daily_cap: Native coin per UTC day, over all chains; None for no cap.
        stablecoin_cap: USD per stablecoin transfer or approval; None for no cap.
        legacy: Be an older server. It holds a key for 24 hours after a failure, names
            networks in words, and leaves out ``broadcastAttempted``, ``failureKind``,
            ``pollIntervalHint`` and the hash in a send's reply.
        ignores: What a self-hosted server from before mid-2026 knows nothing of: ``"keys"``,
            ``"simulate"`` or both. Its daily cap's reply then has no ``effectiveDailyCapWei``.
        sponsored: Report sends as paid for by a gas sponsor.
        traces: Whether a completed contract call's status has ``executedCall``.
        ledger: The chain to settle on. The default keeps every chain in memory.

    Raises:
        ValueError: An argument is not a valid address, amount or duration. The methods raise it
            too, for those and for an unknown chain or token.
    """

    def __init__(
        self,
        *,
        now: float = 1_800_000_000.0,
        api_key: str = "kh_sandbox",
        wallet: str = "0x5a4db0c5a4db0c5a4db0c5a4db0c5a4db0c5a4db",
        send_time: float = 0,
        poll_interval: float = 2,
        retry_after: float = 1,
        rate_limit: int | None = 60,
        daily_cap: Amount | None = "0.02",
        stablecoin_cap: Amount | None = 100,
        legacy: bool = False,
        ignores: Collection[Literal["keys", "simulate"]] = (),
        sponsored: bool = False,
        traces: bool = True,
        ledger: Ledger | None = None,
    ) -> None:
        self._clock = Clock(now)
        self._memory = MemoryLedger(self._clock)
        self._world = World(
            clock=self._clock,
            ledger=ledger or self._memory,
            node=MemoryNode(self._memory, self._clock),
            faults=FaultQueues(),
            send_time=_duration(send_time),
            poll_interval=_duration(poll_interval),
            retry_after=_duration(retry_after),
            rate_limit=rate_limit,
            daily_cap=None if daily_cap is None else setting_to_units(daily_cap, 18),
            stablecoin_cap=None if stablecoin_cap is None else setting_to_units(stablecoin_cap, 18),
            legacy=legacy,
            ignores=frozenset(ignores),
            sponsored=sponsored,
            traces=traces,
            id_seed=now,
            tokens=self._memory.tokens,
        )
        self._organisations: dict[str, Organisation] = {}
        self.wallet = _address(wallet)
        """The paying wallet of ``api_key``'s organisation, in lower case."""
        self.api_key = self.add_key(api_key)
        self.requests: list[Request] = []
        """Every request so far, lost ones too, oldest first."""

    @property
    def now(self) -> float:
        """The model's clock, in seconds since the epoch. Every reply's ``Date`` reads it."""
        return self._clock.now

    @property
    def next_event(self) -> float | None:
        """When the model next does something by itself, if ever."""
        return self._clock.next_event

    @property
    def payments(self) -> list[Payment]:
        """The payments really made, oldest first, including those that contract calls made."""
        return list(self._world.ledger.payments)

    @property
    def calls(self) -> list[ExecutedCall]:
        """The contract calls really executed, oldest first. Reverted calls are left out."""
        return list(self._world.ledger.calls)

    @property
    def in_flight(self) -> list[Payment]:
        """The payments whose handler is still running, or whose transaction is not yet mined.

        ``hash`` is empty before the broadcast. A dropped transaction counts until the
        reconciler gives it up. A contract call appears as a native payment of its value, which
        may be zero, to the contract.
        """
        return [payment for pending in self._world.unsettled.values() if (payment := pending())]

    @property
    def executions(self) -> list[Execution]:
        """The service's own records of ``wallet``'s executions, oldest first. They may be wrong."""
        return list(self._organisations[self.wallet].runs)

    def receipt(self, tx_hash: str) -> ChainReceipt | None:
        """Return a transaction's receipt as the chain has it, or None if it is not mined."""
        return self._world.ledger.receipt(tx_hash)

    def receive(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes = b""
    ) -> Delivery:
        """Handle an HTTP request at the current time, and return the reply.

        ``target`` is the path and query. If the delivery is not yet ``ready``, advance the clock
        to its ``ready_at``.
        """
        kind, fields = classify(method, target, body)
        request = Request(
            kind=kind,
            method=method,
            target=target,
            headers={name.lower(): value for name, value in headers.items()},
            body=body,
            at=self.now,
            fault=self._world.faults.take(kind),
        )
        self.requests.append(request)
        exchange = Exchange(request, self._clock)
        handle(self._world, exchange, fields)
        self._clock.advance(0)
        return exchange.delivery

    def advance(self, seconds: float) -> None:
        """Move the clock forward, and run everything that falls due, in order."""
        self._clock.advance(_duration(seconds))

    def inject(
        self, fault: Fault | str, on: RequestKind | None = None, times: int | None = 1
    ) -> None:
        """Queue a fault behind those already waiting for the same kind of request.

        Args:
            fault: What goes wrong. Faults of an execution have a queue of their own, which
                refusals and replays leave alone.
            on: ``"simulate"``, ``"send"``, ``"key"``, ``"status"``, ``"runs"``, ``"user"``,
                ``"node"`` or ``"other"``. The default is ``"send"``, but it is ``"simulate"`` for
                ``SIMULATOR_DOWN``, ``"status"`` for ``NOT_FOUND`` and ``"runs"`` for
                ``RUNS_MISCOUNTED``. A contract read counts as ``"simulate"``.
            times: How many times in a row; None for every time, until ``clear_faults``.
        """
        self._world.faults.add(Fault(fault), on, times)

    def clear_faults(self) -> None:
        """Drop the queued faults, and make every balance readable again."""
        self._world.faults.clear()
        self._world.unreadable.clear()

    def node_path(self, chain: int | str) -> str:
        """Return the path at which ``receive`` answers JSON-RPC for a chain, as a node would."""
        self._require_memory_ledger()
        return f"/node/{_network(chain).id}"

    def set_node_lag(self, seconds: float) -> None:
        """Make the node show each chain as it was this long ago."""
        self._require_memory_ledger()
        self._world.node.lag = _duration(seconds)

    def add_key(
        self,
        key: str | None = None,
        *,
        wallet: str | None = None,
        read_only: bool = False,
        has_creator: bool = True,
    ) -> str:
        """Accept one more API key, and return it.

        Args:
            key: The key. By default one is generated.
            wallet: Another wallet is another organisation, which has its own executions and
                idempotency keys.
            read_only: The key can read and simulate, but cannot send.
            has_creator: With False the key is an old one, which can pay but gets a 400 from
                ``/api/user``.
        """
        wallet = _address(wallet or self.wallet)
        self._memory.wallets.add(wallet)
        organisation = self._organisations.setdefault(wallet, Organisation(wallet))
        key = key or f"kh_{len(self._world.keys) + 1:05}_sandbox"
        self._world.keys[key] = ApiKey(organisation, key[:8], read_only, has_creator)
        organisation.keys.append(self._world.keys[key])
        return key

    def add_safe(self, chain: int | str, address: str | None = None, *, active: bool = True) -> str:
        """Give the organisation an empty Safe on a chain, and return its address.

        An ``active`` Safe pays for every send on its chain, while dry runs still try the wallet.
        """
        chain_id = _network(chain).id
        address = _address(address or "0x" + fake_hash("safe", chain_id)[:40])
        self._organisations[self.wallet].safes[chain_id] = Safe(f"safe-{chain_id}", address, active)
        return address

    def add_recipient(self, chain: int | str, address: str, *, returns: bytes) -> None:
        """Make ``address`` a contract that accepts the native coin and returns these bytes."""
        self._require_memory_ledger()
        self._memory.recipient_outputs[_network(chain).id, _address(address)] = returns

    def add_contract(self, chain: int | str, address: str, functions: Mapping[str, Any]) -> None:
        """Put a scripted contract on a chain, or replace its functions and keep its state.

        Args:
            functions: Maps a signature, such as ``"deposit(uint256) payable returns (uint256)"``,
                to a value to return, a ``Revert`` to raise, or a Python function. The function
                is given a ``ContractContext`` and the arguments. It also runs for dry runs, so
                it must keep all its state in the context. Any other exception that it raises
                becomes a revert reason.
        """
        self._require_memory_ledger()
        self._memory.contracts[_network(chain).id, _address(address)] = compile_contract(functions)

    def fail_balance_reads(self, chain: int | str, token: str) -> None:
        """Make the balances route fail to read a token, or with ``"native"`` the whole chain."""
        chain_id, asset = self._asset(chain, token)
        self._world.unreadable.add((chain_id, asset.address))

    def add_token(
        self,
        chain: int | str,
        address: str,
        *,
        symbol: str = "TKN",
        decimals: int = 18,
        balance: Amount = 1000,
        returns: bool | None = True,
        stablecoin: bool = False,
        listed: bool = True,
    ) -> None:
        """Put a token on a chain, and ``balance`` of it in the wallet.

        Args:
            returns: What its ``transfer`` returns. None is like USDT, and with False the
                transaction succeeds while nothing moves.
            stablecoin: Whether the stablecoin limit applies to it.
            listed: Whether the supported tokens and the balances include it.
        """
        self._require_memory_ledger()
        asset = Asset(_address(address), symbol, decimals, returns, stablecoin, listed)
        self._memory.tokens[_network(chain).id, asset.address] = asset
        self.set_balance(chain, address, balance)

    def balance(self, chain: int | str, token: str, *, wallet: str | None = None) -> Decimal:
        """Return a balance in whole units. The arguments are those of ``set_balance``."""
        chain_id, asset = self._asset(chain, token)
        units = self._world.ledger.balance(chain_id, asset, _address(wallet or self.wallet))
        return Decimal(to_text(units, asset.decimals))

    def set_balance(
        self, chain: int | str, token: str, amount: Amount, *, wallet: str | None = None
    ) -> None:
        """Fund or drain ``wallet``, by default the paying one.

        Args:
            chain: An id, or a name such as ``"base-sepolia"``.
            token: ``"native"``, ``"USDC"`` or an address.
            amount: In whole units.
        """
        chain_id, asset = self._asset(chain, token)
        units = setting_to_units(amount, asset.decimals)
        self._world.ledger.set_balance(chain_id, asset, _address(wallet or self.wallet), units)

    def _require_memory_ledger(self) -> None:
        if self._world.ledger is not self._memory:
            raise ValueError("a node of your own has its own URL, tokens and contracts")

    def _asset(self, chain: int | str, token: str) -> tuple[int, Asset]:
        network = _network(chain)
        if token == NATIVE:
            return network.id, Asset(NATIVE, network.symbol, 18)
        address = network.usdc if token == "USDC" else _address(token)
        asset = self._world.ledger.token(network.id, address) if address else None
        if asset is None:
            raise ValueError(f"there is no token {token} on {network.slug}")
        return network.id, asset


def _network(chain: int | str) -> Network:
    network = find_network(chain)
    if network is None:
        raise ValueError(f"there is no chain {chain!r}")
    return network


def _address(text: str) -> str:
    if not is_address(text.lower()):
        raise ValueError(f"{text!r} is not an address")
    return text.lower()


def _duration(seconds: float) -> float:
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{seconds!r} is not a length of time")
    return seconds
