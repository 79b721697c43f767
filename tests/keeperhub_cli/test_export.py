import contextlib
import csv
import io
import json
import os
import shlex
import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from keeperhub_async import JournalClient
from keeperhub_async.export import export_rows, write_file
from keeperhub_async.testing import Fault
from keeperhub_core import JournalError
from tests.keeperhub_cli.running import PAY, child, ended, leave_unanswered
from tests.support import PAYEE


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def ids(result):
    assert (result.code, result.err) == (0, "")
    return [row["task_id"] for row in rows_of(result.out)]


def test_a_row_has_what_an_accountant_needs_and_no_key_is_needed(cli, sandbox, monkeypatch):
    cli(PAY)
    (payment,), requests = sandbox.payments, len(sandbox.requests)
    monkeypatch.delenv("KEEPERHUB_API_KEY")
    (row,) = rows_of(cli("export").out)
    assert {
        name: value or "" for name, value in cli("export --json").json["rows"][0].items()
    } == row
    assert datetime.now(UTC) - datetime.fromisoformat(row.pop("time_utc")) < timedelta(minutes=5)
    assert {name: value for name, value in row.items() if value} == {
        "task_id": "inv-1",
        "state": "paid",
        "chain": "base-sepolia",
        "paying_account": sandbox.wallet,
        "recipient": PAYEE,
        "amount": "1.5",
        "asset": "USDC",
        "token": payment.token,
        "transaction_hash": payment.hash,
        "explorer_link": f"https://sepolia.basescan.org/tx/{payment.hash}",
        "fee": "0.00000027",  # The sandbox charges 45,000 gas at 6,000,000 wei.
        "fee_asset": "ETH",
        "execution_id": payment.execution_id,
    }
    assert len(sandbox.requests) == requests


def test_list_and_show_give_the_hash_and_the_link(cli, sandbox):
    link = cli(PAY, "--json").json["explorer_link"]
    assert sandbox.payments[0].hash in link
    for command in ("list", "show inv-1"):
        assert link in cli(command).out.split()
    assert link in cli("show inv-1", typed="").out.split()


def test_each_filter_selects_its_tasks(cli, sandbox):
    batched = "jan:84532:ref:a"
    cli(PAY.replace("inv-1", batched))
    cli(PAY.replace("inv-1", "coin").replace("1.5", "0.001").replace("USDC", "native"))
    leave_unanswered(cli, sandbox)
    first, last = (
        pick(datetime.fromisoformat(row["time_utc"]).date() for row in rows_of(cli("export").out))
        for pick in (min, max)
    )
    for options, expected in {
        f"--since {first} --until {last}": ["coin", "inv-1", batched],
        f"--since {last + timedelta(1)}": [],
        f"--until {first - timedelta(1)}T23:59:59": [],
        "--batch jan": [batched],
        "--batch jan --state failed": [],
        "--state unresolved": ["inv-1"],
        "--token usdc --state paid": [batched],
        "--token native": ["coin"],
        "--token eth": ["coin"],
        f"--token {sandbox.payments[0].token}": ["inv-1", batched],
    }.items():
        assert ids(cli(f"export {options}")) == expected, options
    mistyped = cli("export --batch jna")
    assert (mistyped.code, mistyped.out, "'jna'" in mistyped.err) == (2, "", True)


def test_a_formula_stays_text_and_the_resolver_is_named(cli, sandbox):
    sandbox.inject(Fault.NO_RECEIPTS)
    cli(PAY.replace("inv-1", shlex.quote('=1+1;"é"')))
    cli("resolve", '=1+1;"é"', "--declare", "paid", "--note", "seen", "--by", "@ann")
    assert cli("export --out books.csv") == (0, "", "")
    (row,) = rows_of(Path("books.csv").read_text("utf-8"))
    assert (row["task_id"], row["resolved_by"]) == ('\'=1+1;"é"', "'@ann")
    cli("export --json --out books.json")
    assert json.loads(Path("books.json").read_text())["rows"][0]["resolved_by"] == "@ann"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--since 01/02/2027", "such as 2027-01-31"),
        ("--since 2027-02-01 --until 2027-01-31", "--since must not be later"),
        ("--token DAI", "--token:"),
        ("--out books.csv --journal mistyped.db", "no journal"),
        ("--out default-journal.db", "is not an export"),
        ("--out missing/books.csv", "folder"),
        ("--out books.csv --journal books.txt", "books.txt"),
    ],
)
def test_a_refused_export_keeps_the_earlier_file(cli, options, words):
    cli(PAY)
    cli("export --out books.csv")
    earlier = Path("books.csv").read_text()
    Path("books.txt").write_text("not a journal " * 20)
    result = cli(f"export {options}")
    assert (result.code, result.out, words in result.err) == (2, "", True), result
    assert Path("books.csv").read_text() == earlier


def test_an_unreadable_task_is_never_left_out_silently(cli):
    cli(PAY)
    cli(PAY.replace("inv-1", "inv-2"))
    with contextlib.closing(sqlite3.connect(os.environ["KEEPERHUB_JOURNAL"])) as db, db:
        db.execute("UPDATE keeperhub_tasks SET document = '{' WHERE task_id = 'inv-1'")
    result = cli("export")
    assert (result.code, "'inv-1'" in result.err) == (3, True)
    assert [row["task_id"] for row in rows_of(result.out)] == ["inv-2"]
    with JournalClient() as journal, pytest.raises(JournalError, match="inv-1"):
        list(export_rows(journal))


@pytest.mark.slow
def test_a_full_disk_is_an_error_but_a_closed_pipe_is_not(cli):
    cli(PAY)
    with open("/dev/full", "w") as full, child("export", stdout=full) as process:
        result = ended(process)
    assert (result.code, "No space left" in result.err) == (2, True)
    reader, writer = os.pipe()
    os.close(reader)
    with child("export", stdout=writer) as process:
        os.close(writer)
        assert ended(process) == (0, None, "")


def test_an_empty_journal_gives_a_header_but_a_missing_one_stays_refused(cli):
    assert [cli("export --journal new.db").code for _ in range(2)] == [2, 2]
    cli(PAY, "--journal", "new.db", "--namespace", "other")
    result = cli("export --journal new.db")
    assert (result.code, len(result.out.splitlines()), result.err) == (0, 1, "")


def test_an_export_that_fails_part_way_keeps_the_earlier_file(cli):
    cli(PAY)
    Path("books").mkdir()
    cli("export --state failed --out books/2027.csv")
    earlier = Path("books/2027.csv").read_text()

    def rows():
        with JournalClient() as journal:
            yield from export_rows(journal)
        assert Path("books/2027.csv").read_text() == earlier
        raise JournalError("The disk failed.")

    with pytest.raises(JournalError):
        write_file(rows(), "books/2027.csv")
    assert {each.name: each.read_text() for each in Path("books").iterdir()} == {
        "2027.csv": earlier
    }
