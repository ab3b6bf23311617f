"""Judge a record. This imports nothing of Accelyard."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from failover.record import Holder, Record

BACK_WITHIN_S = 15


def violations(record: Record) -> dict[str, list[str]]:
    """Return what each check that failed has found."""
    found = {
        "nothing_lost": list(_lost(record)),
        "one_holder": list(_shared(record)),
        "nothing_leaked": list(_leaked(record)),
        "no_host_withdrawn": record.withdrawn_hosts,
        "events": list(_wrong_events(record)),
        "no_restore": ["the database was taken for a restored one"] * record.restores,
        "service_back": list(_late(service_back_s(record))),
        "jobs_back": list(_late(jobs_back_s(record))),
    }
    return {check: findings for check, findings in found.items() if findings}


def service_back_s(record: Record) -> float:
    """Return how long after the database every replica had bound again, and no call failed."""
    first_binds = dict.fromkeys((call.replica for call in record.calls), math.inf)
    for call in record.calls:
        if (call.action, call.status) == ("bind", 202) and call.start > record.fault_at:
            first_binds[call.replica] = min(first_binds[call.replica], call.end)
    failures = [call.end for call in record.calls if call.unknown]
    return max([*first_binds.values(), *failures], default=math.inf) - record.database_back_at


def jobs_back_s(record: Record) -> float:
    """Return how long after the database Nova first heard of a bind made since the fault."""
    heard = (
        record.events.get(holder.uuid, math.inf)
        for holder in record.holders
        if holder.taking.start > record.fault_at
    )
    return min(heard, default=math.inf) - record.database_back_at


def _late(seconds: float) -> Iterator[str]:
    if seconds > BACK_WITHIN_S:
        yield f"{seconds:.1f} s after the database"


def _was_given(holder: Holder) -> bool:
    return holder.taking.status == 202 or any(holder.reads)


def _lost(record: Record) -> Iterator[str]:
    there = set(record.still_there)
    for holder in record.holders:
        if holder.vanished:
            yield f"{holder.uuid} was created, and then was not there"
        elif holder.uuid in there:
            yield f"{holder.uuid} was deleted, and is back"
        elif _was_given(holder):
            # After a call with no clear answer, the card may come later than the first read.
            first = next((n for n, read in enumerate(holder.reads) if read), 0)
            reads = holder.reads[0 if holder.taking.status == 202 else first :]
            if None in reads or len(set(reads)) > 1:
                yield f"{holder.uuid} was given a card, and reads showed {holder.reads}"


def _shared(record: Record) -> Iterator[str]:
    spans = defaultdict(list)
    for holder in record.holders:
        if holder.held_from is not None:
            handle = next(filter(None, holder.reads))
            spans[handle].append((holder.held_from, holder.held_until or math.inf, holder.uuid))
    for handle, held in spans.items():
        for (_, until, first), (since, _, second) in pairwise(sorted(held)):
            if since < until:
                yield f"{first} and {second} both had {handle}"


def _leaked(record: Record) -> Iterator[str]:
    if record.bindable != record.handles:
        yield f"{record.bindable} of {record.handles} handles could be bound at the end"


def _wrong_events(record: Record) -> Iterator[str]:
    for holder in record.holders:
        if holder.is_claim:
            continue
        if _was_given(holder) and holder.uuid not in record.events:
            yield f"Nova did not hear that {holder.uuid} was bound"
        elif 400 <= holder.taking.status < 500 and holder.uuid in record.events:
            yield f"Nova heard that {holder.uuid} was bound, which was refused"
