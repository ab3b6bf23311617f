"""Give an idle card another layout and read it back, or else put the old layout back.

A driver makes a layout from whatever state it finds. So after a crash the journal need only say
what the card had before, and whether the way back has begun.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import quote

from accelyard.agent import guests
from accelyard.agent.attempt import Attempt, InUse, NotReady
from accelyard.agent.backoff import Stopping
from accelyard.agent.discovery import DiscoveryResult
from accelyard.agent.journal import Reshaping
from accelyard.drivers import DriverError, Reshaper, sysfs
from accelyard.drivers.tools import explain
from accelyard.model.hardware import device_address
from accelyard.model.hardware.layouts import CardLayouts, Layout, Reshape
from accelyard.model.layouts import planning
from accelyard.model.names import printable
from accelyard.model.work import MAX_REASON, Result

# For the change, and as much again for the way back.
CHANGE_S = 300
# Discovery is paused for no longer than this, so that a tool which hangs does not silence the host.
PAUSE_S = 120


def reshape(attempt: Attempt) -> Result:
    if not (order := attempt.order.reshape):
        raise DriverError("its order names no layout")
    return _Change(attempt, order).carry_out()


def has_begun(attempt: Attempt) -> bool:
    """Return whether this attempt may have changed the card."""
    return attempt.context.journal.entry(attempt.order.uuid).reshaping is not None


class _Change:
    def __init__(self, attempt: Attempt, order: Reshape) -> None:
        self._attempt = attempt
        self._order = order
        self._discovery = attempt.context.discovery
        self._journal = attempt.context.journal

    def carry_out(self) -> Result:
        attempt, order = self._attempt, self._order
        # Once the card may have been touched, giving up would leave it half changed.
        waits = order.when_idle or has_begun(attempt)
        with attempt.locked(quote(order.address, safe=":"), 2 * CHANGE_S):
            find = partial(self._find_idle, waits=waits)
            driver, card, changing = attempt.wait_for_device(find)
            with self._turn():
                attempt.ask_to_begin(2 * CHANGE_S)
                # It may have been opened while it waited for its turn, or for the reply.
                if not self._discovery.users().keys().isdisjoint(changing):
                    driver, card, _ = attempt.wait_for_device(find)
                return self._change_or_undo(driver, card)

    def _change_or_undo(self, driver: Reshaper, card: CardLayouts) -> Result:
        uuid, boot_id = self._attempt.order.uuid, sysfs.boot_id(self._discovery.context.root)
        begun = self._journal.entry(uuid).reshaping
        if begun is None:
            planning.check(card, self._order.layout)
            begun = Reshaping(before=card.current, boot_id=boot_id)
            self._journal.amend(uuid, reshaping=begun)
        failure = begun.failure
        if not failure and begun.boot_id != boot_id:
            # The change may be what took the host down, and would then do so at every start.
            failure = "its host went down while it was being reshaped"
        if not (failure := failure or self._make(driver, self._order.layout)):
            return Result()
        self._journal.amend(uuid, reshaping=Reshaping(begun.before, begun.boot_id, failure))
        if not (second := self._make(driver, begun.before)):
            return Result(failure=_fitted(f"{failure}; it is {begun.before} again"))
        both = f"{failure[:450]}; and it could not be made {begun.before} again: {second}"
        return Result(failure=_fitted(both), region="unknown")

    def _make(self, driver: Reshaper, layout: Layout) -> str | None:
        """Have the driver make the layout, and read it back. Return what went wrong, if any."""
        attempt = self._attempt
        attempt.report_progress(f"making it {layout}")
        try:
            # NVIDIA's driver refuses a change of mode while the agent's own query has the card.
            with self._discovery.paused(PAUSE_S):
                driver.reshape(self._order.address, layout, attempt.job(CHANGE_S))
            found = attempt.wait_for_device(lambda: self._find()[1]).current
        except Stopping:
            raise
        except Exception as error:
            return explain(error).rstrip(".")
        return None if found == layout else f"it was read back as {found}, not {layout}"

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Wait until no other card of the host is being reshaped, reset or checked."""
        turn = self._attempt.context.recovery_turn

        def take() -> None:
            if not turn.acquire(timeout=1):
                raise NotReady("another card of its host is being reshaped, reset or checked")

        self._attempt.wait_until(take)
        try:
            yield
        finally:
            turn.release()

    def _find(self) -> tuple[Reshaper, CardLayouts, DiscoveryResult]:
        """Return the card as this host's driver reports it now."""
        discovered, address = self._discovery.discover(), self._order.address
        if address not in discovered.layouts:
            failed = (
                f"{d.name} failed: {d.error}" for d in discovered.inventory.drivers if d.error
            )
            raise NotReady(next(failed, "no driver can read its layout"))
        return *discovered.layouts[address], discovered

    def _find_idle(self, *, waits: bool) -> tuple[Reshaper, CardLayouts, list[str]]:
        driver, card, discovered = self._find()
        if self._attempt.order.address in discovered.devices:
            self._attempt.require_same_card(discovered.devices[self._attempt.order.address][1])
        if card.blocked:
            raise DriverError(card.blocked)
        users, changing = discovered.inventory.guests or {}, self._changing(card, discovered)
        for user in (users[name] for name in changing if name in users):
            raise InUse(user) if waits else DriverError(user)
        return driver, card, changing

    def _changing(self, card: CardLayouts, discovered: DiscoveryResult) -> list[str]:
        """Return the names under which the users of what must change would be reported."""
        wanted, host = self._order.layout, self._discovery.context
        device = discovered.devices.get(card.address)
        deployables = device[1].deployables if device else ()
        only_instances = wanted.changes_only_instances(card.current)
        kept = {(made.profile, made.start) for made in wanted.mig or ()} if only_instances else ()
        names = [
            handle.partition_id
            for deployable in deployables
            for handle in deployable.handles
            if handle.partition_id and deployable.part
            if (deployable.part.model, deployable.part.start) not in kept
        ]
        if only_instances:
            return names
        pci_address = device_address.as_pci(card.address)
        function = host.pci.function(pci_address) if pci_address else None
        functions = [card.address]
        functions += (str(vf.address) for vf in (function.virtual_functions() if function else ()))
        mediated = guests.mediated_devices(host.root).items()
        return [*names, *functions, *(uuid for uuid, at in mediated if at.split()[0] in functions)]


def _fitted(reason: str) -> str:
    return printable(reason, MAX_REASON)
