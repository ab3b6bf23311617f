"""What boots the VMs: real Nova in a lab, or else a stub that makes Nova's calls.

Neither tries a call again, so one call that fails is one failed boot.
"""

import itertools
from contextlib import closing, contextmanager
from time import sleep

import requests

from oslab.client import Client
from oslab.layout import HOSTS, IMAGE_ID, Lab
from tests.support.cloud import ARQS, PROFILES, new_uuid, operations
from tests.support.hardware import address
from tests.support.neighbours import FakeNova, PlacementFront
from tests.support.waiting import free_port, wait_for

PATIENCE_S = 240
CARDS = (1, 2, 3)
PROFILE = {"name": "gpu", "groups": [{"resources:PGPU": "1"}]}


class Cloud:
    def call(self, method, path, body=None):
        headers = {"X-Auth-Token": self.token, "X-Service-Token": self.token}
        answer = requests.request(method, self.url + path, json=body, headers=headers, timeout=120)
        assert answer.ok, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"


class Stub(Cloud):
    name = "a stub of Nova"

    def __init__(self, folder, undo):
        self._folder, self.port = folder, free_port()
        self._placement = undo.enter_context(closing(PlacementFront(None)))
        self._nova = undo.enter_context(closing(FakeNova()))
        self._turns = {host: itertools.cycle(CARDS[1:]) for host in HOSTS}
        for host in HOSTS:
            self._placement.add_provider(host)
        (file := folder / "peers.conf").write_text(
            "".join(
                f"[{name}]\nauth_type = none\nendpoint_override = {peer.url}\n"
                for name, peer in {"placement": self._placement, "nova": self._nova}.items()
            )
        )
        self.server_options = ("--config-file", file)

    @property
    def token(self):
        return (self._folder / "replica0/admin-token").read_text().strip()

    def agent_options(self, _host):
        return ("--server", self.url, "--join-token-file", self._folder / "replica0/join-token")

    def providers(self):
        return [name for host in HOSTS for name in self._placement.children(host)]

    def prepare(self):
        self.call("POST", PROFILES, [PROFILE])

    @contextmanager
    def vm(self, host, *, lasting=False):
        name = f"{host}_{address(CARDS[0] if lasting else next(self._turns[host]))}"
        instance, placement = new_uuid(), self._placement
        wait_for(lambda: placement.inventories(name) == {"PGPU": (1, 0)}, PATIENCE_S)
        placement.allocate(instance, name, project="admin")
        self.call("GET", f"{PROFILES}?name=gpu")
        (arq,) = self.call("POST", ARQS, {"device_profile_name": "gpu"})["arqs"]
        provider = placement.provider(name)["uuid"]
        self.call("PATCH", ARQS, {arq["uuid"]: operations(host, provider, instance)})
        assert wait_for(lambda: self._nova.statuses.get(arq["uuid"]), PATIENCE_S) == "completed"
        (bound,) = self.call("GET", f"{ARQS}?instance={instance}")["arqs"]
        assert bound["state"] == "Bound"
        yield instance
        self.call("DELETE", f"{ARQS}?instance={instance}")
        placement.deallocate(instance)


class RealNova(Cloud):
    name = "real Nova"

    def __init__(self, lab_folder):
        self._folder, lab = lab_folder, Lab.load(lab_folder)
        self._admin, self._flavor = Client(lab.auth_url, "admin"), new_uuid()
        self.port, self.token = lab.port("accelerator"), self._admin.token
        self.server_options = ("--config-file", lab_folder / "cyborg.conf")

    def agent_options(self, host):
        return (*self.server_options, "--config-file", self._folder / f"cyborg-{host}.conf")

    def providers(self):
        listed = self._admin.get("placement", "/resource_providers?resources=PGPU:1")
        return listed["resource_providers"]

    def prepare(self):
        self.call("POST", PROFILES, [PROFILE])
        sizes = {"id": self._flavor, "name": self._flavor, "vcpus": 1, "ram": 128, "disk": 1}
        self._admin.call("compute", "POST", "/flavors", {"flavor": sizes})
        specs = {"extra_specs": {"accel:device_profile": "gpu"}}
        self._admin.call("compute", "POST", f"/flavors/{self._flavor}/os-extra_specs", specs)

    @contextmanager
    def vm(self, host, *, lasting=False):
        admin, name = self._admin, new_uuid()
        wanted = {"name": name, "flavorRef": self._flavor, "imageRef": IMAGE_ID, "host": host}

        def found():
            sleep(1)
            return admin.get("compute", f"/servers/detail?name={name}")["servers"]

        admin.call("compute", "POST", "/servers", {"server": wanted | {"networks": "none"}})
        wait_for(lambda: found()[0]["status"] != "BUILD", PATIENCE_S)
        (server,) = found()
        assert server["status"] == "ACTIVE", server.get("fault")
        (bound,) = self.call("GET", f"{ARQS}?instance={server['id']}")["arqs"]
        assert bound["state"] == "Bound"
        yield server["id"]
        admin.call("compute", "DELETE", f"/servers/{server['id']}")
        wait_for(lambda: not found(), PATIENCE_S)
