"""The payouts' part of ``keeperhub_core._shared``, which a plain transfer need not load."""

from ._columns import FIELDS
from ._look_alikes import RowChecks, row_contexts
from ._problems import CURE_FLAG, WARNING_KINDS, describe_lines
from ._task_ids import batch_of
from ._text import MAX_BYTES

__all__ = [
    "CURE_FLAG",
    "FIELDS",
    "MAX_BYTES",
    "WARNING_KINDS",
    "RowChecks",
    "batch_of",
    "describe_lines",
    "row_contexts",
]
