"""One HTTP/1.1 exchange, as every transport sees it: its bytes, checks, deadline and failures."""

import base64
import ipaddress
import os
import socket
import ssl
import time
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote_to_bytes, urlsplit

import attrs
import h11

from keeperhub_core.machine import NoReply, Reply

MAX_REPLY_BYTES = 4 * 1024 * 1024

DEFAULT_PORTS = {"http": 80, "https": 443}
_LEGAL_IN_TARGET = "!$%&'()*+,/:;=?@[]"


class ExchangeError(Exception):
    """The exchange failed. We write the message ourselves, so it holds no URL, header or key."""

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
    """The server that a connection is made to."""

    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def server_name(self) -> str:
        """The name that the TLS certificate must match."""
        return self.host.rstrip(".")


def is_loopback(host: str) -> bool:
    """Tell whether ``host`` is certainly this machine. A name like ``x.localhost`` may not be."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _parse_origin(url: SplitResult) -> Origin:
    if url.scheme not in DEFAULT_PORTS or not url.hostname:
        raise ValueError
    # The codec also refuses empty and oversized labels, as the resolver would.
    host = url.hostname.encode("idna").decode("ascii")
    return Origin(url.scheme, host, DEFAULT_PORTS[url.scheme] if url.port is None else url.port)


class Exchange:
    """Turns a request into bytes, and bytes into its reply. It does no I/O."""

    def __init__(self, request: HttpRequest) -> None:
        try:
            url = urlsplit(request.url)
            self.origin = _parse_origin(url)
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
        userinfo = url.netloc.rpartition("@")[0]
        authorized = any(name.lower() == "authorization" for name, _ in request.headers)
        if userinfo and not authorized:
            credentials = unquote_to_bytes(userinfo if ":" in userinfo else f"{userinfo}:")
            self.headers.append(
                ("Authorization", f"Basic {base64.b64encode(credentials).decode()}")
            )
        if (authorized or userinfo) and url.scheme == "http" and not is_loopback(self.origin.host):
            raise ExchangeError(
                "credentials are not sent over plain HTTP beyond this machine", permanent=True
            )

        # Each exchange has its own parser, so a pooled connection has no state but its socket.
        self._parser = h11.Connection(h11.CLIENT)
        try:
            head = h11.Request(method=self.method, target=self.target, headers=self.headers)
        except (h11.LocalProtocolError, ValueError):
            # h11's own message quotes the header, which may be the API key.
            raise ExchangeError("a header is not valid in HTTP", permanent=True) from None
        events = head, h11.Data(self.body), h11.EndOfMessage()
        self.outgoing = b"".join(self._parser.send(event) or b"" for event in events)
        self._head: h11.Response | None = None
        self._body = bytearray()
        self.reusable = False
        """Whether the connection can be used for another exchange."""

    def receive(self, data: bytes) -> Reply | None:
        """Take the next bytes, or ``b""`` if the server closed. Return the reply once complete."""
        self._parser.receive_data(data)
        try:
            while (event := self._parser.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Response):
                    self._head = event
                elif isinstance(event, h11.Data):
                    self._body += event.data
                    check_size(self._body)
                elif isinstance(event, h11.EndOfMessage) and self._head is not None:
                    # Bytes beyond the reply would be read as the answer to the next request.
                    spare, closed = self._parser.trailing_data
                    self.reusable = self._parser.their_state is h11.DONE and not (spare or closed)
                    headers = self._head.headers.raw_items()
                    return make_reply(self._head.status_code, headers, bytes(self._body))
                elif not isinstance(event, h11.InformationalResponse):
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
    """Join repeated headers, and decompress the body even though we did not ask for compression."""
    joined: dict[str, str] = {}
    for raw_name, raw_value in headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        joined[name] = f"{joined[name]}, {value}" if name in joined else value
    if body and not decoded and joined.get("content-encoding", "").lower() in ("gzip", "deflate"):
        body = _inflate(body)
    check_size(body)
    return Reply(status=status, headers=joined, body=body)


def _inflate(packed: bytes) -> bytes:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Accept a gzip or a zlib header.
    try:
        body = inflater.decompress(packed, MAX_REPLY_BYTES + 1)
    except zlib.error:
        body = b""
    check_size(body)
    if not inflater.eof:
        raise ExchangeError("the reply's compression is broken")
    return body


_WRONG_HOST_CODES = (62, 64)  # OpenSSL's messages for these codes quote the host.


def no_reply(error: BaseException, *, sent: bool) -> NoReply:
    """Describe ``error`` by the first known failure in its chain of causes.

    The error's own text is left out, because it may quote a URL or a key.
    """
    link: BaseException | None = error
    for _ in range(10):  # A chain of causes can contain a cycle.
        if link is None:
            break
        if isinstance(link, ExchangeError):
            return NoReply(sent=sent, cause=str(link), permanent=link.permanent)
        if isinstance(link, ssl.SSLCertVerificationError):
            return NoReply(sent=sent, cause=_certificate_problem(link), permanent=True)
        if cause := _network_problem(link):
            return NoReply(sent=sent, cause=cause)
        if isinstance(link, BaseExceptionGroup):
            link = link.exceptions[0]
        else:
            link = link.__cause__ or link.__context__
    return NoReply(sent=sent, cause=f"the exchange failed ({type(error).__name__})")


def _certificate_problem(error: ssl.SSLCertVerificationError) -> str:
    if getattr(error, "verify_code", None) in _WRONG_HOST_CODES:
        return "the TLS certificate is for another host"
    return f"the TLS certificate does not verify: {getattr(error, 'verify_message', 'untrusted')}"


def _network_problem(error: BaseException) -> str | None:
    if isinstance(error, TimeoutError):
        return TIMED_OUT
    if isinstance(error, socket.gaierror):
        return "the host name could not be resolved"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({getattr(error, 'reason', None) or type(error).__name__})"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return None


TIMED_OUT = "timed out"

# The operating system's waits overflow on a huge or infinite time-out.
_LONGEST_TIMEOUT = 7 * 24 * 3600.0


class Stopwatch:
    """Measures with both clocks, because the monotonic clock stops while a laptop sleeps."""

    def __init__(self) -> None:
        self._wall = time.time()
        self._monotonic = time.monotonic()

    def elapsed(self) -> float:
        return max(time.time() - self._wall, time.monotonic() - self._monotonic)


class Deadline:
    """When an exchange must end, and whether its first byte may still be written."""

    def __init__(
        self, timeout: float, write_within: float | None, is_withdrawn: Callable[[], bool]
    ) -> None:
        self._end = time.monotonic() + min(timeout, _LONGEST_TIMEOUT)
        self._write_within = write_within
        self._is_withdrawn = is_withdrawn
        self._age = Stopwatch()

    def time_left(self) -> float:
        """Return the seconds that remain, or raise ``ExchangeError`` if none do."""
        left = self._end - time.monotonic()
        if left <= 0:
            raise ExchangeError(TIMED_OUT)
        return left

    def check_write(self) -> None:
        """Raise if it is too late to write. A resend that outlived its key would pay again."""
        self.time_left()
        if self._write_within is not None and self._age.elapsed() > self._write_within:
            raise ExchangeError("it became too late to send")
        if self._is_withdrawn():
            raise ExchangeError("the call was stopped before the request was written")
