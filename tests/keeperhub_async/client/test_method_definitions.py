"""Both clients, and both payouts, show each method's real arguments, types and docstring."""

import inspect
import pydoc
import subprocess
import sys
from importlib.util import find_spec
from unittest import mock

import pytest

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async.payouts import AsyncPayout, Payout
from keeperhub_core import Outcome
from tests.needs import need
from tests.support import invoice

# Under --strict, an ignore that is not needed is an error, so each of those lines must be refused.
PROGRAM = """
from collections.abc import AsyncGenerator, AsyncIterable, Generator
from typing import assert_type

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_async.payouts import AsyncPayout, Payout
from keeperhub_core import Limits, Outcome, Task, Transfer
from keeperhub_core.payouts import DryRun, RowResult


def blocking(hub: KeeperHub, rent: Transfer, stream: AsyncIterable[Transfer]) -> None:
    assert_type(hub.transfer(transfer=rent, deadline=5), Outcome)
    assert_type(hub.list("paid", limit=1), list[Task])
    assert_type(hub.transfer_many(transfers=[rent]), Generator[Outcome, None, None])
    payout = assert_type(Payout.prepare(hub, b"", batch="b", chain=1), Payout)
    assert_type(payout.run(out="results.csv"), tuple[RowResult, ...])
    hub.transfer("rent")  # type: ignore[arg-type]
    hub.transfer(rent, timeout=5)  # type: ignore[call-arg]
    hub.reject("rent")  # type: ignore[call-arg]
    hub.transfer_many(stream)  # type: ignore[arg-type]


async def awaiting(hub: AsyncKeeperHub, rent: Transfer, stream: AsyncIterable[Transfer]) -> None:
    assert_type(await hub.transfer(transfer=rent, deadline=5), Outcome)
    assert_type(await hub.show("rent"), Task | None)
    assert_type(hub.transfer_many(stream), AsyncGenerator[Outcome, None])
    payout = assert_type(await AsyncPayout.prepare(hub, b"", batch="b", chain=1), AsyncPayout)
    assert_type(await payout.dry_run(), DryRun)
    hub.transfer(rent)  # type: ignore[unused-coroutine]
    await hub.transfer("rent")  # type: ignore[arg-type]
    await hub.reject("rent")  # type: ignore[call-arg]
    await AsyncPayout.prepare(hub, b"", chain=1)  # type: ignore[call-arg]


class Audited(KeeperHub):
    def transfer(
        self,
        transfer: Transfer,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        wait_for_approval: bool = False,
        allow_repeat: bool = False,
    ) -> Outcome:
        return super().transfer(transfer, deadline=deadline)
"""


def methods(cls):
    members = inspect.getmembers(cls, callable)
    return {name: each for name, each in members if not name.startswith("_")}


def arguments(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize(
    ("blocking", "awaiting"), [(KeeperHub, AsyncKeeperHub), (Payout, AsyncPayout)]
)
def test_both_kinds_have_the_same_arguments_and_text(blocking, awaiting):
    page = " ".join(pydoc.plain(pydoc.render_doc(awaiting)).replace(" |", " ").split())
    assert methods(blocking).keys() - {"close"} == methods(awaiting).keys() - {"aclose"}
    for name in methods(blocking).keys() - {"close"}:
        plain, other = getattr(blocking, name), getattr(awaiting, name)
        assert arguments(plain) == arguments(other)
        assert "kwargs" not in inspect.signature(plain).parameters
        assert " ".join(plain.__doc__.split()) in page
        assert not inspect.iscoroutinefunction(plain)
        assert inspect.iscoroutinefunction(other) == (not name.endswith("_many"))


@pytest.mark.parametrize("cls", [KeeperHub, AsyncKeeperHub])
def test_help_shows_a_methods_own_signature(cls):
    text = pydoc.plain(pydoc.render_doc(cls.transfer))
    assert "wait_for_approval: bool = False" in text
    assert "TaskConflict: The task id" in text
    assert inspect.signature(cls.transfer).return_annotation == Outcome
    assert list(inspect.signature(cls.withdraw).parameters) == ["self", "task_id", "by", "note"]


@pytest.mark.parametrize("cls", [KeeperHub, AsyncKeeperHub])
def test_a_mock_of_a_client_checks_its_arguments(cls):
    hub = mock.create_autospec(cls, instance=True)
    assert isinstance(hub.transfer, mock.AsyncMock) == (cls is AsyncKeeperHub)
    with pytest.raises(TypeError, match="timeout"):
        hub.transfer(invoice(), timeout=5)


def test_a_subclass_keeps_its_override():
    class Audited(KeeperHub):
        def show(self, task_id):
            return [super().show(task_id)]

    with Audited(api_key="kh_test", journal=":memory:") as hub:
        assert hub.show("rent") == [None]


@pytest.mark.slow
def test_mypy_sees_the_real_types(tmp_path):
    need(find_spec("mypy"), "mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
