"""Holds every command and verdict against the model's ledger.

It reads replies and the journal as plain JSON, and uses none of the client's reasoning.
"""

import json
import math

import attrs

from keeperhub_core import Failed, JournalError, Succeeded, TaskConflict

REPEATABLE = 23 * 3600
SLOW_JOURNAL_GRACE = 0.25  # As docs/guarantees.md states.
_ROUNDING = 1e-5  # Of floats as large as the model's clock.


class Violation(AssertionError):
    """A promise was broken. ``rule`` says which."""

    def __init__(self, rule, message):
        super().__init__(f"{rule}: {message}")
        self.rule = rule


@attrs.define(eq=False)
class Written:
    """A send, from the moment that it appears in the journal."""

    at: float
    wall: float
    key: str
    body: bytes
    repeats: bool
    warnings: int
    """How many of the task's ``busy`` times were on record by then."""


@attrs.define
class Account:
    """One task, as the judge sees it. *On record* means received, with a journal write after."""

    recipient: str
    send_ids: set = attrs.field(factory=set)
    simulated: set = attrs.field(factory=set)
    runs: list = attrs.field(factory=list)
    loose: list = attrs.field(factory=list)
    """Sends with neither a refusal nor an execution on record."""
    busy: list = attrs.field(factory=list)
    """When each 409 in-progress on record was answered."""
    foreign: bool = False
    """A 409 conflict named no execution."""
    excused: bool = False
    """An assumption was broken, so the ledger is no longer held against the client."""


@attrs.define
class Conduct:
    """One call, as the judge sees it."""

    simulated: set = attrs.field(factory=set)
    written: Written | None = None
    unrecorded: list = attrs.field(factory=list)
    sent: bool = False
    journal_failed: bool = False
    journal_slow: bool = False
    just_looked: bool = False
    """It has neither waited nor made a request since it last saw the journal."""
    at_last_look: str | None = None
    """Why Failed would have been untrue at that moment."""
    loose_at_last_look: tuple = ()


def has_proof(run):
    """Whether the status route shows what became of the money."""
    if run.status == "completed":
        return run.receipt_status == "success"
    never_broadcast = (run.result or {}).get("broadcastAttempted") is False
    return never_broadcast or run.receipt_status in ("reverted", "safe_inner_failure")


def named_in(delivery):
    if delivery.status not in (202, 409):
        return None
    fields = json.loads(delivery.body)
    return fields.get("executionId") or fields.get("originalExecutionId")


