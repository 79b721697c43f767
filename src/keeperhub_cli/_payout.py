"""The ``payout`` command."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from keeperhub_async.payouts import Payout, ResultsNotWritten, check_results_path
from keeperhub_core import BatchStopped, ConfigurationError, TaskConflict
from keeperhub_core._shared import counted, parse_chain
from keeperhub_core.payouts import PayoutRefused, Plan
from keeperhub_core.payouts._shared import FIELDS, MAX_BYTES, WARNING_KINDS

from ._errors import confirm, explain
from ._invocation import Invocation, client_options, limits_option, wait_for_approval_option
from ._outcomes import Exit, exit_code, is_held, show_commands
from ._payout_report import report_dry_run, report_run, review_command, show_plan
from ._queue import queue_option, refuse_with_queue, report_submitted
from ._transfer import allow_burn_option, allow_repeat_option


def _parse_columns(_: object, __: object, values: Sequence[str]) -> dict[str, str]:
    columns = {}
    for field, _, header in (value.partition("=") for value in values):
        field = field.strip().lower()
        if field not in FIELDS or not header.strip() or field in columns:
            raise click.BadParameter(
                f"write FIELD=HEADER, once for each FIELD, which is one of {', '.join(FIELDS)}."
            )
        columns[field] = header.strip()
    return columns


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--batch", required=True, metavar="NAME", help="The payout's name. Keep it on reruns."
)
@click.option(
    "--chain",
    "chain_name",
    required=True,
    metavar="CHAIN",
    help="A name, such as base-sepolia, or an id.",
)
@click.option(
    "--token", metavar="TOKEN", help="A symbol, an address or native, if the file has none."
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="FIELD=HEADER",
    callback=_parse_columns,
    help=f"Say which column holds a field: {', '.join(FIELDS)}. Repeatable.",
)
@click.option(
    "--ignore-column",
    "ignore_columns",
    multiple=True,
    metavar="HEADER",
    help="Neither read nor check this column. Repeatable.",
)
@click.option("--sheet", metavar="NAME", help="The sheet to read, if a workbook has several.")
@click.option("--round-down", is_flag=True, help="Cut the decimals that a token does not have.")
@click.option("--dry-run", is_flag=True, help="Show the plan and simulate it, but send nothing.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@click.option("--strict", is_flag=True, help="Refuse a plan with warnings. Use it with --yes.")
@click.option(
    "--allow",
    multiple=True,
    metavar="KIND",
    type=click.Choice(WARNING_KINDS),
    help="Accept a kind of doubt or warning, as a refusal names it. Repeatable.",
)
@allow_burn_option
@allow_repeat_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, readable=False, writable=True, path_type=Path),
    help="Keep each row's outcome in this CSV file.",
)
@queue_option
@limits_option
@wait_for_approval_option
@client_options
@click.pass_obj
def payout(
    invocation: Invocation,
    file: Path,
    batch: str,
    chain_name: str,
    token: str | None,
    columns: dict[str, str],
    ignore_columns: tuple[str, ...],
    sheet: str | None,
    round_down: bool,
    dry_run: bool,
    yes: bool,
    strict: bool,
    allow: tuple[str, ...],
    allow_burn: bool,
    allow_repeat: bool,
    out: Path | None,
    queue: bool,
    wait_for_approval: bool,
) -> Exit:
    """Pay every row of a file, once.

    FILE is a CSV, an .xlsx workbook or a JSON list, with the columns recipient and amount, and
    optionally token and reference. Safe's airdrop files and Disperse lists work too. The whole file
    is checked, and the plan is shown, before anything is paid.

    Running it again under the same batch name pays only what is still unpaid. A new name is a
    new payout, so put the period in it, as in payroll-2027-01.
    """
    terminal, chain = invocation.terminal, parse_chain(chain_name)
    if queue:
        refuse_with_queue(dry_run=dry_run, out=out, wait_for_approval=wait_for_approval)
    if invocation.require_chain and chain not in invocation.nodes:
        raise ConfigurationError(f"--require-chain is set, but --rpc-url lacks {chain.name}")
    if out and out.exists() and os.path.samefile(out, file):
        raise ConfigurationError("--out is the payout file itself; give the results another name")
    again = invocation.command(
        *("payout", "--batch", batch, "--chain", chain.name),
        *(("--token", token) if token else ()),
        *(word for choice in columns.items() for word in ("--column", "=".join(choice))),
        *(word for header in ignore_columns for word in ("--ignore-column", header)),
        *(("--sheet", sheet) if sheet is not None else ()),
        *("--round-down",) * round_down,
        *("--allow-burn",) * allow_burn,
        *("--allow-repeat",) * allow_repeat,
        *(("--out", str(out.absolute())) if out else ()),
        *("--yes",) * yes,
        *("--strict",) * strict,
        *(word for kind in allow for word in ("--allow", kind)),
        about=[str(file.absolute())],
    )
    with invocation.hub() as hub:
        if out:
            check_results_path(out, journal=hub.journal.path)
        payout = Payout.prepare(
            hub,
            _read(file),
            batch=batch,
            chain=chain,
            token=token,
            columns=columns,
            ignore_columns=ignore_columns,
            round_down=round_down,
            sheet=sheet,
            allow=allow,
            allow_burn=allow_burn,
            allow_repeat=allow_repeat,
        )
        plan, page = payout.plan, terminal.before_asking(yes or dry_run)
        show_plan(page, plan)
        if strict:
            plan.refuse_warnings()
        if plan.totals and not (yes or dry_run):
            confirm(invocation, _question(plan), plan=plan.to_dict())
        if dry_run:
            return _dry_run(invocation, payout, again)
        if queue:
            left_out = len(plan.rows_in("edited", "blocked"))
            return report_submitted(invocation, hub.journal, payout.submit(), left_out)
        return _run(invocation, payout, out, again, wait_for_approval)


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"{str(file)!r} cannot be read: {error.strerror}") from None


def _question(plan: Plan) -> str:
    held = sum(bool(planned.look_alike) for planned in plan.rows)
    new, unresolved = len(plan.rows_in("new")), len(plan.rows_in("unresolved"))
    counts = {"settle": unresolved, "pay": new - held, "hold": held}
    parts = [f"{verb} {counted(count, 'row')}" for verb, count in counts.items() if count]
    despite = f", despite {counted(len(plan.warnings), 'warning')}" if plan.warnings else ""
    return f"{' and '.join(parts).capitalize()}{despite}?"


def _dry_run(invocation: Invocation, payout: Payout, again: str) -> Exit:
    with invocation.terminal.progress(len(payout.plan.rows_in("new")), "would pass") as advance:
        dry_run = payout.dry_run(
            on_simulation=lambda each: advance(
                each.operation.task_id, "would pass" if each.passed else "would fail"
            )
        )
    return report_dry_run(invocation, dry_run, again)


def _run(invocation: Invocation, payout: Payout, out: Path | None, again: str, wait: bool) -> Exit:
    terminal = invocation.terminal
    if wait and payout.plan.totals:
        terminal.err.prose("If rows are held, review them in another terminal with:")
        show_commands(invocation, terminal.err, [review_command(invocation, payout.plan)])
    invocation.recovery_command = again
    stopped, code = None, Exit.SUCCEEDED
    try:
        with terminal.progress(len(payout.plan.rows_in("unresolved", "new"))) as advance:
            payout.run(
                out=out,
                on_outcome=lambda outcome: advance(
                    outcome.task_id or "", "held" if is_held(outcome) else outcome.outcome
                ),
                approval_timeout=invocation.deadline if wait else None,
                on_wait=lambda: terminal.err.prose(f"Waiting for another run that writes {out}"),
            )
    except (TaskConflict, PayoutRefused):  # These are raised only before anything is sent.
        invocation.recovery_command = None
        raise
    except BatchStopped as stop:
        stopped, code = stop.outcome.message, exit_code([stop.outcome])
    except BaseException as error:
        if not payout.results:
            raise
        stopped, code = explain(invocation, error)[1], Exit.UNKNOWN
        out = None if isinstance(error, ResultsNotWritten) else out
    outcomes = (each.outcome for each in payout.results if each.outcome is not None)
    code = max(code, exit_code(outcomes))
    report_run(invocation, payout, code=code, stopped=stopped, again=again, out=out)
    return code
