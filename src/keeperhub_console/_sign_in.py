"""Signing in and out."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from keeperhub_async.people import SESSION_LIFETIME

from ._templates import render
from ._visit import Site, Visit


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
