"""Every public name, argument and flag of the first release still works."""

import importlib.util
import sys
import textwrap

import click
import griffe
import pytest

from tests.compatibility import public_api
from tests.needs import need


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # AgentKit's own.
def test_nothing_of_the_first_release_is_broken():
    need(importlib.util.find_spec("coinbase_agentkit"), "AgentKit")
    baseline = public_api.read_baseline()
    current = public_api.describe_project([entry["path"] for entry in baseline])
    assert public_api.breaking_changes(baseline, current) == []


def test_the_baseline_covers_members_of_classes_in_private_modules():
    paths = {entry["path"] for entry in public_api.read_baseline()}
    assert paths >= {
        "keeperhub_core.Transfer.__init__",
        "keeperhub_core.machine.Machine.mute",
        "keeperhub_async.AsyncKeeperHub.transfer",
        "keeperhub_async.testing.Sandbox.payments",
        "keeperhub_agentkit.keeperhub_action_provider",
        "keeperhub resolve",
    }


def test_a_missing_or_empty_baseline_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        public_api.read_baseline(tmp_path / "baseline")
    (tmp_path / "baseline").touch()
    with pytest.raises(ValueError, match="empty"):
        public_api.read_baseline(tmp_path / "baseline")


LIBRARY = """
    import attrs

    class Base:
        def close(self): ...

    class Client(Base):
        def __init__(self):
            self.url = ""
        def pay(self, task, *, deadline=60): ...

    @attrs.frozen
    class Value:
        amount: int

    class Refused(ValueError): ...
"""


@pytest.fixture
def describe(tmp_path, monkeypatch):
    """Describes a package that defines its public classes in a private module."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample/__init__.py").write_text(
        "from ._private import Client, Refused, Value\n__all__ = ['Client', 'Refused', 'Value']"
    )

    def describe(source):
        (tmp_path / "sample/_private.py").write_text(textwrap.dedent(source))
        loader = griffe.GriffeLoader()
        loader.load("sample")
        entries = list(public_api.describe_module("sample", loader))
        del sys.modules["sample"], sys.modules["sample._private"]
        return entries

    return describe


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("def pay", "def send", "sample.Client.pay: Public object was removed"),
        ("def close", "def shut", "sample.Client.close: Public object was removed"),
        ("self.url", "self._url", "sample.Client.url: Public object was removed"),
        ("deadline=60", "timeout=60", "sample.Client.pay: Parameter was removed (deadline)"),
        ("=60", "=30", "sample.Client.pay: Parameter default was changed (deadline)"),
        ("def pay", "async def pay", "sample.Client.pay: lost not async"),
        ("(ValueError)", "(Exception)", "sample.Refused: lost base ValueError"),
        (
            "amount: int",
            "amount: int; fee: int",
            "sample.Value.__init__: Parameter was added as required (fee)",
        ),
        ("amount: int", "amount: int; fee: int = 0", None),
    ],
)
def test_the_check_finds_a_broken_class(describe, old, new, expected):
    found = public_api.breaking_changes(describe(LIBRARY), describe(LIBRARY.replace(old, new)))
    assert found == ([expected] if expected else [])


def test_the_check_finds_a_broken_command_line():
    def describe(**commands):
        group = click.Group(
            commands=[click.Command(name, params=params) for name, params in commands.items()]
        )
        return list(public_api.describe_command("tool", group))

    old = describe(pay=[click.Option(["--to"]), click.Option(["--chain"])], show=[])
    new = describe(pay=[click.Option(["--recipient"]), click.Option(["--chain"], required=True)])
    assert public_api.breaking_changes(old, new) == [
        "tool show: Public object was removed",
        "tool pay: lost --to",
        "tool pay: now requires --chain",
    ]
