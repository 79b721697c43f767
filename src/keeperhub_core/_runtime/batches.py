"""Decides when a batch starts more work, and what one call's result means for the rest."""

from .._task.storage import describe_scope
from .._values.operations import AnyOperation
from .._values.outcomes import BatchStopped, Outcome, Succeeded, Unknown
from .._values.policy import check_count
from .._values.reasons import STOPS_A_BATCH, Problem, Reason
from .._values.tasks import TaskConflict

CONCURRENCY = 4
"""The default number of calls that a batch runs at once. It keeps one chain's sends busy."""

_LOST_IN_A_ROW = 3
_OUTAGE = Problem(
    Reason.OUTAGE,
    f"KeeperHub failed or did not answer the sends of {_LOST_IN_A_ROW} tasks in a row, so no more "
    "are begun. Try again when it has recovered.",
)


class Breaker:
    """Stops a group of calls from opening more sends on a chain where several in a row were lost.

    In an outage each new send would leave one more task in doubt. Repeats are never stopped.
    """

    def __init__(self) -> None:
        self._lost: dict[int, set[str]] = {}

    def send_was_lost(self, chain_id: int, task_id: str) -> None:
        self._lost.setdefault(chain_id, set()).add(task_id)

    def reset(self, chain_id: int) -> None:
        self._lost.pop(chain_id, None)

    def allow_one_more(self, chain_id: int) -> None:
        self._lost[chain_id] = set(sorted(self._lost.get(chain_id, ()))[: _LOST_IN_A_ROW - 1])

    def problem(self, chain_id: int) -> Problem | None:
        """Return why no new attempt may be sent on this chain, if there is a reason."""
        return _OUTAGE if len(self._lost.get(chain_id, ())) >= _LOST_IN_A_ROW else None


class Batch:
    """Tracks the calls of one batch. It does no I/O, so a driver starts the calls itself.

    Whatever ends a batch early, the calls under way finish and are reported first.

    Args:
        concurrency: How many calls may run at once.
        stoppable: Whether a refusal that would apply to every item stops the batch.

    Raises:
        ConfigurationError: ``concurrency`` is not a positive whole number.
    """

    def __init__(self, concurrency: int, *, stoppable: bool) -> None:
        self.running = 0
        self.breaker = Breaker()
        self._concurrency = check_count("concurrency", concurrency)
        self._stoppable = stoppable
        self._feeding = True
        self._error: BaseException | None = None

    @property
    def is_feeding(self) -> bool:
        """Whether the batch may still start more calls."""
        return self._feeding

    @property
    def wants_more(self) -> bool:
        """Whether the driver should start a call for the next item now."""
        return self._feeding and self.running < self._concurrency

    def started(self) -> None:
        """Count a call that the driver has started."""
        self.running += 1

    def stop_feeding(self, error: BaseException | None = None) -> None:
        """Start no more calls. ``conclude`` raises the first ``error`` that was given."""
        self._feeding = False
        self._error = self._error or error

    def finished(self, item: object, result: Outcome | BaseException) -> Outcome | None:
        """Take a call's result, and return the outcome to report for its item, if there is one."""
        self.running -= 1
        if isinstance(result, TaskConflict):
            # One bad item must not stop the rest. It is not Failed, because its task may be paid.
            operation = item if isinstance(item, AnyOperation) else result.earlier
            how = (
                f"under {describe_scope(result.scope)}"
                if result.scope
                else "under other details or another wallet"
            )
            return Unknown(
                task_id=result.earlier.task_id,
                operation=operation,
                message=f"Task {result.earlier.task_id!r} was left alone: it is already "
                f"{result.earlier}, and {result.state}, {how}.",
                reason=Reason.TASK_CONFLICT,
                next_step="review",
            )
        if isinstance(result, BaseException):
            self.stop_feeding(result)
            return None
        if self._stoppable and not isinstance(result, Succeeded) and result.reason in STOPS_A_BATCH:
            self.stop_feeding(BatchStopped(result))
        return result

    def conclude(self) -> None:
        """Raise the error that stopped the batch, if any. Call it once no call is running."""
        if self._error:
            raise self._error
