"""Send mail and chat messages through Apprise, which is slow to import."""

import logging
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

import apprise
from apprise.plugins import url_to_dict
from apprise.plugins.email import NotifyEmail

from accelyard.model.errors import BadConfiguration
from accelyard.model.names import printable
from accelyard.model.notices import Audience, Digest, Recipient, is_mail_address
from accelyard.model.peer_calls import forbid_in_transaction
from accelyard.notifiers import wording
from accelyard.notifiers.receiver import NotDelivered, Receiver

_MAX_REASON = 300
# For so many messages, a receiver remembers which of its addresses have taken them.
_REMEMBERED = 200
# With no time limit of its own, Apprise sends in the caller's thread, and not in a pool that all
# receivers would share. It follows no redirect: only the configuration names a destination.
_ASSET = apprise.AppriseAsset(
    app_id="Accelyard",
    app_desc="Accelyard",
    async_mode=False,
    service_timeout=0,
    http_redirects=False,
)
# Its log may show URLs. `_notify` reads what it needs of it, and hides them.
logging.getLogger(apprise.LOGGER_NAME).propagate = False
logging.getLogger(apprise.LOGGER_NAME).setLevel(logging.DEBUG)


class AppriseUrl(Receiver):
    """One of the admins' URLs."""

    def __init__(self, name: str, url: str) -> None:
        super().__init__(name, Audience.ADMINS)
        self._url = url
        self._arguments = _parse(url, f"[notify] urls: the {name} URL")
        self._reached: Callable[[str], set[object]] = lru_cache(_REMEMBERED)(lambda _uuid: set())

    def send(self, message_uuid: str, recipient: Recipient, digest: Digest) -> None:
        service = _service(self._arguments)
        if isinstance(service, NotifyEmail):
            # While one address is refused, the others must not get the mail at each attempt.
            reached = self._reached(message_uuid)
            vars(service).update(is_delivered=reached.__contains__, mark_delivered=reached.add)
        _notify(service, digest, self._url)


class HolderMail(Receiver):
    """Writes to holders. An address is an argument of the service, and never part of a URL."""

    def __init__(
        self,
        url: str,
        users: Mapping[str, str],
        projects: Mapping[str, str],
        listed_address: Callable[[str], str | None],
        ask_keystone: Callable[[str], str | None] | None,
    ) -> None:
        super().__init__("holders", Audience.HOLDERS)
        self._url = url
        self._users = users
        self._projects = projects
        self._listed_address = listed_address
        self._ask_keystone = ask_keystone
        self._arguments = _parse(url, "[notify] holder_url")
        if not isinstance(_service(self._arguments), NotifyEmail):
            raise BadConfiguration("[notify] holder_url must be a mailto:// or mailtos:// URL.")
        if any(self._arguments.get(name) for name in ("targets", "cc", "bcc")):
            raise BadConfiguration(
                "[notify] holder_url must name no recipient, who would get every project's mail."
            )

    def wants(self, recipient: Recipient) -> bool:
        """Return False for a project with no address, and a user whom the project's mail covers.

        A user who can be reached in neither way does get a message, so that its failure is seen.
        """
        of_project = self._projects.get(recipient.project_id)
        if not recipient.user_id:
            return of_project is not None
        if own := self._own_address(recipient.user_id):
            return own != of_project
        return self._ask_keystone is not None or of_project is None

    def send(self, message_uuid: str, recipient: Recipient, digest: Digest) -> None:
        service = _service({**self._arguments, "targets": [self._address(recipient)]})
        _notify(service, digest, self._url)

    def _own_address(self, user: str) -> str | None:
        return self._users.get(user) or self._listed_address(user)

    def _address(self, recipient: Recipient) -> str:
        user = recipient.user_id
        address = self._own_address(user) if user else self._projects.get(recipient.project_id)
        if not address and user and self._ask_keystone:
            address = self._ask_keystone(user)
        if not address:
            raise NotDelivered(f"No address is known for {recipient}.", final=True)
        if not is_mail_address(address):
            raise NotDelivered(f"Keystone's address for {recipient} is not valid.", final=True)
        return address


def _parse(url: str, what: str) -> dict[str, Any]:
    """Return the arguments of a URL's service. An error shows nothing of the URL."""
    arguments: dict[str, Any] | None = url_to_dict(url)  # type: ignore[no-untyped-call]
    service = apprise.Apprise.instantiate(dict(arguments), _ASSET) if arguments else None
    if not (arguments and service and _is_whole(service)):
        raise BadConfiguration(
            f"{what} is not one that Apprise can use. Check its scheme and its parts, and write "
            "special characters as %XX. A mail URL needs a server, from=, and valid addresses."
        )
    # A chat service refuses a message that is too long for it.
    return {"overflow": apprise.OverflowMode.TRUNCATE, **arguments}


def _is_whole(service: apprise.NotifyBase) -> bool:
    """Return False if Apprise has passed over a part of the URL, or cannot use its port."""
    if isinstance(service, NotifyEmail) and (service.invalid_targets or not service.smtp_host):
        return False
    return service.port is None or 0 < service.port < 1 << 16


def _service(arguments: Mapping[str, Any]) -> apprise.NotifyBase:
    service = apprise.Apprise.instantiate(dict(arguments), _ASSET)
    if service is None:
        raise NotDelivered("Apprise has refused the URL or the address.", final=True)
    return service


def _notify(service: apprise.NotifyBase, digest: Digest, url: str) -> None:
    forbid_in_transaction("a receiver of notifications")
    body = wording.body(digest)
    if isinstance(service, NotifyEmail):
        service.overflow_mode = apprise.OverflowMode.UPSTREAM
    else:  # A zero-width space keeps a quoted "@everyone" or "<!channel>" from calling anybody.
        body = re.sub("[@<]", "\\g<0>\u200b", body)
    with apprise.Apprise([service], _ASSET).notify(
        body, wording.title(digest), body_format=apprise.NotifyFormat.TEXT, log_level=logging.DEBUG
    ) as result:
        if result:
            return
        # Apprise warns that it has failed, and gives the network's reason at the debug level.
        reasons = dict.fromkeys(
            entry.message
            for entry in result.logs()
            if entry.level in ("WARNING", "ERROR") or entry.message.startswith("Socket Exception")
        )
    reason = _without_parts_of(url, "; ".join(reasons)) or "The service did not take it."
    raise NotDelivered(printable(reason, _MAX_REASON))


def _without_parts_of(url: str, text: str) -> str:
    """Hide every part of the URL but its scheme and its parameters' names: any may be a secret."""
    values = re.sub(r"[?&][\w+-]+=", "/", url.partition("://")[2])
    parts = set(re.split("[:/@?&=,#]", f"{values}/{unquote(values)}"))
    parts |= {quote(part, safe="") for part in parts}
    for part in sorted((part for part in parts if len(part) > 2), key=len, reverse=True):
        text = re.sub(re.escape(part), "***", text, flags=re.IGNORECASE)
    return text
