"""Moved."""

from .._values.contracts.call import MAX_CALLDATA as MAX_CALLDATA
from .._values.contracts.call import NATIVE_DECIMALS as NATIVE_DECIMALS
from .._values.contracts.call import TOKEN_FUNCTIONS as TOKEN_FUNCTIONS
from .._values.contracts.call import Arguments as Arguments
from .._values.contracts.call import ContractCall as ContractCall
from .._values.contracts.call import arguments_text as arguments_text
from .._values.contracts.call import check_arguments as check_arguments
from .._values.contracts.call import parse_contract as parse_contract
from .._values.contracts.call import restore_call as restore_call
from .._values.contracts.call import token_recipient as token_recipient
