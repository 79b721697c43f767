"""Serve over stdio, or over HTTP with the checks that the MCP SDK leaves off by default."""

import hmac
import logging
import re
import signal
import socket
import sys
from collections.abc import Sequence
from typing import Any

import attrs
import uvicorn
from mcp.server import Server
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from pydantic import AnyHttpUrl
from starlette.applications import Starlette

from keeperhub_core import ConfigurationError

log = logging.getLogger("keeperhub.mcp")

# A client's open event stream would otherwise keep the server from ever shutting down.
_SHUTDOWN_SECONDS = 5
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")


def http_app(
    server: Server[Any], *, token: str, hosts: Sequence[str], origins: Sequence[str] = ()
) -> Starlette:
    """Return an ASGI application that serves an MCP server at ``/mcp``.

    Args:
        server: What ``mcp_server`` returns.
        token: The bearer token that every request must carry, of at least 16 characters.
        hosts: The allowed values of the Host header, such as ``"127.0.0.1:8765"``.
        origins: The allowed values of the Origin header. By default, no web page is allowed.

    Raises:
        ConfigurationError: The token is too short or malformed, or a list is a bare string.
    """
    if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        raise ConfigurationError(
            "The bearer token must be at least 16 letters, digits or characters of ._~+/=-, "
            "with no spaces or quotes."
        )
    if isinstance(hosts, str) or isinstance(origins, str):
        raise ConfigurationError("hosts and origins must be lists of strings")
    return server.streamable_http_app(
        transport_security=TransportSecuritySettings(
            allowed_hosts=list(hosts), allowed_origins=list(origins)
        ),
        # The SDK checks tokens only if it is given both of these. The issuer is never published.
        auth=AuthSettings(issuer_url=AnyHttpUrl("http://localhost"), resource_server_url=None),
        token_verifier=_FixedToken(token),
    )


@attrs.frozen(repr=False)
class _FixedToken:
    expected: str

    async def verify_token(self, token: str) -> AccessToken | None:
        if not hmac.compare_digest(token.encode(), self.expected.encode()):
            return None
        return AccessToken(token=token, client_id="keeperhub-mcp", scopes=[])


async def serve_stdio(server: Server[Any]) -> None:
    if sys.stdin.isatty():
        # The SDK reads standard input in a thread, which would delay a clean exit until Enter.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        log.info("An MCP client should start this command and talk to it. Press Ctrl-C to stop.")
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


async def serve_http(
    server: Server[Any],
    *,
    host: str,
    port: int,
    token: str,
    extra_hosts: Sequence[str],
    origins: Sequence[str],
) -> None:
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        )
    except OSError as error:
        raise ConfigurationError(f"Cannot listen on {host}, port {port}: {error}") from None
    with listener:
        port = listener.getsockname()[1]
        address = f"[{host}]:{port}" if is_ipv6 else f"{host}:{port}"
        hosts = [address, f"localhost:{port}", *extra_hosts]
        app = http_app(server, token=token, hosts=hosts, origins=origins)
        log.info("Listening on http://%s/mcp", address)
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
        await uvicorn.Server(config).serve([listener])
