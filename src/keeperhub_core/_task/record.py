"""What the journal knows of a task, and the facts that change it.

A caller never writes back a record that it read. It hands the journal a *fact*, which is folded
into whatever the record has become by then. So a stale writer cannot undo a newer fact, and
since each fold is idempotent, a write whose commit was in doubt can be made again.

Sends are ordered by their place in the history, never by clocks.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import TypeAlias

import attrs
from attrs import evolve

from .._values.outcomes import Receipt, TaskState
from .._values.reasons import Problem
from .._values.time import Stamp, least_age
from .._values.transfer import Transfer, body_of


@attrs.frozen
class Send:
    """A request that may move money, open until evidence closes it."""

    id: str
    at: Stamp
    timeout: float
    """Its exchange is over this long after ``at``, even if its caller dies."""
    began: int = 0
    ended: int | None = None
    execution_id: str | None = None


@attrs.frozen
class ExecutionSnapshot:
    """What was last seen of an execution."""

    id: str
    status: str
    hash: str | None = None
    link: str | None = None
    receipts: tuple[Receipt, ...] = ()


@attrs.frozen
class Execution:
    seen: ExecutionSnapshot
    at: Stamp
    """When it first became known."""
    failure: Problem | None = None
    disputed: bool = False
    """A node contradicted KeeperHub, whose word alone can no longer settle it."""


@attrs.frozen
class Payment:
    vouched_by: str
    seen: ExecutionSnapshot | None = None
    received: Decimal | None = None
    remark: str = ""
    at: float = 0.0


@attrs.frozen
class Entry:
    at: float
    kind: str
    message: str
    execution_id: str | None = None


@attrs.frozen
class Record:
    transfer: Transfer
    kind: str
    key: str
    body: str
    wallet: str | None = None
    fingerprints: tuple[str, ...] = ()
    """The API keys known to pay from ``wallet``."""
    sends: tuple[Send, ...] = ()
    """The open ones, oldest first."""
    executions: tuple[Execution, ...] = ()
    payment: Payment | None = None
    failure: Problem | None = None
    """Why the last attempt ended, once nothing is open."""
    busy_at: float | None = None
    """The server's time of the last 409 in-progress, rounded up."""
    shared_key: bool = False
    """A request that this journal does not know of held the key."""
    suspects: tuple[str, ...] = ()
    """Executions seen to have ended while the key was still locked."""
    blocked: Problem | None = None
    """Why the open sends may never be repeated."""
    disowned: tuple[str, ...] = ()
    """Executions of this work that only a person says did not pay."""
    history: tuple[Entry, ...] = ()

    @property
    def unsettled(self) -> tuple[Execution, ...]:
        return tuple(execution for execution in self.executions if not execution.failure)

    @property
    def state(self) -> TaskState:
        if self.payment:
            return "paid"
        return "unresolved" if self.sends or self.unsettled else "failed"

    def send(self, send_id: str) -> Send | None:
        return next((send for send in self.sends if send.id == send_id), None)

    def execution(self, execution_id: str | None) -> Execution | None:
        return next((each for each in self.executions if each.seen.id == execution_id), None)


Fact: TypeAlias = Callable[[Record], Record]


def new_record(transfer: Transfer) -> Record:
    return Record(transfer, "transfer", transfer.idempotency_key, body_of(transfer))


def noted(
    record: Record, at: Stamp, kind: str, message: str, execution_id: str | None = None
) -> Record:
    entry = Entry(at.wall, kind, message, execution_id)
    return evolve(record, history=(*record.history, entry))


def _for_work(record: Record, work: Record) -> Record:
    """A task that failed for certain may be given other details. Its past is kept."""
    disowned = record.disowned if record.key == work.key else ()
    return evolve(work, executions=record.executions, disowned=disowned, history=record.history)


def attempt_began(record: Record, work: Record, wallet: str | None, fingerprint: str) -> Record:
    return evolve(_for_work(record, work), wallet=wallet, fingerprints=(fingerprint,))


def attempt_failed(record: Record, work: Record, problem: Problem, at: Stamp) -> Record:
    """An attempt ended with nothing of its own open. That says nothing of anyone else's."""
    if record.state != "failed" or (record.failure == problem and record.key == work.key):
        return record
    record = evolve(
        _for_work(record, work),
        failure=problem,
        wallet=record.wallet,
        fingerprints=record.fingerprints,
    )
    return noted(record, at, "failed", problem.message, problem.execution_id)


def dry_run_executed(
    record: Record, work: Record, seen: ExecutionSnapshot, fingerprint: str, at: Stamp
) -> Record:
    """A service that does not know ``simulate`` takes a dry run for a send."""
    if record.execution(seen.id):
        return record
    if record.state == "failed":
        record = attempt_began(record, work, None, fingerprint)
    record = evolve(record, executions=(*record.executions, Execution(seen, at)))
    return noted(record, at, "answered", "KeeperHub executed the simulation.", seen.id)


def send_began(record: Record, send: Send) -> Record:
    place = len(record.history)
    # A killed caller never reports its send's end, so its time-out stands in.
    earlier = tuple(
        evolve(other, ended=place)
        if other.ended is None and least_age(other.at, send.at) > other.timeout
        else other
        for other in record.sends
    )
    kind = "resent" if earlier else "sent"
    record = evolve(record, sends=(*earlier, evolve(send, began=place)))
    return noted(record, send.at, kind, f"Sending {record.transfer}.")


