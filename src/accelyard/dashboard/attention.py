"""What needs a person, the gravest first."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from accelyard.conductor import clusters
from accelyard.dashboard import rules
from accelyard.dashboard.rendering import plural
from accelyard.dashboard.visit import Visit
from accelyard.model.errors import NotFound
from accelyard.model.findings import Finding
from accelyard.model.roster import CardLine, HostLine

EXAMPLES = 3
# An operator chose these, so they are reminders.
_CHOSEN = ("quarantined", "disabled", "revoked")
_HOSTS = {"silent": "gone silent", "problem": "with a problem"}
_CARDS = {"error": "in error", "conflict": "in conflict", "in_use": "in use by a stranger"}


class Example(NamedTuple):
    name: str
    url: str
    reason: str | None
    since: datetime | None = None


class Matter(NamedTuple):
    grave: bool
    title: str
    url: str
    total: int
    examples: list[Example]


def matters(visit: Visit, hosts: list[HostLine]) -> list[Matter]:
    found = [*_clusters(visit), *_hosts(visit, hosts), *_cards(visit, hosts), *_findings(visit)]
    return sorted(found, key=lambda matter: not matter.grave)


def _clusters(visit: Visit) -> Iterator[Matter]:
    if not visit.may(rules.CLUSTERS):
        return
    for cluster in visit.db.read(clusters.by_id).values():
        url = visit.url("hosts", platform=f"cluster:{cluster.name}")
        if cluster.why_stale:
            example = Example(cluster.name, url, cluster.why_stale, cluster.heard_at)
            yield Matter(True, f"Cluster {cluster.name} is stale", url, 1, [example])
        elif problems := cluster.telemetry_problems:
            examples = [Example(cluster.name, url, problems[0], cluster.telemetry_at)]
            yield Matter(False, f"Cluster {cluster.name} lacks some readings", url, 1, examples)


def _hosts(visit: Visit, hosts: list[HostLine]) -> Iterator[Matter]:
    troubled: dict[str, list[HostLine]] = defaultdict(list)
    for host in hosts if visit.may(rules.HOSTS) else ():
        told = host.is_retired or (host.place.cluster and host.trouble == "stale")
        if host.trouble and not told:
            troubled[host.trouble].append(host)
    for trouble, theirs in troubled.items():
        examples = [
            Example(host.place.name, visit.host_url(host.place), host.reason, host.since)
            for host in theirs[:EXAMPLES]
        ]
        title = f"{plural(len(theirs), 'host')} {_HOSTS.get(trouble, trouble)}"
        url = visit.url("hosts", status=trouble)
        yield Matter(trouble not in _CHOSEN, title, url, len(theirs), examples)


def _cards(visit: Visit, hosts: list[HostLine]) -> Iterator[Matter]:
    """But for those that only share their host's trouble."""
    ailing: dict[str, list[CardLine]] = defaultdict(list)
    for host in hosts if visit.may(rules.DEVICES) else ():
        shared = "stale" if host.trouble in ("silent", "revoked") else host.trouble
        for card in host.ailing:
            if card.state != shared:
                ailing[card.state].append(card)
    for state, cards in ailing.items():
        examples = [
            Example(f"{card.place.name}:{card.local_id}", visit.card_url(card), card.reason)
            for card in cards[:EXAMPLES]
        ]
        title = f"{plural(len(cards), 'card')} {_CARDS.get(state, state)}"
        url = visit.url("devices", state=state)
        yield Matter(state not in _CHOSEN, title, url, len(cards), examples)


def _findings(visit: Visit) -> Iterator[Matter]:
    if not visit.may(rules.DOCTOR):
        return
    with suppress(NotFound):
        checkup, url = visit.conductor.doctor.last(), visit.url("doctor")
        if count := sum(checkup.counts.values()):
            examples = [
                Example(one.subject, visit.url("doctor", kind=one.kind), _said(one))
                for one in checkup.findings[:EXAMPLES]
            ]
            title = f"Doctor: {plural(count, 'finding')} at {checkup.at:%H:%M}"
            yield Matter(True, title, url, count, examples)
        for peer, cause in checkup.not_checked.items():
            title = f"The doctor could not ask {peer.capitalize()}"
            yield Matter(True, title, url, 1, [Example(peer, url, cause)])


def _said(finding: Finding) -> str:
    return f"{finding.kind.replace('_', ' ').capitalize()}. {finding.problem}"
