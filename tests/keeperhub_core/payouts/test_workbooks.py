"""Workbooks, as scripts write them and as LibreOffice saves them."""

import datetime
import io
import shutil
import subprocess
import sys
import zipfile
from decimal import Decimal

import openpyxl
import pytest
from openpyxl.comments import Comment
from openpyxl.styles import Font

from keeperhub_core.payouts import InvalidPayouts, read_payouts
from tests.needs import need

A, B = ("0x" + pair * 20 for pair in ("1a", "2b"))
TABLE = [("Reference", "Wallet", "Amount"), (7, A, 1.125), ("inv-8", B, 1200)]


def workbook(rows=TABLE):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book):
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def read(book, **options):
    data = book if isinstance(book, bytes) else saved(book)
    return read_payouts(data, batch="dec", chain="base-sepolia", token="USDC", **options)


def transfers(book, **options):
    return [row.transfer for row in read(book, **options).rows]


def refusal(book, **options):
    with pytest.raises(InvalidPayouts) as caught:
        read(book, **options)
    return str(caught.value)


def formatted(cell, number_format):
    book = workbook()
    book.active[cell].number_format = number_format
    return book


def test_a_workbook_gives_the_transfers_of_its_csv():
    assert transfers(workbook()) == transfers(
        f"ref,to,amount\n7,{A},1.1250\ninv-8,{B},1200".encode()
    )
    assert transfers(workbook([(A, 1.125), (B, 0.1 + 0.2)])) == transfers(
        f"{A},1.125\n{B},0.3".encode()
    )


def test_a_reference_is_read_as_it_is_displayed():
    assert transfers(formatted("A2", '"INV-"000'))[0].task_id == "dec:84532:ref:inv-007"


@pytest.mark.parametrize(
    "number_format",
    ["0.000", "#,##0.0000", '0.000 "USDC"', "_(* #,##0.000_);_(* (#,##0.000)", "0.000E+00", "@"],
)
def test_a_format_that_shows_the_whole_amount_is_accepted(number_format):
    assert transfers(formatted("C2", number_format))[0].amount == Decimal("1.125")


@pytest.mark.parametrize(
    "number_format", ["0.00", "0", "0.000%", "0.000,", "# ?/?", '"1"0.000', "0.0E+00"]
)
def test_an_amount_that_displays_as_another_is_refused(number_format):
    assert "cell 'C2' holds this number" in refusal(formatted("C2", number_format))


@pytest.mark.parametrize("number_format", ['"$"0.000', "0.000 [$€-407]", "$0.000"])
def test_a_currency_in_the_format_counts_as_written(number_format):
    assert "may not be USDC" in refusal(formatted("C2", number_format))


def test_a_date_or_an_ambiguous_text_is_no_amount():
    assert "not a number" in refusal(workbook([*TABLE, ("x", A, datetime.date(2027, 1, 5))]))
    assert "could be 1.25 or 1250" in refusal(workbook([*TABLE, ("x", A, "1.250")]))


def test_what_a_person_would_not_see_as_a_payment_is_refused():
    books = [workbook() for _ in range(5)]
    books[0].active.row_dimensions[3].hidden = True
    books[1].active.column_dimensions["C"].hidden = True
    books[2].active["B3"].font = Font(strike=True)
    books[3].active["C3"] = "=C2*2"
    books[4].active["C3"].comment = Comment("paid by bank", "Finance")
    causes = ["'A3' is in a hidden", "'C2' is in a hidden", "'B3' is struck", "'C3' is a formula"]
    for book, cause in zip(books, [*causes, "already paid"], strict=True):
        assert cause in refusal(book)


def test_a_line_through_any_cell_that_is_not_ignored_stops_its_row():
    book = workbook([("Name", "to", "amount"), ("Hosting", A, 5)])
    book.active["A2"].font = Font(strike=True)
    assert "'A2' is struck" in refusal(book)
    assert len(transfers(book, ignore_columns=["Name"])) == 1


def test_a_format_on_a_column_that_is_not_paid_from_does_not_matter():
    book = workbook([("to", "amount", "Hours"), (A, 5, 1.2345)])
    book.active["C2"].number_format = "0"
    book.active["XFD1048576"].font = Font(bold=True)
    book.active.row_dimensions[9].hidden = True
    assert len(transfers(book)) == 1


def test_several_filled_sheets_need_a_choice():
    book = workbook()
    book.create_sheet("Empty")
    assert len(transfers(book)) == 2
    book.create_sheet("Feb 2027").append((A, 9))
    assert '--sheet "Sheet" or --sheet "Feb 2027"' in refusal(book)
    assert [each.amount for each in transfers(book, sheet="feb 2027")] == [9]
    assert "no sheet 'March'" in refusal(book, sheet="March")
    assert "not a workbook" in refusal(f"{A},5".encode(), sheet="March")


def test_a_sheets_name_is_checked():
    book = workbook()
    book.active.title = "Paid"
    assert "--allow paid" in refusal(book)


def test_other_archives_and_huge_ones_are_refused():
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(50 * 2**20 + 1))
    assert "unpacks to over 50 MiB" in refusal(stream.getvalue())
    for data in (saved(workbook())[:900], b"\xd0\xcf\x11\xe0" + bytes(600)):
        assert "save it as .xlsx" in refusal(data)


def test_openpyxl_is_imported_only_for_a_workbook():
    code = "import sys, keeperhub_core.payouts; sys.exit('openpyxl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
def test_files_that_libreoffice_saved(tmp_path):
    need(shutil.which("soffice"), "LibreOffice")
    rows = [
        ("January payroll",),
        ("Invoice", "Wallet", "Hours", "Rate", "Amount", "Date", "Notes"),
        (7, A, 3, 0.1, "=C3*D3", datetime.date(2027, 1, 5), '=IF(C3>9,"long","")'),
        (8, B, 7, 171.5, "=C4*D4", datetime.date(2027, 1, 6), "Logo"),
        ("Total", None, "=SUM(C3:C4)", None, "=SUM(E3:E4)"),
    ]
    books = {name: workbook(rows) for name in ("plain", "hidden", "rounded")}
    for book in books.values():
        book.active["A3"].number_format = book.active["A4"].number_format = '"INV-"000'
        book.active["E4"].number_format = "#,##0.00"
    books["hidden"].active.row_dimensions[4].hidden = True
    books["rounded"].active["E4"].number_format = "0"
    for name, book in books.items():
        book.save(tmp_path / f"{name}.xlsx")
    for kind in ("xlsx", "csv:Text - txt - csv (StarCalc):44,34,76"):
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = ["soffice", profile, "--headless", "--convert-to", kind, "--outdir", "out"]
        names = [f"{name}.xlsx" for name in books]
        subprocess.run([*command, *names], cwd=tmp_path, check=True, capture_output=True)
    out = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert [(each.task_id, each.amount) for each in transfers(out["plain.xlsx"])] == [
        ("dec:84532:ref:inv-007", Decimal("0.3")),
        ("dec:84532:ref:inv-008", Decimal("1200.5")),
    ]
    assert transfers(out["plain.xlsx"]) == transfers(out["plain.csv"])
    assert "'A4' is in a hidden" in refusal(out["hidden.xlsx"])
    assert "'E4' holds this number" in refusal(out["rounded.xlsx"])
