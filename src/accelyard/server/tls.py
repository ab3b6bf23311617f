"""Decide whether the server speaks TLS, and with which certificate."""

import logging
import socket
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from urllib.parse import urlsplit

from accelyard.config.files import Config
from accelyard.config.secret_files import AUTHORITY_FILE, read_secret, write_secret
from accelyard.config.settings import CERTIFICATE_NAME, ServerSettings, Tls, read_tls
from accelyard.model.addresses import is_loopback, parse_address
from accelyard.model.errors import BadConfiguration, Unavailable
from accelyard.store import authority
from accelyard.store.database import Database

LOG = logging.getLogger(__name__)
CERTIFICATE_FILE = "server.pem"
ENDPOINTS_FILE = "catalog-endpoints"


class Mode(Enum):
    LOOPBACK = "HTTP"
    PROXY = "HTTP for a proxy that ends TLS"
    CATALOG = "HTTP for the endpoint in Keystone's catalog"
    GIVEN = "HTTPS"
    OWN = "HTTPS with its own certificate"


@dataclass(frozen=True)
class Transport:
    mode: Mode = Mode.LOOPBACK
    tls: Tls | None = None
    # The host names and addresses that the server's own certificate is for.
    names: tuple[str, ...] = ()
    # The endpoints in Keystone's catalog, if it was asked.
    endpoints: tuple[str, ...] | None = None


def without_catalog(config: Config, settings: ServerSettings, address: str) -> Transport:
    """Choose the transport from the configuration and the socket's address alone."""
    if settings.tls:
        return Transport(Mode.GIVEN, tls=settings.tls)
    if is_loopback(address):
        return Transport(Mode.LOOPBACK)
    if settings.behind_tls_proxy:
        return Transport(Mode.PROXY)
    if given := read_tls(config):
        return Transport(Mode.GIVEN, tls=given)
    return Transport(Mode.OWN, names=_own_names(settings, address))


def depends_on_catalog(settings: ServerSettings, chosen: Transport) -> bool:
    return settings.keystone and not settings.tls and chosen.mode in (Mode.GIVEN, Mode.OWN)


def choose(config: Config, settings: ServerSettings, address: str, folder: Path) -> Transport:
    """Choose the transport, asking Keystone's catalog if that could change the choice.

    Nova calls what the catalog names, so an http:// endpoint there must be served.
    """
    chosen = without_catalog(config, settings, address)
    if not depends_on_catalog(settings, chosen):
        return chosen
    endpoints = _endpoints(config, folder)
    if plain := [url for url in endpoints if url.lower().startswith("http://")]:
        LOG.warning(
            "Tokens cross the network in the clear, since Keystone's catalog names %s. "
            "To use TLS, make the endpoints https:// and restart.",
            plain[0],
        )
        return Transport(Mode.CATALOG, endpoints=endpoints)
    names = (*chosen.names, *_hosts_of(*endpoints))
    return Transport(mode=chosen.mode, tls=chosen.tls, names=names, endpoints=endpoints)


def prepare(chosen: Transport, db: Database, folder: Path) -> tuple[Tls | None, str | None]:
    """Return the TLS files to serve with, and the own authority's certificate if it is used."""
    if chosen.endpoints is not None:
        write_secret(folder / ENDPOINTS_FILE, " ".join(chosen.endpoints) or "none")
    if chosen.mode is not Mode.OWN:
        # A server on loopback may only be inspecting a database that other servers still serve.
        if chosen.mode is not Mode.LOOPBACK and db.read(authority.in_use):
            db.write(authority.set_in_use, False)
        return chosen.tls, None
    from accelyard.auth import certificates  # It is large, and no other mode needs it.

    signer = db.read(authority.in_use) or db.write(certificates.ensure_authority)
    write_secret(folder / AUTHORITY_FILE, signer.certificate.strip())
    file = folder / CERTIFICATE_FILE
    # A browser remembers the certificate that its user accepted, so it outlives a restart.
    kept = file.read_text("ascii", "replace") if file.exists() else ""
    if not certificates.is_issued(kept, signer, chosen.names):
        write_secret(file, certificates.issue(signer, chosen.names))
    return Tls(cert_file=str(file), key_file=None, ca_file=None), signer.certificate


def _endpoints(config: Config, folder: Path) -> tuple[str, ...]:
    # This import is slow, and only Keystone needs it.
    from accelyard.auth.catalog import own_endpoints

    try:
        return tuple(own_endpoints(config))
    except Unavailable as error:
        if (file := folder / ENDPOINTS_FILE).exists():
            LOG.warning("The endpoints of the last start are taken. %s", error)
            return tuple(url for url in read_secret(file).split() if "://" in url)
        raise BadConfiguration(
            "It is not known whether Nova will call with HTTP or HTTPS. Try again once Keystone "
            f"answers, or set [api] enable_ssl_api or behind_tls_proxy. {error}"
        ) from None


def _own_names(settings: ServerSettings, address: str) -> tuple[str, ...]:
    bound = parse_address(address)
    names = (
        "localhost",
        "127.0.0.1",
        "::1",
        socket.gethostname(),
        socket.getfqdn(),
        *([settings.address, address] if bound and not bound.is_unspecified else []),
        *_hosts_of(settings.public_endpoint or ""),
        *settings.certificate_names,
    )
    return tuple(name.lower() for name in names if CERTIFICATE_NAME.fullmatch(name))


def _hosts_of(*urls: str) -> list[str]:
    try:
        hosts = [urlsplit(url).hostname or "" for url in urls]
    except ValueError as error:
        raise BadConfiguration(f"{' or '.join(urls)} is not a URL: {error}.") from None
    return [host for host in hosts if CERTIFICATE_NAME.fullmatch(host)]
