"""The real Placement, on MariaDB and without Keystone, with a provider for each host and card.

Its API takes three writes for each card, so its tables are filled with SQL, and the hosts are
marked as published. Some are not: the server must then find their providers right as they are.
"""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from accelyard.conductor.fleet.agent_devices import traits_of
from accelyard.conductor.openstack_sync.publisher import FEW_HOSTS
from accelyard.model.names import new_uuid
from accelyard.openstack.placement import inventory
from accelyard.store import current_holds, deployables, devices, hosts, tables
from accelyard.store.database import Database, utcnow
from cybench.client import Client
from oslab import LabError, configs, database, processes
from oslab.client import answers
from oslab.layout import ADDRESS, Lab
from rig import databases, hardware
from rig.timing import wait_until

LEFT_TO_THE_SERVER = 3


class Placement:
    def __init__(self, lab: Lab) -> None:
        self._lab, url = lab, lab.database_url("placement")
        configs.write_all(lab)
        database.start(lab)  # Only for its migrated databases.
        processes.stop(lab, ["mariadb"], grace=60)
        databases.start(lab, "mariadb")
        (lab.etc / "placement.conf").write_text(
            f"[api]\nauth_strategy = noauth2\n[placement_database]\nconnection = {url}\n"
        )
        processes.start(lab, "placement", [
            lab.program("gunicorn"), f"--bind={ADDRESS}:{lab.port('placement')}", "--threads=4",
            "--timeout=0", "--no-control-socket", "placement.wsgi.api",
        ], {"OS_PLACEMENT_CONFIG_DIR": str(lab.etc)})  # fmt: skip
        processes.wait(lab, "placement", lambda: answers(lab.url("placement")))
        self._api = Client(lab.url("placement"), token="admin", api_version="placement 1.26")
        self._engine = sa.create_engine(url, poolclass=sa.NullPool)

    @property
    def options(self) -> str:
        """The section of Accelyard's configuration."""
        url = self._lab.url("placement")
        return f"[placement]\nauth_type = admin_token\ntoken = admin\nendpoint = {url}\n"

    def fill(self, db: Database) -> None:
        """Give it what Nova and Accelyard would have: providers, and the VMs' allocations."""
        cards, held = db.read(deployables.every), db.read(current_holds.every)
        attributes = db.read(devices.attributes_of, [cards[0].deployable_id])
        traits = traits_of(attributes[cards[0].deployable_id])  # All cards are alike.
        for trait in (trait for trait in traits if trait.startswith("CUSTOM_")):
            self._api.call("PUT", f"/traits/{trait}").expect(201, 204)
        # Placement's ids are ours, with the cards' after the hosts'.
        roots = db.read(hosts.page)
        after = max(root.id for root in roots)
        vms = {hold.consumer_uuid: hold.project_id for hold in held}
        projects = {project: key for key, project in enumerate(set(vms.values()), 1)}
        counts = inventory(total=1, reserved=0)
        with self._engine.begin() as conn:
            trait_ids, class_ids = (_ids(conn, table) for table in ("traits", "resource_classes"))
            kind = class_ids[hardware.RESOURCE_CLASS]
            ids = [after + card.deployable_id for card in cards]
            nodes = {root.id: new_uuid() for root in roots}
            providers = [
                (root.id, nodes[root.id], root.name, root.id, None, 0) for root in roots
            ] + [
                (key, card.provider_uuid, card.name, card.host_id, card.host_id, 0)
                for key, card in zip(ids, cards, strict=True)
            ]
            columns = "id uuid name root_provider_id parent_provider_id generation"
            _insert(conn, "resource_providers", columns, providers)
            columns = " ".join(("resource_provider_id", "resource_class_id", *counts))
            _insert(conn, "inventories", columns, ((key, kind, *counts.values()) for key in ids))
            pairs = ((key, trait_ids[trait]) for key in ids for trait in traits)
            _insert(conn, "resource_provider_traits", "resource_provider_id trait_id", pairs)
            _insert(conn, "users", "id external_id", [(1, "user")])
            _insert(conn, "projects", "external_id id", projects.items())
            consumers = ((vm, projects[project], 1) for vm, project in vms.items())
            _insert(conn, "consumers", "uuid project_id user_id", consumers)
            used = ((after + hold.deployable_id, hold.consumer_uuid, kind, 1) for hold in held)
            columns = "resource_provider_id consumer_id resource_class_id used"
            _insert(conn, "allocations", columns, used)
            conn.exec_driver_sql("ANALYZE TABLE resource_providers, inventories, allocations")
        # A small fleet's first audit is not paced, and must be over before anything is measured.
        published = list(nodes)[LEFT_TO_THE_SERVER:] if len(nodes) > FEW_HOSTS else []
        db.write(_mark_published, {key: nodes[key] for key in published}, traits)

    def require_agreement(self, db: Database, free_cards: int) -> None:
        """Fail unless the server has changed nothing, and Placement offers just the free cards."""
        wait_until(lambda: not db.read(hosts.unpublished), "the server to publish its hosts")
        with self._engine.connect() as conn:  # Any write to a provider raises its generation.
            writes = conn.exec_driver_sql("SELECT SUM(generation) FROM resource_providers").scalar()
        query = f"/resource_providers?resources={hardware.RESOURCE_CLASS}:1"
        offered = len(self._api.get(query)["resource_providers"])
        if writes or offered != free_cards:
            raise LabError(
                f"Placement was filled wrongly: the server made {writes} changes, and it offers "
                f"{offered} cards, not {free_cards}"
            )


def _mark_published(conn: sa.Connection, nodes: dict[int, str], traits: Iterable[str]) -> None:
    for host in hosts.with_ids(conn, nodes):
        hosts.update(conn, host.id, root_uuid=nodes[host.id], root_name=host.name)
        hosts.mark_published(conn, host.id, host.revision, None)
    conn.execute(tables.deployables.update().values(published_traits=sorted(traits)))


def _ids(conn: sa.Connection, table: str) -> dict[str, int]:
    return {row.name: row.id for row in conn.exec_driver_sql(f"SELECT name, id FROM {table}")}


def _insert(
    conn: sa.Connection, table: str, columns: str, rows: Iterable[Sequence[object]]
) -> None:
    # Placement fails to list providers of which only some have a time.
    names, now = [*columns.split(), "created_at"], utcnow()
    statement = sa.table(table, *map(sa.column, names)).insert()
    conn.execute(statement, [dict(zip(names, (*row, now), strict=True)) for row in rows])
