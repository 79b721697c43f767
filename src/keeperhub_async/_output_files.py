"""Writes output files so that a reader, or a process that is killed, never meets half of one."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO


def is_stream(path: Path) -> bool:
    """Tell whether the path is a pipe or a device, such as /dev/stdout."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or (path.exists() and not path.is_file())


@contextlib.contextmanager
def replacing(path: Path, temporary: Path) -> Iterator[TextIO]:
    """Yield a new UTF-8 file at ``temporary``, and rename it to ``path`` if the block succeeds."""
    try:
        with temporary.open("x", encoding="utf-8", newline="") as stream:
            if path.exists():
                shutil.copymode(path, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
