"""The requests that the checks are built from, and what one check remembers for the next."""

import hashlib
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

import attrs

from keeperhub_core._shared import hide_secrets

from ._connection import NODE, Connection, Exchange
from ._plan import Plan

TRANSFER = "/api/execute/transfer"
CALL = "/api/execute/contract-call"

_POLL_SECONDS = 2
_MAX_POLLS = 45
_POLLS_FOR_A_NEW_RUN = 8
_TRIES = 3
_MAX_PAGES = 10
_EXECUTION_ID = re.compile(r"[\w-]{1,128}", re.ASCII)
# These statuses say that the request was turned away, and nothing about the assumption.
_TURNED_AWAY = (401, 402, 403, 408, 422, 429)


class CheckFailed(Exception):
    """The server broke the assumption."""


class CouldNotRun(Exception):
    """Something kept the check from seeing whether the assumption holds."""


class Sent(NamedTuple):
    """A send that completed."""

    execution_id: str
    reply: Exchange
    status: Exchange


class Probe:
    """``objection`` is given a send's path, and returns why that send must not be made, if so."""

    def __init__(
        self,
        connection: Connection,
        plan: Plan,
        objection: Callable[[str], str | None] = lambda path: None,
    ) -> None:
        self.plan = plan
        self.check = ""
        """The name of the check that is running."""
        self.cannot_send = plan.problem
        self.attempted: set[str] = set()
        """The transfers that were sent at least once, by their names in the plan."""
        self.completed: dict[str, Sent] = {}
        self.first_sent_after: datetime | None = None
        """The server's time just before the first transfer was sent."""
        self.first_block: int | CouldNotRun = CouldNotRun("The node was not asked.")
        self.listed_runs: set[str] = set()
        """The ids of all the runs that ``new_executions`` has seen."""
        self.dry_runs_are_harmless = False
        """Whether the check of dry runs has passed."""
        self._connection, self._objection = connection, objection
        self._server_time: datetime | None = None
        self._started: datetime | None = None

    def get(self, path: str, **query: object) -> Exchange:
        return self._answered(Exchange(path=f"{path}?{urlencode(query)}" if query else path))

    def simulate(self, path: str, body: dict[str, Any]) -> Exchange:
        self._require_sendable()
        return self._answered(Exchange(path=path, request={**body, "simulate": True}))

    def transfer_body(self, transfer: str) -> dict[str, Any]:
        plan = self.plan
        body = {"chainId": plan.chain_id, "recipientAddress": plan.recipient}
        token = {"tokenAddress": plan.token} if plan.token else {}
        return {**body, **token, "amount": plan.as_text(plan.units(transfer))}

    def send_request(self, task: str, path: str, body: dict[str, Any]) -> Exchange:
        """Return an unsent request under the idempotency key of one of this run's tasks."""
        self._require_sendable()
        if objection := self._objection(path):
            raise CouldNotRun(objection)
        self.attempted.add(task)
        key = hashlib.sha256(f"selftest-{self.plan.run_id}-{task}".encode()).hexdigest()
        return Exchange(path=path, request=body, idempotency_key=key, check=self.check)

    def send(self, *requests: Exchange, cut: bool = False) -> list[Exchange]:
        """Send the requests once, all at the same moment."""
        replies = self._connection.exchange(*requests, cut=cut)
        for reply in replies:
            self._server_time = date_of(reply) or self._server_time
        return replies

    def send_until_answered(self, request: Exchange) -> Exchange:
        """Repeat a send for as long as KeeperHub says that its key is in progress."""
        for _ in range(_MAX_POLLS):
            reply = self._answered(request)
            if not is_in_progress(reply):
                return reply
            self._connection.sleep(_POLL_SECONDS)
        raise CouldNotRun("The send was still in progress when the self-test stopped waiting.")

    def await_completion(self, task: str, reply: Exchange) -> Sent:
        """Read the status of the execution that a send's reply names, until it has completed."""
        execution_id = execution_id_of(reply)
        for _ in range(_MAX_POLLS):
            status = self.get(f"/api/execute/{execution_id}/status")
            if status.status != 200:
                raise CouldNotRun(f"The status of execution {execution_id} gave {status}.")
            if status.field("status") == "completed":
                self.completed[task] = Sent(execution_id, reply, status)
                return self.completed[task]
            if status.field("status") == "failed":
                error = hide_secrets(str(status.field("error"))[:200])
                raise CouldNotRun(f"Execution {execution_id} failed: {error!r}.")
            self._connection.sleep(_seconds(status, "x-poll-interval-hint", _POLL_SECONDS))
        raise CouldNotRun(f"Execution {execution_id} had not completed when the wait ended.")

    def first_payment(self) -> Sent:
        """Return the transfer that several checks look at, and send it if it was never tried."""
        if "first" not in self.attempted:
            request = self.send_request("first", TRANSFER, self.transfer_body("first"))
            self.first_sent_after = self._server_time
            self.await_completion("first", self.send_until_answered(request))
        if "first" not in self.completed:
            raise CouldNotRun("It needs the first transfer, which did not complete.")
        return self.completed["first"]

    def runs(self) -> dict[str, dict[str, Any]]:
        """Return the runs since the self-test began, by id, using the query that the SDK uses."""
        if self._started is None:
            self.get("/api/chains")
            if self._server_time is None:
                raise CouldNotRun("KeeperHub's replies have no Date header.")
            self._started = self._server_time
        start, end = (self._started + timedelta(minutes=minutes) for minutes in (-2, 30))
        window = {"customStart": f"{start:%FT%TZ}", "customEnd": f"{end:%FT%TZ}"}
        for _ in range(_TRIES):
            found: dict[str, dict[str, Any]] = {}
            for page in range(1, _MAX_PAGES + 1):
                reply = self.get(
                    "/api/analytics/runs",
                    source="direct",
                    range="custom",
                    **window,
                    limit=100,
                    page=page,
                )
                if not isinstance(reply.field("runs"), list):
                    raise CouldNotRun(f"The list of runs gave {reply}, with no runs.")
                found |= {str(run.get("id")): run for run in reply.rows("runs")}
                if reply.field("nextCursor") is None:
                    if reply.field("total") in (None, len(found)):
                        return found
                    break
        raise CouldNotRun("The list of runs could not be read whole.")

    def new_executions(self) -> set[str]:
        """Return the runs that started since the last call and may be this self-test's."""
        runs, known = self.runs(), self.listed_runs
        self.listed_runs = known | runs.keys()
        return {name for name, run in runs.items() if name not in known and self._may_be_ours(run)}

    def await_new_executions(self) -> set[str]:
        """Return ``new_executions`` as soon as there are any, or an empty set after a while."""
        for _ in range(_POLLS_FOR_A_NEW_RUN):
            if found := self.new_executions():
                return found
            self.wait()
        return set()

    def ask_node(
        self, method: str, *params: object, summarise: Callable[[Any], Any] = lambda result: result
    ) -> Any:
        """Return a JSON-RPC result, and ask again for a while if it is null or an error."""
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        for attempt in range(_TRIES):
            self._connection.sleep(attempt)
            request = Exchange(path=NODE, request=body, check=self.check)
            reply = self._connection.ask_node(request, summarise)
            if reply.field("result") is not None and not reply.field("error"):
                return reply.field("result")
        raise CouldNotRun(f"The node did not answer {method}: it gave {reply}.")

    def wait(self) -> None:
        self._connection.sleep(_POLL_SECONDS)

    def _may_be_ours(self, run: dict[str, Any]) -> bool:
        chain = str(run.get("network"))
        return not chain.isdecimal() or chain == str(self.plan.chain_id)

    def _require_sendable(self) -> None:
        if self.cannot_send:
            raise CouldNotRun(self.cannot_send)

    def _answered(self, request: Exchange) -> Exchange:
        """Send a request, wait out the rate limit, and refuse a reply that shows nothing."""
        for _ in range(_TRIES):
            (reply,) = self.send(attrs.evolve(request, check=self.check))
            if reply.status != 429 or "retry-after" not in reply.headers:
                break
            self._connection.sleep(_seconds(reply, "retry-after", 60))
        require_answer(reply)
        return reply


def require_answer(reply: Exchange) -> None:
    if reply.status is None or reply.status >= 500 or reply.status in _TURNED_AWAY:
        raise CouldNotRun(f"{reply.path.partition('?')[0]} gave {reply}.")


def is_in_progress(reply: Exchange) -> bool:
    return reply.status == 409 and reply.field("code") == "idempotency_in_progress"


def execution_id_of(reply: Exchange) -> str:
    execution_id = reply.field("executionId")
    if not (isinstance(execution_id, str) and _EXECUTION_ID.fullmatch(execution_id)):
        raise CheckFailed(f"A send gave {reply}, which names no execution.")
    return execution_id


def date_of(reply: Exchange) -> datetime | None:
    try:
        date = parsedate_to_datetime(reply.headers.get("date", ""))
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC)


def _seconds(reply: Exchange, header: str, most: float) -> float:
    text = reply.headers.get(header, "")
    return min(float(text) or most, most) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else most
