"""The manual's commands run, and print what it shows of them."""

import re
from pathlib import Path

import pytest

from keeperhub_async._cli._main import keeperhub
from keeperhub_async.testing import Fault
from tests.keeperhub_async.cli.running import PAY
from tests.paths import ROOT

DOCS = ROOT / "docs"
PAGES = {
    name: next(DOCS.rglob(name)).read_text("utf-8") for name in ("command-line.md", "payouts.md")
}


def blocks(name, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", PAGES[name], re.M | re.S))


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_commands_run(cli, sandbox, name):
    if name == "payouts.md":
        Path("january.csv").write_text(blocks(name, "csv"))
    else:
        sandbox.inject(Fault.NO_RECEIPTS)
        cli(PAY.replace("inv-1", "invoice-7"))
    for example in re.split(r"^\$ ", blocks(name, "console").replace("\\\n", ""), flags=re.M)[1:]:
        first, *shown = example.splitlines()
        command, _, code = first.partition("  # exits ")
        result = cli(command)
        assert result.code == int(code or 0), result
        assert [line for line in shown if line not in result.out] == []
    assert len(sandbox.payments) == 2


def test_every_command_and_flag_is_in_the_manual():
    names = [f"`{name}`" for name in keeperhub.commands]
    for command in keeperhub.commands.values():
        names += [flag for option in command.params for flag in option.opts if flag[0] == "-"]
    assert [name for name in names if name not in "".join(PAGES.values())] == []
