"""Start Accelyard, and the stub of Nova."""

import sys
from pathlib import Path

from cybench.client import Client
from oslab import processes
from oslab.layout import Lab


def start_accelyard(lab: Lab, *configs: Path, url: str | None = None) -> None:
    """The one that is installed beside this Python."""
    processes.start(lab, "accelyard", [
        Path(sys.executable).with_name("accelyard"), "serve", "--state-dir", state_folder(lab),
        "--port", str(lab.port("accelerator")), *(f"--config-file={file}" for file in configs),
    ])  # fmt: skip
    await_accelyard(lab, url)


def upgrade_database(lab: Lab, *configs: Path) -> None:
    processes.run(lab, "accelyard-upgrade", [
        Path(sys.executable).with_name("accelyard"), "db", "upgrade",
        "--state-dir", state_folder(lab), *(f"--config-file={file}" for file in configs),
    ])  # fmt: skip


def await_accelyard(lab: Lab, url: str | None = None) -> None:
    client = Client(url or lab.url("accelerator"))
    processes.wait(lab, "accelyard", lambda: client.call("GET", "/healthz").status == 200)


def state_folder(lab: Lab) -> Path:
    return lab.data / "accelyard"


class NovaStub:
    def __init__(self, lab: Lab) -> None:
        stub = Path(__file__).with_name("nova_stub.py")
        processes.start(lab, "nova-api", [sys.executable, "-I", stub, str(lab.port("nova-api"))])
        processes.wait_for_port(lab, "nova-api")
        self._client = Client(lab.url("nova-api"))

    def events(self) -> int:
        """How many successful binds it has been told of."""
        return int(self._client.get("/completed"))
