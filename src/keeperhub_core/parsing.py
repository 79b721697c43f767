"""Check one piece of user input at a time, by the rules that ``Transfer`` and ``Policy`` use."""

from ._values.addresses import parse_address
from ._values.amounts import parse_amount
from ._values.chains import CHAINS, find_chain, parse_chain
from ._values.contracts.call import parse_contract
from ._values.policy import check_count, check_seconds, check_unquoted
from ._values.transfer import NATIVE, USDC, parse_task_id, parse_token_name
from ._wire.decoding import as_id as as_execution_id

__all__ = [
    "CHAINS",
    "NATIVE",
    "USDC",
    "as_execution_id",
    "check_count",
    "check_seconds",
    "check_unquoted",
    "find_chain",
    "parse_address",
    "parse_amount",
    "parse_chain",
    "parse_contract",
    "parse_task_id",
    "parse_token_name",
]
