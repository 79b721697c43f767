"""The ``keeperhub`` command.

Scripts may pay again after exit code 1, so a command that can pay returns 1 only when it is
certain that no money moved. An interruption or a crash returns 3, which means "unknown".

The commands use only the public API of ``keeperhub_async`` and ``keeperhub_core``.
"""

from ._main import main

__all__ = ["main"]
