"""The command that reads and writes a journal, its answer, and what is stored beside a task."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Literal, TypeAlias

import attrs

from .._values.amounts import total
from .._values.approvals import Pause
from .._values.chains import find_chain
from .._values.errors import JournalError
from .._values.policy import check_note
from .._values.tasks import TaskState
from .._values.time import as_datetime
from .._values.transfer import NATIVE, USDC


@attrs.frozen(kw_only=True)
class Summary:
    """The fields of a task that a journal indexes, so that limits need not read its document."""

    task_id: str
    state: TaskState
    at: float
    """When the task was paid, or else when it last changed, in epoch seconds."""
    chain_id: int
    recipient: str
    token: str
    asset: str
    amount: Decimal
    """What the task spends. It is 0 for a contract call that spends nothing."""
    lost_send_until: float = 0.0
    """The last moment at which a send that named no execution can have begun a run, or 0."""
    due_at: float | None = None
    """When a worker should next look at the task. It is None if there is nothing for one to do."""
    final: bool = False
    """Whether the task is paid, cancelled, rejected or given up."""

    search_text: str = ""
    """The words by which people can find the task. ``search.py`` gives their form."""

    # The rest serve the check for look-alikes. ``payment_keys.py`` makes them.
    state_key: str = ""
    name_key: str = ""
    reference_key: str = ""
    invoice_key: str = ""
    batch_key: str = ""
    corrected_key: str = ""
    corrected_from: str = ""
    invoice: str = ""
    repeats: str = ""
    attended_until: float = 0.0
    sending_from: str = ""
    """The wallet, while the request of the task's only open send has not ended."""

    concern: str = ""
    """Why ``health`` must report the task, where its state does not show that."""


KeyColumn: TypeAlias = Literal[
    "task_id",
    "concern",
    "repeats",
    "state_key",
    "name_key",
    "reference_key",
    "invoice_key",
    "batch_key",
    "corrected_key",
]


@attrs.frozen(kw_only=True)
class KeySearch:
    """Selects the tasks whose ``Summary`` has one of ``keys`` in an indexed field."""

    column: KeyColumn
    keys: tuple[str, ...]
    since: float = 0.0
    """Only tasks whose ``at`` is later are selected."""
    latest: int | None = None
    """If set, only this many are needed for each key: the latest ones."""


@attrs.frozen(kw_only=True)
class Row:
    """A task that is ready to store: its summary, its JSON document and its executions."""

    summary: Summary
    document: str
    execution_ids: tuple[str, ...]
    reason: str | None = None
    """Why the task is unpaid, for its event."""

    def is_event(self, state_before: str | None, was_final: bool) -> bool:
        """Return whether a journal must store an event with this row, given the one before it."""
        return self.summary.state != state_before or (self.summary.final and not was_final)


@attrs.frozen(kw_only=True)
class DueQuery:
    """Selects up to ``limit`` tasks of each of ``DUE_STATES`` in turn, by ``due_at`` and id."""

    before: float
    """The latest ``due_at`` to select."""
    limit: int
    except_chains: tuple[int, ...] = ()
    """The chains whose queued tasks are left out."""


DUE_STATES: tuple[TaskState, ...] = ("unresolved", "held", "queued")


@attrs.frozen(kw_only=True)
class RunRow:
    """An outside run that is ready to store. What is not known of it is empty, or 0.

    It is *open* until it is closed, or until a task owns its id or its hash.
    """

    execution_id: str
    hash: str
    at: float
    chain_id: int
    kind: str
    party: str
    """The recipient of a transfer, or the contract of a call."""
    is_closed: bool
    """A person has accepted it, or it has failed for certain."""
    spending: Summary | None
    document: str


@attrs.frozen(kw_only=True)
class RunQuery:
    """Selects outside runs. All the namespaces of a service have the same ones.

    With ``execution_ids``, it selects those runs, in any state. With ``party``, it selects the open
    runs that can have this party, chain and kind. With neither, it selects every open run.
    """

    execution_ids: tuple[str, ...] | None = None
    party: str | None = None
    chain_id: int = 0
    kind: str = ""
    any_since: float = math.inf
    """A run that began after this time is selected whatever its chain and kind are."""
    includes_closed: bool = False
    period: tuple[float, float] | None = None
    """If set, only the runs that began in it are needed."""

    def matches(self, run: RunRow) -> bool:
        """Return whether a query with no ``execution_ids`` selects a run that no task owns."""
        if run.is_closed and not self.includes_closed:
            return False
        if self.period and not self.period[0] <= run.at <= self.period[1]:
            return False
        is_alike = run.chain_id in (0, self.chain_id) and run.kind in ("", self.kind)
        return self.party is None or (
            run.party in ("", self.party) and (is_alike or run.at > self.any_since)
        )


