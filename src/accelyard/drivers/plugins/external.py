"""Call a driver in another process: any executable, or a Python plugin under `plugin_host`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from accelyard.drivers.interface import DriverContext, Target
from accelyard.drivers.plugins.rpc import Child, Message, NoSuchMethod
from accelyard.drivers.sysfs import label
from accelyard.drivers.tools import CannotReset, DriverError, Job, explain
from accelyard.model.hardware import Device, Skipped
from accelyard.model.hardware.layouts import CardLayouts, Layout
from accelyard.model.health.observations import Observation
from accelyard.model.readings import Readings

T = TypeVar("T")
# A driver is killed this long after the deadline that it is told.
GRACE_S = 2


class DiscoverAnswer(msgspec.Struct):
    devices: list[Device]
    skipped: list[Skipped] = []


class ExternalDriver:
    """A driver that runs in a child process.

    Work always gets a process of its own. If `persistent`, all discoveries share one.
    """

    def __init__(
        self,
        argv: Sequence[str],
        context: DriverContext,
        config_files: Sequence[Path],
        seconds: float,
        *,
        persistent: bool,
    ) -> None:
        self._argv = argv
        self._common = {
            "host": context.host,
            "root": str(context.root.absolute()),
            "config_files": [str(path) for path in config_files],
        }
        self._seconds = seconds
        self._persistent = persistent
        self._child: Child | None = None
        self._measures = True
        self._observes = True
        self._reshapes = True
        with suppress(DriverError):  # Only bad options stop the agent. Discovery reports the rest.
            self._read("check")

    def discover(self) -> Iterable[Device | Skipped]:
        answer = _typed(self._read("discover"), _Unchecked)
        devices = [_device(raw) for raw in answer.devices]
        if devices and all(isinstance(device, Skipped) for device in devices):
            # If no device is valid, the fault is the driver's, and this raises it.
            _typed(answer.devices[0], Device)
        return [*devices, *answer.skipped]

    def readings(self) -> dict[str, Readings]:
        try:
            answer = _typed(self._read("readings"), dict[str, Any]) if self._measures else {}
        except NoSuchMethod:
            self._measures = False
            return {}
        readings = {}
        for address, values in answer.items():
            with suppress(DriverError):
                readings[address] = _typed(values, Readings)
        if answer and not readings:
            _typed(answer, dict[str, Readings])
        return readings

    def observations(self) -> list[Observation]:
        try:
            answer = _typed(self._read("observations") or [], list[Any]) if self._observes else []
        except NoSuchMethod:
            self._observes = False
            return []
        observations = []
        for fields in answer:
            with suppress(DriverError):
                observations.append(_typed(fields, Observation))
        return observations if observations or not answer else _typed(answer, list[Observation])

    def layouts(self) -> list[CardLayouts]:
        try:
            return _typed(self._read("layouts") or [], list[CardLayouts]) if self._reshapes else []
        except NoSuchMethod:
            self._reshapes = False
            return []

    def reshape(self, address: str, layout: Layout, job: Job) -> None:
        self._work("reshape", job, address=address, layout=layout)

    def inspect(self, target: Target, image: Path) -> str:
        return _typed(self._once("inspect", target=target, image=str(image)), str)

    def loaded(self, target: Target) -> str | None:
        answer = self._once("loaded", target=target)
        return None if answer is None else _typed(answer, str)

    def program(self, target: Target, image: Path, job: Job) -> None:
        self._work("program", job, target=target, image=str(image))

    def clean(self, target: Target, job: Job) -> None:
        self._work("clean", job, target=target)

    def reset(self, target: Target, job: Job) -> None:
        try:
            self._work("reset", job, target=target)
        except NoSuchMethod as error:
            raise CannotReset(f"its driver cannot reset it: {error}") from None

    def _read(self, method: str) -> Any:
        if not self._persistent:
            return self._once(method)
        if not (self._child and self._child.alive):
            self._child = Child(self._argv)
        return self._child.call(method, {**self._common}, self._seconds, _ignore, last=False)

    def _once(self, method: str, **params: object) -> Any:
        return Child(self._argv).call(
            method, self._common | params, self._seconds, _ignore, last=True
        )

    def _work(self, method: str, job: Job, **params: object) -> None:
        def notify(message: Message) -> None:
            if message.method == "progress":
                progress = _typed(message.params, _Progress)
                job.progress(progress.note, progress.percent)

        seconds = job.seconds_left
        params |= {**self._common, "seconds": seconds, "keep_open": job.keep_open}
        child = Child(self._argv, job.keep_open)
        try:
            child.call(method, params, seconds + GRACE_S, notify, last=True)
        finally:
            job.log(child.log)


class _Unchecked(msgspec.Struct):
    devices: list[dict[str, Any]]
    skipped: list[Skipped] = []


def _device(fields: dict[str, Any]) -> Device | Skipped:
    """Decode a device, and skip it if it is not valid, so that the driver's others go on."""
    try:
        return _typed(fields, Device)
    except DriverError as error:
        return Skipped(label(str(fields.get("address"))) or "unknown", explain(error))


class _Progress(msgspec.Struct):
    note: str
    percent: int | None = None


def _ignore(_: Message) -> None:
    pass


def _typed(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise DriverError(f"its answer is not valid: {error}") from None
