"""The manual's code runs, its links lead somewhere, and its lists are whole."""

import importlib.util
import re
from pathlib import Path

import pytest

from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import Reason
from tests.needs import need
from tests.support import invoice, kinds

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}


def text_of(name):
    return PAGES[name].read_text("utf-8")


def code_of(name):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text_of(name), re.M | re.S))


@pytest.fixture
def sandbox(monkeypatch, tmp_path):
    with Sandbox() as sandbox:
        monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
        monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
        monkeypatch.chdir(tmp_path)
        yield sandbox


def run(name):
    namespace = {"__name__": "__main__"}
    exec(compile(code_of(name), name, "exec"), namespace)
    return namespace


@pytest.mark.parametrize("name", list(filter(code_of, PAGES)))
def test_a_pages_code_runs_and_pays_no_task_twice(name, sandbox):
    if "coinbase_agentkit" in code_of(name):
        need(importlib.util.find_spec("coinbase_agentkit"), "the agentkit extra")
    run(name)
    keys = [payment.idempotency_key for payment in sandbox.payments]
    assert len(keys) == len(set(keys))


@pytest.mark.parametrize("fault", [Fault.REPLY_LOST, Fault.REPLY_CUT, Fault.GATEWAY_TIMEOUT])
def test_the_guides_driver_recovers(sandbox, fault):
    sandbox.inject(fault)
    guide = run("drivers.md")
    assert guide["run"](guide["core"].transfer(invoice())).paid_earlier
    assert kinds(sandbox) == ["simulate", "send", "send", "status"]
    assert len(sandbox.payments) == 1


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(name)):
        path = PAGES[name].parent / (target or name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_lists_are_whole():
    assert [name for name in PAGES if f"/{name}" not in text_of("README.md")] == ["README.md"]
    assert [each for each in Fault if f"`{each.name}`" not in text_of("testing.md")] == []
    assert [each for each in Reason if f"`{each}`" not in text_of("outcomes.md")] == []
