"""Read a payout file and plan its payment, without I/O. ``keeperhub_async.payouts`` runs it."""

from ._columns import FIELDS
from ._file import PayoutFile, PayoutRow
from ._plan import (
    BatchHistory,
    Funds,
    Plan,
    PlannedRow,
    RowState,
    TokenTotal,
)
from ._planner import make_plan
from ._problems import (
    WARNING_KINDS,
    InvalidPayouts,
    PayoutRefused,
    PlanWarning,
    Problem,
    describe_lines,
)
from ._reader import read_payouts
from ._results import DryRun, RowResult
from ._task_ids import batch_of
from ._text import MAX_BYTES, MAX_ROWS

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
