"""The faults that a test can inject, and the queues in which they wait."""

import enum
import math
from collections import deque
from typing import Literal, get_args

RequestKind = Literal["simulate", "send", "key", "status", "runs", "user", "node", "other"]
"""The kinds of request that a fault can be aimed at. A contract read counts as ``"simulate"``.

``"key"`` is a question about an idempotency key: a send whose amount is a word, so it cannot pay.
"""


class Fault(enum.StrEnum):
    """Something that goes wrong with one request, or with one execution.

    A fault can make the service's replies misleading, but ``payments`` always has the truth. For
    a contract call, "paid" below means that the call was executed.
    """

    # The network, and the proxy in front of the service.
    REQUEST_LOST = enum.auto()
    """The connection closes, and the service never sees the request."""
    REPLY_LOST = enum.auto()
    """The request is handled, and then the connection closes with no reply."""
    REPLY_CUT = enum.auto()
    """The request is handled, and the connection closes half-way through the reply's body."""
    HANG = enum.auto()
    """The request is handled and never answered."""
    DRIP = enum.auto()
    """The request is handled, and the reply comes a byte at a time and never ends."""
    GATEWAY_TIMEOUT = enum.auto()
    """The proxy answers 524 at once, while the service goes on handling the request."""
    HTML_PAGE = enum.auto()
    """The request is handled, but the reply is a 200 with an HTML page."""

    # Refusals: the request does nothing.
    SERVER_ERROR = enum.auto()
    """An empty 500."""
    BLOCKED = enum.auto()
    """Cloudflare's HTML 403."""
    UNAUTHORIZED = enum.auto()
    """A 401 to a good key, as when the service's database fails."""
    RATE_LIMITED = enum.auto()
    """The rate limit's 429, with ``Retry-After``."""
    TOO_MANY_EXECUTIONS = enum.auto()
    """The concurrency limit's 429, with ``Retry-After``."""
    PLAN_LIMIT = enum.auto()
    """The plan's 429, which waiting does not lift."""
    DAILY_CAP = enum.auto()
    """The daily spending cap's 403."""
    NO_WALLET = enum.auto()
    """The 422 of an organisation that has no wallet."""
    SIMULATOR_DOWN = enum.auto()
    """The dry run's 503."""
    NOT_FOUND = enum.auto()
    """A 404, even for an execution that exists."""

    # Another client sent the same key first. If the key was free, that client really pays.
    IN_PROGRESS = enum.auto()
    """A 409 in-progress at once: the other send has the same body. A later resend replays it."""
    CONFLICT = enum.auto()
    """A 409 conflict at once, with a null id: the other send's body is spelled differently.

    Later resends conflict too, and name the other execution once it has completed.
    """
    CONFLICT_WITH_ID = enum.auto()
    """A 409 conflict after the other execution has ended, with its id if it completed."""

    # A misleading reply.
    RUNS_MISCOUNTED = enum.auto()
    """The list of runs has a ``total`` that counts one run more than its rows."""

    # These affect the next execution that starts, and combine with the faults above.
    REVERT = enum.auto()
    """Mined and reverted. Not paid; the key is released."""
    SAFE_INNER_FAILURE = enum.auto()
    """Mined, but the Safe's inner call failed. Not paid; the key is released."""
    NOT_BROADCAST = enum.auto()
    """Failed before broadcast. Not paid; the key is released."""
    UNCONFIRMED = enum.auto()
    """Paid a minute late; the reconciler completes it after two."""
    UNCONFIRMED_THEN_REVERT = enum.auto()
    """Reverted a minute late; the reconciler fails it after two. The key stays held."""
    UNCONFIRMED_NO_HASH = enum.auto()
    """Paid a minute late, but unconfirmed for ever, with no hash."""
    DROPPED = enum.auto()
    """Never mined: unconfirmed for 24 hours, then failed with an unseen receipt."""
    FAILED_BUT_LANDED = enum.auto()
    """Paid, but failed, with a hash whose receipt was not found. The key stays held."""
    FAILED_NO_HASH_BUT_LANDED = enum.auto()
    """Paid, but failed, with no hash. The key stays held."""
    NO_RECEIPTS = enum.auto()
    """Paid and completed, but the status never shows a receipt."""
    UNKNOWN_STATUS = enum.auto()
    """Paid, but for two minutes the status is a word that no client knows."""
    SLOW = enum.auto()
    """Paid by a live handler that takes 15 minutes, and holds the key and the nonce lock."""
    CRASH_BEFORE_BROADCAST = enum.auto()
    """Not paid. A 502; running for ever; the key's lock lapses after 10 minutes."""
    CRASH_AFTER_BROADCAST = enum.auto()
    """Paid. A 502; running for ever; the key's lock lapses after 10 minutes."""
    CRASH_BEFORE_KEY_STORED = enum.auto()
    """Paid and completed. A 502; the key's lock lapses after 10 minutes."""
    GAS_SHORTFALL = enum.auto()
    """Not paid: the wallet has no gas. It fails as not broadcast, and the key is released."""
    FALLBACK_GAS_SHORTFALL = enum.auto()
    """Paid by the gas sponsor, yet reported exactly as ``GAS_SHORTFALL`` is."""
    FALLBACK_TOKEN_SHORTFALL = enum.auto()
    """Paid by the gas sponsor, yet reported as not broadcast for lack of the token."""
    FALLBACK_LANDS_LATE = enum.auto()
    """Reported as ``GAS_SHORTFALL`` is, and paid by the gas sponsor five minutes later."""
    SAFE_INNER_FAILURE_BUT_PAID = enum.auto()
    """Paid, yet reported as ``SAFE_INNER_FAILURE`` is, because the recipient emitted that log."""
    LANDS_AFTER_A_DAY = enum.auto()
    """Unconfirmed with a hash for 26 hours, and then paid and completed."""
    UNCONFIRMED_NO_ECHO = enum.auto()
    """Like ``UNCONFIRMED``, but the completed status does not say what was paid, or to whom."""
    BILLING_REFUSED = enum.auto()
    """Not paid: pay-as-you-go billing answers 403, and leaves a failed execution behind."""

    @property
    def affects_execution(self) -> bool:
        """Whether the fault happens to an execution, rather than to one HTTP request."""
        return self in _OF_EXECUTIONS


