"""Read a payout file and plan its payment, without I/O. ``keeperhub_async.payouts`` runs it."""

from ._payouts.columns import FIELDS
from ._payouts.file import PayoutFile, PayoutRow
from ._payouts.plan import (
    BatchHistory,
    Funds,
    Plan,
    PlannedRow,
    RowState,
    TokenTotal,
)
from ._payouts.planner import make_plan
from ._payouts.problems import (
    WARNING_KINDS,
    InvalidPayouts,
    PayoutRefused,
    PlanWarning,
    Problem,
    describe_lines,
)
from ._payouts.reader import read_payouts
from ._payouts.results import DryRun, RowResult
from ._payouts.task_ids import batch_of
from ._payouts.text import MAX_BYTES, MAX_ROWS

__all__ = [
    "FIELDS",
    "MAX_BYTES",
    "MAX_ROWS",
    "WARNING_KINDS",
    "BatchHistory",
    "DryRun",
    "Funds",
    "InvalidPayouts",
    "PayoutFile",
    "PayoutRefused",
    "PayoutRow",
    "Plan",
    "PlanWarning",
    "PlannedRow",
    "Problem",
    "RowResult",
    "RowState",
    "TokenTotal",
    "batch_of",
    "describe_lines",
    "make_plan",
    "read_payouts",
]
