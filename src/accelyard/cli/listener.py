"""The socket, TLS and the HTTP server."""

import socket
import ssl
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from accelyard.config.settings import Tls
from accelyard.model.errors import BadConfiguration


def listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        raise BadConfiguration(
            f"Cannot listen on {address}, port {port}: {str(error.strerror).partition(' (')[0]}. "
            "Choose another with --port, or with [api] host_ip and port."
        ) from None


def url_of(sock: socket.socket, tls: Tls | None) -> str:
    address, port = sock.getsockname()[:2]
    return f"{'https' if tls else 'http'}://{f'[{address}]' if ':' in address else address}:{port}"


def http_server(app: ASGIApp, tls: Tls | None, end_waits: Callable[[], None]) -> uvicorn.Server:
    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            end_waits()  # Or parked polls would hold the shutdown up.
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="httptools",
        loop="uvloop",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,  # `Call` reads them, since it needs the host as well.
        timeout_keep_alive=75,  # Longer than an agent's period, which saves a TLS handshake.
        timeout_graceful_shutdown=5,
        ssl_certfile=tls.cert_file if tls else None,
        ssl_keyfile=tls.key_file if tls else None,
        ssl_ca_certs=tls.ca_file if tls else None,
        ssl_cert_reqs=ssl.CERT_REQUIRED if tls and tls.ca_file else ssl.CERT_NONE,
    )
    try:
        config.load()
    except OSError as error:
        raise BadConfiguration(f"[ssl]: cannot use the certificate and key: {error}") from None
    return Server(config)
