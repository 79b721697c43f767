"""What a page is given about a signed-in request, and the ways in which it can answer."""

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
from keeperhub_async.people import People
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
