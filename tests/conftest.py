import gc
import os
import uuid
import zlib
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import compiled_sql, databases
from tests.support.clock import movable_clock
from tests.support.cloud import Cloud
from tests.support.commands import Commands
from tests.support.neighbours import FakeNova, PlacementFront
from tests.support.synced_cluster import SyncedCluster

# These folders depend most on the kind of database, so `--share` does not split them.
ON_EVERY_SERVER = {"claims", "queue", "reservations", "store"}

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--database", choices=databases.KINDS, default="sqlite")
    parser.addoption("--share", action="store_true", help="split the slower tests between servers")
    parser.addoption("--lab", type=Path, help="a running lab, whose Placement replaces the fake")


def pytest_configure(config):
    config.addinivalue_line("markers", "empty_database: with `make_cloud`, start with no tables")
    config.addinivalue_line("markers", "only_on(*kinds): it is about these kinds of --database")


def pytest_collection_modifyitems(config, items):
    """A test that uses no database would only repeat what it did in the run on SQLite."""
    kind = config.getoption("--database")

    def applies(item):
        if marker := item.get_closest_marker("only_on"):
            return kind.replace("mysqlclient", "mariadb") in marker.args
        if config.getoption("--share") and item.path.parent.name not in ON_EVERY_SERVER:
            # Starting real processes costs most, and tells least about the database.
            turns = 12 if "commands" in item.fixturenames else 4
            sharer = {0: "postgresql", 1: "mariadb"}.get(zlib.crc32(item.nodeid.encode()) % turns)
            return kind == sharer and "database_server" in item.fixturenames
        return kind == "sqlite" or "database_server" in item.fixturenames

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture(autouse=True, scope="session")
def _bare_environment(tmp_path_factory):
    """No setting of the developer's, and no proxy, comes between a test and its servers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ:
            if name.startswith("OS_"):
                patch.delenv(name)
        for name in ("no_proxy", "NO_PROXY"):
            patch.setenv(name, f"127.0.0.1,{os.environ.get(name, '')}")
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config-home")))
        patch.setenv("ACCELYARD_SOCKET", "")
        yield


@pytest.fixture(autouse=True)
def _own_home(_bare_environment, tmp_path_factory):
    """A client would find the state folder or the login that an earlier test had left."""
    home = tmp_path_factory.getbasetemp() / "homes" / uuid.uuid4().hex
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(home / "state"))
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        yield


@pytest.fixture(autouse=True, scope="session")
def _as_cheap_as_a_running_server():
    """Like one, compile each statement once, and collect garbage seldom and not in libraries."""
    gc.freeze()
    gc.set_threshold(20_000)
    with compiled_sql.shared_between_engines():
        yield


@pytest.fixture(scope="session")
def database_server(request):
    with databases.server(request.config.getoption("--database")) as server:
        yield server


@pytest.fixture
def database_url(request, database_server, tmp_path):
    """Empty, except that `make_cloud` finds today's schema already there."""
    wants_empty = request.node.get_closest_marker("empty_database")
    with_schema = "make_cloud" in request.fixturenames and not wants_empty
    with database_server.new_database(tmp_path, with_schema=with_schema) as url:
        yield url


@pytest.fixture
def make_cloud(request, database_url, tmp_path):
    """Starts a server with Placement and Nova beside it, or with `alone=True` neither."""
    with ExitStack() as stack:

        def make(config="", *, alone=False):
            placement = nova = None
            if not alone:
                lab = request.config.getoption("--lab")
                placement = stack.enter_context(closing(PlacementFront(lab)))
                nova = stack.enter_context(closing(FakeNova()))
            cloud = Cloud(tmp_path, database_url, placement, nova, config)
            return stack.enter_context(closing(cloud))

        yield make


@pytest.fixture
def cloud(make_cloud):
    return make_cloud()


@pytest.fixture
def clock():
    with movable_clock() as clock:
        yield clock


@pytest.fixture
def fake_cluster(tmp_path):
    with closing(SyncedCluster(tmp_path)) as cluster:
        yield cluster


@pytest.fixture
def follow(fake_cluster, make_cloud):
    """Starts a server that follows the fake cluster, with these options for it."""

    def start(options="", *, alone=True):
        config = f"[kubernetes]\nclusters = a\n{fake_cluster.section(options)}"
        fake_cluster.seen_by(make_cloud(config, alone=alone))
        fake_cluster.wait_for_state("ok")
        return fake_cluster

    return start


@pytest.fixture
def cluster(follow):
    return follow()


@pytest.fixture
def commands(request, tmp_path):
    if "database_url" in request.fixturenames:
        request.getfixturevalue("database_url")  # So that servers stop before it is dropped.
    with closing(Commands(tmp_path)) as commands:
        yield commands
