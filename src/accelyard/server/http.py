"""Open the listening socket, and configure the HTTP server."""

import logging
import resource
import socket
import ssl
from collections.abc import Callable

from starlette.types import ASGIApp

from accelyard.config.options.server import HEADER_TIMEOUT_S, MAX_CONNECTIONS
from accelyard.config.settings import Tls
from accelyard.model.errors import BadConfiguration
from accelyard.server.httpd.limits import Limits
from accelyard.server.httpd.server import Server

LOG = logging.getLogger(__name__)
# File descriptors that are kept for the database, the peers and the log.
SPARE_FILES = 256
# Connections that may wait to be accepted. After a restart every agent connects at once, and in a
# longer line each would give up just as its turn came. The kernel has the others try again.
BACKLOG = 512
_WILDCARDS = ("0.0.0.0", "::")


class CannotListen(BadConfiguration):
    """An address or a port cannot be used. `cause` is the message without its advice."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. Choose another with --port, or with [api] host_ip and port.")
        self.cause = cause


def listen(address: str, port: int) -> socket.socket:
    """Bind a listening socket. `::` takes IPv4 as well, and only IPv4 on a host without IPv6."""
    both = address == "::" and socket.has_dualstack_ipv6()
    address = "0.0.0.0" if address == "::" and not both else address
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server(
            (address, port), family=family, backlog=BACKLOG, dualstack_ipv6=both
        )
    except OSError as error:
        why = str(error.strerror).partition(" (")[0]
        raise CannotListen(f"Cannot listen on {address}, port {port}: {why}") from None


def url_of(sock: socket.socket, tls: Tls | None) -> str:
    """Return a URL that reaches the socket from this machine."""
    address, port = sock.getsockname()[:2]
    address = "127.0.0.1" if address in _WILDCARDS else address
    return f"{'https' if tls else 'http'}://{f'[{address}]' if ':' in address else address}:{port}"


def raise_file_limit(connections: int) -> int:
    """Raise the limit on open files as needed and allowed. Return how many connections fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(connections + SPARE_FILES, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    if (fitting := max(soft - SPARE_FILES, soft // 2)) < connections:
        LOG.info("The limit on open files allows %d connections.", fitting)
    return min(connections, fitting)


def http_server(
    app: ASGIApp,
    tls: Tls | None,
    end_waits: Callable[[], None],
    max_connections: int = MAX_CONNECTIONS,
    header_timeout: int = HEADER_TIMEOUT_S,
) -> Server:
    limits = Limits(max_connections, header_timeout)
    return Server(app, _tls_context(tls) if tls else None, limits, end_waits)


def _tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.cert_file, tls.key_file)
        if tls.ca_file:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(tls.ca_file)
    except OSError as error:
        raise BadConfiguration(f"[ssl]: cannot use the certificate and key: {error}") from None
    return context
