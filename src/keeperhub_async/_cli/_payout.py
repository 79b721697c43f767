"""``payout``."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import click

from keeperhub_core import (
    BatchStopped,
    Chain,
    ConfigurationError,
    Reason,
    TaskConflict,
)
from keeperhub_core._payouts import MAX_BYTES, PayoutFile, Scheme, read_payouts
from keeperhub_core._payouts._plan import Plan
from keeperhub_core.formatting import counted
from keeperhub_core.parsing import parse_chain

from .._client.journal_client import JournalClient
from ._account import Account
from ._errors import Refusal, confirm, explain
from ._invocation import Invocation, client_options
from ._outcomes import Exit, exit_code
from ._payout_report import results_of, show_run
from ._payout_run import PayoutRun
from ._plan import propose
from ._results import check_results_path, open_results, write_results


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--batch", required=True, metavar="NAME", help="Names this payout for ever.")
@click.option(
    "--chain",
    "chain_name",
    required=True,
    metavar="CHAIN",
    help="A name, as base-sepolia, or an id.",
)
@click.option("--token", metavar="TOKEN", help="USDC, native or an address, if the file has none.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, readable=False, writable=True, path_type=Path),
    help="Write each row's outcome to this CSV file.",
)
@client_options
@click.pass_obj
def payout(
    invocation: Invocation,
    file: Path,
    batch: str,
    chain_name: str,
    token: str | None,
    yes: bool,
    out: Path | None,
) -> Exit:
    """Pay every row of a file, once.

    FILE is a CSV with the columns recipient and amount, and perhaps token and reference; Safe's
    airdrop files and Disperse lists work too. It is checked whole, and the plan is shown before
    anything is paid.

    Running it again under the same batch name pays only what is still unpaid. A new name pays
    every row anew, so put the period in it, as in payroll-2027-01.
    """
    terminal, chain = invocation.terminal, parse_chain(chain_name)
    payouts = _read(file, batch, chain, token)
    with invocation.hub() as hub, contextlib.ExitStack() as stack:
        journal_client = hub.journal
        if invocation.require_chain and chain not in invocation.nodes:
            raise ConfigurationError(f"--require-chain is set, but --rpc-url lacks {chain.name}")
        if out:
            check_results_path(out, file, journal_client.journal)
        _hold_to_scheme(journal_client, batch, chain, payouts.scheme, pin=False)
        proposal = propose(batch, payouts.rows, journal_client, Account(hub, invocation.deadline))
        plan, page = proposal.plan, terminal.before_asking(yes)
        _refuse_renamed(plan)
        proposal.show(page)
        due = plan.having("unresolved", "new")
        if due and not yes:
            confirm(invocation, _question(plan), plan=proposal.to_dict())
        page.line()

        again = invocation.command(
            *("payout", "--batch", batch, "--chain", chain.name),
            *(("--token", token) if token else ()),
            *(("--out", str(out.absolute())) if out else ()),
            *(("--yes",) if yes else ()),
            about=[str(file.absolute())],
        )
        run = PayoutRun(hub, plan)
        stop = _attempt(invocation, run, run.recall_paid)
        if due:
            _hold_to_scheme(journal_client, batch, chain, payouts.scheme, pin=True)
        # Emptied now, so that a killed run leaves no earlier results to be taken for its own.
        results_file = stack.enter_context(open_results(out)) if out else None
        stop = stop or _attempt(invocation, run, lambda: _pay(invocation, run, len(due), again))
        stopped, code = stop or (None, exit_code(run.outcomes.values()))

        results = results_of(invocation, run, again)
        if results_file:
            try:
                write_results(results_file, results)
            except OSError as error:
                lost = f"The results could not be written to {out}: {error.strerror}."
                stopped, code, out = f"{stopped or ''} {lost}".strip(), Exit.UNKNOWN, None
        show_run(invocation, run, again, stopped, out)
        terminal.document(
            {
                "outcome": code.name.lower(),
                "plan": proposal.to_dict(),
                "outcomes": results,
                "stopped": stopped,
                "next_commands": [again] if stopped or run.has_work_left else [],
            }
        )
        return code


def _read(file: Path, batch: str, chain: Chain, token: str | None) -> PayoutFile:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"{str(file)!r} cannot be read: {error.strerror}") from None
    return read_payouts(data, batch=batch, chain=chain, token=token)


def _hold_to_scheme(
    journal_client: JournalClient, batch: str, chain: Chain, scheme: Scheme, pin: bool
) -> None:
    began = journal_client.pin(f"payout:{batch}:{chain.id}", scheme if pin else None)
    if began not in (None, scheme):
        had, has, cure = ("without", "one", "Remove it")
        if began == "reference":
            had, has, cure = ("with", "none", "Put it back")
        raise Refusal(
            "scheme_changed",
            f"Nothing was sent: batch {batch} began {had} a reference column, and this file has "
            f"{has}, so every row would be paid again. {cure}; or, if none of these payments "
            "was made, use a new batch name.",
        )


def _refuse_renamed(plan: Plan) -> None:
    if plan.renamed:
        row, task = plan.renamed[0]
        raise Refusal(
            "reference_changed",
            f"Nothing was sent: {counted(len(plan.renamed), 'row')} would repeat a payment of this "
            f"batch under a new reference. Line {row.line} has {row.reference!r}, and is the same "
            f"payment as {task.task_id}, which is {task.state}. Restore the reference; or, if a "
            "second payment is meant, keep the earlier row in the file too.",
            lines=[row.line for row, _ in plan.renamed],
        )


def _question(plan: Plan) -> str:
    parts = [
        f"{verb} {counted(len(rows), 'row')}"
        for verb, rows in (("settle", plan.having("unresolved")), ("pay", plan.having("new")))
        if rows
    ]
    despite = f", despite {counted(len(plan.warnings), 'warning')}" if plan.warnings else ""
    return f"{' and '.join(parts).capitalize()}{despite}?"


def _pay(invocation: Invocation, run: PayoutRun, due: int, again: str) -> None:
    invocation.way_back = again
    with invocation.terminal.progress(due) as advance:
        run.pay(advance)


def _attempt(
    invocation: Invocation, run: PayoutRun, part: Callable[[], None]
) -> tuple[str, Exit] | None:
    """If this part stops the run, why, and the exit code."""
    try:
        part()
    except TaskConflict:  # Only from recall_paid, before anything is sent.
        raise
    except BatchStopped as stop:
        run.cut_short(stop.outcome.reason)
        return stop.outcome.message, exit_code(run.outcomes.values())
    except BaseException as error:
        kind, message = explain(invocation, error)
        run.cut_short(Reason.JOURNAL_UNAVAILABLE if kind == "journal" else kind)
        return message, Exit.UNKNOWN
    return None
