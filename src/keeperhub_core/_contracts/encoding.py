"""Moved."""

from .._values.contracts.parameters import keccak as keccak
from .._values.contracts.parameters import load_eth_abi as load_eth_abi
