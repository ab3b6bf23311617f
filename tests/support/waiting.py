"""For the tests that run real processes. All others settle the reconcilers instead."""

import socket
from collections import deque
from functools import cache
from time import monotonic, sleep  # By name, so that the `clock` fixture cannot end a wait.

_RESERVED = deque()


def wait_for(check, seconds=30):
    """A check takes CPU from what it waits for, so they get rarer as the wait gets longer."""
    began = monotonic()
    while not (result := check()):
        waited = monotonic() - began
        assert waited < seconds, f"still not true after {seconds} s"
        sleep(min(0.05 + waited / 10, 0.25))
    return result


def free_port():
    """Reserve a port for a server that has yet to start, or that will stop and start again.

    Linux gives a bound port to nobody who asks for any port. A server that names it and sets
    SO_REUSEADDR, as all do, can still listen there.
    """
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind(("127.0.0.1", 0))
    _RESERVED.append(sock)
    if len(_RESERVED) > 64:  # The test of the oldest has long ended, or its server listens.
        _RESERVED.popleft().close()
    return sock.getsockname()[1]


@cache
def closed_port():
    """A port that refuses connections, and that nobody can take while this process lives."""
    sock = socket.socket()
    sock.bind(("127.0.0.1", 0))
    port = sock.getsockname()[1]
    sock.detach()
    return port
