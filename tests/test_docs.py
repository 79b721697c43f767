"""The manual's examples run and pay what they say, its links work, and its lists are complete.

A page's examples run from top to bottom, in an empty folder, against one sandbox:

- A ``python`` block is executed. All of a page's blocks share one namespace.
- In a ``console`` block, each line that starts with ``$ keeperhub`` is run. It must exit with 0,
  or with the code in a trailing ``  # exits N``, and print each line that is shown under it.

These HTML comments, each on a line of its own, are invisible to readers and guide the test:

``<!-- pays: 1.5 USDC to 0xc4c4, 0.001 native to 0xd5d5 -->``
    Lists the payments that the sandbox must have made since the previous such comment. Addresses
    are cut to six characters. A page must pay nothing that it does not list.
``<!-- file: limits.toml -->``
    Saves the next block under this name, and does not run it.
``<!-- run: sandbox.inject(Fault.REPLY_LOST) -->``
    Executes one line of Python, which can also use ``sandbox``, ``Fault`` and ``cli``.
``<!-- needs: coinbase_agentkit -->``
    Marks the page as slow, and skips it where this module is not installed.
"""

import functools
import importlib.util
import os
import re
from pathlib import Path

import pytest

import keeperhub_cli
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import Reason
from keeperhub_core._shared import find_chain, format_amount
from tests.keeperhub_cli import running
from tests.needs import need
from tests.paths import ROOT
from tests.support import invoice, kinds

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}
BLOCK_OR_COMMENT = re.compile(r"^```(\w*)\n(.*?)^```|^<!-- (\w+): (.*?) -->$", re.M | re.S)
# A page that needs one of these runs in CI's second environment.
FRAMEWORKS = {"agents", "langchain", "mcp", "pydantic_ai"}

cli = functools.partial(running.run, keeperhub_cli.main)


def text_of(name):
    return PAGES[name].read_text("utf-8")


def parts_of(text):
    """Each block as (language, code), and each comment as (keyword, argument)."""
    return [(a or c, b or d) for a, b, c, d in BLOCK_OR_COMMENT.findall(text)]


def pages_with_examples(texts):
    for name, text in texts.items():
        parts = parts_of(text)
        needs = {body for kind, body in parts if kind == "needs"}
        marks = [pytest.mark.slow] * bool(needs)
        marks += [pytest.mark.frameworks] * bool(needs & FRAMEWORKS)
        if any(kind in ("python", "console") for kind, _ in parts):
            yield pytest.param(name, marks=marks)


@pytest.fixture
def sandbox(monkeypatch, tmp_path):
    with Sandbox(poll_interval=0.01) as sandbox:
        monkeypatch.setenv("KEEPERHUB_API_KEY", sandbox.api_key)
        monkeypatch.setenv("KEEPERHUB_BASE_URL", sandbox.url)
        monkeypatch.chdir(tmp_path)
        yield sandbox


def describe(payment):
    is_usdc = payment.token == find_chain(str(payment.chain_id)).usdc
    token = "USDC" if is_usdc else payment.token[:6]
    return f"{format_amount(payment.amount)} {token} to {payment.recipient[:6]}"


def run_commands(block):
    for example in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.M)[1:]:
        first, *shown = example.splitlines()
        command, _, code = first.partition("  # exits ")
        if command.startswith("keeperhub "):
            result = cli(os.path.expandvars(command))
            assert result.code == int(code or 0), result
            printed = " ".join((result.out + result.err).split())
            assert [line for line in shown if " ".join(line.split()) not in printed] == [], result


def run_page(text, sandbox):
    """Run a page's examples, check what they paid, and return their namespace."""
    namespace, file_name, checked = {"__name__": "__main__"}, None, 0
    for kind, body in [*parts_of(text), ("pays", "")]:
        if file_name:
            Path(file_name).write_text(body, "utf-8")
            file_name = None
        elif kind == "file":
            file_name = body
        elif kind == "needs":
            need(importlib.util.find_spec(body), body)
        elif kind == "python":
            exec(body, namespace)
        elif kind == "run":
            exec(body, {**namespace, "sandbox": sandbox, "Fault": Fault, "cli": cli})
        elif kind == "console":
            run_commands(body)
        elif kind == "pays":
            paid = sorted(map(describe, sandbox.payments[checked:]))
            assert paid == sorted(filter(None, re.split(r",\s+", body))), "what the page pays"
            checked += len(paid)
    return namespace


@pytest.mark.parametrize("name", list(pages_with_examples({n: text_of(n) for n in PAGES})))
def test_a_pages_examples_pay_what_it_says(name, sandbox):
    run_page(text_of(name), sandbox)


@pytest.mark.parametrize("claim", ["", "2 USDC to 0xc4c4", "1.5 USDC to 0xd5d5"])
def test_a_page_that_pays_something_else_fails(sandbox, claim):
    page = f"```console\n$ keeperhub {running.PAY}\n```\n<!-- pays: {claim} -->"
    with pytest.raises(AssertionError, match="what the page pays"):
        run_page(page, sandbox)


@pytest.mark.parametrize("fault", [Fault.REPLY_LOST, Fault.REPLY_CUT, Fault.GATEWAY_TIMEOUT])
def test_the_guides_driver_recovers(sandbox, fault):
    sandbox.inject(fault)
    guide = run_page(text_of("drivers.md"), sandbox)
    assert guide["run"](guide["core"].transfer(invoice())).paid_earlier
    assert kinds(sandbox) == ["simulate", "send", "runs", "send", "status"]
    assert len(sandbox.payments) == 1


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(name)):
        path = PAGES[name].parent / (target or name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_links_every_page():
    assert [name for name in PAGES if f"/{name}" not in text_of("README.md")] == ["README.md"]


def test_every_fault_is_described():
    described = "".join(text_of(name) for name in PAGES if name in ("testing.md", "sandbox.md"))
    assert [each for each in Fault if f"`{each.name}`" not in described] == []


def test_every_reason_is_described():
    assert [each for each in Reason if f"`{each}`" not in text_of("outcomes.md")] == []


def test_every_command_and_flag_is_described():
    commands = keeperhub_cli._main.keeperhub.commands
    manual = "".join(map(text_of, PAGES))
    flags = [flag for each in commands.values() for option in each.params for flag in option.opts]
    assert [name for name in commands if f"`{name}`" not in text_of("command-line.md")] == []
    assert [flag for flag in flags if flag.startswith("-") and flag not in manual] == []
