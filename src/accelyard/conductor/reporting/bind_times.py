"""How long binds and claims have taken, in all of a server's workers together."""

from bisect import bisect_left
from itertools import accumulate, product

from prometheus_client import Histogram
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from accelyard.workers.memory import Rows, SharedMemory

_BOUNDS = Histogram.DEFAULT_BUCKETS
# Each series has a count for each bucket, and then its sum.
_WIDTH = len(_BOUNDS) + 1
_STARTS = {
    labels: number * _WIDTH
    for number, labels in enumerate(product(("arq", "claim"), ("ok", "failed", "refused")))
}


class BindTimes:
    """The library's own histogram can be shared only through files and an environment variable."""

    def __init__(self, memory: SharedMemory) -> None:
        self._rows = Rows(memory, len(_STARTS) * _WIDTH)

    def observe(self, kind: str, result: str, seconds: float) -> None:
        start = _STARTS[kind, result]
        self._rows.add({start + bisect_left(_BOUNDS, seconds): 1, start + _WIDTH - 1: seconds})

    def collect(self) -> Metric:
        text = "The time to answer a bind or a claim, on this replica."
        family = HistogramMetricFamily("accelyard_bind_seconds", text, labels=("kind", "result"))
        totals = self._rows.totals()
        for labels, start in _STARTS.items():
            *counts, seconds = totals[start : start + _WIDTH]
            if any(counts):
                buckets = zip(map(floatToGoString, _BOUNDS), accumulate(counts), strict=True)
                family.add_metric(labels, list(buckets), seconds)
        return family
