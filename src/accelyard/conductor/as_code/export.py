"""Write the settings that `apply` can make."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Connection

from accelyard.model.as_code.fleet_file import quota_key
from accelyard.model.hardware.layouts import CardLayouts, Layout
from accelyard.model.hardware.mig import DoesNotFit
from accelyard.model.layouts.planning import LayoutSpec, plan
from accelyard.store import hosts, layouts, profiles, quotas


def text(conn: Connection, *, all_cards: bool = False) -> str:
    """Return the file. With `all_cards`, it also has the layouts that are not kept."""
    from accelyard.model.as_code import writing  # It imports YAML, which an idle server need not.

    of_host: dict[str, dict[str, Any]] = defaultdict(dict)
    for host in hosts.page(conn):
        if host.labels:
            of_host[host.name]["labels"] = dict(sorted(host.labels.items()))
    for record in sorted(layouts.page(conn, 0, None), key=lambda record: record.address):
        # The layout of a card that is cut on demand comes and goes with claims.
        if record.on_demand:
            entry = {"on_demand": True}
        elif layout := record.wanted or (_as_found(record.card) if all_cards else None):
            entry = writing.layout(record.card, layout)
        else:
            continue
        of_host[record.host_name].setdefault("cards", {})[record.address] = entry
    by_name = sorted(profiles.every(conn), key=lambda profile: profile.name.lower())
    return writing.text_of(
        {
            "profiles": {profile.name: writing.profile(profile) for profile in by_name},
            "quotas": [writing.quota(quota) for quota in sorted(quotas.rows(conn), key=quota_key)],
            "hosts": {name: of_host[name] for name in sorted(of_host, key=str.lower)},
        }
    )


def _as_found(card: CardLayouts) -> Layout | None:
    """Return the card's layout, unless a file could say only a part of it, and so would undo it."""
    try:
        return card.current if plan(card, LayoutSpec.of(card.current)) == card.current else None
    except DoesNotFit:
        return None
