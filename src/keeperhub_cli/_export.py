"""The ``export`` command."""

import contextlib
from collections import Counter
from datetime import date, datetime
from pathlib import Path
from typing import get_args

import click

from keeperhub_async import JournalClient, UnreadableTask
from keeperhub_async.export import export_rows, write_csv, write_file, write_json
from keeperhub_core import TaskState
from keeperhub_core._shared import counted

from ._errors import Refusal
from ._invocation import Invocation, journal_options
from ._outcomes import Exit
from ._tasks import report_unreadable


def parse_date(_: object, __: object, text: str | None) -> date | datetime | None:
    if text is None:
        return None
    for kind in (date, datetime):
        with contextlib.suppress(ValueError):
            return kind.fromisoformat(text.strip())
    raise click.BadParameter("write a day such as 2027-01-31, or a time such as 2027-01-31T18:00.")


@click.command()
@click.option("--since", metavar="DATE", callback=parse_date, help="The first day, in UTC.")
@click.option("--until", metavar="DATE", callback=parse_date, help="The last day, in UTC.")
@click.option("--batch", metavar="NAME", help="Only the rows of this payout.")
@click.option("--state", type=click.Choice(get_args(TaskState)), help="Only these tasks.")
@click.option("--token", metavar="TOKEN", help="Only USDC, native, or a token's address.")
@click.option("--chain", metavar="CHAIN", help="Only this chain, which may be a testnet.")
@click.option("--include-testnets", is_flag=True, help="Export testnets beside the mainnets.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, readable=False, writable=True, path_type=Path),
    help="Write to this file, and not to stdout.",
)
@journal_options
@click.pass_obj
def export(
    invocation: Invocation,
    since: date | None,
    until: date | None,
    batch: str | None,
    state: TaskState | None,
    token: str | None,
    chain: str | None,
    include_testnets: bool,
    out: Path | None,
) -> Exit:
    """Write the journal as CSV for bookkeeping.

    There is one row for each task, whatever its state. For the money that really moved, add
    --state=paid. If the journal has tasks on a mainnet, testnets are left out. It needs no API key.
    """
    unreadable: list[UnreadableTask] = []
    left_out: Counter[str] = Counter()
    write = write_json if invocation.terminal.json else write_csv
    try:
        with invocation.journal_client() as journal:
            rows = export_rows(
                journal,
                since=since,
                until=until,
                batch=batch,
                state=state,
                token=token,
                chain=chain,
                include_testnets=include_testnets,
                on_testnet=lambda row: left_out.update([row.chain]),
                on_unreadable=unreadable.append,
            )
            _refuse_mistyped_names(journal, batch)
            if out:
                write_file(rows, out, write)
                invocation.terminal.document({"out": str(out.absolute())})
            else:
                with invocation.terminal.whole_output() as stream:
                    write(rows, stream)
    except OSError as error:
        where = f" to {str(out)!r}" if out else ""
        message = f"The export could not be written{where}: {error.strerror}."
        raise Refusal("not_written", message) from None
    if left_out and invocation.terminal.err.is_terminal:  # A script's export stays silent.
        invocation.terminal.err.prose(
            f"{counted(left_out.total(), 'task')} on {', '.join(left_out)} left out. To export "
            "testnets, add --chain CHAIN or --include-testnets."
        )
    return report_unreadable(invocation, unreadable)


def _refuse_mistyped_names(journal: JournalClient, batch: str | None) -> None:
    """Refuse to write the empty books that a mistyped journal or batch name would give."""
    unreadable: list[UnreadableTask] = []
    if journal.path and not Path(journal.path).exists():
        problem, flags = f"There is no journal at {journal.path}", "--journal and KEEPERHUB_JOURNAL"
    elif (
        batch is None
        or journal.list(limit=1, batch=batch, on_unreadable=unreadable.append)
        or unreadable
    ):
        return
    else:
        problem = f"The journal has no tasks of the batch {batch!r}"
        flags = "--batch, --journal, --namespace and --base-url"
    raise Refusal("no_tasks", f"{problem}, so nothing was exported. Check {flags}.")
