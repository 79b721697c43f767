"""Scripted servers on loopback. They do not use h11, so they share no bug with the client."""

import contextlib
import select
import socket
import threading
import time
from typing import NamedTuple

PATIENCE = 20  # Only a failing test waits this long.


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def response(body=b"ok", status=200, headers=b""):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n%b\r\n%b" % (status, len(body), headers, body)


class Seen(NamedTuple):
    line: str
    headers: dict
    body: bytes


class Server:
    """Runs ``script(server, sock)`` for each connection, then closes it."""

    def __init__(self, script, tls=None):
        self._script, self._tls = script, tls
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.requests, self.connections, self.finished = [], [], []
        self.stopping = threading.Event()
        self._threads = [threading.Thread(target=self._accept, daemon=True)]
        self._threads[0].start()

    def _accept(self):
        with self._listener:
            while True:
                sock, _ = self._listener.accept()
                if self.stopping.is_set():
                    return sock.close()
                self._threads.append(threading.Thread(target=self._serve, args=[sock], daemon=True))
                self._threads[-1].start()

    def _serve(self, sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            sock = self._tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        self.connections.append(sock)
        with sock, contextlib.suppress(OSError, EOFError):
            if self._tls:
                sock.do_handshake()
            self._script(self, sock)
        self.finished.append(sock)

    def read(self, sock):
        data = bytearray()

        def more():
            if not (chunk := sock.recv(65536)):
                raise EOFError
            data.extend(chunk)

        while (end := data.find(b"\r\n\r\n")) < 0:
            more()
        line, *fields = data[:end].decode().split("\r\n")
        headers = {name.lower(): value for name, value in (f.split(": ", 1) for f in fields)}
        assert len(headers) == len(fields), "a header came twice"
        while len(data) < end + 4 + int(headers.get("content-length", 0)):
            more()
        self.requests.append(seen := Seen(line, headers, bytes(data[end + 4 :])))
        return seen

    def stop(self):
        with socket.socket() as waker:
            self.stopping.set()
            waker.connect_ex(("127.0.0.1", self.port))
            self._threads[0].join(PATIENCE)
        for sock in self.connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)


@contextlib.contextmanager
def stalled_listener(host, port):
    """Listen with a full queue, so that a connection attempt gets no answer."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server((host, port), backlog=0))
        for _ in range(4):
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(listener.getsockname())
        yield listener.getsockname()[1]


def always(raw):
    def script(server, sock):
        while True:
            server.read(sock)
            sock.sendall(raw)

    return script


def once(raw):
    def script(server, sock):
        server.read(sock)
        sock.sendall(raw)

    return script


def echo(server, sock):
    while True:
        sock.sendall(response(server.read(sock).body))


def silent(server, sock):
    server.read(sock)
    sock.recv(1)


def deaf(server, sock):
    server.stopping.wait()


def repeating(start, piece, pause):
    def script(server, sock):
        server.read(sock)
        sock.sendall(start)
        while not server.stopping.wait(pause):
            sock.sendall(piece)

    return script


def tunnel(server, sock):
    port = int(server.read(sock).line.split()[1].rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as far:
        sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            source = select.select([sock, far], [], [])[0][0]
            if not (data := source.recv(65536)):
                return
            (far if source is sock else sock).sendall(data)
