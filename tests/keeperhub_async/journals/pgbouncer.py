"""A real PgBouncer in transaction mode, in front of the tests' PostgreSQL server."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.keeperhub_async.journals.postgres import PASSWORD, as_ordinary_user

# Round robin hands consecutive transactions to different server connections.
_SETTINGS = """
[databases]
postgres = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
default_pool_size = 6
server_round_robin = 1
server_login_retry = 0
"""


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class PgBouncer:
    """A pooler that runs for the length of a ``with`` block."""

    def __init__(self, postgres):
        self._postgres = postgres

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = self._postgres.url.replace(f":{self._postgres.port}/", f":{self.port}/")
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            folder.chmod(0o755)
            settings = _SETTINGS.format(server_port=self._postgres.port, port=self.port)
            for name, text in {
                "settings": settings,
                "users.txt": f'"keeper" "{PASSWORD}"\n',
            }.items():
                (folder / name).write_text(text)
                (folder / name).chmod(0o644)
            log = stack.enter_context(open(folder / "log", "w"))
            command = [find_pgbouncer(), "settings"]
            process = subprocess.Popen(command, cwd=folder, stderr=log, **as_ordinary_user())
            stack.callback(process.wait)
            stack.callback(process.kill)
            end = time.monotonic() + 60
            while process.poll() is None and time.monotonic() < end:
                with (
                    contextlib.suppress(OSError),
                    socket.create_connection(("127.0.0.1", self.port)),
                ):
                    self._cleanup = stack.pop_all()
                    return self
                time.sleep(0.02)
            raise RuntimeError(f"PgBouncer did not start: {(folder / 'log').read_text()}")

    def __exit__(self, *_):
        self._cleanup.close()

    def new_url(self):
        """Create an empty schema, and return a URL that selects it through the pooler."""
        return f"{self.url}?schema={self._postgres.new_url().rpartition('%3D')[2]}"
