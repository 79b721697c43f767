"""A request, the answer to it, and what the network makes of that answer."""

import json
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import attrs

from ._clock import Clock
from ._faults import Fault, Kind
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
    """One entry in the log of requests."""

    kind: Kind
    method: str
    target: str
    headers: Mapping[str, str] = attrs.field(repr=False)
    """Names in lower case."""
    body: bytes
    at: float
    """When it arrived, on the model's clock."""
    fault: Fault | None = None
    status: int | None = None
    """What was answered, whether or not it got through; None until then, or if never seen."""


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
    """Names in lower case."""
    body: bytes = b""


class Answer(NamedTuple):
    status: int
    content: object
    """Bytes are an HTML page; anything else is sent as JSON."""
    headers: Mapping[str, str] = {}


def page(status: int, title: str) -> Answer:
    html = f"<!DOCTYPE html><html><head><title>{title}</title></head><body>{title}</body></html>"
    return Answer(status, html.encode())


class Exchange:
    """A request on its way through the service. The first answer is the one that counts."""

    def __init__(self, request: Request, clock: Clock) -> None:
        self.request = request
        self.delivery = Delivery(fate=_FATES.get(request.fault, "whole"))
        self.rate_headers: Mapping[str, str] = {}
        self._clock = clock

    def promise(self, when: float) -> None:
        self.delivery.ready_at = min(self.delivery.ready_at, when)

    def lose(self) -> None:
        self.delivery.ready, self.delivery.ready_at = True, self._clock.now

    def answer(self, answer: Answer) -> None:
        delivery = self.delivery
        if delivery.ready:
            return
        if self.request.fault is Fault.HTML_PAGE:
            answer = page(200, "Down for maintenance")
        if isinstance(answer.content, bytes):
            media, delivery.body = "text/html", answer.content
        else:
            media, delivery.body = "application/json", json.dumps(answer.content).encode()
        now = self._clock.now
        delivery.ready, delivery.ready_at = True, now
        delivery.status = self.request.status = answer.status
        delivery.headers = {
            "date": http_date(int(now)),
            "content-type": media,
            "server": "cloudflare",
            "cf-ray": f"{int(now * 1e6):016x}-SBX",
            **answer.headers,
        }
