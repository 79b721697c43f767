"""The sandbox's public class."""

import os
import ssl
import time
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Self, TypedDict, Unpack

from keeperhub_core.testing import (
    Amount,
    ExecutedCall,
    Execution,
    Fault,
    Payment,
    Request,
    RequestKind,
    Service,
)

from ._live import LiveService
from ._node import NodeLedger
from ._server import Server


class _Options(TypedDict, total=False):
    api_key: str
    wallet: str
    send_time: float
    poll_interval: float
    retry_after: float
    rate_limit: int | None
    daily_cap: Amount | None
    stablecoin_cap: Amount | None
    legacy: bool
    sponsored: bool
    traces: bool


class Sandbox:
    """A model of KeeperHub, served on 127.0.0.1 for the length of a ``with`` block.

    ::

        with Sandbox() as sandbox:
            sandbox.inject(Fault.REPLY_LOST)
            pay_the_invoice(base_url=sandbox.url, api_key=sandbox.api_key)
            assert len(sandbox.payments) == 1

    It runs in threads of its own, so it suits sync and async tests alike, and any thread may
    call it. Its clock is real time plus what ``advance`` has added.

    Args:
        port: The port to listen on; by default a free one.
        ssl_context: A server context, to serve HTTPS.
        node_url: An anvil node on loopback to settle on, in place of the model's own ledger.
            Only its chain is served, and the wallet is its first account. A transaction that
            it has not mined is ``unconfirmed``; ``advance(120)`` makes the service look again.
        relay: With a node, send through this contract from the node's second account, as
            sponsored sends go. The wallet delegates to the same contract (EIP-7702), which
            needs ``relay(address wallet, address to, uint256 value, bytes data)``. At the
            address of KeeperHub's gas station, it is called as that contract is.
        safe: With a node, pay from this contract, which needs ``execute(address to, uint256
            value, bytes data)``. Dry runs still try the wallet, and an inner call that fails
            is still reported as completed. Give it as ``wallet`` too, for a service that
            names the Safe as the payer.
        options: Those of ``keeperhub_core.testing.Service``, except ``now``. Its limits and
            caps are on by default, as on the live service.

    Raises:
        ValueError: An argument is invalid. The methods are those of ``Service``, which describes
            their arguments, and they raise it too.
        ConnectionError: No anvil node answers at ``node_url``.
    """

    def __init__(
        self,
        *,
        port: int = 0,
        ssl_context: ssl.SSLContext | None = None,
        node_url: str | None = None,
        relay: str | None = None,
        safe: str | None = None,
        **options: Unpack[_Options],
    ) -> None:
        node = None
        if node_url:
            node = NodeLedger(node_url, relay=relay, safe=safe)
            options.setdefault("wallet", node.signer)
            options.setdefault("sponsored", relay is not None)
        elif relay or safe:
            raise ValueError("relay and safe are contracts on a node: give node_url too")
        service = Service(now=time.time(), ledger=node, **options)
        if node and safe:  # The ledger routes the sends itself, so the service only lists the Safe.
            service.add_safe(node.chain_id, safe, active=False)
        self.api_key = service.api_key
        """The key that it accepts."""
        self.wallet = service.wallet
        """The address that pays, in lower case."""
        self._live = LiveService(service, node.advance if node else None)
        self._node_url = node_url
        self._port = port
        self._ssl_context = ssl_context
        self._server: Server | None = None

    def __enter__(self) -> Self:
        if self._server:
            raise RuntimeError("a Sandbox serves only once; make a new one")
        self._server = Server(self._live, self._port, self._ssl_context)
        if os.environ.get("KEEPERHUB_TEST_URLS"):  # A test with the fixture may use its own too.
            os.environ["KEEPERHUB_TEST_URLS"] += f" {self.url}"
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._server:
            self._server.stop()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()

    @property
    def url(self) -> str:
        """The base URL to give a client."""
        if self._server is None:
            raise RuntimeError("a Sandbox has no URL until its with block is entered")
        return f"{'https' if self._ssl_context else 'http'}://127.0.0.1:{self._server.port}"

    @property
    def now(self) -> float:
        """The sandbox's clock, in seconds since the epoch."""
        with self._live.locked() as service:
            return service.now

    @property
    def payments(self) -> list[Payment]:
        """The payments really made, oldest first, whatever the replies said."""
        with self._live.locked() as service:
            return service.payments

    @property
    def calls(self) -> list[ExecutedCall]:
        """The contract calls really executed, oldest first, whatever the replies said."""
        with self._live.locked() as service:
            return service.calls

    @property
    def executions(self) -> list[Execution]:
        """The service's own records of ``wallet``'s executions, oldest first."""
        with self._live.locked() as service:
            return service.executions

    @property
    def in_flight(self) -> list[Payment]:
        """The payments whose handler is still running, or whose transaction is not yet mined."""
        with self._live.locked() as service:
            return service.in_flight

    @property
    def requests(self) -> list[Request]:
        """Every request so far, lost ones too, oldest first."""
        with self._live.locked() as service:
            return list(service.requests)

    def advance(self, seconds: float) -> None:
        """Move the clock forward: 120 runs the reconciler, and 86,400 frees every key."""
        self._live.advance(seconds)

    def rpc_url(self, chain: int | str) -> str:
        """Return the URL of a JSON-RPC node for a chain, to put in a client's ``rpc_urls``."""
        with self._live.locked() as service:
            return self._node_url or self.url + service.node_path(chain)

    def set_node_lag(self, seconds: float) -> None:
        """Make the sandbox's own node show each chain as it was this long ago."""
        with self._live.locked() as service:
            service.set_node_lag(seconds)

    def inject(
        self, fault: Fault | str, on: RequestKind | None = None, times: int | None = 1
    ) -> None:
        """Queue a fault for the next send, or another kind of request; see ``Service.inject``."""
        with self._live.locked() as service:
            service.inject(fault, on, times)

    def clear_faults(self) -> None:
        """Drop the queued faults, and make every balance readable again."""
        with self._live.locked() as service:
            service.clear_faults()

    def add_key(
        self,
        key: str | None = None,
        *,
        wallet: str | None = None,
        read_only: bool = False,
        has_creator: bool = True,
    ) -> str:
        """Accept one more API key, and return it. Another ``wallet`` is another organisation."""
        with self._live.locked() as service:
            return service.add_key(key, wallet=wallet, read_only=read_only, has_creator=has_creator)

    def add_safe(self, chain: int | str, address: str | None = None, *, active: bool = True) -> str:
        """Give the organisation an empty Safe on a chain, and return its address.

        An ``active`` Safe pays for every send on its chain, while dry runs still try the wallet.
        """
        with self._live.locked() as service:
            return service.add_safe(chain, address, active=active)

    def add_recipient(self, chain: int | str, address: str, *, returns: bytes) -> None:
        """Make ``address`` a contract that accepts the native coin and returns these bytes."""
        with self._live.locked() as service:
            service.add_recipient(chain, address, returns=returns)

    def add_contract(self, chain: int | str, address: str, functions: Mapping[str, Any]) -> None:
        """Put a contract scripted in Python on a chain; see ``Service.add_contract``."""
        with self._live.locked() as service:
            service.add_contract(chain, address, functions)

    def fail_balance_reads(self, chain: int | str, token: str) -> None:
        """Make the balances route fail to read a token, or with ``"native"`` the whole chain."""
        with self._live.locked() as service:
            service.fail_balance_reads(chain, token)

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
        """Put a token on a chain, and some in the wallet; see ``Service.add_token``."""
        with self._live.locked() as service:
            service.add_token(
                chain,
                address,
                symbol=symbol,
                decimals=decimals,
                balance=balance,
                returns=returns,
                stablecoin=stablecoin,
                listed=listed,
            )

    def balance(self, chain: int | str, token: str, *, wallet: str | None = None) -> Decimal:
        """Return the balance of ``wallet``, by default the paying one, in whole units."""
        with self._live.locked() as service:
            return service.balance(chain, token, wallet=wallet)

    def set_balance(
        self, chain: int | str, token: str, amount: Amount, *, wallet: str | None = None
    ) -> None:
        """Fund or drain a wallet, as in ``set_balance("base-sepolia", "USDC", 5)``."""
        with self._live.locked() as service:
            service.set_balance(chain, token, amount, wallet=wallet)
