"""A task's record: everything that the journal stores about it.

``events.py``, ``decisions.py``, ``approvals.py`` and ``submissions.py`` hold the only functions
that change a record, and ``codec.py`` holds its stored format.
"""

import attrs

from .._operations.base import Operation
from .._values.approvals import ApprovalState
from .._values.budgets import BudgetStatus
from .._values.executions import ExecutionSnapshot, Payment
from .._values.reasons import Problem, Reason
from .._values.tasks import TaskConflict, TaskState
from .._values.time import MINUTE, Stamp

KEY_LOCK = 10 * MINUTE
"""How long the server keeps a key locked after its handler's last sign of life."""
CLOCK_MARGIN = MINUTE
"""How far apart the clocks of KeeperHub's servers and of a chain are allowed to be."""
_DATE_ERROR = 2
"""How far behind a stamp's ``server`` time is, since a ``Date`` is rounded down and travels."""


@attrs.frozen
class Send:
    """A request that can move money. It stays in the record until evidence shows what it did.

    Clocks cannot order the sends of different machines, so ``began`` and ``ended`` are positions in
    the task's history.
    """

    id: str
    at: Stamp
    timeout: float
    """The request is over this many seconds after ``at``, even if its caller has died."""
    began: int = 0
    ended: int | None = None
    execution_id: str | None = None
    """The execution that the reply named."""
    lasted: float | None = None
    """How many seconds the request took, if its own caller recorded that it proved nothing."""

    def run_window(self, clock_offset: float = 0) -> tuple[float, float]:
        """Return when its run can have begun, by the server's clock.

        ``clock_offset`` is how far that clock is ahead, for a send that did not record it.
        """
        sent_at = self._sent_at(clock_offset)
        return sent_at - CLOCK_MARGIN, sent_at + self.timeout + KEY_LOCK + CLOCK_MARGIN

    def request_end(self, clock_offset: float = 0) -> float:
        """Return when its caller stopped waiting at the latest, by the server's clock."""
        duration = self.timeout if self.lasted is None else self.lasted + _DATE_ERROR
        return self._sent_at(clock_offset) + duration

    def _sent_at(self, clock_offset: float) -> float:
        return self.at.wall + clock_offset if self.at.server is None else self.at.server


@attrs.frozen
class Execution:
    snapshot: ExecutionSnapshot
    first_seen_at: Stamp
    failure: Problem | None = None
    disputed: bool = False
    """A node contradicted KeeperHub, so KeeperHub's report alone can no longer settle it."""

    @property
    def id(self) -> str:
        return self.snapshot.id


@attrs.frozen
class DismissedSends:
    """Lost sends that were closed as unpaid while some of their candidates were unproven."""

    sends: tuple[Send, ...]
    candidate_ids: tuple[str, ...]


@attrs.frozen
class ChainWatch:
    """Where the chain is searched again for a late payment, once a task counts as unpaid."""

    since: float
    """When the first of the sends was made, by the server's clock."""
    ruled_out: tuple[str, ...] = ()
    """The hashes of the transfers to the recipient that are known to be other payments."""
    required: bool = False
    """The failure rests on the chain alone, so a client with no node cannot act on it."""


@attrs.frozen
class EarlierDetails:
    """Details that are unpaid without proof, and that the task has since exchanged for others.

    A late payment of them must stop the new ones, and must not be credited to the new ones.
    """

    operation: Operation
    key: str
    body: str
    wallet: str | None = None
    key_fingerprints: tuple[str, ...] = ()
    declared_unpaid: tuple[str, ...] = ()
    dismissed: DismissedSends | None = None
    chain_watch: ChainWatch | None = None

    @property
    def execution_ids(self) -> tuple[str, ...]:
        """The executions that could still show these details to be paid."""
        return (*self.declared_unpaid, *(self.dismissed.candidate_ids if self.dismissed else ()))


@attrs.frozen
class Approver:
    """One person's approval. ``at`` is their wall clock."""

    name: str
    at: float
    note: str | None = None
    amount_was_unknown: bool = False
    """The token's decimals had not been read, so the request could show them no look-alike."""


@attrs.frozen
class Rejection:
    """Details that a person rejected, and that the task has since exchanged for others."""

    key: str
    description: str
    """Who rejected what, and why, in a sentence."""


