"""The main jobs in a real browser, against ``keeperhub demo --console``.

To keep a screenshot of each step, set SCREENSHOTS to a folder.
"""

import importlib.util
import os
import shutil

import pytest

from tests.keeperhub_cli import running
from tests.keeperhub_console.browsing import first_document
from tests.needs import need

pytestmark = pytest.mark.slow

DESK, PHONE = {"width": 1100, "height": 760}, {"width": 375, "height": 740}
# Chromium would otherwise look for updates and the like. No name resolves, so it cannot.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FILE = f"Name,Address,Fee earned,Hours\nCatering,0x{'9a' * 20},36,3\nMusic,0x{'8b' * 20},20,2\n"


@pytest.fixture(scope="module")
def chromium():
    need(importlib.util.find_spec("playwright") and shutil.which("chromium"), "Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def approvers(chromium):
    """One approver at a desk and one on a phone, each signed in with the keyboard."""
    pages, errors = [], []
    with running.child("demo --console --json") as demo:
        for person, size in zip(first_document(demo)["people"], (DESK, PHONE), strict=True):
            pages.append(page := chromium.new_page(viewport=size))
            page.on("console", lambda message: errors.append(message.text))
            page.goto(person["url"])
            look(page, "sign-in")
            page.get_by_role("button", name="Sign in").press("Enter")
            page.get_by_role("heading", name="To do").wait_for()
        yield pages
        for page in pages:
            page.close()
    assert [each for each in errors if "status of 422" not in each] == []


def look(page, name):
    width = page.viewport_size["width"]
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= width, "it scrolls sideways"


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def go(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    page.wait_for_load_state()


def card(page, text):
    return page.get_by_role("article").filter(has_text=text)


def test_two_people_approve_and_the_worker_pays(approvers):
    desk, phone = approvers
    desk.get_by_text("Worker running", exact=True).wait_for()
    look(desk, "to-do")
    note = card(desk, "Reminder").get_by_label("Note")
    note.fill("Paid already")
    note.press("Enter")  # It must not choose a decision.
    note.press("Tab")
    desk.keyboard.press("Enter")
    desk.get_by_text("You rejected 1 payment").wait_for()
    press(card(desk, "freelancers"), "Approve and pay all 3")
    desk.get_by_text("Someone else must approve too").wait_for()

    phone.reload()
    look(phone, "to-do")
    press(card(phone, "freelancers"), "Approve and pay all 3")
    phone.get_by_text("A worker will pay them").wait_for()
    go(desk, "freelancers-january")
    desk.get_by_text("3 of 3 rows paid").wait_for()
    look(desk, "progress")

    for page in approvers:
        go(page, "Payments")
        look(page, "payments")
        page.get_by_role("searchbox").fill("photos")
        page.get_by_role("searchbox").press("Enter")
        page.wait_for_url("**q=photos*")
        assert page.locator("tbody tr").count() == 1
        go(page, "Photography")
        page.get_by_text("Approved by Second approver").wait_for()
        look(page, "task")
        go(page, "Budgets")
        page.get_by_text("367.80 USDC left").wait_for()
        look(page, "budgets")

    press(phone, "Pause sending")
    phone.get_by_text("You paused sending").wait_for()
    go(desk, "Payments")
    desk.get_by_text("Sending is paused by Second approver").wait_for()
    with desk.expect_download() as download:
        desk.get_by_role("link", name="Download the books").click()
    assert download.value.path().read_text("utf-8").count('"paid"') == 5


def test_a_payout_is_uploaded_corrected_and_submitted(approvers):
    file = {"name": "fair.csv", "mimeType": "text/csv", "buffer": FILE.encode()}
    for page in approvers:
        go(page, "New payout")
        look(page, "upload")
        page.locator("[type=file]").set_input_files(file)
        page.locator("[name=batch]").fill("spring-fair")
        page.get_by_label("Network").select_option("base-sepolia")
        page.locator("[name=token]").fill("USDC")
        press(page, "Show the plan")
        page.get_by_role("checkbox", name="Fee earned").check()
        look(page, "problems")
        press(page, "Show the plan")
        page.get_by_text("2 rows to pay").wait_for()
        look(page, "plan")
    desk, phone = approvers
    press(desk, "Submit for approval")
    desk.get_by_text("0 of 2 rows paid").wait_for()
    for page in approvers:
        go(page, "To do")
    card(desk, "spring-fair").get_by_text("someone else must approve it").wait_for()
    card(phone, "spring-fair").get_by_label("Note").fill("Not yet")
    press(card(phone, "spring-fair"), "Reject all 2")
    go(desk, "spring-fair")
    go(desk, "Review the unpaid rows")
    look(desk, "rejected")
    phone.goto(desk.url)
    look(phone, "rejected")
    press(phone, "Lift my rejection of all 2")
    press(card(phone, "spring-fair"), "Approve and pay all 2")
    phone.get_by_text("You approved 2 payments").wait_for()
