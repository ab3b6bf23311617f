"""One API server, read only.

lightkube reads the kubeconfig and signs in. The requests are our own, because its watch asks for
no bookmarks, has no read timeout, and decodes every field of every pod.
"""

import binascii
import logging
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config import client_adapter
from lightkube.config.models import Cluster, User
from msgspec import Raw, Struct, field

from accelyard.config.clusters import ClusterSettings
from accelyard.model.errors import BadConfiguration, Unavailable

LOG = logging.getLogger(__name__)
T = TypeVar("T")

PAGE = 500
# The server ends each watch after this long, so one that stays silent for longer is dead.
WATCH_S = 30
DRA = "/apis/resource.k8s.io"
_DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")
_ADVICE = {401: "The credentials were refused. ", 403: "Apply deploy/kubernetes-reader.yaml. "}


class Expired(Unavailable):
    """The server has forgotten this version, so deletions may have been missed."""


class _NotServed(Unavailable):
    pass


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


class _Status(Struct):
    code: int = 0
    message: str = ""


class _Group(Struct):
    versions: list[dict[str, str]]


class Client:
    """For one thread. Each one reads the kubeconfig anew, so that credentials can be rotated."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._timeout = settings.timeout
        where = f"[kubernetes_{settings.name}] kubeconfig"
        try:
            connection = client_adapter.ConnectionParams(httpx2.Timeout(settings.timeout))
            self._http = client_adapter.Client(_context(settings, where), connection)
        except yaml.YAMLError as error:  # Its message shows the line, which may hold a token.
            line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
            raise BadConfiguration(f"{where}: line {line} is not valid YAML.") from None
        except KeyError as error:
            raise BadConfiguration(f"{where}: it has no entry {error}.") from None
        except (TypeError, AttributeError, RecursionError):
            raise BadConfiguration(f"{where}: the file is not a kubeconfig.") from None
        except (binascii.Error, ssl.SSLError) as error:
            raise BadConfiguration(f"{where}: a certificate or key is damaged: {error}.") from None
        except (ConfigError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise BadConfiguration(f"{where}: {str(error).rstrip('.')}.") from None

    def close(self) -> None:
        self._http.close()

    def ping(self) -> None:
        """A list, so that it also fails if etcd is down or our rights are gone."""
        next(self.pages("/api/v1/nodes", {"limit": "1"}, Raw))

    def dra_path(self) -> str | None:
        """None if the cluster does not serve DRA."""
        try:
            served = {one.get("version") for one in self._get(DRA, {}, _Group).versions}
        except _NotServed:
            self.ping()  # A proxy that has lost the API server answers 404 to everything.
            return None
        return next((f"{DRA}/{one}" for one in _DRA_VERSIONS if one in served), None)

    def pages(
        self, path: str, query: dict[str, str], kind: type[T]
    ) -> Iterator[tuple[list[T], str]]:
        """Each page comes with the version to watch from."""
        query = {"limit": str(PAGE), **query}
        while True:
            page: _Page[T] = self._get(path, query, _Page[kind])  # type: ignore[valid-type]
            if not page.metadata.version:  # It must not pass for an empty cluster.
                raise Unavailable(f"The API server's answer for {path} is not a list.")
            yield page.items or [], page.metadata.version
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    def events(
        self, path: str, query: dict[str, str], kind: type[T], version: str
    ) -> Iterator[tuple[str, T | None, str]]:
        """The type, object and version of each event, until the server ends the watch."""
        watch = {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_S)}
        query = {**query, **watch, "resourceVersion": version}
        timeout = httpx2.Timeout(self._timeout, read=WATCH_S + self._timeout)
        with (
            self._explained(),
            self._http.stream("GET", path, params=query, timeout=timeout) as got,
        ):
            _check(got, path)
            for line in _lines(got):
                event = msgspec.json.decode(line, type=_Event)
                if event.type == "ERROR":  # It comes after a 200.
                    raise _refusal(msgspec.json.decode(event.object, type=_Status), path)
                version = msgspec.json.decode(event.object, type=_Versioned).metadata.version
                if event.type == "BOOKMARK":  # Its object is a blank, with nulls for lists.
                    yield event.type, None, version
                else:
                    yield event.type, msgspec.json.decode(event.object, type=kind), version

    def _get(self, path: str, query: dict[str, str], kind: type[T]) -> T:
        with self._explained():
            answer = self._http.get(path, params=query)
            _check(answer, path)
            return msgspec.json.decode(answer.content, type=kind)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except httpx2.TimeoutException:
            raise Unavailable("The API server does not answer.") from None
        except (httpx2.LocalProtocolError, UnicodeEncodeError):  # These would show the header.
            raise Unavailable("The token has characters that cannot be sent.") from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise Unavailable(f"The API server's answer cannot be read: {error}.") from None
        except httpx2.HTTPError as error:
            raise Unavailable(f"Cannot reach the API server: {_brief(error)}.") from None
        except (ConfigError, OSError, ValueError, KeyError, TypeError) as error:
            # What a credential plugin printed is for the operator alone.
            LOG.debug("Cannot sign in to %s: %s", self._http.base_url.host, error)
            raise Unavailable(
                "The kubeconfig's token file or credential plugin gave no token."
            ) from None


def _context(settings: ClusterSettings, where: str) -> SingleConfig:
    if settings.kubeconfig:
        # From bytes, YAML tells the encoding itself.
        content = yaml.safe_load(settings.kubeconfig.read_bytes())
        config = KubeConfig.from_dict(content, settings.kubeconfig)
    elif "KUBERNETES_SERVICE_HOST" in os.environ:
        config = KubeConfig.from_service_account()
    else:
        raise BadConfiguration(f"{where} is not set, and the server does not run in a pod.")
    context = config.get(settings.context)
    assert context is not None
    # lightkube's default would send the token to a local port. One that is spelt out is allowed.
    if context.cluster.server is Cluster().server:
        raise BadConfiguration(f"{where}: its cluster has no server.")
    if not context.cluster.server.startswith(("http://", "https://")):
        raise BadConfiguration(f"{where}: its server must start with https://.")
    user = context.user or User()
    if user.token_file:
        user.token_file = str(context.abs_file(user.token_file))
    if user.exec and "/" in user.exec.command:  # A bare name is looked up in PATH.
        user.exec.command = str(Path(context.abs_file(user.exec.command)).absolute())
    if user.exec and user.exec.apiVersion.endswith("/v1"):  # lightkube knows it only as v1beta1.
        user.exec.apiVersion += "beta1"
    return context._replace(user=user)


def _lines(answer: httpx2.Response) -> Iterator[bytes]:
    """Not `iter_lines`: it also cuts at U+0085, which an annotation may hold."""
    rest = b""
    for chunk in answer.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(bytes.strip, lines)


def _check(answer: httpx2.Response, path: str) -> None:
    if answer.status_code != 200:
        try:
            message = msgspec.json.decode(answer.read(), type=_Status).message
        except (msgspec.DecodeError, UnicodeError):  # A proxy's page.
            message = answer.reason_phrase
        raise _refusal(_Status(answer.status_code, message), path)


def _refusal(status: _Status, path: str) -> Unavailable:
    kind = {404: _NotServed, 410: Expired}.get(status.code, Unavailable)
    told = f"The API server answered {status.code} for {path}: {_brief(status.message)}."
    return kind(f"{told} {_ADVICE.get(status.code, '')}".strip())


def _brief(cause: Any) -> str:
    return "".join(filter(str.isprintable, " ".join(str(cause).split())))[:300].rstrip(".")
