"""The least that a server could do. Usage: bare.py PORT DATABASE_URL NOVA_PORT TAPE

For each request, it sends the tape's next statements straight through the driver, and gives the
tape's answer. After a PATCH it sends Nova an event. It checks and decides nothing.
"""

import itertools
import pickle
import socket
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import httptools
import msgspec

from accelyard.model.names import new_uuid
from accelyard.openstack.nova import bound_event
from accelyard.store import engines
from accelyard.store.database import parse_url

# Whether Nova's job sent it, its text and its values.
Statement = tuple[bool, str, Any]
# A call's statements, and its answer's status and body.
Call = tuple[list[Statement], int, bytes]
_WRITES = ("INSERT", "UPDATE", "DELETE")


class Messages:
    """The HTTP requests or responses that come in on a socket."""

    def __init__(self, sock: socket.socket, parser: Any) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock, self.parser, self._complete = sock, parser(self), False

    def on_message_complete(self) -> None:
        self._complete = True

    def wait(self) -> bool:
        self._complete = False
        while not self._complete and (data := self.sock.recv(65536)):
            self.parser.feed_data(data)
        return self._complete


class Bare:
    def __init__(self, url: str, nova_port: int) -> None:
        # Only for connections that have the server's own session settings.
        engine = engines.pooled(parse_url(url))
        self._connections = [engine.raw_connection(), engine.raw_connection()]
        self._joins_statements = engine.name == "mysql"
        self._cursor = cache(lambda of_job, _sql: self._connections[of_job].cursor())
        sock = socket.create_connection(("127.0.0.1", nova_port))
        self._nova = Messages(sock, httptools.HttpResponseParser)
        body = msgspec.json.encode({"events": [bound_event(new_uuid(), new_uuid(), bound=True)]})
        head = b"POST /v2.1/os-server-external-events HTTP/1.1\r\nContent-Length: %d\r\n\r\n"
        self._event = head % len(body) + body

    def serve(self, client: Messages, calls: Iterator[Call]) -> None:
        while client.wait():
            statements, status, body = next(calls)
            for statement in statements:
                self._send(*statement)
            head = b"HTTP/1.1 %d OK\r\nContent-Length: %d\r\n\r\n" % (status, len(body))
            client.sock.sendall(head + body)
            if client.parser.get_method() == b"PATCH":
                self._nova.sock.sendall(self._event)
                self._nova.wait()

    def _send(self, of_job: bool, sql: str, values: Any) -> None:
        cursor = self._cursor(of_job, sql)
        cursor.execute(sql, values)
        for statement in sql.split("; ") if self._joins_statements else [sql]:
            if statement.startswith("SELECT"):
                cursor.fetchall()
            elif statement.startswith(_WRITES) and not cursor.rowcount:
                sys.exit(f"The tape does not fit the database: no row for {statement}")
            if self._joins_statements:
                cursor.nextset()


def main(port: str, url: str, nova_port: str, tape: str) -> None:
    bare, calls = Bare(url, int(nova_port)), itertools.cycle(pickle.loads(Path(tape).read_bytes()))
    with socket.create_server(("127.0.0.1", int(port))) as listener:
        Path(tape).with_suffix(".ready").touch()
        while True:
            with listener.accept()[0] as sock:
                bare.serve(Messages(sock, httptools.HttpRequestParser), calls)


if __name__ == "__main__":
    main(*sys.argv[1:])
