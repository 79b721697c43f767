"""The context of one call to a client's method: its deadline, its turns and its requests."""

import math
import zlib
from collections.abc import Hashable
from functools import partial

import attrs

from .._task.stored_limits import readable_limits
from .._values.approvals import ApprovalRequest
from .._values.limits import Limits
from .._values.outcomes import Outcome
from .._values.policy import Policy, Verification, backoff_delay
from .._values.time import Instant, Stamp, as_datetime, elapsed
from .._wire import decoding
from .._wire.execute import Accepted, read_send
from .._wire.replies import NoReply, Reply
from .._wire.request_errors import RequestError, is_rate_limit
from .batches import Breaker
from .commands import CallService, Flow, Notify, Phase, Step
from .deadline import CallDeadline, GaveUp
from .pacing import Priority
from .queues import ClientQueues
from .turns import Turns

# These two are in seconds.
_MAX_CLOCK_DRIFT = 5.0
"""If the wall and monotonic clocks drift further apart, the machine slept or its clock was set."""
_MAX_REPLY_TIME = 10.0
"""A slower reply may have waited in a buffer, so its ``Date`` header is not the current time."""


@attrs.define
class WalletView:
    """What one client has seen of KeeperHub's runs. See ``_lifecycle/run_list.py``."""

    journal_keeps_runs: bool | None = None
    """If a driver's journal does not, the journal is not checked against the wallet."""
    first_look_at: float | None = None
    """The server's time when the client had first read the whole list."""
    looked_at: Instant | None = None
    stored_until: float | None = None
    """How far the journal said that it had read the list, when the last look ended."""
    last_own_run: str | None = None
    """The client's latest execution. A journal that no longer owns it has been rolled back."""
    read_since_look: set[str] = attrs.field(factory=set)
    unmined_since_look: set[str] = attrs.field(factory=set)
    """The runs that have not succeeded, and for which the node has had no receipt."""
    foreign_runs: set[str] = attrs.field(factory=set)
    """The journal's outside runs that belong to another organisation."""
    wallet: str | None = None
    token_decimals: dict[tuple[int, str], int | None] = attrs.field(factory=dict)
    """By chain and address, for the tokens that outside runs called. None if a token has none."""


@attrs.define
class ClientState:
    """The settings and state that all the calls of one client share."""

    policy: Policy
    limits: tuple[Limits, ...]
    verification: Verification
    key_fingerprint: str
    """A hash that identifies the API key without revealing it."""
    seed: str
    server_is_recent: bool = False
    """The server is the hosted one, or has shown that it has dry runs and idempotency keys."""
    server_executes_dry_runs: bool = False
    """The server once took a dry run for a real send, so this client makes no more of them."""
    lost_tasks: set[str] = attrs.Factory(set)
    """The tasks that are known to have lost their callers, although the journal does not say so."""
    stored_limits: tuple[str, ...] = ()
    """The journal's limits when a call last read them. Each send checks that they still stand."""
    service_limits: str | None = None
    """The one of those that was stored for every namespace."""
    listed_tokens: frozenset[str] = frozenset()
    """The addresses of KeeperHub's supported tokens, as of ``tokens_read_at``."""
    tokens_read_at: Instant | None = None
    server_lead: float = -math.inf
    """How far the server's clock was ahead of the monotonic clock, by any call's last reply."""
    queues: ClientQueues = attrs.field(init=False)
    wallet_view: WalletView = attrs.field(factory=WalletView)

    def __attrs_post_init__(self) -> None:
        self.queues = ClientQueues(self.policy.sends_per_chain)

    def with_stored_limits(self, own: tuple[Limits, ...]) -> tuple[Limits, ...]:
        """Return every ``Limits`` that binds a call that was given ``own``."""
        return (*own, *(each for each in readable_limits(self.stored_limits) if each not in own))


