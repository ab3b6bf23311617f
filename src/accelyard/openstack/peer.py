"""One OpenStack service, reached with the credentials in a section of the configuration."""

from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
import requests
from keystoneauth1 import discover, exceptions, loading

from accelyard.config.files import Config, explained
from accelyard.model.errors import AccelyardError, BadConfiguration, Unavailable
from accelyard.model.peer_calls import forbid_in_transaction
from accelyard.openstack.direct import DirectSession

T = TypeVar("T")
TIMEOUT_S = 15


class Refused(AccelyardError):
    """The service answered with an error. `reason` is its own error code, if it gave one."""

    def __init__(self, message: str, status: int, reason: str | None) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class Peer:
    def __init__(
        self,
        config: Config,
        section: str,
        service_type: str,
        microversion: str | None = None,
        *,
        borrowed: bool = False,
        login: str | None = None,
        api_version: str | None = None,
    ) -> None:
        """Load the login and the endpoint options from a section of the configuration.

        If `borrowed`, the section is another service's, so only its login and region apply. `login`
        is the section to sign in with, for a service whose own has no credentials. `api_version` is
        the version to discover, if the endpoint turns out to name none.
        """
        login = login or section
        self._service_type = service_type
        self._microversion = microversion
        self._api_version = api_version
        # An endpoint -> where discovery found the API under it.
        self._discovered: dict[str, str] = {}
        # A login's headers, and the endpoint in its catalog, which is costly to search.
        self._listed: tuple[object, str] = (None, "")
        conf = config.oslo
        loading.register_auth_conf_options(conf, login)
        loading.register_session_conf_options(conf, section)
        loading.register_adapter_conf_options(conf, section, include_deprecated=False)
        with explained(f"[{section}]"):
            try:
                auth = loading.load_auth_from_conf_options(conf, login)
            except exceptions.AuthPluginException as error:
                raise BadConfiguration(f"[{login}]: {error}") from None
            options = conf[section]
            self._session = loading.load_session_from_conf_options(
                conf, section, auth=auth, timeout=options.timeout or TIMEOUT_S
            )
            self._session.session = DirectSession(self._session.session)
            self._override: str | None = None if borrowed else options.endpoint_override
            self._filter = {
                "service_type": (not borrowed and options.service_type) or service_type,
                "service_name": None if borrowed else options.service_name,
                "interface": options.valid_interfaces or ["internal", "public"],
                "region_name": options.region_name,
            }
            self.verify: bool | str = not options.insecure and (options.cafile or True)

    def url(self) -> str:
        forbid_in_transaction(self._service_type)
        try:
            url = self._override or self._session.get_endpoint(**self._filter)
        except exceptions.ClientException as error:
            raise self._unavailable(error) from None
        endpoint = str(url).rstrip("/")
        return self._discovered.get(endpoint, endpoint)

    def token(self) -> str:
        forbid_in_transaction("Keystone")
        try:
            return str(self._session.get_token())
        except exceptions.ClientException as error:
            raise self._unavailable(error) from None

    def call(
        self, method: str, path: str, body: object = None, microversion: str | None = None
    ) -> Any:
        """Make a request, and return the answer's JSON.

        Raise Unavailable if no answer came, and Refused if its status was not 2xx.
        """
        version = f"{self._service_type} {microversion or self._microversion}"
        headers = {"Accept": "application/json", "OpenStack-API-Version": version}
        forbid_in_transaction(self._service_type)
        try:
            answer = self._send(method, path, body, headers)
            if answer.status_code == HTTPStatus.MULTIPLE_CHOICES and self._api_version:
                self._discover(self.url())
                answer = self._send(method, path, body, headers)
            if 200 <= answer.status_code < 300:
                return answer.json() if answer.content else None
        except (exceptions.ClientException, requests.RequestException) as error:
            raise self._unavailable(error) from None
        raise self._refused(answer, f"{method} {path}")

    def ask(self, kind: type[T], method: str, path: str, body: object = None) -> T:
        """Make a request as `call` does, and convert the answer to `kind`.

        An answer of another shape, as from a wrong endpoint, raises Unavailable.
        """
        try:
            return msgspec.convert(self.call(method, path, body), kind)
        except msgspec.ValidationError as error:
            raise Unavailable(
                f"The answer to {method} {path} is not that of a {self._service_type} service: "
                f"{error}"
            ) from None

    def stream(self, url: str, user_token: str | None) -> requests.Response:
        """Start a GET whose body is still to be read, as the user if there is a token."""
        forbid_in_transaction(self._service_type)
        try:
            answer = self._open(url, user_token)
            # Keystone may have revoked our own token. The session renews only one that it sent.
            if answer.status_code == 401 and user_token and self._session.invalidate():
                answer.close()
                answer = self._open(url, user_token)
            if answer.status_code == 200:
                return answer
            with answer:
                raise self._refused(answer, f"GET {url}")
        except (exceptions.ClientException, requests.RequestException) as error:
            raise self._unavailable(error) from None

    def _send(
        self, method: str, path: str, body: object, headers: dict[str, str]
    ) -> requests.Response:
        def send() -> requests.Response:
            # A section without `auth_type` has no login, and its calls go without one.
            if (login := self._session.get_auth_headers() if self._session.auth else {}) is None:
                raise exceptions.AuthorizationFailure("No valid authentication is available")
            listed_for, endpoint = self._listed
            if login != listed_for:
                self._listed = login, (endpoint := self.url())
            answer: requests.Response = self._session.request(
                self._discovered.get(endpoint, endpoint) + path,
                method,
                json=body,
                headers=headers | login,
                authenticated=False,
                raise_exc=False,
                log=False,
                direct=True,
            )
            return answer

        answer = send()
        # Keystone may have revoked the token.
        if answer.status_code == 401 and self._session.auth and self._session.invalidate():
            self._listed = (None, "")
            return send()
        return answer

    def _open(self, url: str, user_token: str | None) -> requests.Response:
        options: dict[str, Any] = {}
        if user_token:
            # With a service's token beside it, a user's that has just expired is still accepted.
            tokens = {"X-Auth-Token": user_token, "X-Service-Token": self.token()}
            options = {"headers": tokens, "authenticated": False}
        answer: requests.Response = self._session.request(
            url, "GET", stream=True, redirect=False, raise_exc=False, log=False, **options
        )
        return answer

    def _discover(self, endpoint: str) -> None:
        """Read the endpoint's list of versions, and remember where ours is."""
        versioned_url = discover.Discover(self._session, endpoint).url_for(self._api_version or "")
        if not versioned_url:
            raise Unavailable(
                f"The {self._service_type} service at {endpoint} "
                f"does not list version {self._api_version} of its API."
            )
        # Behind a proxy, a service may not know its own host and prefix.
        self._discovered[endpoint] = f"{endpoint}/{versioned_url.rstrip('/').rpartition('/')[2]}"

    def _refused(self, answer: requests.Response, call: str) -> Refused:
        detail, reason = _error_of(answer)
        message = f"{self._service_type} answered {answer.status_code} to {call}: {detail}"
        return Refused(message, status=answer.status_code, reason=reason)

    def _unavailable(self, error: Exception) -> Unavailable:
        if isinstance(error, exceptions.CatalogException):
            self._session.invalidate()  # The catalog comes with the token, and may have grown.
        return Unavailable(f"Cannot reach the {self._service_type} service: {error}")


def _error_of(answer: requests.Response) -> tuple[str, str | None]:
    """Return the detail of an error answer, and the service's error code if it has one."""
    try:
        error = answer.json()["errors"][0]
        detail, reason = error["detail"], error.get("code")
    except (ValueError, LookupError, TypeError):
        detail, reason = answer.text, None
    return " ".join(str(detail).split())[:300], reason
