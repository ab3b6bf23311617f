"""The settings of the server and the agent, which each reads once, when it starts."""

import os
import re
import socket
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Self

from accelyard.config.files import Config
from accelyard.config.options.agent import DRIVER_TIMEOUT_S, NOVA_CONFIG_FILES, SYSTEM_USERS
from accelyard.model import names
from accelyard.model.errors import BadConfiguration, Invalid, quoted
from accelyard.model.links.topology import SetsForVms

# A host name, perhaps under a wildcard, or an address.
CERTIFICATE_NAME = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*|[0-9a-fA-F:.]+", re.ASCII)


def state_folder(config: Config, given: Path | None, name: str = "accelyard") -> Path:
    """Choose the state folder: the given one, the configured one, or `name` in the user's home."""
    configured = config.text("DEFAULT", "state_path")
    home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    folder = Path(given or configured or home / name)
    try:
        return folder.expanduser().absolute()
    except RuntimeError:
        raise BadConfiguration(f"The state folder {folder} is in a home that is unknown.") from None


def database_url(config: Config, state_dir: Path) -> str:
    """Return the URL of the configured database, or of an SQLite file in the state folder."""
    url = config.get("database", "connection")
    if url is not None and not url.strip():  # A template's variable may have been unset.
        raise BadConfiguration("[database] connection is empty. For SQLite, remove the option.")
    # A value that comes from a Kubernetes Secret may end with a line break.
    return str((url or "").strip() or f"sqlite:///{state_dir / 'accelyard.sqlite'}")


def report_interval(config: Config) -> int:
    return config.number("DEFAULT", "periodic_interval")


def has_login(config: Config, section: str) -> bool:
    """Tell whether a section says how to sign in to Keystone."""
    auth_section = config.text(section, "auth_section")
    has_auth_type = any(
        config.text(auth_section or section, name) for name in ("auth_type", "auth_plugin")
    )
    if auth_section and not has_auth_type:
        raise BadConfiguration(
            f"[{section}] auth_section names [{auth_section}], which has no auth_type."
        )
    return has_auth_type


def service_login(config: Config, *preferred: str) -> str | None:
    """Find the section that has the service user's credentials, trying `preferred` ones first."""
    # A cyborg.conf has them in at least one of these.
    sections = (*preferred, "placement", "service_user", "keystone_authtoken", "nova")
    return next((section for section in sections if has_login(config, section)), None)


def max_image_size(config: Config) -> int:
    return config.number("images", "max_size_mib") << 20


@dataclass(frozen=True)
class Tls:
    cert_file: str
    key_file: str | None
    # If set, clients must show a certificate that this authority signed.
    ca_file: str | None


@dataclass(frozen=True)
class ServerSettings:
    address: str
    port: int
    tls: Tls | None
    public_endpoint: str | None
    behind_tls_proxy: bool
    certificate_names: tuple[str, ...]
    trusted_proxies: tuple[IPv4Network | IPv6Network, ...]
    # True if the operator has said that there is a proxy, but has not given its address.
    trust_any_proxy: bool
    workers: int
    # With 0, no caller is limited.
    calls_per_second: int
    max_connections: int
    header_timeout: int
    max_metric_cards: int
    cors_origins: tuple[str, ...]
    keystone: bool
    placement: bool
    nova: bool
    host_grace_period: int
    missing_device_retention: int
    placement_audit_interval: int
    bind_deadline: int
    doctor_interval: int
    # How long a request or work may wait before the doctor reports it.
    stuck_timeout: int
    # 0 keeps the history for ever.
    history_retention_days: int
    # With 0, no reservation lapses.
    reservation_lapse_hours: int
    # The section that has the credentials for Glance, or None if Glance is not connected.
    glance_login: str | None
    image_url_prefixes: tuple[str, ...]
    max_image_size: int

    @classmethod
    def read(cls, config: Config) -> Self:
        keystone = has_login(config, "keystone_authtoken")
        urls = ("www_authenticate_uri", "auth_uri", "auth_url")
        if not keystone and any(config.text("keystone_authtoken", name) for name in urls):
            raise BadConfiguration("[keystone_authtoken] names a Keystone, but has no auth_type.")
        parse_proxy_headers = config.flag("oslo_middleware", "enable_proxy_headers_parsing")
        proxies = config.words("api", "trusted_proxies")
        default_proxies = [] if parse_proxy_headers is False else ["127.0.0.0/8", "::1"]
        return cls(
            address=str(config.text("api", "host_ip")),
            port=config.number("api", "port"),
            tls=_required_tls(config),
            public_endpoint=config.text("api", "public_endpoint"),
            behind_tls_proxy=bool(config.flag("api", "behind_tls_proxy")),
            certificate_names=_certificate_names(config),
            trusted_proxies=tuple(map(_network, default_proxies if proxies is None else proxies)),
            trust_any_proxy=bool(parse_proxy_headers) and proxies is None,
            workers=config.number("api", "workers"),
            calls_per_second=config.number("api", "calls_per_second"),
            max_connections=config.number("api", "max_connections"),
            header_timeout=config.number("api", "header_timeout"),
            max_metric_cards=config.number("metrics", "max_cards"),
            cors_origins=tuple(config.words("cors", "allowed_origin") or ()),
            keystone=keystone,
            placement=has_login(config, "placement"),
            nova=has_login(config, "nova"),
            host_grace_period=config.number("conductor", "host_grace_period"),
            missing_device_retention=config.number("conductor", "missing_device_retention"),
            placement_audit_interval=config.number("conductor", "placement_audit_interval"),
            bind_deadline=config.number("conductor", "bind_deadline"),
            doctor_interval=config.number("conductor", "doctor_interval"),
            stuck_timeout=config.number("conductor", "doctor_patience"),
            reservation_lapse_hours=config.number("conductor", "reservation_lapse_hours"),
            history_retention_days=config.number("conductor", "history_retention_days"),
            glance_login=service_login(config, "glance"),
            image_url_prefixes=tuple(config.words("images", "allowed_url_prefixes") or ()),
            max_image_size=max_image_size(config),
        )


