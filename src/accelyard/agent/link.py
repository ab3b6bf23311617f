"""The agent's connection to the server. It enrols whenever the server does not know it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
import requests

from accelyard.config.secret_files import read_secret, write_secret
from accelyard.model.credentials import hash_secret, new_secret
from accelyard.model.errors import (
    AccelyardError,
    CredentialRetired,
    Forbidden,
    NotFound,
    Unauthenticated,
    Unavailable,
)
from accelyard.model.protocol import ENROL_PATH, REPORT_PATH, Enrolment, Receipt, Report
from accelyard.model.work import MIB, POLL_PATH, Order, Permit, Poll, Progress, Result

LOG = logging.getLogger(__name__)
TIMEOUT_S = (10, 60)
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
        fqdn: str | None = None,
        provider_name: str | None = None,
    ) -> None:
        """The two functions may ask Keystone, so they are called only when they are needed."""
        self._host = host
        self._other_names = (fqdn, provider_name)
        self._find_server = server_url
        self._enrolment_token = enrolment_token
        self._verify = verify
        self._url: str | None = None
        self._session = requests.Session()
        self._credential_file = state_dir / f"agent-{host.lower()}.credential"
        if not self._credential_file.exists():
            write_secret(self._credential_file, new_secret())
        self._credential = read_secret(self._credential_file)

    def send(self, report: Report) -> Receipt:
        try:
            answer = self._post(REPORT_PATH, self._credential, report)
        except Unauthenticated:
            self._enrol()
            answer = self._post(REPORT_PATH, self._credential, report)
        return self._decode(answer, Receipt)

    def poll(self, poll: Poll) -> list[Order]:
        return self._decode(self._post(POLL_PATH, self._credential, poll), list[Order])

    def progress(self, attempt: str, progress: Progress) -> Permit:
        path = f"{POLL_PATH}/{attempt}/progress"
        return self._decode(self._post(path, self._credential, progress), Permit)

    def finish(self, attempt: str, result: Result) -> None:
        self._post(f"{POLL_PATH}/{attempt}/result", self._credential, result)

    def image(self, attempt: str) -> Iterator[bytes]:
        with self._call("GET", f"{POLL_PATH}/{attempt}/image", self._credential) as answer:
            yield from answer.iter_content(MIB)

    def close(self) -> None:
        self._session.close()

    def _enrol(self) -> None:
        token = self._enrolment_token()
        try:
            self._post(ENROL_PATH, token, self._enrolment())
        except CredentialRetired:
            fresh = new_secret()
            write_secret(self._credential_file, fresh)  # Saved first: the answer may be lost.
            self._credential = fresh
            self._post(ENROL_PATH, token, self._enrolment())
        LOG.info("Enrolled as %s.", self._host)

    def _enrolment(self) -> Enrolment:
        return Enrolment(self._host, hash_secret(self._credential), *self._other_names)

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
        # A catalog's URL ends in /v2, and people paste it as it is.
        url = self._url = self._url or self._find_server().rstrip("/").removesuffix("/v2")
        try:
            with self._session.request(
                method,
                url + path,
                data=body,
                headers={"X-Auth-Token": token, "Content-Type": "application/json"},
                timeout=TIMEOUT_S,
                verify=self._verify,
                stream=True,
                allow_redirects=False,  # The token would follow.
            ) as answer:
                if answer.status_code not in (200, 204):
                    raise _refusal(answer, url, path)
                yield answer
        except OSError as error:
            self._url = None
            raise Unavailable(f"Cannot reach {url}: {root_cause(error)}") from None


def _refusal(answer: requests.Response, url: str, path: str) -> AccelyardError:
    try:
        problem = msgspec.json.decode(answer.content, type=_Refusal).error
    except msgspec.DecodeError:
        return Unavailable(f"{url} answered {answer.status_code}, to {path}.")
    kinds = {kind.code: kind for kind in (Unauthenticated, CredentialRetired, Forbidden, NotFound)}
    return kinds.get(problem.code, Unavailable)(f"The server refused: {problem.message}")


def root_cause(error: BaseException) -> BaseException:
    """The socket's own error, out of the layers that the HTTP libraries wrap it in."""
    while (deeper := error.__cause__ or error.__context__) and not isinstance(
        deeper, AccelyardError
    ):
        error = deeper
    return error
