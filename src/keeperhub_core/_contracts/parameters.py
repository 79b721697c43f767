"""Moved."""

from .._values.contracts.parameters import Parameter as Parameter
from .._values.contracts.parameters import as_tuple as as_tuple
from .._values.contracts.parameters import with_positional_names as with_positional_names
