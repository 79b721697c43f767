"""Temporal activities that pay once for each task, and a workflow that runs a payout.

This needs the ``temporal`` extra. docs/guides/temporal.md shows it in use.
"""

try:
    import temporalio  # noqa: F401
except ImportError as error:
    raise ImportError(
        'keeperhub_async.temporal needs the extra "temporal": pip install "keeperhub-sdk[temporal]"'
    ) from error

from ._activities import KeeperHubActivities
from ._payout import Payout, TaskResult
from ._workflows import PayoutWorkflow, pay

__all__ = ["KeeperHubActivities", "Payout", "PayoutWorkflow", "TaskResult", "pay"]
