"""Whether to look again when the outcome is still undecided."""

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .verdicts import Cause, Undecided

FEW_TRIES = 3


class RetryBudget:
    """Counts one call's failed tries. ``waits`` says whether it may wait until its deadline."""

    def __init__(self, context: CallContext, waits: bool) -> None:
        self._context = context
        self._waits = waits
        self._tries = 0

    def wait_before_retry(self, undecided: Undecided) -> Flow[bool]:
        """Back off and return True if another try can help. Otherwise return False at once."""
        if not self._allows_retry(undecided.cause):
            return False
        yield from self._context.back_off(undecided.retry_after)
        return True

    def _allows_retry(self, cause: Cause) -> bool:
        if cause is Cause.PERMANENT:
            return False
        if cause is Cause.PENDING:
            self._tries = 0
            return self._waits
        if cause is Cause.TRANSIENT_ERROR and self._waits:
            return True
        self._tries += 1
        return self._tries < FEW_TRIES
