"""The agent's connection to the server. It enrols whenever the server does not know it."""

import logging
from collections.abc import Callable
from pathlib import Path

import msgspec
import requests

from accelyard.config.secret_files import read_secret, write_secret
from accelyard.model.credentials import hash_secret, new_secret
from accelyard.model.errors import AccelyardError, CredentialRetired, Unauthenticated, Unavailable
from accelyard.model.protocol import ENROL_PATH, REPORT_PATH, Enrolment, Receipt, Report

LOG = logging.getLogger(__name__)
TIMEOUT_S = (10, 60)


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
    ) -> None:
        """The two functions may ask Keystone, so they are called only when they are needed."""
        self._host = host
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
        try:
            return msgspec.json.decode(answer, type=Receipt)
        except msgspec.DecodeError:
            raise Unavailable(f"{self._url} does not answer as Accelyard does.") from None

    def close(self) -> None:
        self._session.close()

    def _enrol(self) -> None:
        token = self._enrolment_token()
        try:
            self._post(ENROL_PATH, token, Enrolment(self._host, hash_secret(self._credential)))
        except CredentialRetired:
            fresh = new_secret()
            write_secret(self._credential_file, fresh)  # Saved first: the answer may be lost.
            self._credential = fresh
            self._post(ENROL_PATH, token, Enrolment(self._host, hash_secret(fresh)))
        LOG.info("Enrolled as %s.", self._host)

    def _post(self, path: str, token: str, body: object) -> bytes:
        # A catalog's URL ends in /v2, and people paste it as it is.
        self._url = self._url or self._find_server().rstrip("/").removesuffix("/v2")
        try:
            answer = self._session.post(
                self._url + path,
                data=msgspec.json.encode(body),
                headers={"X-Auth-Token": token, "Content-Type": "application/json"},
                timeout=TIMEOUT_S,
                verify=self._verify,
                allow_redirects=False,  # The token would follow.
            )
        except OSError as error:
            url, self._url = self._url, None
            raise Unavailable(f"Cannot reach {url}: {_root_cause(error)}") from None
        if answer.status_code in (200, 204):
            return answer.content
        try:
            problem = msgspec.json.decode(answer.content, type=_Refusal).error
        except msgspec.DecodeError:
            raise Unavailable(f"{self._url} answered {answer.status_code}, to {path}.") from None
        kinds = {kind.code: kind for kind in (Unauthenticated, CredentialRetired)}
        raise kinds.get(problem.code, Unavailable)(f"The server refused: {problem.message}")


def _root_cause(error: BaseException) -> BaseException:
    """The socket's own error, out of the layers that the HTTP libraries wrap it in."""
    while (deeper := error.__cause__ or error.__context__) and not isinstance(
        deeper, AccelyardError
    ):
        error = deeper
    return error
