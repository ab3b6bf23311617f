"""Give the demo's holders their busy hours, and one of its cards a user who does not hold it."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from sqlalchemy import Connection

from accelyard.demo import scenario
from accelyard.demo.holds import simulated_hold
from accelyard.demo.load_model import CHIPS
from accelyard.model.use.busy import Span
from accelyard.simulation import processes
from accelyard.simulation.machine import OWN_FOLDER, Machine, write
from accelyard.store import demo
from accelyard.store.database import utcnow
from accelyard.store.demo import Row
from accelyard.store.use import busy

# Somebody of another project runs a notebook on this claim's card.
_INTRUDED = next(booking for booking in scenario.BOOKINGS if booking.host == "demo-edge-1")
_INTRUDER = scenario.PEOPLE["speech"][-1]


def catch_up(conn: Connection) -> None:
    """Fill in the time for which the demo was not running, as its readings would have."""
    now, last_spans = utcnow(), busy.last_spans(conn, datetime.min)
    spans = []
    for hold in demo.holds(conn, datetime.min):
        simulated, last = simulated_hold(hold), last_spans.get(hold.id)
        since, until = last.ended_at if last else hold.started_at, hold.ended_at or now
        # A lent card's load is that of the pod on it.
        if (last and hold.ended_at) or hold.kind == "loan":
            continue
        is_measured = any(hold.model in chip or chip in hold.model for chip in CHIPS)
        if is_measured and hold.fraction == 1 and not simulated.hidden:
            spans.append(
                Span(
                    hold_id=hold.id,
                    started_at=since,
                    ended_at=until,
                    busy_share=float(not simulated.idle),
                    idle_since=hold.started_at if simulated.idle else None,
                )
            )
    busy.add(conn, [span for span in spans if span.started_at < span.ended_at])


def intrude(machines: Mapping[str, Machine], holds: Iterable[Row]) -> None:
    """Run the intruder's program for as long as that claim has its card."""
    if not (machine := machines.get(_INTRUDED.host)):
        return
    held = next((hold for hold in holds if hold.instance_uuid == _INTRUDED.holder), None)
    note = machine.root / OWN_FOLDER / "intruder"
    if held and not note.exists():
        write(note, processes.start(machine, held.address, name="jupyter-lab", user=_INTRUDER))
    elif note.exists() and not held:
        processes.stop(machine, int(note.read_text()))
        note.unlink()
