"""`accelyard agent`"""

import logging
import os
import signal
import threading
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from accelyard.agent.discovery import Discovery, own_fqdn
from accelyard.agent.enforcement.enforcer import enforce_as_saved, start_enforcing
from accelyard.agent.lending.extra import make_lender
from accelyard.agent.link import HttpLink
from accelyard.agent.loop import Agent, keep_reporting, keep_reporting_faults, start_watching
from accelyard.agent.sharing import local_socket
from accelyard.agent.worker import Worker, keep_polling
from accelyard.cli import logs
from accelyard.cli.agent_options import check_url, fingerprint_from
from accelyard.config.files import Config
from accelyard.config.lending import read_lending
from accelyard.config.mistakes import read_config
from accelyard.config.secret_files import make_private_folder, read_secret
from accelyard.config.settings import AgentSettings, report_interval, service_login, state_folder
from accelyard.model.errors import BadConfiguration
from accelyard.model.people.local_calls import socket_path

if TYPE_CHECKING:
    from accelyard.openstack.peer import Peer

LOG = logging.getLogger(__name__)


def run(
    config_files: list[Path],
    server: str | None,
    join_file: Path | None,
    state_dir: Path | None,
    root: Path,
) -> None:
    config = read_config(config_files)
    logs.set_up(config, "agent")
    settings, interval = AgentSettings.read(config), report_interval(config)
    settings.require_nova_files(root)
    folder = state_folder(config, state_dir)
    discovery = Discovery(settings, config, root.absolute(), own_fqdn(), folder)
    link = connect(config, settings, server, join_file, folder)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    LOG.info("Reporting as %s, every %d s.", settings.host, interval)
    enforcer = start_enforcing(settings, root.absolute(), folder, link.access)
    lender = make_lender(read_lending(config, root.absolute()), discovery, folder)
    agent = Agent(discovery, link.send, enforcer=enforcer, lender=lender)
    if lender:
        lender.start(agent.report)
    worker = Worker(discovery, link, agent.report, folder, stop)
    poller = threading.Thread(target=keep_polling, args=(worker, link.poll, stop), daemon=True)

    def report() -> bool:
        changed = agent.report()
        # Polling starts after the first report, which proves that the host is enrolled.
        if poller.ident is None:
            poller.start()
            start_watching(agent, stop)
        return changed

    threading.Thread(target=keep_reporting_faults, args=([agent], stop), daemon=True).start()
    path = socket_path(root.absolute()) if settings.local_socket else None
    stopping_lender = closing(lender) if lender else nullcontext()
    with closing(link), stopping_lender, local_socket.serving(path, link.forward):
        keep_reporting(report, interval, stop)
    # Threads that wait on the server cannot be joined, and Python's own clean-up races with them.
    logging.shutdown()
    os._exit(0)


def enforce_only(config_files: list[Path], state_dir: Path | None, root: Path) -> None:
    config = read_config(config_files)
    logs.set_up(config, "agent")
    enforce_as_saved(AgentSettings.read(config), root.absolute(), state_folder(config, state_dir))


def connect(
    config: Config,
    settings: AgentSettings,
    server: str | None,
    join_file: Path | None,
    state_dir: Path,
) -> HttpLink:
    """Make the link to the server. Keystone stands in for a missing URL or join token."""
    if server:
        check_url(server)
    catalog = None if server and join_file else _catalog(config)
    if not server and not catalog:
        raise BadConfiguration(
            "Say where the server is: give --server and --join-token-file, "
            "or a --config-file with Keystone credentials under [placement]."
        )

    def enrolment_token() -> str:
        if join_file:
            return read_secret(join_file)
        if catalog:
            return catalog.token()
        raise BadConfiguration("This host is not enrolled: give --join-token-file.")

    make_private_folder(state_dir)
    return HttpLink(
        settings.host,
        state_dir,
        server_url=catalog.url if catalog and not server else lambda: str(server),
        enrolment_token=enrolment_token,
        verify=settings.ca_file or (catalog.verify if catalog else True),
        fingerprint=lambda: fingerprint_from(join_file),
        fqdn=own_fqdn(),
        provider_name=settings.provider_name,
    )


def _catalog(config: Config) -> "Peer | None":
    if section := service_login(config):
        # This import is slow, and only Keystone needs it.
        from accelyard.openstack.peer import Peer

        return Peer(config, section, "accelerator", borrowed=True)
    return None
