"""Wire the server's parts together."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from accelyard.api.app import Api
from accelyard.api.request import ApiContext
from accelyard.auth import first_tokens, local
from accelyard.auth.gate import Gate
from accelyard.auth.identity import Identity
from accelyard.auth.logins import Logins
from accelyard.auth.passwords import Passwords
from accelyard.auth.policy import Policy
from accelyard.auth.proxies import ForwardedClient, Proxies
from accelyard.auth.sessions import Sessions
from accelyard.conductor.kubernetes_sync.cluster_sync import Source
from accelyard.conductor.service import Conductor
from accelyard.conductor.work.images import Images
from accelyard.config.clusters import ClusterSettings, read_clusters
from accelyard.config.files import Config, explained
from accelyard.config.health import read_health
from accelyard.config.idle import read_idle
from accelyard.config.notify import NotifySettings
from accelyard.config.rpc import read_rpc
from accelyard.config.settings import ServerSettings
from accelyard.dashboard.app import Dashboard
from accelyard.dashboard.context import DashboardContext
from accelyard.dashboard.request import PREFIX
from accelyard.model.loans.on_demand import Demand
from accelyard.openstack.glance import Glance
from accelyard.openstack.nova import Nova
from accelyard.openstack.placement import Placement
from accelyard.openstack.web import Web
from accelyard.server import database as server_database
from accelyard.server import receivers
from accelyard.server.jobs import notification_jobs, periodic_jobs, use_job
from accelyard.server.replica import Presence
from accelyard.server.simulator import DemoSimulator
from accelyard.server.tls import Transport, prepare
from accelyard.server.workers import Shared
from accelyard.store import users
from accelyard.store.database import Damaged

if TYPE_CHECKING:
    from accelyard.cyborg_rpc.wiring import Bridge

LOG = logging.getLogger(__name__)


class Service:
    """All of a server but its sockets.

    The state folder must exist. The periodic jobs are added but not started.
    """

    def __init__(
        self,
        config: Config,
        settings: ServerSettings,
        state_dir: Path,
        *,
        transport: Transport | None = None,
        simulated: bool = False,
        more_clusters: Sequence[Source] = (),
        shared: Shared | None = None,
    ) -> None:
        shared = shared or Shared.new(settings)
        # Every mistake in the configuration is raised before the database is touched.
        policy = Policy(config)
        health = read_health(config)
        idle = read_idle(config)
        keystone = _keystone(config) if settings.keystone else None
        placement = Placement(config) if settings.placement else None
        nova = Nova(config) if settings.nova else None
        login = settings.glance_login
        glance = Glance(config, login, as_user=settings.keystone) if login else None
        web = Web(settings.image_url_prefixes)
        clusters = [*map(_cluster, read_clusters(config)), *more_clusters]
        passwords = Passwords(config) if keystone else None
        bridge = _bridge(config)
        notify = NotifySettings.read(config)
        notified = receivers.configured(config, notify, self._listed_address)
        if simulated and not notified:
            notified = receivers.previews()
        for section, peer in (("placement", placement), ("nova", nova)):
            if keystone and not peer:
                LOG.warning("[%s] has no auth_type, so that service is not told anything.", section)

        self.db = server_database.open_for_serving(config, state_dir)
        if shared.writer_lock:
            self.db.share_writer_lock(shared.writer_lock)
        self.presence = Presence(self.db)
        try:
            self.tls, self.authority = prepare(transport or Transport(), self.db, state_dir)
            first_tokens.ensure_files(self.db, state_dir, self.authority, admin=keystone is None)
            with suppress(Damaged):  # /healthz and the doctor report the damage.
                self.presence.announce()
        except BaseException:
            self.db.close()
            raise
        self.conductor = Conductor(
            self.db,
            placement,
            nova,
            Images(self.db, glance, web, settings.max_image_size),
            clusters,
            health=health,
            bind_deadline=settings.bind_deadline,
            stuck_timeout=settings.stuck_timeout,
            host_grace_period=settings.host_grace_period,
            reservation_lapse=timedelta(hours=settings.reservation_lapse_hours),
            bind_times=shared.bind_times,
            lease_owner=shared.lease_owner,
            cyborg_agents=bridge is not None,
            receivers=notified,
        )
        self.conductor.periodic_jobs.add(
            *periodic_jobs(self.conductor, settings, placement, nova, clusters),
            use_job(self.db, idle),
            self.presence.job,
            *notification_jobs(self.conductor, notify),
        )
        server_database.watch_for_restores(self.conductor, config, state_dir)
        if bridge:
            bridge.join(self.conductor)
        gate = Gate(self.db, keystone or local.LocalIdentity(self.db), policy)
        proxies = Proxies(settings.trusted_proxies, settings.trust_any_proxy)
        self.simulator = DemoSimulator(self.conductor) if simulated else None
        logins = Logins(self.db, keystone=keystone is not None)
        context = ApiContext(
            conductor=self.conductor,
            gate=gate,
            logins=logins,
            rates=shared.rates,
            dashboard_port=lambda: self.dashboard.own_port,
            max_metric_cards=settings.max_metric_cards,
            public_endpoint=settings.public_endpoint,
            proxies=proxies,
            authority=self.authority,
            simulator=self.simulator,
        )
        self.conductor.queue.on_change = context.claim_polls.poke
        self.ready = context.ready
        self.end_waits = context.end_waits
        self._api = Api(context)
        api: ASGIApp = self._api
        if settings.cors_origins:
            api = CORSMiddleware(
                self._api,
                settings.cors_origins,
                allow_methods=["GET", "POST", "PATCH", "DELETE"],
                allow_headers=["*"],
                expose_headers=["OpenStack-API-Version", "X-OpenStack-Request-Id", "Retry-After"],
            )
        pages = DashboardContext(
            conductor=self.conductor,
            gate=gate,
            logins=logins,
            sessions=Sessions(self.db),
            passwords=passwords,
            attempts=shared.attempts,
            rates=shared.rates,
            simulator=self.simulator,
        )
        self.dashboard: Dashboard = Dashboard(pages, api)
        self.app: ASGIApp = ForwardedClient(self.dashboard, proxies, PREFIX)

    def _listed_address(self, name: str) -> str | None:
        return self.db.read(users.email_of, name)

    def close(self) -> None:
        self.conductor.periodic_jobs.stop()
        self.dashboard.close()
        self._api.close()
        self.db.close()


def _keystone(config: Config) -> Identity:
    from accelyard.auth.keystone import KeystoneIdentity  # This import is slow.

    return KeystoneIdentity(config)


def _bridge(config: Config) -> "Bridge | None":
    if not (settings := read_rpc(config)):
        return None
    if not find_spec("oslo_messaging"):  # Every cyborg.conf has the option, so it is no error.
        LOG.warning(
            "Cyborg agents are not served. Install accelyard[rpc], "
            "or set [conductor] stock_agents = false."
        )
        return None
    from accelyard.cyborg_rpc.wiring import Bridge

    with explained("[oslo_messaging_rabbit]"):
        bridge = Bridge(config.oslo, settings)
    config.read_for_library("oslo_messaging_rabbit")
    return bridge


def _cluster(settings: ClusterSettings) -> Source:
    # This import is slow, and only clusters need it.
    from accelyard.kubernetes.demand import pending_pods
    from accelyard.kubernetes.informer import Cluster
    from accelyard.telemetry.source import Telemetry

    prometheus, policy = settings.prometheus, settings.on_demand
    telemetry = Telemetry(prometheus, settings.metrics_file) if prometheus else None
    return Source(
        cluster=Cluster(settings),
        telemetry=telemetry,
        telemetry_interval=settings.telemetry_interval,
        demand=Demand(policy, partial(pending_pods, settings)) if policy else None,
    )