_ALL = list(Fault)
_OF_EXECUTIONS = frozenset(_ALL[_ALL.index(Fault.REVERT) :])
_USUAL_KIND: dict[Fault, RequestKind] = {
    Fault.SIMULATOR_DOWN: "simulate",
    Fault.NOT_FOUND: "status",
    Fault.RUNS_MISCOUNTED: "runs",
}


class FaultQueues:
    """One queue for each kind of request, and one for executions."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[tuple[Fault, float]]] = {}

    def add(self, fault: Fault, on: RequestKind | None, times: int | None) -> None:
        on = on or _USUAL_KIND.get(fault, "send")
        if on not in get_args(RequestKind):
            raise ValueError(f"on must be one of {get_args(RequestKind)}, not {on!r}")
        if fault in _OF_EXECUTIONS and on != "send":
            raise ValueError(f"{fault.name} happens to an execution, which only a send starts")
        if times is not None and times < 0:
            raise ValueError("times cannot be negative")
        if times != 0:
            queue = self._queues.setdefault("execution" if fault in _OF_EXECUTIONS else on, deque())
            queue.append((fault, math.inf if times is None else times))

    def take(self, on: RequestKind | Literal["execution"]) -> Fault | None:
        queue = self._queues.get(on)
        if not queue:
            return None
        fault, left = queue.popleft()
        if left > 1:
            queue.appendleft((fault, left - 1))
        return fault

    def clear(self) -> None:
        self._queues.clear()
