"""Thousands of agents in one thread. They keep the real agent's periods and back-off."""

import asyncio
import random
import re
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
import uvloop

from accelyard.agent import link, loop, worker
from accelyard.model.protocol import REPORT_PATH, Receipt, Report
from accelyard.model.work import CHECK, MAX_WAIT_S, POLL_PATH, OrderHeader, Poll
from oslab.layout import ADDRESS
from rig import hardware
from scale import hosts
from scale.fleet import Deployment, credential

PERIOD_S = 60
# So many agents connect at once. Each first sends its whole inventory.
JOINING = 4
_POLL = msgspec.json.encode(Poll([], MAX_WAIT_S))
_Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Agent:
    def __init__(self, number: int, group: "AgentGroup") -> None:
        # When it sent the latest report that was answered, and the poll that is still out.
        self.reported_at = self.polling_since = 0.0
        self._number, self._host = number, hardware.host_name(number)
        self._group, self._counts = group, group.counts
        self._digest = hosts.inventory(number).digest()
        self._reports = 0
        self._reporting = asyncio.Lock()
        # A connection for each path, as the real agent's pool comes to have.
        self._streams: dict[str, _Stream] = {}

    async def run(self) -> None:
        try:
            async with self._group.joining:
                with suppress(OSError):  # It is counted, and the next report makes up for it.
                    await self._report()
            await asyncio.gather(self._keep_reporting(), self._keep_polling())
        finally:
            for _, writer in self._streams.values():
                writer.close()

    async def _keep_reporting(self) -> None:
        failures = 0
        await asyncio.sleep(random.uniform(0, PERIOD_S))  # Hosts do not report in step.
        while True:
            try:
                await self._report()
                failures, delay = 0, float(PERIOD_S)
            except OSError:
                failures, delay = failures + 1, min(2.0**failures, loop.MAX_RETRY_S)
            await asyncio.sleep(delay * random.uniform(0.8, 1))

    async def _report(self, checks: tuple[str, ...] = ()) -> None:
        """As the real one, send the inventory only with checks, or when the server asks for it."""
        number, with_health = self._number, self._group.with_health
        began = time.monotonic()
        async with self._reporting:
            self._reports += 1
            for in_full in (bool(checks), True):
                is_news = with_health and (in_full or hosts.is_ailing(number))
                report = Report(
                    digest=self._digest,
                    inventory=hosts.inventory(number) if in_full else None,
                    readings=hosts.readings() if with_health else None,
                    checks=checks,
                    health=hosts.health(number, self._reports) if is_news else None,
                )
                answer = await self._post(REPORT_PATH, msgspec.json.encode(report))
                self._counts["reports"] += 1
                if not msgspec.json.decode(answer, type=Receipt).send_inventory:
                    self.reported_at = began
                    return

    async def _keep_polling(self) -> None:
        delay = 0.25
        while True:
            began = time.monotonic()
            try:
                answer = await self._post(POLL_PATH, _POLL)
                self._counts["polls"] += 1
                orders = msgspec.json.decode(answer, type=list[OrderHeader])
                if checks := tuple(order.uuid for order in orders if order.kind == CHECK):
                    await self._report(checks)
                if checks or time.monotonic() - began > 1:
                    delay = 0.25
                    continue
            except OSError:
                pass
            self.polling_since, delay = 0.0, min(2 * delay, worker.MAX_RETRY_S)
            await asyncio.sleep(delay * random.uniform(0.5, 1))

    async def _post(self, path: str, body: bytes) -> bytes:
        """Raises OSError for anything but a 200."""
        try:
            reader, writer = await self._connection(path)
            writer.write(
                f"POST {path} HTTP/1.1\r\nHost: {ADDRESS}\r\nContent-Type: application/json\r\n"
                f"X-Auth-Token: {credential(self._host)}\r\n"
                f"Content-Length: {len(body)}\r\n\r\n".encode()
                + body
            )
            if path == POLL_PATH:
                self.polling_since = time.monotonic()
            async with asyncio.timeout(link.TIMEOUT_S[1]):
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                answer = await reader.readexactly(int(length[1]) if length else 0)
        except (OSError, EOFError) as error:
            if stream := self._streams.pop(path, None):
                stream[1].close()
            raise self._failure(f"{path}: {error!r}") from None
        if head.split()[1] != b"200":  # The real agent keeps its connection after a refusal.
            raise self._failure(f"{path}: {head.splitlines()[0].decode()}")
        return answer

    def _failure(self, cause: str) -> OSError:
        self._counts["failures"] += 1
        self._group.causes[cause[:150]] += 1
        return OSError(cause)

    async def _connection(self, path: str) -> _Stream:
        if (stream := self._streams.get(path)) and not stream[0].at_eof():
            return stream
        if stream:
            stream[1].close()
        # As in the real agent, connecting and the handshake each have this long.
        patience, tls, sock = link.TIMEOUT_S[0], self._group.tls, socket.socket()
        sock.setblocking(False)
        try:
            async with asyncio.timeout(patience):
                await asyncio.get_running_loop().sock_connect(sock, (ADDRESS, self._group.port))
        except BaseException:
            sock.close()
            raise
        async with asyncio.timeout(patience):
            self._streams[path] = await asyncio.open_connection(
                sock=sock, ssl=tls, server_hostname=ADDRESS if tls else None
            )
        return self._streams[path]


class AgentGroup:
    def __init__(self, deployment: Deployment, *, with_health: bool) -> None:
        self.port, self.with_health = deployment.lab.port("accelerator"), with_health
        self.tls = ssl.create_default_context() if deployment.url.startswith("https") else None
        self.counts = Counter({"reports": 0, "polls": 0, "failures": 0})
        self.joining = asyncio.Semaphore(JOINING)
        # Of the failures.
        self.causes = Counter[str]()
        self.agents = [
            Agent(n, self) for n in range(deployment.hosts) if n != deployment.checked_host
        ]

    def all_polling(self, since: float) -> bool:
        return all(agent.polling_since > since for agent in self.agents)

    def all_reported(self, since: float) -> bool:
        return all(agent.reported_at > since for agent in self.agents)

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()

        async def run() -> None:
            # The loop would print a traceback for each handshake that is cut short.
            asyncio.get_running_loop().set_exception_handler(
                lambda _, context: self.causes.update([context["message"]])
            )
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(agent.run()) for agent in self.agents]
                await asyncio.to_thread(stop.wait)
                for task in tasks:
                    task.cancel()

        thread = threading.Thread(target=lambda: uvloop.run(run()))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
