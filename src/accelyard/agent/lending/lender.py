"""Bring each lent card, and the node's ResourceSlice, to where the server's orders want them.

One thread talks to the cluster. Each card that needs slow work has a thread of its own meanwhile,
and another tells the server, so that none of the three can hold up the others.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from accelyard.agent import backoff
from accelyard.agent.attempt import Cancelled, NotReady
from accelyard.agent.discovery import Discovery
from accelyard.agent.lending import slices
from accelyard.agent.lending.cards import Cards
from accelyard.agent.lending.claims import Claims
from accelyard.agent.lending.cluster import Cluster
from accelyard.agent.lending.ledger import Entry, Ledger, journal_file
from accelyard.agent.lending.plugin import Plugin
from accelyard.agent.lending.recalls import Recalls
from accelyard.config.lending import LendingSettings
from accelyard.drivers.tools import explain
from accelyard.model.errors import AccelyardError
from accelyard.model.lending.protocol import (
    MAX_CARD_CLAIMS,
    MAX_LENT_CARDS,
    CardOrder,
    CardStatus,
    Lending,
    Step,
)

LOG = logging.getLogger(__name__)
# How often to compare with the cluster: during a recall, with cards lent, and with none.
RECALL_S, LENT_S, IDLE_S = 1, 5, 60
# A card's step that must wait is tried this often. One that has failed, ever more seldom.
WAIT_S = 0.5
MAX_WAIT_S, MAX_RETRY_S = 5, 300
# Most steps wait a little, as for a pod's last process. The server hears only of a longer wait.
BRIEF_S = 30


class Lender:
    def __init__(self, settings: LendingSettings, discovery: Discovery, state_dir: Path) -> None:
        host = discovery.context.host.lower()
        self._settings = settings
        self._stop, self._woken, self._has_news = (threading.Event() for _ in range(3))
        self._cluster = Cluster(settings)
        self._ledger = Ledger(journal_file(state_dir, host), settings)
        work_folder = state_dir / f"work-{host}"
        self._cards = Cards(discovery, settings, self._ledger, work_folder, self._stop)
        self._claims = Claims(settings, self._ledger, self._cluster, self._cards, self._wake)
        self._recalls = Recalls(settings, self._ledger, self._cluster, self._cards, self._claims)
        self._plugin = Plugin(settings, self._ledger, self._claims, self._wake)
        self._syncing: threading.Thread | None = None
        # These four are by the UUIDs of the cards' orders. The ledger's lock guards the first.
        self._at_work: set[str] = set()
        self._failures: dict[str, str] = {}
        self._brief_until: dict[str, float] = {}
        self._published: set[str] = set()
        self._failure: str | None = None

    def start(self, report: Callable[[], object]) -> None:
        """Start work, which needs no server. `report` is called whenever `status` has changed."""
        self._syncing = threading.Thread(target=self._keep_syncing, name="lending", daemon=True)
        self._syncing.start()
        threading.Thread(target=self._keep_reporting, args=(report,), daemon=True).start()

    def close(self) -> None:
        """Stop. The slice stays, and so does every pod's card."""
        self._stop.set()
        self._wake()
        if self._syncing:
            self._syncing.join()
        self._ledger.close()

    def follow(self, orders: Sequence[CardOrder] | None) -> None:
        if orders is not None and self._ledger.follow(orders):
            self._wake()

    def status(self) -> Lending:
        rejection = self._plugin.rejection
        return Lending(
            cluster=self._settings.cluster,
            node=self._settings.node,
            registered=self._plugin.registered,
            failure=self._failure or (rejection and f"The kubelet refuses it: {rejection}") or None,
            cards=tuple(self._status_of(e) for e in self._ledger.entries() if not e.forgotten),
            late=self._recalls.late.found,
        )

    def _status_of(self, entry: Entry) -> CardStatus:
        order, own = entry.order, [entry.claim] if entry.claim else []
        allocated = self._recalls.allocated.get(order.uuid, [])
        others = [claim for claim in allocated if claim.uid not in (each.uid for each in own)]
        is_brief = time.monotonic() < self._brief_until.get(order.uuid, 0)
        failure = None if is_brief else self._failures.get(order.uuid)
        return CardStatus(
            uuid=order.uuid,
            loan_uuid=order.loan_uuid,
            address=order.address,
            handle_key=order.handle_key,
            step=self._step_of(entry),
            failure=failure or self._recalls.failures.get(order.uuid),
            claims=() if entry.closed else (*own, *others)[:MAX_CARD_CLAIMS],
            prepared_at=entry.prepared_at,
            uses=entry.uses,
        )

    def _step_of(self, entry: Entry) -> Step:
        if entry.closed:
            return Step.RETURNED if entry.returned else Step.CLOSED
        if entry.order.recall:
            return Step.RECALLING
        if not self._cards.is_set_up(entry):
            return Step.MOVING
        if entry.left:
            return Step.CLEANING
        return Step.LENT if entry.order.uuid in self._published else Step.UNPUBLISHED

    def _wake(self) -> None:
        self._woken.set()
        self._has_news.set()

    def _keep_reporting(self, report: Callable[[], object]) -> None:
        reported = replace(self.status(), cards=())
        while self._has_news.wait() and not self._stop.is_set():
            self._has_news.clear()
            if (status := self.status()) != reported:
                try:
                    report()
                    reported = status
                    self._forget_uses(status)
                except Exception:  # The periodic report meets the same failure, and logs it.
                    LOG.debug("Could not report on the loans.", exc_info=True)
                    self._stop.wait(backoff.jittered(LENT_S, 0.5))
                    self._has_news.set()

    def _forget_uses(self, told: Lending) -> None:
        with self._ledger.changed:
            self._ledger.save(
                replace(entry, uses=tuple(use for use in entry.uses if use not in card.uses))
                for card in told.cards
                if (entry := self._ledger.get(card.uuid))
            )

    def _keep_syncing(self) -> None:
        while not self._stop.is_set():
            self._woken.clear()
            failure = None
            for task in (self._start_work, self._plugin.listen, self._sync, self._start_work):
                try:
                    task()
                except Exception as error:
                    LOG.debug("Lending has met a failure.", exc_info=True)
                    failure = failure or explain(error)
            if failure and failure != self._failure:
                LOG.warning("The DRA driver will try again. %s", failure)
            self._failure = failure
            self._has_news.set()
            lent = [entry for entry in self._ledger.entries() if not entry.closed]
            until_watch = min(max(self._recalls.late.due_at - time.monotonic(), LENT_S), IDLE_S)
            pause = LENT_S if lent or failure or self._claims.met_late else until_watch
            is_recalling = not failure and any(entry.order.recall for entry in lent)
            self._woken.wait(RECALL_S if is_recalling else pause)
        self._plugin.close()
        self._has_news.set()

    def _sync(self) -> None:
        with self._ledger.changed:
            offered = [entry for entry in self._ledger.entries() if self._is_offered(entry)]
            offered = sorted(offered[:MAX_LENT_CARDS], key=lambda entry: entry.name)
            self._ledger.save(replace(entry, exposed=True) for entry in offered)
            self._claims.write_files()
        self._cluster.publish([slices.slice_device(entry) for entry in offered])
        self._published = {entry.order.uuid for entry in offered}
        self._recalls.look(self._published)

    def _is_offered(self, entry: Entry) -> bool:
        order, offer = entry.order, entry.offer
        if order.recall or order.withheld or order.fault or not self._cards.is_set_up(entry):
            return False
        # Where there is nothing to clean, the next pod need not wait for the slice to change twice.
        is_slow = order.uuid in self._failures or (offer and offer.needs_cleaning)
        return not (entry.left and is_slow)

    def _start_work(self) -> None:
        with self._ledger.changed:
            for entry in self._ledger.entries():
                if (uuid := entry.order.uuid) not in self._at_work and self._next_step(entry):
                    self._at_work.add(uuid)
                    threading.Thread(target=self._work, args=(uuid,), daemon=True).start()
            self._ledger.changed.notify_all()

    def _next_step(self, entry: Entry) -> Callable[[Entry], None] | None:
        if entry.forgotten:
            return None
        if entry.closed:
            return None if entry.returned else self._put_back
        if self._may_close(entry):
            return self._close
        if not self._cards.is_set_up(entry):
            return self._set_up
        return self._clean if entry.left else None

    def _may_close(self, entry: Entry) -> bool:
        is_free = not entry.exposed or entry.order.uuid in self._recalls.drained
        return entry.order.recall and is_free and not entry.claim

    def _work(self, uuid: str) -> None:
        """Take a card through its steps, until it has none left."""
        tries: dict[object, int] = defaultdict(int)
        while not self._stop.is_set():
            with self._ledger.changed:
                entry = self._ledger.get(uuid)
                if not (entry and (step := self._next_step(entry))):
                    self._at_work.discard(uuid)
                    self._forget_failure(uuid)
                    break
            try:
                with suppress(Cancelled, backoff.Stopping):
                    step(entry)
                self._forget_failure(uuid)
            except Exception as error:
                self._note_failure(entry, error)
                most = MAX_WAIT_S if isinstance(error, NotReady) else MAX_RETRY_S
                pause = min(WAIT_S * 2 ** min(tries[step, most], 10), most)
                tries[step, most] += 1
                with self._ledger.changed:
                    self._ledger.changed.wait_for(partial(self._is_past, uuid, step), pause)
        self._wake()

    def _is_past(self, uuid: str, step: object) -> bool:
        entry = self._ledger.get(uuid)
        return not entry or self._next_step(entry) != step

    def _forget_failure(self, uuid: str) -> None:
        self._failures.pop(uuid, None)
        self._brief_until.pop(uuid, None)

    def _note_failure(self, entry: Entry, error: Exception) -> None:
        is_wait = isinstance(error, NotReady)
        reason = f"waiting: {explain(AccelyardError(str(error)))}" if is_wait else explain(error)
        if reason != self._failures.get(entry.order.uuid):
            unexpected = None if is_wait or isinstance(error, AccelyardError | OSError) else error
            level = logging.INFO if is_wait else logging.WARNING
            LOG.log(level, "The loan of %s: %s.", entry.order.address, reason, exc_info=unexpected)
            if not is_wait:
                self._brief_until.pop(entry.order.uuid, None)
            elif entry.order.uuid not in self._failures:
                self._brief_until[entry.order.uuid] = time.monotonic() + BRIEF_S
            self._failures[entry.order.uuid] = reason
            self._wake()

    def _set_up(self, entry: Entry) -> None:
        offer, uuid = self._cards.set_up(entry), entry.order.uuid
        with self._ledger.changed:
            self._ledger.amend(uuid, offer=offer)
            self._claims.write_files()
        LOG.info("%s is lent to %s.", entry.order.address, entry.order.cluster)

    def _clean(self, entry: Entry) -> None:
        uuid = entry.order.uuid
        self._cards.require_unused(entry)
        with self._ledger.changed:
            if self._ledger.get(uuid) != entry:  # Its last claim may have come back.
                return
            self._claims.in_cleaning.add(uuid)
        offer = None
        try:
            offer = self._cards.clean(entry, lambda: not self._is_past(uuid, self._clean))
        finally:
            with self._ledger.changed:
                self._claims.in_cleaning.discard(uuid)
                if offer:
                    self._ledger.amend(uuid, offer=offer, left=None)

    def _close(self, entry: Entry) -> None:
        """The second step of a recall. It holds the lock under which claims are prepared."""
        with self._ledger.changed:
            if (now := self._ledger.get(entry.order.uuid)) and self._may_close(now):
                if now.exposed:
                    self._cards.require_unused(now)
                self._ledger.amend(now.order.uuid, closed=True)

    def _put_back(self, entry: Entry) -> None:
        self._cards.put_back(entry)
        self._ledger.amend(entry.order.uuid, returned=True)
        LOG.info("%s is back from %s.", entry.order.address, entry.order.cluster)
