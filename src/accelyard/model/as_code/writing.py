"""Write our own file. The same settings always give the same text."""

from functools import lru_cache
from typing import Any

import msgspec
import yaml

from accelyard.model.allocation.profiles import Profile
from accelyard.model.as_code.fleet_file import VERSION
from accelyard.model.hardware import mig
from accelyard.model.hardware.layouts import CardLayouts, Layout
from accelyard.model.layouts.planning import LayoutSpec
from accelyard.model.quotas.limits import UNLIMITED, Quota, number, spoken_length

_HEADING = "# To make a fleet as this file says, run: accelyard apply -f FILE\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def on_one_line(self, data: tuple[str, ...]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)

    def exact_text(self, data: str) -> yaml.Node:
        # Only double quotes keep every kind of line break as it is.
        style = None if data.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(tuple, _Dumper.on_one_line)
_Dumper.add_representer(str, _Dumper.exact_text)


def text_of(sections: dict[str, Any]) -> str:
    parts = (
        yaml.dump({key: value}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
        for key, value in {"version": VERSION, **sections}.items()
    )
    return _HEADING + "\n".join(parts)


def profile(stored: Profile) -> dict[str, Any]:
    groups = [
        {
            key: int(value) if key.startswith("resources:") and value.isdecimal() else value
            for key, value in sorted(group.items())
        }
        for group in stored.groups
    ]
    return ({"description": stored.description} if stored.description else {}) | {"groups": groups}


def quota(stored: Quota) -> dict[str, Any]:
    owner = {
        "project": stored.project_id,
        "default": not stored.project_id,
        "user": stored.user_id,
        "model": stored.model,
    }
    return {key: value for key, value in owner.items() if value} | limits(stored)


def limits(stored: Quota) -> dict[str, Any]:
    given = (
        ("cards", stored.cards, number),
        ("cards_per_user", stored.cards_per_user, number),
        ("longest", stored.longest_s, spoken_length),
    )
    return {
        key: "unlimited" if limit == UNLIMITED else spell(limit)
        for key, limit, spell in given
        if limit is not None
    } or {"cards": "default"}


def layout(card: CardLayouts, exact: Layout) -> dict[str, Any]:
    """Write a layout. MIG instances name their slots only if they would else be put elsewhere."""
    if exact.mig is not None and not exact.vgpu:
        return {"mig": _instances(card.mig_profiles, exact.mig)}
    return dict(msgspec.to_builtins(LayoutSpec.of(exact)))


@lru_cache(maxsize=256)
def _instances(
    profiles: tuple[mig.MigProfile, ...], instances: tuple[mig.MigInstance, ...]
) -> tuple[str, ...]:
    names = tuple(instance.profile for instance in instances)
    try:
        if set(mig.place(profiles, names)) == set(instances):
            return names
    except mig.DoesNotFit:
        pass  # Its driver now lists other profiles.
    return tuple(f"{instance.profile}@{instance.start}" for instance in instances)
