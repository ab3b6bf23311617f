"""Send HTTP requests to the server, for agents and client commands, and decide whom to trust.

A server is trusted if its certificate is valid for its name in the usual way, or if it was signed
by the authority whose fingerprint the token carries. That authority signs only for this fleet's
servers, so the name does not matter then, and any address or load balancer will do.
"""

import ssl
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_netrc_auth

from accelyard.config.secret_files import write_secret
from accelyard.model.addresses import is_loopback
from accelyard.model.credentials import fingerprint_of
from accelyard.model.errors import AccelyardError, BadConfiguration, Unavailable

FETCH_S = 10
_MAX_DISCOVERY = 16 << 10


class _Discovery(msgspec.Struct):
    certificate_authority: str = ""


class Channel:
    def __init__(
        self,
        url: str,
        verify: bool | str = True,
        fingerprint: str | None = None,
        authority_file: Path | None = None,
        *,
        keep: bool = False,
        pools: Mapping[str, type] | None = None,
    ) -> None:
        """Prepare a connection to the server at `url`.

        `authority_file` holds the server's certificate authority, for when the token is gone. With
        `keep`, an authority that is fetched is saved there. `pools` replaces urllib3's classes, by
        scheme.
        """
        # A catalog's URL ends in /v2, and people paste it as it is.
        self.url = url.strip().rstrip("/").removesuffix("/v2")
        parts = urlsplit(self.url)
        self._is_plain = parts.scheme == "http"
        if fingerprint and self._is_plain and not is_loopback(parts.hostname or ""):
            raise BadConfiguration(
                f"The token is for a server that speaks TLS, so it is not sent to {self.url}. "
                "Begin the URL with https://."
            )
        self._verify = verify
        self._fingerprint = fingerprint
        self._authority_file = authority_file
        self._keep = keep
        self._pools = pools
        self._session = self._new_session(HTTPAdapter())

    def request(self, method: str, path: str, **more: Any) -> requests.Response:
        """Send a request, without following redirects.

        A failure raises OSError, which `unreachable` turns into advice.
        """

        def send(session: requests.Session) -> requests.Response:
            return session.request(method, self.url + path, allow_redirects=False, **more)

        try:
            return send(self._session)
        except requests.exceptions.SSLError as error:
            # The handshake failed, so nothing has been sent.
            if not (_is_distrust(error) and (authority := self._authority())):
                raise
        pinned = self._new_session(_PinnedAdapter(authority))
        answer = send(pinned)
        self._session = pinned
        return answer

    def exchange(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        data: bytes | None,
        timeout: tuple[float, float],
    ) -> tuple[int, bytes, str]:
        """Send a request, and return the answer's status, body and Retry-After."""
        answer = self.request(method, path, headers=headers, data=data, timeout=timeout)
        return answer.status_code, answer.content, answer.headers.get("Retry-After", "")

    def unreachable(self, error: BaseException) -> Unavailable:
        """Turn a failure to connect into an error that says what to try."""
        cause = root_cause(error)
        if _is_distrust(error):
            advice = (
                "If the server makes its own certificate, use a token from it, which carries its "
                "fingerprint. Otherwise name the authority's certificate in [agent] ca_file, or "
                "for a command in REQUESTS_CA_BUNDLE."
            )
        elif isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            advice = "If the server speaks plain HTTP, begin the URL with http://."
        elif self._is_plain and isinstance(cause, ConnectionResetError):
            advice = "If the server uses TLS, as it does off loopback, begin the URL with https://."
        else:
            advice = "Is the server running?"
        return Unavailable(f"Cannot reach {self.url}: {str(cause).rstrip('.')}. {advice}")

    def close(self) -> None:
        self._session.close()

    def _new_session(self, adapter: HTTPAdapter) -> requests.Session:
        if self._pools:
            adapter.poolmanager.pool_classes_by_scheme = self._pools
        session = requests.Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, adapter)
        # The environment is read once, since that takes about as long as a call does.
        settings = session.merge_environment_settings(self.url, {}, None, self._verify, None)
        session.proxies, session.verify = dict(settings["proxies"]), settings["verify"]
        session.auth, session.trust_env = get_netrc_auth(self.url), False
        return session

    def _authority(self) -> str | None:
        """Return the certificate authority to trust: the saved one, or else the server's.

        Either must match the token's fingerprint, if there is one.
        """
        file = self._authority_file
        kept = file.read_text("ascii", "replace") if file and file.exists() else ""
        if (known := _fingerprint(kept)) and self._fingerprint in (None, known):
            return kept
        if not self._fingerprint:
            return None
        if _fingerprint(shown := self._fetch_authority()) != self._fingerprint:
            raise Unavailable(
                f"{self.url} is not the server that made the token: its certificate authority "
                "has another fingerprint. The token was not sent."
            )
        if file and self._keep:
            write_secret(file, shown.strip())
        return shown

    def _fetch_authority(self) -> str:
        """Fetch the server's certificate authority, over a connection that is not verified.

        Nothing secret is sent, and the caller checks the answer against the fingerprint.
        """
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        # Unlike the default opener, it follows no redirect.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=context))
        try:
            with opener.open(f"{self.url}/", timeout=FETCH_S) as answer:
                shown = msgspec.json.decode(answer.read(_MAX_DISCOVERY), type=_Discovery)
                return shown.certificate_authority
        except (HTTPException, msgspec.DecodeError, UnicodeError, RecursionError):
            return ""


class _PinnedAdapter(HTTPAdapter):
    """A transport that trusts one certificate authority and no other, under any host name."""

    def __init__(self, authority: str) -> None:
        super().__init__()
        # Only what the fingerprint covers is loaded, whatever else the text holds.
        self._context = ssl.create_default_context(cadata=ssl.PEM_cert_to_DER_cert(authority))
        self._context.check_hostname = False

    def build_connection_pool_key_attributes(self, request: Any, *_: Any, **__: Any) -> Any:
        host = super().build_connection_pool_key_attributes(request, True)[0]
        pinned = {"ssl_context": self._context, "cert_reqs": "CERT_REQUIRED"}
        return host, {**pinned, "assert_hostname": False}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """Do nothing, because the library's own method would add the public authorities."""


def _fingerprint(text: str) -> str | None:
    """Return the fingerprint, or None unless the text is one certificate and nothing more."""
    try:
        is_alone = ssl.DER_cert_to_PEM_cert(ssl.PEM_cert_to_DER_cert(text)).split() == text.split()
    except ValueError:
        return None
    return fingerprint_of(text) if is_alone else None


def _is_distrust(error: BaseException) -> bool:
    return isinstance(root_cause(error), ssl.SSLCertVerificationError)


def root_cause(error: BaseException) -> BaseException:
    """Return the socket's own error, from under the layers that the HTTP libraries add."""
    while (deeper := error.__cause__ or error.__context__) and not isinstance(
        deeper, AccelyardError
    ):
        error = deeper
    return error
