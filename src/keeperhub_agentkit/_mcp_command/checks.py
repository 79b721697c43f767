"""The set-ups that ``keeperhub-mcp`` refuses to start with."""

import logging
import os

from keeperhub_async import JournalClient, server_journal
from keeperhub_core import ConfigurationError

log = logging.getLogger("keeperhub.mcp")

_POSTGRESQL = ("postgresql://", "postgres://")
_SEPARATE_JOURNALS = "If the two never share work, pass --separate-journal."


def require_explicit_journal(journal: str | None) -> None:
    """Refuse a journal whose location depends on how the MCP client starts the server.

    MCP clients drop most environment variables and choose the working directory, so a default or
    a relative path could silently differ from the one that the command line uses.
    """
    setting = journal or os.environ.get("KEEPERHUB_JOURNAL", "").strip()
    path = os.path.expanduser(setting.removeprefix("sqlite:///"))
    if not (os.path.isabs(path) or setting.startswith(_POSTGRESQL)):
        raise ConfigurationError(
            "Pass --journal, or set KEEPERHUB_JOURNAL, with an absolute path or a postgresql:// "
            "URL, without quotes. It must be the journal that your `keeperhub` commands use, which "
            "`keeperhub doctor` shows. There is no default, because MCP clients change the "
            "environment and the working directory."
        )


def require_shared_journal(journal: JournalClient) -> None:
    """Refuse a journal unlike that of the command line or of another server, and note this one."""
    with JournalClient(base_url=journal.base_url, namespace=journal.namespace) as usual:
        exists = usual.path is None or os.path.exists(usual.path)
        differs = server_journal.location(usual) != server_journal.location(journal)
        if exists and differs and usual.list(limit=1):
            raise ConfigurationError(
                f"The `keeperhub` command has tasks in {usual.name}, but --journal is "
                f"{journal.name}. Work paid through one journal can be paid again through the "
                f"other, so use the same one. {_SEPARATE_JOURNALS}"
            )
    try:
        server_journal.check(journal)
    except ConfigurationError as error:
        raise ConfigurationError(f"{error} {_SEPARATE_JOURNALS}") from None
    try:
        server_journal.record(journal)
    except OSError as error:  # A container often has no home folder that it can write to.
        log.warning("The `keeperhub` command will not know which journal to use: %s", error)
