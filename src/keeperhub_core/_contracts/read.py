"""Moved."""

from .._lookups import read_contract as read_contract
from .._values.contracts.call import ContractRead as ContractRead
from .._values.contracts.call import parse_read as parse_read
