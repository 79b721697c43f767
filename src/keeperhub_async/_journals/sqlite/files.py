"""Notices what SQLite does not: that the journal's files were cut short, deleted or replaced.

SQLite appends each commit to the ``-wal`` file, and later copies it into the main file, which is
called a checkpoint. Processes coordinate through the ``-shm`` file. The last process to close the
journal deletes the ``-shm`` file, and then the ``-wal`` file.
"""

import os
import stat

from keeperhub_core import JournalError

Files = dict[str, os.stat_result]
"""The files that a connection has open, by path."""

_SMALLEST_PAGE = 512


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def snapshot(path: str) -> Files:
    """Return the journal's files as they are now."""
    real = os.path.realpath(path)  # SQLite keeps its other files beside the target of a link.
    return {name: found for name in (path, f"{real}-wal", f"{real}-shm") if (found := _stat(name))}


def lost(files: Files) -> list[str]:
    """Return the paths that no longer lead to the files of a snapshot."""
    return [
        path
        for path, opened in files.items()
        if not ((found := _stat(path)) and os.path.samestat(found, opened))
    ]


def check_before_opening(path: str) -> None:
    """Raise ``JournalError`` for damage that SQLite would take for a new or a whole journal."""
    path = os.path.realpath(path)
    # The order of these reads matters, since another process may be opening or closing the files.
    shm, wal, main = _stat(f"{path}-shm"), _stat(f"{path}-wal"), _stat(path)
    if main is None:
        return
    if not stat.S_ISREG(main.st_mode):
        raise JournalError(f"The journal {path} is not a file; give a file's path.")
    if main.st_size < _SMALLEST_PAGE and (main.st_size or (wal and wal.st_size)):
        raise JournalError(
            f"The journal {path} is corrupt, or not a journal: it is too short. Check the path, "
            "or restore it from a backup."
        )
    still = _stat(f"{path}-shm")
    if main.st_size and not wal and shm and still and shm.st_ctime_ns == still.st_ctime_ns:
        raise JournalError(
            f"The journal {path} has lost its -wal file, and with it perhaps the latest payments. "
            "Put that file back if you can. Otherwise stop every program that uses the journal, "
            f"delete {path}-shm, and compare the paid tasks with the wallet's history before you "
            "pay anything."
        )
