"""A TCP relay on loopback, so that one client of a server can have an outage of its own."""

import re
import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._open, self._sockets, self._lock = True, [], threading.Lock()
        self._frozen, self._last_words = set(), None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        with self._lock:
            self._open = False
            for sock in self._sockets:
                _end(sock)
                sock.close()
            self._sockets.clear()

    def freeze_at(self, words):
        """Once a client sends a match of this, its server is never heard from again."""
        self._last_words = words

    def point_at(self, port):
        """New connections go there, and those that are open stay where they are."""
        self._target = ("127.0.0.1", port)

    def repair(self):
        self._open = True
        self._frozen.clear()

    def close(self):
        self.cut()
        _end(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                with self._lock:
                    if not self._open:
                        client.close()
                        continue
                    server = socket.create_connection(target := self._target)
                    self._sockets += (client, server)
                for ends in ((client, server, target), (server, client, target)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if target not in self._frozen:
                    if self._last_words and re.search(self._last_words, data):
                        self._last_words = None
                        self._frozen.add(target)
                    sink.sendall(data)
        if target not in self._frozen:
            _end(sink)


def _end(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
