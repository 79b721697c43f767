"""Read a payout file and plan its payment, without I/O. ``keeperhub_async.payouts`` runs it.

A file is read in this order:

1. ``_text``, ``_workbook`` or ``_json`` turns its bytes into records of cells.
2. ``_layout`` finds the header, and ``_headers`` and ``_columns`` decide what each column holds.
3. ``_rows`` sets the notes and totals apart, and ``_reader`` turns each other row into a transfer,
   with ``_numbers``, ``_assets``, ``_chains`` and ``_task_ids``.
4. ``_doubts`` refuses the file if the text that is not paid from contradicts that reading.
   ``_mentions`` searches any text, ``_answers`` checks the text under a label, and
   ``_amount_column`` checks the choice of amounts.

Then ``_planner`` compares the rows with the journal.

Two rules apply throughout. Anything that could change an amount or an asset is refused and never
guessed. And however a file is sorted, saved or retyped, each row keeps its task id or is refused.
"""

from ._file import PayoutFile, PayoutRow, SkippedLine
from ._plan import (
    BatchHistory,
    DryRun,
    Funds,
    Plan,
    PlannedRow,
    RowResult,
    RowState,
    TokenTotal,
)
from ._planner import make_plan
from ._problems import InvalidPayouts, PayoutRefused, PlanWarning, Problem
from ._reader import read_payouts
from ._task_ids import TaskIdScheme

__all__ = [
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
    "SkippedLine",
    "TaskIdScheme",
    "TokenTotal",
    "make_plan",
    "read_payouts",
]
