"""Moved."""

from .._values.contracts.abi_sources import MAX_ABI_BYTES as MAX_ABI_BYTES
from .._values.contracts.abi_sources import Abi as Abi
from .._values.contracts.abi_sources import AbiItem as AbiItem
from .._values.contracts.abi_sources import abi_items as abi_items
from .._values.contracts.abi_sources import read_abi_file as read_abi_file
