"""Enrol hosts. A name enrols once, and from then on only its credential may speak for it."""

from sqlalchemy import Connection

from accelyard.conductor.inventory import liveness, reports
from accelyard.model.caller import Caller
from accelyard.model.credentials import hash_secret, new_secret
from accelyard.model.errors import (
    CardsDiffer,
    Conflict,
    CredentialRetired,
    NotFound,
    Unauthenticated,
    quoted,
)
from accelyard.model.events import Action
from accelyard.model.hardware.cyborg_names import plain_id
from accelyard.model.inventory.changes import DeviceFacts
from accelyard.model.inventory.records import AgentHost, Host, Presence
from accelyard.model.names import may_be_one_host
from accelyard.model.protocol import Enrolment
from accelyard.store import events, holds, hosts, inventory, tokens
from accelyard.store.database import Database, utcnow

_LOCAL = "local-"


def enrol(conn: Connection, caller: Caller | None, wanted: Enrolment) -> Host:
    """Tie a host's name to a credential. Repeating it with the same credential changes nothing."""
    name, credential_hash = wanted.host, wanted.credential_hash
    host = hosts.by_name(conn, name) or _known_to_cyborg(conn, wanted)
    if host:
        hosts.lock(conn, host.id)
        host = hosts.get(conn, host.id)
        if host.credential_hash == credential_hash and not host.revoked_at:
            return host
        if host.enrolment not in ("open", "stock"):
            raise Conflict(
                f"Host {host.name} is already {host.enrolment}. To let an agent take its place, "
                f"run on the server: accelyard enrolment reset {host.name}"
            )
        # With no caller, the server itself has read the host. After a reset, an admin vouches.
        if caller and host.enrolment == "stock" and not host.retired_hash:
            _require_its_cards(conn, host, wanted)
    is_retired = host and host.retired_hash == credential_hash
    if is_retired or hosts.by_credential(conn, credential_hash):
        raise CredentialRetired("That credential has been used before: make a new one.")
    if host:
        hosts.update(conn, host.id, credential_hash=credential_hash)
    else:
        hosts.add(conn, name, credential_hash=credential_hash)
    detail = None
    if host and host.name.lower() != name.lower():
        hosts.update(conn, host.id, name=name, name_key=name.lower())
        holds.rename_host(conn, host.name, name)
        detail = f"Cyborg knew it as {host.name}"
    events.record(conn, caller, Action.HOST_ENROL, name, detail)
    return _find(conn, name)


def _require_its_cards(conn: Connection, host: Host, wanted: Enrolment) -> None:
    """Refuse an agent that lacks a card of Cyborg's host. The refusal does not say which."""
    stored = inventory.load(conn, host.id).values()
    cards = [
        device for device in stored if device.presence not in (Presence.MISSING, Presence.REPLACED)
    ]
    lacking = sum(not _is_same(card.facts, wanted.cards.get(card.address)) for card in cards)
    if lacking:
        raise CardsDiffer(
            f"{wanted.host} would take the place of Cyborg's host {host.name}, but lacks {lacking} "
            f"of its {len(cards)} card(s). If it is that host, run on the server: accelyard "
            f"enrolment reset {host.name}. If not, set [DEFAULT] host to another name."
        )


def _is_same(card: DeviceFacts, ids: str | None) -> bool:
    """Return whether the agent's ids for an address are those of Cyborg's card there.

    Without a product id, Cyborg's vendor may be no PCI id either, so only the address counts.
    """
    if ids is None or card.product_id is None:
        return ids is not None
    return [*map(plain_id, ids.split(":"))] == [plain_id(card.vendor), plain_id(card.product_id)]


def _known_to_cyborg(conn: Connection, wanted: Enrolment) -> Host | None:
    """Find the host that Cyborg knew this one as, if any.

    Cyborg files a host under its compute node's name, which need not be the agent's.
    """
    exact = hosts.by_name(conn, wanted.provider_name or wanted.fqdn or wanted.host)
    if exact and exact.enrolment == "stock":
        return exact
    if wanted.provider_name:
        return None
    # Where its full name is known, a host in another domain is not it.
    full = wanted.fqdn if wanted.fqdn and may_be_one_host(wanted.fqdn, wanted.host) else wanted.host
    candidates = [
        host
        for host in hosts.sharing_short_name(conn, wanted.host)
        if host.enrolment == "stock" and may_be_one_host(host.name, full)
    ]
    if len(candidates) > 1:
        names = ", ".join(host.name for host in candidates)
        raise Conflict(
            f"Host {wanted.host} could be any of Cyborg's {names}. "
            "Set [agent] resource_provider_name on the host."
        )
    return candidates[0] if candidates else None


def identify_local(db: Database, name: str) -> AgentHost:
    """Return a host that the server itself reads, and enrol it first if need be."""
    credential_hash = (_LOCAL + hash_secret(name.lower()))[:64]  # No secret hashes to this.
    host = db.read(hosts.by_credential, credential_hash)
    if host and not host.revoked_at:
        return host
    db.write(enrol, None, Enrolment(host=name, credential_hash=credential_hash))
    return db.read(_with_credential, credential_hash)


def identify(conn: Connection, secret: str) -> AgentHost:
    return _with_credential(conn, hash_secret(secret))


def _with_credential(conn: Connection, credential_hash: str) -> AgentHost:
    host = hosts.by_credential(conn, credential_hash)
    if host is None or host.revoked_at:
        raise Unauthenticated("The agent's credential is unknown or has been revoked.")
    return host


def revoke(conn: Connection, caller: Caller, name: str) -> None:
    """Shut the agent out and withdraw the host's free capacity. Holders keep their cards."""
    host = _find(conn, name)
    hosts.update(conn, host.id, revoked_at=utcnow())
    liveness.withdraw(conn, host, "its credential was revoked")
    reports.abandon(conn, host)
    events.record(conn, caller, Action.HOST_REVOKE, host.name)


def reset(conn: Connection, caller: Caller, name: str) -> None:
    """Let the name enrol again, with a new credential. Its devices and holders stay."""
    host = _find(conn, name)
    used = host.credential_hash
    retired = used if used and not used.startswith(_LOCAL) else host.retired_hash
    # This hash only marks the reset: nobody has its secret.
    retired = retired or hash_secret(new_secret())
    hosts.update(conn, host.id, credential_hash=None, retired_hash=retired, revoked_at=None)
    tokens.forget_all_from_host(conn, host.name)  # The old credential may have leaked.
    events.record(conn, caller, Action.HOST_RESET, host.name)


def _find(conn: Connection, name: str) -> Host:
    if (host := hosts.by_name(conn, name)) and not host.is_shared:
        return host
    raise NotFound(f"There is no host {quoted(name)}.")
