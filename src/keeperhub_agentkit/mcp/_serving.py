"""Run an MCP server over stdio or HTTP until it is stopped."""

import logging
import signal
import socket
import sys
from collections.abc import Sequence
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server

from keeperhub_core import ConfigurationError

from ._http import http_app

log = logging.getLogger("keeperhub.mcp")

# A client's open event stream would otherwise keep the server from ever shutting down.
_SHUTDOWN_SECONDS = 5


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
