"""The ``selftest`` command, which checks the SDK's assumptions against the user's KeeperHub."""

from functools import partial
from pathlib import Path

import attrs
import click

from keeperhub_async.selftest import NOT_CHECKED, CheckResult, Report, SelfTest
from keeperhub_core import Chain, ConfigurationError
from keeperhub_core._shared import counted, parse_chain

from ._errors import Refusal, confirm
from ._invocation import Invocation, journal_options, limits_option
from ._outcomes import Exit
from ._terminal import Page, Tone

_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "could_not_run": "warning"}
_INDENT = " " * 15


@click.command()
@click.option("--chain", required=True, metavar="CHAIN", help="A testnet, such as base-sepolia.")
@click.option("--to", metavar="ADDRESS", help="Who gets the dust; by default the payer itself.")
@click.option("--token", metavar="TOKEN", help="USDC (default, if you have some), native or 0x...")
@click.option("--rpc-url", metavar="URL", help="Count the payments on this node too.")
@click.option("--report", metavar="FILE", type=Path, help="Save the exchanges, with no secrets.")
@click.option("--deadline", default=300.0, metavar="SECONDS", help="In all; 300 by default.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before sending.")
@limits_option
@journal_options
@click.pass_obj
def selftest(
    invocation: Invocation,
    chain: str,
    to: str | None,
    token: str | None,
    rpc_url: str | None,
    report: Path | None,
    deadline: float,
    yes: bool,
) -> Exit:
    """Check that your KeeperHub behaves as the SDK assumes.

    It sends dust on a testnet, after saying how much and asking. It exits with 0 only if every
    check that protects money passed.
    """
    terminal, testnet = invocation.terminal, parse_chain(chain)
    node = _node_url(invocation, testnet, rpc_url)
    if report:
        _require_writable(report)
    with SelfTest(
        testnet,
        to=to,
        token=token,
        base_url=invocation.base_url,
        rpc_url=node,
        deadline=deadline,
        journal=invocation.journal,
        namespace=invocation.namespace,
        limits=invocation.limits,
    ) as test:
        plan = test.plan()
        terminal.before_asking(yes).prose(str(plan))
        if objection := test.objection():
            message = f"The self-test sent nothing. {objection} Put that right, and run it again."
            raise Refusal("not_allowed", message)
        if not (yes or plan.problem):
            confirm(invocation, "Run the self-test?")
        terminal.out.line()
        result = test.run(partial(_show_check, terminal.out))
    _show_summary(terminal.out, result)
    if report:
        _save(invocation, result, report)
    terminal.document(result.to_dict())
    return Exit.SUCCEEDED if result.passed else Exit.FAILED


def _node_url(invocation: Invocation, chain: Chain, given: str | None) -> str | None:
    """Return the chain's node. The flag takes a bare URL, or CHAIN=URL as in other commands."""
    if given is None:
        return invocation.nodes.get(chain)
    if given.startswith(("http://", "https://")):
        return given
    nodes = attrs.evolve(invocation, rpc_url=(given,)).nodes
    if nodes.get(chain) != given.partition("=")[2]:
        raise ConfigurationError(f"--rpc-url must be a node for {chain.name}")
    return nodes[chain]


def _require_writable(path: Path) -> None:
    try:
        Report.check_path(path)
    except OSError as error:
        raise ConfigurationError(f"--report: cannot write {path}: {error.strerror}.") from None


def _save(invocation: Invocation, result: Report, path: Path) -> None:
    try:
        result.save(path)
    except OSError as error:
        message = f"The report could not be saved in {path}: {error.strerror}."
        invocation.terminal.err.prose(message, "warning", label="Warning: ")
    else:
        invocation.terminal.out.prose(f"The report is in {path}. Read it before you share it.")


def _show_check(page: Page, check: CheckResult) -> None:
    label = check.status.replace("_", " ").ljust(len(_INDENT))
    page.prose(check.assumption, _TONES[check.status], label=label)
    if check.status != "passed":
        page.prose(check.message, label=_INDENT)
    if check.status == "failed":
        page.prose(f"Guarantee weakened: {check.guarantee}", label=_INDENT)
        page.prose(f"What to do: {check.advice}", label=_INDENT)


def _show_summary(page: Page, result: Report) -> None:
    page.line()
    page.line("These assumptions cannot be checked in minutes:", "strong")
    for assumption in NOT_CHECKED:
        page.prose(assumption, label="- ")
    page.line()
    essential = [check.status for check in result.checks if check.protects_money]
    if result.passed:
        page.prose(f"All {len(essential)} checks that protect money passed.", "good")
    else:
        failed, skipped = essential.count("failed"), essential.count("could_not_run")
        page.prose(
            f"Of the {counted(len(essential), 'check')} that protect money, {failed} failed and "
            f"{skipped} could not run.",
            "bad",
        )
    if any(check.status == "failed" for check in result.checks):
        page.prose("To tell us about a failure, attach the file that --report FILE saves.")
