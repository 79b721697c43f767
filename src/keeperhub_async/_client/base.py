"""The settings that both clients share, and the operations that each does in its own way."""

import abc
import contextlib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from keeperhub_core import ApprovalRequest, ConfigurationError, Limits, Outcome, Policy, Step
from keeperhub_core._shared import Batch
from keeperhub_core.machine import Core, Machine, Verification

from .._journals.location import JournalSetting
from .driver import CloseWatch, Driver
from .endpoints import DEFAULT_BASE_URL, Endpoints
from .journal_client import JournalClient
from .scheduler import Call

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

HttpClient = TypeVar("HttpClient")
D = TypeVar("D", bound=Driver)
Outcomes = TypeVar("Outcomes")
T = TypeVar("T")


class BaseClient(abc.ABC, Generic[HttpClient, D, Outcomes]):
    _driver_class: type[D]

    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        journal: JournalSetting = None,
        namespace: str | None = None,
        policy: Policy | None = None,
        limits: Limits | None = None,
        on_step: Callable[[Step], object] | None = None,
        http_client: HttpClient | None = None,
        rpc_urls: Mapping[Any, str] | None = None,
        confirmations: int = 1,
        require_chain: bool = False,
        paying_accounts: Sequence[str] = (),
        on_approval_request: Callable[[ApprovalRequest], object] | None = None,
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
    ) -> None:
        """Check the settings. No request is made until the first call.

        Args:
            api_key: An organisation key. The default is ``KEEPERHUB_API_KEY``, or ``KH_API_KEY``.
            base_url: KeeperHub's address. The default is ``KEEPERHUB_BASE_URL``, or the public
                service. Plain HTTP is allowed only on loopback.
            journal: Where tasks are recorded: a path, a ``postgresql://`` URL or a ``Journal``.
                The default is ``KEEPERHUB_JOURNAL``, or a SQLite file in the user's state folder.
            namespace: Separates the tasks of several organisations in one journal.
            policy: Deadlines, back-off and concurrency.
            limits: What this client may pay.
            on_step: A plain function that receives each ``Step`` of each call.
            http_client: An httpx client to make the requests with. It remains yours to close.
            rpc_urls: Your own node's URL for each chain, to check KeeperHub's results against.
                The default is ``KEEPERHUB_RPC_URLS``.
            confirmations: How many confirmations the node must report for a payment.
            require_chain: Whether a payment succeeds only once the node has confirmed it.
            paying_accounts: Addresses besides the wallet that payments may come from.
            on_approval_request: A plain function that is called once for each new request for a
                person's approval.
            tracer_provider: OpenTelemetry's provider, to record each call as a span.
            meter_provider: OpenTelemetry's provider, to count outcomes and errors.

        Raises:
            ConfigurationError: A setting is missing or invalid.
        """
        for name, hook in (("on_step", on_step), ("on_approval_request", on_approval_request)):
            if hook is not None and (not callable(hook) or inspect.iscoroutinefunction(hook)):
                raise ConfigurationError(f"{name} must be a plain function that takes one argument")
        endpoints = Endpoints(api_key, base_url, rpc_urls)
        self.journal = JournalClient(journal, endpoints.base_url, namespace, limits=limits)
        """The client's journal. Its methods block, even in the async client."""
        self.journal._is_paid_through = True
        self._policy = policy or Policy()
        self._chains_with_nodes = frozenset(endpoints.nodes)
        verification = Verification(
            chain_ids=frozenset(endpoints.nodes),
            confirmations=confirmations,
            require_chain=require_chain,
            paying_accounts=paying_accounts,
        )

        def new_core() -> Core:
            return Core(
                hosted=endpoints.base_url == DEFAULT_BASE_URL,
                api_key=endpoints.api_key,
                seed=os.urandom(8).hex(),
                policy=policy,
                limits=limits,
                verification=verification,
            )

        self._driver = self._driver_class(
            new_core, endpoints, self.journal, on_step, on_approval_request, http_client
        )
        if tracer_provider is not None or meter_provider is not None:
            from .telemetry import Telemetry  # Only those who ask for it pay for the import.

            self._driver.observe = Telemetry(tracer_provider, meter_provider).observe

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.journal.base_url}>"

    @property
    def policy(self) -> Policy:
        """The policy that the client was given, or the default one."""
        return self._policy

    def _watch_for_close(self) -> CloseWatch:
        """Work that makes many calls must call this before it first waits for anything."""
        return CloseWatch(self._driver)

    @abc.abstractmethod
    async def _drive(self, make: Callable[[Core], Machine[T]]) -> T:
        """Run one machine of the core to its end."""

    @abc.abstractmethod
    def _start(self, make: Callable[[Core], Machine[Any]]) -> Call[Any]:
        """Run one machine in the background, and log any error that it raises."""

    def _shield(self) -> contextlib.AbstractContextManager[object]:
        """Return a scope that a cancellation does not reach."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    async def _in_thread(self, work: Callable[..., T], *args: object) -> T:
        """Call a function that blocks: on a worker thread, or the blocking client's own."""

    @abc.abstractmethod
    async def _sleep(self, seconds: float) -> None: ...

    @abc.abstractmethod
    def _run_batch(
        self, items: Any, make: Callable[[Core, Any], Machine[Outcome]], batch: Batch
    ) -> Outcomes:
        """Run one machine for each item, and yield the outcomes in the order that they finish."""

    @abc.abstractmethod
    async def _collect(self, outcomes: Outcomes) -> list[Outcome]: ...
