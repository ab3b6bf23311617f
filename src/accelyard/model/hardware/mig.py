"""Plan where MIG instances go on a card.

A card has a row of slots, and each profile takes a run of them at one of a few starts. Left to
choose, NVIDIA's driver can paint itself into a corner, so every start is worked out here first.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from msgspec import Struct

from accelyard.model.errors import Invalid, quoted

# Today's cards have 4 or 8 slots, and up to 14 profiles. The limits keep every search short.
MAX_SLOTS = 8
MAX_PROFILES = 32
PROFILE_NAME = re.compile(r"([1-9][0-9]?)g\.([1-9][0-9]{0,3})gb([+-][a-z.]{1,12}){0,3}")


class DoesNotFit(Invalid):
    """No placement of the wanted instances exists."""

    code = "does_not_fit"


class MigProfile(Struct, frozen=True, kw_only=True):
    """A kind of GPU instance that a card can have, such as `3g.40gb`."""

    name: str
    # The number by which the card's tool knows it.
    id: int
    # How many slots it takes, and at which it may begin.
    size: int
    starts: tuple[int, ...]
    # How many the card can have at once.
    most: int
    # What a program can use, which is a little less than the name says.
    memory_mib: int

    def __post_init__(self) -> None:
        _check_name(self.name)
        if not self.starts or len(set(self.starts)) < len(self.starts):
            raise Invalid(f"The MIG profile {self.name} needs starts, and each only once.")
        for start in self.starts:
            _check_slots(self.name, start, self.size)
        if not all(0 <= number < 2**31 for number in (self.id, self.most, self.memory_mib)):
            raise Invalid(f"A number of the MIG profile {self.name} is out of range.")

    @property
    def slices(self) -> int:
        """Its compute slices: the 3 of `3g.40gb`."""
        return int(self.name.partition("g")[0])

    def at(self, start: int) -> "MigInstance":
        return MigInstance(profile=self.name, start=start, size=self.size)


class MigInstance(Struct, frozen=True):
    """A GPU instance. The driver reuses its ids and its UUID, so these three identify it."""

    profile: str
    start: int
    size: int

    def __post_init__(self) -> None:
        _check_name(self.profile)
        _check_slots(self.profile, self.start, self.size)

    def __str__(self) -> str:
        return f"{self.profile} at slot {self.start}"

    @property
    def slots(self) -> range:
        return range(self.start, self.start + self.size)


class MigCard(Struct, frozen=True, kw_only=True):
    """What a card that supports MIG has, and can have."""

    enabled: bool
    profiles: tuple[MigProfile, ...] = ()
    instances: tuple[MigInstance, ...] = ()
    # False if the profiles are those known for its model. A card lists its own only in MIG mode.
    profiles_confirmed: bool = True

    def __post_init__(self) -> None:
        if len(self.profiles) > MAX_PROFILES or len(self.instances) > MAX_SLOTS:
            raise Invalid(f"A card may have {MAX_PROFILES} MIG profiles and {MAX_SLOTS} instances.")


def slot_count(profiles: Iterable[MigProfile]) -> int:
    return max((max(profile.starts) + profile.size for profile in profiles), default=0)


def named_memory_mib(name: str) -> int | None:
    """Return the memory that a profile's name gives, or None if it is not a profile's name."""
    return int(match[2]) * 1024 if (match := PROFILE_NAME.fullmatch(name)) else None


def find_profile(profiles: Sequence[MigProfile], name: str) -> MigProfile:
    """Return the card's profile of that name, in any letter case. Raise DoesNotFit if none."""
    wanted = name.strip().lower().removeprefix("mig ")
    for profile in profiles:
        if profile.name == wanted:
            return profile
    known = ", ".join(profile.name for profile in profiles) or "none"
    raise DoesNotFit(f"The card has no MIG profile {quoted(name)}. It has: {known}.")


def place(
    profiles: Sequence[MigProfile], names: Iterable[str], keep: Sequence[MigInstance] = ()
) -> tuple[MigInstance, ...]:
    """Return a new instance for each name, placed around those in `keep` to leave the most room.

    Raise DoesNotFit, with the reason, if there is no way.
    """
    wanted = _largest_first(find_profile(profiles, name) for name in names)
    if (best := _best(profiles, wanted, keep)) is None:
        raise DoesNotFit(_why_not(profiles, wanted, keep))
    return best


def place_one(
    profiles: Sequence[MigProfile], name: str, present: Sequence[MigInstance]
) -> MigInstance | None:
    """Return where one more instance leaves the most room, or None if it fits nowhere."""
    best = _best(profiles, [find_profile(profiles, name)], present)
    return best[0] if best else None


