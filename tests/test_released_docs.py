"""The examples in the previous release's manual run on today's code, but for the listed breaks.

A break is listed with the edit that its upgrade step asks for. The page must run with all of its
edits, and must fail without any one of them.
"""

import functools
import subprocess
from typing import NamedTuple

import pytest

from tests.needs import need
from tests.paths import ROOT
from tests.test_docs import pages_with_examples, run_page, sandbox  # noqa: F401

pytestmark = pytest.mark.slow

RELEASE = "4e6c65c"


class Break(NamedTuple):
    page: str
    upgrade_step: str
    """Words from the changelog's newest upgrade steps."""
    old: str
    new: str


BREAKS = [
    Break(
        "journal.md",
        "A task id that the wallet used under another namespace or base URL",
        "assert hub.transfer(fee).execution_id == first.execution_id",
        "",
    ),
]


def git(*arguments):
    run = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, encoding="utf-8")
    need(run.returncode == 0, f"the commit {RELEASE} in git's history")
    return run.stdout


@functools.cache
def released_pages():
    paths = git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs").split()
    return {
        path.rpartition("/")[2]: git("show", f"{RELEASE}:{path}")
        for path in paths
        if path.endswith(".md")
    }


def upgraded(page, leaving_out=None):
    text = released_pages()[page]
    for each in BREAKS:
        if each.page == page and each is not leaving_out:
            assert each.old in text
            text = text.replace(each.old, each.new)
    return text


def listed_breaks():
    marks = {page.values[0]: page.marks for page in pages_with_examples(released_pages())}
    return [pytest.param(each, marks=marks[each.page], id=each.page) for each in BREAKS]


@pytest.mark.parametrize("page", list(pages_with_examples(released_pages())))
def test_a_released_page_runs_after_the_upgrade_steps(page, sandbox):  # noqa: F811
    run_page(upgraded(page), sandbox)


@pytest.mark.parametrize("listed", listed_breaks())
def test_a_listed_break_is_in_the_changelog_and_still_breaks(listed, sandbox):  # noqa: F811
    changelog = " ".join((ROOT / "CHANGELOG.md").read_text("utf-8").split())
    newest = changelog.split(" ## ")[1]
    assert listed.upgrade_step in newest.partition("### New")[0]
    text = upgraded(listed.page, leaving_out=listed)
    with pytest.raises(Exception):  # noqa: B017, PT011
        run_page(text, sandbox)
