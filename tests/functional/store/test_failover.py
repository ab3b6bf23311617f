"""A load balancer moves to another database server, and leaves the old connections open."""

import ssl
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa
import trustme

from accelyard.store import leases
from accelyard.store.admin.schema import open_database
from accelyard.store.database import Database
from tests.support import databases
from tests.support.cloud import Cloud
from tests.support.relay import Relay
from tests.support.statements import sent_to_the_driver
from tests.support.waiting import free_port


@contextmanager
def cloud_behind(relay, database_url, folder, user="test"):
    url = sa.make_url(database_url).set(port=relay.port, username=user).render_as_string()
    with closing(relay), closing(Cloud(folder, url, None, None, "")) as cloud:
        yield cloud


def reconnect(relay, port):
    relay.point_at(port)
    relay.cut()
    relay.repair()


def add_profile(cloud, name="gpu", by=None):
    profile = {"name": name, "groups": [{"resources:PGPU": "1"}]}
    return (by or cloud.admin).call("POST", "/v2/device_profiles", [profile])


def health(cloud):
    return cloud.admin.call("GET", "/healthz").status_code


def fill_the_pool(cloud, connections=6):
    """With more connections than a call has attempts."""
    if connections:
        cloud.service.db.read(lambda _: fill_the_pool(cloud, connections - 1))


@pytest.fixture
def galera_node(tmp_path):
    """It has grants, since without them nobody is bound by `read_only`."""
    (setup := tmp_path / "setup.sql").write_text(
        "CREATE USER test@'127.0.0.1', app@'127.0.0.1';\n"
        "GRANT ALL ON *.* TO test@'127.0.0.1';\nGRANT ALL ON `test%`.* TO app@'127.0.0.1';\n"
    )
    group = f"127.0.0.1:{free_port()}"
    with databases.running(
        databases.mariadb,
        *(f"--init-file={setup}", "--skip-name-resolve", "--binlog-format=ROW", "--wsrep-on=ON"),
        *("--wsrep-provider=/usr/lib/galera/libgalera_smm.so", "--wsrep-cluster-address=gcomm://"),
        f"--wsrep-provider-options=gmcast.listen_addr=tcp://{group};gcache.size=4M",
        f"--wsrep-node-address={group}",
    ) as node:
        yield node


@pytest.mark.only_on("mariadb")
def test_a_demoted_mariadb_or_galera_node_is_left_for_the_new_one(
    galera_node, database_url, tmp_path
):
    new, old_port = sa.make_url(database_url), galera_node.url.port
    galera_node.run(f"CREATE DATABASE {new.database}")
    with closing(open_database(new.set(port=old_port).render_as_string())) as db:
        with sent_to_the_driver() as sent:
            db.write(leases.lock, "name")
        assert [len(statements) for statements in sent] == [1, 1, 1, 1]  # Galera gets no batches.
    relay = Relay(new.port)
    with cloud_behind(relay, database_url, tmp_path, "app") as cloud:
        # They give the errors 1290 and 1047.
        for name, setting in {"a": "read_only = ON", "b": "wsrep_reject_queries = ALL"}.items():
            galera_node.run("SET GLOBAL read_only = OFF")
            reconnect(relay, old_port)
            assert health(cloud) == 200
            fill_the_pool(cloud)
            galera_node.run(f"SET GLOBAL {setting}")
            relay.point_at(new.port)

            assert add_profile(cloud, name, cloud.user("admin")).status_code == 201
            assert health(cloud) == 200

            reconnect(relay, old_port)
            assert health(cloud) == 503


@pytest.mark.only_on("postgresql")
def test_a_postgresql_standby_is_left_for_the_primary(database_url, tmp_path):
    primary = sa.make_url(database_url)
    relay = Relay(primary.port)
    with (
        cloud_behind(relay, database_url, tmp_path) as cloud,
        databases.running(databases.postgresql, primary.port) as standby,
    ):
        reconnect(relay, standby.url.port)
        assert health(cloud) == 503
        refusal = add_profile(cloud)
        assert (refusal.status_code, "read-only" in refusal.text) == (503, True)
        fill_the_pool(cloud)
        relay.point_at(primary.port)

        assert add_profile(cloud).status_code == 201
        assert health(cloud) == 200

        both = f"host=127.0.0.1:{standby.url.port}&host=127.0.0.1:{primary.port}"
        with closing(open_database(f"postgresql://test@/{primary.database}?{both}")) as db:
            db.ping()


@pytest.mark.only_on("mariadb")
def test_connecting_again_loads_no_authorities_and_still_uses_tls(tmp_path, monkeypatch):
    """After a failover every thread connects at once, so a connection must be cheap."""
    trustme.CA().issue_cert("db").private_key_and_cert_chain_pem.write_to_path(tmp_path / "db.pem")
    tls = (f"--ssl-cert={tmp_path / 'db.pem'}", f"--ssl-key={tmp_path / 'db.pem'}")
    with databases.running(databases.mariadb, "--skip-grant-tables", *tls) as server:
        monkeypatch.delattr(ssl.SSLContext, "load_default_certs")
        with closing(Database(server.url.render_as_string())) as db:
            status = db.read(
                lambda conn: conn.exec_driver_sql("SHOW STATUS LIKE 'Ssl_version'").one()
            )

    assert status[1].startswith("TLS")
