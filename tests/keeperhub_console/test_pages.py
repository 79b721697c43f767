"""What the pages show, and what their forms record."""

import csv
import io

import openpyxl
import pytest

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Fault
from keeperhub_console._todo import read_item
from keeperhub_core import Limits
from keeperhub_core._shared import checksum_address
from keeperhub_core.payouts._shared import MAX_BYTES
from tests.support import OTHER, PAYEE, invoice, sends

pytestmark = pytest.mark.slow

ASK = Limits(ask_above={"USDC": 1}, daily_budget={"USDC": 100})
FILE = f"Name,Address,Amount\nPrint shop,{PAYEE},2.5\nHosting,{OTHER},4\n".encode()
MARKUP = '<script>alert(1)</script>"><img src=x>{{ 7*7 }}'


def upload(browser, file=FILE, batch="january", **typed):
    page = browser.open("/payouts/new")
    settings = {"batch": batch, "chain": "base-sepolia", "token": "USDC"} | typed
    return page.press("Show the plan", file=file, **settings)


def paid(hub, sandbox):
    hub.work(until_idle=True)
    return sorted(str(payment.amount.normalize()) for payment in sandbox.payments)


def test_a_request_shows_what_a_decision_needs(hub, sign_in):
    hub.transfer(invoice("INV-7", payee="Print shop"))
    hub.journal.set_limits(ASK, by="Owner")
    hub.transfer(invoice("invoice-007", payee="Printers", memo="Posters"))
    text = sign_in("Finance").open().text
    for part in (
        *("Printers", "Posters", "1.50 USDC", checksum_address(PAYEE), "Testnet", "0 of 1"),
        *("98.50 left of 100 USDC", "It looks like this payment INV-7 Paid"),
        hub.approval("invoice-007").reasons[-1],
    ):
        assert part in text


def test_the_console_never_sends_and_a_worker_pays_only_what_it_was_told_to(hub, sandbox, sign_in):
    hub.transfer(invoice(), limits=ASK)
    page = sign_in("Finance").open().press("Approve", note="Checked")
    assert [(each.by, each.note) for each in hub.approval("invoice-42").approvals] == [
        ("Finance", "Checked")
    ]
    assert paid(hub, sandbox) == []
    assert "A worker will pay it" in page.press("Pay").text
    assert sends(sandbox) == []
    assert paid(hub, sandbox) == ["1.5"]


def test_two_approvals_need_two_people(hub, sandbox, sign_in):
    hub.journal.set_limits(Limits(ask_above={"USDC": 1}, approvals_needed=2), by="Owner")
    hub.transfer(invoice())
    first, again, second = (sign_in(name).open() for name in ("Finance", "finance", "Treasury"))
    assert "Approve and pay" not in first.press("Approve and pay").buttons
    again.press("Approve and pay")
    assert paid(hub, sandbox) == []
    second.press("Approve and pay")
    assert paid(hub, sandbox) == ["1.5"]


def test_a_rejection_needs_a_note(hub, sign_in):
    hub.transfer(invoice(), limits=ASK)
    page = sign_in("Finance").open()
    assert page.press("Reject").status == 400
    assert "Nothing needs you" in page.press("Reject", note="Wrong amount").text
    request = hub.approval("invoice-42")
    assert (request.state, request.decided_by, request.note) == (
        "rejected",
        "Finance",
        "Wrong amount",
    )


@pytest.mark.parametrize("button", ["Approve and pay", "Reject"])
def test_a_decision_does_not_cover_a_request_that_has_changed(hub, sign_in, button):
    hub.transfer(invoice(), limits=ASK)
    page = sign_in("Finance").open()
    hub.transfer(invoice(amount="90"), limits=ASK)
    assert "Nothing was recorded" in page.press(button, note="Seen").text
    assert hub.approval("invoice-42").state == "waiting"


@pytest.mark.parametrize("button", ["Approve and pay", "Reject"])
def test_a_decision_does_not_cover_a_change_during_its_own_check(hub, sign_in, monkeypatch, button):
    def read_then_change(*arguments):
        item = read_item(*arguments)
        hub.transfer(invoice(amount="90"), limits=ASK)
        return item

    hub.transfer(invoice(), limits=ASK)
    page = sign_in("Finance").open()
    monkeypatch.setattr("keeperhub_console._todo.read_item", read_then_change)
    assert page.press(button, note="Seen").status == 409
    assert hub.approval("invoice-42").state == "waiting"


