"""A client for one Kubernetes API server. Only the agent's DRA driver writes with it.

lightkube reads the kubeconfig and signs in. The requests are our own, because its watch asks for no
bookmarks, has no read timeout, and decodes every field of every pod.
"""

import binascii
import logging
import operator
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

import httpx2
import msgspec
import yaml
from lightkube import ConfigError
from msgspec import Raw, Struct, field

from accelyard.config.clusters import ClusterSettings
from accelyard.config.lending import LendingSettings
from accelyard.kubernetes import kubeconfig, values
from accelyard.model.errors import BadConfiguration, Unavailable
from accelyard.model.peer_calls import forbid_in_transaction

LOG = logging.getLogger(__name__)
T = TypeVar("T")

PAGE = 500
# The API server ends each watch after this long, so one that stays silent for longer is dead.
WATCH_S = 30
_DRA_GROUP = "resource.k8s.io"
DRA = f"/apis/{_DRA_GROUP}"
_DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")
_RULE_VERSIONS = ("v1", "v1beta2", "v1alpha3")
MAX_RETRY_AFTER_S = 600
_ADVICE = {401: "The credentials were refused. ", 403: "Install Accelyard's Helm chart. "}


class Expired(Unavailable):
    """The API server has forgotten this version, so deletions may have been missed."""


class NotServed(Unavailable):
    """The API server has no such path."""


class Throttled(Unavailable):
    """The API server wants the same request again, later."""

    # How many seconds to wait, or zero if the API server did not say.
    retry_after = 0
    # False for a 5xx status, whose cause may never go away.
    too_many_requests = True


class _Version(Struct):
    version: str = field(default="", name="resourceVersion")
    next_page: str = field(default="", name="continue")


class _Versioned(Struct):
    metadata: _Version


class _Page(_Versioned, Generic[T]):
    items: list[T] | None = None


class _Event(Struct):
    type: str
    object: Raw


class _Details(Struct):
    retry_after: int = field(default=0, name="retryAfterSeconds")


class _Status(Struct):
    code: int = 0
    message: str = ""
    details: _Details | None = None


class _Named(Struct):
    name: str


class _Resources(Struct):
    resources: list[_Named] = []


class _Groups(Struct):
    groups: list[_Named]


class _Group(Struct):
    versions: list[dict[str, str]]


