"""Where a lab keeps its files, which ports it uses and who can log in."""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path

from oslab import LabError

ADDRESS = "127.0.0.1"
REGION = "RegionOne"
PASSWORD = "lab-password"
HOSTS = ("compute1", "compute2")
IMAGE_ID = "1ab00000-0000-4000-8000-000000000001"
FLAVOR_ID = "1"

# Each name listens on the port base plus its position here.
PORTS = (
    "keystone", "placement", "glance", "nova-api", "network-stub",
    "accelerator", "mariadb", "rabbitmq", "epmd", "erlang",
)  # fmt: skip

# User name -> (project, roles). Keystone makes admin imply manager, member and reader.
USERS: dict[str, tuple[str, tuple[str, ...]]] = {
    "admin": ("admin", ("admin",)),
    **dict.fromkeys(("cyborg", "nova", "glance", "placement"), ("service", ("admin", "service"))),
    **{
        f"{project}-{role}": (project, (role,))
        for project in ("alpha", "beta")
        for role in ("admin", "manager", "member", "reader")
    },
}


def default_cache() -> Path:
    """The folder for the virtual environment and the migrated databases."""
    shared = os.environ.get("LAB_CACHE") or Path.home() / ".cache/accelerator-lab"
    return Path(shared).resolve() / "openstack"


@dataclasses.dataclass(frozen=True)
class Lab:
    """One lab's settings, saved as lab.json in its folder."""

    root: Path
    venv: Path
    port_base: int
    with_nova: bool = True
    with_cyborg: bool = False
    external_accelerator: str | None = None

    @classmethod
    def load(cls, root: Path) -> Lab:
        try:
            saved = json.loads((root / "lab.json").read_text())
        except FileNotFoundError:
            raise LabError(f"{root} holds no lab: run `openstack up` first") from None
        return cls(root=root, venv=Path(saved.pop("venv")), **saved)

    def save(self) -> None:
        saved = dataclasses.asdict(self)
        del saved["root"]
        (self.root / "lab.json").write_text(json.dumps(saved, indent=2, default=str) + "\n")

    @property
    def etc(self) -> Path:
        return self.root / "etc"

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def logs(self) -> Path:
        return self.root / "log"

    @property
    def run(self) -> Path:
        return self.root / "run"

    @property
    def auth_url(self) -> str:
        return f"{self.url('keystone')}/v3"

    @property
    def accelerator_url(self) -> str:
        return self.external_accelerator or f"{self.url('accelerator')}/v2"

    @property
    def transport_url(self) -> str:
        return f"rabbit://lab:{PASSWORD}@{ADDRESS}:{self.port('rabbitmq')}/"

    def port(self, name: str) -> int:
        return self.port_base + PORTS.index(name)

    def url(self, name: str) -> str:
        return f"http://{ADDRESS}:{self.port(name)}"

    def database_url(self, name: str) -> str:
        server = f"{ADDRESS}:{self.port('mariadb')}"
        return f"mysql+pymysql://lab:{PASSWORD}@{server}/{name}?charset=utf8"

    def program(self, name: str) -> Path:
        return self.venv / "bin" / name
