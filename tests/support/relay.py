"""A relay on loopback in front of a test's own server, which can lose a reply or freeze."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self.frozen = False
        self.lose_reply_to = None
        """The next request that holds these bytes arrives, and its reply does not."""
        self._target, self._sockets = port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for one in [self._listener, *self._sockets]:
            with suppress(OSError), one:
                one.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [client, server]
                losing = threading.Event()
                for ends in [(client, server, losing, False), (server, client, losing, True)]:
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target, losing, replies):
        with suppress(OSError):
            while (data := source.recv(65536)) and not (replies and losing.is_set()):
                if not replies and self.lose_reply_to and self.lose_reply_to in data:
                    self.lose_reply_to = None
                    losing.set()
                if not self.frozen:
                    target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)
