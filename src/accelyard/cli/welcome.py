"""What `accelyard serve` prints once the server is ready."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from accelyard.auth import first_tokens
from accelyard.config.secret_files import AUTHORITY_FILE, read_secret, write_secret
from accelyard.model.credentials import fingerprint_of
from accelyard.server.app import Service
from accelyard.server.process import Urls

_TRY_NEXT = """
The fleet is simulated: {hosts} hosts, which the real drivers read from made-up sysfs trees.
Try this in another terminal:

  . {env_file}
  accelyard capacity
  accelyard device list --free
  accelyard run --count 2 -- printenv ACCELYARD_HOST ACCELYARD_ADDRESSES
  accelyard profile create gpu --class PGPU
  accelyard claim create gpu --for 4h
  accelyard demo fault
{programming}
docs/tutorials/first-steps.md explains these. Stop the server with Ctrl-C."""
_TRY_PROGRAMMING = "  accelyard device program demo-accel-1:0000:5e:00.0 --image {image}\n"


@dataclass(frozen=True, kw_only=True)
class Welcome:
    folder: Path
    keystone: bool
    simulated_hosts: int
    # An image for the demo's FPGA. Only the mixed fleet has one.
    sample_image: Path | None

    def show(self, service: Service, urls: Urls) -> None:
        """Print where the server is and how to sign in, and for a demo what to try next."""
        admin_token = self._describe_token(service, first_tokens.ADMIN, "--role admin")
        lines = [
            f"Accelyard is ready at {urls.api}",
            f"  Dashboard:   {urls.dashboard}{self._dashboard_path(service)}",
            f"  Database:    {service.db.name}",
            "  Sign-in:     Keystone" if self.keystone else f"  Admin token: {admin_token}",
            f"  Join token:  {self._describe_token(service, first_tokens.JOIN, '--join')}",
        ]
        if service.authority:
            fingerprint = fingerprint_of(service.authority)
            lines.append(f"  Authority:   {self.folder / AUTHORITY_FILE} (SHA-256 {fingerprint})")
        if self._is_local_demo:
            lines.append(self._next_steps(env_file=self._write_env_file(urls.api)))
        print("\n".join(lines), flush=True)

    @property
    def _is_local_demo(self) -> bool:
        return bool(self.simulated_hosts) and not self.keystone

    def _dashboard_path(self, service: Service) -> str:
        """Return the path of the dashboard. For a demo, it is a link that signs the admin in."""
        if self._is_local_demo and first_tokens.stored(service.db, self.folder, first_tokens.ADMIN):
            return service.dashboard.link(read_secret(self.folder / "admin-token"), "admin")
        return "/ui/"

    def _describe_token(self, service: Service, name: str, options: str) -> str:
        """Say where a first token's file is, or else which `options` would make such a token."""
        token = first_tokens.stored(service.db, self.folder, name)
        if not token or token.state != "active":
            state = token.state if token else "not in this state folder"
            return f"{state}; to make one: accelyard token create NAME {options}"
        until = f" (until {token.expires_at:%Y-%m-%d %H:%M} UTC)" if token.expires_at else ""
        return f"{first_tokens.file_of(self.folder, name)}{until}"

    def _next_steps(self, env_file: Path) -> str:
        image = self.sample_image
        return _TRY_NEXT.format(
            hosts=self.simulated_hosts,
            env_file=shlex.quote(str(env_file)),
            programming=_TRY_PROGRAMMING.format(image=shlex.quote(str(image))) if image else "",
        )

    def _write_env_file(self, url: str) -> Path:
        """Write a file that points a shell's commands at this server, and return its path."""
        programs = shlex.quote(str(Path(sys.argv[0]).absolute().parent))
        token_file = shlex.quote(str(self.folder / "admin-token"))
        lines = (
            f"export ACCELYARD_URL={shlex.quote(url)}",
            f'export ACCELYARD_TOKEN="$(cat {token_file})"',
            f'export PATH={programs}:"$PATH"',
        )
        path = self.folder / "env"
        write_secret(path, "\n".join(lines))
        return path
