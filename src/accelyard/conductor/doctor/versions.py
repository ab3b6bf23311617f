"""Find the models whose cards differ in their driver or firmware, and programs that differ."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from accelyard.conductor.doctor.context import Diagnosis, DoctorContext
from accelyard.model.findings import Finding, FindingKind
from accelyard.model.hardware.vendors import vendor_name
from accelyard.model.inventory.card_history import CardVersions
from accelyard.model.names import listed
from accelyard.store import card_history
from accelyard.store.admin import replicas

_MAX_VERSIONS = 5
_MAX_HOSTS = 5
_LEADING_ZEROS = re.compile(r"\b0+(?=\w)")
_UPDATE = (
    "Unless that is meant, drain the hosts that differ, and update them. "
    "To see each card, run: accelyard device list --versions"
)


def examine(context: DoctorContext) -> Iterator[Diagnosis]:
    """Compare the versions that are known. A card on vfio-pci has no driver's, for example."""
    by_model: dict[tuple[str, str], dict[int, CardVersions]] = defaultdict(dict)
    for card in context.db.read(card_history.versions):
        # A card counts once, though it may be several devices.
        by_model[card.model, vendor_name(card.vendor)].setdefault(card.card_id, card)
    for (model, vendor), cards in sorted(by_model.items()):
        if problem := _of_cards(cards.values()):
            yield _drift(model or vendor, problem, _UPDATE)
    live = (host for host in context.hosts.values() if not (host.silent_since or host.revoked_at))
    if problem := _differences("Agents", "host", ((h.agent_version, h.name) for h in live)):
        yield _drift("agents", problem, "Upgrade the older agents. Run: accelyard versions")
    running = context.db.read(replicas.running)
    releases = ((f"{each.version} with schema {each.revision}", each.host_name) for each in running)
    if problem := _differences("Servers", "worker", releases):
        yield _drift("servers", problem, "Replace the older replicas. Run: accelyard versions")


def _drift(subject: str, problem: str, remedy: str) -> Diagnosis:
    kind = FindingKind.VERSION_DRIFT
    return Diagnosis(Finding(kind=kind, subject=subject, problem=problem, remedy=remedy))


def _of_cards(cards: Collection[CardVersions]) -> str:
    drivers = _differences("Drivers", "card", ((c.driver_version, c.host) for c in cards))
    firmware = ((card.firmware_version, card.host) for card in cards)
    return f"{drivers} {_differences('Firmware versions', 'card', firmware)}".strip()


def _differences(what: str, noun: str, seen: Iterable[tuple[str | None, str]]) -> str:
    """Describe differing versions, the commonest first, with the hosts of all but a majority.

    `seen` has a version and a host for each thing. If they agree, the text is empty.
    """
    spellings: dict[str, str] = {}
    hosts: dict[str, list[str]] = defaultdict(list)
    for version, host in seen:
        if version:  # A cluster may give 535.104.05 as 535.104.5.
            key = _LEADING_ZEROS.sub("", version.lower())
            hosts[spellings.setdefault(key, version)].append(host)
    if len(hosts) < 2:
        return ""
    counts = Counter({version: len(hosts[version]) for version in sorted(hosts)})
    parts = []
    for version, count in counts.most_common(_MAX_VERSIONS):
        names = sorted(set(hosts[version]))
        where = "" if 2 * count > counts.total() else f" ({listed(names, most=_MAX_HOSTS)})"
        parts.append(f"{version} on {count} {noun}{'s' * (count > 1)}{where}")
    if len(counts) > _MAX_VERSIONS:
        parts.append(f"and {len(counts) - _MAX_VERSIONS} more")
    return f"{what} differ: {'; '.join(parts)}."
