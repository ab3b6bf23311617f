"""A claim's way into the queue and out of it. `conductor/queue/` decides when."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Protocol

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.claims.scheduler import NeverFits
from accelyard.model.allocation import capacity, queue_status
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.allocation.claims import Claim, ClaimState
from accelyard.model.allocation.profiles import BitstreamRequest, Profile
from accelyard.model.allocation.queue_status import MAX_WAITERS_PER_USER, Place
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict
from accelyard.model.events import Action
from accelyard.model.times import spoken
from accelyard.model.work import Source
from accelyard.store import claims, events, leases
from accelyard.store.queue import places, waiters


class Turns(Protocol):
    """The queue, as a new claim meets it."""

    def welcome(self, claim: Claim) -> None:
        """Start a claim that has just joined, if it is its turn, or else give it a place."""

    def room_left(self, claim: Claim) -> tuple[int, dict[int, int]] | None:
        """Find a host, and units on it, that no waiter wants. Return None if nobody waits."""


def check_could_fit(profile: Profile, fleet: Sequence[Sequence[DeployableCapacity]]) -> None:
    """Raise NeverFits if a profile would fit on none of these hosts even with every card free."""
    emptied = ([replace(each, free=each.offer.total, held=0) for each in host] for host in fleet)
    if not any(capacity.fit(profile.groups, host).times for host in emptied):
        advice = capacity.advice(profile.groups, [each for host in fleet for each in host])
        causes = " ".join(advice) or "No host has enough such devices, even when all are free."
        raise NeverFits(f"{profile.name} can never fit. {causes}")


def is_waiter(conn: Connection, claim: Claim) -> bool:
    """Return whether a claim that is being placed would go back to the queue if that failed."""
    row = waiters.get(conn, claim.id)
    return bool(row and not row.told)


def join(
    conn: Connection,
    caller: Caller,
    claim: Claim,
    sources: Mapping[BitstreamRequest, Source],
    *,
    attended: bool,
) -> None:
    """Put a claim that has just been added into the queue. Its time begins when it starts."""
    leases.lock(conn, f"waiters of {claim.user_id}"[:200])
    if waiters.count(conn, user_id=claim.user_id) >= MAX_WAITERS_PER_USER:
        raise Conflict(
            f"{claim.user_id} has {MAX_WAITERS_PER_USER:,} claims in the queue, which is the most "
            "for one user. Release some, or wait until some have started."
        )
    claims.update(conn, claim, state=ClaimState.QUEUED, expires_at=None, allocated=False)
    waiters.add(conn, claim, sources, attended=attended)
    events.record(
        conn, caller, Action.CLAIM_QUEUE, claim.uuid, claim.profile_name, claim.project_id
    )


def places_of(conn: Connection, claim_rows: Collection[Claim]) -> dict[int, Place]:
    """Return the places, by id, of those of the claims that are queued and have been planned."""
    ids = [claim.id for claim in claim_rows if claim.state == ClaimState.QUEUED]
    stored = places.of(conn, ids)
    return {key: stored[key] for key in ids if key in stored}


def versions(conn: Connection, ids: Collection[int]) -> dict[int, str]:
    """Return the `version` of each of these claims."""
    rows = waiters.states(conn, ids)
    stored = places.of(conn, [key for key, state, _ in rows if state == ClaimState.QUEUED])
    return {
        key: queue_status.version(
            state, expiry, stored.get(key) if state == ClaimState.QUEUED else None
        )
        for key, state, expiry in rows
    }


def leave_by(conn: Connection, claim: Claim) -> datetime | None:
    """Return when a waiter that this claim passed needs its cards, if that one still waits."""
    row = waiters.get(conn, claim.id)
    passed = waiters.states(conn, [row.passed_id]) if row and row.passed_id else []
    return row.leave_by if row and passed and passed[0][1] == ClaimState.QUEUED else None


def check_extension(conn: Connection, claim: Claim, until: datetime) -> None:
    if (limit := leave_by(conn, claim)) and limit < until:
        raise Conflict(
            f"Claim {claim.uuid} cannot be extended past {spoken(limit)}: it was let in ahead of "
            "a claim that still waits, and needs its cards then. Make a new claim."
        )
