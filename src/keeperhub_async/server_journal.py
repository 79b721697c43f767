"""A note of which journal ``keeperhub-mcp`` uses, so that other programs do not pick another one.

MCP clients start a server without the user's environment, so the two sides share no variable. They
do share the home folder, which holds one note for each service and namespace.
"""

import hashlib
import os
from pathlib import Path

from keeperhub_core import ConfigurationError

from ._client.journal_client import JournalClient

__all__ = ["check", "location", "record"]

# XDG_STATE_HOME is not consulted, because it is one of the variables that MCP clients drop.
_FOLDER = "~/.local/state/keeperhub-sdk/mcp-journals"


def location(journal: JournalClient) -> str:
    """Return text that is equal for two clients of one journal, and holds no password."""
    return os.path.realpath(journal.path) if journal.path else journal.name


def record(journal: JournalClient) -> None:
    """Note that the MCP server uses this journal.

    Raises:
        OSError: The note cannot be written.
    """
    note = _note(journal)
    note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = note.with_suffix(f".{os.getpid()}")
    draft.write_bytes(os.fsencode(location(journal)))
    draft.replace(note)


def check(journal: JournalClient) -> None:
    """Check that the MCP server has not noted another journal for this service and namespace.

    Raises:
        ConfigurationError: It has. The message names both journals.
    """
    note = _note(journal)
    if not os.path.isfile(note):
        return
    try:
        noted = os.fsdecode(note.read_bytes())
    except OSError as error:
        raise ConfigurationError(f"Cannot tell which journal keeperhub-mcp uses: {error}") from None
    if noted != location(journal):
        raise ConfigurationError(
            f"keeperhub-mcp keeps its payments in {noted}, but this journal is {journal.name}. "
            "Work paid through one can be paid again through the other, and they share no budget, "
            "approval or pause. Name the first one with --journal or KEEPERHUB_JOURNAL. If it is "
            f"no longer in use, delete {note}."
        )


def _note(journal: JournalClient) -> Path:
    name = hashlib.sha256(journal.scope.encode()).hexdigest()[:16]
    return Path(os.path.expanduser(_FOLDER), name)
