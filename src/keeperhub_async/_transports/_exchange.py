"""One HTTP/1.1 exchange as bytes out and bytes in, and the checks that every transport shares."""

import base64
import functools
import ipaddress
import zlib
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlsplit

import attrs
import h11

from keeperhub_core.machine import Reply

MAX_REPLY_BYTES = 4 * 1024 * 1024

_DEFAULT_PORTS = {"http": 80, "https": 443}
_INTERIM = b"HTTP/1.1 1"
_LEGAL_IN_TARGET = "!$%&'()*+,/:;=?@[]"


class ExchangeError(Exception):
    """Ends an exchange. Its text is ours, so it holds no URL, header or key."""

    def __init__(self, cause: str, *, permanent: bool = False) -> None:
        super().__init__(cause)
        self.permanent = permanent


@attrs.frozen(kw_only=True)
class HttpRequest:
    """A request to send. The URL and the headers hold secrets, so the repr leaves them out."""

    method: str
    url: str = attrs.field(repr=False)
    headers: tuple[tuple[str, str], ...] = attrs.field(repr=False)
    body: bytes = attrs.field(default=b"", repr=False)


class Origin(NamedTuple):
    """Where a connection goes."""

    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"


def is_loopback(host: str) -> bool:
    """Whether ``host`` is this machine for certain. A resolver may send ``x.localhost`` away."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@functools.lru_cache(maxsize=64)
def _locate(scheme: str, host_and_port: str) -> tuple[Origin, bool]:
    """The origin, and whether what is sent there is hidden from the network."""
    parts = urlsplit(f"//{host_and_port}")
    if scheme not in _DEFAULT_PORTS or not parts.hostname:
        raise ValueError
    # The codec also refuses empty and oversized labels, as the resolver would.
    host = parts.hostname.encode("idna").decode("ascii")
    port = _DEFAULT_PORTS[scheme] if parts.port is None else parts.port
    return Origin(scheme, host, port), scheme == "https" or is_loopback(host)


@functools.lru_cache(maxsize=8)
def _opening(method: str) -> h11.Request:
    """All that the parser must know of a request to read its reply."""
    return h11.Request(method=method, target="/", headers=[("Host", "host")])


@functools.lru_cache(maxsize=64)
def _header_line(header: tuple[str, str]) -> bytes:
    """Checked by h11 once, and not with each request, which would add a twentieth to its CPU."""
    request = h11.Request(method="GET", target="/", headers=[header], http_version="1.0")
    return b"%s: %s\r\n" % request.headers.raw_items()[0]


class Exchange:
    """A request checked for the wire, and the reading of its reply. Not for HEAD or CONNECT."""

    def __init__(self, request: HttpRequest) -> None:
        try:
            url = urlsplit(request.url)
            userinfo, _, host_and_port = url.netloc.rpartition("@")
            self.origin, private = _locate(url.scheme, host_and_port)
            target = (url.path or "/") + (f"?{url.query}" if url.query else "")
            self.target = quote(target, safe=_LEGAL_IN_TARGET)
        except ValueError:
            raise ExchangeError("the URL is not valid HTTP or HTTPS", permanent=True) from None

        self.method, self.body = request.method, request.body
        self.headers = [
            ("Host", self.origin.authority),
            *request.headers,
            ("Accept-Encoding", "identity"),
        ]
        if self.body or self.method in ("POST", "PUT", "PATCH"):
            self.headers.append(("Content-Length", str(len(self.body))))
        authorized = any(name.lower() == "authorization" for name, _ in request.headers)
        if userinfo and not authorized:
            credentials = unquote_to_bytes(userinfo if ":" in userinfo else f"{userinfo}:")
            self.headers.append(
                ("Authorization", f"Basic {base64.b64encode(credentials).decode()}")
            )
        if (authorized or userinfo) and not private:
            raise ExchangeError(
                "credentials are not sent over plain HTTP beyond this machine", permanent=True
            )

        try:
            self._opening, lines = _opening(self.method), map(_header_line, self.headers)
            head = b"".join([f"{self.method} {self.target} HTTP/1.1\r\n".encode(), *lines])
        except (h11.LocalProtocolError, ValueError):
            # h11's own message quotes the header, which may be the key.
            raise ExchangeError("a header is not valid in HTTP", permanent=True) from None
        self.outgoing = b"\r\n".join([head, self.body])
        # A parser for each exchange leaves a pooled connection with no state but its socket.
        self._parser = h11.Connection(h11.CLIENT)
        self._start = b""
        self._head: h11.Response | None = None
        self._body = bytearray()
        self.reusable = False
        """Whether the connection can carry another exchange."""

    def receive(self, data: bytes) -> Reply | None:
        """Take bytes from the peer, or ``b""`` for its close. Gives the reply once it is whole."""
        # h11 reads a final reply unprompted, which saves CPU, but a 1xx one only after a request.
        if missing := len(_INTERIM) - len(self._start):
            self._start += data[:missing]
            if self._start[8:] == _INTERIM[8:]:
                self._parser.send(self._opening)
        self._parser.receive_data(data)
        try:
            while (event := self._parser.next_event()) is not h11.NEED_DATA:
                if type(event) is h11.Response:
                    self._head = event
                elif type(event) is h11.Data:
                    self._body += event.data
                    check_size(self._body)
                elif type(event) is h11.EndOfMessage and self._head is not None:
                    # Bytes beyond the reply would be read as the answer to the next request.
                    spare, closed = self._parser.trailing_data
                    self.reusable = self._parser.their_state is h11.DONE and not (spare or closed)
                    headers = self._head.headers.raw_items()
                    return make_reply(self._head.status_code, headers, bytes(self._body))
                elif type(event) is not h11.InformationalResponse:
                    break
            else:
                return None
        except h11.RemoteProtocolError:
            pass
        raise ExchangeError(
            "the reply is not valid HTTP" if data else "the connection closed before a whole reply"
        )


def check_size(body: bytes | bytearray) -> None:
    if len(body) > MAX_REPLY_BYTES:
        raise ExchangeError(f"the reply is larger than {MAX_REPLY_BYTES >> 20} MiB")


def make_reply(
    status: int, headers: Iterable[tuple[bytes, bytes]], body: bytes, *, decoded: bool = False
) -> Reply:
    """Join repeated headers, and undo a compression that the server applied unasked."""
    joined: dict[str, str] = {}
    for raw_name, raw_value in headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        joined[name] = f"{joined[name]}, {value}" if name in joined else value
    if body and not decoded and joined.get("content-encoding", "").lower() in ("gzip", "deflate"):
        body = _inflate(body)
    check_size(body)
    return Reply(status=status, headers=joined, body=body)


def _inflate(packed: bytes) -> bytes:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with either a gzip or a zlib header
    try:
        body = inflater.decompress(packed, MAX_REPLY_BYTES + 1)
    except zlib.error:
        body = b""
    check_size(body)
    if not inflater.eof:
        raise ExchangeError("the reply's compression is broken")
    return body
