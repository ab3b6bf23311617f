"""Gather what is observed of a host's cards, and keep it until the server has it."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from accelyard.agent.discovery import DiscoveryResult
from accelyard.agent.health import log_lines
from accelyard.agent.health.kernel_log import KernelLog, Record
from accelyard.agent.health.log_lines import OFF_THE_BUS, Line
from accelyard.agent.health.pcie import Link
from accelyard.drivers import sysfs
from accelyard.drivers.switches import SwitchLinks
from accelyard.model.health.observations import (
    MAX_OBSERVATIONS,
    Health,
    Observation,
    ObservationKind,
)

# Of each kind of line about each card, only the newest so many wait for the server. So a flood of
# one kind takes little room, and pushes out no other.
MAX_ALIKE = 16
# The rest of a report's room is for counters and states.
_MAX_EVENTS = MAX_OBSERVATIONS // 4
# The driver tells of a lost card in two lines, which are one fault.
_ONE_FALL_US = 10_000_000
# However often a card has the same trouble, that starts a pass only once in this time.
_SAME_NEWS_S = 60


class Monitor:
    """It keeps nothing on disk: the kernel has the log, and the server knows how far it has come.

    Only one thread may use it at a time.
    """

    def __init__(self, root: Path) -> None:
        self._boot_id = sysfs.boot_id(root)
        self._log = KernelLog(root)
        # For each card's address, the devices that share its faults: itself, or its functions. It
        # forgets none, so that a card's fault is still told while its driver fails.
        self._devices: dict[str, set[str]] = defaultdict(set)
        self._cards: set[str] = set()
        self._links: dict[str, Link] = {}
        self._switch_links: SwitchLinks = {}
        self._nvidia_cards: set[str] = set()
        self._of_pass: list[Observation] = []
        self._errors: list[Observation] = []
        self._fatal_texts: list[list[bytes]] = []
        self._narrow: set[str] = set()
        self._events: dict[tuple[str, str], deque[Observation]] = {}
        self._fell_at: dict[str, int] = {}
        self._news_at: dict[tuple[str, str], float] = {}
        self._wants_pass = False
        self._delivered: tuple[Observation, ...] = ()
        self._has_new_errors = False

    def update(self, result: DiscoveryResult) -> None:
        """Take in a discovery pass, and read the cards' links and the log."""
        for address, (_, device) in result.devices.items():
            card = device.parent_address or address
            self._devices[address].add(address)
            self._devices[card].add(address)
            if device.kernel_driver == "nvidia":
                self._nvidia_cards.add(card)
            else:
                self._nvidia_cards.discard(card)
            self._cards.add(card)
        # A drive that a guest has is skipped, and its link can still be read.
        skipped = (skip for driver in result.inventory.drivers for skip in driver.skipped)
        for address in (skip.address for skip in skipped if skip.unreadable):
            self._devices[address].add(address)
            self._cards.add(address)
        self._links = {
            card: Link(result.functions[card])
            for card in sorted(self._cards)
            if card in result.functions
        }
        self._switch_links = result.switch_links or self._switch_links
        self._read_log()
        self._read_errors()
        self._of_pass = [*result.observations, *self._link_states(), *self._log_states()]

    def look(self) -> bool:
        """Read the log and the fatal PCIe errors. Return whether the server lacks any of them."""
        self._read_log()
        if [link.fatal_texts() for link in self._links.values()] != self._fatal_texts:
            self._read_errors()
            self._has_new_errors = True
            self._note_news("", "aer.fatal")
        return self._has_new_errors or bool(self._events)

    def wants_pass(self) -> bool:
        """Return, once, whether a fault has come about which the drivers may have more to say."""
        wanted, self._wants_pass = self._wants_pass, False
        return wanted

    def health(self, *, even_if_unchanged: bool) -> Health | None:
        """Return what to send. Call `delivered` with it once the server has it."""
        readings, events = self._readings(), self._oldest_events()
        if not (events or (readings and (even_if_unchanged or readings != self._delivered))):
            return None
        return Health(self._boot_id, (*readings, *events))

    def delivered(self, health: Health | None) -> None:
        self._has_new_errors = False
        if health is None:
            return
        self._delivered = self._readings()
        events = (seen for seen in health.observations if seen.kind == ObservationKind.EVENT)
        last = max((event.value for event in events), default=-1)
        for key, alike in list(self._events.items()):
            while alike and alike[0].value <= last:
                alike.popleft()
            if not alike:
                del self._events[key]

    def _readings(self) -> tuple[Observation, ...]:
        shared = self._for_devices((*self._of_pass, *self._errors))
        by_rule = {(seen.address, seen.rule): seen for seen in shared}
        # If there is no room for all, those that tell of no trouble are left out first.
        worst_first = sorted(by_rule.values(), key=lambda seen: not seen.value)
        return tuple(islice(worst_first, MAX_OBSERVATIONS - _MAX_EVENTS))

    def _oldest_events(self) -> list[Observation]:
        """Return the events in order, as far as they fit. Those of one line are never parted."""
        waiting = (event for alike in self._events.values() for event in alike)
        events = sorted(self._for_devices(waiting), key=lambda event: event.value)
        if len(events) <= _MAX_EVENTS:
            return events
        return [event for event in events if event.value < events[_MAX_EVENTS].value]

    def _for_devices(self, observations: Iterable[Observation]) -> Iterator[Observation]:
        for seen in observations:
            for address in sorted(self._devices.get(seen.address, ())):
                yield seen if address == seen.address else replace(seen, address=address)

    def _read_errors(self) -> None:
        # The texts are read first, so that an error between the two readings is not missed.
        self._fatal_texts = [link.fatal_texts() for link in self._links.values()]
        self._errors = [count for link in self._links.values() for count in link.errors()]

    def _link_states(self) -> Iterator[Observation]:
        before, self._narrow = self._narrow, set()
        for card, link in self._links.items():
            if presence := link.presence():
                yield presence
            if not (width := link.width()):
                continue
            if width.value:
                self._narrow.add(card)
            # Some cards give up lanes for a while to save power.
            if not width.value or card in before or not link.is_resting():
                yield width

    def _log_states(self) -> Iterator[Observation]:
        problem = self._log.problem
        for card in sorted(self._nvidia_cards):
            yield Observation.state(card, "kernel_log.unreadable", problem, problem)

    def _read_log(self) -> None:
        for record in self._log.new_records():
            if line := log_lines.parse(record.text):
                for card in self._cards_of(line):
                    self._add_event(card, line, record)
            elif device := log_lines.hint(record.text):
                self._note_news(device, "")

    def _cards_of(self, line: Line) -> Iterable[str]:
        """Return the cards that a line is about.

        A switch's fault is that of the card on its link. If no card is known to be there, as on a
        link between switches, it is the fault of all that the switches join.
        """
        if not line.on_switch:
            return [str(line.address)]
        if line.link is not None and (card := self._switch_links.get((line.address, line.link))):
            return [str(card)]
        return sorted(set(map(str, self._switch_links.values())) or self._nvidia_cards)

    def _add_event(self, card: str, line: Line, record: Record) -> None:
        # The server may know a card that no pass of this agent has found, as when it is lost.
        self._devices.setdefault(card, {card})
        if line.rule == OFF_THE_BUS and not record.is_drill:
            if card in self._fell_at and record.time_us - self._fell_at[card] < _ONE_FALL_US:
                return
            self._fell_at[card] = record.time_us
        drill = "root wrote this to the kernel log as a drill" if record.is_drill else None
        event = Observation(
            address=card,
            rule=line.rule,
            kind=ObservationKind.EVENT,
            value=record.sequence,
            detail="; ".join(filter(None, (line.detail, drill))) or None,
        )
        self._events.setdefault((card, line.rule), deque(maxlen=MAX_ALIKE)).append(event)
        self._note_news(card, line.rule)

    def _note_news(self, device: str, rule: str) -> None:
        now = time.monotonic()
        if now - self._news_at.get((device, rule), -_SAME_NEWS_S) >= _SAME_NEWS_S:
            self._news_at[device, rule], self._wants_pass = now, True
