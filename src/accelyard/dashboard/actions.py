"""Each action has a page that says what it will do and to whom, and a form that does it."""

import hashlib
from collections.abc import Callable, Iterable
from functools import partial

from starlette.datastructures import UploadFile
from starlette.responses import Response

from accelyard.conductor import claims, profiles, quarantine, upkeep, uploads
from accelyard.conductor.fleet import DeviceSummary
from accelyard.dashboard import devices, hosts, listing, rules
from accelyard.dashboard.visit import Visit
from accelyard.model.claims import NewClaim
from accelyard.model.errors import Conflict, Forbidden, Invalid
from accelyard.model.names import new_uuid
from accelyard.model.records import Offer
from accelyard.model.roster import CardLine

MAX_AFFECTED = 200


def quarantine_device(visit: Visit) -> Response:
    return _on_device(visit, "quarantine", quarantine.of_device, visit.entered("reason"))


def restore_device(visit: Visit) -> Response:
    restore = partial(quarantine.of_device, forget_health=bool(visit.entered("forget_health")))
    return _on_device(visit, "restore", restore, None)


def clean(visit: Visit) -> Response:
    return _on_device(visit, "clean", partial(upkeep.retry_cleaning, force=False))


def quarantine_host(visit: Visit) -> Response:
    return _on_host(visit, "quarantine", visit.entered("reason"))


def restore_host(visit: Visit) -> Response:
    return _on_host(visit, "restore", None)


def program(visit: Visit) -> Response:
    _, card = _ours(visit)
    regions = [o.name for o in visit.db.read(upkeep.find_device, card.uuid) if o.programmable]

    def start() -> str:
        region = visit.db.read(upkeep.find_region, card.uuid, visit.entered("region") or None)
        visit.db.read(upkeep.check_programmable, region)  # Before an image is stored for nothing.
        visit.conductor.program(visit.caller, visit.token, region, _image(visit))
        return visit.url("devices", card.uuid, done="program")

    return visit.act(start, "program", regions=regions, **_about(visit, card))


def claim(visit: Visit) -> Response:
    profile = visit.db.read(profiles.find, visit.path["name"])

    def create() -> str:
        given = {name: visit.entered(name) or None for name in ("host", "duration", "project_id")}
        ends = bool(visit.entered("release_on_expiry"))
        new = NewClaim(profile.name, release_on_expiry=ends, key=once, **given)
        made = visit.conductor.claim(visit.caller, visit.token, new)
        return visit.url("workloads", made.uuid, done="claim" if made.ended_at is None else None)

    # So that a form which is sent twice makes one claim.
    once = visit.entered("once") or new_uuid()
    return visit.act(create, "claim", profile=profile, once=once)


def release(visit: Visit) -> Response:
    found = visit.db.read(claims.show, visit.caller, visit.path["uuid"])

    def end() -> str:
        visit.conductor.release_claim(visit.caller, found.uuid)
        return visit.url("workloads", found.uuid, done="release")

    return visit.act(end, "release", claim=found)


def _ours(visit: Visit) -> tuple[Offer, CardLine]:
    found, _, card = devices.find(visit)
    if not isinstance(found, DeviceSummary):
        raise Conflict("That device is only read here: change it in Nova, or in its cluster.")
    return found.offer, card


def _on_device(visit: Visit, action: str, change: Callable[..., object], *args: object) -> Response:
    offer, card = _ours(visit)

    def apply() -> str:
        visit.db.write(change, visit.caller, card.uuid, *args)
        visit.conductor.publish_soon()
        return visit.url("devices", card.uuid, done=action)

    return visit.act(apply, action, offer=offer, **_about(visit, card))


def _on_host(visit: Visit, action: str, reason: str | None) -> Response:
    host = hosts.find(visit)
    if host.place.platform != "agent":
        raise Conflict(f"Host {host.place.name} has no agent, and is only read here.")

    def apply() -> str:
        visit.db.write(quarantine.of_host, visit.caller, host.place.name, reason)
        visit.conductor.publish_soon()
        return visit.url("hosts", host.place.name, done=action)

    about = {"name": host.place.name, "back": visit.host_url(host.place), "reason": host.quarantine}
    return visit.act(apply, action, offer=None, **about, **_affected(visit, host.cards))


def _about(visit: Visit, card: CardLine) -> dict[str, object]:
    name = f"{card.place.name}:{card.local_id}"
    about = {"name": name, "back": visit.card_url(card), "reason": card.reason}
    return {**about, **_affected(visit, [card])}


def _affected(visit: Visit, cards: Iterable[CardLine]) -> dict[str, object]:
    holdings = [one for card in cards for one in card.holdings]
    seen = listing.seen(visit, holdings)[:MAX_AFFECTED]
    return {"holders": seen, "unseen": len({one.uuid for one in holdings}) - len(seen)}


def _image(visit: Visit) -> str:
    file, named = visit.form.get("file"), visit.entered("image")
    if not (isinstance(file, UploadFile) and file.filename):
        if named:
            return named
        raise Invalid("Choose a file, or give an image's id or URL.")
    if named:
        raise Invalid("Choose a file or give an image, not both.")
    if not visit.may(rules.UPLOAD):
        raise Forbidden(f"To upload a file needs the policy rule {rules.UPLOAD}.")
    visit.conductor.images.check_size(repr(file.filename[:255]), file.size)
    digest = hashlib.file_digest(file.file, "sha256").hexdigest()  # type: ignore[call-overload]
    uuid = visit.db.write(uploads.begin, visit.caller, file.filename, digest, file.size or 0)
    file.file.seek(0)
    for number, part in enumerate(iter(partial(file.file.read, uploads.PART_SIZE), b"")):
        visit.db.write(uploads.put_part, uuid, number, part)
    return uuid