def test_a_batch_decision_does_not_cover_a_row_that_came_later(hub, sandbox, sign_in):
    uploader = sign_in("Bookkeeping")
    upload(uploader).press("Submit for approval")
    page = sign_in("Finance").open()
    assert "6.50 USDC" in page.text
    upload(uploader, FILE + f"Catering,0x{'e6' * 20},9\n".encode()).press("Submit for approval")
    page.press("Approve and pay all 2")
    assert paid(hub, sandbox) == ["2.5", "4"]


def test_an_upload_waits_for_someone_else_and_is_paid_once(hub, sandbox, sign_in):
    uploader, approver = sign_in("Bookkeeping"), sign_in("Finance")
    plan = upload(uploader)
    assert hub.list() == []
    for _ in range(2):
        assert "0 of 2 rows paid" in plan.press("Submit for approval").text
    own = uploader.open()
    assert own.buttons == ["Sign out", "Reject all 2"]
    assert own.press("Reject all 2", decision="pay").status == 409
    assert paid(hub, sandbox) == []

    approver.open().press("Approve and pay all 2")
    plan.press("Submit for approval")
    assert paid(hub, sandbox) == ["2.5", "4"]
    assert "2 of 2 rows paid" in plan.press("Submit for approval").text
    assert paid(hub, sandbox) == ["2.5", "4"]


def test_an_approver_who_submits_the_same_file_can_still_approve(hub, sandbox, sign_in):
    uploader, approver = sign_in("Bookkeeping"), sign_in("Finance")
    plans = [upload(uploader), upload(approver)]
    for plan in plans:
        plan.press("Submit for approval")
    assert uploader.open().buttons == ["Sign out", "Reject all 2"]
    approver.open().press("Approve and pay all 2")
    assert paid(hub, sandbox) == ["2.5", "4"]


def test_each_person_lifts_only_their_own_rejection(hub, sandbox, sign_in):
    uploader, first, second = map(sign_in, ("Bookkeeping", "Finance", "Treasury"))
    upload(uploader).press("Submit for approval")
    for page in (first.open(), second.open()):
        page.press("Reject all 2", note="Not yet")
    assert uploader.open(batch="january").buttons == ["Sign out"]
    lift, old_page = "Lift my rejection of all 2", first.open(batch="january")
    assert "Rejected by Finance (“Not yet”), Treasury" in old_page.text
    assert "Someone else's rejection stands" in old_page.press(lift).text
    assert old_page.press(lift).status == 409
    second.open(batch="january").press(lift)
    assert paid(hub, sandbox) == []
    assert uploader.open().buttons == ["Sign out", "Reject all 2"]
    first.open().press("Approve and pay all 2")
    assert paid(hub, sandbox) == ["2.5", "4"]


def test_a_payments_page_stops_it_until_it_is_sent_and_lifts_that(hub, sandbox, sign_in):
    hub.transfer(invoice(), limits=ASK)
    browser = sign_in("Finance")
    browser.open().press("Approve and pay")
    browser.open("/payments/task", id="invoice-42").press("Reject", note="Wait")
    assert paid(hub, sandbox) == []
    page = browser.open("/payments/task", id="invoice-42").press("Lift my rejection")
    assert paid(hub, sandbox) == []
    page.press("Approve and pay")
    assert paid(hub, sandbox) == ["1.5"]


def test_a_plan_counts_only_the_rows_that_submitting_would_add(hub, sandbox, sign_in):
    uploader, approver = sign_in("Bookkeeping"), sign_in("Finance")
    upload(uploader).press("Submit for approval")
    assert "Submit for approval" not in upload(approver).buttons
    corrected = FILE.replace(b",4\n", b",5\n")
    assert "can be corrected once it is rejected" in upload(uploader, corrected).text
    approver.open().press("Reject all 2", note="Hosting costs 5")

    plan = upload(uploader, corrected)
    assert "1 row to pay, of 2 in payout.csv 5 USDC" in plan.text
    assert plan.text.count("It stays rejected") == 1
    plan.press("Submit for approval")
    approver.open().press("Approve and pay")
    assert paid(hub, sandbox) == ["5"]
    alone = FILE.partition(b"Hosting")[0]
    upload(uploader, alone, batch="january-again").press("Submit for approval")
    approver.open().press("Approve and pay")
    assert paid(hub, sandbox) == ["2.5", "5"]


