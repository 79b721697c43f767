"""The helpers that this project's packages share. They are not for users, and change freely."""

from ._contracts.call import TOKEN_FUNCTIONS
from ._values.addresses import checksum_address
from ._values.chains import is_testnet

__all__ = ["TOKEN_FUNCTIONS", "checksum_address", "is_testnet"]