UNKNOWN_TOKEN = "unknown"
"""Stands for an outside run's token if only its symbol is known, and that is not USDC."""


def token_names(chain_id: int, token: str, asset: str) -> set[str]:
    """Return every name by which a limit can refer to a token. Arc's native coin is also USDC."""
    chain = find_chain(str(chain_id))
    return {token, USDC} if asset == USDC or (chain and chain.usdc == token) else {token}


@attrs.frozen(kw_only=True)
class SpendingQuery:
    """Selects the tasks that are unresolved, however old, or were paid after ``since``.

    Each other field narrows the selection, unless it is left at its default.
    """

    since: float
    """A time in epoch seconds."""
    token: str | None = None
    """The token as a limit names it: ``"USDC"``, ``"native"`` or an address."""
    recipient: str | None = None
    chain_id: int | None = None
    amount: Decimal | None = None
    paid_only: bool = False
    """Whether to leave out the unresolved tasks."""
    one_is_enough: bool = False
    """Whether the caller asks only if the total is above zero, so that a journal may stop at the
    first task that spent anything. It needs ``paid_only`` and ``chain_id``, and no ``token``."""
    counts_outside_runs: bool = False
    """Whether each open outside run whose spending is known counts as a paid task."""
    counts_all_namespaces: bool = False
    """Whether the tasks of the service's other scopes count too."""
    reads_other_scopes: bool = False
    """Whether the caller also needs ``SpendingTotal.in_other_scopes``."""

    def matches(self, task: Summary) -> bool:
        """Return whether the query selects this task."""
        paid = task.state == "paid" and task.at > self.since
        return (
            (paid or (task.state == "unresolved" and not self.paid_only))
            and self.recipient in (None, task.recipient)
            and self.amount in (None, task.amount)
            and self.matches_token(task.chain_id, task.token, task.asset)
        )

    def matches_token(self, chain_id: int, token: str, asset: str) -> bool:
        """Return whether the ``chain_id`` and ``token`` filters allow this token."""
        if self.chain_id not in (None, chain_id):
            return False
        if self.token and token == UNKNOWN_TOKEN:
            chain = find_chain(str(chain_id))
            return self.token not in (NATIVE, USDC, chain and chain.usdc)
        return self.token is None or self.token in token_names(chain_id, token, asset)


@attrs.frozen(kw_only=True)
class SpendingTotal:
    """The answer to one ``SpendingQuery``."""

    amount: Decimal = Decimal(0)
    """The exact sum of the selected tasks' amounts."""
    count: int = 0
    example: Summary | None = None
    """Any one of the selected tasks. It is set only if the query has an ``amount``."""
    in_other_scopes: tuple[str, ...] = ()
    """The documents of the tasks that the query selects in other scopes. They are not counted."""

    def plus_total(self, other: "SpendingTotal") -> "SpendingTotal":
        """Return the total with another's amount and count added."""
        amount = total([self.amount, other.amount])
        return attrs.evolve(self, amount=amount, count=self.count + other.count)

    def plus(self, others: Iterable[Summary]) -> "SpendingTotal":
        """Return the total with this spending added."""
        amounts = [each.amount for each in others]
        return attrs.evolve(
            self, amount=total([self.amount, *amounts]), count=self.count + len(amounts)
        )


@attrs.frozen(kw_only=True)
class Lease:
    """A request to join a first-come, first-served queue, to stay in it, or to leave it.

    The first ``slots`` members of the queue hold the lease. A member that does not repeat its
    request within ``seconds`` is dropped, so a process that dies frees its place.

    The processes that share a journal take turns this way. No rule about money depends on it.
    """

    name: str
    """The queue's name, such as a wallet and a chain."""
    holder: str
    """An id that no other member of the queue uses."""
    seconds: float
    """How long the place is kept, by the journal's clock. Zero leaves the queue."""
    slots: int = 1

    def apply(self, queue: str | None, now: float) -> tuple[str, int]:
        """Return the queue after this request, and the value for ``Stored.ahead``.

        Args:
            queue: What this method last returned for the lease's name, or None.
            now: The journal's clock, in seconds.
        """
        try:
            # abs() drops a member even if the clock has been set far back since its request.
            members = {
                holder: (renewed_at, seconds)
                for holder, (renewed_at, seconds) in json.loads(queue or "{}").items()
                if abs(now - renewed_at) < seconds
            }
        except (ValueError, TypeError, AttributeError):
            members = {}  # A damaged queue starts again, so that it cannot block every send.
        if self.seconds <= 0:
            members.pop(self.holder, None)
            return json.dumps(members), 0
        members[self.holder] = (now, self.seconds)
        return json.dumps(members), max(list(members).index(self.holder) + 1 - self.slots, 0)


