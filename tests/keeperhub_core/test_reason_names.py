"""A type checker catches a misspelt reason, and accepts both ways to spell a real one."""

from typing import get_args

import pytest

from keeperhub_core import Failed, Reason, ReasonName
from tests.needs import need
from tests.paths import ROOT

PROGRAM = """
from keeperhub_core import Failed, Reason

def handle(failed: Failed) -> bool:
    return failed.reason == "over_budget" or failed.reason == Reason.DEADLINE

def misspelt(failed: Failed) -> bool:
    return failed.reason == "over_budgte"

def misspelt_member(failed: Failed) -> bool:
    return bool(failed.reason == Reason.DEADLNE)
"""
STUB = ROOT / "src/keeperhub_core/_values/reason_names.pyi"
STUB_TEXT = """\
# Generated from Reason by: python -m tests.keeperhub_core.test_reason_names
from typing import Literal, TypeAlias

from .reasons import Reason

# fmt: off
ReasonName: TypeAlias = Literal[
{}]
# fmt: on

def as_reason(text: str) -> ReasonName: ...
def as_optional_reason(text: str | None) -> ReasonName | None: ...
""".format("".join(f'    Reason.{each.name}, "{each}",\n' for each in Reason))


def test_the_stub_is_up_to_date():
    assert STUB.read_text() == STUB_TEXT, "Run the command in the stub's first line."


def test_the_type_lists_each_reason_as_a_member_and_as_text():
    listed = [(type(name), name) for name in get_args(ReasonName)]
    assert set(listed) == {(kind, reason) for reason in Reason for kind in (Reason, str)}


def test_text_becomes_a_member_unless_it_is_from_a_newer_release():
    assert Failed(message="", reason="deadline").reason is Reason.DEADLINE
    assert Failed(message="", reason="brand_new").reason == "brand_new"


@pytest.mark.slow
def test_mypy_reports_only_the_misspelt_comparisons(monkeypatch, tmp_path):
    try:
        from mypy import api
    except ImportError:
        need(False, "mypy")
    monkeypatch.setenv("MYPYPATH", str(ROOT / "src"))
    monkeypatch.chdir(tmp_path)
    report, _, _ = api.run(["--strict", "--follow-imports=silent", "-c", PROGRAM])
    errors = [line for line in report.splitlines() if ": error:" in line]
    found = [(line.split(":")[1], line.split()[-1]) for line in errors]
    assert found == [("8", "[comparison-overlap]"), ("11", "[attr-defined]")]


if __name__ == "__main__":
    STUB.write_text(STUB_TEXT)
