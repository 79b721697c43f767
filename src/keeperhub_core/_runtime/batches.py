"""When a batch starts more work, and what one call's end means for the rest."""

from .._values.outcomes import BatchStopped, Outcome, Succeeded, Unknown
from .._values.policy import check_count
from .._values.reasons import STOPS_A_BATCH, Reason
from .._values.tasks import TaskConflict
from .._values.transfer import Transfer

CONCURRENCY = 4
"""Enough to keep a chain's one send busy. More would only let simulations go stale."""


class Batch:
    """Whatever ends a batch early, the calls under way finish and are reported first."""

    def __init__(self, concurrency: int, *, stoppable: bool) -> None:
        self.running = 0
        self._concurrency = check_count("concurrency", concurrency)
        self._stoppable = stoppable
        self._feeding = True
        self._error: BaseException | None = None

    @property
    def wants_more(self) -> bool:
        return self._feeding and self.running < self._concurrency

    def started(self) -> None:
        self.running += 1

    def stop_feeding(self, error: BaseException | None = None) -> None:
        self._feeding = False
        self._error = self._error or error

    def finished(self, item: object, result: Outcome | BaseException) -> Outcome | None:
        """The outcome to report, if there is one."""
        self.running -= 1
        if isinstance(result, TaskConflict):
            # A bad row must not stop the rest, nor read as Failed: its task may be paid.
            return Unknown(
                task_id=result.earlier.task_id,
                transfer=item if isinstance(item, Transfer) else result.earlier,
                message=f"Task {result.earlier.task_id!r} was left alone: it is already "
                f"{result.earlier}, and {result.state}, under other details or another wallet.",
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
        if self._error:
            raise self._error
