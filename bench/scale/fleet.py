"""Fill a database through the use cases, and serve it. Every other card is bound."""

import itertools
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import msgspec
import trustme
from sqlalchemy import Connection

from accelyard.auth import local
from accelyard.conductor.allocation import arqs, binding, profiles
from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.inventory import enrolment, reports
from accelyard.model.allocation.arqs import Binding
from accelyard.model.allocation.profiles import NewProfile
from accelyard.model.caller import Caller
from accelyard.model.credentials import PREFIX, hash_secret
from accelyard.model.names import new_uuid
from accelyard.model.protocol import Enrolment
from accelyard.store import deployables
from accelyard.store.admin.schema import open_database
from cybench.api import Target
from cybench.client import Client
from oslab import install
from oslab.layout import ADDRESS, Lab, default_cache
from rig import databases, folders, hardware, servers
from scale.placement import Placement

PROFILE = "one-card"
BOUND_PER_HOST = hardware.CARDS // 2
# The callers are in the first, which so grows with the fleet.
PROJECTS = [f"project{number}" for number in range(10)]
HOSTS_PER_TRANSACTION = 50
_FILLING_PROFILE = "half-a-host"
_RULES = BindRules(tell_nova=False, verify_owner=False, timeout=timedelta(minutes=5))


@dataclass(frozen=True)
class Deployment:
    lab: Lab
    url: str
    hosts: int
    nova: servers.NovaStub
    admin_token: str
    tenant_token: str
    # Two cards that nobody holds. The benchmark itself speaks for the host of the second.
    free: Target
    checked: Target
    checked_host: int

    def admin(self, prefix: str) -> Client:
        return Client(self.url + prefix, token=self.admin_token)

    def tenant(self) -> Client:
        return Client(f"{self.url}/v2", token=self.tenant_token, service_token=self.admin_token)


def credential(host: str) -> str:
    """Return a host's credential. It is no secret: it opens only a throw-away local server."""
    return f"{PREFIX}bench-{host}"


@contextmanager
def served(
    hosts: int,
    database: str,
    port_base: int,
    *,
    fresh: bool,
    with_placement: bool = False,
    with_tls: bool = False,
) -> Iterator[Deployment]:
    fill = partial(_fill, hosts, database)
    data = folders.cached(f"scale-{database}-{hosts}", port_base, None, fill, fresh=fresh)
    venv = install.virtual_environment(default_cache()) if with_placement else None
    with folders.scratch_lab(port_base, venv, data) as lab:
        placement = Placement(lab) if with_placement else None
        connection, nova = databases.start(lab, database), servers.NovaStub(lab)
        (config := lab.etc / "accelyard.conf").write_text(
            f"[database]\nconnection = {connection}\n"
            # No host may be withdrawn because its agent has not connected yet.
            "[conductor]\nhost_grace_period = 86400\n"
            # One admin and one agent call as fast as they can.
            "[api]\ncalls_per_second = 1000000\n"
            "[nova]\nauth_type = admin_token\ntoken = stub\n"
            f"endpoint_override = {lab.url('nova-api')}/v2.1\n"
            + (placement.options if placement else "")
            + (_tls_options(lab) if with_tls else "")
        )
        url = lab.url("accelerator").replace("http", "https" if with_tls else "http")
        with closing(open_database(connection)) as db:
            member = db.write(local.create, None, "user", project_id=PROJECTS[0], roles=["member"])
            free, checked = (
                db.read(_free_card, hardware.host_name(hosts // 2 + step)) for step in (0, 1)
            )
            if placement:
                placement.fill(db)
            if database == "postgresql":  # Or its plans would change in the middle of a run.
                db.write(Connection.exec_driver_sql, "ANALYZE")
            servers.start_accelyard(lab, config, url=url)
            if placement:
                placement.require_agreement(db, hosts * (hardware.CARDS - BOUND_PER_HOST))
        yield Deployment(
            lab=lab,
            url=url,
            hosts=hosts,
            nova=nova,
            admin_token=(servers.state_folder(lab) / "admin-token").read_text().strip(),
            tenant_token=member,
            free=free,
            checked=checked,
            checked_host=hosts // 2 + 1,
        )


def _tls_options(lab: Lab) -> str:
    """Make the server a certificate, which this process then trusts."""
    authority, own, trusted = trustme.CA(), lab.etc / "server.pem", lab.etc / "ca.pem"
    authority.issue_cert(ADDRESS).private_key_and_cert_chain_pem.write_to_path(str(own))
    authority.cert_pem.write_to_path(str(trusted))
    os.environ["SSL_CERT_FILE"] = str(trusted)
    return f"[api]\nenable_ssl_api = true\n[ssl]\ncert_file = {own}\n"


def _fill(hosts: int, database: str, lab: Lab) -> None:
    with closing(open_database(databases.start(lab, database))) as db:
        for name, cards in ((PROFILE, 1), (_FILLING_PROFILE, BOUND_PER_HOST)):
            groups = [{f"resources:{hardware.RESOURCE_CLASS}": "1"}] * cards
            new = msgspec.convert({"name": name, "groups": groups}, NewProfile)
            db.write(profiles.create, _member(PROJECTS[0]), new)
        for first in range(0, hosts, HOSTS_PER_TRANSACTION):
            db.write(_add_hosts, range(first, min(first + HOSTS_PER_TRANSACTION, hosts)))


def _add_hosts(conn: Connection, numbers: range) -> None:
    for name, project in zip(map(hardware.host_name, numbers), itertools.cycle(PROJECTS)):
        host = enrolment.enrol(conn, None, Enrolment(name, hash_secret(credential(name))))
        inventory, caller, instance = hardware.inventory(name), _member(project), new_uuid()
        reports.apply(conn, host.id, inventory, inventory.digest())
        cards = sorted(deployables.on_host(conn, host.id), key=lambda offer: offer.name)[::2]
        patch = {
            arq.uuid: Binding(
                hostname=name, provider_uuid=card.provider_uuid, instance_uuid=instance
            )
            for arq, card in zip(arqs.create(conn, caller, _FILLING_PROFILE), cards, strict=True)
        }
        binding.apply_patch(conn, caller, patch, _RULES, {})


def _free_card(conn: Connection, name: str) -> Target:
    host = enrolment.identify(conn, credential(name))
    card = max(deployables.on_host(conn, host.id), key=lambda offer: offer.name)
    return Target(
        name=card.name,
        hostname=name,
        rp_uuid=card.provider_uuid,
        resource_class=card.resource_class,
        handles=1,
    )


def _member(project: str) -> Caller:
    return Caller(user_id="user", project_id=project, roles=frozenset({"member"}), via_service=True)
