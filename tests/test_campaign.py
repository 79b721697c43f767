"""Runs a few trials of each campaign, and checks that a wrong answer would be counted."""

import importlib.util
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.campaign import baselines, report
from benchmarks.campaign.job import Verdict
from benchmarks.campaign.scenarios import ON_MODEL
from benchmarks.campaign.trial import Model, Result, run_trial
from tests.keeperhub_async.evm import harness
from tests.needs import need

SCENARIOS = {scenario.name: scenario for scenario in ON_MODEL}

pytestmark = pytest.mark.slow


def python(*arguments):
    root = Path(__file__).parents[1]
    return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)


@pytest.fixture(scope="module")
def tables():
    """Each campaign's rows, by their first cell. One run serves all: AgentKit is slow to load."""
    need(importlib.util.find_spec("coinbase_agentkit"), "the agentkit extra")
    ledgers = ["model", "calls"] if harness.missing() else ["model", "calls", "chain"]
    options = ["--trials", "2", "--workers", "2", "--only", "lost", "kill", "--on", *ledgers]
    run = python("-m", "benchmarks.campaign", *options)
    assert run.returncode == 0, run.stdout + run.stderr
    return dict(zip(ledgers, map(rows_of, run.stdout.split("\nCampaign ")[1:]), strict=True))


def rows_of(text):
    rows = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| ")]
    return {row[0]: row[1:] for row in rows}


@pytest.mark.parametrize("campaign", ["model", "calls"])
def test_on_the_model(tables, campaign):
    rows = tables[campaign]
    assert rows["Replies lost"] == ["2", "0 / 0 / 2", "2 / 0 / 0", "2 / 0 / 0"]
    assert rows["`kill -9`"][-1] == "2 / 0 / 0"


def test_on_the_chain(tables):
    need(not harness.missing(), harness.missing())
    rows = tables["chain"]
    assert rows["Replies lost"] == ["2", "0 / 0 / 2", "0 / 0 / 2", "2 / 0 / 0", "2 / 0 / 0"]


@pytest.mark.parametrize(
    ("pays", "says", "failing"),
    [
        (0, Verdict.PAID, "wrong verdict, unknown"),
        (1, Verdict.UNPAID, "wrong verdict, unknown"),
        (1, Verdict.UNKNOWN, "unknown"),
        (2, Verdict.PAID, "paid twice, unknown"),
        (1, Verdict.PAID, None),
        (0, Verdict.UNPAID, None),
    ],
)
def test_the_ledger_judges_what_a_client_says(pays, says, failing):
    @contextmanager
    def client(job):
        for number in range(pays):
            with baselines.keyed(job._replace(task_id=str(number))) as pay:
                pay()
        yield lambda: says

    result = run_trial(Model(), SCENARIOS["none"], client, seed=1)
    found = list(report.failures(SCENARIOS["lost"], [result]))
    assert found == ([f"lost, trial 0: {failing}"] if failing else [])


def test_doubt_is_allowed_where_the_outcome_may_be_unknowable():
    doubt = Result(known=False, wrong=False, double=False)
    assert not list(report.failures(SCENARIOS["crash"], [doubt]))


def test_a_swallowed_connection_beyond_loopback_still_fails_the_campaign():
    # Only the audit event is raised, so nothing is contacted even if the guard is broken.
    run = python(
        "-c",
        "import contextlib, sys\n"
        "from benchmarks.campaign import isolation\n"
        "isolation.stay_on_loopback()\n"
        "sys.audit('socket.connect', None, ('127.0.0.1', 80))\n"
        "with contextlib.suppress(ConnectionRefusedError):\n"
        "    sys.audit('socket.getaddrinfo', 'elsewhere.invalid', 443, 0, 0, 0)\n"
        "    sys.exit('not refused')\n"
        "isolation.check_nothing_refused()\n",
    )
    assert "tried to reach ['elsewhere.invalid']" in run.stderr
