"""The document that a journal stores while new sends are paused."""

import json

from .._values.approvals import Pause
from .._values.errors import JournalError
from .._values.policy import check_note
from .._values.time import as_datetime


def encode_pause(note: str | None, by: str | None, now: float) -> str:
    """Return the document to give ``Journal.set_pause``. ``now`` is in epoch seconds."""
    texts = {"note": note, "by": by}
    fields = {name: check_note(name, text) for name, text in texts.items() if text is not None}
    return json.dumps({"since": now, **fields})


def read_pause(document: str) -> Pause:
    """Return the pause that ``Stored.pause`` describes, or raise ``JournalError``."""
    try:
        fields = json.loads(document)
        return Pause(
            since=as_datetime(fields["since"]), note=fields.get("note"), by=fields.get("by")
        )
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise JournalError("Sending is paused, but the pause's note is corrupt.") from error
