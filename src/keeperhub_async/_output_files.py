"""Writes output files: privately, in one step, and never over a file of another kind."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import attrs


def is_stream(path: Path) -> bool:
    """Tell whether the path is a pipe or a device, such as /dev/stdout."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or (path.exists() and not path.is_file())


@attrs.frozen
class OutputKind:
    """A kind of file that the SDK writes, which is recognised by the bytes that it starts with."""

    name: str
    starts: tuple[bytes, ...]

    def check(self, path: Path) -> None:
        """Raise ``OSError`` unless an output can be written at ``path`` and destroy nothing."""
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        if is_stream(path):
            return
        if not os.access(Path(os.path.realpath(path)).parent, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, "its folder is missing or read-only")
        with contextlib.suppress(FileNotFoundError), path.open("rb") as earlier:
            start = earlier.read(max(map(len, self.starts)))
            if start and not start.startswith(self.starts):
                raise FileExistsError(
                    errno.EEXIST,
                    f"the file there is not {self.name} as keeperhub wrote it, so it is not "
                    "replaced; give another name, or move that file away",
                )

    @contextlib.contextmanager
    def writing(self, path: Path, temporary: Path | None = None) -> Iterator[TextIO]:
        """Yield a UTF-8 file that takes the place of ``path`` if the block succeeds.

        A reader, or a process that is killed, never meets half of it. A new file is readable only
        by its owner, and a replaced one keeps its mode. A pipe or a device is appended to, because
        /dev/stdout may be a log file.
        """
        self.check(path)
        if is_stream(path):
            with path.open("a", encoding="utf-8", newline="") as stream:
                yield stream
            return
        path = Path(os.path.realpath(path))
        temporary = temporary or path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
        try:
            with open(temporary, "x", encoding="utf-8", newline="", opener=_private) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            self.check(path)  # Another file may have been put there in the meantime.
            if path.exists():
                shutil.copymode(path, temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
