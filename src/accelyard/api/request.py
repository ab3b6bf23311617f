"""One request, as a handler sees it."""

import re
import threading
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, Self, TypeVar
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from accelyard.api.claim_polls import ClaimPolls
from accelyard.api.last_lists import LastLists
from accelyard.api.long_poll import LongPolls
from accelyard.auth.gate import Gate
from accelyard.auth.identity import Credentials
from accelyard.auth.logins import Logins
from accelyard.auth.proxies import Proxies
from accelyard.conductor.claims import waiting
from accelyard.conductor.service import Conductor
from accelyard.conductor.work import lifecycle as work_lifecycle
from accelyard.model.caller import Caller
from accelyard.model.errors import Invalid, quoted
from accelyard.model.health.demo_faults import Simulator
from accelyard.model.inventory.records import AgentHost
from accelyard.web.errors import UnsupportedMediaType
from accelyard.web.rates import Rates
from accelyard.web.request import WebRequest
from accelyard.web.thread_pools import BoundedExecutor

T = TypeVar("T")
S = TypeVar("S", bound=msgspec.Struct)

AUTH_THREADS = 16
# In the scope of a call from an agent inside the server, this key has that agent's host.
EMBEDDED_AGENT = "accelyard.embedded_agent"
MAX_INTEGER = 2**31 - 1
# PostgreSQL cannot store a NUL character, so it is refused for every database.
_ESCAPED_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")
_NOT_CYBORGS = ("api", "healthz", "metrics")
_HOST_HEADER = re.compile(r"[\w.:\[\]-]{1,300}", re.ASCII)
_FROM_PROXIES = frozenset({"forwarded", "x-forwarded-proto", "x-forwarded-host"})
_FORWARDED = re.compile(r'\b(proto|host)="?([^";]*)', re.IGNORECASE)


class ThreadPools(NamedTuple):
    """A pool for each kind of request, so that no kind holds up another."""

    # Admits callers whom Keystone must be asked about.
    auth: BoundedExecutor
    read: BoundedExecutor
    write: BoundedExecutor
    agent: BoundedExecutor
    # Calls that wait for Placement, Nova or Glance.
    upstream: BoundedExecutor
    # Lists of the whole fleet.
    bulk: BoundedExecutor

    @classmethod
    def new(cls) -> Self:
        return cls(
            auth=BoundedExecutor("auth", threads=AUTH_THREADS, max_pending=512),
            read=BoundedExecutor("read", threads=6, max_pending=512),
            write=BoundedExecutor("write", threads=6, max_pending=512),
            agent=BoundedExecutor("agent", threads=4, max_pending=2048),
            upstream=BoundedExecutor("upstream", threads=32, max_pending=256),
            bulk=BoundedExecutor("bulk", threads=2, max_pending=64),
        )


@dataclass(frozen=True)
class ApiContext:
    """What all requests share."""

    conductor: Conductor
    gate: Gate
    logins: Logins
    rates: Rates
    # Gives the dashboard's second port, if it has one.
    dashboard_port: Callable[[], int | None]
    # How many cards may have series of their own in /metrics.
    max_metric_cards: int
    public_endpoint: str | None = None
    proxies: Proxies = field(default_factory=Proxies)
    # The certificate of the server's own authority, if it serves with that.
    authority: str | None = None
    # Only a demo has one.
    simulator: Simulator | None = None
    ready: threading.Event = field(default_factory=threading.Event)
    last_lists: LastLists = field(default_factory=LastLists)
    pools: ThreadPools = field(default_factory=ThreadPools.new)

    @cached_property
    def long_polls(self) -> LongPolls:
        return LongPolls(partial(self.conductor.db.read, work_lifecycle.with_agents))

    @cached_property
    def claim_polls(self) -> ClaimPolls:
        return ClaimPolls(lambda ids: self.conductor.db.read(waiting.versions, ids))

    def end_waits(self) -> None:
        """End every long poll. Call this from the event loop, when the server stops."""
        self.long_polls.close()
        self.claim_polls.close()


@dataclass(slots=True)
class InPool(Generic[T]):
    """Work that only waits for its pool, so the request need not move to the event loop for it."""

    running: Awaitable[T]

    def __await__(self) -> Generator[Any, None, T]:
        return self.running.__await__()


