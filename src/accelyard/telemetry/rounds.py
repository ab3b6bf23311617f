"""Sort one round of answers by card, and say why cards are left without readings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain

from msgspec.structs import asdict

from accelyard.model.errors import Invalid, quoted
from accelyard.model.hardware.serials import id_key
from accelyard.model.kubernetes.clusters import MAX_CARDS, MAX_PROBLEMS
from accelyard.model.kubernetes.observations import (
    ExportedHealth,
    Identity,
    Observation,
    PoolCard,
    Signals,
    Subject,
    TelemetryResult,
    within_size,
)
from accelyard.model.names import listed
from accelyard.telemetry import join
from accelyard.telemetry.join import Answers, Locator
from accelyard.telemetry.labels import Nodes, pods_named
from accelyard.telemetry.prometheus import Series
from accelyard.telemetry.table import SIGNALS, Exporter
from accelyard.telemetry.values import (
    MAX_WORKLOADS,
    Calculator,
    CardValues,
    health_at,
    readings_at,
    value_at,
)

# A pool's key, and the name of one of its cards.
PoolPlace = tuple[int, str]


class TelemetryRound:
    """Collects the answers of one poll, one exporter at a time."""

    def __init__(
        self, subjects: Mapping[int, Subject], pools: Mapping[tuple[str, str], int]
    ) -> None:
        self._subjects = dict(subjects)
        self._pools = pools
        self._nodes = Nodes(
            [*(subject.node for subject in subjects.values()), *(n for n, _ in pools)]
        )
        self._cards: dict[int, CardValues] = defaultdict(CardValues)
        self._in_pools: dict[PoolPlace, CardValues] = defaultdict(CardValues)
        self._pods: dict[PoolPlace, set[tuple[str, str]]] = defaultdict(set)
        # The exporters with series of no known card, each with one of those for an example.
        self._strays: list[tuple[Exporter, str, Series]] = []
        # For each vendor, one of the metrics that were asked for; and the vendors with any series.
        self._asked: dict[str, str] = {}
        self._answered: set[str] = set()
        self._problems: list[str] = []

    def add(self, row: Exporter, calculator: Calculator, answers: Answers) -> None:
        located, pooled = self._group(row, answers)
        for key, card_answers in located.items():
            try:
                if not row.pod_label:
                    identity = join.identify(row, self._subjects[key], card_answers, self._nodes)
                    self._subjects[key] = self._subjects[key]._replace(identity=identity)
                self._cards[key].add(row, calculator, card_answers)
            except Invalid as error:
                self._problems.append(str(error))
        for place, card_answers in pooled.items():
            self._in_pools[place].add(row, calculator, card_answers)
            self._pods[place] |= pods_named(chain(*card_answers.values()))
        if answers and not row.pod_label:
            self._asked.setdefault(row.vendor, next(iter(answers))[0])
            if any(answers.values()):
                self._answered.add(row.vendor)
            measured = [self._cards[key] for key in located if key in self._cards]
            measured += (self._in_pools[place] for place in pooled)
            self._problems += _unit_problems(calculator, answers, measured)

    def result(self, problems: list[str]) -> TelemetryResult:
        """Return the readings and problems. `problems` are Prometheus' own, and come first."""
        by_pool: dict[int, dict[str, PoolCard]] = defaultdict(dict)
        for pool, name in sorted(self._in_pools):
            if len(by_pool[pool]) < MAX_CARDS:
                readings = asdict(readings_at(self._in_pools[pool, name].card, 0))
                pods = tuple(sorted(self._pods[pool, name])[:MAX_WORKLOADS])
                by_pool[pool][name] = PoolCard(**readings, pods=pods)
        own_problems = [*self._unmatched_series_problems(), *self._problems]
        return TelemetryResult(
            cards={
                key: _observation(self._subjects[key], values)
                for key, values in self._cards.items()
            },
            pools=dict(by_pool),
            health={
                key: health
                for key, values in self._cards.items()
                if (
                    health := _health(
                        (self._subjects[key].identity or Identity()).hardware_id, values
                    )
                )
            },
            health_in_pools={
                (pool, name): health
                for pool, cards in by_pool.items()
                for name in cards
                if (health := _health(name, self._in_pools[pool, name]))
            },
            problems=tuple(
                [*(problems or self._absent_vendor_problems()), *own_problems][:MAX_PROBLEMS]
            ),
        )

    def _group(
        self, row: Exporter, answers: Answers
    ) -> tuple[dict[int, Answers], dict[PoolPlace, Answers]]:
        """Group an exporter's series by card, and by pool for cards that only exporters know."""
        subjects = {
            key: subject
            for key, subject in self._subjects.items()
            if subject.card.vendor == row.vendor
        }
        locator, parents = Locator(subjects), {subject.card.parent for subject in subjects.values()}
        located: dict[int, Answers] = defaultdict(lambda: defaultdict(list))
        pooled: dict[PoolPlace, Answers] = defaultdict(lambda: defaultdict(list))
        strays = []
        for query, all_series in answers.items():
            for series in all_series:
                node = self._nodes.origin(row, series).node
                pool = self._pools.get((node, row.vendor))
                if (key := locator.find(row, series, node)) is not None:
                    located[key][query].append(series)
                elif row.pod_label:
                    continue
                elif pool is not None and (name := _name_in_pool(row, series)):
                    pooled[pool, name][query].append(series)
                elif series.label(row.id_label) not in parents:
                    strays.append((query[0], series))
        if strays:  # Each round picks the same example, so that it is logged only once.
            example = min(strays, key=lambda stray: (stray[0], _described(row, stray[1])))
            self._strays.append((row, *example))
        return located, pooled

    def _absent_vendor_problems(self) -> Iterator[str]:
        """Yield a problem for each vendor whose cards have no series at all.

        An exporter's next release, or a collector on the way, may rename all its metrics.
        """
        for vendor in sorted(self._asked.keys() - self._answered):
            yield (
                f"Prometheus has no series for {vendor} cards, such as {self._asked[vendor]}. "
                "Check the scrape and prometheus_labels, or give other names in metrics_file."
            )

    def _unmatched_series_problems(self) -> Iterator[str]:
        """Yield a problem where cards lack readings while some series match no card.

        Series of other clusters, or of nodes that are left out, do no harm if every card has its
        own.
        """
        with_series = {pool for pool, _ in self._in_pools}
        lacking = [place for place, pool in self._pools.items() if pool not in with_series]
        lacking += (
            (subject.node, subject.card.vendor)
            for key, subject in self._subjects.items()
            if subject.listed and not subject.card.parent and key not in self._cards
        )
        for row, metric, series in self._strays:
            if nodes := sorted({node for node, vendor in lacking if vendor == row.vendor}):
                yield (
                    f"Cards on {listed(nodes, most=3)} have no readings, and some series "
                    f"match no node or card, such as {metric} with {_described(row, series)}. "
                    "Have the scrape add the label node, or set node_labels in metrics_file."
                )