class Client:
    """A connection to the API server, for use by one thread.

    Each client reads the kubeconfig anew, so that credentials can be rotated.
    """

    def __init__(self, settings: ClusterSettings | LendingSettings) -> None:
        self._timeout = settings.timeout
        where = "[lending] kubeconfig"
        if isinstance(settings, ClusterSettings):
            where = f"[kubernetes_{settings.name}] kubeconfig"
        try:
            self._http = kubeconfig.connect(settings, where)
        except yaml.YAMLError as error:  # Its message shows the line, which may hold a token.
            line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
            raise BadConfiguration(f"{where}: line {line} is not valid YAML.") from None
        except KeyError as error:
            raise BadConfiguration(f"{where}: it has no entry {error}.") from None
        except (TypeError, AttributeError, RecursionError, OverflowError):
            raise BadConfiguration(f"{where}: the file is not a kubeconfig.") from None
        except (binascii.Error, ssl.SSLError) as error:
            raise BadConfiguration(f"{where}: a certificate or key is damaged: {error}.") from None
        except (ConfigError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise BadConfiguration(f"{where}: {str(error).rstrip('.')}.") from None

    def close(self) -> None:
        self._http.close()

    def ping(self) -> None:
        """Check that the API server works, by listing one node.

        Unlike a health check, a list also fails if etcd is down or our rights are gone.
        """
        next(self.pages("/api/v1/nodes", {"limit": "1"}, Raw))

    def dra_path(self) -> str | None:
        """Return the path of the newest DRA version, or None if the cluster does not serve DRA."""
        return next(iter(self._dra_paths(_DRA_VERSIONS)), None)

    def taint_rule_paths(self) -> list[str]:
        """Return the paths where the cluster may serve DeviceTaintRules, the newest first."""
        return self._dra_paths(_RULE_VERSIONS)

    def serves(self, base: str, resource: str) -> bool:
        """Return whether discovery lists the resource under this path.

        A refusal of the resource itself does not tell whether it exists.
        """
        return _Named(resource) in self._get(base, {}, _Resources).resources

    def _dra_paths(self, versions: tuple[str, ...]) -> list[str]:
        try:
            served = {entry.get("version") for entry in self._get(DRA, {}, _Group).versions}
        except NotServed:
            # A proxy that has lost the API server answers 404 too, so that alone proves nothing.
            if _Named(_DRA_GROUP) in self._get("/apis", {}, _Groups).groups:
                raise
            return []
        return [f"{DRA}/{version}" for version in versions if version in served]

    def pages(
        self,
        path: str,
        query: dict[str, str],
        kind: type[T],
        call: Callable[[Callable[[], Any]], Any] = operator.call,
    ) -> Iterator[tuple[list[T], str]]:
        """Yield each page of a list, with the version to watch from.

        Each request is made through `call`, which may repeat it.
        """
        query = {"limit": str(PAGE), **query}
        while True:
            page: _Page[T] = call(partial(self._get, path, query, _Page[kind]))  # type: ignore[valid-type]
            if not page.metadata.version:  # Other JSON must not pass for an empty cluster.
                raise Unavailable(f"The API server's answer for {path} is not a list.")
            yield page.items or [], page.metadata.version
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    def events(
        self, path: str, query: dict[str, str], version: str
    ) -> Iterator[tuple[str, Raw | None, str]]:
        """Yield the type, object and version of each event, until the API server ends the watch.

        The first is a bookmark of our own, which says that the watch has begun.
        """
        watch = {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_S)}
        query = {**query, **watch, "resourceVersion": version}
        timeout = httpx2.Timeout(self._timeout, read=WATCH_S + self._timeout)
        with (
            self._explained(),
            self._http.stream("GET", path, params=query, timeout=timeout) as response,
        ):
            _check(response, path)
            yield "BOOKMARK", None, version
            for line in _lines(response):
                event = msgspec.json.decode(line, type=_Event)
                if event.type == "ERROR":  # A watch reports its errors inside a 200 answer.
                    raise _refusal(msgspec.json.decode(event.object, type=_Status), path)
                version = msgspec.json.decode(event.object, type=_Versioned).metadata.version
                yield event.type, None if event.type == "BOOKMARK" else event.object, version

    def send(
        self, method: str, path: str, query: dict[str, str], body: object
    ) -> tuple[int, bytes]:
        """Make one request, and return the status and the content of whatever answers it."""
        with self._explained():
            answer = self._http.request(method, path, params=query, json=body)
            return answer.status_code, answer.content

    def _get(self, path: str, query: dict[str, str], kind: type[T]) -> T:
        with self._explained():
            answer = self._http.get(path, params=query)
            _check(answer, path)
            return msgspec.json.decode(answer.content, type=kind)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn any failure of a request into an Unavailable whose message shows no secret."""
        forbid_in_transaction("Kubernetes")
        try:
            yield
        except httpx2.TimeoutException:
            raise Unavailable("The API server does not answer.") from None
        except (httpx2.LocalProtocolError, UnicodeEncodeError):  # Their text shows the token.
            raise Unavailable("The token has characters that cannot be sent.") from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise Unavailable(f"The API server's answer cannot be read: {error}.") from None
        except httpx2.HTTPError as error:
            raise Unavailable(f"Cannot reach the API server: {_one_line(error)}.") from None
        except (ConfigError, OSError, ValueError, KeyError, TypeError) as error:
            # What a credential plugin printed is for the operator alone.
            LOG.debug("Cannot sign in to %s: %s", self._http.base_url.host, error)
            raise Unavailable(
                "The kubeconfig's token file or credential plugin gave no token."
            ) from None


def _lines(answer: httpx2.Response) -> Iterator[bytes]:
    """Yield the lines of a streamed answer.

    `iter_lines` will not do: it also cuts at U+0085, which an annotation may contain.
    """
    rest = b""
    for chunk in answer.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(bytes.strip, lines)


def _check(answer: httpx2.Response, path: str) -> None:
    """Raise the error that fits the answer's status, unless that is 200."""
    if answer.status_code != 200:
        try:
            message = msgspec.json.decode(answer.read(), type=_Status).message
        except (msgspec.DecodeError, UnicodeError):  # It may be a proxy's error page.
            message = answer.reason_phrase
        # As for client-go, only a number of seconds counts.
        seconds = values.optional_number(answer.headers.get("Retry-After"))
        details = None if seconds is None else _Details(seconds)
        raise _refusal(_Status(code=answer.status_code, message=message, details=details), path)


def _refusal(status: _Status, path: str) -> Unavailable:
    message = f"The API server answered {status.code} for {path}: {_one_line(status.message)}."
    if status.code == 429 or (status.code >= 500 and status.details and status.details.retry_after):
        throttled = Throttled(message)
        throttled.retry_after = min((status.details or _Details()).retry_after, MAX_RETRY_AFTER_S)
        throttled.too_many_requests = status.code == 429
        return throttled
    kind = {404: NotServed, 410: Expired}.get(status.code, Unavailable)
    return kind(f"{message} {_ADVICE.get(status.code, '')}".strip())


def _one_line(cause: Any) -> str:
    return "".join(filter(str.isprintable, " ".join(str(cause).split())))[:300].rstrip(".")
