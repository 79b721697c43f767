"""Who gets in, and what a request must show before it is believed."""

import time
from pathlib import Path

import pytest

from keeperhub_async import JournalClient
from keeperhub_async.people import People, parse_console_url
from keeperhub_console import _app, create_app
from keeperhub_core import ConfigurationError
from tests.keeperhub_console.browsing import URL, Browser
from tests.support import invoice

DAY = 86_400


@pytest.fixture
def journal():
    with JournalClient() as journal:
        journal.submit(invoice(payee="Print shop"), hold=True, by="Bookkeeping")
        yield journal


@pytest.fixture
def app(journal):
    return create_app(journal, url=URL)


@pytest.fixture
def finance(app, journal):
    return Browser(app).sign_in(journal, "Finance")


def later(monkeypatch, seconds):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + seconds)


def test_a_stranger_sees_no_page_and_can_post_no_form(app):
    stranger = Browser(app)
    for method, path, _ in _app._PAGES:
        page = stranger.request(method, path, params={"id": "invoice-42"})
        assert (page.status, "Print shop" in page.text) == (401, False), path


def test_every_page_opens_with_the_journal_alone(finance):
    for path in ("/", "/payments", "/payments/task?id=invoice-42", "/payouts/new", "/budgets"):
        page = finance.open(path)
        assert (page.status, "No worker running" in page.text) == (200, True), path
    assert "read-only key is enough" in finance.open("/payouts/new").text


def test_opening_a_link_does_not_use_it_up_but_signing_in_does(app, journal):
    link = People(journal).invite("Finance", url=URL).url
    scanner, person = Browser(app), Browser(app)
    assert scanner.request("HEAD", link).status == 200
    scanned = scanner.open(link)
    assert scanner.open().status == 401
    assert "Print shop" in person.open(link).press("Sign in").text
    assert scanned.press("Sign in").status == scanner.open(link).status == 403
    assert "Print shop" in person.open(link).text


def test_a_link_is_no_session_and_the_journal_holds_neither(app, journal, finance):
    link = People(journal).invite("Treasury", url=URL).url.rpartition("/")[2]
    session = finance.client.cookies["__Host-keeperhub_session"]
    assert People(journal).signed_in(link) is People(journal).sign_in(session) is None
    stored = Path(journal.path).read_bytes()
    assert b"Treasury" in stored
    assert link.encode() not in stored
    assert session.encode() not in stored


def test_links_and_sessions_expire(app, journal, finance, monkeypatch):
    link = People(journal).invite("Treasury", url=URL).url
    later(monkeypatch, DAY + 1)
    assert (Browser(app).open(link).status, finance.open().status) == (403, 200)
    session = finance.client.cookies["__Host-keeperhub_session"]
    later(monkeypatch, 30 * DAY)
    assert People(journal).signed_in(session) is None


def test_a_new_link_replaces_the_last_and_names_the_same_person(app, journal):
    first, second = (
        People(journal).invite(name, url=URL) for name in ("Head Office", "headoffice")
    )
    assert second.name == "Head Office"
    assert [Browser(app).open(each.url).status for each in (first, second)] == [403, 200]


def test_revoking_ends_a_persons_sessions_and_link_at_once(app, journal, finance):
    treasury, page = Browser(app).sign_in(journal, "Treasury"), finance.open()
    link = People(journal).invite("Finance", url=URL).url
    assert People(journal).revoke("FINANCE")
    assert page.press("Approve and pay").status == 401
    assert (Browser(app).open(link).status, treasury.open().status) == (403, 200)
    assert journal.approval("invoice-42").approvals == ()


def test_signing_out_ends_the_session_in_the_journal(journal, finance):
    assert finance.open().press("Sign out").status == 401
    assert People(journal).list() == []


@pytest.mark.parametrize(
    "forgery", [{"csrf": ""}, {"csrf": "é"}, {"origin": "https://example.org"}, {"origin": "null"}]
)
def test_a_forged_form_records_nothing(journal, finance, forgery):
    assert finance.open().press("Approve and pay", **forgery).status == 403
    assert journal.approval("invoice-42").approvals == ()
    assert finance.open().press("Approve and pay").status == 200


def test_one_persons_form_token_is_no_use_to_another(app, journal, finance):
    theirs = Browser(app).sign_in(journal, "Treasury").open().form("Sign out")["fields"]["csrf"]
    assert finance.open().press("Approve and pay", csrf=theirs).status == 403


def test_another_site_cannot_sign_a_browser_in(app, journal):
    page = Browser(app).open(People(journal).invite("Finance", url=URL).url)
    assert page.press("Sign in", origin="https://example.org").status == 403


@pytest.mark.parametrize(
    ("url", "host", "status"),
    [
        (URL, "pay.example.com", 401),
        (URL, "example.org", 400),
        (URL, "localhost", 400),
        ("http://127.0.0.1:8400", "localhost:8400", 401),
        ("http://127.0.0.1:8400", "localhost:8401", 400),
        ("http://127.0.0.1:8400", "example.org:8400", 400),
    ],
)
def test_only_the_consoles_own_host_is_served(journal, url, host, status):
    page = Browser(create_app(journal, url=url)).request("GET", "/", headers={"Host": host})
    assert page.status == status


def test_every_reply_has_the_security_headers(app, finance):
    pages = [Browser(app).open(), *map(finance.open, ("/", "/none", "/static/console.css"))]
    assert [page.status for page in pages] == [401, 200, 404, 200]
    for headers in (page.response.headers for page in pages):
        assert headers["content-security-policy"].startswith("default-src 'none'; ")
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["cache-control"] == "no-store"


def test_the_session_cookie_is_guarded(app, journal):
    page = Browser(app).open(People(journal).invite("Finance", url=URL).url).press("Sign in")
    cookie = page.response.history[0].headers["set-cookie"].lower().split("; ")
    assert {"httponly", "secure", "samesite=lax"} <= set(cookie)


def test_a_journal_that_cannot_be_read_lets_nobody_in(journal, finance):
    journal.journal.update_fact(journal.scope, "people", lambda _: "[", timeout=5)
    page = finance.open()
    assert (page.status, "Print shop" in page.text) == (503, False)


def test_a_url_is_written_as_its_origin():
    assert parse_console_url(" HTTPS://Pay.Example.com:443/ ") == URL
    assert parse_console_url("http://[::1]:8400") == "http://[::1]:8400"


@pytest.mark.parametrize(
    "url",
    ["http://pay.example.com", f"{URL}/console", "pay.example.com", "https://a@b", "https://a:x"],
)
def test_an_unfit_url_is_refused(journal, url):
    with pytest.raises(ConfigurationError, match="console's URL"):
        create_app(journal, url=url)
