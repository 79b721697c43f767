"""Export the journal for bookkeeping, as ``keeperhub export`` does. See docs/guides/books.md.

The export reads only the journal, one page at a time, so its memory does not grow with the journal.
"""

import csv
import json
import os
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TextIO

import attrs

from keeperhub_core import (
    Chain,
    ContractCall,
    JournalError,
    Task,
    TaskState,
)
from keeperhub_core._shared import (
    CHAINS,
    format_amount,
    is_testnet,
    is_token_transfer,
    parse_chain,
    parse_period,
    parse_token_name,
    spreadsheet_cell,
)
from keeperhub_core.payouts._shared import batch_of

from ._client.journal_client import JournalClient, UnreadableTask
from ._output_files import OutputKind

__all__ = ["ExportRow", "export_rows", "write_csv", "write_file", "write_json"]

_EXPORT = OutputKind("an export", (b'"task_id","batch","state","time_utc"', b'{"rows": [\n'))


@attrs.frozen(kw_only=True)
class ExportRow:
    """One task, as a row of the books. The fields are the columns, and None is an empty cell."""

    task_id: str
    batch: str | None
    """The payout that the task belongs to."""
    state: TaskState
    time_utc: datetime
    """When the journal learnt that the task was paid, or else when the task last changed."""
    chain: str
    paying_account: str | None
    recipient: str
    amount: Decimal | None = None
    """In whole units. It is None for a contract call that is not a plain payment."""
    asset: str | None = None
    token: str | None = None
    """The token's address, or ``native``."""
    transaction_hash: str | None
    explorer_link: str | None
    fee: Decimal | None
    fee_asset: str | None
    approved_by: str | None
    resolved_by: str | None
    execution_id: str | None
    call: str | None = None
    """For a contract call, the function and its arguments."""
    payee: str | None = None
    memo: str | None = None
    labels_by: Literal["model"] | None = None
    """Says when a model wrote ``payee`` and ``memo``."""

    def to_dict(self) -> dict[str, str | None]:
        """Return the fields as strings, with the time in ISO 8601."""
        return {name: _as_text(value) for name, value in attrs.asdict(self).items()}


def _raise_unreadable(task: UnreadableTask) -> None:
    raise JournalError(str(task))


def export_rows(
    journal: JournalClient,
    *,
    since: date | datetime | None = None,
    until: date | datetime | None = None,
    batch: str | None = None,
    state: TaskState | None = None,
    token: str | None = None,
    chain: str | int | Chain | None = None,
    include_testnets: bool = False,
    on_testnet: Callable[[ExportRow], object] = lambda row: None,
    on_unreadable: Callable[[UnreadableTask], object] = _raise_unreadable,
) -> Iterator[ExportRow]:
    """Return an iterator over the tasks that pass every filter, in the order of their ids.

    If the journal has any task on a mainnet, testnets are left out unless they are asked for, so
    that a sum never adds play money to real money.

    Args:
        journal: A ``JournalClient``, or a client's ``hub.journal``.
        since: The first day or moment to include. A day, or a time without a zone, is in UTC.
        until: The last day or moment to include.
        batch: Include only the rows of this payout.
        state: Include only the tasks in this state. Money moved only for those that are ``paid``.
        token: Include only ``USDC``, ``native``, one native coin such as ``ETH``, or an address.
        chain: Include only this chain, which may be a testnet.
        include_testnets: Include the testnets beside the mainnets.
        on_testnet: Called with each row that is left out only because it is on a testnet.
        on_unreadable: Called for each task that cannot be read. By default the export stops with
            an error, because books with a silent gap are wrong.

    Raises:
        ConfigurationError: ``since`` is after ``until``.
        InvalidTransfer: ``token`` does not name a token, or ``chain`` a chain.
        JournalError: While iterating, the journal or one of its tasks cannot be read.
    """
    first, last = parse_period(since, until)
    name = None if token is None else _token_name(token)
    chain_id = None if chain is None else parse_chain(chain).id

    def rows() -> Iterator[ExportRow]:
        skips_testnets = chain is None and not include_testnets and _has_mainnet_task(journal)
        for task in journal.tasks(state, batch=batch, on_unreadable=on_unreadable):
            row = _row_of(task)
            if not (
                first <= row.time_utc <= last
                and (name is None or name in (row.token, row.asset))
                and chain_id in (None, task.operation.chain.id)
            ):
                continue
            if skips_testnets and is_testnet(task.operation.chain):
                on_testnet(row)
            else:
                yield row

    return rows()


