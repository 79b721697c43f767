"""What the tests of both clients share."""

import contextlib
import functools
import inspect
from datetime import datetime
from urllib.parse import parse_qs, urlsplit

import anyio.from_thread

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import Policy, Transfer

PAYEE = "0x" + "c4" * 20
OTHER = "0x" + "d5" * 20
QUICK = Policy(deadline=20, request_timeout=5, backoff=0.005, max_backoff=0.02)


def invoice(task_id="invoice-42", **changes):
    fields = {"chain": "base-sepolia", "recipient": PAYEE, "amount": "1.5", "token": "USDC"}
    return Transfer(task_id=task_id, **fields | changes)


def kinds(service, start=0):
    """Returns the kind of each request, without the look-ups that a client's calls share."""
    shared = looks(service)
    return [r.kind for r in service.requests[start:] if r.kind != "other" and r not in shared]


def looks(service):
    """Returns the requests that keep up with the list of runs. Only they ask about next year."""
    ends = (
        (request, parse_qs(urlsplit(request.target).query)["customEnd"][0])
        for request in service.requests
        if request.kind == "runs" and "customEnd" in request.target
    )
    half_a_year = 180 * 86_400
    return [r for r, end in ends if datetime.fromisoformat(end).timestamp() > r.at + half_a_year]


def sends(service):
    return [request for request in service.requests if request.kind == "send"]


class Killed(BaseException):
    """Ends a call where it stands, as ``kill -9`` would."""


class Blocking:
    """The async client behind the sync one's interface, so that one test serves both."""

    def __init__(self, hub, portal):
        self.hub, self.portal = hub, portal

    def _wait(self, function, /, *args, **kwargs):
        async def call():
            try:
                return await function(*args, **kwargs), None
            except (Killed, StopAsyncIteration) as error:
                return None, error

        result, error = self.portal.call(call)
        if error:
            raise error
        return result

    def __getattr__(self, name):
        method = getattr(self.hub, name)
        assert inspect.iscoroutinefunction(method)
        return functools.partial(self._wait, method)

    def transfer_many(self, *args, **kwargs):
        outcomes = self.hub.transfer_many(*args, **kwargs)
        try:
            with contextlib.suppress(StopAsyncIteration):
                while True:
                    yield self._wait(outcomes.__anext__)
        finally:
            self._wait(outcomes.aclose)


@contextlib.contextmanager
def client(flavour, **settings):
    if flavour == "sync":
        with KeeperHub(**settings) as hub:
            yield hub
    else:
        with (
            anyio.from_thread.start_blocking_portal(flavour) as portal,
            portal.wrap_async_context_manager(AsyncKeeperHub(**settings)) as hub,
        ):
            yield Blocking(hub, portal)


def at(kind, action, occurrence=1):
    """A hook that acts once, at a step of this kind."""
    seen = []

    def hook(step):
        if step.kind == kind:
            seen.append(step)
            if len(seen) == occurrence:
                action()

    return hook


def die():
    raise Killed
