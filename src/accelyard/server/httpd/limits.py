"""Limit how many connections there are, and how long each may keep the server waiting."""

import logging
import math
import threading
from time import monotonic

from accelyard.server.httpd.stream import Stream

LOG = logging.getLogger(__name__)
# Longer than an agent's period, which saves a TLS handshake.
KEEP_ALIVE_S = 75
# Connections past the limit that may be open while they are told so.
MAX_TURNED_AWAY = 64


class Limits:
    """Knows what each connection is doing. Any thread may call it."""

    def __init__(self, max_connections: int, header_timeout: float) -> None:
        self.header_timeout = header_timeout
        self._max_connections = max_connections
        self._lock = threading.Lock()
        # Those that count against the limit, and whether each has a request running.
        self._admitted: dict[Stream, bool] = {}
        # Those of them that have yet to send a request, or the rest of one. The oldest is first.
        self._stalled: dict[Stream, None] = {}
        self._turned_away: dict[Stream, None] = {}
        self._has_warned = False

    def admit(self, stream: Stream) -> bool:
        """Take a new connection, if need be in place of the one that has stalled longest."""
        stream.deadline = monotonic() + self.header_timeout
        with self._lock:
            if len(self._admitted) >= self._max_connections:
                if not self._has_warned:
                    self._has_warned = True
                    LOG.warning("There are more connections than [api] max_connections allows.")
                if not self._stalled:
                    if len(self._turned_away) >= MAX_TURNED_AWAY:
                        self._drop(next(iter(self._turned_away)))
                    self._turned_away[stream] = None
                    return False
                self._drop(next(iter(self._stalled)))
            self._admitted[stream], self._stalled[stream] = False, None
            return True

    def stall(self, stream: Stream) -> None:
        """Start the clock for what the client still has to send. More bytes do not reset it."""
        with self._lock:
            if stream in self._admitted and stream not in self._stalled:
                self._admitted[stream], self._stalled[stream] = False, None
                stream.deadline = monotonic() + self.header_timeout

    def begin_request(self, stream: Stream) -> bool:
        """Return False if the connection has just been dropped, and so can take no answer."""
        return self._mark(stream, math.inf, running=True)

    def keep_alive(self, stream: Stream) -> None:
        self._mark(stream, monotonic() + KEEP_ALIVE_S, running=False)

    def close(self, stream: Stream) -> None:
        with self._lock:  # Once it is closed its number is reused, so no drop may be under way.
            self._forget(stream)
            stream.close()

    def drop_overdue(self) -> None:
        now = monotonic()
        with self._lock:
            for stream in [s for s in (*self._admitted, *self._turned_away) if s.deadline < now]:
                self._drop(stream)

    def drop_all(self, *, but_running: bool) -> None:
        with self._lock:
            for stream in [*self._admitted, *self._turned_away]:
                if not (but_running and self._admitted.get(stream)):
                    self._drop(stream)

    def _mark(self, stream: Stream, deadline: float, *, running: bool) -> bool:
        with self._lock:
            if is_open := stream in self._admitted:
                self._admitted[stream], stream.deadline = running, deadline
                self._stalled.pop(stream, None)
            return is_open

    def _drop(self, stream: Stream) -> None:
        self._forget(stream)
        stream.drop()

    def _forget(self, stream: Stream) -> None:
        self._admitted.pop(stream, None)
        self._stalled.pop(stream, None)
        self._turned_away.pop(stream, None)
