"""Moved."""

from .._task.storage import NO_READS as NO_READS
from .._task.storage import ExtraReads as ExtraReads
from .._task.storage import Lease as Lease
from .._task.storage import Row as Row
from .._task.storage import SpendingQuery as SpendingQuery
from .._task.storage import SpendingTotal as SpendingTotal
from .._task.storage import Stored as Stored
from .._task.storage import Summary as Summary
from .._task.storage import UseJournal as UseJournal
from .._task.storage import pause_scopes as pause_scopes
from .._task.storage import token_names as token_names
from .._task.storage import totals_of as totals_of
from .._task.storage import with_owners as with_owners