def test_an_upload_needs_as_many_people_as_the_limits_say(hub, sandbox, sign_in):
    hub.journal.set_limits(Limits(approvals_needed=2), by="Owner")
    upload(sign_in("Bookkeeping")).press("Submit for approval")
    page = sign_in("Finance").open()
    assert "0 of 2" in page.text
    page.press("Approve and pay all 2")
    assert paid(hub, sandbox) == []
    sign_in("Treasury").open().press("Approve and pay all 2")
    assert paid(hub, sandbox) == ["2.5", "4"]


@pytest.mark.parametrize("batch", ["January", "supplier-run"])
def test_a_file_that_is_uploaded_under_another_name_is_shown_as_a_repeat(
    hub, sandbox, sign_in, batch
):
    uploader, approver = sign_in("Bookkeeping"), sign_in("Finance")
    upload(uploader, batch="jan").press("Submit for approval")
    approver.open().press("Approve and pay all 2")
    assert paid(hub, sandbox) == ["2.5", "4"]
    plan = upload(uploader, batch=batch.lower())
    assert "jan:" in plan.text
    plan.press("Submit for approval")
    page = approver.open()
    assert page.text.count("It looks like this payment") == 2
    assert "Approve and pay all 2" not in page.buttons


def test_only_the_plan_that_was_shown_is_submitted(hub, sign_in):
    page = upload(sign_in("Bookkeeping")).press("Submit for approval", token="native")
    assert "the plan has changed" in page.text
    assert hub.list() == []


def test_each_problem_is_shown_with_its_cure(hub, sign_in):
    page = upload(sign_in("Bookkeeping"), f"Address,Amount\n0x12,1\n{PAYEE},-3\n".encode())
    assert page.status == 422
    assert all(part in page.text for part in ("2 problems", "Line 2 0x12", "Line 3 -3"))


def test_a_cure_that_names_a_column_is_a_box_to_tick(sign_in):
    page = upload(sign_in("Bookkeeping"), f"Address,Fee earned,Hours\n{PAYEE},12,3\n".encode())
    assert "--" not in page.text
    (box,) = [each for each in page.form("Show the plan")["boxes"] if "Fee earned" in each]
    for choice in ({"choice": box}, {"column_amount": "2"}):
        assert "12 USDC" in page.press("Show the plan", chain="base-sepolia", **choice).text


def test_an_approver_is_told_which_doubts_the_uploader_accepted(hub, sandbox, sign_in):
    file = f"On Polygon\nAddress,Fee,Paid?\n{PAYEE},2.5,yes\n{OTHER},4,\n".encode()
    page = upload(sign_in("Bookkeeping"), file)
    for _ in range(2):
        form = page.form("Show the plan")
        choices = form["boxes"] + form["fields"].get("choice", [])
        page = page.press("Show the plan", chain="base-sepolia", choice=choices)
    page.press("Submit for approval")
    page = sign_in("Finance").open()
    assert "The column 'Paid?' was ignored, and says 'yes'." in page.text
    for shared in ("'On Polygon'", "chosen column, 'Fee'", "Bookkeeping submitted it"):
        assert page.text.count(shared) == 1
    page.press("Approve and pay all 2")
    assert paid(hub, sandbox) == ["2.5", "4"]


def test_a_workbook_is_planned(sign_in):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Address", "Amount"])
    book.active.append([PAYEE, 7.25])
    book.save(file)
    assert "7.25 USDC" in upload(sign_in("Bookkeeping"), file.getvalue()).text


@pytest.mark.parametrize(("size", "status"), [(MAX_BYTES + 1, 422), (2 * MAX_BYTES, 413)])
def test_an_upload_has_the_readers_limit(sign_in, size, status):
    page = upload(sign_in("Bookkeeping"), b"a" * size)
    assert (page.status, "over 16 MiB" in page.text) == (status, True)


def test_text_stays_text(hub, sign_in):
    task_id, browser = f"../{MARKUP}&id=1#", sign_in(MARKUP)
    hub.transfer(invoice(task_id, payee=MARKUP, memo="=1+1 \u202eabc"), limits=ASK)
    link = next(each for each in browser.open().links if "/task" in each)
    for page in (*map(browser.open, ("/", link)), browser.open("/payments", q=MARKUP)):
        assert MARKUP in page.text
        assert "=1+1 \\u202eabc" in page.text
        assert "script" not in page.tags
    assert ",\"'=1+1" in browser.open("/payments/books.csv").response.text
    assert "You approved 1 payment" in browser.open().press("Approve").text


