"""Checks every command and outcome against the model's ledger, and raises ``Violation``.

The judge reads replies and the journal as plain JSON, and shares no reasoning with the client.
docs/how-it-works/evidence.md summarises its rules.

Two terms are used throughout. A reply is *recorded* once its call has made a journal write after
receiving it. An execution is *written off* when a person declared its task unpaid after the
required wait, or overrode the wait, while nothing that the client can read showed a payment. A
payment by such an execution is outside the assumptions, and is counted apart.
"""

import functools
import json
import math
from collections import defaultdict

import attrs

from keeperhub_core import Failed, JournalError, ResolutionRefused, Succeeded, TaskConflict
from keeperhub_core.machine import read_task
from tests.harness import replies
from tests.harness.approval_judge import APPROVED, ApprovalJudge, limits_of
from tests.harness.driver import Violation
from tests.harness.look_alike_judge import LookAlikeJudge
from tests.harness.operations import effects, is_effect_of, spending
from tests.harness.queue_judge import QueueJudge

MINUTE, HOUR, DAY = 60, 3600, 86_400

# These figures are the ones that docs/guarantees.md states.
_RESEND_WINDOW = 23 * HOUR
_SLOW_JOURNAL_GRACE = 0.25
_CHECK_LIFETIME = 5 * MINUTE
_TOLERATED_LAG = 5 * MINUTE
_CLOCK_ERROR = 4  # A Date header is rounded down, and so is a block's time.
_END_OF_A_REQUEST = 2
_WAIT_WITH_HASH, _WAIT_WITHOUT_HASH = DAY, 2 * HOUR

_ROUNDING = 1e-5  # Floats as large as the model's clock are no more exact than this.

# The names under which runs that break an assumption are counted.
KEY_FREED_THOUGH_PAID = "key freed though paid"
EQUAL_PAYMENT = "equal payment at the same time"
HIDDEN_BY_A_BACKUP = "began during a backup's lost send"
FORGED_REPLY = "forged reply"
LANDED_AFTER_WAIT = "landed though declared unpaid"
LANDED_AFTER_OVERRIDE = "landed after an overridden wait"


@attrs.define(eq=False)
class JournalledSend:
    """A send, from the moment that it appears in the journal."""

    at: float
    wall: float
    """The time that the client wrote down, by its own clock."""
    key: str
    body: bytes
    is_resend: bool
    known_executions: frozenset
    """The executions that were recorded or declared unpaid by then."""
    runs_listed_at: float
    """The client could know of the failures before this time. It is ``at`` for a first send."""
    approval_expires: float = math.inf
    made_a_run: bool = False


@attrs.define
class TaskFacts:
    """What has really happened to one task."""

    document: dict = attrs.field(factory=dict)
    """The task as the journal holds it."""
    send_ids: set = attrs.field(factory=set)
    sends: list = attrs.field(factory=list)
    last_send: JournalledSend | None = None
    amount: object = 0
    """What its latest attempt pays."""
    sent_without_limits: bool = False
    """A client that has no limits began an attempt, so no budget applies to the task."""
    keys: dict = attrs.field(factory=dict)
    """The idempotency key that each body was sent under."""
    simulated: set = attrs.field(factory=set)
    executions: dict = attrs.field(factory=dict)
    """The model's rows for the executions that the task's sends started, by id."""
    open_sends: list = attrs.field(factory=list)
    """The sends for which neither a refusal nor an execution is recorded."""
    foreign_key: bool = False
    """A recorded 409 conflict named no execution."""
    written_off: dict = attrs.field(factory=dict)
    """For each written-off execution, the name under which its payment is counted."""
    attached: set = attrs.field(factory=set)
    """The executions that a person, or a replay after they were written off, tied to the task."""
    first_sent_at: float = math.inf
    key_was_busy: bool = False
    """A recorded reply was a 409 of either kind."""
    outside_assumptions: str | None = None
    """The assumption that was broken. The rules that rest on the ledger then no longer apply."""