def send_closed(record: Record, send_id: str, problem: Problem, at: Stamp) -> Record:
    """The request never left, or was refused. That closes this send and no other."""
    if not record.send(send_id):
        return record
    others = tuple(send for send in record.sends if send.id != send_id)
    return noted(evolve(record, sends=others, failure=problem), at, "refused", problem.message)


def _ended(record: Record, send_id: str, execution_id: str | None = None) -> Record:
    place = len(record.history) + 1  # Just after the entry that reports it.
    sends = tuple(
        evolve(send, ended=place, execution_id=execution_id) if send.id == send_id else send
        for send in record.sends
    )
    return evolve(record, sends=sends)


def send_unanswered(record: Record, send_id: str, problem: Problem, at: Stamp) -> Record:
    """The exchange is over and proved nothing, so the send stays open."""
    send = record.send(send_id)
    if not send or send.ended is not None:
        return record
    return noted(_ended(record, send_id), at, "unanswered", problem.message)


def key_was_busy(record: Record, send_id: str, problem: Problem, at: Stamp) -> Record:
    if not record.send(send_id):
        return record
    moment = (at.wall if at.server is None else at.server) + 1
    record = evolve(
        record,
        busy_at=max(moment, record.busy_at or moment),
        shared_key=record.shared_key or len(record.sends) == 1,
    )
    return send_unanswered(record, send_id, problem, at)


def resends_blocked(record: Record, send_id: str, problem: Problem, at: Stamp) -> Record:
    if record.blocked or not record.send(send_id):
        return record
    return noted(evolve(_ended(record, send_id), blocked=problem), at, "blocked", problem.message)


def suspects_found(record: Record, execution_ids: list[str], at: Stamp) -> Record:
    new = [each for each in execution_ids if each not in record.suspects]
    if not new or not record.sends:
        return record
    message = f"A handler may have crashed after running {', '.join(new)}."
    return noted(evolve(record, suspects=(*record.suspects, *new)), at, "suspected", message)


def execution_named(record: Record, send_id: str, seen: ExecutionSnapshot, at: Stamp) -> Record:
    """A send was answered with an execution."""
    known, send = record.execution(seen.id), record.send(send_id)
    if known and (not send or send.execution_id):
        return record
    record = noted(
        _ended(record, send_id, seen.id), at, "answered", f"It is {seen.status}.", seen.id
    )
    if not known:
        return evolve(record, executions=(*record.executions, Execution(seen, at)))
    return _close_failed(record, seen.id, known.failure) if known.failure else record


def _close_failed(record: Record, execution_id: str, problem: Problem) -> Record:
    """A failure closes the sends that it answered, and those that had ended before they began.

    Had one of those paid, the key would have replayed that payment. A send that overlapped may
    have reached the server after the failure freed the key, so it stays open.
    """
    answered = [send.began for send in record.sends if send.execution_id == execution_id]
    last = max(answered, default=-1)
    sends = tuple(
        send
        for send in record.sends
        if send.execution_id != execution_id and (send.ended is None or send.ended > last)
    )
    return evolve(record, sends=sends, failure=problem)


def _replace(record: Record, execution: Execution) -> Record:
    executions = tuple(
        execution if each.seen.id == execution.seen.id else each for each in record.executions
    )
    return evolve(record, executions=executions)


def execution_seen(record: Record, seen: ExecutionSnapshot, disputed: bool, at: Stamp) -> Record:
    """An execution is still unsettled. A hash or a dispute, once known, is kept."""
    known = record.execution(seen.id)
    if not known or known.failure or record.payment:
        return record
    seen = evolve(seen, hash=seen.hash or known.seen.hash, link=seen.link or known.seen.link)
    latest = evolve(known, seen=seen, disputed=known.disputed or disputed)
    if latest == known:
        return record
    message = f"It is {seen.status}" + (", and the node disagrees." if disputed else ".")
    return noted(_replace(record, latest), at, "status", message, seen.id)


def execution_failed(
    record: Record, seen: ExecutionSnapshot, problem: Problem, corroborated: bool, at: Stamp
) -> Record:
    known = record.execution(seen.id)
    if not known or known.failure or record.payment:
        return record
    if known.disputed and not corroborated:
        return record
    record = _replace(record, evolve(known, seen=seen, failure=problem))
    return noted(_close_failed(record, seen.id, problem), at, "failed", problem.message, seen.id)


def execution_reopened(record: Record, execution_id: str, at: Stamp) -> Record:
    """A person's word that it did not pay yields to evidence that it did."""
    known = record.execution(execution_id)
    if not known or execution_id not in record.disowned:
        return record
    disowned = tuple(each for each in record.disowned if each != execution_id)
    record = evolve(_replace(record, evolve(known, failure=None)), disowned=disowned)
    return noted(record, at, "reopened", "It was declared unpaid, but shows as paid.", execution_id)


def task_paid(record: Record, payment: Payment, corroborated: bool, at: Stamp) -> Record:
    if record.payment:
        return record
    known = record.execution(payment.seen.id) if payment.seen else None
    if known and known.disputed and not corroborated:
        return record
    record = evolve(record, payment=evolve(payment, at=at.wall), sends=(), failure=None)
    message = f"Paid, on the word of {VOICES[payment.vouched_by]}. {payment.remark}".strip()
    return noted(record, at, "paid", message, known.seen.id if known else None)


def key_confirmed(record: Record, wallet: str | None, fingerprint: str) -> Record:
    if record.wallet != wallet or fingerprint in record.fingerprints:
        return record
    return evolve(record, fingerprints=(*record.fingerprints, fingerprint))


VOICES = {"keeperhub": "KeeperHub", "chain": "the chain", "person": "a person"}
