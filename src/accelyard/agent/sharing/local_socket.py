"""Let the host's Unix users call the server without a token.

The socket speaks HTTP, with one request on each connection. Only the method, the path and the body
are passed on, so no header of the user's reaches the server.
"""

import fcntl
import logging
import os
import re
import resource
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import httptools
import msgspec

from accelyard.agent.sharing.peers import Peer, peer_of
from accelyard.agent.sharing.user_limits import MAX_IN_ALL, UserLimits
from accelyard.model.errors import AccelyardError
from accelyard.model.people.local_calls import (
    NEW_CLAIM,
    SOCKET_VARIABLE,
    UnixUser,
    local_call,
)

LOG = logging.getLogger(__name__)
# For a whole request, with its headers.
MAX_REQUEST = 16 << 10
# The time that a client has to send its request, and again to read the answer.
CLIENT_S = 10
# Each call under way has up to three files open, and the agent's own work needs its share.
OPEN_FILES = 3 * MAX_IN_ALL + 1024
# The server holds this call open, and takes its end for the end of its client.
WAIT = ("POST", "/api/v1/claims/{claim}/wait")
_TARGET = re.compile(rb"/[!-\"$-~]*")


class Call(NamedTuple):
    method: str
    # The path and the query.
    target: str
    body: bytes
    # For a call that waits, the client's connection. If that closes, the call must be broken off.
    waiter: socket.socket | None = None


class Answer(NamedTuple):
    status: int
    body: bytes


Forward = Callable[[Call, UnixUser], Answer]
# It is given the process that made a claim and the claim's UUID, before that process is answered.
OnClaim = Callable[[Peer, str], None]


class _Refused(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        error = {"error": {"code": code, "message": message}}
        self.answer = Answer(status, msgspec.json.encode(error))


class _Claim(msgspec.Struct):
    uuid: str


@contextmanager
def serving(
    path: Path | None, forward: Forward, on_claim: Sequence[OnClaim] = ()
) -> Iterator[None]:
    """Serve the socket meanwhile. If it cannot be made, say so: the agent has its other work."""
    with ExitStack() as stack:
        try:
            if path:
                stack.enter_context(_listening(path, forward, on_claim))
        except OSError as error:
            taken = isinstance(error, BlockingIOError)
            LOG.warning(
                "Users of this host need tokens, since there is no socket at %s: %s. "
                "%s can name another path.",
                path,
                "another agent has it" if taken else error.strerror or error,
                SOCKET_VARIABLE,
            )
        yield


@contextmanager
def _listening(path: Path, forward: Forward, on_claim: Sequence[OnClaim]) -> Iterator[None]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o755)
    # No other user can open the lock, and so none can keep the agent from listening.
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
    with os.fdopen(os.open(f"{path}.lock", flags, 0o600), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if path.is_socket():
            path.unlink()
        with LocalSocket(path, forward, on_claim) as server:
            path.chmod(0o666)
            threading.Thread(target=server.serve_forever, name="socket", daemon=True).start()
            LOG.info("Vouching for this host's users on %s.", path)
            try:
                yield
            finally:
                # The file stays, so that a client knows that the agent is only away.
                server.socket.shutdown(socket.SHUT_RDWR)
                server.shutdown()


class LocalSocket(socketserver.UnixStreamServer):
    request_queue_size = 1024

    def __init__(self, path: Path, forward: Forward, on_claim: Sequence[OnClaim]) -> None:
        super().__init__(str(path), socketserver.BaseRequestHandler)
        self._forward = forward
        self._on_claim = on_claim
        self._limits = UserLimits()

    def process_request(self, request: Any, client_address: object) -> None:
        """Give a connection a thread. One that is refused gets none, and is not even read."""
        peer = peer_of(request)
        if not peer.user:
            message = f"The uid {peer.uid} has no account on this host, so it needs a token."
            _reply(request, _Refused(403, "forbidden", message).answer)
        elif why := self._limits.enter(peer.uid):
            _reply(request, _Refused(429, "too_many_calls", why).answer)
        else:
            args = (request, peer, peer.user)
            threading.Thread(target=self._serve, args=args, daemon=True).start()

    def _serve(self, connection: socket.socket, peer: Peer, user: UnixUser) -> None:
        try:
            answer = self._answer(connection, peer, user)
        except _Refused as refused:
            answer = refused.answer
        except AccelyardError as error:
            answer = _Refused(503, "unavailable", str(error)).answer
        except Exception:
            LOG.exception("A call on the local socket failed unexpectedly.")
            answer = _Refused(500, "error", "Something went wrong; see the agent's log.").answer
        _reply(connection, answer)
        self._limits.leave(peer.uid)

    def _answer(self, connection: socket.socket, peer: Peer, user: UnixUser) -> Answer:
        call = _read(connection)
        if not (known := local_call(call.method, call.target.partition("?")[0])):
            message = "The agent does not vouch for that call. It needs a token: accelyard login"
            raise _Refused(403, "forbidden", message)
        answer = self._forward(call._replace(waiter=connection) if known == WAIT else call, user)
        if known == NEW_CLAIM and answer.status < HTTPStatus.MULTIPLE_CHOICES:
            for listener in self._on_claim:
                listener(peer, msgspec.json.decode(answer.body, type=_Claim).uuid)
        return answer


class _Request:
    """Collects what httptools finds in one request."""

    def __init__(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.call: Call | None = None
        self._target = self._body = b""

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        if not _TARGET.fullmatch(self._target):
            raise ValueError("The target is not a path.")
        method = self.parser.get_method().decode()
        self.call = self.call or Call(method, self._target.decode(), self._body)


def _read(connection: socket.socket) -> Call:
    request, size, deadline = _Request(), 0, time.monotonic() + CLIENT_S
    while not request.call:
        try:
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
            if not (data := connection.recv(MAX_REQUEST + 1)):
                raise ConnectionResetError
            if (size := size + len(data)) > MAX_REQUEST:
                raise _Refused(413, "too_large", f"A call may be at most {MAX_REQUEST >> 10} KiB.")
            request.parser.feed_data(data)
        except OSError:
            message = f"The call did not arrive whole within {CLIENT_S} seconds."
            raise _Refused(400, "invalid", message) from None
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise _Refused(400, "invalid", "That is not a plain HTTP request.") from None
    return request.call


def _reply(connection: socket.socket, answer: Answer) -> None:
    retry = "Retry-After: 1\r\n" if answer.status == HTTPStatus.TOO_MANY_REQUESTS else ""
    head = (
        f"HTTP/1.1 {answer.status} \r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(answer.body)}\r\nConnection: close\r\n{retry}\r\n"
    )
    with connection, suppress(OSError):
        connection.settimeout(CLIENT_S)
        connection.sendall(head.encode() + answer.body)