@attrs.define
class CallFacts:
    """What one call has done and has been told."""

    shown_paid: frozenset = frozenset()
    """The task's executions that already showed as paid when the call began."""
    not_found: set = attrs.field(factory=set)
    """The executions whose status was a 404 the last time that the call read it."""
    simulated: set = attrs.field(factory=set)
    last_simulation_passed: bool = False
    approved: bool = False
    journalled: JournalledSend | None = None
    """The send that it has written down and not yet made."""
    unrecorded: list = attrs.field(factory=list)
    sent: bool = False
    issued_after_close: bool = False
    """The core issued its current command after the client was closed."""
    journal_failed: bool = False
    journal_slow: bool = False
    read_journal: bool = False
    just_read_journal: bool = False
    """It has neither waited nor made a request since it last read the journal."""
    objection_at_last_read: str | None = None
    """Why ``Failed`` would have been untrue at that moment."""
    open_at_last_read: tuple = ()
    runs_listed_at: float | None = None
    """When the server last listed its runs for this call."""
    issued_at: float = 0
    """The true time at which the core issued its current command."""
    disturbed: bool = False
    """One of its steps met a fault, or its client was closed."""
    stops_seen: frozenset = frozenset()
    """The pause, request or rejection that was in force at any of its uses of the journal."""
    stops_at_last_read: frozenset = frozenset()
    endings_at_start: int | None = None
    """How often its task had finally failed when it first read the journal."""
    submitted_limits: object = None
    """For a worker, the limits under which its task was submitted."""
    was_submitted_at_last_read: bool = False


def shows_paid(row):
    """Whether the status route proves that this execution paid."""
    return row.status == "completed" and row.receipt_status == "success"


def shows_unpaid(row):
    """Whether the status route proves that this execution did not pay."""
    if row.receipt_status == "reverted":
        return True
    if row.result is None:
        return replies.is_billing_refusal(row.error)
    return _claims_not_broadcast(row) and replies.is_early_refusal(row.error)


def _claims_not_broadcast(row):
    return (row.result or {}).get("broadcastAttempted") is False


def _freed_without_proof(row):
    """Whether the server freed this execution's key although it may have paid."""
    freed = _claims_not_broadcast(row) or row.receipt_status == "safe_inner_failure"
    return freed and not shows_unpaid(row)


def _may_hide(task, row):
    """Whether a restored task's lost send looks exactly as if it had begun another task's run."""
    if _shows_another_recipient(row, task):
        return False
    stored = (*task.document.get("sends", ()), *task.document.get("closed_lost_sends", ()))
    lost = [each for each in stored if "execution_id" not in each]
    made = {send.wall: send for send in task.sends}
    has_no_run = not all(made[send["at"]["wall"]].made_a_run for send in lost)
    for send in lost:
        delay = row.created_at - made[send["at"]["wall"]].at
        if "lasted" in send and 0 <= delay <= send["lasted"] + _END_OF_A_REQUEST:
            return True
        if "lasted" not in send and 0 <= delay <= send["timeout"] and has_no_run:
            return True
    return False


def _shows_another_recipient(row, task):
    """Whether KeeperHub's status of a run shows that it is not this task's transfer."""
    shown = row.status == "completed" and (row.result or {}).get("recipient")
    recipient = task.document.get("transfer", {}).get("recipient")
    return bool(shown and recipient) and shown.lower() != recipient.lower()


def _pays_a_token(task):
    return task.document.get("transfer", {}).get("token", "native") != "native"


def _entries_ever(document):
    return len(document.get("history", ())) + document.get("entries_dropped", 0)


@functools.lru_cache(maxsize=1024)
def _parsed(document):
    """Neighbouring schedules write mostly the same documents. The result must not be changed."""
    return json.loads(document)


@functools.lru_cache
def _work(body):
    """Returns what a dry run and its send have in common."""
    fields = json.loads(body)
    for name in ("simulate", "abi"):  # Only a dry run's ABI declares outputs.
        fields.pop(name, None)
    return json.dumps(fields, sort_keys=True)