class CallContext(CallDeadline):
    """The lifecycle makes its requests through this, and waits through its ``turns``."""

    last_request_at: Instant

    def __init__(
        self, client: ClientState, owner: Hashable, name: str, deadline: float, queued: bool
    ) -> None:
        super().__init__(deadline, excludes_queueing=queued)
        self.client = client
        announce = partial(self.notify, "waiting")
        self.turns = Turns(client.queues, client.policy, owner, self, announce)
        self.breaker = Breaker()
        """The calls of a batch or a worker share one."""
        self.task_id: str | None = None
        self.phase = Phase.VALIDATE
        self.io_count = 0
        """Counts requests and waits. Another caller may change the journal during any of them."""
        self._name = name
        self._backoffs = 0
        self._ids = 0
        self._was_rate_limited = False
        self._server_clock: tuple[Instant, float | None] | None = None
        """When the last quick reply arrived, and the time in its ``Date`` header."""

    def new_id(self) -> str:
        """Return an id for a send or a request for approval, which no other call can have."""
        self._ids += 1
        return f"{self._name}.{self._ids}"

    def notify(
        self,
        kind: str,
        message: str,
        execution_id: str | None = None,
        outcome: Outcome | None = None,
        approval: ApprovalRequest | None = None,
    ) -> Notify:
        """Build the command that reports one step to the log and the ``on_step`` hook."""
        step = Step(
            phase=self.phase,
            kind=kind,
            message=message,
            at=as_datetime(self.now.wall),
            task_id=self.task_id,
            execution_id=execution_id,
            outcome=outcome,
            approval=approval,
        )
        return Notify(step=step)

    # Time

    @property
    def server_clock_synced(self) -> bool:
        """Whether a quick reply has arrived since this machine last slept or had its clock set."""
        if not self._server_clock:
            return False
        then = self._server_clock[0]
        drift = (self.now.wall - then.wall) - (self.now.monotonic - then.monotonic)
        return abs(drift) < _MAX_CLOCK_DRIFT

    def stamp(self) -> Stamp:
        """Return the current time on the local clocks and, if it is known, on the server's."""
        server = None
        if self._server_clock and self.server_clock_synced:
            then, date = self._server_clock
            server = None if date is None else date + self.now.monotonic - then.monotonic
        return Stamp(self.now.wall, self.now.monotonic, self.client.seed, server)

    def back_off(self, retry_after: float | None = None) -> Flow[None]:
        """Wait before a retry: as long as the server asked, or else with exponential backoff.

        If no time would be left for the retry, this raises ``GaveUp`` without waiting.
        """
        policy = self.client.policy
        jitter = zlib.crc32(f"{self._name}/{self.io_count}".encode()) / 2**32
        is_status_poll = self.phase is Phase.VERIFY
        if is_status_poll and self._was_rate_limited:
            # The server did not count this poll, so it need not make way for other calls. Without
            # jitter, it also gets the next free slot before the new work of other processes.
            is_status_poll, jitter = False, 0
        if retry_after:
            seconds = max(retry_after, policy.backoff) + policy.backoff * jitter
        else:
            seconds = min(backoff_delay(policy, self._backoffs, jitter), self.time_left / 2)
            self._backoffs += 1
        self.check_not_draining()
        if self.time_left <= max(seconds, min(policy.backoff, self._reserve)):
            raise GaveUp
        yield from self.turns.wait_to_retry(seconds, is_status_poll)

    # Requests

    def request(
        self,
        path: str,
        priority: Priority | None = None,
        body: bytes = b"",
        headers: tuple[tuple[str, str], ...] = (),
    ) -> Flow[Reply | NoReply]:
        """Make a request that moves no money. Give a ``priority`` if the route is rate limited."""
        if priority is not None:
            yield from self.turns.wait_for_rate_slot(priority)
        timeout = self.timeout(self.client.policy.request_timeout)
        method = "POST" if body else "GET"
        command = CallService(method=method, path=path, headers=headers, body=body, timeout=timeout)
        answer = yield from self._exchange(command)
        if isinstance(answer, Reply):
            self.client.queues.last_read_time = self.now.monotonic - self.last_request_at.monotonic
        return answer

    def transmit(self, send: CallService) -> Flow[Accepted | RequestError]:
        """Make the request that can move money, inside the scope of ``turns.wait_to_send``."""
        command = attrs.evolve(send, keep_alive=self.turns.lease_renewal())
        result = read_send((yield from self._exchange(command)))
        self.turns.send_ended(was_executed=isinstance(result, Accepted) and not result.is_replay)
        return result

    def _exchange(self, command: CallService) -> Flow[Reply | NoReply]:
        """Make a request, and learn the server's time and rate limit from the reply's headers."""
        self.last_request_at = self.now
        answer: Reply | NoReply = yield command
        if isinstance(answer, Reply):
            self._read_server_clock(answer)
        self._was_rate_limited = isinstance(answer, Reply) and is_rate_limit(answer)
        self.turns.request_ended(answer)
        return answer

    def _read_server_clock(self, reply: Reply) -> None:
        date = decoding.server_time(reply)
        took = elapsed(self.last_request_at, self.now)
        if took >= _MAX_REPLY_TIME or (date is None and self.server_clock_synced):
            return
        if date is not None:
            # The header is up to ``took`` seconds old, and earlier replies show how old.
            expected = self.now.monotonic + self.client.server_lead
            date = max(date, min(expected, date + took))
            self.client.server_lead = date - self.now.monotonic
        self._server_clock = (self.now, date)