@attrs.frozen(kw_only=True)
class Stored:
    """What one transaction read from a journal."""

    document: str | None = None
    """The task's document, after any change. It is None if the journal has no such task."""
    spending: tuple[Summary, ...] = ()
    """The answer to ``spending_since``. A journal that answers ``totals`` leaves it empty."""
    owners: Mapping[str, str] = attrs.field(factory=dict)
    """The id of the task that each of the requested executions belongs to, in any scope."""
    owner_scopes: Mapping[str, str] = attrs.field(factory=dict)
    """The owner's scope, for each of those executions that belongs to another scope."""
    namesakes: Mapping[str, str] = attrs.field(factory=dict)
    """The document of each task that has the same id in another scope, by that scope."""
    totals: tuple[SpendingTotal, ...] | None = None
    """The answer to each of the ``spending_queries``, or None if the journal ignored them."""
    found: tuple[Summary, ...] | None = None
    """The tasks that any of the ``searches`` selects, or None if the journal ignored them."""
    pause: str | None = None
    """The document that was stored when sending was paused, or None if it is not paused."""
    limits: tuple[str, ...] = ()
    """The documents of the stored limits that bind the scope."""
    service_limits: str | None = None
    """The one of ``limits`` that was stored for every namespace, if any."""
    limited_scopes: Mapping[str, str] = attrs.field(factory=dict)
    """If nobody has set or cleared limits for this scope, the document of a task that was sent in
    each of the service's scopes that has some. It shows which wallet those limits are for."""
    facts: Mapping[str, str] = attrs.field(factory=dict)
    """The value of each requested fact that has one. A journal that keeps no facts gives none."""
    due: tuple[Summary, ...] = ()
    """The answer to ``read_due``."""
    outside_runs: Mapping[str, str] | None = None
    """The document of each selected run, by its id. It is None if the journal keeps no runs."""
    tasks_with_lost_sends: tuple[str, ...] = ()
    """The documents of the service's tasks whose ``lost_send_until`` is not before all those runs.

    It is empty if the runs were selected by id.
    """
    ahead: int | None = None
    """How many others must leave the lease's queue first. At 0, the caller holds the lease.

    It is None if the journal has no leases, and the caller then goes on without one.
    """


@attrs.frozen(kw_only=True)
class UseJournal:
    """In one transaction, read what is requested and durably store what ``change`` returns.

    A driver answers with the resulting ``Stored``, or with the ``JournalError``.
    """

    task_id: str | None
    timeout: float
    change: Callable[[Stored], Row | None] | None = None
    """Returns the row to store, or None. It does no I/O, and may be called more than once."""
    spending_since: float | None = None
    """Also read every task that is unresolved, or was paid after this time."""
    execution_ids: tuple[str, ...] = ()
    """Also read which tasks these executions belong to."""
    spending_queries: tuple[SpendingQuery, ...] = ()
    """Also total the tasks, other than ``task_id``, that each query selects.

    A journal may ignore the queries, since ``spending_since`` is set to cover them all.
    """
    searches: tuple[KeySearch, ...] = ()
    """Also read the tasks that each search selects. A journal that ignores these holds no
    look-alike, except among the tasks that it gives for ``spending_since``."""
    lock: str | None = None
    """Transactions that write under the same lock must run one after the other."""
    read_due: DueQuery | None = None
    """Also read the tasks that a worker should look at. Only a worker asks for this."""
    read_pause: bool = False
    """Also read whether sending is paused."""
    read_limits: bool = False
    """Also read the limits that are stored for the scope, and for all of its service's scopes."""
    read_namesakes: bool = False
    """Also read the tasks that have the same id in other scopes."""
    read_facts: tuple[str, ...] = ()
    """Also read these facts. A fact is a named text that belongs to the scope, not to a task."""
    write_facts: Mapping[str, str] = attrs.field(factory=dict)
    """Also replace these facts, before any is read, whatever ``change`` returns."""
    append_facts: Mapping[str, str] = attrs.field(factory=dict)
    """Also add each of these texts to the end of its fact, at the same moment."""
    read_runs: RunQuery | None = None
    """Also read these outside runs."""
    change_runs: Callable[[Stored], Sequence[RunRow]] | None = None
    """Returns the outside runs to insert or replace. It is pure."""
    lease: Lease | None = None
    """Also join, renew or leave a lease's queue, whatever ``change`` returns."""


