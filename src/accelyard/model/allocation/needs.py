"""A need: cards that are asked for by what they must be, with no profile.

`Need.meets` is the one rule for whether a card will do. Claims, the queue, quotas and reservations
all ask it.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from msgspec import Struct

from accelyard.model import names
from accelyard.model.errors import Invalid, quoted
from accelyard.model.hardware import HandleKind, memory, plain_names
from accelyard.model.hardware.parts import Part
from accelyard.model.hardware.vendors import vendor_name
from accelyard.model.inventory import labels
from accelyard.model.inventory.records import DeployableStatus

MAX_COUNT = 4096
MAX_MODELS = 16
MAX_MODEL_LENGTH = 80
_BETWEEN_MODELS = re.compile(r"[,;|]| or ", re.IGNORECASE)
_COMPUTE_TYPES = ("GPU", "AICHIP")


class CardFacts(NamedTuple):
    """All that decides whether a card meets a need."""

    # Both as people name them.
    vendor: str
    model: str
    memory_mib: int | None
    # It is a GPU or an NPU.
    computes: bool = True
    # It goes to one holder. A vGPU or a port of a NIC is asked for with a profile.
    is_whole: bool = True
    # How much of a card it counts for in a quota.
    share: float = 1
    # If it is one partition of a card of that model: its name, such as `3g.40gb`.
    partition: str | None = None
    # A process can use only one such partition.
    used_alone: bool = False

    def goes_by(self, typed: str) -> bool:
        """Return whether a claim for that model may be given it.

        A partition must be named, alone or with its card: `3g.40gb` or `h100 3g.40gb`.
        """
        if self.partition is None:
            return self.is_called(typed)
        asked, own = plain_names.words(typed), plain_names.words(self.partition)
        for start in range(len(asked)):
            if asked[start : start + len(own)] == own:
                rest = [word for word in asked[:start] + asked[start + len(own) :] if word != "mig"]
                return not rest or self.is_called(" ".join(rest))
        return False

    def is_called(self, typed: str) -> bool:
        return plain_names.is_called(typed, self.model, self.vendor, self.memory_mib)

    @property
    def sold_mib(self) -> int | None:
        return self.memory_mib and memory.as_sold(self.memory_mib)

    def cut_to(self, part: Part) -> Self:
        """Return the facts of that partition of the card."""
        return self._replace(
            memory_mib=part.memory_mib,
            share=part.share,
            partition=part.model,
            used_alone=part.used_alone,
        )


def facts_of(offer: DeployableStatus) -> CardFacts:
    return card_facts(offer).cut_to(offer.part) if offer.part else card_facts(offer)


def card_facts(offer: DeployableStatus) -> CardFacts:
    """Return the facts of a deployable or, if that is a partition, of its whole card."""
    if offer.is_shared:  # Each slot counts as a card, which is given only to a need that names it.
        vendor, model = vendor_name(offer.vendor), offer.model_name or offer.model
        return CardFacts(vendor, model, None, computes=False, share=1 / max(offer.total, 1))
    return CardFacts(
        vendor=vendor_name(offer.vendor),
        model=offer.model_name or offer.model,
        memory_mib=offer.memory_mib,
        computes=offer.device_type in _COMPUTE_TYPES or offer.resource_class == "PGPU",
        is_whole=offer.total == 1 and offer.handle_kind != HandleKind.MDEV,
    )


class Need(Struct, frozen=True, kw_only=True):
    """Make one from what a person typed with `Need.parse`."""

    count: int = 1
    # Any of these will do, and the first is liked best. With none, any GPU or NPU will.
    models: tuple[str, ...] = ()
    min_memory_mib: int | None = None
    vendor: str | None = None
    host: str | None = None
    # Of the host's labels.
    selector: str | None = None
    # Its cards may be of several models, though still of one vendor.
    mixed_models: bool = False
    # Its cards must reach each other by NVLink or xGMI. One card alone always does.
    linked: bool = False
    # Each card must reach an RDMA NIC without going through the CPU.
    near_nic: bool = False

    @classmethod
    def parse(
        cls,
        *,
        count: int | None = None,
        models: Sequence[str] = (),
        min_memory: str | None = None,
        vendor: str | None = None,
        host: str | None = None,
        selector: str | None = None,
        mixed_models: bool = False,
        linked: bool = False,
        near_nic: bool = False,
    ) -> Self:
        if count is not None and not 1 <= count <= MAX_COUNT:
            raise Invalid(f"The count of cards must be from 1 to {MAX_COUNT}, not {count}.")
        for what, text in (("The vendor", vendor), ("The host", host)):
            if text is not None:
                names.check_text(text.strip(), what)
        if selector is not None:
            labels.selector(selector)
        return cls(
            count=count or 1,
            models=model_names(models),
            min_memory_mib=(
                None if min_memory is None else memory.parse(min_memory, "The least memory")
            ),
            vendor=vendor and vendor_name(vendor),
            host=host and host.strip(),
            selector=selector and " ".join(selector.split()),
            mixed_models=mixed_models,
            linked=linked,
            near_nic=near_nic,
        )

    def meets(self, card: CardFacts) -> bool:
        """Return whether such a card will do. One whose memory is unknown meets no least memory."""
        return (
            card.is_whole
            and (any(map(card.goes_by, self.models)) if self.models else self.takes_unnamed(card))
            and self.vendor in (None, card.vendor)
            and (card.sold_mib or 0) >= (self.min_memory_mib or 0)
        )

    def takes_unnamed(self, card: CardFacts) -> bool:
        """Return whether a need that names no model takes that kind of card.

        It takes a partition only if it asks for one card, and says how much memory will do.
        """
        if card.partition is None:
            return card.computes
        return bool(self.min_memory_mib) and self.count == 1

    @property
    def needs_links(self) -> bool:
        return self.linked and self.count > 1

    def allows_host(self, name: str, host_labels: Mapping[str, str]) -> bool:
        return (self.host is None or self.host.lower() == name.lower()) and (
            self.selector is None or labels.selector(self.selector).matches(host_labels)
        )

    def kind_of(self, card: CardFacts) -> str:
        """Return what all the cards that are given together must have in common."""
        if not self.mixed_models:
            return f"{card.model} {card.partition}" if card.partition else card.model
        # CUDA ignores whole cards once it is given a MIG instance.
        return f"{card.vendor} instances" if card.used_alone else card.vendor

    def preference(self, card: CardFacts) -> tuple[int, int]:
        """Rank a card that meets the need, the best lowest.

        Among equally liked models the smallest wins, which leaves large cards to those who ask.
        """
        liked = (place for place, name in enumerate(self.models) if card.goes_by(name))
        return next(liked, 0), card.sold_mib or memory.MAX_MIB

    @property
    def summary(self) -> str:
        """Its cards in a few words, such as `2 x h100 or a100, 40G or more`."""
        kind = " or ".join(self.models) or ("card" if self.vendor else "any card")
        size = f", {memory.spoken(self.min_memory_mib)} or more" if self.min_memory_mib else ""
        vendor = f"{self.vendor} " if self.vendor else ""
        wiring = ", linked" * self.linked + ", near a NIC" * self.near_nic
        return f"{self.count} x {vendor}{kind}{size}{wiring}"[: names.MAX_NAME]


def model_names(typed: Sequence[str]) -> tuple[str, ...]:
    """Return the names of models, each once. One text may list several, such as `l4,t4`."""
    by_spelling: dict[str, str] = {}
    for text in typed:
        parts = [" ".join(part.split()) for part in _BETWEEN_MODELS.split(text)]
        for name in [*filter(None, parts)] or [text]:
            names.check_text(name, "A model's name", MAX_MODEL_LENGTH)
            if not (spelling := "".join(plain_names.words(name))):
                raise Invalid(f"{quoted(name)} is not a model's name, such as h100.")
            by_spelling.setdefault(spelling, name)
            if len(by_spelling) > MAX_MODELS:
                raise Invalid(f"At most {MAX_MODELS} models may be named.")
    return tuple(by_spelling.values())
