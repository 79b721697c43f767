"""A TCP proxy between a journal and its server, which can fail at a chosen statement."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self._trap = None
        self.port = self._listener.getsockname()[1]
        self.caught = threading.Event()
        self.release = threading.Event()
        self.answered = threading.Event()
        """The server has answered the delayed request."""

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        for sock in self._sockets:
            _hang_up(sock)
            sock.close()

    def hold(self, words):
        """Delay the next request with these bytes until ``release``, then lose its answer."""
        self._trap = words

    def lose_answer_to(self, words):
        self.release.set()
        self.hold(words)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [client, server]
                trapped = threading.Event()
                for pump in (self._requests, self._answers):
                    arguments = (client, server, trapped)
                    threading.Thread(target=pump, args=arguments, daemon=True).start()

    def _requests(self, client, server, trapped):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                if self._trap is not None and self._trap in data:
                    self._trap = None
                    trapped.set()
                    self.caught.set()
                    self.release.wait()
                    return server.sendall(data)
                server.sendall(data)
        _hang_up(server)

    def _answers(self, client, server, trapped):
        with contextlib.suppress(OSError):
            while (data := server.recv(65536)) and not trapped.is_set():
                client.sendall(data)
        if trapped.is_set():
            self.answered.set()
        _hang_up(client)
        _hang_up(server)


def _hang_up(sock):
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
