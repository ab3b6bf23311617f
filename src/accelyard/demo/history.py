"""Give the demo's fleet a month of past holders, with their events."""

import random
from collections.abc import Iterator

from sqlalchemy import Connection

from accelyard.conductor.fleet import cache_loader
from accelyard.demo import cluster_objects, holders, scenario
from accelyard.demo.cluster_objects import CardShare
from accelyard.demo.holds import moment
from accelyard.demo.load_model import CHIPS, HOUR
from accelyard.demo.scenario import Booking, made_up_uuid
from accelyard.model.allocation.claims import ClaimState
from accelyard.model.device_view import DeviceView
from accelyard.model.events import Action
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.kubernetes.clusters import Share
from accelyard.store import demo, host_versions
from accelyard.store.demo import Values

_NOTE = "All that is older than this event was made up by the demo."


def seed(conn: Connection, seeded: float) -> None:
    history = _History(seeded)
    for booking in scenario.BOOKINGS:
        history.add_booking(booking, holders.cards_of(conn, booking))
    hosts = cache_loader.read(conn, list(host_versions.every(conn)), classes={}).values()
    cards = {(card.place.name, card.local_id): card for host in hosts for card in host.cards}
    for card_share in cluster_objects.CARD_SHARES:
        pooled = card_share.node.plugin == "plain"
        history.add_card_share(
            card_share,
            cards[card_share.node.name, cluster_objects.POOL if pooled else card_share.card],
        )
    history.events.append(_event(seeded, {}, Action.DEMO_SEED, "simulated fleet", _NOTE))
    demo.add_past(conn, history.holds, history.claims, history.events)


class _History:
    """Collects the rows of past holds, claims and events, to be inserted at once."""

    def __init__(self, seeded: float) -> None:
        self.holds: list[Values] = []
        self.claims: list[Values] = []
        self.events: list[Values] = []
        self._seeded = seeded
        self._rng = random.Random(0)

    def add_booking(self, booking: Booking, cards: list[DeployableStatus]) -> None:
        """Add the VMs or claims that had a booking's cards before its present holder."""
        ended = [booking.age or 0]
        for fault in (scenario.SICK, scenario.QUARANTINED):
            if (fault.host, fault.address) == (booking.host, cards[0].address):
                ended.append(fault.hours_ago)
        for start, end in self._periods(booking.kind, max(ended), popular=booking.age is not None):
            project = self._rng.choice([*scenario.USERS, *[booking.project] * 12])
            holder = made_up_uuid(self._rng.random())
            who = {
                "project_id": project,
                "user_id": scenario.user_of(booking.kind, project, holder),
            }
            common = who | {"profile_name": booking.profile, "host_name": booking.host}
            if booking.kind == "claim":
                self.claims.append(
                    {"uuid": holder, "state": ClaimState.RELEASED, **common}
                    | {"created_at": moment(start), "ended_at": moment(end)}
                    | {"release_on_expiry": False, "allocated": False}
                )
                detail = holders.claim_detail(booking, cards)
                self.events.append(_event(start, who, Action.CLAIM_CREATE, holder, detail))
                self.events.append(_event(end, who, Action.CLAIM_RELEASE, holder, None))
            for card in cards:
                hold = {"kind": "claim", "holder_uuid": holder, "instance_uuid": holder}
                if booking.kind == "vm":
                    request = made_up_uuid(holder, card.address)
                    hold |= {"kind": "arq", "holder_uuid": request}
                    detail = f"{booking.host}:{card.address} to VM {holder}"
                    self.events.append(_event(start, who, Action.ARQ_BIND, request, detail))
                    detail = f"of VM {holder}"
                    self.events.append(_event(end, who, Action.ARQ_RELEASE, request, detail))
                share = card.part.share if card.part else 1 / card.total
                copied = ("device_uuid", "address", "vendor", "resource_class")
                self.holds.append(
                    {**hold, **common, **{name: getattr(card, name) for name in copied}}
                    | {"model": card.model_name or card.model, "fraction": share}
                    | {"handle_uuid": "", "started_at": moment(start), "ended_at": moment(end)}
                )

    def add_card_share(self, card_share: CardShare, card: DeviceView) -> None:
        """Add the pods that had a share of a card before its present pod."""
        node, fraction = card_share.node, card_share.percent / 100
        ended = cluster_objects.SICK_HOURS if card_share.card == cluster_objects.SICK_CARD else 0
        for start, end in self._periods(
            "pod", card_share.age if card_share.pod else ended, bool(card_share.pod)
        ):
            pod = cluster_objects.random_pod(self._rng, node.cluster)
            share = Share(
                target=card.local_id,
                holder=pod.uid,
                namespace=pod.namespace,
                pod=pod.name,
                container=pod.container,
                memory_mib=int(CHIPS[node.model].memory_mib * fraction),
                fraction=fraction,
            )
            self.holds.append(
                dict.fromkeys(("user_id", "resource_class", "handle_uuid", "profile_name"), "")
                | {"kind": "pod", "holder_uuid": pod.uid, "share": share, "fraction": fraction}
                | {"cluster": node.cluster, "namespace": pod.namespace, "host_name": node.name}
                | {"device_uuid": card.uuid, "address": card.local_id}
                | {"vendor": card.vendor, "model": card.model}
                | {"started_at": moment(start), "ended_at": moment(end)}
            )

    def _periods(self, kind: str, hours_ago: float, popular: bool) -> Iterator[tuple[float, float]]:
        since, until = self._seeded - scenario.AGE_S + HOUR, self._seeded - hours_ago * HOUR
        return scenario.earlier_periods(self._rng, kind, since, until, popular=popular)


def _event(at: float, who: Values, action: Action, subject: str, detail: str | None) -> Values:
    return {"at": moment(at), **who, "action": action, "subject": subject, "detail": detail}