@dataclass(frozen=True)
class AgentSettings:
    host: str
    provider_name: str | None = None
    # None if the operator named none, which is not the same as an empty list.
    drivers: tuple[str, ...] | None = None
    ca_file: str | None = None
    driver_timeout: int = DRIVER_TIMEOUT_S
    # These are glob patterns, under the root folder that the drivers read.
    nova_config_files: tuple[str, ...] = NOVA_CONFIG_FILES
    local_socket: bool = True
    enforce: bool = False
    system_users: tuple[str, ...] = SYSTEM_USERS
    linked_sets_for_vms: SetsForVms = SetsForVms.AUTO

    @classmethod
    def read(cls, config: Config) -> Self:
        drivers = config.words("agent", "enabled_drivers")
        nova_files = tuple(config.words("agent", "nova_config_files") or ())
        if any(not re.fullmatch(r"/+[^/].*", name) or "**" in name for name in nova_files):
            raise BadConfiguration("[agent] nova_config_files must list absolute paths of files.")
        sets_for_vms = (config.text("agent", "linked_sets_for_vms") or "").lower()
        if sets_for_vms not in tuple(SetsForVms):
            raise BadConfiguration("[agent] linked_sets_for_vms must be auto, whole or cards.")
        return cls(
            host=_host_name(config, "DEFAULT", "host") or socket.gethostname(),
            provider_name=_host_name(config, "agent", "resource_provider_name"),
            drivers=None if drivers is None else tuple(dict.fromkeys(map(str.lower, drivers))),
            ca_file=_readable_file(config, "agent", "ca_file"),
            driver_timeout=config.number("agent", "driver_timeout"),
            nova_config_files=nova_files,
            enforce=bool(config.flag("agent", "enforce")),
            system_users=tuple(config.words("agent", "system_users") or ()),
            local_socket=bool(config.flag("agent", "local_socket")),
            linked_sets_for_vms=SetsForVms(sets_for_vms),
        )

    def require_nova_files(self, root: Path) -> None:
        """Refuse a file of Nova's that the operator has named and that does not exist.

        If it were skipped, the devices that Nova hands out would be offered a second time.
        """
        if self.nova_config_files == NOVA_CONFIG_FILES:
            return
        for pattern in self.nova_config_files:
            path = root / pattern.lstrip("/")
            required = next(prefix for prefix in (path, *path.parents) if "*" not in prefix.name)
            if "*" not in str(required) and not os.path.lexists(required):
                raise BadConfiguration(f"[agent] nova_config_files: {required} was not found.")


def _host_name(config: Config, section: str, option: str) -> str | None:
    if name := config.text(section, option):
        try:
            names.check_host_name(name)
        except Invalid as error:
            raise BadConfiguration(f"[{section}] {option}: {error}") from None
    return name


def read_tls(config: Config) -> Tls | None:
    """Read which certificate the operator has supplied. Return None if there is none."""
    cert_file = _readable_file(config, "ssl", "cert_file")
    key_file = _readable_file(config, "ssl", "key_file")
    ca_file = _readable_file(config, "ssl", "ca_file")
    if not cert_file and (key_file or ca_file):
        raise BadConfiguration("[ssl] key_file and ca_file need cert_file.")
    return Tls(cert_file=cert_file, key_file=key_file, ca_file=ca_file) if cert_file else None


def _required_tls(config: Config) -> Tls | None:
    """Read the certificate that `enable_ssl_api` requires. Return None if that is false."""
    if not config.flag("api", "enable_ssl_api"):
        return None
    if not (tls := read_tls(config)):
        raise BadConfiguration(
            "[api] enable_ssl_api needs [ssl] cert_file. Without both, a server that is not on "
            "loopback makes its own certificate."
        )
    return tls


def _certificate_names(config: Config) -> tuple[str, ...]:
    host_names = tuple(config.words("ssl", "names") or ())
    for name in host_names:
        if not (CERTIFICATE_NAME.fullmatch(name) and len(name) <= 253):
            raise BadConfiguration(f"[ssl] names: {quoted(name)} is no host name or address.")
    return host_names


def _network(text: str) -> IPv4Network | IPv6Network:
    try:
        return ip_network(text, strict=False)
    except ValueError:
        raise BadConfiguration(
            f"[api] trusted_proxies: {quoted(text)} is no address, or network such as 10.0.0.0/24."
        ) from None


def _readable_file(config: Config, section: str, option: str) -> str | None:
    path = config.text(section, option)
    if path and not os.access(path, os.R_OK):
        raise BadConfiguration(f"[{section}] {option}: cannot read {path}.")
    return path
