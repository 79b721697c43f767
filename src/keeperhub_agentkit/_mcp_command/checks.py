"""The set-ups that ``keeperhub-mcp`` refuses to start with."""

import os

from keeperhub_async import JournalClient
from keeperhub_core import Chain, ConfigurationError, Limits

_POSTGRESQL = ("postgresql://", "postgres://")


def require_amount_limits(chain: Chain, limits: Limits | None) -> None:
    """Refuse to let a model spend real money without a bound."""
    limits = limits or Limits()
    amount_limits = (
        limits.max_per_transfer,
        limits.daily_budget,
        limits.budgets,
        limits.ask_above,
        limits.ask_above_total,
    )
    if chain.name.endswith("-mainnet") and not any(amount_limits):
        raise ConfigurationError(
            f"Payments on {chain.name} spend real money, so they need limits. Pass --limits with "
            'a file that limits amounts, such as daily_budget = { USDC = "200" }, or pass '
            "--read-only."
        )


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


def require_same_journal(journal: JournalClient) -> None:
    """Refuse to start if the command line's journal is another one, and is already in use."""
    with JournalClient(base_url=journal.base_url, namespace=journal.namespace) as usual:
        if usual.path and not os.path.exists(usual.path):
            return
        if _location(usual) != _location(journal) and usual.list(limit=1):
            raise ConfigurationError(
                f"The `keeperhub` command has tasks in {usual.name}, but --journal is "
                f"{journal.name}. Work paid through one journal can be paid again through the "
                "other. Use the same journal, or pass --separate-journal if they never share work."
            )


def _location(journal: JournalClient) -> str:
    return os.path.realpath(journal.path) if journal.path else journal.name
