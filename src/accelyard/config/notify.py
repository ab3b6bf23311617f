"""The server's options for notifications. No error here shows a URL or a key."""

import base64
import re
import ssl
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from accelyard.config.files import Config
from accelyard.config.settings import has_login, service_login
from accelyard.model.errors import BadConfiguration, quoted
from accelyard.model.notices import is_mail_address

MAX_URLS = 20
_SCHEME = "[A-Za-z][A-Za-z0-9]{1,31}"
# A comma inside a URL, as between two recipients, is not followed by a scheme.
_BETWEEN_URLS = re.compile(rf"[\s,;\"']+(?={_SCHEME}://)")
_KEY_BYTES = range(24, 65)
_MAKE_KEY = "To make one, run: echo whsec_$(openssl rand -base64 32)"


@dataclass(frozen=True, kw_only=True)
class NotifySettings:
    # Each is named after its scheme, so that it keeps its messages when its password is mended.
    urls: dict[str, str] = field(repr=False)
    webhook_url: str | None = field(repr=False)
    webhook_keys: tuple[bytes, ...] = field(repr=False)
    webhook_ca_file: str | None
    holder_url: str | None = field(repr=False)
    user_addresses: dict[str, str]
    project_addresses: dict[str, str]
    # The section whose login asks Keystone for addresses, or None if it is not asked.
    keystone_login: str | None
    claim_reminder: int
    quiet_period: int
    digest_interval: int

    @classmethod
    def read(cls, config: Config) -> Self:
        webhook_url, holder_url = _webhook_url(config), config.text("notify", "holder_url")
        users, projects, login = {}, {}, None
        if holder_url:
            users = _addresses(config, "user_addresses")
            projects = _addresses(config, "project_addresses")
            ask = config.flag("notify", "keystone_addresses")
            if ask and has_login(config, "keystone_authtoken"):
                login = service_login(config, "keystone_authtoken")
        return cls(
            urls=_urls(config),
            webhook_url=webhook_url,
            webhook_keys=_keys(config) if webhook_url else (),
            webhook_ca_file=_ca_file(config) if webhook_url else None,
            holder_url=holder_url,
            user_addresses=users,
            project_addresses=projects,
            keystone_login=login,
            claim_reminder=config.number("notify", "claim_reminder"),
            quiet_period=config.number("notify", "quiet_period"),
            digest_interval=config.number("notify", "digest_interval"),
        )


def _urls(config: Config) -> dict[str, str]:
    lines = (line.strip(",;\"' \n") for line in config.repeated("notify", "urls"))
    urls = dict.fromkeys(url for line in lines for url in _BETWEEN_URLS.split(line) if url)
    if len(urls) > MAX_URLS:
        raise BadConfiguration(f"[notify] urls may have at most {MAX_URLS} URLs.")
    named, seen = {}, Counter[str]()
    for number, url in enumerate(urls, 1):
        if not (match := re.match(f"({_SCHEME})://", url)):
            raise BadConfiguration(
                f"[notify] urls: number {number} does not start with a scheme, such as mailtos://."
            )
        seen[scheme := match[1].lower()] += 1
        named[scheme if seen[scheme] == 1 else f"{scheme}-{seen[scheme]}"] = url
    return named


def _webhook_url(config: Config) -> str | None:
    if not (url := config.text("notify", "webhook_url")):
        return None
    with suppress(ValueError):
        parts = urlsplit(url)
        is_one = re.fullmatch(r"(?i)https?://\S+", url) and not _BETWEEN_URLS.search(url)
        if is_one and parts.hostname and parts.port != 0:
            return url
    raise BadConfiguration("[notify] webhook_url must be one URL, like https://example.org/path.")


def _keys(config: Config) -> tuple[bytes, ...]:
    if not (secrets := " ".join(config.words("notify", "webhook_secret") or ()).split()):
        raise BadConfiguration(f"[notify] webhook_url needs a webhook_secret. {_MAKE_KEY}")
    try:
        keys = tuple(base64.b64decode(key.removeprefix("whsec_"), validate=True) for key in secrets)
    except ValueError:
        keys = (b"",)
    if any(len(key) not in _KEY_BYTES for key in keys):
        raise BadConfiguration(
            f"[notify] webhook_secret must be whsec_ and then 24 to 64 bytes in base64. {_MAKE_KEY}"
        )
    return keys


def _ca_file(config: Config) -> str | None:
    if not (name := config.text("notify", "webhook_ca_file")):
        return None
    path = str(config.locate(name) or name)
    try:
        ssl.create_default_context(cafile=path)
    except OSError:
        raise BadConfiguration(
            f"[notify] webhook_ca_file: cannot read a PEM certificate from {path}."
        ) from None
    return path


def _addresses(config: Config, option: str) -> dict[str, str]:
    addresses: dict[str, str] = {}
    pairs = re.split("[,\n]", ",".join(config.repeated("notify", option)))
    for pair in filter(str.strip, pairs):
        name, _, address = (part.strip() for part in pair.rpartition(":"))
        if not (name and is_mail_address(address)):
            raise BadConfiguration(
                f"[notify] {option}: {quoted(pair.strip())} is not like ann:ann@example.org."
            )
        if addresses.setdefault(name, address) != address:
            raise BadConfiguration(f"[notify] {option} has two addresses for {quoted(name)}.")
    return addresses
