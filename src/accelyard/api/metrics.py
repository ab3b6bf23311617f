"""/metrics. Only the series of `card_metrics` name a host or a card, and few name a person."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.responses import Response

from accelyard.api import card_metrics, loan_metrics, use_metrics
from accelyard.api.request import ApiRequest
from accelyard.conductor.health import breaker
from accelyard.conductor.queue import listing as queue_listing
from accelyard.conductor.reporting import ailing_cards, service_metrics, versions
from accelyard.conductor.reporting.service_metrics import ServiceMetrics
from accelyard.model.ailing import AilingCard, CardHealth
from accelyard.model.findings import FindingKind
from accelyard.model.fleet import HostView
from accelyard.model.health.faults import Breaker
from accelyard.model.layouts.records import LayoutState
from accelyard.model.reservations.records import OPEN as OPEN_RESERVATIONS
from accelyard.model.tally import tally

MAX_MODELS = 50
MAX_RULES = 50
MAX_VERSIONS = 50
_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_Rows = dict[tuple[str, ...], float]


class _Scrape:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def show(request: ApiRequest) -> Response:
    request.query()
    hosts = request.conductor.fleet_cache.hosts(watching=False)
    ailing = request.db.read(ailing_cards.read, hosts)
    families = [
        *_of_devices(hosts),
        *_of_health(ailing, request.db.read(breaker.show, request.conductor.health.policy.breaker)),
        *_of_cards(request, hosts, ailing),
        *_of_service(
            request.db.read(service_metrics.read), placement=request.conductor.has_placement
        ),
        *use_metrics.families(request),
        *loan_metrics.families(request),
        _of_versions(request.db.read(versions.servers) + request.db.read(versions.agents)),
        *_of_queue(request.db.read(queue_listing.metrics)),
        request.conductor.bind_times.collect(),
        _of_rates(request.context.rates.limited_calls()),
    ]
    return Response(generate_latest(_Scrape(families)), media_type=_MEDIA_TYPE)


def _of_devices(hosts: list[HostView]) -> Iterator[Metric]:
    cards = [card for host in hosts for card in host.cards if card.counted]
    common = dict(Counter(card.model for card in cards).most_common(MAX_MODELS))

    def name(model: str) -> str:
        return model if model in common else "other"

    states, held = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for card in cards:
        key = (card.place.platform, name(card.model))
        states[*key, card.state] += 1
        held[key] += card.held
    yield _gauge("devices", "Devices, by state.", "platform model state", dict(states))
    rows = tally(hosts, name)
    slots: _Rows = {(row.platform, row.model): row.slots for row in rows}
    free: _Rows = {(row.platform, row.model): row.free_slots for row in rows}
    yield _gauge("slots", "Holders that the devices have room for.", "platform model", slots)
    yield _gauge("slots_free", "Slots that may be taken now.", "platform model", free)
    yield _gauge("slots_allocated", "Slots that are held.", "platform model", dict(held))


def _of_health(ailing: list[AilingCard], state: Breaker) -> Iterator[Metric]:
    counts = Counter(card.health for card in ailing)
    rows: _Rows = {(health,): counts[health] for health in CardHealth}
    yield _gauge("ailing_cards", "Cards that have failed or are warned of.", "health", rows)
    by_rule = Counter(pair for card in ailing for pair in card.rules.items())
    commonest: _Rows = dict(by_rule.most_common(MAX_RULES))
    yield _gauge("open_faults", "Cards that have an open fault, by rule.", "rule health", commonest)
    text = "1 while the circuit breaker keeps faults from withdrawing cards."
    yield _gauge("breaker_tripped", text, "", {(): state.tripped})
    text = "Hosts on which faults have withdrawn cards within the breaker's window."
    yield _gauge("breaker_hosts", text, "", {(): state.hosts})
    text = "On how many hosts they may do so."
    yield _gauge("breaker_hosts_limit", text, "", {(): state.most_hosts})


def _of_cards(
    request: ApiRequest, hosts: list[HostView], ailing: list[AilingCard]
) -> Iterator[Metric]:
    devices = [card for host in hosts for card in host.cards]
    chosen = card_metrics.choose(devices, ailing, request.context.max_metric_cards)
    if len(chosen.cards) > len(ailing):  # Every card has series, so keep the readings fresh.
        request.conductor.fleet_cache.watch()
    rows: _Rows = {(health,): count for health, count in chosen.left_out.items()}
    text = "Cards that [metrics] max_cards leaves without series of their own."
    yield _gauge("cards_without_series", text, "health", rows)
    errors = request.db.read(ailing_cards.errors, chosen.device_uuids)
    yield from card_metrics.families(chosen.cards, errors)


def _of_service(now: ServiceMetrics, *, placement: bool) -> Iterator[Metric]:
    yield _gauge("silent_hosts", "Hosts whose agent is silent.", "", {(): now.silent_hosts})
    text = "Requests and claims that failed in the last 15 minutes, on any replica."
    yield _gauge("recent_bind_failures", text, "", {(): now.bind_failures})
    if placement:
        text = "The age of the oldest change that Placement lacks."
        yield _gauge("placement_lag_seconds", text, "", {(): now.placement_lag})
    promised: _Rows = {
        (state,): sum(row.need.count for row in now.reservations if row.state == state)
        for state in OPEN_RESERVATIONS
    }
    yield _gauge("reserved_cards", "Cards that reservations are promised.", "state", promised)
    text = "Reserved cards that cannot be counted on, and have no replacement."
    yield _gauge("reserved_cards_missing", text, "", {(): sum(r.missing for r in now.reservations)})
    text = "Projects whose claims hold all that one of their quotas allows."
    yield _gauge("projects_at_quota", text, "", {(): now.projects_at_quota})
    states = (state for state in LayoutState if state is not LayoutState.UNMANAGED)
    kept: _Rows = {(state,): now.layouts.count(state) for state in states}
    yield _gauge("layouts", "Cards for which a layout has been asked.", "state", kept)
    undelivered: _Rows = {}
    for receiver, left in now.undelivered.items():
        undelivered |= {(receiver, "sending"): left.retrying, (receiver, "failed"): left.failed}
    text = "Notifications that are being retried, or were given up in the last day."
    yield _gauge("notifications_undelivered", text, "receiver state", undelivered)
    # Until the doctor has run, its findings are unknown and not zero.
    if (run := now.doctor_run) and run.at:
        counts: _Rows = {(kind,): run.counts.get(kind, 0) for kind in FindingKind}
        yield _gauge("doctor_findings", "Findings that the doctor's last run left.", "kind", counts)
        peers: _Rows = {(peer,): peer in run.not_checked for peer in ("placement", "nova")}
        yield _gauge("doctor_not_checked", "1 if it could not ask that peer.", "peer", peers)
        text = "When the doctor's last run ended."
        yield _gauge("doctor_timestamp_seconds", text, "", {(): run.at.timestamp()})


def _of_queue(queue: queue_listing.QueueMetrics) -> Iterator[Metric]:
    rows: _Rows = {(cause,): count for cause, count in queue.waiters.items()}
    yield _gauge("waiters", "Claims in the queue, by why they wait.", "cause", rows)
    text = "For how long the oldest claim in the queue has waited."
    yield _gauge("longest_wait_seconds", text, "", {(): queue.longest_wait_s})


def _of_versions(programs: list[versions.ProgramVersion]) -> Metric:
    running = Counter((each.program, each.version or "") for each in programs if each.running)
    rows: _Rows = dict(running.most_common(MAX_VERSIONS))
    return _gauge("programs", "Servers' workers and agents that run.", "program version", rows)


def _of_rates(counts: dict[str, float]) -> Metric:
    text = "Calls that were over their caller's limits, on this replica."
    counter = CounterMetricFamily("accelyard_limited_calls", text, labels=["result"])
    for result, count in counts.items():
        counter.add_metric([result], count)
    return counter


def _gauge(name: str, text: str, labels: str, rows: _Rows) -> Metric:
    gauge = GaugeMetricFamily(f"accelyard_{name}", text, labels=labels.split())
    for values, number in sorted(rows.items()):
        gauge.add_metric(values, number)
    return gauge