@attrs.frozen
class Approval:
    """A request for a person's approval of the record's operation, and their decision."""

    request_id: str
    """Tells the call that made the request from those that found it, so only one announces it."""
    state: ApprovalState
    reasons: tuple[str, ...]
    requested_at: float
    expires_at: float
    lifetime: float
    clock_offset: float = 0.0
    """How far the server's clock was ahead of the wall clock. An approver knows only the latter."""
    paid_before: bool | None = None
    budgets: tuple[BudgetStatus, ...] = ()
    decided_by: str | None = None
    note: str | None = None
    """``decided_by`` and ``note`` belong to the decision that gave the request its state."""
    approvers: tuple[Approver, ...] = ()
    """Each different person whose approval stands, in the order in which they gave it."""
    needed: int = 1
    """The request goes on waiting until it has this many ``approvers``."""
    excluded: tuple[str, ...] = ()
    """The people who may not approve it, such as the one who asked for the payment."""
    rejections: tuple[Rejection, ...] = ()
    only_repeat: bool = False
    """A look-alike is the only reason that the task has ever been held."""
    duplicate_window: float | None = None
    """The window under which it was held, so that its look-alike can be found again."""
    limits: tuple[str, ...] = ()
    """The limits under which it was held, in their stored form, in case a worker pays it."""
    has_ended: bool = False
    """It was ended early, so it has expired even by a clock that is behind ``expires_at``."""

    def time_left(self, now: Stamp) -> float:
        """Return the seconds until it expires by the wall clock or the server's, if sooner."""
        if self.has_ended:
            return 0
        by_server = now.wall if now.server is None else now.server - self.clock_offset
        return self.expires_at - max(now.wall, by_server)

    def is_expired(self, now: Stamp) -> bool:
        return self.time_left(now) <= 0


@attrs.frozen
class Submission:
    """A request that a worker pay the task. Its times are the submitter's wall clock."""

    at: float
    expires_at: float
    limits: tuple[str, ...] = ()
    """The limits under which it was submitted or held, in their stored form."""
    allow_repeat: bool = False
    equal_rows: tuple[str, ...] = ()
    """For a payout's row, the ids of its file's rows that make the same payment, its own too."""
    may_repeat_batch: bool = False
    reverts: int = 0
    """How many of its attempts have cost gas and paid nothing."""


@attrs.frozen
class Postponement:
    """When a worker will look at the task again, unless the task leaves ``state`` before then."""

    state: TaskState
    until: float
    times: int


@attrs.frozen
class Ending:
    """The last time that the task *finally* failed: it was cancelled, rejected or given up.

    It stays in the record when someone asks again, so that an older call still sends nothing.
    """

    number: int
    """How many endings there have been. A call under way compares this, and needs no clock."""
    at: float
    """By the wall clock, for a batch that began before it first read the task."""


@attrs.frozen
class Entry:
    """One line of the history. ``at`` is the local wall clock."""

    at: float
    kind: str
    message: str
    execution_id: str | None = None
    by: str | None = None


