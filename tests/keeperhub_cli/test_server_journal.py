"""The command line does not silently use another journal than the MCP server's."""

import os
import re

import pytest

from keeperhub_async import JournalClient, server_journal
from tests.keeperhub_cli.running import PAY


@pytest.fixture
def served(sandbox, monkeypatch, tmp_path):
    """The path of the server's journal. The command line has no journal setting."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "only-in-the-shell"))
    monkeypatch.delenv("KEEPERHUB_JOURNAL")
    with JournalClient(tmp_path / "served.db") as journal:
        server_journal.record(journal)
        return journal.path


@pytest.mark.parametrize("command", [PAY, "approvals", "pause", "doctor"])
def test_the_default_journal_is_refused(cli, served, sandbox, command):
    result = cli(command, "--json")
    assert (result.code, sandbox.requests) == (2, [])
    assert served in result.json["error"]["message"]


def test_a_journal_that_was_chosen_gets_one_warning(cli, served, monkeypatch):
    result = cli(PAY, "--journal=other.db")
    assert (result.code, result.err.count("Warning: keeperhub-mcp")) == (0, 1)
    monkeypatch.setenv("KEEPERHUB_JOURNAL", "other.db")
    assert "Warning: keeperhub-mcp" in cli("list").err


@pytest.mark.parametrize("flag", ["--journal=served.db", "--journal=link.db", "--namespace=eu"])
def test_the_same_journal_or_another_namespace_gets_none(cli, served, flag):
    os.symlink(served, "link.db")
    result = cli(PAY, flag)
    assert (result.code, "keeperhub-mcp" in result.err) == (0, False)


def test_the_refusal_names_the_note_to_delete(cli, served):
    message = cli("list", "--json").json["error"]["message"]
    os.remove(re.search(r"delete (.*)\.$", message)[1])
    assert cli(PAY).code == 0
