"""A Kubernetes API server, as far as the agent's DRA driver sees it. The test is its scheduler."""

import json
import uuid
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from accelyard.model.lending.protocol import DRIVER
from tests.support.fake_cluster import StreamingServer
from tests.support.loopback import LoopbackServer
from tests.support.waiting import wait_for

DRA = "/apis/resource.k8s.io/v1"


class DraCluster(StreamingServer):
    def __init__(self, node):
        self.node = node
        # By path.
        self.objects = {f"/api/v1/nodes/{node}": {"metadata": _metadata(node)}}
        self.evicted = []
        # The pods that a disruption budget protects.
        self.protected = set()
        # With a status here, a proxy answers every call in the API server's place.
        self.outage = None
        self.listings = 0
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path, body = urlsplit(self.path).path, json.loads(sent or "null")
                status, answer = outer._answer(self.command, path, body)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_POST = do_PUT = do_DELETE = do_GET

            def log_message(self, *_):
                pass

        self._server = LoopbackServer(Handler)
        self.url = self._server.url

    def devices(self):
        """Those of the node's slice, by name."""
        found = self.objects.get(self._slice_path)
        return {device["name"]: device for device in found["spec"]["devices"]} if found else {}

    def wipe_slice(self):
        del self.objects[self._slice_path]

    def allocate(self, name, *devices, namespace="alpha", phase="Pending", **result):
        """Makes a pod, and a claim of the same name that has these devices. Returns the claim."""
        pod = {"metadata": _metadata(name, namespace), "status": {"phase": phase}}
        results = [
            {"request": "gpu", "driver": DRIVER, "pool": self.node, "device": device, **result}
            for device in devices
        ]
        status = {
            "allocation": {"devices": {"results": results}},
            "reservedFor": [{"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}],
        }
        claim = {"metadata": _metadata(name, namespace), "status": status}
        self.objects[f"/api/v1/namespaces/{namespace}/pods/{name}"] = pod
        self.objects[f"{DRA}/namespaces/{namespace}/resourceclaims/{name}"] = claim
        return claim

    def allocate_again(self, claim, *devices):
        """Gives the same claim to a new pod, with these devices."""
        again = self.allocate(claim["metadata"]["name"], *devices)
        again["metadata"] = claim["metadata"]
        return again

    def wait_for_listings(self):
        """Returns once the driver has read the claims anew, and acted on them."""
        before = self.listings
        wait_for(lambda: self.listings > before + 1, 60)

    def end(self, claim):
        """Deletes the claim and its pod."""
        namespace, name = claim["metadata"]["namespace"], claim["metadata"]["name"]
        del self.objects[f"/api/v1/namespaces/{namespace}/pods/{name}"]
        del self.objects[f"{DRA}/namespaces/{namespace}/resourceclaims/{name}"]

    @property
    def _slice_path(self):
        return f"{DRA}/resourceslices/{self.node}-{DRIVER}"

    def _answer(self, method, path, body):
        if self.outage:
            return self.outage, {"message": "no upstream"}
        if path == f"{DRA}/resourceclaims":
            self.listings += 1
            items = [item for at, item in list(self.objects.items()) if "/resourceclaims/" in at]
            return 200, {"metadata": {"resourceVersion": "1"}, "items": items}
        if path == f"{DRA}/resourceslices":
            self.objects[f"{path}/{body['metadata']['name']}"] = body
            return 201, body
        if not (found := self.objects.get(path.removesuffix("/eviction"))):
            return 404, {"message": "not found", "details": {"kind": path.split("/")[-2]}}
        if path.endswith("/eviction"):
            assert body["deleteOptions"]["preconditions"]["uid"] == found["metadata"]["uid"]
            if (name := found["metadata"]["name"]) in self.protected:
                return 429, {"message": "It would violate the pod's disruption budget."}
            self.evicted.append(name)
            return 201, {}
        if method == "PUT":
            found = self.objects[path] = body
        elif method == "DELETE":
            del self.objects[path]
        return 200, found


def _metadata(name, namespace=""):
    return {"name": name, "namespace": namespace, "uid": str(uuid.uuid4())}
