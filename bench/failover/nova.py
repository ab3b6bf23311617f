"""A stub of Nova that notes when it first hears that each bind is complete."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from oslab.layout import ADDRESS


@contextmanager
def listening(heard: dict[str, float]) -> Iterator[str]:
    """Yield its URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1

        def do_GET(self) -> None:
            instance = {"status": "ACTIVE", "OS-EXT-STS:task_state": None}
            self._answer({"servers": []} if "/servers?" in self.path else {"server": instance})

        def do_POST(self) -> None:
            events = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["events"]
            for event in events:
                if event["status"] == "completed":
                    heard.setdefault(event["tag"], time.monotonic())
            self._answer({"events": [{**event, "code": 200} for event in events]})

        def log_message(self, *_: object) -> None:
            pass

        def _answer(self, body: object) -> None:
            data = json.dumps(body).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    with ThreadingHTTPServer((ADDRESS, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{ADDRESS}:{server.server_port}"
        finally:
            server.shutdown()
