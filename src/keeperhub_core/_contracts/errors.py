"""Moved."""

from .._values.contracts.errors import InvalidCall as InvalidCall
from .._values.contracts.errors import NoReturnData as NoReturnData
from .._values.contracts.errors import ReadFailed as ReadFailed
from .._values.contracts.errors import ReadReverted as ReadReverted
from .._values.contracts.errors import RefusedCallRecipient as RefusedCallRecipient
from .._values.contracts.errors import as_invalid_call as as_invalid_call
