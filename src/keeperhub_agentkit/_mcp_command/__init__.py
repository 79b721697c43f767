"""The ``keeperhub-mcp`` command. It imports without the extra, so that it can name the extra."""

from .main import main

__all__ = ["main"]
