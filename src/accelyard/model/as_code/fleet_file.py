"""Our own file: profiles, quotas, and hosts with their labels and their cards' layouts."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from accelyard.model.allocation.profiles import RawGroup, tidy_item
from accelyard.model.as_code.document import Mistakes, Node
from accelyard.model.errors import Invalid
from accelyard.model.hardware import MAX_HANDLES, device_address
from accelyard.model.hardware.mig import MAX_SLOTS
from accelyard.model.inventory import labels
from accelyard.model.layouts.planning import LayoutSpec
from accelyard.model.quotas.changes import QuotaChange
from accelyard.model.quotas.limits import Quota, model_key

VERSION = 1
# Each limit of a quota: its key in the file, and its field of `Quota`.
LIMITS = {"cards": "cards", "cards_per_user": "cards_per_user", "longest": "longest_s"}
_LAYOUTS = ("mig", "vgpu", "vfs", "compute_partition", "whole")


@dataclass(frozen=True)
class ProfileEntry:
    at: Node
    name: str
    description: str | None
    # As they are written. A stored profile may spell its keys in a way that a new one would not.
    groups: list[dict[str, str]]

    def tidy_groups(self) -> list[RawGroup]:
        tidy: list[RawGroup] = [
            dict(tidy_item(key, value.strip()) for key, value in group.items())
            for group in self.groups
        ]
        if list(map(len, tidy)) != list(map(len, self.groups)):
            raise Invalid("A group names one key twice.")
        return tidy


@dataclass(frozen=True)
class QuotaEntry:
    at: Node
    change: QuotaChange
    # The project is meant as it is written, though it looks like a mistake.
    new_project: bool


@dataclass(frozen=True)
class CardEntry:
    at: Node
    spec: LayoutSpec | None
    on_demand: bool | None


@dataclass(frozen=True)
class HostEntry:
    at: Node
    name: str
    labels: dict[str, str] = field(default_factory=dict)
    # By address.
    cards: dict[str, CardEntry] = field(default_factory=dict)


@dataclass(frozen=True)
class FleetFile:
    """A section that the file leaves out is None, and is never pruned."""

    # Each section's own place in the file.
    sections: dict[str, Node]
    profiles: list[ProfileEntry] | None = None
    quotas: list[QuotaEntry] | None = None
    hosts: list[HostEntry] | None = None


def read(root: Node, mistakes: Mistakes) -> FleetFile:
    """Return the entries that are sound. The others are noted in `mistakes`."""
    top = root.fields("version", "profiles", "quotas", "hosts")
    if (version := top.get("version")) and version.text().strip() != str(VERSION):
        raise version.mistake(f"Only version {VERSION} is known, or v1 with mig-configs.")
    return FleetFile(
        top,
        profiles=_profiles(top["profiles"], mistakes) if "profiles" in top else None,
        quotas=_quotas(top["quotas"], mistakes) if "quotas" in top else None,
        hosts=_hosts(top["hosts"], mistakes) if "hosts" in top else None,
    )


def quota_key(quota: Quota) -> tuple[str, str, str]:
    return quota.project_id or "", quota.user_id or "", model_key(quota.model)


def _profiles(section: Node, mistakes: Mistakes) -> list[ProfileEntry]:
    entries = []
    seen: dict[Hashable, Node] = {}
    for name, node in section.entries().items():
        with mistakes.at(node):
            _once(seen, name.lower(), node)
            given = node.fields("description", "groups", required=("groups",))
            groups = [_texts(group.entries()) for group in given["groups"].items()]
            description = given["description"].text() if "description" in given else None
            entries.append(ProfileEntry(node, name, description, groups))
    return entries


def _quotas(section: Node, mistakes: Mistakes) -> list[QuotaEntry]:
    entries = []
    seen: dict[Hashable, Node] = {}
    for node in section.items():
        with mistakes.at(node):
            given = node.fields("project", "default", "user", "model", "new_project", *LIMITS)
            texts = _texts(given)
            change = QuotaChange(
                project_id=texts.get("project"),
                default="default" in given and given["default"].flag(),
                user_id=texts.get("user"),
                model=texts.get("model"),
                cards=texts.get("cards"),
                cards_per_user=texts.get("cards_per_user"),
                longest=texts.get("longest"),
                # Projects are checked beforehand, so that no entry can refuse a later one.
                new_project=True,
            )
            _once(seen, quota_key(change.applied_to(change.blank())), node)
            is_new = "new_project" in given and given["new_project"].flag()
            entries.append(QuotaEntry(node, change, is_new))
    return entries


def _hosts(section: Node, mistakes: Mistakes) -> list[HostEntry]:
    entries = []
    seen: dict[Hashable, Node] = {}
    for name, node in section.entries().items():
        with mistakes.at(node):
            _once(seen, name.lower(), node)
            given, host = node.fields("labels", "cards"), HostEntry(node, name)
            for key, label in given["labels"].entries().items() if "labels" in given else ():
                with mistakes.at(label):
                    labels.check(pair := {key: label.text().strip()}, ())
                    host.labels.update(pair)
            for place, card in given["cards"].entries().items() if "cards" in given else ():
                with mistakes.at(card):
                    address = device_address.normalize(place)
                    _once(seen, (name, address), card)
                    host.cards[address] = _card(card)
            entries.append(host)
    return entries


def _card(node: Node) -> CardEntry:
    given = node.fields(*_LAYOUTS, "on_demand")
    on_demand = given.pop("on_demand").flag() if "on_demand" in given else None
    if not given:
        if on_demand is None:
            raise Invalid(f"Give one of {', '.join(_LAYOUTS)} and on_demand.")
        return CardEntry(node, None, on_demand)
    if on_demand:
        raise Invalid("Waiting claims choose the layout of a card that is cut on demand.")
    spec = LayoutSpec(
        mig=_instances(given["mig"]) if "mig" in given else None,
        vgpu=given["vgpu"].text() if "vgpu" in given else None,
        vfs=given["vfs"].count(MAX_HANDLES) if "vfs" in given else None,
        compute_partition=mode.text() if (mode := given.get("compute_partition")) else None,
        whole="whole" in given and given["whole"].flag(),
    )
    # Were the card still cut on demand, it would not keep this layout.
    return CardEntry(node, spec, on_demand=False)


def _instances(node: Node) -> tuple[str, ...]:
    words = [word for item in node.one_or_more() for word in item.text().split(",")]
    if len(words) > MAX_SLOTS:
        raise node.mistake(f"No card has room for {len(words)} instances.")
    return tuple(word.strip() for word in words)


def _texts(nodes: dict[str, Node]) -> dict[str, str]:
    return {key: node.text() for key, node in nodes.items()}


def _once(seen: dict[Hashable, Node], key: Hashable, node: Node) -> None:
    if (first := seen.setdefault(key, node)) is not node:
        raise Invalid(f"It is also given on line {first.line}.")
