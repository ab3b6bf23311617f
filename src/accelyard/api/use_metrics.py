"""The metrics of idle claims and unclaimed use. Only an admin's scrape names people."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace
from prometheus_client.core import GaugeMetricFamily, Metric

from accelyard.api.request import ApiRequest
from accelyard.conductor.use import idle, unclaimed

MAX_USERS = 100


def families(request: ApiRequest) -> Iterator[Metric]:
    as_admin = replace(request.caller, roles=frozenset({"admin"}))
    claims = [claim for _, claim in request.db.read(idle.page, as_admin)]
    uses = [use for _, use in request.db.read(unclaimed.page, as_admin)]
    yield GaugeMetricFamily("accelyard_idle_claims", "Claims whose cards are idle.", len(claims))
    text = "Uses of a card by somebody who does not hold it."
    yield GaugeMetricFamily("accelyard_unclaimed_uses", text, len(uses))
    if request.caller.is_admin:
        idle_cards = Counter(claim.user_id for claim in claims for _ in claim.cards)
        yield _by_user("idle_cards", "The cards of a user's idle claims.", idle_cards)
        text = "The cards that a user uses and does not hold."
        yield _by_user("unclaimed_cards", text, Counter(use.user for use in uses))


def _by_user(name: str, text: str, counts: Counter[str]) -> Metric:
    gauge = GaugeMetricFamily(f"accelyard_user_{name}", text, labels=["user"])
    for user, count in sorted(counts.most_common(MAX_USERS)):
        gauge.add_metric([user], count)
    return gauge
