"""A real server on loopback, whose reconcilers run only when a test settles them."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import ClassVar

import requests
import sqlalchemy as sa

from accelyard.agent.discovery import Discovery
from accelyard.agent.enforcement.enforcer import start_enforcing
from accelyard.agent.link import HttpLink
from accelyard.agent.loop import Agent
from accelyard.agent.worker import Worker
from accelyard.auth import local
from accelyard.config.files import Config
from accelyard.config.settings import AgentSettings, ServerSettings
from accelyard.model.errors import AccelyardError
from accelyard.model.protocol import DriverResult, Inventory, Report
from accelyard.model.work import Poll
from accelyard.server import http
from accelyard.server.app import Service
from accelyard.simulation.machine import T4, Machine
from accelyard.simulation.tools import Toolbox
from tests.support.hardware import address
from tests.support.waiting import free_port, wait_for

ARQS = "/v2/accelerator_requests"
CLAIMS = "/api/v1/claims"
PROFILES = "/v2/device_profiles"
_ASKED_HOSTS = """
    SELECT DISTINCT host.name FROM accelyard_handles handle
    JOIN accelyard_deployables deployable ON deployable.id = handle.deployable_id
    JOIN accelyard_devices device ON device.id = deployable.device_id
    JOIN accelyard_hosts host ON host.id = device.host_id
    WHERE handle.check_uuid IS NOT NULL AND host.answers_checks