def service_of(scope: str) -> str:
    """A scope is a service's URL, followed by a space and the namespace if there is one."""
    return scope.partition(" ")[0]


def pause_scopes(scope: str) -> tuple[str, ...]:
    """Return the scopes whose pause stops this one: itself, and its service with no namespace."""
    return tuple(dict.fromkeys([scope, service_of(scope)]))


LIMITS_FACT = "limits"
NO_LIMITS = "none"
"""The value of that fact once a scope's limits have been removed."""


def with_limits(
    stored: Stored, scope: str, facts: Mapping[str, str], last_sent: Callable[[str], str | None]
) -> Stored:
    """Add the answer to ``read_limits``. Like a pause, a service's limits bind all its namespaces.

    ``facts`` holds the ``LIMITS_FACT`` of each of the service's scopes that has one. ``last_sent``
    gives the document of a scope's latest paid task, or else of an unresolved one.
    """
    in_force = {each: document for each, document in facts.items() if document != NO_LIMITS}
    if own := tuple(in_force[each] for each in pause_scopes(scope) if each in in_force):
        return attrs.evolve(stored, limits=own, service_limits=in_force.get(service_of(scope)))
    if scope in facts or not in_force:
        return stored
    others = {each: document for each in in_force if (document := last_sent(each))}
    return attrs.evolve(stored, limited_scopes=others)


def describe_scope(scope: str) -> str:
    """Return a scope in words, for a message."""
    url, _, namespace = scope.partition(" ")
    return f"{url} with namespace {namespace!r}" if namespace else f"{url} with no namespace"


def with_owners(stored: Stored, scope: str, owners: Mapping[str, tuple[str, str]]) -> Stored:
    """Add the scope and task id that own each execution to the answer for ``scope``."""
    if not owners:
        return stored
    return attrs.evolve(
        stored,
        owners={id: task_id for id, (_, task_id) in owners.items()},
        owner_scopes={id: other for id, (other, _) in owners.items() if other != scope},
    )


def totals_of(command: UseJournal, stored: Stored) -> tuple[SpendingTotal, ...]:
    """Return the journal's totals, or compute them from ``stored.spending`` if it gave none."""
    if stored.totals is not None:
        return stored.totals
    others = [task for task in stored.spending if task.task_id != command.task_id]
    totals = []
    for query in command.spending_queries:
        tasks = [task for task in others if query.matches(task)]
        totals.append(
            SpendingTotal(
                amount=total(task.amount for task in tasks),
                count=len(tasks),
                example=tasks[0] if tasks and query.amount is not None else None,
            )
        )
    return tuple(totals)


@attrs.frozen(kw_only=True)
class ExtraReads:
    """What the lifecycle asks for besides the task. Each field becomes one of ``UseJournal``."""

    execution_ids: tuple[str, ...] = ()
    spending_queries: tuple[SpendingQuery, ...] = ()
    pause: bool = False
    limits: bool = False
    facts: tuple[str, ...] = ()
    namesakes: bool = False
    runs: RunQuery | None = None
    searches: tuple[KeySearch, ...] = ()
    lock: str | None = None
    spending_since: float | None = None


NO_READS = ExtraReads()


def encode_pause(note: str | None, by: str | None, now: float) -> str:
    """Return the document to give ``Journal.set_pause``. ``now`` is in epoch seconds."""
    texts = {"note": note, "by": by}
    fields = {name: check_note(name, text) for name, text in texts.items() if text is not None}
    return json.dumps({"since": now, **fields})


def read_pause(document: str) -> Pause:
    """Return the pause that ``Stored.pause`` describes, or raise ``JournalError``."""
    try:
        fields = json.loads(document)
        return Pause(
            since=as_datetime(fields["since"]), note=fields.get("note"), by=fields.get("by")
        )
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise JournalError("Sending is paused, but the pause's note is corrupt.") from error
