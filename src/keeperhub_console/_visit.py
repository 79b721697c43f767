"""A person's visit: signing in and out, what a page is given, and the ways it can answer."""

import hmac
import logging
from typing import Any
from urllib.parse import quote, unquote

import attrs
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from keeperhub_async import JournalClient, KeeperHub
from keeperhub_async.people import SESSION_LIFETIME, People
from keeperhub_core import ConfigurationError

from ._templates import render

log = logging.getLogger("keeperhub")

_NOTICE_SECONDS = 60
_MAX_NOTICE = 300
"""In characters. Once it is encoded, any such text fits in a cookie's 4,096 bytes."""


@attrs.frozen
class Site:
    """What all requests share."""

    journal: JournalClient
    hub: KeeperHub | None
    people: People
    url: str

    @property
    def is_https(self) -> bool:
        return self.url.startswith("https:")

    def cookie_name(self, name: str) -> str:
        """Browsers let no other host, not even a sibling, set a cookie named ``__Host-``."""
        return f"{'__Host-' * self.is_https}keeperhub_{name}"

    def set_cookie(self, response: Response, name: str, value: str, seconds: float) -> Response:
        """Set a cookie that no script can read. Zero seconds removes it."""
        name, age = self.cookie_name(name), int(seconds)
        response.set_cookie(name, value, age, secure=self.is_https, httponly=True, samesite="lax")
        return response


@attrs.frozen
class Visit:
    """One request by a person who is signed in."""

    site: Site
    request: Request
    form: FormData
    person: str
    session: str = attrs.field(repr=False)

    @property
    def journal(self) -> JournalClient:
        return self.site.journal

    @property
    def hub(self) -> KeeperHub:
        if self.site.hub is None:
            raise ConfigurationError(
                "This needs a KeeperHub key. Ask whoever runs the console to set "
                "KEEPERHUB_API_KEY. A read-only key is enough."
            )
        return self.site.hub

    @property
    def csrf(self) -> str:
        """The token that each form must carry. Only a holder of the session can compute it."""
        return hmac.new(self.session.encode(), b"form", "sha256").hexdigest()

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def field(self, name: str) -> str:
        return next(iter(self.fields(name)), "")

    def fields(self, name: str) -> list[str]:
        return [value.strip() for value in self.form.getlist(name) if isinstance(value, str)]

    def render(self, template: str, *, status: int = 200, **values: Any) -> Response:
        """Answer with a page, and show on it any notice that a redirect left."""
        notice = unquote(self.request.cookies.get(self.site.cookie_name("notice"), ""))
        response = render(
            template,
            status,
            visit=self,
            notice=notice,
            worker=self.journal.worker_status(),
            pause=self.journal.paused(),
            **values,
        )
        return self.site.set_cookie(response, "notice", "", 0) if notice else response

    def redirect(self, path: str, notice: str) -> Response:
        """Answer a form with another page, so that reloading does not post it again."""
        text = quote(notice[:_MAX_NOTICE])
        return self.site.set_cookie(RedirectResponse(path, 303), "notice", text, _NOTICE_SECONDS)


def error_page(request: Request, error: Exception) -> Response:
    """Answer without the journal, and with nothing from it, since a stranger may be asking."""
    if isinstance(error, HTTPException):
        return render("message.html", error.status_code, title=error.detail)
    log.error("The console cannot use the journal: %s", error)
    message = "Try again in a moment. If it goes on, the console's log has the cause."
    return render("message.html", 503, title="The journal cannot be used", message=message)


def sign_in(request: Request) -> Response:
    """Opening a link only shows a button, so a mail scanner that follows it does not use it up."""
    site: Site = request.app.state.site
    link = request.path_params["link"]
    if request.method != "POST":
        if name := site.people.invited(link):
            return render("sign_in.html", name=name)
    elif session := site.people.sign_in(link):
        seconds = SESSION_LIFETIME.total_seconds()
        return site.set_cookie(RedirectResponse("/", 303), "session", session, seconds)
    if site.people.signed_in(request.cookies.get(site.cookie_name("session"), "")):
        return RedirectResponse("/", 303)  # People keep their link, and come back by it.
    message = "It has been used, or it has expired. Ask whoever runs the console for a new one."
    return render("message.html", 403, title="This link no longer works", message=message)


def signed_out() -> Response:
    message = "Open your sign-in link. If you have none, ask whoever runs the console for one."
    return render("message.html", 401, title="You are not signed in", message=message, home=False)


def sign_out(visit: Visit) -> Response:
    visit.site.people.sign_out(visit.session)
    return visit.site.set_cookie(RedirectResponse("/", 303), "session", "", 0)
