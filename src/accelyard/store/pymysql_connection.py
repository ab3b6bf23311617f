"""What PyMySQL has no public way to do."""

import ssl
from functools import cache
from typing import Any

import pymysql


def connect(options: dict[str, Any], timeout_s: int) -> tuple[Any, int]:
    """Return a new connection, and its socket's descriptor."""
    # Its `connect_timeout` does not cover the server's greeting, so reads are limited until then.
    connection: Any = _Connection(**options | {"read_timeout": timeout_s})
    connection._read_timeout = options.get("read_timeout")
    return connection, connection._sock.fileno()


class _Connection(pymysql.Connection):  # type: ignore[misc]
    def _create_ssl_ctx(self, sslp: Any) -> Any:
        """With no TLS options it uses TLS if the server offers it, and checks no certificate.

        Yet it would load the system's authorities for each connection. That takes some 40 ms of
        CPU, and after a failover every thread connects at once.
        """
        return super()._create_ssl_ctx(sslp) if sslp else _unverified_context()


@cache
def _unverified_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
