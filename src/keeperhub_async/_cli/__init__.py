"""The ``keeperhub`` command.

One rule shapes it: scripts pay again on "failed", so exit code 1 is only ever a verdict. Whatever
cuts a command short ends as "unknown".
"""

from ._main import main

__all__ = ["main"]
