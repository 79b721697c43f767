"""HTTP requests and replies as the model sees them."""

import json
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import attrs

from ._clock import Clock
from ._faults import Fault, RequestKind
from ._formats import http_date

Fate = Literal["whole", "lost", "cut", "hang", "drip"]
_FATES: dict[Fault | None, Fate] = {
    Fault.REQUEST_LOST: "lost",
    Fault.REPLY_LOST: "lost",
    Fault.REPLY_CUT: "cut",
    Fault.HANG: "hang",
    Fault.DRIP: "drip",
}


@attrs.define(kw_only=True)
class Request:
    """One entry in the model's log of requests."""

    kind: RequestKind
    method: str
    target: str
    headers: Mapping[str, str] = attrs.field(repr=False)
    """The headers, with their names in lower case."""
    body: bytes
    at: float
    """When it arrived, on the model's clock."""
    fault: Fault | None = None
    status: int | None = None
    """The reply's status, even if the reply was lost. It is None while there is no reply."""

    @property
    def idempotency_key(self) -> str | None:
        """The ``Idempotency-Key`` header, or None if it is missing or blank."""
        return self.headers.get("idempotency-key", "").strip() or None


@attrs.define(kw_only=True)
class Delivery:
    """The reply to one request. It is filled in when the model's clock reaches ``ready_at``."""

    ready_at: float = math.inf
    fate: Fate = "whole"
    """What the network does from ``ready_at`` on. Only a ``"whole"`` reply can be read.

    ``"lost"`` and ``"cut"`` close the connection; ``"hang"`` and ``"drip"`` never end.
    """
    ready: bool = False
    status: int = 0
    headers: dict[str, str] = attrs.field(factory=dict)
    """The headers, with their names in lower case."""
    body: bytes = b""


class Response(NamedTuple):
    status: int
    content: object
    """Bytes are an HTML page; anything else is sent as JSON."""
    headers: Mapping[str, str] = {}


def html_page(status: int, title: str) -> Response:
    html = f"<!DOCTYPE html><html><head><title>{title}</title></head><body>{title}</body></html>"
    return Response(status, html.encode())


class Exchange:
    """A request that the service is handling. Only the first reply to it is delivered."""

    def __init__(self, request: Request, clock: Clock) -> None:
        self.request = request
        self.delivery = Delivery(fate=_FATES.get(request.fault, "whole"))
        self.rate_headers: Mapping[str, str] = {}
        self._clock = clock

    def with_rate_headers(self, response: Response) -> Response:
        return response._replace(headers={**self.rate_headers, **response.headers})

    def expect_reply_at(self, when: float) -> None:
        self.delivery.ready_at = min(self.delivery.ready_at, when)

    def drop(self) -> None:
        self.delivery.ready, self.delivery.ready_at = True, self._clock.now

    def reply(self, response: Response) -> None:
        delivery = self.delivery
        if delivery.ready:
            return
        if self.request.fault is Fault.HTML_PAGE:
            response = html_page(200, "Down for maintenance")
        if isinstance(response.content, bytes):
            media, delivery.body = "text/html", response.content
        else:
            media, delivery.body = "application/json", json.dumps(response.content).encode()
        now = self._clock.now
        delivery.ready, delivery.ready_at = True, now
        delivery.status = self.request.status = response.status
        delivery.headers = {
            "date": http_date(int(now)),
            "content-type": media,
            "server": "cloudflare",
            "cf-ray": f"{int(now * 1e6):016x}-SBX",
            **response.headers,
        }
