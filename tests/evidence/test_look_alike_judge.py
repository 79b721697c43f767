"""The judge's rules for look-alikes can fail: each trips on a bug that is planted in the core."""

import pytest

from benchmarks.search import SEARCHES
from keeperhub_core._limits.look_alikes import LookAlikeCheck
from keeperhub_core._task.payment_keys import Name
from tests.evidence.schedules import search


@pytest.mark.parametrize(
    ("name", "bug", "rule"),
    [
        ("look-alikes", (Name, "looks_like", lambda *_: False), "one debt"),
        ("look-alikes-unknown", (LookAlikeCheck, "closest", lambda *_: None), "one debt"),
        ("look-alikes-unknown", (Name, "looks_like", lambda *_: True), "held for a cause"),
    ],
)
def test_the_search_finds_a_planted_bug(monkeypatch, name, bug, rule):
    monkeypatch.setattr(*bug)
    found = next(run for run in search(SEARCHES[name]) if run.violation)
    assert found.violation.rule == rule
