"""The properties of the event fuzzer, judged from the model's ledger and the replies delivered.

Whatever the replies say: no send before its journal write, no new work without a passed
simulation, one key and one body, and no ``Succeeded`` without a verified receipt. While the
promises' assumptions hold, as they do not once a reply is tampered with: at most one payment,
``Succeeded`` means paid, and ``Failed`` means that nothing was paid or in flight.
"""

import json

from keeperhub_core import Failed, JournalError, Succeeded, Transfer
from keeperhub_core.machine import CallNode, read_task

from . import evidence

TRANSFER = Transfer(
    task_id="invoice-42",
    chain="base-sepolia",
    recipient="0x" + "12" * 20,
    amount="1.5",
    token="USDC",
)
_LOCK = 600


class Referee:
    def __init__(self, service):
        self.service = service
        self.reached = set()
        self.assumptions_hold = True
        self.proven = set()
        """The executions and transactions of which a client was shown proof of payment."""
        self.may_die_before_storing_key = False
        self.orphan_lock_noted = False
        """The journal has taken a 409 in-progress that came after the paying handler's end."""
        self.history = ()
        self._first_send = None

    def new_call(self):
        return CallNotes(self)

    def sending(self, key, body):
        self._first_send = self._first_send or (key, body, self.service.now)
        first_key, first_body, first_at = self._first_send
        assert (key, body) == (first_key, first_body), "the key or the body changed"
        # The promises assume that this crash and ten minutes' absence do not come together.
        away = self.service.now - first_at >= _LOCK and not self.orphan_lock_noted
        if self.may_die_before_storing_key and self.service.payments and away:
            self.assumptions_hold = False

    def paid_at_most_once(self):
        assert not self.assumptions_hold or len(self.service.payments) <= 1, "paid twice"


class CallNotes:
    """What one call has been told."""

    def __init__(self, referee):
        self.journal_failed = False
        self._referee, self._service = referee, referee.service
        self._simulated = self._listed = self._sent = False
        self._after_handler = self._met_orphan_lock = False
        self._written = None
        """``sent`` or ``resent``, from when the journal confirms a send until it is made."""
        self._moving_at_last_look = None

    def used_journal(self, command, stored):
        # Another client may pay straight after the look, which is no fault of this verdict.
        self._moving_at_last_look = self._service.payments + self._service.in_flight
        if command.change and stored.document:
            self._referee.orphan_lock_noted |= self._met_orphan_lock
            history = read_task(stored.document).history
            if history != self._referee.history and history[-1].kind in ("sent", "resent"):
                self._written = history[-1].kind
            self._referee.history = history

    def asking(self, command):
        referee = self._referee
        if command.path.startswith("/api/analytics/runs"):
            self._listed = True
            referee.reached.add("runs listed")
        if command.method != "POST" or json.loads(command.body).get("simulate") is True:
            return
        assert self._written, "a send before its journal write"
        if self._written == "sent":
            assert self._simulated, "new work with no passed simulation"
        else:
            referee.reached.add("resend after a listing" if self._listed else "resend")
        self._written, self._sent = None, True
        self._after_handler = self._service.payments and not self._service.in_flight
        referee.sending(dict(command.headers)["Idempotency-Key"], command.body)

    def heard(self, command, reply):
        if isinstance(command, CallNode):
            for tx_hash in json.loads(command.body)["params"][:1]:
                wanted = (TRANSFER.token, TRANSFER.recipient)
                moved = any((move[0], move[2]) == wanted for move in evidence.token_moves(reply))
                if moved and evidence.receipt_status(reply, str(tx_hash)) == 1:
                    self._referee.proven.add(tx_hash)
        elif command.path.endswith("/status"):
            execution_id = command.path.split("/")[-2]
            if evidence.proves_paid(reply, execution_id):
                self._referee.proven.add(execution_id)
        elif command.method == "POST" and evidence.passes_simulation(reply):
            self._simulated = True
        elif self._after_handler and b"idempotency_in_progress" in reply.body:
            self._met_orphan_lock = command.write_within is not None

    def raised(self, error):
        if isinstance(error, JournalError):
            assert self.journal_failed, f"the journal was sound, yet: {error}"
            assert not self._sent, "a call that had sent something raised"
        else:
            assert not self._referee.assumptions_hold, f"one task and one wallet, yet: {error}"

    def finished(self, outcome):
        referee = self._referee
        json.dumps(outcome.to_dict(), allow_nan=False, ensure_ascii=False).encode()
        if isinstance(outcome, Succeeded):
            by_chain = outcome.vouched_by == "chain"
            proof = outcome.transaction_hash if by_chain else outcome.execution_id
            assert proof in referee.proven, "Succeeded, with no verified receipt"
            assert not referee.assumptions_hold or self._service.payments, "Succeeded, but unpaid"
            referee.reached.add("success by the chain" if by_chain else "verified success")
        elif isinstance(outcome, Failed):
            assert self._moving_at_last_look is not None, "Failed, with no look at the journal"
            assert not (referee.assumptions_hold and self._moving_at_last_look), "Failed, but paid"
            referee.reached.add("definite failure" if outcome.execution_id else "refused")
        else:
            referee.reached.add(f"unknown: {outcome.reason}")