class Judge:
    """The world reports each event to the method of that name."""

    def __init__(self, service, network, assumptions, *, limits, has_node):
        self._service, self._network, self._assumptions = service, network, assumptions
        self._limits, self._has_node = limits, has_node
        self.tasks = defaultdict(TaskFacts)
        self._recorded = set()
        """The executions that a recorded reply named, or that a person attached."""
        self._proven = set()
        """The executions and transactions whose proof of payment a client has received."""
        self._declared_unpaid = set()
        self._closed = set()
        """The executions that a client found, rightly, to have paid nothing."""
        self._landed_at = {}
        self._forgotten = set()
        """The executions that a lost or restored journal does not hold."""
        self._late = {}
        """When each execution began, if its sender had stopped waiting by then."""
        self._running_since = {}
        """When each client first recorded a new attempt, by which time it had read the list."""
        self._node_lag = 0
        self._outside = {}
        """The operation of each execution that another program started, by the execution's id."""
        self.approvals = ApprovalJudge(service, self._spent_by_others)
        self.look_alikes = LookAlikeJudge(self)
        self.queue = QueueJudge(self, service)

    def effects(self, task_id):
        """Returns the payments or contract calls that the task's executions really made."""
        executions = self.tasks[task_id].executions
        return [effect for id, effect in effects(self._service).items() if id in executions]

    def _spent_by_others(self, task_id, period):
        since = self._service.now - period + 1  # A Date header counts whole seconds.
        spent = 0
        for other_id, task in self.tasks.items():
            if other_id == task_id or task.outside_assumptions:
                continue
            ids = {effect.execution_id for effect in self.effects(other_id)} - self._declared_unpaid
            was_paid = any(self._landed_at.get(each, math.inf) > since for each in ids)
            if was_paid or task.document.get("sends"):
                spent += task.amount
        return spent

    def _objection_to_failed(self, call):
        return self.objection_to_unsent(call.task_id, call.facts.shown_paid)

    def objection_to_unsent(self, task_id, shown_paid=frozenset(), apart_from=frozenset()):
        task = self.tasks[task_id]
        counted = task.executions.keys() - (task.written_off.keys() - shown_paid) - apart_from
        if counted & effects(self._service).keys():
            return "it was paid"
        if any(each.execution_id in counted for each in self._service.in_flight):
            return "an execution was in flight"
        in_transit = self._network.in_transit()
        if any(each.kind == "send" and each.call.task_id == task_id for each in in_transit):
            return "a send was on its way"
        return None

    def _knowable(self, call):
        """Returns the payments that showed before the call began, or have long been showing."""
        stale = self._service.now - _CHECK_LIFETIME
        rows = self.tasks[call.task_id].executions.values()
        old = {row.id for row in rows if shows_paid(row) and row.completed_at < stale}
        return call.facts.shown_paid | old

    # Events

    def call_started(self, call):
        call.facts.shown_paid = self._shown_paid(call.task_id)

    def _shown_paid(self, task_id):
        """Returns the task's executions whose payment a client could see now."""
        task, now = self.tasks[task_id], self._service.now
        # A token's log can be found without a hash, and a node that is far behind is not trusted.
        is_token = _pays_a_token(task)
        lag = min(self._node_lag, _TOLERATED_LAG + _CLOCK_ERROR) if is_token else self._node_lag
        return frozenset(
            row.id
            for row in task.executions.values()
            if shows_paid(row)
            or (
                self._has_node
                and (row.hash or is_token)
                and self._landed_at.get(row.id, math.inf) <= now - lag
            )
        )

    def node_lags(self, seconds, running_calls):
        self._node_lag = seconds
        for call in running_calls:
            call.facts.shown_paid &= self._shown_paid(call.task_id)

    def journal_replaced(self, documents):
        """The journal now holds only these tasks. What they really paid is not forgotten."""
        for task_id, task in self.tasks.items():
            task.document = documents.get(task_id, {})
            kept = {each["seen"]["id"] for each in task.document.get("executions", ())}
            self._forgotten |= task.executions.keys() - kept
            self._recorded = self._recorded - task.executions.keys() | kept
            open_at = {send["at"]["wall"] for send in task.document.get("sends", ())}
            task.open_sends = [send for send in task.sends if send.wall in open_at]
        for task in self.tasks.values():
            rows = (row for id, row in task.executions.items() if id not in self._recorded)
            others = [other for other in self.tasks.values() if other is not task]
            if any(_may_hide(other, row) for row in rows for other in others):
                task.outside_assumptions = task.outside_assumptions or HIDDEN_BY_A_BACKUP

    def other_program_started(self, row, operation):
        self._outside[row.id] = operation

    def journal_used(self, call, stored, answered):
        task, facts = self.tasks[call.task_id], call.facts
        if call.command.task_id is None:
            return  # It reads who owns an execution, or renews a lease.
        if call.command.change:
            for send, reply in facts.unrecorded:
                self._record_reply(task, send, reply)
            facts.unrecorded.clear()
            if stored.document:
                self._document_written(call, _parsed(stored.document))
        self.queue.read_events(call.process.store.events)
        self.queue.journal_used(call, answered)
        self.approvals.journal_used(call)
        facts.just_read_journal = answered
        if answered:
            facts.read_journal = True
            facts.objection_at_last_read = self._objection_to_failed(call)
            facts.open_at_last_read = tuple(task.open_sends)

    def _record_reply(self, task, send, reply):
        """``reply`` is None if no connection was made."""
        if named := reply and replies.execution_named_in(reply):
            if named in task.written_off and named not in self._recorded:
                task.attached.add(named)
            self._recorded.add(named)
        elif reply and reply.status == 409:
            task.key_was_busy = True
            task.foreign_key |= b"idempotency_in_progress" not in reply.body
            return
        elif reply and not replies.is_refusal(reply):
            return
        if send in task.open_sends:
            task.open_sends.remove(send)

    def _document_written(self, call, document):
        task = self.tasks[call.task_id]
        added = _entries_ever(document) - _entries_ever(task.document)
        new_entries = document["history"][-added:] if added else []
        task.document = document
        if any(entry["kind"] == "resolved" for entry in new_entries):
            self._resolved(call)
        if any(entry["kind"] == "withdrawn" and "by" not in entry for entry in new_entries):
            self.approvals.lifted(call)
        if any(entry["message"].startswith("Held again") for entry in new_entries):
            self.approvals.held_again(call)
        elif any(entry["kind"] == "held" for entry in new_entries):
            self.approvals.requested(call, is_repeat="repeats" in document)
            self.look_alikes.requested(call, document.get("repeats"))
        if any(entry["kind"] == "reopened" for entry in new_entries):
            self.approvals.reopened(call.task_id)
            task.attached |= task.written_off.keys()
        if any(entry["kind"] == "closed" for entry in new_entries):
            self._found_unpaid(call.task_id)
        if any(entry["kind"] == "found" for entry in new_entries):
            self._found_paid(call.task_id, document["payment"]["seen"]["hash"])
        if document.get("payment"):
            self.approvals.paid(call.task_id)
        sends = document.get("sends", ())
        for send in sends:
            # A long record keeps several of its old sends as one, under an id that starts so.
            if send["id"] not in task.send_ids and not send["id"].startswith("after "):
                task.send_ids.add(send["id"])
                self._send_written(call, send["at"]["wall"], is_resend=len(sends) > 1)

    def _found_unpaid(self, task_id):
        """The client closed the task's sends by itself. Unlike a person, it is never excused."""
        task = self.tasks[task_id]
        # A backup's send can be closed although a later one paid. The outcome is still judged.
        last_sent = max((send.at for send in task.open_sends), default=math.inf)
        later = {id for id, row in task.executions.items() if row.created_at > last_sent + MINUTE}
        objection = self.objection_to_unsent(task_id, apart_from=later & self._forgotten)
        if objection and not task.outside_assumptions:
            raise Violation("failed means unpaid", f"the task was closed, but {objection}")
        task.open_sends.clear()
        self._closed |= task.executions.keys()

    def _found_paid(self, task_id, tx_hash):
        """The client took a transaction for the task's own, without the key's word."""
        task = self.tasks[task_id]
        effect = next(
            (each for each in effects(self._service).values() if each.hash == tx_hash), None
        )
        made_by = effect and effect.execution_id
        if made_by in task.executions:
            self._recorded.add(made_by)
        elif made_by in self._outside and (
            self._landed_at[made_by] >= task.first_sent_at - _CLOCK_ERROR
        ):
            task.outside_assumptions = EQUAL_PAYMENT
        elif name := next(
            filter(None, (t.written_off.get(made_by) for t in self.tasks.values())), None
        ):
            task.outside_assumptions = name
        elif not task.outside_assumptions:
            raise Violation("succeeded means paid", f"{task_id} took another's payment, {tx_hash}")

    def _send_written(self, call, wall, is_resend):
        task = self.tasks[call.task_id]
        key, body = task.document["key"], task.document["body"].encode()
        if task.keys.setdefault(_work(body), key) != key or (
            is_resend and body != task.last_send.body
        ):
            raise Violation("one key", "the key or the body changed between sends")
        known = frozenset(self._recorded | self._declared_unpaid)
        now = self._service.now
        listed_at, call.facts.runs_listed_at = call.facts.runs_listed_at, None
        if is_resend and listed_at is None:
            raise Violation("listed first", "a repeat was recorded with no list of runs")
        if self.approvals.is_paused:
            raise Violation("pause stops new work", "a send was recorded during a pause")
        send = JournalledSend(
            now, wall, key, body, is_resend, known, listed_at if is_resend else now
        )
        if not is_resend:
            self._running_since.setdefault(call.process.core, now)
            is_approved = self.approvals.holds[call.task_id].state == APPROVED
            self.look_alikes.attempt_recorded(call, is_approved)
            self.queue.attempt_recorded(call)
            send.approval_expires = self.approvals.attempt_recorded(call)
            _, task.amount = spending(call.operation)
            task.sent_without_limits |= not limits_of(call)
        call.facts.journalled = task.last_send = send
        task.first_sent_at = min(task.first_sent_at, now)
        task.sends.append(send)
        task.open_sends.append(send)

    def _resolved(self, call):
        task = self.tasks[call.task_id]
        if attached := call.options.get("execution_id"):
            self._recorded.add(attached)
            task.attached.add(attached)
        if call.options.get("declare") != "unpaid":
            return
        # If KeeperHub denies that an execution exists, this call has only the person's word. Later
        # calls must still read the execution before they send.
        call.facts.shown_paid -= call.facts.not_found
        task.open_sends.clear()
        task.foreign_key = False
        for row in task.executions.values():
            self._declared_unpaid.add(row.id)
            if row.id in call.facts.shown_paid:
                continue
            wait = _WAIT_WITH_HASH if row.hash else _WAIT_WITHOUT_HASH
            # A Date header counts whole seconds.
            if self._service.now - row.created_at >= wait - 1:
                task.written_off.setdefault(row.id, LANDED_AFTER_WAIT)
            elif call.options.get("skip_wait") and _claims_not_broadcast(row) and not row.hash:
                task.written_off.setdefault(row.id, LANDED_AFTER_OVERRIDE)

    def decision_answered(self, task_id, decision, document):
        """``document`` is the task after a person's decision, or None if that was refused."""
        task = self.tasks[task_id]
        if document:
            task.document, request = _parsed(document), read_task(document).approval
            self.look_alikes.is_orderly &= decision.action != "reject"
            objection = not task.outside_assumptions and self.objection_to_unsent(task_id)
            self.approvals.decided(task_id, decision, request and request.state, objection)
        else:
            may_be_sent = task.executions or task.document.keys() & {"sends", "payment"}
            self.approvals.refused(task_id, decision, may_be_sent)

    def approver_answered(self, call, answer):
        call.facts.approved = answer is True

    def sending(self, call, command, leaves):
        """Checks a send, and returns its journal entry. ``leaves`` is false with no connection."""
        task, facts = self.tasks[call.task_id], call.facts
        send, facts.journalled, facts.sent = facts.journalled, None, True
        key = dict(command.headers).get("Idempotency-Key")
        if not send or (send.key, send.body) != (key, command.body):
            raise Violation("journal first", "a send left that the journal does not hold")
        if call.facts.issued_after_close:
            raise Violation("closed clients stop", "a send was begun after the client was closed")
        if call.method not in ("pay", "resume", "work"):
            raise Violation("never sends", f"{call.method} made a send")
        if _work(command.body) not in (task.simulated if send.is_resend else facts.simulated):
            raise Violation("simulated first", "a send left with no passed simulation")
        limits = limits_of(call)
        if limits and limits.approve and not (send.is_resend or facts.approved):
            raise Violation("approved first", "a send left that the approver had not allowed")
        if not leaves:
            facts.unrecorded.append((send, None))
            return send
        self.approvals.sending(call, send.approval_expires)
        if not send.is_resend:
            for execution_id in self._knowable(call):
                task.written_off.pop(execution_id, None)
        return send

    def send_answered(self, call, send, reply):
        """``reply`` is the model's ``Delivery``, which also says when it was answered."""
        call.facts.unrecorded.append((send, reply))

    def key_answered(self, call, reply):
        """A question about a key ties an execution to the task, as the reply to a send does."""
        if replies.execution_named_in(reply):
            call.facts.unrecorded.append((None, reply))

    def runs_answered(self, call, reply, asked_at):
        if reply.status == 200:
            call.facts.runs_listed_at = asked_at

    def reply_read(self, call, kind, command, reply):
        if kind == "simulate":
            call.facts.last_simulation_passed = replies.passes_simulation(reply)
            if call.facts.last_simulation_passed:
                call.facts.simulated.add(_work(command.body))
                self.tasks[call.task_id].simulated.add(_work(command.body))
        elif kind == "status":
            execution_id = command.path.split("/")[-2]
            call.facts.not_found.discard(execution_id)
            if reply.status == 404:
                call.facts.not_found.add(execution_id)
            elif replies.proves_paid(reply, execution_id):
                self._proven.add(execution_id)
        elif kind == "node":
            for tx_hash in map(str, json.loads(command.body)["params"][:1]):
                sent = json.loads(self.tasks[call.task_id].document.get("body", "{}"))
                wanted = (sent.get("tokenAddress"), sent.get("recipientAddress"))
                moves = [(move[0], move[2]) for move in replies.token_moves(reply)]
                moved = "tokenAddress" not in sent or wanted in moves
                if moved and replies.receipt_status(reply, tx_hash) == 1:
                    self._proven.add(tx_hash)

    def reply_forged(self):
        for task in self.tasks.values():
            task.outside_assumptions = FORGED_REPLY

    def execution_started(self, call, send, row, is_late):
        task, send.made_a_run = self.tasks[call.task_id], True
        if is_late:
            self._late[row.id] = row.created_at
        for earlier in task.executions.values():
            if earlier.id not in send.known_executions and not task.outside_assumptions:
                task.outside_assumptions = self._broken_assumption(send, earlier)
        task.executions[row.id] = row

    def _broken_assumption(self, send, earlier):
        """Says why no client could have known that ``earlier`` had left the key free."""
        freed_though_paid = _freed_without_proof(earlier) and earlier.id in self._moving_money()
        if freed_though_paid and self._assumptions.freed_key_is_seen:
            return KEY_FREED_THOUGH_PAID if earlier.completed_at >= send.runs_listed_at else None
        return None

    def _moving_money(self):
        """Returns the executions that have paid, or still may."""
        return {*effects(self._service), *(each.execution_id for each in self._service.in_flight)}

    def check_ledger(self):
        landed = effects(self._service)
        if len(landed) == len(self._landed_at):
            return
        self._landed_at = dict.fromkeys(landed, self._service.now) | self._landed_at
        counted = set()
        for task_id, task in self.tasks.items():
            own = [p for p in self.effects(task_id) if p.execution_id not in task.written_off]
            if len(own) > 1 and not task.outside_assumptions:
                raise Violation("at most once", f"{task_id} was paid twice")
            if not task.sent_without_limits:
                counted |= {effect.execution_id for effect in own[:1]} - self._declared_unpaid
        self._check_budget([p for p in self._service.payments if p.execution_id in counted])

    def _check_budget(self, payments):
        """The world pays in one token, so every budget covers every payment."""
        for budget in self._limits.daily_budget.values() if self._limits else ():
            since = self._service.now - DAY + 1  # A Date header counts whole seconds.
            spent = sum(p.amount for p in payments if self._landed_at[p.execution_id] > since)
            if spent > budget:
                raise Violation("within budget", f"{spent} was paid in a day, of {budget}")

    def check_deadline(self, call):
        late = call.process.monotonic - call.ends_by
        if late > _ROUNDING + _SLOW_JOURNAL_GRACE * call.facts.journal_slow:
            raise Violation("deadline", f"the call is {late:.3f} s past it")

    def returned(self, call, outcome):
        json.dumps(outcome.to_dict(), allow_nan=False, ensure_ascii=False).encode()
        if isinstance(outcome, Succeeded):
            self._check_succeeded(call, outcome)
        elif isinstance(outcome, Failed):
            self._check_failed(call, outcome)
        elif outcome.reason == "outside_payment":
            self._check_held(call, outcome)
        self.look_alikes.returned(call, outcome)
        self.queue.returned(call, outcome)
        if call.method == "pay" and not call.facts.was_submitted_at_last_read:
            self.approvals.returned(call, outcome, bool(self.tasks[call.task_id].send_ids))

    def _check_held(self, call, outcome):
        """The check must not get in the way: only a run that the journal lacks may hold a task.

        A run that began late may too, since a backup that lacks it would look the same. That is no
        excuse for a client that was running when it began.
        """
        running_since = self._running_since.get(call.process.core, math.inf)
        unseen = {id for id, began in self._late.items() if began <= running_since + _CLOCK_ERROR}
        candidates = {each.execution_id for each in outcome.candidates}
        if not candidates & (self._forgotten | self._outside.keys() | unseen):
            raise Violation("only outside runs hold", f"{outcome.task_id} is held by {candidates}")

    def _check_succeeded(self, call, outcome):
        payments = self.effects(call.task_id)
        if outcome.vouched_by != "person":
            payments = [
                each
                for each in payments
                if each.hash == outcome.transaction_hash
                # The node can show a payment whose execution shows no hash.
                and outcome.execution_id
                in (each.execution_id, None if outcome.vouched_by == "chain" else "")
            ]
        if call.method == "pay":
            payments = [each for each in payments if is_effect_of(each, call.operation)]
        if not payments and not self.tasks[call.task_id].outside_assumptions:
            raise Violation("succeeded means paid", f"the ledger does not hold {outcome!r}")
        proof = outcome.transaction_hash if outcome.vouched_by == "chain" else outcome.execution_id
        if outcome.vouched_by != "person" and proof not in self._proven:
            raise Violation("succeeded means proven", "no client received a verified receipt")

    def _check_failed(self, call, outcome):
        task, facts = self.tasks[call.task_id], call.facts
        if outcome.task_id is None:  # The call asked about an execution that no task owns.
            moved = outcome.execution_id in self._moving_money()
            objection = "that execution paid, or still may" if moved else None
        elif not facts.read_journal:
            raise Violation("failed means unpaid", "the call never read the journal")
        elif facts.just_read_journal:
            # Another caller may begin a new attempt between the last read and the answer.
            objection = facts.objection_at_last_read
            task.open_sends = [s for s in task.open_sends if s not in facts.open_at_last_read]
        else:
            objection = self._objection_to_failed(call)
        if objection and not task.outside_assumptions:
            raise Violation("failed means unpaid", objection)

    def raised(self, call, error):
        task, facts = self.tasks[call.task_id], call.facts
        if isinstance(error, JournalError):
            declared = facts.journal_failed and not facts.sent
        elif isinstance(error, TaskConflict):
            other_details = len(task.simulated) > 1 or error.earlier != call.operation
            declared = other_details or task.outside_assumptions
        else:
            declared = isinstance(error, ResolutionRefused) and call.method == "resolve"
        if not declared:
            raise Violation("declared errors", f"the call raised {error!r}") from error

    # What a careful client could still find out

    def counted_apart(self, task_id):
        """Returns the name under which the task is counted, if it is outside the assumptions."""
        task = self.tasks[task_id]
        names = (task.written_off.get(each.execution_id) for each in self.effects(task_id))
        return task.outside_assumptions or next(filter(None, names), None)

    def _paid_by_others(self, task_id):
        """Whether another program or another task has tried to pay this task's recipient."""
        recipient = self.tasks[task_id].document.get("transfer", {}).get("recipient")
        others = [each.recipient for each in self._outside.values()]
        for other_id, other in self.tasks.items():
            if other_id != task_id and other.send_ids:
                others.append(other.document.get("transfer", {}).get("recipient"))
        return recipient is not None and recipient in others

    def key_names_a_payment(self, task_id):
        rows = self.tasks[task_id].executions.values()
        return any(shows_paid(row) and row.id in self._named_by_a_key() for row in rows)

    def evidence_settles(self, task_id):
        """Whether a client must reach a verdict a day after everything has ended."""
        task, made = self.tasks[task_id], effects(self._service)
        if task.outside_assumptions or task.written_off or task.key_was_busy or len(task.keys) > 1:
            return False
        if self._forgotten or "outside_runs" in task.document:
            return False
        if not _pays_a_token(task) or self._paid_by_others(task_id):
            return False
        unproven = [row for row in self._service.executions if not shows_unpaid(row)]
        if not self._has_node:
            return all(shows_paid(row) and "recipient" in row.result for row in unproven)
        own = [row for row in unproven if row.id in task.executions and row.id not in self._closed]
        return len(own) <= 1 and all(row.id in made or not row.hash for row in unproven)

    def _named_by_a_key(self):
        """Returns the executions that the model would name if it were asked about their keys."""
        keys = self._service._organisations[self._service.wallet].idempotency.values()
        return {key.completed_id for key in keys if key.expires_at > self._service.now + MINUTE}

    def why_unknowable(self, task_id):
        """Returns None if the task's outcome can be known. Ask once every handler has ended."""
        task, now = self.tasks[task_id], self._service.now
        if task.outside_assumptions:
            return task.outside_assumptions
        if task.document.get("payment"):
            return None
        if self._has_node and len(self.effects(task_id)) > 1:
            return self.counted_apart(task_id)  # The node shows two payments that could be it.
        rows = task.executions.values()
        paid = {row.id for row in rows if row.id in self._recorded and shows_paid(row)}
        if paid - task.written_off.keys():
            return None
        if self._has_node and "chain_watch" in task.document and self._paid_by_others(task_id):
            return "another's payment"  # A transfer that no task owns may be a late one of ours.
        ignored = (task.written_off.keys() - task.attached) | self._closed
        if not all(shows_paid(r) or shows_unpaid(r) or r.id in ignored for r in rows):
            return "no proof"
        if task.open_sends and len(task.keys) > 1 and (name := self.counted_apart(task_id)):
            return name  # Earlier details have been paid, so a repeat of these would pay twice.
        if paid:
            return None
        if any(shows_paid(row) and row.id in self._declared_unpaid for row in rows):
            return "must be attached"  # Only a person can say whose payment it is.
        if not task.open_sends:
            return None
        # Only the key can tie a lost send to its execution: a question names one that completed
        # under it, and a repeat must be safe to make.
        if any(now - send.at >= _RESEND_WINDOW - MINUTE for send in task.open_sends):
            return "too old"
        if any(not -MINUTE < now - s.wall < _RESEND_WINDOW - MINUTE for s in task.open_sends):
            return "clocks disagree"
        if any(row.id in self._named_by_a_key() for row in rows):
            return None
        if task.foreign_key:
            return "foreign key"
        for row in self._service.executions:
            if row.id not in self._recorded and not shows_unpaid(row):
                return "no proof" if _freed_without_proof(row) else "looks crashed"
        return None