"""


def new_uuid():
    return str(uuid.uuid4())


def fault(response):
    return json.loads(response.json()["error_message"])["faultstring"]


def all_at_once(*calls):
    barrier = threading.Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: (barrier.wait(), call())[1], calls))


def operations(hostname, provider, instance, **more):
    values = {"hostname": hostname, "device_rp_uuid": provider, "instance_uuid": instance, **more}
    return [{"op": "add", "path": f"/{key}", "value": value} for key, value in values.items()]


class User:
    def __init__(self, cloud, token, service_token=None):
        self._cloud = cloud
        self.headers = {"X-Auth-Token": token, "X-Service-Token": service_token}

    def call(self, method, path, body=None, *, version=None, headers=(), **more):
        asked = {"OpenStack-API-Version": version and f"accelerator {version}"}
        headers = {**self.headers, **asked, **dict(headers)}
        url = self._cloud.url + path
        response = requests.request(method, url, json=body, headers=headers, timeout=60, **more)
        if method != "GET":
            self._cloud.answer_checks()
        return response

    def get(self, path, **more):
        response = self.call("GET", path, **more)
        assert response.status_code == 200, response.text
        return response.json()


class Host:
    """A made-up machine, with a real agent that reports when it is told to."""

    def __init__(self, cloud, name, config):
        self.name = name
        self.folder = cloud.folder / f"host-{name}"
        self.machine = Machine(self.folder / "root")
        self.tools = Toolbox(self.machine.root)
        self._cloud = cloud
        self.start_agent(config)
        cloud.hosts[name] = self

    def start_agent(self, config=None, kernel=None):
        file = self.folder / "agent.conf"
        if config is not None:
            named = "" if "enabled_drivers" in config else "enabled_drivers = nvidia_gpu_driver"
            file.write_text(f"[DEFAULT]\nhost = {self.name}\n[agent]\n{named}\n{config}")
        loaded = Config([file])
        self.link = HttpLink(
            self.name,
            self.folder,
            server_url=lambda: self._cloud.url,
            enrolment_token=lambda: self._cloud.join_token,
        )
        self.discovery = Discovery(
            AgentSettings.read(loaded), loaded, self.machine.root, state_dir=self.folder
        )
        enforcer = start_enforcing(
            self.discovery.settings, self.machine.root, self.folder, self.link.access, kernel
        )
        self.agent = Agent(self.discovery, self.link.send, enforcer=enforcer)
        self._worker = Worker(
            self.discovery, self.link, self.agent.report, self.folder, self._cloud.closing
        )

    def start_work(self):
        """Whatever the server has for the host now."""
        self._worker.take(self.link.poll(Poll(self._worker.known())))

    def work(self):
        """Until there is none left. Work that ends during a poll may release more."""

        def idle():
            was_idle = not self._worker.known()
            self.start_work()
            return was_idle and not self._worker.known()

        wait_for(idle, 60)
        self._cloud.settle()

    def report(self):
        """What the real drivers find."""
        self.agent.report()

    def send(self, *devices, error=None, **more):
        """These devices, as if a driver had found them."""
        inventory = Inventory((DriverResult("test_driver", devices, error=error),), **more)
        receipt = self.link.send(Report(inventory.digest()))
        if receipt.send_inventory:
            return self.link.send(Report(inventory.digest(), inventory))
        return receipt

    def deployable(self, bus=1):
        return f"{self.name}_{address(bus)}"

    def provider(self, bus=1):
        return str(uuid.uuid3(uuid.NAMESPACE_DNS, self.deployable(bus)))


class Cloud:
    # Those whose server is up. The `clock` fixture runs their jobs.
    running: ClassVar = []

    def __init__(self, folder, database_url, placement, nova, config):
        self.folder, self.placement, self.nova = folder, placement, nova
        self.config_file = folder / "server.conf"
        peers = "".join(
            f"[{name}]\nauth_type = none\nendpoint_override = {peer.url}\n"
            for name, peer in {"placement": placement, "nova": nova}.items()
            if peer
        )
        # A test's loop must not be refused on a machine that is fast enough.
        rate = "" if "calls_per_second" in config else "[api]\ncalls_per_second = 1000000\n"
        self.config_file.write_text(
            f"{rate}[database]\nconnection = {database_url}\n{peers}{config}"
        )
        self._port = 0
        self.closing = threading.Event()
        self.hosts = {}
        # As with a waiting long poll, an agent reports as soon as a release asks it to.
        self.agents_listen = True
        self.start()
        self.join_token = self._first_token("join", kind=local.JOIN)
        self._admin_token = self._first_token(
            "admin", project_id="admin", roles=("admin", "service")
        )
        self.admin = User(self, self._admin_token, self._admin_token)
        # Nova calls with its user's token, and its own as the service token.
        self.alpha = self.user("member", "alpha", via_nova=True)
        self._profiles = set()

    def _first_token(self, name, **more):
        """Only the first server of a database makes token files."""
        if (file := self.folder / f"{name}-token").exists():
            return file.read_text().strip()
        return self.service.db.write(local.create, None, name, **more)

    def start(self):
        config = Config([self.config_file])
        self.service = Service(config, ServerSettings.read(config), self.folder)
        self.service.ready.set()
        sock = http.listen("127.0.0.1", self._port or free_port())
        self._port, self.url = sock.getsockname()[1], http.url_of(sock, None)
        self._server = http.http_server(self.service.app, None, self.service.end_waits)
        self._thread = threading.Thread(target=self._server.run, args=([sock],))
        self._thread.start()
        Cloud.running.append(self)

    def close(self):
        self.closing.set()
        self._stop()

    def _stop(self):
        with suppress(ValueError):  # A test may have closed it already.
            Cloud.running.remove(self)
        self._server.should_exit = True
        self._thread.join()
        self.service.close()

    def restart(self):
        self._stop()
        self.start()

    @contextmanager
    def outage(self):
        self._stop()
        try:
            yield
        finally:
            self.start()

    def settle(self):
        self.service.conductor.periodic_jobs.settle()
        if self.answer_checks():
            self.service.conductor.periodic_jobs.settle()

    def answer_checks(self):
        asked = []
        with suppress(AccelyardError):  # Some tests take the database away.
            asked = self.sql(_ASKED_HOSTS) if self.agents_listen and self.hosts else []
            for (name,) in asked:
                if name in self.hosts:
                    self.hosts[name].report()
        return bool(asked)

    def sql(self, text):
        """For history, which is stored and has no API."""
        return self.service.db.read(lambda conn: conn.execute(sa.text(text)).all())

    def token(self, *roles, project="alpha"):
        return self.service.db.write(local.create, None, "user", project_id=project, roles=roles)

    def user(self, role, project="alpha", *, via_nova=False):
        token = self.token(*filter(None, [role]), project=project)
        return User(self, token, self._admin_token if via_nova else None)

    def add_host(self, name="a", *, gpus=0, root=True, config=""):
        if self.placement and root:
            self.placement.add_provider(name if root is True else root)
        host = Host(self, name, config)
        for bus in range(1, gpus + 1):
            host.machine.plug(address(bus), T4)
        if gpus:
            host.report()
        return host

    def add_profile(self, name, *groups):
        response = self.admin.call("POST", PROFILES, [{"name": name, "groups": groups}])
        assert response.status_code == 201, response.text
        self._profiles.add(name)
        return response.json()

    def request(self, profile="PGPU", *, by=None):
        """One ARQ's UUID."""
        self._need(profile)
        response = (by or self.alpha).call("POST", ARQS, {"device_profile_name": profile})
        assert response.status_code == 201, response.text
        (arq,) = response.json()["arqs"]
        return arq["uuid"]

    def bind(self, arq, host, bus=1, *, instance=None, hostname=None, by=None):
        wanted = operations(hostname or host.name, host.provider(bus), instance or new_uuid())
        return (by or self.alpha).call("PATCH", ARQS, {arq: wanted})

    def boot(self, host, bus=1, *, profile="PGPU", instance=None, by=None):
        """Request and bind. Returns the bound ARQ."""
        arq = self.request(profile, by=by)
        response = self.bind(arq, host, bus, instance=instance, by=by)
        assert response.status_code == 202, response.text
        return self.arq(arq)

    def release(self, arq, *, by=None):
        response = (by or self.alpha).call("DELETE", f"{ARQS}?instance={arq['instance_uuid']}")
        assert response.status_code == 204, response.text

    def claim(self, profile="PGPU", *, by=None, **more):
        self._need(profile)
        return (by or self.admin).call("POST", CLAIMS, {"profile": profile, **more})

    def _need(self, profile):
        """An unknown profile is made, asking for one of the class so named."""
        if profile not in self._profiles:
            self.add_profile(profile, {f"resources:{profile}": "1"})

    def arq(self, arq_uuid):
        return self.admin.get(f"{ARQS}/{arq_uuid}")

    def arqs(self):
        return self.admin.get(ARQS)["arqs"]

    def state(self, arq_uuid):
        return self.arq(arq_uuid)["state"]

    def devices(self):
        return self.admin.get("/api/v1/devices")["devices"]

    def device(self, host, bus=1):
        wanted = (host.name, address(bus))
        return next((d for d in self.devices() if (d["host"], d["local_id"]) == wanted), None)

    def set_status(self, host, action, bus=1):
        path = f"/v2/devices/{self.device(host, bus)['uuid']}/{action}"
        assert self.admin.call("POST", path).status_code == 204

    def problems(self, host):
        (shown,) = (h for h in self.admin.get("/api/v1/hosts")["hosts"] if h["name"] == host.name)
        return " ".join(shown["problems"])


def state_and_reserved(cloud, host):
    """Run the server's jobs, and return the device's state and what Placement has reserved."""
    cloud.settle()
    ((_, reserved),) = cloud.placement.inventories(host.deployable()).values()
    return cloud.device(host)["state"], reserved
