"""Check the agent's options, and that it can reach the server."""

from contextlib import closing
from pathlib import Path

from accelyard.agent.discovery import Discovery
from accelyard.agent.lending.extra import require_extra
from accelyard.cli.agent_options import check_url, fingerprint_from
from accelyard.cli.checks.examination import Examination
from accelyard.client.channel import Channel
from accelyard.config.files import Config
from accelyard.config.lending import read_lending
from accelyard.config.secret_files import AUTHORITY_FILE
from accelyard.config.settings import AgentSettings, service_login
from accelyard.drivers.plugins import registry
from accelyard.model.errors import Unavailable
from accelyard.openstack.peer import TIMEOUT_S, Peer


def examine(
    exam: Examination, server_url: str | None, join_file: Path | None, *, alone: bool
) -> list[str]:
    """Check the agent's options, and return the enabled drivers that are not built in."""
    if not (settings := exam.read("agent", lambda: AgentSettings.read(exam.config))):
        return []
    exam.read("agent", lambda: settings.require_nova_files(Path("/")))
    if exam.read("lending", lambda: read_lending(exam.config, Path("/"))):
        exam.read("lending", require_extra)
    drivers = registry.DEFAULT_DRIVERS if settings.drivers is None else settings.drivers
    if exam.read("drivers", lambda: Discovery(settings, exam.config, Path("/"))):
        exam.note("ok", "drivers", ", ".join(drivers) or "None is enabled.")
    # When both programs are checked, the server may be the one that is yet to start.
    if alone or server_url:
        exam.read("server", lambda: _server(exam, settings, server_url, join_file))
    return [name for name in drivers if name not in registry.BUILT_IN]


def _server(
    exam: Examination, settings: AgentSettings, url: str | None, join_file: Path | None
) -> None:
    # The files are read again, without the options that the server's libraries declare.
    config = Config(exam.config.paths)
    login = service_login(config)
    catalog = Peer(config, login, "accelerator", borrowed=True) if login else None
    verify = settings.ca_file or (catalog.verify if catalog else True)
    fingerprint = fingerprint_from(join_file)

    def try_at(url: str) -> str:
        return _try_server(Channel(url, verify, fingerprint, exam.folder / AUTHORITY_FILE))

    if url:
        check_url(url)
        exam.add_peer("server", lambda: try_at(url))
    elif catalog:
        exam.add_peer("server", lambda: try_at(catalog.url()))
    else:
        exam.note("warning", "server", "With no Keystone credentials, the agent needs --server.")


def _try_server(channel: Channel) -> str:
    try:
        with closing(channel):
            answer = channel.request("GET", "/healthz", timeout=TIMEOUT_S)
    except OSError as error:
        raise channel.unreachable(error) from None
    if answer.status_code != 200:
        raise Unavailable(f"{channel.url} answered {answer.status_code}, to /healthz.")
    return f"{channel.url} is ready."
