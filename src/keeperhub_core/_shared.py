"""The helpers that this project's packages share. They are not for users, and change freely."""

from ._contracts.abi_sources import read_abi_file
from ._contracts.argument_text import parse_argument
from ._contracts.call import TOKEN_FUNCTIONS
from ._runtime.journal import pause_scopes, with_owners
from ._values.addresses import checksum_address
from ._values.amounts import MAX_DECIMALS, decimals_of, from_units, to_units
from ._values.chains import is_testnet, parse_node_urls
from ._values.files import read_toml
from ._values.structuring import keyword_table, structure
from ._values.text import printable

__all__ = [
    "MAX_DECIMALS",
    "TOKEN_FUNCTIONS",
    "checksum_address",
    "decimals_of",
    "from_units",
    "is_testnet",
    "keyword_table",
    "parse_argument",
    "parse_node_urls",
    "pause_scopes",
    "printable",
    "read_abi_file",
    "read_toml",
    "structure",
    "to_units",
    "with_owners",
]
