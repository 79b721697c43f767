"""Write values the way the SDK's own messages write them."""

from ._values.amounts import format_amount
from ._values.secrets import hide_secrets, redact_url
from ._values.text import counted, quote_value, spreadsheet_cell

__all__ = [
    "counted",
    "format_amount",
    "hide_secrets",
    "quote_value",
    "redact_url",
    "spreadsheet_cell",
]
