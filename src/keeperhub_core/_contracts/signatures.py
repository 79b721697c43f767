"""Moved."""

from .._values.contracts.signatures import MAX_DEPTH as MAX_DEPTH
from .._values.contracts.signatures import MAX_LENGTH as MAX_LENGTH
from .._values.contracts.signatures import Declarations as Declarations
from .._values.contracts.signatures import kind_and_name as kind_and_name
from .._values.contracts.signatures import parse_signature as parse_signature
