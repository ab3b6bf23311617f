"""One cluster's telemetry: all cards now, or one card over a period."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from accelyard.config.clusters import PrometheusSettings
from accelyard.model.clusters import MAX_CARDS, MAX_PROBLEMS
from accelyard.model.errors import Invalid, quoted
from accelyard.model.observations import (
    Identity,
    Observation,
    Period,
    Signals,
    Subject,
    Survey,
    Timeline,
    Workload,
    identified,
)
from accelyard.model.readings import Readings
from accelyard.telemetry import join, table
from accelyard.telemetry.join import Answers, Calculator, Locator, Values
from accelyard.telemetry.prometheus import Prometheus
from accelyard.telemetry.table import Exporter

MAX_WORKLOADS = 256


class _Gathered:
    """What the exporters have said of one card so far."""

    def __init__(self) -> None:
        self.card: Values = {}
        self.workloads: dict[Workload, Values] = {}

    def add(self, exporter: Exporter, calculator: Calculator, answers: Answers) -> None:
        if not exporter.pod_label:
            calculator.add(self.card, answers)
            return
        for workload, theirs in join.by_workload(exporter, answers).items():
            if len(self.workloads) < MAX_WORKLOADS or workload in self.workloads:
                calculator.add(self.workloads.setdefault(workload, {}), theirs)

    def observation(self, identity: Identity) -> Observation:
        healthy, xid = (self.card.get(name, {}).get(0) for name in table.SIGNALS)
        signals = Signals(
            healthy=None if healthy is None else healthy == 1,
            last_xid=int(xid) if xid and 0 < xid < 2**31 else None,
            workloads=tuple((one, _at(values, 0)) for one, values in self.workloads.items()),
        )
        return Observation(identity, _at(self.card, 0), signals)


class Telemetry:
    def __init__(self, settings: PrometheusSettings, metrics_file: Path | None) -> None:
        self._settings = settings
        # Those about cards come first: they tell the serials by which the others are joined.
        rows = sorted(table.load(metrics_file), key=lambda row: bool(row.pod_label))
        self._rows = [(row, Calculator(row)) for row in rows]

    def survey(
        self, subjects: Mapping[int, Subject], pools: Mapping[tuple[str, str], int]
    ) -> Survey:
        """One query for each metric of the vendors present. `pools` is by node and vendor."""
        subjects = dict(subjects)
        vendors = {one.card.vendor for one in subjects.values()}
        pool_vendors = {vendor for _, vendor in pools}
        cards: dict[int, _Gathered] = defaultdict(_Gathered)
        in_pools: dict[tuple[int, str], _Gathered] = defaultdict(_Gathered)
        problems = []
        with closing(Prometheus(self._settings)) as prometheus:
            for row, calculator in self._rows:
                if row.vendor not in vendors and (row.pod_label or row.vendor not in pool_vendors):
                    continue
                theirs = {k: one for k, one in subjects.items() if one.card.vendor == row.vendor}
                located, pooled = _ask(prometheus, row, calculator, Locator(theirs), pools)
                for key, answers in located.items():
                    try:
                        if not row.pod_label:
                            identity = join.identify(row, subjects[key], answers)
                            subjects[key] = subjects[key]._replace(identity=identity)
                        cards[key].add(row, calculator, answers)
                    except Invalid as error:
                        problems.append(str(error))
                for place, answers in pooled.items():
                    in_pools[place].add(row, calculator, answers)
            problems += (f"Prometheus warns: {quoted(one)}." for one in sorted(prometheus.warnings))
        by_pool: dict[int, dict[str, Readings]] = defaultdict(dict)
        for pool, hardware_id in sorted(in_pools):
            if len(by_pool[pool]) < MAX_CARDS:
                by_pool[pool][hardware_id] = _at(in_pools[pool, hardware_id].card, 0)
        return Survey(
            {k: one.observation(subjects[k].identity or Identity()) for k, one in cards.items()},
            dict(by_pool),
            tuple(problems[:MAX_PROBLEMS]),
        )

    def timeline(self, subject: Subject, period: Period, *, workloads: bool) -> Timeline:
        found = _Gathered()
        with closing(Prometheus(self._settings)) as prometheus:
            for row, calculator in self._rows:
                if row.vendor == subject.card.vendor and (workloads or not row.pod_label):
                    answers = {
                        (metric, match): [
                            series
                            for which in _matchers(row, subject)
                            for series in prometheus.query(metric, [*match, *which.items()], period)
                        ]
                        for metric, match in calculator.queries
                        if not _is_only_a_signal(row, metric)
                    }
                    found.add(row, calculator, answers)
        return Timeline(
            _points(found.card), {one: _points(values) for one, values in found.workloads.items()}
        )


def _ask(
    prometheus: Prometheus,
    row: Exporter,
    calculator: Calculator,
    locator: Locator,
    pools: Mapping[tuple[str, str], int],
) -> tuple[dict[int, Answers], dict[tuple[int, str], Answers]]:
    """A row's series, by card, and by pool and id for the cards that only exporters know."""
    located: dict[int, Answers] = defaultdict(lambda: defaultdict(list))
    pooled: dict[tuple[int, str], Answers] = defaultdict(lambda: defaultdict(list))
    for query in calculator.queries:
        for series in prometheus.query(*query, None):
            if (key := locator.find(row, series)) is not None:
                located[key][query].append(series)
            elif not row.pod_label and (hardware_id := series.label(row.id_label)):
                pool = pools.get((series.label(*row.node_labels), row.vendor))
                if pool is not None:
                    pooled[pool, hardware_id][query].append(series)
    return located, pooled


def _matchers(row: Exporter, subject: Subject) -> list[dict[str, str]]:
    """Each way to single out one card's series of a row."""
    if not row.pod_label and subject.identity and subject.identity.labels:
        return [subject.identity.labels]
    card = identified(subject.card, subject.identity)
    found = [{row.id_label: card.hardware_id}] if card.hardware_id else []
    if row.pod_label and row.index_label and card.index is not None:
        found += (
            {name: subject.node, row.index_label: str(card.index)} for name in row.node_labels
        )
    return found


def _is_only_a_signal(row: Exporter, metric: str) -> bool:
    uses = (name for name, one in row.formulas() if metric in (one.metric, *one.plus))
    return all(name in table.SIGNALS for name in uses)


def _at(values: Values, moment: float) -> Readings:
    return Readings.of(
        **{name: values[name].get(moment) for name in table.READINGS if name in values}
    )


def _points(values: Values) -> list[tuple[datetime, Readings]]:
    moments = sorted({at for name in table.READINGS for at in values.get(name, ())})
    return [(datetime.fromtimestamp(at, UTC), _at(values, at)) for at in moments]
