"""Give the demo's fleet its profiles and present holders, through the real use cases."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.conductor.allocation import arqs, binding, profiles
from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.claims import quotas
from accelyard.conductor.claims import steps as claim_steps
from accelyard.conductor.inventory import drains, labels, quarantine
from accelyard.conductor.layouts import on_demand
from accelyard.conductor.people import users
from accelyard.demo import cluster_objects, loans, reservations, scenario
from accelyard.demo.clusters import Watch
from accelyard.demo.holds import moment
from accelyard.demo.load_model import HOUR
from accelyard.demo.quotas import QUOTAS
from accelyard.demo.scenario import PROFILES, Booking
from accelyard.model.allocation.arqs import Binding
from accelyard.model.allocation.claims import ClaimState
from accelyard.model.allocation.profiles import NewProfile
from accelyard.model.caller import Caller
from accelyard.model.errors import Unavailable
from accelyard.model.events import Action
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.people.users import Entry, Role
from accelyard.store import claims, demo, deployables, events, hosts, nodes
from accelyard.store import clusters as stored_clusters
from accelyard.store.database import utcnow

_OPERATOR = Caller(user_id=scenario.OPERATOR, project_id="admin", roles=frozenset({"admin"}))
_WITHOUT_OPENSTACK = BindRules(tell_nova=False, verify_owner=False, timeout=timedelta())


def seed(conn: Connection, seeded: float) -> None:
    @contextmanager
    def backdated(hours_ago: float) -> Iterator[None]:
        began = utcnow()
        yield
        demo.backdate(conn, began, moment(seeded - hours_ago * HOUR))

    for name, spec in PROFILES.items():
        group = {f"resources:{spec.resource_class}": "1", f"trait:{spec.trait}": "required"}
        new = NewProfile(
            name=name,
            groups=[{**group}] * spec.cards,
            description=f"{spec.description}. Simulated.",
        )
        profiles.create(conn, _OPERATOR, new)
    users.import_list(conn, _OPERATOR, [*_people()])
    for quota in QUOTAS:
        quotas.change(conn, _OPERATOR, quota)
    for host in hosts.page(conn):
        labels.change(conn, _OPERATOR, host.name, scenario.labels_of(host.name), ())
    on_demand.mark(conn, _OPERATOR, scenario.ON_DEMAND, on_demand=True)
    demo.backdate(conn, datetime.min, opened := moment(seeded - scenario.AGE_S))
    _add_clusters(conn, seeded)
    demo.backdate(conn, moment(seeded), opened)  # This leaves the pods, which are older.
    for booking in scenario.BOOKINGS:
        if booking.age is not None:
            with backdated(booking.age):
                if booking.kind == "vm":
                    _boot(conn, booking)
                else:
                    _claim(conn, booking, moment(seeded - booking.age * HOUR))
    with backdated((booking := scenario.FORGOTTEN_REQUEST).age or 0):
        arqs.create(conn, _caller(booking), booking.profile)
    loans.seed(conn, _OPERATOR, _WITHOUT_OPENSTACK, backdated)
    with backdated(6):
        reservations.seed(conn)
    with backdated((card := scenario.QUARANTINED).hours_ago):
        quarantine.of_device(conn, _OPERATOR, f"{card.host}:{card.address}", card.reason)
    with backdated((drain := scenario.DRAIN).hours_ago):
        drains.begin(conn, _OPERATOR, drain.host, drain.reason, drain.deadline)
    # The sick card's agent has reported it by now.
    demo.backdate_faults(conn, moment(seeded - scenario.SICK.hours_ago * HOUR))


def _people() -> Iterator[Entry]:
    for project, names in scenario.PEOPLE.items():
        for name in names:
            role = Role.MANAGER if name == names[0] else Role.MEMBER
            yield Entry(name=name, project_id=project, role=role, email=f"{name}@example.org")


def cards_of(conn: Connection, booking: Booking) -> list[DeployableStatus]:
    host = hosts.by_name(conn, booking.host)
    cards = sorted(
        deployables.on_host(conn, host.id) if host else (), key=lambda card: card.address
    )
    if len(cards) < (end := booking.first + PROFILES[booking.profile].cards):
        raise Unavailable(f"The demo's host {booking.host} has not reported its cards.")
    return cards[booking.first : end]


def _add_clusters(conn: Connection, seeded: float) -> None:
    """Store the clusters' nodes as their first sync would, but within the seeding transaction."""
    for name in cluster_objects.NAMES:
        states = Watch(name, seeded, lambda: None).cache.take(len(cluster_objects.NODES))
        nodes.save(conn, stored_clusters.begin_following(conn, name), name, states, datetime.min)


def _caller(booking: Booking) -> Caller:
    user, roles = (
        scenario.user_of(booking.kind, booking.project, booking.holder),
        frozenset({"member"}),
    )
    return Caller(user_id=user, project_id=booking.project, roles=roles, via_service=True)


def _bindings(conn: Connection, booking: Booking) -> list[Binding]:
    cards = cards_of(conn, booking)
    return [
        Binding(
            hostname=booking.host,
            provider_uuid=card.provider_uuid,
            instance_uuid=booking.holder,
            project_id=booking.project,
        )
        for card in cards
    ]


def _boot(conn: Connection, booking: Booking) -> None:
    requests = [arq.uuid for arq in arqs.create(conn, _caller(booking), booking.profile)]
    patch = dict(zip(requests, _bindings(conn, booking), strict=True))
    binding.apply_patch(conn, _caller(booking), patch, _WITHOUT_OPENSTACK, {})


def _claim(conn: Connection, booking: Booking, since: datetime) -> None:
    """Create a claim on the booking's cards.

    This skips the scheduler, whose choice of cards takes several transactions.
    """
    caller, profile = _caller(booking), profiles.find(conn, booking.profile)
    claims.add(
        conn,
        uuid=booking.holder,
        state=ClaimState.ACTIVE,
        created_at=since,
        project_id=booking.project,
        user_id=caller.user_id,
        profile_name=booking.profile,
        host_name=booking.host,
        expires_at=since + timedelta(hours=booking.duration) if booking.duration else None,
    )
    claim = claims.get(conn, booking.holder)
    assert claim
    claim_steps.hold_cards(conn, claim, profile, cards_of(conn, booking), _WITHOUT_OPENSTACK, {})
    events.record(
        conn,
        caller,
        Action.CLAIM_CREATE,
        booking.holder,
        claim_detail(booking, cards_of(conn, booking)),
    )


def claim_detail(booking: Booking, cards: list[DeployableStatus]) -> str:
    """Return the detail of the event that a claim's creation records."""
    return f"{booking.profile} on {booking.host}: {', '.join(card.address for card in cards)}"
