"""The web console, for the people who approve and pay. See docs/guides/console.md.

It holds no rules about money and never sends. It shows the journal, records decisions and submits
work through the public API, and a worker pays.
"""

from ._app import create_app

__all__ = ["create_app"]
