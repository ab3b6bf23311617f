"""Let claims come and go while the demo runs, through the real scheduler."""

import logging
import random
from datetime import timedelta

from accelyard.conductor.service import Conductor
from accelyard.demo import scenario
from accelyard.model.allocation.claims import NewClaim
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Invalid, NotFound
from accelyard.store import demo
from accelyard.store.database import utcnow

LOG = logging.getLogger(__name__)

USER = "batch-queue"
# The profiles that they ask for, and where. These are no hosts that the docs' commands use.
PLACES = (
    ("t4-x1", "demo-infer-1"),
    ("t4-x1", "demo-infer-3"),
    ("l40s-x1", "demo-infer-3"),
    ("mi308x-quarter", "demo-amd-1"),
    ("gaudi2-x1", "demo-npu-1"),
    ("ascend-x1", "demo-npu-1"),
)
MOST = 4
# No claim begins for this long after a person has acted, so that theirs stays first in the lists.
COURTESY = timedelta(minutes=2)


class PassingClaims:
    def __init__(self, conductor: Conductor) -> None:
        self._conductor = conductor
        self._rng = random.Random()

    def step(self) -> str | None:
        """Begin or end a claim. Return its host, or None if nothing happened."""
        db, now = self._conductor.db, utcnow()
        holds = sorted(db.read(demo.holds, now, user_id=USER), key=lambda hold: hold.started_at)
        if self._rng.random() < len(holds) / MOST:
            oldest = holds[0]
            self._conductor.release_claim(_caller(oldest.project_id), oldest.holder_uuid)
            return str(oldest.host_name)
        if db.read(demo.has_acted, now - COURTESY, USER):
            return None
        taken = {(hold.profile_name, hold.host_name) for hold in holds}
        profile, host = self._rng.choice([place for place in PLACES if place not in taken])
        # It ends by itself if the demo is stopped meanwhile.
        new = NewClaim(profile=profile, host=host, duration="6h", release_on_expiry=True)
        try:
            self._conductor.claim(_caller(self._rng.choice(list(scenario.USERS))), "", new)
        except (Conflict, Invalid, NotFound) as error:  # Somebody has the card, or has changed it.
            LOG.debug("The demo made no claim. %s", error)
            return None
        return host


def _caller(project: str) -> Caller:
    return Caller(user_id=USER, project_id=project, roles=frozenset({"member"}), via_service=True)
