"""/metrics. No label names a host, a device or a project, so their number stays small."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from starlette.responses import Response

from accelyard.api.call import Call
from accelyard.conductor import catalogue, vitals
from accelyard.conductor.catalogue import Brief
from accelyard.conductor.vitals import Vitals
from accelyard.model.findings import Kind

MAX_MODELS = 50
_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_Rows = dict[tuple[str, ...], float]


class _Scrape:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def show(call: Call) -> Response:
    call.query()
    found = [
        *_of_devices(call.db.read(catalogue.briefs, call.caller)),
        *_of_service(call.db.read(vitals.read), placement=call.conductor.has_placement),
        *call.conductor.bind_seconds.collect(),
    ]
    return Response(generate_latest(_Scrape(found)), media_type=_MEDIA_TYPE)


def _of_devices(devices: list[Brief]) -> Iterator[Metric]:
    common = dict(Counter(one.model for one in devices).most_common(MAX_MODELS))
    devices = [one if one.model in common else one._replace(model="other") for one in devices]
    states = Counter((one.platform, one.model, one.state) for one in devices)
    yield _gauge("devices", "Devices, by state.", "platform model state", dict(states.items()))
    held = Counter[tuple[str, ...]]()
    for one in devices:
        held[one.platform, one.model] += one.held
    tallies = {(one.platform, one.model): one for one in catalogue.tally(devices)}
    for name, text, rows in (
        (
            "slots",
            "Holders that the devices have room for.",
            {k: t.slots for k, t in tallies.items()},
        ),
        (
            "slots_free",
            "Slots that may be taken now.",
            {k: t.free_slots for k, t in tallies.items()},
        ),
        ("slots_allocated", "Slots that are held.", held),
    ):
        yield _gauge(name, text, "platform model", dict(rows.items()))


def _of_service(now: Vitals, *, placement: bool) -> Iterator[Metric]:
    yield _gauge("silent_hosts", "Hosts whose agent is silent.", "", {(): now.silent_hosts})
    text = "Requests and claims that failed in the last 15 minutes, on any replica."
    yield _gauge("recent_bind_failures", text, "", {(): now.bind_failures})
    if placement:
        text = "The age of the oldest change that Placement lacks."
        yield _gauge("placement_lag_seconds", text, "", {(): now.placement_lag})
    if (checkup := now.checkup) and checkup.at:  # Until then they are unknown, not zero.
        counts: _Rows = {(kind,): checkup.counts.get(kind, 0) for kind in get_args(Kind)}
        yield _gauge("doctor_findings", "What the last check-up left.", "kind", counts)
        peers: _Rows = {(peer,): peer in checkup.not_checked for peer in ("placement", "nova")}
        yield _gauge("doctor_not_checked", "1 if it could not ask that peer.", "peer", peers)
        text = "When the last check-up ended."
        yield _gauge("doctor_timestamp_seconds", text, "", {(): checkup.at.timestamp()})


def _gauge(name: str, text: str, labels: str, rows: _Rows) -> Metric:
    gauge = GaugeMetricFamily(f"accelyard_{name}", text, labels=labels.split())
    for values, number in sorted(rows.items()):
        gauge.add_metric(values, number)
    return gauge
