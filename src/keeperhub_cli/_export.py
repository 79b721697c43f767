"""The ``export`` command."""

import contextlib
import tempfile
from datetime import date, datetime
from pathlib import Path
from typing import get_args

import click

from keeperhub_async import JournalClient, UnreadableTask
from keeperhub_async.export import export_rows, write_csv, write_file, write_json
from keeperhub_async.payouts import check_results_path
from keeperhub_core import TaskState

from ._errors import Refusal
from ._invocation import Invocation, journal_options
from ._outcomes import Exit
from ._tasks import report_unreadable


def _parse_date(_: object, __: object, text: str | None) -> date | datetime | None:
    if text is None:
        return None
    for kind in (date, datetime):
        with contextlib.suppress(ValueError):
            return kind.fromisoformat(text.strip())
    raise click.BadParameter("write a day such as 2027-01-31, or a time such as 2027-01-31T18:00.")


@click.command()
@click.option("--since", metavar="DATE", callback=_parse_date, help="The first day, in UTC.")
@click.option("--until", metavar="DATE", callback=_parse_date, help="The last day, in UTC.")
@click.option("--batch", metavar="NAME", help="Only the rows of this payout.")
@click.option("--state", type=click.Choice(get_args(TaskState)), help="Only these tasks.")
@click.option("--token", metavar="TOKEN", help="Only USDC, native, or a token's address.")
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
    out: Path | None,
) -> Exit:
    """Write the journal as CSV for bookkeeping.

    There is one row for each task, whatever its state. For the money that really moved, add
    --state=paid. It needs no API key.
    """
    unreadable: list[UnreadableTask] = []
    write = write_json if invocation.terminal.json else write_csv
    try:
        with invocation.journal_client() as journal:
            if out:
                check_results_path(out, journal=journal.path)
            rows = export_rows(
                journal,
                since=since,
                until=until,
                batch=batch,
                state=state,
                token=token,
                on_unreadable=unreadable.append,
            )
            _refuse_mistyped_names(journal, batch)
            if out:
                write_file(rows, out, write)
                invocation.terminal.document({"out": str(out.absolute())})
            else:
                # A journal that fails part-way must not leave half an export on stdout.
                with tempfile.TemporaryFile("w+", encoding="utf-8") as spool:
                    write(rows, spool)
                    spool.seek(0)
                    invocation.terminal.copy_to_stdout(spool)
    except OSError as error:
        message = f"The export could not be written ({error.strerror}). Fix that, and try again."
        raise Refusal("not_written", message) from None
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
