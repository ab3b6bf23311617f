"""`accelyard serve`"""

import logging
from contextlib import ExitStack, closing
from pathlib import Path

from accelyard.agent.discovery import Discovery
from accelyard.cli import logs
from accelyard.cli.welcome import Welcome
from accelyard.config.clusters import read_clusters
from accelyard.config.files import Config
from accelyard.config.mistakes import read_config
from accelyard.config.settings import ServerSettings, database_url, state_folder
from accelyard.server.embedded_agents import this_host
from accelyard.server.process import Scenario, ServerProcess
from accelyard.simulation.fleet import SAMPLE_IMAGE, demo_fleet
from accelyard.store.admin.schema import open_database

LOG = logging.getLogger(__name__)


def run(
    config_files: list[Path],
    port: int | None,
    state_dir: Path | None,
    *,
    workers: int | None,
    with_agent: bool,
    demo: bool,
    hosts: int | None,
    pace: int,
) -> None:
    """Run the server until it is stopped. With `hosts`, the demo has that many identical hosts."""
    config = read_config(config_files)
    logs.set_up(config, "serve")
    # By default, made-up hosts stay out of the database that a real fleet would use.
    folder = state_folder(config, state_dir, "accelyard-demo" if demo else "accelyard")
    with closing(ServerProcess(config, folder, port, workers, demo=demo)) as server:
        simulated = demo_fleet(folder / "simulation", hosts) if demo else {}
        is_mixed = demo and hosts is None
        welcome = Welcome(
            folder=folder,
            keystone=server.settings.keystone,
            simulated_hosts=len(simulated),
            sample_image=folder / "simulation" / SAMPLE_IMAGE if is_mixed else None,
        )

        def serve() -> None:
            real = this_host(config, folder) if with_agent and server.is_first else {}
            with ExitStack() as stack:
                args = (config, server.settings, folder, simulated, with_agent, pace, stack)
                server.run(simulated | real, _demo(*args) if is_mixed else None, welcome.show)

        server.in_each_worker(serve)


def _demo(
    config: Config,
    settings: ServerSettings,
    folder: Path,
    fleet: dict[str, Discovery],
    with_agent: bool,
    pace: int,
    stack: ExitStack,
) -> Scenario | None:
    """Return the demo's holders and history, or None if they could mix with real ones.

    They must never reach a real cloud either.
    """
    from accelyard.demo import Demo  # No other server needs this import.

    if not (settings.keystone or settings.placement or settings.nova):
        all_simulated = not (read_clusters(config) or with_agent)
        db = stack.enter_context(closing(open_database(database_url(config, folder))))
        demo = Demo(db, fleet, pace)
        if demo.is_seeded() or (all_simulated and demo.can_seed()):
            return demo
    LOG.warning(
        "The demo adds no holders, clusters or history here, since they could mix with real ones. "
        "To see them, start it with a new state folder and no configuration."
    )
    return None
