"""Data that an earlier release stored."""

from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext

from accelyard.store import tables
from accelyard.store.database import Database
from accelyard.store.schema import VERSION_TABLE


def rows(conn):
    return {
        table: conn.execute(table.select().order_by(table.c.id)).mappings().all()
        for table in tables.metadata.sorted_tables
        if table is not tables.leases
    }


def go_back(conn, revision):
    """The same rows, in the tables that the migrations up to this one make."""
    stored = rows(conn)
    tables.metadata.drop_all(conn)
    conn.exec_driver_sql(f"DROP TABLE {VERSION_TABLE}")
    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", "accelyard.store:migrations")
    command.upgrade(config, revision)
    conn.execute(tables.uptime.delete())
    for table, found in stored.items():
        if found:
            names = [column["name"] for column in sa.inspect(conn).get_columns(table.name)]
            old = sa.table(table.name, *(sa.column(name, table.c[name].type) for name in names))
            conn.execute(old.insert(), [{name: row[name] for name in names} for row in found])
    return stored


@pytest.mark.parametrize("cut_short", [False, True])
def test_the_upgrade_for_clusters_keeps_every_row(make_cloud, database_url, cut_short):
    cloud = make_cloud(alone=True)
    host = cloud.add_host(gpus=2)
    cloud.release(cloud.boot(host, 2))
    arq, devices = cloud.boot(host), cloud.devices()
    cloud.close()
    with closing(Database(database_url)) as db:
        stored = db.write(go_back, "0002")
        if cut_short:  # As MariaDB leaves it after a crash: some of the statements are done.
            for statement in (
                "ALTER TABLE accelyard_devices ADD COLUMN id_key VARCHAR(255)",
                "CREATE INDEX ix_accelyard_devices_id_key ON accelyard_devices (id_key)",
                "ALTER TABLE accelyard_devices ADD COLUMN place_key VARCHAR(255)",
            ):
                db.write(lambda conn, sql=statement: conn.exec_driver_sql(sql))
            db.write(tables.clusters.create)
    cloud.start()

    def differences(conn):
        context = MigrationContext.configure(conn, opts={"version_table": VERSION_TABLE})
        return compare_metadata(context, tables.metadata)

    assert cloud.service.db.read(rows) == stored
    assert cloud.service.db.read(differences) == []
    assert (cloud.arq(arq["uuid"]), cloud.devices()) == (arq, devices)
