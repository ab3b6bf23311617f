"""Keep one caller's loop from delaying the others: a rate for each, and a share of the threads.

Nova is never limited. It does not repeat a call, so a refusal would fail a boot or leak a card.
"""

import asyncio
import math
import threading
from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import NamedTuple, TypeVar, TypeVarTuple

from cachetools import FIFOCache

from accelyard.model.caller import Caller
from accelyard.model.errors import TooManyCalls, quoted
from accelyard.web import event_loop
from accelyard.web.rates.budgets import Budgets
from accelyard.web.rates.shares import Shares
from accelyard.web.thread_pools import BoundedExecutor
from accelyard.workers import cpu_time
from accelyard.workers.memory import Rows, SharedMemory

T = TypeVar("T")
Args = TypeVarTuple("Args")

# A costly call counts as one call for each so many seconds of CPU time.
CPU_S = 0.001
# Admins and services may call so many times as often. So may an address, where no token is needed.
TRUSTED = 10
# A refusal is sent only after this long. Otherwise refusing a loop would keep the server as busy.
REFUSAL_S = 1
MAX_WAITING = 512
# The same, for calls that the rate only delays.
MAX_DELAYED = 4096
MAX_TOKENS = 32_768
_REFUSED, _DELAYED = range(2)


class Kind(Enum):
    ORDINARY = auto()
    # It keeps, returns or prepares cards. So it has a budget of its own, and waits when that is
    # used up.
    ESSENTIAL = auto()
    # It needs no credentials.
    PUBLIC = auto()


class _Who(NamedTuple):
    key: Hashable
    # As a refusal names them.
    name: str
    is_trusted: bool = False


_NOVA = _Who("nova", "Nova")


class Rates:
    """What all requests share. It must be made before the workers are forked."""

    def __init__(self, memory: SharedMemory, calls_per_second: int) -> None:
        """With 0, nothing is limited."""
        self.calls_per_second = calls_per_second
        self.budgets = Budgets()
        self.shares = Shares()
        self.counts = Rows(memory, 2)
        # Whose credentials lately were, by their hashes. It admits nobody, so it may be stale.
        self.known = FIFOCache[int, _Who](MAX_TOKENS)
        self.known_lock = threading.Lock()

    def limited_calls(self) -> dict[str, float]:
        return dict(zip(("refused", "delayed"), self.counts.totals(), strict=True))


class Visit:
    """One request's way through the limits.

    Until its credentials have been checked once, a caller is known only by their address. Many may
    share that, so its rate refuses nobody, and only delays the answers to those who stay unknown.
    """

    def __init__(
        self,
        rates: Rates,
        kind: Kind,
        credentials: Hashable,
        service_token: str,
        address: Callable[[], str],
    ) -> None:
        self._rates, self._kind = rates, kind
        self._service_key = hash(service_token)
        self._key = hash((credentials, service_token))
        self._cpu_s = self._charged = 0.0
        self._is_refused = self._is_delayed = False
        who: _Who | None = _NOVA
        if rates.calls_per_second:
            with rates.known_lock:
                who = rates.known.get(self._service_key)
                if who is None and kind is not Kind.PUBLIC:
                    who = rates.known.get(self._key)
        self._is_known = who is not None
        # Nova's first call with a new token of its own does not wait behind others' bad tokens.
        self._who = who or _Who((address(), bool(service_token)), "Your address")

    def check(self) -> None:
        """Refuse a known caller who has used up their budget. This asks no database or peer."""
        if self._who is _NOVA or not self._is_known or self._kind is not Kind.ORDINARY:
            return
        if overdrawn_s := self._overdrawn_s():
            raise self._refusal(
                f"{self._who.name} has called more than {self._rate} times a second, where each "
                "millisecond of the server's work counts as a call.",
                overdrawn_s,
            )

    def note_caller(self, caller: Caller) -> None:
        """Note who has been admitted, and refuse them as `check` does if that was not known."""
        if caller.via_service:
            self._note(self._service_key, _NOVA)
            return
        if self._who is _NOVA:  # The service token has lost its role.
            with self._rates.known_lock:
                self._rates.known.pop(self._service_key, None)
        # A join token has no roles, and enrols a whole fleet at once.
        is_trusted = caller.is_admin or "service" in caller.roles or not caller.roles
        # Root on a host can name any user, but cannot use up what that user has elsewhere.
        key = ("user", caller.user_id, caller.host)
        self._note(self._key, _Who(key, f"The user {quoted(caller.user_id)}", is_trusted))

    def note_agent(self, host: str) -> None:
        self._note(self._key, _Who(("agent", host), f"The agent of {host}"))

    async def run(self, pool: BoundedExecutor, work: Callable[[*Args], T], *args: *Args) -> T:
        """Run `work` in the pool, within the caller's share of its threads and their budget."""
        if self._who is _NOVA:
            return await pool.run(work, *args)
        shares, key = self._rates.shares, (pool, self._budget)
        is_member = self._is_known and not self._who.is_trusted
        may_refuse = self._is_known and self._kind is Kind.ORDINARY
        threads = max(pool.threads // (3 if is_member else 2), 1)
        if not await shares.take(key, threads, MAX_WAITING if may_refuse else MAX_DELAYED):
            raise self._refusal(f"{self._who.name} has too many calls waiting.", 1)
        try:
            # The calls before this one may have cost more than the caller had left.
            if self._is_known and (overdrawn_s := self._overdrawn_s()):
                await self._delay(overdrawn_s)
            return await pool.run(self._timed, work, *args)
        finally:
            if self._is_known:
                self._charge()
            shares.give_back(key)

    async def end(self) -> None:
        """Call this before the answer is sent."""
        if self._who is _NOVA:
            return
        if self._is_refused:
            await _sleep(REFUSAL_S)
        elif not self._is_known and self._overdrawn_s():
            await self._delay(REFUSAL_S)
        else:
            self._charge()

    @property
    def _budget(self) -> Hashable:
        return self._who.key, self._kind

    @property
    def _rate(self) -> int:
        is_trusted = self._who.is_trusted or self._kind is Kind.PUBLIC
        return self._rates.calls_per_second * (TRUSTED if is_trusted else 1)

    def _overdrawn_s(self) -> float:
        return self._rates.budgets.overdrawn_s(self._budget)

    def _note(self, key: int, who: _Who) -> None:
        if who != self._who and self._rates.calls_per_second:
            with self._rates.known_lock:
                self._rates.known[key] = who
            self._who, self._is_known = who, True
            self.check()

    def _timed(self, work: Callable[[*Args], T], *args: *Args) -> T:
        began = cpu_time.own_s()
        try:
            return work(*args)
        finally:
            self._cpu_s += cpu_time.own_s() - began

    def _charge(self) -> None:
        """Take from the budget what the call has cost since the last time."""
        calls = max(1, self._cpu_s / CPU_S)
        if calls > self._charged and not (self._is_refused or self._who is _NOVA):
            self._rates.budgets.spend(self._budget, (calls - self._charged) / self._rate)
            self._charged = calls

    def _refusal(self, why: str, seconds: float) -> TooManyCalls:
        self._is_refused, wait_s = True, math.ceil(seconds)
        self._rates.counts.add({_REFUSED: 1})
        return TooManyCalls(f"{why} Nothing was done; try again in {wait_s} s.", wait_s)

    async def _delay(self, seconds: float) -> None:
        if not self._is_delayed:
            self._is_delayed = True
            self._rates.counts.add({_DELAYED: 1})
        await _sleep(seconds)


async def _sleep(seconds: float) -> None:
    await event_loop.enter()
    await asyncio.sleep(seconds)
