"""What one replica stores and another reads: the documents in JSON columns, and the enums."""

import importlib
import pkgutil
from enum import StrEnum
from typing import get_args

import accelyard.model
from accelyard.model.allocation.needs import Need
from accelyard.model.allocation.profiles import BitstreamRequest
from accelyard.model.allocation.queue_status import Place
from accelyard.model.findings import DoctorRun
from accelyard.model.hardware import Device, DeviceType, Partition
from accelyard.model.hardware.layouts import CardLayouts, Layout, Reshape
from accelyard.model.hardware.parts import Part
from accelyard.model.kubernetes.clusters import Card, Pool, Problem, SeenSlice, Share
from accelyard.model.kubernetes.observations import Identity, Signals
from accelyard.model.kubernetes.records import NodeNotes
from accelyard.model.lending.protocol import CardStatus, PodClaim
from accelyard.model.links.sets import CardLinks
from accelyard.model.links.topology import Topology
from accelyard.model.notices import Digest, Notice
from accelyard.model.programs import Program
from accelyard.model.readings import Readings
from accelyard.model.work import Source
from tests.support.upgrades import shapes

DOCUMENTS = {
    "checkups.result": DoctorRun,
    "claims.need": Need,
    "claims.program": Program,
    "clusters.problems": list[Problem],
    "deployables.part": Part,
    "devices.card": Card,
    "devices.identity": Identity,
    "devices.links": CardLinks,
    "devices.partitions": list[Partition],
    "devices.readings": Readings,
    "devices.signals": Signals,
    "holds.share": Share,
    "host_samples.cards": dict[str, Readings],
    "hosts.node": NodeNotes,
    "hosts.topology": Topology,
    "layouts.applied": Layout,
    "layouts.card": CardLayouts,
    "layouts.wanted": Layout,
    "lenders.strays": list[CardStatus],
    "lent_cards.pod_claims": list[PodClaim],
    "lent_slices.seen": SeenSlice,
    "loans.need": Need,
    "messages.digest": Digest,
    "notices.notice": Notice,
    "pools.pool": Pool,
    "pools.readings": Readings,
    "queue_places.places": dict[int, Place],
    "reservations.need": Need,
    "shared_reports.device": Device,
    "waiters.sources": list[tuple[BitstreamRequest, Source]],
    "work.reshape": Reshape,
    "work.source": Source,
}
# These hold only text, in lists and maps.
PLAIN = {
    *("clusters.on_demand", "clusters.telemetry_problems", "deployables.published_traits"),
    *("devices.reached_from", "devices.runtime_ids", "devices.warnings", "handles.info"),
    *("holds.profile_group", "hosts.driver_failures", "hosts.enforcement_problems"),
    *("hosts.labels", "hosts.open_to", "hosts.report_problems", "hosts.work_kinds"),
    *("nova_devices.traits", "outbox.events", "profiles.groups", "shared_reports.reached_from"),
    "tokens.roles",
}
# A replica passes over a member of these that it does not know. test_rolling.py shows that.
OPEN = {"Action", "FindingKind", "NoticeKind"}
# These are worked out for an answer, or come from a file or a message. Any other counts as stored.
NEVER_STORED = {
    *("Availability", "Backlog", "CardHealth", "CardState", "ChoiceKind", "Column"),
    *("ConditionKind", "DeviceState", "Hindrance", "HostTrouble", "LayoutState", "LoanState"),
    *("ObservationKind", "OccupantKind", "Platform", "RuleAction", "Side", "Unmet", "Use"),
    "Verdict",
}


def documents():
    described = (shapes.describe(name, kind) for name, kind in DOCUMENTS.items())
    return {path: line for lines in described for path, line in lines.items()}


def enums():
    """Return each stored enum's members, as a map from value to name."""
    for module in pkgutil.walk_packages(accelyard.model.__path__, "accelyard.model."):
        importlib.import_module(module.name)
    found = {
        enum.__name__: {member.value: member.name for member in enum}
        for enum in StrEnum.__subclasses__()
        if enum.__module__.startswith("accelyard.model.") and enum.__name__ not in NEVER_STORED
    }
    literals = {"DeviceType": DeviceType, "Source.kind": Source.__annotations__["kind"]}
    return found | {name: dict.fromkeys(get_args(kind)) for name, kind in literals.items()}
