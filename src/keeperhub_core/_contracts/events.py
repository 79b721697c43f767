"""Moved."""

from .._values.contracts.events import ContractEvent as ContractEvent
from .._values.contracts.events import decode_again as decode_again
from .._values.contracts.events import decode_event as decode_event
