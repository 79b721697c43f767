"""Serve tools over the Model Context Protocol. The ``keeperhub-mcp`` command is built on this."""

from .._errors import needs_extra

with needs_extra(__name__, "mcp"):
    from ._server import mcp_server
    from ._serving import http_app

__all__ = ["http_app", "mcp_server"]
