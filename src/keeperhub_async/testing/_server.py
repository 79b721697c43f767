"""Serves the model over HTTP/1.1 on loopback, one thread per connection, with network faults."""

import selectors
import socket
import ssl
import threading
from contextlib import suppress

import h11

from keeperhub_core.testing import Delivery

from ._live import LiveService

_MAX_BODY = 1 << 20
_DRIP_EVERY = 0.02


class Server:
    def __init__(self, live: LiveService, port: int, ssl_context: ssl.SSLContext | None) -> None:
        self._live = live
        self._ssl_context = ssl_context
        self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._stop_writer, self._stop_reader = socket.socketpair()
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._accept_thread = threading.Thread(target=self._accept, name="sandbox", daemon=True)
        self._clock_thread = threading.Thread(target=live.run_clock, name="sandbox", daemon=True)
        self._accept_thread.start()
        self._clock_thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._stop_writer.send(b"!")
        self._accept_thread.join()
        self._live.stop()
        with self._lock:
            threads = list(self._connections.values())
            for sock in self._connections:
                _shut_down(sock)
        for thread in (self._clock_thread, *threads):
            thread.join()
        for sock in (self._listener, self._stop_writer, self._stop_reader):
            sock.close()

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stop_reader, selectors.EVENT_READ)
            while selector.select() and not self._stopping.is_set():
                # A client may be gone again before it is accepted.
                with suppress(OSError):
                    self._start_thread(self._listener.accept()[0])

    def _start_thread(self, sock: socket.socket) -> None:
        sock.setblocking(True)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._ssl_context:
            sock = self._ssl_context.wrap_socket(
                sock, server_side=True, do_handshake_on_connect=False
            )
        thread = threading.Thread(target=self._serve, args=(sock,), name="sandbox", daemon=True)
        with self._lock:
            self._connections[sock] = thread
        thread.start()

    def _serve(self, sock: socket.socket) -> None:
        try:
            with suppress(OSError, h11.RemoteProtocolError):
                if isinstance(sock, ssl.SSLSocket):
                    sock.do_handshake()
                http = h11.Connection(h11.SERVER)
                while self._serve_one(sock, http):
                    http.start_next_cycle()
        finally:
            with self._lock:
                del self._connections[sock]
                _shut_down(sock)
                sock.close()

    def _serve_one(self, sock: socket.socket, http: h11.Connection) -> bool:
        """Serve one request, and return whether the connection can take another."""
        if not (read := _read_request(sock, http)):
            return False
        request, body = read
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        method, target = request.method.decode(), request.target.decode("latin-1")
        delivery = self._live.exchange(method, target, headers, body)
        if delivery is None or delivery.fate == "lost":
            return False
        body = b"" if method == "HEAD" else delivery.body
        if delivery.fate == "hang":
            while sock.recv(65536):
                pass
        elif delivery.fate == "cut":
            # Even an empty body has to fall short of its declared length.
            sock.sendall(_head(http, delivery, max(len(body), 1)) + body[: len(body) // 2])
        elif delivery.fate == "drip":
            sock.sendall(_head(http, delivery, None))
            while not self._stopping.wait(_DRIP_EVERY):
                sock.sendall(http.send(h11.Data(data=body[:1] or b" ")))
                body = body[1:]
        else:
            head = _head(http, delivery, len(body))
            sock.sendall(head + http.send(h11.Data(data=body)) + http.send(h11.EndOfMessage()))
        return http.our_state is h11.DONE and http.their_state is h11.DONE


def _read_request(sock: socket.socket, http: h11.Connection) -> tuple[h11.Request, bytes] | None:
    request, body = None, b""
    while len(body) <= _MAX_BODY:
        event = http.next_event()
        if event is h11.NEED_DATA:
            if http.they_are_waiting_for_100_continue:
                sock.sendall(http.send(h11.InformationalResponse(status_code=100, headers=[])))
            http.receive_data(sock.recv(65536))
        elif isinstance(event, h11.Request):
            request = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif isinstance(event, h11.EndOfMessage) and request:
            return request, body
        else:
            break
    return None


def _head(http: h11.Connection, delivery: Delivery, length: int | None) -> bytes:
    headers = list(delivery.headers.items())
    if length is not None:
        headers.append(("content-length", str(length)))
    return http.send(h11.Response(status_code=delivery.status, headers=headers))


def _shut_down(sock: socket.socket) -> None:
    # Closing is not enough: it wakes no reader, and a forked child may hold the socket too.
    # SSLSocket's own shutdown would discard TLS state that the serving thread is using.
    with suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)
