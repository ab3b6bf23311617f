"""Choose cards for a profile or a need within quotas, and say when no choice could be."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from accelyard.model.allocation import capacity, need_fit
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.allocation.need_fit import Host, Permitted
from accelyard.model.allocation.needs import CardFacts, Need, facts_of
from accelyard.model.allocation.profiles import Profile, amounts
from accelyard.model.quotas.ledger import Ledger
from accelyard.model.quotas.limits import NeverWithinQuota, OverQuota

Choice = tuple[int, list[DeployableCapacity]]


def permitted_by(ledger: Ledger, project_id: str, user_id: str) -> Permitted:
    if not ledger.quotas.limits(project_id, user_id):
        return need_fit.always
    return lambda cards: ledger.why_not(project_id, user_id, cards) is None


def choose(
    wanted: Profile | Need, fleet: Mapping[int, Host], permitted: Permitted
) -> Choice | None:
    """Choose a host and its cards, passing over those that are not `permitted`."""
    if isinstance(wanted, Need):
        return need_fit.choose(wanted, fleet, permitted)
    if permitted is not need_fit.always:
        within = ((key, _within(wanted, host, permitted)) for key, host in fleet.items())
        fleet = {key: host for key, host in within if host}
    return capacity.choose(wanted.groups, fleet)


def check(
    wanted: Profile | Need, hosts: Sequence[Host], ledger: Ledger, project_id: str, user_id: str
) -> None:
    """Raise OverQuota if every way to meet it on these hosts is over a quota, free or not."""
    if (now := permitted_by(ledger, project_id, user_id)) is need_fit.always:
        return
    idle = {
        key: [replace(card, free=card.offer.total, held=0) for card in host]
        for key, host in enumerate(hosts)
    }
    if choose(wanted, idle, now):
        return
    empty = Ledger(ledger.quotas)
    for error, books, permitted in (
        (OverQuota, ledger, permitted_by(empty, project_id, user_id)),
        (NeverWithinQuota, empty, need_fit.always),
    ):
        if choice := choose(wanted, idle, permitted):
            cards = _counted(wanted, idle[choice[0]], choice[1])
            raise error(books.why_not(project_id, user_id, cards))


def _within(profile: Profile, host: Host, permitted: Permitted) -> Host | None:
    """Return the host with only such cards free that the profile fits within the limits, if any."""
    allowed = [card for card in host if permitted([_units(host, card, 1)])]
    models = sorted({facts_of(card.offer).model for card in allowed})
    # The best choice may be over one model's limit, where a choice without that model is not.
    for left in (
        allowed,
        *([card for card in allowed if facts_of(card.offer).model != model] for model in models),
        *([card for card in allowed if facts_of(card.offer).model == model] for model in models),
    ):
        choice = capacity.choose(profile.groups, {0: left})
        if choice and permitted(_counted(profile, host, choice[1])):
            kept = {card.offer.deployable_id for card in left}
            return [
                card if card.offer.deployable_id in kept else replace(card, free=0) for card in host
            ]
    return None


def _counted(wanted: Profile | Need, host: Host, chosen: Host) -> list[CardFacts]:
    if isinstance(wanted, Need):
        return [facts_of(card.offer) for card in chosen]
    pairs = zip(wanted.groups, chosen, strict=True)
    return [_units(host, card, sum(amounts(group).values())) for group, card in pairs]


def _units(host: Host, card: DeployableCapacity, amount: int) -> CardFacts:
    """Return what some units of a deployable count for. All of a device's make one card."""
    facts = facts_of(card.offer)
    if card.offer.whole or facts.share < 1:
        return facts
    size = sum(other.offer.total for other in host if other.offer.device_id == card.offer.device_id)
    return facts._replace(share=amount / size)
