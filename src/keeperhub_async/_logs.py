"""Keeps each of the SDK's log records to one printable line, whatever a task id or error holds."""

import logging

from keeperhub_core._shared import printable


def escape_logs() -> None:
    # A filter sees only the records that are made on its own logger, and not those of children.
    for name in ("keeperhub", "keeperhub.mcp"):
        logging.getLogger(name).addFilter(_escape)


def _escape(record: logging.LogRecord) -> bool:
    if not (message := record.getMessage()).isprintable():
        record.msg, record.args = printable(message), ()
    return True
