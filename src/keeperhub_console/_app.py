"""The routes, and the checks that every request passes before it reaches a page.

In order:

1. Its ``Host`` is the console's own, which defeats DNS rebinding.
2. If it is a form, its ``Origin`` is the console's own.
3. It has a session, unless it is for signing in or for the stylesheet.
4. If it is a form, it is within the size limit and carries the session's form token.

A stranger's body is never read, since the third check comes before the fourth.
"""

import hmac
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from urllib.parse import urlsplit

import attrs
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.formparsers import FormParser, MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keeperhub_async import JournalClient, KeeperHub
from keeperhub_async.people import People, is_loopback, parse_console_url
from keeperhub_core import JournalError, KeeperHubError
from keeperhub_core.payouts._shared import MAX_BYTES

from . import _payments, _payouts, _todo
from ._visit import Site, Visit, error_page, sign_in, sign_out, signed_out

Page = Callable[[Visit], Response]

_MAX_BODY = MAX_BYTES * 3 // 2
"""A payout's plan carries its file back in base64, which is a third larger."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With "no-referrer", browsers would also hide the Origin of our own forms.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_PAGES: tuple[tuple[str, str, Page], ...] = (
    ("GET", "/", _todo.show),
    ("POST", "/decide", _todo.decide),
    ("POST", "/accept", _todo.accept),
    ("GET", "/payments", _payments.search),
    ("GET", "/payments/task", _payments.show),
    ("POST", "/payments/settle", _payments.settle),
    ("GET", "/payments/books.csv", _payments.download),
    ("GET", "/payouts/new", _payouts.new),
    ("POST", "/payouts/plan", _payouts.plan),
    ("POST", "/payouts/submit", _payouts.submit),
    ("GET", "/payouts/progress", _payouts.progress),
    ("GET", "/budgets", _payments.budgets),
    ("POST", "/pause", _payments.pause),
    ("POST", "/unpause", _payments.unpause),
    ("POST", "/sign-out", sign_out),
)


def create_app(client: JournalClient | KeeperHub, *, url: str) -> ASGIApp:
    """Return the console as an ASGI application.

    Args:
        client: The journal to show. Planning a payout and settling an unknown need a
            ``KeeperHub``, whose key may be read-only. The caller closes it.
        url: Where people's browsers reach the console.

    Raises:
        ConfigurationError: ``url`` has a path, or is neither HTTPS nor on this machine.
    """
    hub, journal = (client, client.journal) if isinstance(client, KeeperHub) else (None, client)
    site = Site(journal, hub, People(journal), parse_console_url(url))
    routes = [
        *(_signed_in_route(site, *each) for each in _PAGES),
        Route("/sign-in/{link}", sign_in, methods=["GET", "POST"]),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    errors = {HTTPException: error_page, JournalError: error_page}
    app = Starlette(routes=routes, exception_handlers=errors)
    app.state.site = site
    return _OwnOriginOnly(app, site.url)


@attrs.frozen
class _OwnOriginOnly:
    """Refuses other hosts and other sites' forms, and adds the security headers to every reply."""

    app: ASGIApp
    url: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, own = Headers(scope=scope), urlsplit(self.url)
        hosts, host = {own.netloc}, headers.get("host", "").lower()
        if is_loopback(own.hostname or ""):
            port = f":{own.port}" if own.port else ""
            hosts |= {name + port for name in ("localhost", "127.0.0.1", "[::1]")}
        if host not in hosts:
            return PlainTextResponse("This is not the console's address. Check its --url.", 400)
        origin = f"{own.scheme}://{host}"
        # Browsers name the origin of every form. Other clients have nobody's cookie to misuse.
        if scope["method"] not in ("GET", "HEAD") and headers.get("origin", origin) != origin:
            return PlainTextResponse("This form came from another site, so it was ignored.", 403)
        return None


def _signed_in_route(site: Site, method: str, path: str, page: Page) -> Route:
    def show(visit: Visit) -> Response:
        try:
            return page(visit)
        except JournalError:
            raise
        except KeeperHubError as error:
            return visit.render("refused.html", status=400, message=str(error))
        except HTTPException as error:  # A signed-in person keeps the menu and its status.
            return visit.render("refused.html", status=error.status_code, message=error.detail)

    async def endpoint(request: Request) -> Response:
        session = request.cookies.get(site.cookie_name("session"), "")
        person = await run_in_threadpool(site.people.signed_in, session) if session else None
        if person is None:
            return signed_out()
        form = await _read_form(request) if method == "POST" else FormData()
        visit = Visit(site, request, form, person, session)
        try:
            is_genuine = hmac.compare_digest(visit.field("csrf").encode(), visit.csrf.encode())
            if method == "POST" and not is_genuine:
                raise HTTPException(403, "This form is out of date. Reload its page and try again.")
            return await run_in_threadpool(show, visit)
        finally:
            await form.close()

    return Route(path, endpoint, methods=[method])


async def _read_form(request: Request) -> FormData:
    async def body() -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > _MAX_BODY:
                raise HTTPException(413, f"The file is over {MAX_BYTES >> 20} MiB. Split it.")
            yield chunk

    try:
        if request.headers.get("content-type", "").startswith("multipart/form-data"):
            parser = MultiPartParser(request.headers, body(), max_files=1, max_part_size=_MAX_BODY)
            return await parser.parse()
        return await FormParser(request.headers, body()).parse()
    except MultiPartException as error:
        raise HTTPException(400, f"The form cannot be read: {error.message}") from None
