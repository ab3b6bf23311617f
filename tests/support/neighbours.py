"""Placement and Nova as the server under test sees them: on loopback, and able to fail."""

import json
import re
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlencode, urlsplit

import requests

from oslab.client import Client
from oslab.layout import Lab
from tests.support.fake_placement import FakePlacement
from tests.support.loopback import LoopbackServer

# As a status: close the connection without an answer.
HANG_UP = 0


class Neighbour:
    def __init__(self):
        neighbour = self

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                url = urlsplit(self.path)
                raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                query, version = dict(parse_qsl(url.query)), self.headers["OpenStack-API-Version"]
                body = json.loads(raw or "null")
                status, answer = neighbour.answer(self.command, url.path, query, body, version)
                if status != HANG_UP:
                    data = b"" if answer is None else json.dumps(answer).encode()
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(data)))
                    self.end_headers()
                    self.wfile.write(data)

            do_GET = do_POST = do_PUT = do_DELETE = handle_any

            def log_message(self, *_):
                pass

        self._server = LoopbackServer(Handler)
        self.url = self._server.url

    def close(self):
        self._server.close()


class FakeNova(Neighbour):
    def __init__(self):
        self.events = []
        # UUID -> status, and perhaps a task. `listing` is the status for a list of all projects'.
        self.instances, self.listing = {}, 200
        # UUID -> when it last changed. One that is not in `instances` was deleted then.
        self.changed = {}
        # Takes the events of one call, and gives the status and a code for each.
        self.reply = lambda events: (200, [200] * len(events))
        super().__init__()

    @property
    def statuses(self):
        return {event["tag"]: event["status"] for event in self.events}

    def _list(self, query):
        """In pages of one."""
        status = "" if query.get("deleted") else query.get("status")
        found = [
            uuid
            for uuid, at in self.changed.items()
            if self.instances.get(uuid, "").partition(" ")[0] == status
            and at >= datetime.fromisoformat(query["changes-since"])
        ]
        page = found[found.index(query["marker"]) + 1 if "marker" in query else 0 :][:1]
        return {"servers": [{"id": uuid} for uuid in page], "servers_links": [{}] * len(page)}

    def answer(self, method, path, query, body, version):
        if path == "/servers":
            return self.listing, self._list(query)
        if path.startswith("/servers/"):
            status, _, task = self.instances.get(path.removeprefix("/servers/"), "").partition(" ")
            instance = {"status": status, "OS-EXT-STS:task_state": task or None}
            return (200, {"server": instance}) if status and self.listing == 200 else (404, {})
        assert (method, path, version) == ("POST", "/os-server-external-events", "compute 2.82")
        status, codes = self.reply(body["events"])
        if status not in (200, 207):
            return status, {}
        self.events += body["events"]
        return status, {
            "events": [{**e, "code": c} for e, c in zip(body["events"], codes, strict=True)]
        }


class PlacementFront(Neighbour):
    """Stands before the fake, or before a lab's Placement. Tests act as Nova and the operator."""

    def __init__(self, lab_folder):
        self.calls = []
        self.failure = None
        self.before_call = lambda call: None
        self._lock = threading.RLock()
        self._fake = None if lab_folder else FakePlacement()
        self._made = []
        if lab_folder:
            lab = Lab.load(lab_folder)
            self._real, self._token = lab.url("placement"), Client(lab.auth_url, "admin").token
        super().__init__()

    def fail(self, pattern=".", status=503):
        """From now on, for calls whose "METHOD path" matches."""
        self.failure = (pattern, status)

    def recover(self):
        self.failure = None

    def writes(self):
        return [call for call in self.calls if not call.startswith("GET")]

    def answer(self, method, path, query, body, version):
        self.calls.append(call := f"{method} {path}")
        self.before_call(call)
        if self.failure and re.search(self.failure[0], call):
            return self.failure[1], {"errors": [{"detail": "planted failure"}]}
        return self._forward(method, path, query, body, version)

    def call(self, method, path, body=None, **query):
        status, answer = self._forward(method, path, query, body, "placement 1.26")
        assert status < 300, (method, path, status, answer)
        return answer

    def add_provider(self, name, parent=None):
        body = {"name": name, "parent_provider_uuid": parent and self.provider(parent)["uuid"]}
        uuid = self.call("POST", "/resource_providers", body)["uuid"]
        if parent is None:  # As Nova 34 marks its compute nodes.
            self.edit(name, "traits", ["OWNER_NOVA"])
        return uuid

    def delete_provider(self, name):
        self.call("DELETE", f"/resource_providers/{self.provider(name)['uuid']}")

    def provider(self, name):
        """With its traits and inventories. None if there is none."""
        for provider in self.call("GET", "/resource_providers", name=name)["resource_providers"]:
            path = f"/resource_providers/{provider['uuid']}"
            provider["traits"] = set(self.call("GET", f"{path}/traits")["traits"])
            return provider | self.call("GET", f"{path}/inventories")
        return None

    def children(self, name):
        tree = self.call("GET", "/resource_providers", in_tree=self.provider(name)["uuid"])
        return sorted(
            provider["name"] for provider in tree["resource_providers"] if provider["name"] != name
        )

    def inventories(self, name):
        """Class -> (total, reserved)."""
        inventories = self.provider(name)["inventories"]
        return {
            kind: (inventory["total"], inventory["reserved"])
            for kind, inventory in inventories.items()
        }

    def edit(self, name, part, value):
        provider = self.provider(name)
        body = {"resource_provider_generation": provider["generation"], part: value}
        self.call("PUT", f"/resource_providers/{provider['uuid']}/{part}", body)

    def allocate(self, instance, name, project="alpha", resource_class="PGPU"):
        held = {self.provider(name)["uuid"]: {"resources": {resource_class: 1}}}
        body = {"allocations": held, "project_id": project, "user_id": "someone"}
        self.call("PUT", f"/allocations/{instance}", body)

    def deallocate(self, instance):
        self.call("DELETE", f"/allocations/{instance}")

    def close(self):
        super().close()
        if not self._fake:  # Leave the lab as it was found: allocations, providers, then names.
            made = list(dict.fromkeys(reversed(self._made)))
            for kind in (
                "/alloc",
                "/resource_prov",
                "/resource_prov",
                "/resource_class",
                "/traits",
            ):
                for path in (path for path in made if path.startswith(kind)):
                    self._forward("DELETE", path, {}, None, "placement 1.26")

    def _forward(self, method, path, query, body, version):
        if self._fake:
            with self._lock:
                status, answer = self._fake(method, path, dict(query), body)
                return status, json.loads(json.dumps(answer))
        headers = {"X-Auth-Token": self._token, "OpenStack-API-Version": version}
        reply = requests.request(
            method,
            f"{self._real}{path}?{urlencode(query)}",
            json=body,
            headers={**headers, "Accept": "application/json"},
            timeout=30,
        )
        answer = reply.json() if reply.content else None
        if reply.ok and method == "POST":
            self._made.append(f"{path}/{answer['uuid']}")
        elif method == "PUT" and (reply.status_code == 201 or path.startswith("/allocations")):
            self._made.append(path)
        return reply.status_code, answer