def rearrange(
    profiles: Sequence[MigProfile],
    names: Iterable[str],
    present: Sequence[MigInstance],
    must_keep: Sequence[MigInstance] = (),
) -> tuple[MigInstance, ...]:
    """Return a whole layout with exactly these profiles, that keeps the most present instances.

    Raise DoesNotFit if there is none, or none that keeps all of `must_keep`.
    """
    wanted = Counter(find_profile(profiles, name).name for name in names)
    for instance in must_keep:
        if wanted[instance.profile] < sum(other.profile == instance.profile for other in must_keep):
            raise DoesNotFit(f"The {instance} must stay, and the layout leaves it out.")
    rest = wanted - Counter(instance.profile for instance in must_keep)
    added = place(profiles, rest.elements(), must_keep)
    optional = [instance for instance in present if instance not in must_keep]
    for count in range(len(optional), 0, -1):
        for chosen in combinations(optional, count):
            kept = Counter(instance.profile for instance in chosen)
            missing = _largest_first(find_profile(profiles, n) for n in (rest - kept).elements())
            stay = (*must_keep, *chosen)
            if kept <= rest and (new := _best(profiles, missing, stay)) is not None:
                return _in_order((*stay, *new))
    return _in_order((*must_keep, *added))


def room(profiles: Sequence[MigProfile], present: Sequence[MigInstance]) -> tuple[int, ...]:
    """Count how many more of each profile would fit, the largest profile first.

    Of two layouts, the one with the greater result has more room.
    """
    return tuple(how_many_fit(profile, present) for profile in _largest_first(profiles))


def how_many_fit(profile: MigProfile, present: Sequence[MigInstance]) -> int:
    taken, count = _taken(present), 0
    for start in sorted(profile.starts):
        if taken.isdisjoint(slots := range(start, start + profile.size)):
            taken.update(slots)
            count += 1
    return max(min(count, profile.most - _count(profile, present)), 0)


def _best(
    profiles: Sequence[MigProfile], wanted: Sequence[MigProfile], keep: Sequence[MigInstance]
) -> tuple[MigInstance, ...] | None:
    layouts = _layouts(wanted, tuple(keep), ())
    best = max(layouts, key=lambda new: room(profiles, (*keep, *new)), default=None)
    return None if best is None else _in_order(best)


def _layouts(
    wanted: Sequence[MigProfile], keep: tuple[MigInstance, ...], new: tuple[MigInstance, ...]
) -> Iterator[tuple[MigInstance, ...]]:
    """Yield every way to add the wanted profiles, among which those alike stand together."""
    if not wanted:
        yield new
        return
    profile, taken = wanted[0], _taken((*keep, *new))
    if _count(profile, (*keep, *new)) >= profile.most:
        return
    # Two of a kind that change places make the same layout.
    after = new[-1].start if new and new[-1].profile == profile.name else -1
    for start in sorted(profile.starts):
        if start > after and taken.isdisjoint(range(start, start + profile.size)):
            yield from _layouts(wanted[1:], keep, (*new, profile.at(start)))


def _why_not(
    profiles: Sequence[MigProfile], wanted: Sequence[MigProfile], keep: Sequence[MigInstance]
) -> str:
    for profile, count in Counter(wanted).items():
        if (total := count + _count(profile, keep)) > profile.most:
            return f"The card can have at most {profile.most} of {profile.name}, not {total}."
    needed, free = sum(profile.size for profile in wanted), slot_count(profiles) - len(_taken(keep))
    around = f" beside the {' and the '.join(map(str, keep))}, which must stay" if keep else ""
    if needed > free:
        return f"The instances need {needed} slots, and the card has {free}{around}."
    starts = "; ".join(
        f"{profile.name} takes {profile.size} from slot {' or '.join(map(str, profile.starts))}"
        for profile in dict.fromkeys(wanted)
    )
    return f"The instances would overlap wherever they were put{around}: {starts}."


def _largest_first(profiles: Iterable[MigProfile]) -> list[MigProfile]:
    return sorted(profiles, key=lambda profile: (-profile.size, -profile.slices, profile.name))


def _in_order(instances: Iterable[MigInstance]) -> tuple[MigInstance, ...]:
    return tuple(sorted(instances, key=lambda instance: instance.start))


def _taken(instances: Iterable[MigInstance]) -> set[int]:
    return {slot for instance in instances for slot in instance.slots}


def _count(profile: MigProfile, instances: Iterable[MigInstance]) -> int:
    return sum(instance.profile == profile.name for instance in instances)


def _check_name(name: str) -> None:
    if not PROFILE_NAME.fullmatch(name):
        raise Invalid(f"{quoted(name)} is not the name of a MIG profile, such as 3g.40gb.")


def _check_slots(name: str, start: int, size: int) -> None:
    if start < 0 or size < 1 or start + size > MAX_SLOTS:
        raise Invalid(f"An instance of {name} must lie within {MAX_SLOTS} slots.")