def test_payments_are_searched_paged_and_downloaded(hub, sign_in):
    outcome = hub.transfer(invoice("first", payee="Émile"))
    for number in range(50):
        hub.submit(invoice(f"refund-{number}"))
    browser = sign_in("Finance")
    page = browser.open("/payments")
    assert "Émile" not in page.text
    assert "Émile" in browser.open(page.links[-1]).text
    for query in ({"q": outcome.transaction_hash}, {"state": "paid"}):
        text = browser.open("/payments", **query).text
        assert ("Émile" in text, "refund" in text) == (True, False)
    assert outcome.explorer_link in browser.open("/payments/task", id="first").links
    books = browser.open("/payments/books.csv", state="paid").response.content
    rows = csv.DictReader(io.StringIO(books.decode("utf-8-sig")))
    assert [(row["task_id"], row["payee"]) for row in rows] == [("first", "Émile")]


def test_a_bad_address_bar_gets_a_clear_page(sign_in):
    browser = sign_in("Finance")
    for query in ("state=x", "since=x", "chain=x", "after=x", "batch=%00", "after=1+%00"):
        assert browser.open(f"/payments?{query}").status == 400, query
    page = browser.open("/payments/task", id="none")
    assert (page.status, "No worker running" in page.text) == (404, True)
    assert browser.open("/payouts/progress", batch="none").status == 404


def test_budgets_show_spending_and_the_pause_stops_a_send(hub, sign_in):
    hub.journal.set_limits(Limits(daily_budget={"USDC": 100}), by="Owner")
    hub.transfer(invoice())
    page = sign_in("Finance").open("/budgets")
    assert "98.50 USDC left" in page.text
    assert "The most in a day was 1.50" in page.text
    page = page.press("Pause sending", note="Audit")
    assert "Sending is paused by Finance" in page.text
    assert hub.transfer(invoice("rent", amount="2")).reason == "paused"
    page.press("Lift the pause")
    assert hub.transfer(invoice("rent", amount="2")).outcome == "succeeded"


def test_an_old_page_does_not_lift_a_later_pause(hub, sign_in):
    page = sign_in("Finance").open("/budgets").press("Pause sending", note="Audit")
    hub.journal.unpause()
    hub.journal.pause(note="A key has leaked", by="Security", allow_empty=True)
    assert "A key has leaked" in page.press("Lift the pause").text
    assert hub.journal.paused()


def test_an_unknown_is_settled_with_a_read_only_key(hub, sandbox, sign_in):
    sandbox.inject(Fault.REPLY_LOST)
    sandbox.inject(Fault.BLOCKED, times=None)
    assert hub.transfer(invoice()).outcome == "unknown"
    sandbox.clear_faults()
    browser, count = sign_in("Finance"), len(sends(sandbox))
    assert all(each in browser.open().text for each in ("may have moved", "answer was lost"))
    page = browser.open("/payments/task", id="invoice-42")
    assert checksum_address(hub.show("invoice-42").wallet) in page.text
    page = page.press("It was not paid", note="A guess")
    assert (page.status, hub.show("invoice-42").state) == (409, "unresolved")
    page.press("It was paid", note="Seen in the explorer")
    task = hub.show("invoice-42")
    assert (task.state, task.resolved_by) == ("paid", "Finance")
    assert len(sends(sandbox)) == count


def test_a_run_with_a_tasks_details_can_be_attached_to_it(hub, sandbox, sign_in):
    with KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, journal=":memory:") as lost:
        outcome = lost.transfer(invoice("under-another-name"))
    assert hub.transfer(invoice()).reason == "outside_payment"
    page = sign_in("Finance").open("/payments/task", id="invoice-42")
    page.press("This is the payment", note="The old server paid it")
    assert hub.show("invoice-42").transaction_hash == outcome.transaction_hash
    assert paid(hub, sandbox) == ["1.5"]


def test_an_outside_payment_is_shown_and_accepted(hub, sandbox, sign_in):
    with KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, journal=":memory:") as other:
        outcome = other.transfer(invoice("elsewhere", amount="7"))
    hub.transfer(invoice())
    page = sign_in("Finance").open()
    assert outcome.transaction_hash in page.text
    assert "Nothing needs you" in page.press("Accept as other work", note="The shop's refund").text
