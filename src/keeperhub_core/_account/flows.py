"""Moved."""

from .._lookups import account as account
from .._lookups import balances as balances
from .._lookups import daily_cap as daily_cap
from .._lookups import has_direct_runs as has_direct_runs
from .._lookups import node_chain_id as node_chain_id
from .._lookups import signing_wallet as signing_wallet
from .._lookups import supported_tokens as supported_tokens
