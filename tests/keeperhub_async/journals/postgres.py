"""A real PostgreSQL server on loopback, in a temporary folder."""

import contextlib
import glob
import importlib.util
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PASSWORD = "correct-horse-battery"

# Defaults under which a careless journal loses commits, decides on stale reads or rounds times.
_SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
lc_messages = 'C'
shared_buffers = 16MB
synchronous_commit = off
wal_writer_delay = 10s
default_transaction_isolation = 'repeatable read'
extra_float_digits = 0
"""


def find_programs():
    """Return the folder of PostgreSQL's programs, or None if they or psycopg are missing."""
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))[::-1]]
    folders = (Path(initdb).resolve().parent for initdb in found if initdb)
    if os.name != "posix" or not importlib.util.find_spec("psycopg"):
        return None
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


def as_ordinary_user():
    """Return arguments for ``subprocess``, since PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    import pwd

    try:
        user = pwd.getpwnam("postgres")
    except KeyError:
        user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


class Postgres:
    """A server that runs for the length of a ``with`` block.

    Without ``fsync`` it is quicker, and still keeps through ``crash`` exactly what it committed.
    """

    def __init__(self, *, fsync=False):
        self._fsync = fsync

    def __enter__(self):
        self._programs, self._user = find_programs(), as_ordinary_user()
        self._folder = Path(tempfile.mkdtemp(prefix="keeperhub-postgres-"))
        self._data = self._folder / "data"
        self._process = None
        self._schemas = itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://keeper:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def _create(self):
        (self._folder / "password").write_text(PASSWORD)
        for path in (self._folder, self._folder / "password") if self._user else ():
            os.chown(path, self._user["user"], self._user["group"])
        command = [self._programs / "initdb", "-D", self._data, "-U", "keeper", "--no-sync"]
        command += ["--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        # Where the server can, it sorts text as a dictionary does, which the journal must not.
        for locale in (["--locale-provider=icu", "--icu-locale=en"], []):
            done = subprocess.run(
                command + locale, cwd=self._folder, capture_output=True, text=True, **self._user
            )
            if done.returncode == 0:
                break
        else:
            raise RuntimeError(f"initdb failed: {done.stderr}")
        with open(self._data / "postgresql.conf", "a") as settings:
            settings.write(f"{_SETTINGS}port = {self.port}\n")

    def start(self):
        import psycopg

        log = self._folder / "log"
        command = [self._programs / "postgres", "-D", self._data, "-c", f"fsync={self._fsync}"]
        with open(log, "a") as output:
            self._process = subprocess.Popen(
                command, cwd=self._folder, stdout=output, stderr=output, **self._user
            )
        end = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < end:
            with contextlib.suppress(psycopg.OperationalError):
                return self.connect().close()
            time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start: {log.read_text()[-2000:]}")

    def crash(self):
        """Stop at once, losing whatever the server holds only in memory."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    @contextlib.contextmanager
    def as_standby(self):
        self.crash()
        (self._data / "standby.signal").touch(0o644)
        self.start()
        try:
            yield
        finally:
            self.crash()
            (self._data / "standby.signal").unlink()
            self.start()

    def connect(self, url=None):
        import psycopg

        return psycopg.connect(url or self.url, autocommit=True)

    def run(self, sql, url=None):
        """Run statements, and return their rows if there are any."""
        with self.connect(url) as connection:
            connection.execute("SET synchronous_commit = on")
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def new_url(self):
        """Create an empty schema, and return a URL that selects it."""
        schema = f"journal_{next(self._schemas)}"
        self.run(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"
