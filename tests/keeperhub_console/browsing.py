"""A small browser that runs in this process: it reads pages and fills in their forms."""

import asyncio
import json
from html.parser import HTMLParser

import httpx

from keeperhub_async.people import People
from tests.keeperhub_cli import running

URL = "https://pay.example.com"


class Page(HTMLParser):
    def __init__(self, browser, response):
        super().__init__()
        self.browser, self.response, self.status = browser, response, response.status_code
        self.tags, self.links, self.forms, self._words, self._button = set(), [], [], [], None
        self.feed(response.text)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.tags.add(tag)
        self._words.append(" ")
        if tag == "a":
            self.links.append(given["href"])
        elif tag == "form":
            self.forms.append({**given, "fields": {}, "boxes": [], "buttons": {}})
        elif tag == "button":
            self._button = {given["name"]: given["value"]} if "name" in given else {}
        elif given.get("type") == "checkbox" and "checked" not in given:
            self.forms[-1]["boxes"].append(given["value"])
        elif tag == "input" and given.get("type") != "file":
            self.forms[-1]["fields"].setdefault(given["name"], []).append(given.get("value", ""))

    def handle_data(self, data):
        self._words.append(data)
        if self._button is not None:
            self.forms[-1]["buttons"][data], self._button = self._button, None

    def handle_endtag(self, tag):
        self._button = None

    @property
    def buttons(self):
        return [label for form in self.forms for label in form["buttons"]]

    def form(self, button):
        return next(form for form in self.forms if button in form["buttons"])

    def press(self, button, *, file=None, origin=URL, **typed):
        form = self.form(button)
        return self.browser.request(
            "POST",
            form.get("action", self.response.url),
            data=form["fields"] | form["buttons"][button] | typed,
            files={"file": ("payout.csv", file)} if file else _no_file(form),
            headers={"Origin": origin},
        )


def _no_file(form):
    return {"file": ("", b"")} if "enctype" in form else None


class Browser:
    def __init__(self, app, url=URL):
        transport = httpx.ASGITransport(app)
        self.client = httpx.AsyncClient(transport=transport, base_url=url, follow_redirects=True)

    def request(self, method, path, **options):
        return Page(self, asyncio.run(self.client.request(method, path, **options)))

    def open(self, path="/", **query):
        return self.request("GET", path, params=query or None)

    def sign_in(self, journal, name):
        assert self.open(People(journal).invite(name, url=URL).url).press("Sign in").status == 200
        return self


def first_document(process):
    """Reads what a command that goes on running printed with --json."""
    text = ""
    for line in process.stdout:
        text += line
        if line.rstrip().endswith("}") and not line.startswith(" "):
            return json.loads(text)
    raise AssertionError(running.ended(process))
