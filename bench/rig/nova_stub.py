"""A stub of Nova that accepts and counts external events. Usage: nova_stub.py PORT"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # One packet for each answer, or the client's delayed ACK adds 40 ms.
    completed = 0
    lock = threading.Lock()

    def do_GET(self) -> None:
        if self.path == "/completed":
            self._answer(Handler.completed)
            return
        if "/servers/" in self.path:  # The doctor asks.
            self._answer({"server": {"status": "ACTIVE", "OS-EXT-STS:task_state": None}})
            return
        if "/servers?" in self.path:
            self._answer({"servers": []})
            return
        version = {"id": "v2.1", "status": "CURRENT", "min_version": "2.1", "version": "2.100"}
        links = [{"rel": "self", "href": f"http://{self.headers['Host']}/v2.1"}]
        self._answer({"version": {**version, "links": links}})

    def do_POST(self) -> None:
        events = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["events"]
        with Handler.lock:
            Handler.completed += sum(event["status"] == "completed" for event in events)
        self._answer({"events": [{**event, "code": 200} for event in events]})

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _answer(self, body: object) -> None:
        data = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