def _name_in_pool(row: Exporter, series: Series) -> str:
    """Name a card by its id, or by its number where ids such as `N/A` would make several one."""
    hardware_id, index = series.label(row.id_label), series.label(row.index_label)
    return f"{row.index_label}={index}" if index and not id_key(hardware_id) else hardware_id


def _described(row: Exporter, series: Series) -> str:
    names = (row.id_label, *row.node_labels, *filter(None, [row.index_label]))
    shown = (f"{name}={quoted(value)}" for name in names if (value := series.label(name)))
    return ", ".join(shown) or f"no label {row.id_label}"


def _unit_problems(
    calculator: Calculator, answers: Answers, measured: list[CardValues]
) -> Iterator[str]:
    """Yield a problem for each metric whose values are too high for every card.

    One corrupt sample is not worth reporting.
    """
    for reading, metric in calculator.out_of_range(answers).items():
        if measured and all(value_at(values.card, reading, 0) is None for values in measured):
            yield (
                f"No value of {metric} is a possible {reading}. "
                "If it has another unit, give that in metrics_file."
            )


def _health(hardware_id: str | None, card_values: CardValues) -> ExportedHealth | None:
    """Return what the series show of a card's health, if its exporter can show any."""
    xid, symptoms = value_at(card_values.card, "last_xid", 0), health_at(card_values.card, 0)
    if xid is None and not symptoms:
        return None
    last_xid = None if xid is None else int(xid)
    return ExportedHealth(hardware_id=hardware_id, last_xid=last_xid, symptoms=symptoms)


def _observation(subject: Subject, card_values: CardValues) -> Observation:
    healthy, xid = (value_at(card_values.card, name, 0) for name in SIGNALS)
    signals = Signals(
        healthy=None if healthy is None else healthy == 1,
        last_xid=int(xid) if xid else None,
        workloads=tuple(
            (workload, readings_at(values, 0)) for workload, values in card_values.workloads.items()
        ),
    )
    readings = within_size(readings_at(card_values.card, 0), subject.card.memory_mib)
    return Observation(identity=subject.identity or Identity(), readings=readings, signals=signals)
