"""Moved."""

from .._values.contracts.abi import AbiEntry as AbiEntry
from .._values.contracts.abi import ContractFunction as ContractFunction
from .._values.contracts.abi import as_function as as_function
from .._values.contracts.abi import restore_function as restore_function
