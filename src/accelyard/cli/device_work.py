"""Upload an image, and follow device work to its end."""

import hashlib
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn

from accelyard.cli.batch import Batch
from accelyard.cli.client import Client
from accelyard.cli.options import Format
from accelyard.cli.output import show
from accelyard.model.errors import AccelyardError, Invalid, Unavailable
from accelyard.model.names import as_uuid, printable
from accelyard.model.work import UNDER_WAY

CHECK_S = 0.2
# How long to wait for a server that is down. The work goes on while it restarts.
OUTAGE_S = 120
_COLUMNS = ("device", "kind", "image", "state", "uuid")


def image_name(client: Client, image: str, *, upload: bool = True) -> str:
    """Return the name by which the server can find an image. A local file is uploaded first."""
    if "://" in image:
        return image
    try:
        if (file := Path(image)).exists() and not file.is_file():
            raise Invalid(f"{image} is not a regular file.")
        if upload:
            return _upload(client, file)
        with file.open("rb"):
            return image
    except OSError as error:
        if as_uuid(image.strip()):
            return image
        raise Invalid(
            f"{image} is no UUID or URL, and cannot be read as a file: {error.strerror}."
        ) from None


def run(
    client: Client, batch: Batch, start: Callable[[str], Any], output: Format, *, wait: bool
) -> None:
    """Start work on all devices of a batch, and then follow it. `start` returns its `work`."""
    if batch.is_single:
        follow(client, start(batch.names[0])["work"], output, wait=wait)
        return

    def finish(answer: dict[str, Any]) -> dict[str, Any]:
        ended = [_await(client, work) for work in answer["work"]]
        _raise_failures([work for work in ended if work["state"] != "done"])
        return {"work": ended}

    def summary(answer: dict[str, Any]) -> str:
        states = (f"{work['kind']}: {work['state']}" for work in answer["work"])
        return ", ".join(dict.fromkeys(states)) or "counts as clean"

    batch.run(start, summary, None, finish if wait else None)


def follow(client: Client, started: list[dict[str, Any]], output: Format, *, wait: bool) -> None:
    ended = [_await(client, work) for work in started] if wait else started
    failed = [work for work in ended if wait and work["state"] != "done"]
    if output != Format.TABLE or not failed:
        show(ended, _COLUMNS, output)
    _raise_failures(failed)


def _raise_failures(failed: list[dict[str, Any]]) -> None:
    for work in failed:
        if work["log"]:
            print(work["log"], file=sys.stderr)
    if failed:
        raise AccelyardError(
            " ".join(
                f"Could not {work['kind']} {work['device']}: {work['reason']}." for work in failed
            )
        )


def _upload(client: Client, image: Path) -> str:
    with image.open("rb") as file, progress() as update:
        sha256, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
        facts = {"name": printable(image.name, 255) or "image", "sha256": sha256, "size": size}
        upload = client.call("POST", "/images", facts)
        file.seek(0)
        for number, part in enumerate(iter(lambda: file.read(upload["part_size"]), b"")):
            update(f"uploading {facts['name']}", 100 * file.tell() // size)
            client.call("PUT", f"/images/{upload['uuid']}/parts/{number}", data=part)
    return str(upload["uuid"])


def _await(client: Client, work: dict[str, Any]) -> dict[str, Any]:
    answered_at = time.monotonic()
    with progress() as update:
        while work["state"] in UNDER_WAY:
            update(work["note"] or "waiting for the host's agent", work["percent"])
            time.sleep(CHECK_S)
            try:
                work, answered_at = client.call("GET", f"/work/{work['uuid']}"), time.monotonic()
            except Unavailable as error:
                if time.monotonic() > answered_at + OUTAGE_S:
                    raise Unavailable(f"{error} The work, {work['uuid']}, may go on.") from None
    return work


@contextmanager
def progress() -> Iterator[Callable[[str, int | None], None]]:
    """Yield a function that shows progress: as a bar on a terminal, else as a line a step."""
    console, last = Console(stderr=True), ""
    text = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), text, BarColumn(), TaskProgressColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("")

        def update(note: str, percent: int | None) -> None:
            nonlocal last
            bar.update(task, description=note, completed=percent)
            if note != last and not console.is_terminal:
                print(note, file=sys.stderr, flush=True)
            last = note

        yield update
