"""Make the claim of `run` or of the client library, on its program's machine if it asks for that.

A machine is known by its kernel's boot id. So the demo's simulated hosts, whose agents all run on
one machine, are all that machine.
"""

from contextlib import suppress

from msgspec.structs import replace

from accelyard.conductor.allocation import profiles
from accelyard.conductor.claims.create import ClaimCreator
from accelyard.conductor.claims.scheduler import HOSTS_NAMED, NeverFits, NoCapacity
from accelyard.model.allocation.claims import ClaimView, NewClaim, expiry
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Invalid, NotFound, quoted
from accelyard.model.programs import Program
from accelyard.model.reservations.drawing import Tenure
from accelyard.store import programs
from accelyard.store.database import Database, utcnow
from accelyard.store.queue import waiters


def create(
    db: Database, creator: ClaimCreator, caller: Caller, token: str, new: NewClaim
) -> ClaimView:
    if not (program := new.program):
        return creator.create(caller, token, new)
    # A caller that an agent vouches for is confined to that agent's host already.
    if program.here and not caller.host:
        new = replace(new, host=_own_host(db, creator, new, program))
    try:
        claim = _at_once(db, creator, caller, token, new) or creator.create(caller, token, new)
    except NoCapacity as error:
        if new.host and not isinstance(error, NeverFits):
            others = [name for name in _with_room(db, creator, new) if name != new.host]
            if others:
                named = ", ".join(others[:HOSTS_NAMED])
                raise NoCapacity(f"{error} There is room now on {named}.") from None
        raise
    # If two programs shared a claim, the end of either would take the cards from both.
    if db.read(programs.of_claim, claim.uuid) != program:
        raise Conflict(f"That key belongs to the claim {claim.uuid}, which another process made.")
    return claim


def _at_once(
    db: Database, creator: ClaimCreator, caller: Caller, token: str, new: NewClaim
) -> ClaimView | None:
    """Take free cards without joining an empty queue, which takes less than half the time.

    The look beforehand keeps a claim that must wait from being recorded as refused.
    """
    if not (new.queue and (need := new.need)) or db.read(waiters.any_wait):
        return None
    project_id, now = (new.project_id or caller.project_id).strip(), utcnow()
    scheduler = creator.scheduler(need, new.host, new.selector)
    end = expiry(now, new.duration) if new.duration else None
    scheduler.tenure = Tenure(project_id=project_id, start=now, end=end)
    with suppress(Conflict):
        scheduler.keep_within_quotas(project_id, caller.user_id)
        # Only the queue cuts cards, and without it a small need would take a whole one.
        if not scheduler.could_be_cut_for(need) and scheduler.best({}):
            return creator.create(caller, token, replace(new, queue=False, attended=False))
    return None


def _own_host(db: Database, creator: ClaimCreator, new: NewClaim, program: Program) -> str | None:
    """Return the host that the program's machine is, or None if it is every host."""
    names = list(db.read(programs.hosts_on, program.boot_id or ""))
    if not names:
        raise NotFound(
            "No agent has reported from this machine since it started, so it has no cards to "
            "give. Log in to a host that has some, or upgrade this one's agent."
        )
    if new.host:
        if named := [name for name in names if name.lower() == new.host.strip().lower()]:
            return named[0]
        raise Invalid(
            f"This host is {names[0]}, and a program is started on no other. "
            f"Log in to {quoted(new.host)}, and run it there."
        )
    if len(names) == 1:
        return names[0]
    if len(names) == db.read(programs.count_hosts):
        return None
    with_room = set(_with_room(db, creator, new))
    return next((name for name in names if name in with_room), names[0])


def _with_room(db: Database, creator: ClaimCreator, new: NewClaim) -> list[str]:
    need = replace(new, host=None).need
    wanted = need or db.read(profiles.find, (new.profile or "").strip())
    return creator.scheduler(wanted, None, new.selector).hosts_with_room()