def _has_mainnet_task(journal: JournalClient) -> bool:
    tasks = journal.tasks(on_unreadable=lambda task: None)
    return any(not is_testnet(task.operation.chain) for task in tasks)


def write_csv(rows: Iterable[ExportRow], stream: TextIO) -> None:
    """Write a header and the rows to a text stream, escaping any cell that looks like a formula.

    Args:
        rows: The result of ``export_rows``.
        stream: Where to write. Open a file as UTF-8.

    Raises:
        JournalError: Reading the rows failed, so the output is incomplete.
        OSError: The stream cannot be written.
    """
    writer = csv.writer(stream, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(field.name for field in attrs.fields(ExportRow))
    for row in rows:
        writer.writerow(spreadsheet_cell(cell or "") for cell in row.to_dict().values())


def write_json(rows: Iterable[ExportRow], stream: TextIO) -> None:
    """Write the document ``{"rows": [...]}`` to a text stream, with one row on each line.

    The arguments and errors are those of ``write_csv``.
    """
    stream.write('{"rows": [')
    for number, row in enumerate(rows):
        stream.write((",\n" if number else "\n") + json.dumps(row.to_dict()))
    stream.write("\n]}\n")


def write_file(
    rows: Iterable[ExportRow],
    path: str | os.PathLike[str],
    write: Callable[[Iterable[ExportRow], TextIO], None] = write_csv,
) -> None:
    """Replace a file with the rows in one step, so that a failure leaves the earlier file whole.

    Args:
        rows: The result of ``export_rows``.
        path: A new file, which only you can read, or an earlier export. A pipe or a device is
            written directly.
        write: ``write_csv`` or ``write_json``.

    Raises:
        JournalError: Reading the rows failed.
        OSError: The file cannot be written, or is not an export.
    """
    with _EXPORT.writing(Path(path)) as stream:
        write(rows, stream)


def _row_of(task: Task) -> ExportRow:
    operation, payment = task.operation, task.payment
    latest_execution = task.execution_ids[-1] if task.execution_ids else None
    return ExportRow(
        task_id=task.task_id,
        batch=batch_of(task.task_id),
        state=task.state,
        time_utc=(task.paid_at or task.updated_at).replace(microsecond=0),
        chain=operation.chain.name,
        paying_account=task.paying_account,
        **_payment_columns(task),
        transaction_hash=task.transaction_hash,
        explorer_link=task.explorer_link,
        fee=task.fee,
        fee_asset=None if task.fee is None else operation.chain.coin,
        approved_by=task.approved_by,
        resolved_by=task.resolved_by,
        execution_id=latest_execution if payment is None else payment.execution_id,
        payee=operation.payee,
        memo=operation.memo,
        labels_by="model" if operation.labels_by_model else None,
    )


def _payment_columns(task: Task) -> dict[str, Any]:
    operation = task.operation
    columns: dict[str, Any] = {}
    if isinstance(operation, ContractCall):
        columns = {"recipient": operation.contract, "call": operation.describe()}
        # An allowance moves nothing yet, and transferFrom may move another account's tokens.
        if not (operation.value or is_token_transfer(operation)):
            return columns
    if task.spending:
        names = ("recipient", "amount", "asset", "token")
        columns |= {name: getattr(task.spending, name) for name in names}
    return columns


def _token_name(token: str) -> str:
    if isinstance(token, str) and any(chain.coin == token.strip().upper() for chain in CHAINS):
        return token.strip().upper()
    return parse_token_name(token)


def _as_text(value: str | Decimal | datetime | None) -> str | None:
    if isinstance(value, Decimal):
        return format_amount(value)
    return value.isoformat() if isinstance(value, datetime) else value
