"""A JSON service on loopback that can be taken away or paused."""

import json
import sys
import threading
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from oslab.layout import ADDRESS

HANG_UP = 0


class Service:
    def __init__(self) -> None:
        # A status to fail with, or HANG_UP.
        self.outage: int | None = None
        # While this is clear, calls wait. They are carried out afterwards, if only too late.
        self.running = threading.Event()
        self.running.set()
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1

            def do_POST(self) -> None:
                service.note(self.path)
                raw = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
                service.running.wait()
                outage = service.outage
                if outage == HANG_UP or len(raw) < length:
                    self.close_connection = True
                    return
                status, answer = outage or 0, dict[str, object]()
                if not outage:
                    body = json.loads(raw or "null")
                    status, answer = service.answer(self.command, self.path, self.headers, body)
                data = b"" if answer is None else json.dumps(answer).encode()
                self.send_response_only(status)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_PUT = do_DELETE = do_POST

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, request: Any, client_address: Any) -> None:
                if not isinstance(sys.exception(), OSError):  # Callers are killed in mid-call.
                    super().handle_error(request, client_address)

        self._server = Server((ADDRESS, 0), Handler)
        self.url = f"http://{ADDRESS}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def note(self, path: str) -> None:
        """Hear of a call, even in an outage."""

    def answer(self, method: str, path: str, headers: Message, body: Any) -> tuple[int, Any]:
        raise NotImplementedError

    def close(self) -> None:
        self.running.set()
        self._server.shutdown()
        self._server.server_close()
