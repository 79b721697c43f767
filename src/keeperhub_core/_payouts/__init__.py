"""Payout files: bytes in, transfers or every problem out.

Two rules shape the package. Whatever could change an amount or an asset is refused, never guessed.
And however a file is sorted, saved or typed again, each row keeps its task id or is refused.
"""

from ._problems import InvalidPayouts, Problem
from ._read import PayoutFile, PayoutRow, read_payouts
from ._task_ids import Scheme, task_prefix
from ._text import MAX_BYTES, MAX_ROWS

__all__ = [
    "MAX_BYTES",
    "MAX_ROWS",
    "InvalidPayouts",
    "PayoutFile",
    "PayoutRow",
    "Problem",
    "Scheme",
    "read_payouts",
    "task_prefix",
]
