"""The demo's reservations. Each is on cards whose present claim ends before it starts."""

from datetime import UTC, timedelta

from sqlalchemy import Connection

from accelyard.conductor.reservations import create
from accelyard.demo import scenario
from accelyard.model.caller import Caller
from accelyard.model.reservations.planning import Wish
from accelyard.model.reservations.records import NewReservation
from accelyard.store import hosts
from accelyard.store.database import utcnow

# The project, its cards, in how many days it starts, for how long, and what it is for.
PLANS = (
    ("vision", 2, "a100", "demo-batch-1", 7, "3d", "Ablations for a paper"),
    ("speech", 1, "mi308x", "demo-amd-1", 10, "2d", "A port to ROCm"),
)


def seed(conn: Connection) -> None:
    for project, count, model, host_name, days, duration, note in PLANS:
        new = NewReservation(
            count=count,
            models=(model,),
            start=f"{utcnow().date() + timedelta(days)} 9:00",
            duration=duration,
            note=note,
        )
        maker = Caller(
            user_id=scenario.USERS[project], project_id=project, roles=frozenset({"manager"})
        )
        wish = Wish(booking=create.booking_for(new, project, UTC), count=count)
        if host := hosts.by_name(conn, host_name):
            create.promise(conn, maker, new, wish, {host.id}, placement=False)
