"""What all the dashboard's requests share."""

from dataclasses import dataclass

from accelyard.auth.attempts import Attempts
from accelyard.auth.gate import Gate
from accelyard.auth.logins import Logins
from accelyard.auth.passwords import Passwords
from accelyard.auth.sessions import Sessions
from accelyard.conductor.service import Conductor
from accelyard.model.health.demo_faults import Simulator
from accelyard.web.rates import Rates


@dataclass(frozen=True)
class DashboardContext:
    conductor: Conductor
    gate: Gate
    logins: Logins
    sessions: Sessions
    # None without Keystone.
    passwords: Passwords | None
    # Only a demo has one.
    simulator: Simulator | None
    attempts: Attempts
    rates: Rates
