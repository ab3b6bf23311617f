"""Run a Python plugin in a process of its own, with the protocol of executable drivers."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from accelyard.config.files import Config
from accelyard.drivers.interface import (
    Cleaner,
    Driver,
    DriverContext,
    Observer,
    Programmer,
    Resetter,
    Reshaper,
    Target,
    Telemetry,
)
from accelyard.drivers.plugins import registry, rpc
from accelyard.drivers.plugins.external import DiscoverAnswer
from accelyard.drivers.plugins.rpc import Fault, Message, NoSuchMethod
from accelyard.drivers.tools import CannotReset, Job, explain
from accelyard.model.errors import BadConfiguration
from accelyard.model.hardware import Device, Skipped
from accelyard.model.hardware.layouts import Layout

_CODES = {
    BadConfiguration: rpc.BAD_CONFIGURATION,
    NoSuchMethod: rpc.NO_SUCH_METHOD,
    CannotReset: rpc.NO_SUCH_METHOD,
}


class _Host:
    def __init__(self, name: str, send: Callable[..., None]) -> None:
        self._name = name
        self._send = send
        self._made: tuple[Driver, DriverContext] | None = None

    def answer(self, method: str | None, params: dict[str, Any]) -> object:
        if self._made is None:
            config = Config([Path(name) for name in params["config_files"]])
            context = DriverContext(host=params["host"], root=Path(params["root"]), options=config)
            self._made = registry.factory(self._name)(context), context
        driver, context = self._made
        target = msgspec.convert(params.get("target"), Target | None)
        match method, driver:
            case "check", _:
                return None
            case "discover", _:
                return _discover_answer(list(driver.discover()))
            case "readings", Telemetry() as meter:
                return dict(meter.readings())
            case "observations", Observer() as observer:
                return list(observer.observations())
            case "inspect", Programmer() as writer:
                return writer.inspect(target, Path(params["image"]))
            case "loaded", Programmer() as writer:
                return writer.loaded(target)
            case "program", Programmer() as writer:
                image = Path(params["image"])
                return self._work(context, params, lambda job: writer.program(target, image, job))
            case "clean", Cleaner() as cleaner:
                return self._work(context, params, lambda job: cleaner.clean(target, job))
            case "reset", Resetter() as resetter:
                return self._work(context, params, lambda job: resetter.reset(target, job))
            case "layouts", Reshaper() as reshaper:
                return list(reshaper.layouts())
            case "reshape", Reshaper() as reshaper:
                layout = msgspec.convert(params["layout"], Layout)
                return self._work(
                    context, params, partial(reshaper.reshape, params["address"], layout)
                )
        raise NoSuchMethod(f"the driver {self._name} cannot {method}")

    def _work(
        self, context: DriverContext, params: dict[str, Any], work: Callable[[Job], None]
    ) -> object:
        def progress(note: str, percent: int | None) -> None:
            self._send(method="progress", params={"note": note, "percent": percent})

        job = Job(context.tools, params["seconds"], progress, params["keep_open"])
        try:
            work(job)
        finally:
            print(job.text, end="", file=sys.stderr, flush=True)
        return None


def _discover_answer(discovered: list[Any]) -> DiscoverAnswer:
    for item in discovered:
        if not isinstance(item, Device | Skipped):
            raise TypeError(f"discover() gave a {type(item).__name__}, not a Device or a Skipped")
    devices = [item for item in discovered if isinstance(item, Device)]
    skipped = [item for item in discovered if isinstance(item, Skipped)]
    return DiscoverAnswer(devices=devices, skipped=skipped)


def main(name: str) -> None:
    # Whatever the plugin prints goes to standard error, so that it cannot corrupt the protocol.
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(**fields: object) -> None:
        with suppress(BrokenPipeError):  # A write that is under way outlives the agent.
            output.write(rpc.encode(**fields))
            output.flush()

    host = _Host(name, send)
    for line in sys.stdin.buffer:
        request = msgspec.json.decode(line, type=Message)
        try:
            send(id=request.id, result=host.answer(request.method, request.params))
        except Exception as error:
            code = next((n for kind, n in _CODES.items() if isinstance(error, kind)), rpc.FAILED)
            send(id=request.id, error=Fault(code, explain(error)))


if __name__ == "__main__":
    main(sys.argv[1])
