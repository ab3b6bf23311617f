"""Check the server's options, and try its peers."""

from contextlib import closing
from functools import partial

from starlette.responses import Response

from accelyard.auth.policy import Policy
from accelyard.cli.checks import broker, openstack
from accelyard.cli.checks.examination import Examination, is_writable_folder
from accelyard.config.clusters import ClusterSettings, PrometheusSettings, read_clusters
from accelyard.config.cyborg import cyborg_source
from accelyard.config.dashboard import own_port
from accelyard.config.health import read_health
from accelyard.config.options.server import DEFAULT_PORT
from accelyard.config.settings import ServerSettings, database_url
from accelyard.model.errors import BadConfiguration
from accelyard.openstack.web import Web
from accelyard.server import database as server_database
from accelyard.server import http, tls
from accelyard.store import cyborg, imports
from accelyard.store.admin import revisions
from accelyard.store.database import Database


def examine(exam: Examination) -> None:
    config = exam.config
    if settings := exam.read("server", lambda: ServerSettings.read(config)):
        exam.read("listener", lambda: _listener(exam, settings))
        exam.read("images", lambda: Web(settings.image_url_prefixes))
    exam.read("dashboard", lambda: own_port(config, DEFAULT_PORT))
    exam.read("policy", lambda: Policy(config))
    exam.read("health", lambda: read_health(config))
    exam.read("database", lambda: _database(exam))
    exam.read("database", lambda: cyborg_source(config))
    openstack.examine(exam)
    exam.read("broker", lambda: broker.examine(exam))
    for cluster in exam.read("kubernetes", lambda: read_clusters(config)) or ():
        exam.read(f"cluster {cluster.name}", partial(_cluster, exam, cluster))


def _listener(exam: Examination, settings: ServerSettings) -> None:
    try:
        # Any port will do, since a running server has the real one.
        with http.listen(settings.address, 0) as sock:
            bound = sock.getsockname()[0]
    except (BadConfiguration, TypeError, UnicodeError):
        raise BadConfiguration(
            f"[api] host_ip: {settings.address} is not an address of this machine."
        ) from None
    transport = tls.without_catalog(exam.config, settings, bound)
    http.http_server(Response(), transport.tls, lambda: None)
    message = f"{transport.mode.value} on {settings.address}, port {settings.port}."
    if tls.depends_on_catalog(settings, transport):
        message += " It is plain HTTP instead if Keystone's catalog has an http:// endpoint for it."
    exam.note("ok", "listener", message)


def _database(exam: Examination) -> None:
    url = database_url(exam.config, exam.folder)
    Database(url).close()  # This refuses a bad URL without connecting.
    file = revisions.sqlite_file(url)
    if file and file.parent != exam.folder and not is_writable_folder(file.parent):
        raise BadConfiguration(f"[database] connection: cannot write in {file.parent}.")

    def try_it() -> str:
        server_database.check(exam.config, exam.folder)
        return _try_database(url)

    exam.add_peer("database", try_it)


def _try_database(url: str) -> str:
    name = revisions.name_of(url)
    with revisions.looking_at(url) as conn:
        revision = conn and revisions.usable(conn)
        if conn and cyborg.row_counts(conn) and not imports.get(conn):
            raise BadConfiguration(
                f"{name} holds Cyborg data that has not been imported, so the server will not "
                "start. See: accelyard import-cyborg --help"
            )
    if revision == revisions.newest():
        return f"{name} has schema {revision}, the newest."
    if revision and revision > revisions.newest():
        return f"{name} has schema {revision}, from a newer release. This one can still use it."
    if revision:
        return f"{name} has schema {revision}, which the server will upgrade."
    return f"{name} has no schema yet, and the server will make it."


def _cluster(exam: Examination, settings: ClusterSettings) -> None:
    # This import is slow, and only clusters need it.
    from accelyard.kubernetes.informer import Cluster
    from accelyard.telemetry.source import Telemetry

    Cluster(settings)
    exam.add_peer(f"cluster {settings.name}", lambda: _try_cluster(settings))
    if prometheus := settings.prometheus:
        Telemetry(prometheus, settings.metrics_file)
        exam.add_peer(f"prometheus of {settings.name}", lambda: _try_prometheus(prometheus))


def _try_cluster(settings: ClusterSettings) -> str:
    from msgspec import Raw

    from accelyard.kubernetes.client import Client

    with closing(Client(settings)) as client:
        paths = dict.fromkeys(("nodes", "pods"), "/api/v1")
        if dra := client.dra_path():
            paths |= dict.fromkeys(("resourceslices", "resourceclaims"), dra)
        for kind, base in paths.items():
            next(client.pages(f"{base}/{kind}", {"limit": "1"}, Raw))
    return f"It lists {', '.join(paths)}."


def _try_prometheus(settings: PrometheusSettings) -> str:
    from accelyard.telemetry.prometheus import Prometheus

    with closing(Prometheus(settings)) as prometheus:
        return f"It answers. Targets: {len(prometheus.query('up', (), None))}."