@attrs.frozen
class Record:
    operation: Operation
    key: str
    body: str
    """The idempotency key and the request body are stored, so that a repeat is byte for byte."""
    wallet: str | None = None
    key_fingerprints: tuple[str, ...] = ()
    """Identifies the API keys that are known to pay from ``wallet``."""
    sends: tuple[Send, ...] = ()
    """The open sends, oldest first."""
    executions: tuple[Execution, ...] = ()
    payment: Payment | None = None
    claimed_hash: str | None = None
    """The payment's transaction, if the task took it from evidence. No other task can have it."""
    failure: Problem | None = None
    """Why the last attempt ended. It describes the task only once nothing is open."""

    # These two decide whether the open sends may be repeated. See ``key_protection.py``.
    key_used_elsewhere: bool = False
    """A request that this journal does not know about was holding the key."""
    resend_blocker: Problem | None = None
    """Why the open sends must never be repeated."""

    # These four are checked again before any new send. See ``recheck.py``.
    declared_unpaid: tuple[str, ...] = ()
    """The executions that failed only by a person's declaration, or by a search of the chain."""
    dismissed: DismissedSends | None = None
    chain_watch: ChainWatch | None = None
    earlier_details: tuple[EarlierDetails, ...] = ()

    # These five are for the check of look-alikes. See ``_limits/look_alikes.py``.
    allow_repeat: bool = False
    invoice: str | None = None
    """The invoice number of a payout's row."""
    repeats: str | None = None
    """The look-alike for which the task was held."""
    corrected_from: tuple[str, ...] = ()
    """The hash of each payment that a person rejected before the task was given other details."""
    attended_until: float = 0.0
    """When the call that made the open attempt ends, by its wall clock. It is 0 once a call has
    reported ``Unknown``."""

    # These three are for the queue. See ``submissions.py``.
    submission: Submission | None = None
    postponement: Postponement | None = None
    ending: Ending | None = None

    # These three are for the check against the wallet. See ``wallet_check.py``.
    outside_runs: tuple[str, ...] = ()
    """The runs that no task owns, and that may have paid this one."""
    other_runs: tuple[str, ...] = ()
    """The runs that a person has named as not being this task's payment."""
    closed_lost_sends: tuple[Send, ...] = ()
    """The sends that were closed without naming an execution. Each may have left a run."""

    approval: Approval | None = None
    history: tuple[Entry, ...] = ()
    entries_dropped: int = 0
    """How many entries about retries have been left out of a long history."""

    @property
    def position(self) -> int:
        """How many entries the history has ever had."""
        return self.entries_dropped + len(self.history)

    @property
    def task_id(self) -> str:
        return self.operation.value.task_id

    @property
    def unsettled(self) -> tuple[Execution, ...]:
        """The executions that are not known to have failed."""
        return tuple(execution for execution in self.executions if not execution.failure)

    @property
    def is_unpaid(self) -> bool:
        """Whether nothing is paid and nothing is open, as in a new, held or failed task."""
        return not (self.payment or self.sends or self.unsettled or self.outside_runs)

    @property
    def lost_sends(self) -> tuple[Send, ...]:
        """Every send, open or closed, that may have begun a run which the task does not own."""
        sends = {send.id: send for send in (*self.closed_lost_sends, *self.sends)}
        return tuple(send for send in sends.values() if not send.execution_id)

    @property
    def state(self) -> TaskState:
        """The task's public state. Every view, and the journal's index, takes it from here."""
        if not self.is_unpaid:
            return "paid" if self.payment else "unresolved"
        if self.final_failure:
            return "failed"
        decision = self.approval.state if self.approval else None
        if self.submission and decision != "waiting":
            return "queued"
        is_untried = self.failure is not None and self.failure.reason == Reason.NOT_SENT
        is_held = decision == "waiting" or (decision == "approved" and is_untried)
        return "held" if is_held else "failed"

    @property
    def final_failure(self) -> Problem | None:
        """Why the task finally failed, unless someone has asked for it since."""
        return self.failure if self.failure and self.failure.is_final else None

    def has_ended_since(self, earlier: "Record", asked_at: float) -> bool:
        """Return whether a call that first read ``earlier`` must send nothing more.

        ``asked_at`` is when the call's batch began, or infinity if it is in none.
        """
        was_over = earlier.final_failure and earlier.ending and earlier.ending.at > asked_at
        return bool(was_over) or self.ending != earlier.ending

    @property
    def unresolved_since(self) -> float | None:
        """When the oldest thing that is still open began, by the wall clock."""
        if self.state != "unresolved":
            return None
        stamps = [*(each.at for each in self.sends), *(e.first_seen_at for e in self.unsettled)]
        return min((each.wall for each in stamps), default=self.history[-1].at)

    @property
    def concern(self) -> str:
        """Why a queued or failed task needs a person, or "" if it does not."""
        if not (self.is_unpaid and self.failure):
            return ""
        reason, kinds = self.failure.reason, (entry.kind for entry in reversed(self.history))
        endings = (kind for kind in kinds if kind in ("closed", "cancelled", "rejected"))
        if next(endings, None) == "closed":
            return "never_arrived"
        if reason in (Reason.INSUFFICIENT_BALANCE, Reason.INSUFFICIENT_GAS):
            return "low_funds"
        return "expired_approval" if self.approval and reason == Reason.EXPIRED else ""

    @property
    def is_rejected(self) -> bool:
        return self.approval is not None and self.approval.state == "rejected"

    def conflicts_with(self, requested: "Record", may_replace_request: bool) -> bool:
        """Return whether the details differ from those of a task that cannot be given others."""
        keeps_request = self.approval and not (self.is_rejected or may_replace_request)
        is_fixed = keeps_request or self.submission or not self.is_unpaid
        return self.key != requested.key and bool(is_fixed)

    def conflict(self) -> TaskConflict:
        return TaskConflict(
            f"Task {self.task_id!r} is already {self.operation.value}, and it is "
            f"{self.state}. A different payment needs a task id of its own.",
            earlier=self.operation.value,
            state=self.state,
        )

    @property
    def unproven_details(self) -> tuple[EarlierDetails, ...]:
        """Each set of details, the current one included, that is unpaid without proof."""
        current = EarlierDetails(
            **{field.name: getattr(self, field.name) for field in attrs.fields(EarlierDetails)}
        )
        return tuple(each for each in (*self.earlier_details, current) if each.execution_ids)

    def earlier_details_of(self, execution_id: str) -> EarlierDetails | None:
        """Return the details that an execution may have paid, if they are not the current ones."""
        earlier = (each for each in self.earlier_details if execution_id in each.execution_ids)
        return next(earlier, None)

    def with_details(self, details: EarlierDetails) -> "Record":
        others = tuple(each for each in self.unproven_details if each.key != details.key)
        return attrs.evolve(self, **attrs.asdict(details, recurse=False), earlier_details=others)

    def send(self, send_id: str) -> Send | None:
        return next((send for send in self.sends if send.id == send_id), None)

    def execution(self, execution_id: str | None) -> Execution | None:
        return next((each for each in self.executions if each.id == execution_id), None)


def new_record(operation: Operation) -> Record:
    return Record(operation, operation.idempotency_key, operation.request_body(simulate=False))
