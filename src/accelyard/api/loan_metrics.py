"""The metrics of loans."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from accelyard.api.request import ApiRequest
from accelyard.conductor.loans import listing


def families(request: ApiRequest) -> Iterator[Metric]:
    counts = request.db.read(listing.counts)
    yield _gauge("loans", "Loans that have not ended.", ("cluster", "state"), counts.loans)
    yield _gauge("lent_cards", "Cards that are out on loan.", ("cluster", "state"), counts.cards)
    text = "Hosts that lend to a cluster, and whether they can now."
    yield _gauge("lending_hosts", text, ("cluster", "state"), counts.hosts)


def _gauge(
    name: str, text: str, labels: tuple[str, ...], counts: Counter[tuple[str, str]]
) -> Metric:
    gauge = GaugeMetricFamily(f"accelyard_{name}", text, labels=labels)
    for key, count in sorted(counts.items()):
        gauge.add_metric(key, count)
    return gauge
