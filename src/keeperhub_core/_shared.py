"""The helpers that this project's packages share. They are not for users, and change freely."""

from ._lifecycle.audit import (
    accept_runs_command,
    other_programs_command,
    outside_runs_command,
    read_outside_runs,
)
from ._lifecycle.outside import HAS_OTHER_PROGRAMS
from ._limits.checks import BudgetReport
from ._limits.look_alikes import LookAlike, RequestReport, RowContext
from ._queue import cancel_command, submit_command
from ._runtime.batches import CONCURRENCY, Batch
from ._task.approval_commands import (
    approve_command,
    reject_command,
    withdraw_command,
    withdraw_rejection_command,
)
from ._task.approvals import person_key
from ._task.codec import read_row
from ._task.payment_keys import Name
from ._task.search import TaskQuery, fold
from ._task.storage import (
    DUE_STATES,
    LIMITS_FACT,
    RunQuery,
    RunRow,
    describe_scope,
    encode_pause,
    pause_scopes,
    read_pause,
    service_of,
    with_limits,
    with_owners,
)
from ._task.stored_limits import (
    HISTORY_FACT,
    decode_limits,
    encode_limits,
    read_limits_history,
    set_limits_command,
)
from ._task.submissions import DEFAULT_LIFETIME as SUBMISSION_LIFETIME
from ._values.account import DEFAULT_TRANSFER_CAP
from ._values.addresses import checksum_address, parse_address
from ._values.amounts import (
    MAX_DECIMALS,
    decimals_of,
    format_amount,
    from_units,
    parse_amount,
    to_units,
    total,
)
from ._values.chains import CHAINS, find_chain, is_testnet, parse_chain, parse_node_urls
from ._values.contracts.abi_sources import read_abi_file
from ._values.contracts.argument_text import parse_argument
from ._values.contracts.call import is_token_transfer, parse_contract
from ._values.contracts.token_functions import token_function
from ._values.files import read_toml
from ._values.policy import (
    Duration,
    check_count,
    check_flag,
    check_note,
    check_seconds,
    check_unquoted,
    format_duration,
    parse_duration,
)
from ._values.reasons import HELD
from ._values.structuring import keyword_table, structure
from ._values.text import (
    POSTGRES_SCHEMES,
    counted,
    hide_secrets,
    load_json,
    printable,
    quote_value,
    readable,
    redact_url,
    spreadsheet_cell,
)
from ._values.time import as_datetime, parse_period
from ._values.transfer import NATIVE, USDC, parse_task_id, parse_token_name
from ._wire.decoding import as_id as as_execution_id
from ._worker import HEARTBEAT, IDLE_HORIZON, Heartbeat

__all__ = [
    "CHAINS",
    "CONCURRENCY",
    "DEFAULT_TRANSFER_CAP",
    "DUE_STATES",
    "HAS_OTHER_PROGRAMS",
    "HEARTBEAT",
    "HELD",
    "HISTORY_FACT",
    "IDLE_HORIZON",
    "LIMITS_FACT",
    "MAX_DECIMALS",
    "NATIVE",
    "POSTGRES_SCHEMES",
    "SUBMISSION_LIFETIME",
    "USDC",
    "Batch",
    "BudgetReport",
    "Duration",
    "Heartbeat",
    "LookAlike",
    "Name",
    "RequestReport",
    "RowContext",
    "RunQuery",
    "RunRow",
    "TaskQuery",
    "accept_runs_command",
    "approve_command",
    "as_datetime",
    "as_execution_id",
    "cancel_command",
    "check_count",
    "check_flag",
    "check_note",
    "check_seconds",
    "check_unquoted",
    "checksum_address",
    "counted",
    "decimals_of",
    "decode_limits",
    "describe_scope",
    "encode_limits",
    "encode_pause",
    "find_chain",
    "fold",
    "format_amount",
    "format_duration",
    "from_units",
    "hide_secrets",
    "is_testnet",
    "is_token_transfer",
    "keyword_table",
    "load_json",
    "other_programs_command",
    "outside_runs_command",
    "parse_address",
    "parse_amount",
    "parse_argument",
    "parse_chain",
    "parse_contract",
    "parse_duration",
    "parse_node_urls",
    "parse_period",
    "parse_task_id",
    "parse_token_name",
    "pause_scopes",
    "person_key",
    "printable",
    "quote_value",
    "read_abi_file",
    "read_limits_history",
    "read_outside_runs",
    "read_pause",
    "read_row",
    "read_toml",
    "readable",
    "redact_url",
    "reject_command",
    "service_of",
    "set_limits_command",
    "spreadsheet_cell",
    "structure",
    "submit_command",
    "to_units",
    "token_function",
    "total",
    "with_limits",
    "with_owners",
    "withdraw_command",
    "withdraw_rejection_command",
]