class Judge:
    def __init__(self, service, network, transfers, assumptions):
        self._service, self._network, self._assumptions = service, network, assumptions
        self.accounts = {each.task_id: Account(each.recipient.lower()) for each in transfers}
        self._on_record = set()
        self._keyless = set()
        self._undated = set()
        """Runs that were seen unconfirmed: ended, with no word of when."""

    def payments(self, task_id):
        recipient = self.accounts[task_id].recipient
        return [each for each in self._service.payments if each.recipient == recipient]

    def _why_not_failed(self, task_id):
        recipient = self.accounts[task_id].recipient
        if self.payments(task_id):
            return "it was paid"
        if any(each.recipient == recipient for each in self._service.in_flight):
            return "an execution was in flight"
        if any(each.task_id == task_id and each.written for each in self._network.on_the_way()):
            return "a send was on its way"
        return None

    # What the world reports

    def journal_used(self, call, document, wrote, answered):
        """``document`` is the task's, if this use changed it."""
        account, conduct = self.accounts[call.task_id], call.conduct
        if wrote:
            for written, delivery in conduct.unrecorded:
                self._record(account, written, delivery)
            conduct.unrecorded.clear()
        fields = json.loads(document) if document else {}
        sends = fields.get("sends", ())
        for send in sends:
            if send["id"] not in account.send_ids:
                account.send_ids.add(send["id"])
                conduct.written = Written(
                    self._service.now,
                    send["at"]["wall"],
                    fields["key"],
                    fields["body"].encode(),
                    len(sends) > 1,
                    len(account.busy),
                )
                account.loose.append(conduct.written)
        conduct.just_looked = answered
        if answered:
            conduct.at_last_look = self._why_not_failed(call.task_id)
            conduct.loose_at_last_look = tuple(account.loose)

    def _record(self, account, written, delivery):
        named = delivery and named_in(delivery)
        if named:
            self._on_record.add(named)
        elif delivery and delivery.status == 409:
            if b"idempotency_in_progress" in delivery.body:
                account.busy.append(delivery.ready_at)
            else:
                account.foreign = True
            return
        elif delivery and not 400 <= delivery.status < 500:
            return
        if written in account.loose:
            account.loose.remove(written)

    def sending(self, call, command):
        account, conduct = self.accounts[call.task_id], call.conduct
        written, conduct.written, conduct.sent = conduct.written, None, True
        key = dict(command.headers).get("Idempotency-Key")
        if not written or (written.key, written.body) != (key, command.body):
            raise Violation("journal first", "a send left that the journal does not hold")
        if call.operation not in ("transfer", "resume"):
            raise Violation("never sends", f"{call.operation} made a send")
        passed = account.simulated if written.repeats else conduct.simulated
        if _work(command.body) not in passed:
            raise Violation("simulated first", "a send left with no passed simulation")
        return written

    def answered(self, call, request, delivery):
        """The call received a whole reply or, with no ``delivery``, never connected."""
        if request.written:
            call.conduct.unrecorded.append((request.written, delivery))
        elif delivery and request.kind == "simulate" and b'"success": true' in delivery.body:
            call.conduct.simulated.add(_work(request.command.body))
            self.accounts[call.task_id].simulated.add(_work(request.command.body))
        elif delivery and request.kind == "status" and b'"unconfirmed"' in delivery.body:
            self._undated.add(json.loads(delivery.body)["executionId"])

    def run_started(self, request, run, dies_before_storing_key):
        account = self.accounts[request.task_id]
        warnings = account.busy[: request.written.warnings]
        for earlier in account.runs:
            unseen = earlier.id in self._keyless and not any(
                earlier.completed_at is not None and at >= earlier.completed_at for at in warnings
            )
            account.excused |= unseen and self._assumptions.lost_key_is_seen
        account.runs.append(run)
        if dies_before_storing_key:
            self._keyless.add(run.id)

    def check_ledger(self):
        for task_id, account in self.accounts.items():
            if len(account.runs) > 1 and not account.excused and len(self.payments(task_id)) > 1:
                raise Violation("at most once", f"{task_id} was paid twice")

    def check_time(self, call):
        over = call.client.monotonic - call.ends_by
        if over > _ROUNDING + SLOW_JOURNAL_GRACE * call.conduct.journal_slow:
            raise Violation("deadline", f"the call is {over:.3f} s past it")

    def finished(self, call, outcome):
        account = self.accounts[call.task_id]
        if account.excused:
            return
        if isinstance(outcome, Succeeded):
            claim = (outcome.execution_id, outcome.transaction_hash, call.transfer.amount)
            parts = 3 if call.operation == "transfer" else 2
            made = [(p.execution_id, p.hash, p.amount)[:parts] for p in self.payments(call.task_id)]
            if claim[:parts] not in made:
                raise Violation("succeeded means paid", f"{claim} is not among {made}")
        elif isinstance(outcome, Failed):
            if outcome.task_id is None:
                live = self._service.payments + self._service.in_flight
                moved = any(each.execution_id == outcome.execution_id for each in live)
                why = "that execution paid, or still may" if moved else None
            elif not call.conduct.just_looked:
                why = self._why_not_failed(call.task_id)
            else:
                # Another caller may begin anew between the last look and the answer.
                why = call.conduct.at_last_look
                settled = call.conduct.loose_at_last_look
                account.loose = [each for each in account.loose if each not in settled]
            if why:
                raise Violation("failed means unpaid", why)

    def raised(self, call, error):
        conduct = call.conduct
        if isinstance(error, JournalError) and conduct.journal_failed and not conduct.sent:
            return
        other_details = len(self.accounts[call.task_id].simulated) > 1
        if isinstance(error, TaskConflict) and (other_details or error.earlier != call.transfer):
            return
        raise Violation("declared errors", f"the call raised {error!r}") from error

    # What the service could still tell a careful client

    def why_unknowable(self, task_id):
        """None if the task's fate can be known. Ask once every handler has ended."""
        account, now = self.accounts[task_id], self._service.now
        if account.excused:
            return "outside the assumptions"
        paid = {each.execution_id for each in self.payments(task_id)}
        if any(run.id in paid & self._on_record and has_proof(run) for run in account.runs):
            return None
        if not all(map(has_proof, account.runs)):
            return "no proof"
        if not account.loose:
            return None
        # Only a resend can tie a lost send to its run, so it must be safe to make one.
        if any(now - each.at >= REPEATABLE - 60 for each in account.loose):
            return "too old"
        if any(not -60 < now - each.wall < REPEATABLE - 60 for each in account.loose):
            return "clocks disagree"
        if account.foreign:
            return "foreign key"
        # A Date header counts whole seconds.
        locked_until = math.floor(max(account.busy, default=0)) + 1
        for run in (run for each in self.accounts.values() for run in each.runs):
            if run.id in self._on_record or (run.status == "failed" and has_proof(run)):
                continue
            ended = None if run.id in self._undated else run.completed_at
            if run.status == "running" or (ended or run.created_at) < locked_until:
                return "looks crashed"
        return None


def _work(body):
    return frozenset(item for item in json.loads(body).items() if item[0] != "simulate")
