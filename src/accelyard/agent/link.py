"""Connect the agent to the server, and enrol it whenever the server does not know it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
import requests

from accelyard.agent.sharing import hang_ups
from accelyard.agent.sharing.local_socket import Answer, Call
from accelyard.client.channel import Channel
from accelyard.config.secret_files import AUTHORITY_FILE, read_secret, write_secret
from accelyard.model.credentials import hash_secret, new_secret
from accelyard.model.enforcement import ACCESS_PATH, Access
from accelyard.model.errors import (
    AccelyardError,
    CardsDiffer,
    CredentialRetired,
    Forbidden,
    NotFound,
    TooManyCalls,
    Unauthenticated,
    Unavailable,
    seconds_to_wait,
)
from accelyard.model.people.local_calls import HEADER, UnixUser
from accelyard.model.protocol import ENROL_PATH, REPORT_PATH, Enrolment, Inventory, Receipt, Report
from accelyard.model.work import (
    CHECK,
    MIB,
    POLL_PATH,
    Order,
    OrderHeader,
    Poll,
    Progress,
    ProgressReply,
    Result,
    WorkKind,
)

LOG = logging.getLogger(__name__)
TIMEOUT_S = (10, 60)
FORWARD_TIMEOUT_S = (10, 90)
T = TypeVar("T")


class _Problem(msgspec.Struct):
    code: str
    message: str


class _Refusal(msgspec.Struct):
    error: _Problem


class HttpLink:
    def __init__(
        self,
        host: str,
        state_dir: Path,
        *,
        server_url: Callable[[], str],
        enrolment_token: Callable[[], str],
        verify: bool | str = True,
        fingerprint: Callable[[], str | None] = lambda: None,
        fqdn: str | None = None,
        provider_name: str | None = None,
    ) -> None:
        """Load the host's credential, or create one.

        The callables may ask Keystone or read a file, so each is called only when it is needed.
        """
        self._host = host
        self._fqdn = fqdn
        self._provider_name = provider_name
        self._find_server = server_url
        self._enrolment_token = enrolment_token
        self._verify = verify
        self._fingerprint = fingerprint
        self._authority_file = state_dir / AUTHORITY_FILE
        self._channel: Channel | None = None
        self._url = "The server"
        self._credential_file = state_dir / f"agent-{host.lower()}.credential"
        if not self._credential_file.exists():
            write_secret(self._credential_file, new_secret())
        self._credential = read_secret(self._credential_file)

    def send(self, report: Report) -> Receipt:
        """Send a report, enrolling first if the server does not accept the credential."""
        try:
            answer = self._post(REPORT_PATH, self._credential, report)
        except Unauthenticated:
            try:
                self._enrol(report.inventory or Inventory(()))
            except CardsDiffer:
                if report.inventory:
                    raise
                return Receipt(send_inventory=True)  # The next report lists the cards.
            answer = self._post(REPORT_PATH, self._credential, report)
        return self._decode(answer, Receipt)

    def poll(self, poll: Poll) -> list[OrderHeader]:
        """Wait for orders. Only the header is read of one whose kind of work is unknown."""
        answer = self._post(POLL_PATH, self._credential, poll)
        return [self._order(bytes(raw)) for raw in self._decode(answer, list[msgspec.Raw])]

    def access(self) -> Access:
        with self._call("GET", ACCESS_PATH, self._credential) as answer:
            return self._decode(answer.content, Access)

    def progress(self, attempt: str, progress: Progress) -> ProgressReply:
        path = f"{POLL_PATH}/{attempt}/progress"
        return self._decode(self._post(path, self._credential, progress), ProgressReply)

    def finish(self, attempt: str, result: Result) -> None:
        self._post(f"{POLL_PATH}/{attempt}/result", self._credential, result)

    def image(self, attempt: str) -> Iterator[bytes]:
        with self._call("GET", f"{POLL_PATH}/{attempt}/image", self._credential) as answer:
            yield from answer.iter_content(MIB)

    def forward(self, call: Call, user: UnixUser) -> Answer:
        """Pass on a call from the local socket, and return the server's answer as it is."""
        channel = self._channel = self._channel or self._connect()
        headers = {
            "X-Auth-Token": self._credential,
            "Content-Type": "application/json",
            HEADER: user.as_header(),
        }
        try:
            with hang_ups.watching(call.waiter):
                answer = channel.request(
                    call.method,
                    call.target,
                    data=call.body,
                    headers=headers,
                    timeout=FORWARD_TIMEOUT_S,
                )
        except OSError as error:
            raise channel.unreachable(error) from None
        if answer.status_code == 401:  # That is no fault of the user's, and may pass.
            raise Unavailable(f"The server does not accept the agent of {self._host}.")
        return Answer(answer.status_code, answer.content)

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    def _enrol(self, inventory: Inventory) -> None:
        token = self._enrolment_token()
        try:
            self._post(ENROL_PATH, token, self._enrolment(inventory))
        except CredentialRetired:
            fresh = new_secret()
            # It is saved first, because the answer may be lost.
            write_secret(self._credential_file, fresh)
            self._credential = fresh
            self._post(ENROL_PATH, token, self._enrolment(inventory))
        LOG.info("Enrolled as %s.", self._host)

    def _enrolment(self, inventory: Inventory) -> Enrolment:
        devices = (device for driver in inventory.drivers for device in driver.devices)
        reported = {
            device.address: f"{device.vendor}:{device.product_id or ''}" for device in devices
        }
        cards = reported | (inventory.occupants or {})
        return Enrolment(
            host=self._host,
            credential_hash=hash_secret(self._credential),
            fqdn=self._fqdn,
            provider_name=self._provider_name,
            cards=cards,
        )

    def _order(self, encoded: bytes) -> OrderHeader:
        header = self._decode(encoded, OrderHeader)
        known = header.kind == CHECK or WorkKind.known(header.kind)
        return self._decode(encoded, Order) if known else header

    def _decode(self, answer: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError:
            raise Unavailable(f"{self._url} does not answer as Accelyard does.") from None

    def _post(self, path: str, token: str, body: object) -> bytes:
        with self._call("POST", path, token, msgspec.json.encode(body)) as answer:
            return answer.content

    @contextmanager
    def _call(
        self, method: str, path: str, token: str, body: bytes | None = None
    ) -> Iterator[requests.Response]:
        channel = self._channel = self._channel or self._connect()
        self._url = channel.url
        headers = {"X-Auth-Token": token, "Content-Type": "application/json"}
        answer = None
        try:
            answer = channel.request(
                method, path, data=body, headers=headers, timeout=TIMEOUT_S, stream=True
            )
            with answer:
                if answer.status_code not in (200, 204):
                    raise _refusal(answer, channel.url, path)
                yield answer
        except OSError as error:
            answer = None
            raise channel.unreachable(error) from None
        finally:
            if answer is None:  # The catalog, or the join token, may say something else by now.
                self._channel = None

    def _connect(self) -> Channel:
        url, fingerprint = self._find_server(), self._fingerprint()
        return Channel(
            url, self._verify, fingerprint, self._authority_file, keep=True, pools=hang_ups.POOLS
        )


def _refusal(answer: requests.Response, url: str, path: str) -> AccelyardError:
    if answer.status_code == 429:
        wait_s = seconds_to_wait(answer.headers.get("Retry-After", ""))
        return TooManyCalls(f"{url} has had too many calls from this agent.", wait_s)
    try:
        problem = msgspec.json.decode(answer.content, type=_Refusal).error
    except msgspec.DecodeError:
        return Unavailable(f"{url} answered {answer.status_code}, to {path}.")
    known = (Unauthenticated, CardsDiffer, CredentialRetired, Forbidden, NotFound)
    kinds = {kind.code: kind for kind in known}
    return kinds.get(problem.code, Unavailable)(f"The server refused: {problem.message}")
