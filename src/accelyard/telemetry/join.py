"""Find the card that a series is of, and turn a card's series into readings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from statistics import fmean

from accelyard.model.errors import Invalid, quoted
from accelyard.model.observations import Identity, Subject, Workload, identified
from accelyard.model.pci import PciAddress
from accelyard.model.twins import id_key
from accelyard.telemetry.prometheus import Series
from accelyard.telemetry.table import READINGS, Exporter, Formula

# A metric, and the labels that its series must have.
Query = tuple[str, tuple[tuple[str, str], ...]]
Answers = dict[Query, list[Series]]
# Reading -> time -> value.
Values = dict[str, dict[float, float]]

# How the parts of a card make the whole. Of any other reading the highest counts.
_OF_PARTS: dict[str, Callable[[list[float]], float]] = {
    "utilization_percent": fmean,
    "memory_used_mib": sum,
    "memory_total_mib": sum,
    "healthy": min,
}


class Locator:
    """By whole ids and numbers only: `DCU-1` is no part of `DCU-10`."""

    def __init__(self, subjects: Mapping[int, Subject]) -> None:
        self._subjects = subjects
        self._by_id: dict[str, list[int]] = defaultdict(list)
        self._by_learnt_id: dict[str, list[int]] = defaultdict(list)
        self._by_index: dict[tuple[str, str], list[int]] = defaultdict(list)
        for key, (node, card, identity, _) in subjects.items():
            if card.hardware_id:
                self._by_id[card.hardware_id].append(key)
            elif identity and identity.hardware_id:
                self._by_learnt_id[identity.hardware_id].append(key)
            if (index := identified(card, identity).index) is not None:
                self._by_index[node, str(index)].append(key)

    def find(self, exporter: Exporter, series: Series) -> int | None:
        hardware_id = series.label(exporter.id_label)
        node = series.label(*exporter.node_labels)
        if keys := self._by_id.get(hardware_id):
            return self._one_of(keys, node)
        # The place comes before an id that we learnt, because the card there may be a new one.
        key = self._one_of(self._by_index.get((node, series.label(exporter.index_label)), []), node)
        # A container's series may carry the id of its part, which is not the card's.
        names_a_card = hardware_id and not exporter.pod_label
        if key is not None and not (names_a_card and self._subjects[key].card.hardware_id):
            return key
        return self._one_of(self._by_learnt_id.get(hardware_id, []), node)

    def _one_of(self, keys: list[int], node: str) -> int | None:
        """An id that only one card has needs no node: some exporters give their pod's name."""
        if len(keys) > 1:
            keys = [key for key in keys if self._subjects[key].node == node]
        if len(keys) > 1:
            keys = [key for key in keys if self._subjects[key].listed]
        return keys[0] if len(keys) == 1 else None


def queries_of(formula: Formula) -> list[Query]:
    match = tuple(sorted(formula.match.items()))
    return [(metric, match) for metric in (formula.metric, *formula.plus)]


def identify(exporter: Exporter, subject: Subject, answers: Answers) -> Identity:
    """Raises Invalid if the series are of more than one card."""
    every = [series for found in answers.values() for series in found]
    ids = sorted({series.label(exporter.id_label) for series in every} - {""})
    if len(ids) > 1:
        raise Invalid(
            f"Prometheus gives {subject.card.local_id} on {subject.node} more than one id: "
            f"{', '.join(map(quoted, ids[:3]))}."
        )
    first = next((series for series in every if series.label(exporter.id_label)), every[0])
    old = subject.identity or Identity()
    index, address = first.label(exporter.index_label), old.pci_address
    with suppress(Invalid):
        address = str(PciAddress.parse(first.label(exporter.address_label)))
    # An id such as `N/A` would bring up the series of other cards too.
    by_place = index and not (ids and id_key(ids[0]))
    place = (*exporter.node_labels, exporter.index_label) if by_place else ()
    labels = {k: v for k, v in first.labels.items() if k.removeprefix("exported_") in place}
    return Identity(
        hardware_id=ids[0] if ids else old.hardware_id,
        index=int(index) if index.isascii() and index.isdigit() and len(index) < 6 else old.index,
        model=first.label(exporter.model_label) or old.model,
        pci_address=address,
        labels={k: v for k, v in labels.items() if v.isprintable()},
    )


def by_workload(exporter: Exporter, answers: Answers) -> dict[Workload, Answers]:
    labels = (exporter.namespace_label, exporter.pod_label, exporter.container_label)
    found: dict[Workload, Answers] = defaultdict(lambda: defaultdict(list))
    for query, every in answers.items():
        for series in every:
            workload = Workload(*map(series.label, labels))
            if workload.pod:
                found[workload][query].append(series)
    return found


class Calculator:
    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter
        self._formulas = [
            (reading, queries_of(formula), formula.scale(reading))
            for reading, formula in exporter.formulas()
        ]

    @property
    def queries(self) -> list[Query]:
        return list(dict.fromkeys(one for _, queries, _ in self._formulas for one in queries))

    def add(self, values: Values, answers: Answers) -> None:
        """What `values` has already stays, unless it is a reading of zero.

        Exporters give zero for what a card cannot measure, as DCGM does for a MIG instance.
        """
        for reading, queries, scale in self._formulas:
            if all(query in answers for query in queries):
                first, *others = (self._merge(reading, answers[query]) for query in queries)
                found = values.setdefault(reading, {})
                for at, value in first.items():
                    wanted = at not in found or (found[at] == 0 and reading in READINGS)
                    if wanted and all(at in other for other in others):
                        value += sum(other[at] for other in others)
                        found[at] = round(value * scale, 3)

    def _merge(self, reading: str, every: Iterable[Series]) -> dict[float, float]:
        """A shared card has one equal series for each pod, and each scrape job. They never add."""
        worst = min if reading == "healthy" else max
        parts: dict[float, dict[str, float]] = defaultdict(dict)
        for series in every:
            part = series.label(self._exporter.part_label)
            for at, value in series.points().items():
                if value >= 0 or reading == "temperature_c":  # Else it stands for a failed read.
                    parts[at][part] = worst(value, parts[at].get(part, value))
        combine = _OF_PARTS.get(reading, max)
        return {
            at: found[""] if "" in found else combine(list(found.values()))
            for at, found in parts.items()
        }
