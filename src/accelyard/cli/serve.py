"""`accelyard serve`"""

import shlex
import signal
import threading
from contextlib import closing
from functools import partial
from itertools import takewhile
from pathlib import Path

from accelyard.agent.discovery import Discovery, own_fqdn
from accelyard.agent.loop import Agent, keep_reporting
from accelyard.cli import listener, logs
from accelyard.cli.service import Service
from accelyard.config.files import Config
from accelyard.config.secret_files import make_private_folder
from accelyard.config.settings import AgentSettings, ServerSettings, report_interval, state_folder
from accelyard.model.errors import AccelyardError
from accelyard.simulation.fleet import demo_fleet

_TRY_NEXT = """
The fleet is simulated: {hosts} hosts, which the real drivers read from made-up sysfs trees.
Try this in another terminal:

  TOKEN=$(cat {token_file})
  curl -H "X-Auth-Token: $TOKEN" '{url}/api/v1/devices?limit=2'
  curl -H "X-Auth-Token: $TOKEN" '{url}/v2/devices?type=GPU'
  curl -H "X-Auth-Token: $TOKEN" -H 'Content-Type: application/json' {url}/v2/device_profiles \\
    -d '[{{"name": "one-gpu", "groups": [{{"resources:PGPU": "1"}}]}}]'

docs/quickstart.md goes on to bind a card. Stop the server with Ctrl-C."""


def run(
    config_files: list[Path],
    port: int | None,
    state_dir: Path | None,
    *,
    with_agent: bool,
    demo: bool,
    hosts: int | None,
) -> None:
    config = Config(config_files)
    logs.set_up(config, "serve")
    settings, interval = ServerSettings.read(config), report_interval(config)
    # By default, made-up hosts stay out of the database that a real fleet would use.
    folder = state_folder(config, state_dir, "accelyard-demo" if demo else "accelyard")
    make_private_folder(folder)
    sock = listener.listen(settings.address, settings.port if port is None else port)
    url = listener.url_of(sock, settings.tls)
    simulated = demo_fleet(folder / "simulation", hosts) if demo else {}
    local_hosts = simulated | (_this_machine(config) if with_agent else {})

    with sock, closing(Service(config, settings, folder)) as service:
        server = listener.http_server(service.app, settings.tls, service.end_waits)
        stop = threading.Event()
        agents = [
            Agent(discovery, partial(service.conductor.receive_local, name))
            for name, discovery in local_hosts.items()
        ]

        def report_all() -> bool:
            failure = None
            for agent in takewhile(lambda _: not stop.is_set(), agents):
                try:
                    agent.report()
                except AccelyardError as error:  # One revoked host must not hold up the others.
                    failure = error
            if not service.ready.is_set():
                service.ready.set()
                _welcome(url, service.db.name, folder, settings.keystone, len(simulated))
            if failure:
                raise failure
            return False

        for number in (signal.SIGINT, signal.SIGTERM):
            # uvicorn raises the signal again once it has stopped, and there is more to close.
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        reporter = threading.Thread(target=keep_reporting, args=(report_all, interval, stop))
        service.conductor.background.start()
        reporter.start()
        try:
            server.run([sock])
        finally:
            stop.set()
            reporter.join()


def _this_machine(config: Config) -> dict[str, Discovery]:
    settings = AgentSettings.read(config)
    return {settings.host: Discovery(settings, config, Path("/"), own_fqdn())}


def _welcome(url: str, database: str, folder: Path, keystone: bool, simulated: int) -> None:
    token_file = folder / "admin-token"
    lines = [
        f"Accelyard is ready at {url}",
        f"  Database:    {database}",
        "  Sign-in:     Keystone" if keystone else f"  Admin token: {token_file}",
        f"  Join token:  {folder / 'join-token'}",
    ]
    if simulated and not keystone:
        quoted = shlex.quote(str(token_file))
        lines.append(_TRY_NEXT.format(hosts=simulated, token_file=quoted, url=url))
    print("\n".join(lines), flush=True)