class ApiRequest(WebRequest):
    # Set by the dispatcher, according to what the route requires.
    credentials: Credentials
    caller: Caller
    agent: AgentHost
    # The caller's own token, for asking Glance what that user may read.
    token: str

    def __init__(self, context: ApiContext, request: Request) -> None:
        super().__init__(request)
        self.context = context
        self.conductor = context.conductor
        self.db = context.conductor.db
        # The first value of each. Starlette would search the whole list for every name.
        self.headers: dict[str, str] = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in reversed(request.scope["headers"])
        }
        self.usual_path = _usual_path(request.scope["path"])
        self.response_headers["x-openstack-request-id"] = self.id
        self.version = (2, 0)
        self.body = b""
        self.paged = False

    @property
    def routing_path(self) -> str:
        """The path as the route table spells it. With a control character, it matches no route."""
        return self.usual_path if self.usual_path.isprintable() else ""

    @property
    def is_routine(self) -> bool:
        return super().is_routine or hasattr(self, "agent")

    def run_upstream(self, work: Callable[[], T]) -> Awaitable[T]:
        """Run work that may wait for another service, in the pool that is kept for that."""
        return InPool(self.visit.run(self.context.pools.upstream, work))

    def run_bulk(self, work: Callable[[], T]) -> Awaitable[T]:
        """Run work that reads the whole fleet, in the pool that is kept for that."""
        return self.visit.run(self.context.pools.bulk, work)

    def query(self, *known: str) -> dict[str, str]:
        """Return the query's parameters, refusing any that is not `known`.

        Cyborg refuses them too, rather than seem to have obeyed them.
        """
        params: dict[str, str] = {}
        text = self.http.scope["query_string"].decode("latin-1")
        for name, value in parse_qsl(text, keep_blank_values=True) if text else ():
            if name not in known:
                raise Invalid(f'Unknown argument: "{quoted(name)[1:-1]}"')
            if "\0" in value:
                raise Invalid(f"The argument {name} contains a NUL character.")
            if name in params and not name.startswith("filters."):
                raise Invalid(f"The argument {name} is given more than once.")
            params[name] = value
        return params

    def params(self, kind: type[S]) -> S:
        """Convert the query's parameters to a struct."""
        query = self.query(*kind.__struct_fields__, *(("limit", "marker") if self.paged else ()))
        try:
            return msgspec.convert(query, kind, strict=False)
        except msgspec.ValidationError as error:
            raise Invalid(f"The query is not valid: {str(error)[:500]}") from None

    def json(self, kind: type[T]) -> T:
        media_type = self.headers.get("content-type", "application/json")
        if self.body and media_type.partition(";")[0].strip().lower() != "application/json":
            raise UnsupportedMediaType(f"Send application/json, not {quoted(media_type)}.")
        if not self.body.strip():
            raise Invalid("This call needs a JSON body.")
        if b"\\u0000" in self.body and _ESCAPED_NUL.search(self.body):
            raise Invalid("The body contains a NUL character.")
        try:
            return msgspec.json.decode(self.body, type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Invalid(f"The body is not valid: {str(error)[:500]}") from None
        except RecursionError:
            raise Invalid("The body is nested too deeply.") from None

    @cached_property
    def base_url(self) -> str:
        return (self.context.public_endpoint or self.request_origin()).rstrip("/")

    def request_origin(self) -> str:
        """Return the scheme and host that the client used, as a trusted proxy may tell them."""
        scope, headers = self.http.scope, self.headers
        scheme, host = scope["scheme"], headers.get("host", "")
        is_forwarded = not _FROM_PROXIES.isdisjoint(headers)
        if is_forwarded and self.context.proxies.trusts(scope["client"][0]):

            def first(name: str) -> str:
                return headers.get(name, "").partition(",")[0].strip()

            fields = {key.lower(): value for key, value in _FORWARDED.findall(first("forwarded"))}
            proto = (fields.get("proto") or first("x-forwarded-proto")).lower()
            scheme = proto if proto in ("http", "https") else scheme
            host = fields.get("host") or first("x-forwarded-host") or host
        if not _HOST_HEADER.fullmatch(host):
            host = "{}:{}".format(*scope["server"])
        return f"{scheme}://{host}"


def _usual_path(path: str) -> str:
    """Spell a path as the route table does.

    In catalogs and Cyborg's clients `/accelerator`, `/v2`, `.json` and a last slash are optional.
    """
    parts = path.strip("/").split("/")
    if parts[0] == "accelerator":
        parts = parts[1:] or [""]
    if parts[0] not in _NOT_CYBORGS:
        parts[-1] = parts[-1].removesuffix(".json")
        if parts[0] not in ("", "v2"):
            parts.insert(0, "v2")
    return "/" + "/".join(parts)


def integer(text: str | int, what: str, low: int = 0, high: int = MAX_INTEGER) -> int:
    digits = str(text).strip()
    if re.fullmatch(r"[0-9]{1,10}", digits) and low <= int(digits) <= high:
        return int(digits)
    raise Invalid(f"{what} must be a whole number from {low} to {high}, not {quoted(text)}.")


def json_response(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, media_type="application/json")
