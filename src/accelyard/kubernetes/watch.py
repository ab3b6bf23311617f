"""Keep a mirror equal to its cluster: list, then watch, and after any trouble list again."""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from accelyard.config.clusters import ClusterSettings
from accelyard.kubernetes import dra, nodes, objects, pods
from accelyard.kubernetes.client import Client, Expired
from accelyard.kubernetes.mirror import Mirror, Shelf
from accelyard.model.cluster_records import LOADING
from accelyard.model.errors import AccelyardError

LOG = logging.getLogger(__name__)
# A watch that is merely silent looks like one with nothing to say, so we also ask.
PING_S = 3
MIN_DELAY_S = 0.25
MAX_DELAY_S = 15
# A watch that lasted this long was no failure, however it ended.
STEADY_S = 10
DRA_CHECK_S = 60
_STUCK = "A call has not returned: check the kubeconfig's credential plugin, and DNS."

_UNFINISHED = {"fieldSelector": ",".join(f"status.phase!={phase}" for phase in pods.FINISHED)}


class _Kind(NamedTuple):
    name: str
    type: type[Any]
    decode: Callable[[Any], Any]
    shelf: Shelf[Any]
    query: dict[str, str]


class Cluster:
    """One that is configured. Making it checks the kubeconfig, and calls nobody."""

    def __init__(self, settings: ClusterSettings) -> None:
        self.name = settings.name
        self._settings = settings
        Client(settings).close()

    def watch(self, on_change: Callable[[], None]) -> "Watch":
        return Watch(self._settings, on_change)


class Watch:
    """A thread for each kind of object, and one that pings. They run until `stop`."""

    def __init__(self, settings: ClusterSettings, on_change: Callable[[], None]) -> None:
        self.mirror = mirror = Mirror(on_change)
        self._settings = settings
        self._on_change = on_change
        self._stopping = threading.Event()
        self._ping_began: float | None = None
        selector, resources = settings.node_selector, settings.pool_resources
        node = partial(nodes.decode, selector=selector, pool_resources=resources)
        kinds = (
            _Kind("nodes", objects.Node, node, mirror.nodes, {}),
            _Kind("pods", objects.Pod, pods.decode, mirror.pods, _UNFINISHED),
            _Kind("resourceslices", objects.ResourceSlice, dra.decode_slice, mirror.slices, {}),
            _Kind("resourceclaims", objects.ResourceClaim, dra.decode_claim, mirror.claims, {}),
        )
        tasks = {"ping": self._ping} | {kind.name: partial(self._follow, kind) for kind in kinds}
        self._troubles: dict[str, str | None] = dict.fromkeys(tasks, LOADING)
        for name, task in tasks.items():
            label = f"{settings.name}-{name}"
            threading.Thread(target=self._run, args=(name, task), name=label, daemon=True).start()

    @property
    def trouble(self) -> str | None:
        """Why the mirror cannot be trusted now."""
        # No HTTP timeout covers a credential plugin or a name lookup.
        began = self._ping_began
        if began and time.monotonic() - began > 3 * self._settings.timeout:
            return _STUCK
        found = [one for one in self._troubles.values() if one]
        return min(found, key=lambda one: one == LOADING, default=None)

    def stop(self) -> None:
        """Each thread ends when its call does."""
        self._stopping.set()

    def _note(self, task: str, trouble: str | None) -> None:
        if self._troubles[task] != trouble:
            self._troubles[task] = trouble
            self._on_change()

    def _run(self, name: str, task: Callable[[Client], None]) -> None:
        delay = 0.0
        while not self._stopping.wait(delay * random.uniform(0.5, 1)):
            began = time.monotonic()
            try:
                with closing(Client(self._settings)) as client:
                    task(client)
            except Expired as error:
                if delay > 8 * MIN_DELAY_S and time.monotonic() - began < STEADY_S:
                    self._note(name, str(error))  # One now and then is routine. These are not.
            except AccelyardError as error:
                self._note(name, str(error))
            except Exception:
                LOG.exception("Reading %s of cluster %s failed.", name, self._settings.name)
                self._note(name, "Reading it failed; the server's log says why.")
            if time.monotonic() - began > STEADY_S + self._settings.timeout:
                delay = 0
            delay = min(2 * delay or MIN_DELAY_S, MAX_DELAY_S)

    def _ping(self, client: Client) -> None:
        while True:
            self._ping_began = time.monotonic()
            try:
                client.ping()
            finally:
                self._ping_began = None
            self._note("ping", None)
            if self._stopping.wait(PING_S):
                return

    def _follow(self, kind: _Kind, client: Client) -> None:
        base = client.dra_path() if kind.name.startswith("resource") else "/api/v1"
        if base is None:
            kind.shelf.replace({})
            self._note(kind.name, None)
            self._stopping.wait(DRA_CHECK_S)
            return
        path = f"{base}/{kind.name}"
        version = _list(kind, client, path)
        self._note(kind.name, None)
        while not self._stopping.is_set():
            began = time.monotonic()
            for event, item, reached in client.events(path, kind.query, kind.type, version):
                if self._stopping.is_set():
                    return
                if item is not None:
                    view = None if event == "DELETED" else kind.decode(item)
                    kind.shelf.put(item.metadata.uid, view)
                version = reached
            # A proxy that ends every watch at once must not make us spin.
            self._stopping.wait(began + 1 - time.monotonic())


def _list(kind: _Kind, client: Client, path: str) -> str:
    """Returns the version to watch from. The shelf changes only once the list is whole."""
    views: dict[str, Any] = {}
    version = ""
    for items, reached in client.pages(path, kind.query, kind.type):
        views |= {one.metadata.uid: view for one in items if (view := kind.decode(one))}
        version = reached
    kind.shelf.replace(views)
    return version
