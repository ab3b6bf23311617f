"""Who has the demo's cards, and who had them before. All of it is made up."""

import random
import uuid
from collections.abc import Iterator
from typing import Literal, NamedTuple

from accelyard.demo.load_model import DAY, HOUR, activity
from accelyard.model.hardware.parts import PARTITION_CLASS

# How long the fleet has been in service when the demo first starts.
AGE_S = 31 * DAY


class ProfileSpec(NamedTuple):
    cards: int
    resource_class: str
    trait: str
    description: str


PROFILES = {
    "h100-x1": ProfileSpec(
        cards=1, resource_class="PGPU", trait="CUSTOM_NVIDIA_2330", description="One H100"
    ),
    "h100-x4": ProfileSpec(
        cards=4,
        resource_class="PGPU",
        trait="CUSTOM_NVIDIA_2330",
        description="Half of a training host",
    ),
    "h100-x8": ProfileSpec(
        cards=8,
        resource_class="PGPU",
        trait="CUSTOM_NVIDIA_2330",
        description="A whole training host",
    ),
    "a100-x1": ProfileSpec(
        cards=1, resource_class="PGPU", trait="CUSTOM_NVIDIA_20B2", description="One A100"
    ),
    "a100-x2": ProfileSpec(
        cards=2,
        resource_class="PGPU",
        trait="CUSTOM_NVIDIA_20B2",
        description="Two A100s, for fine-tuning",
    ),
    "l40s-x1": ProfileSpec(
        cards=1,
        resource_class="PGPU",
        trait="CUSTOM_NVIDIA_26B9",
        description="One L40S, for serving and rendering",
    ),
    "t4-x1": ProfileSpec(
        cards=1,
        resource_class="PGPU",
        trait="CUSTOM_NVIDIA_1EB8",
        description="One T4, for small models and video",
    ),
    "t4-desktop": ProfileSpec(
        cards=1,
        resource_class="VGPU",
        trait="CUSTOM_NVIDIA_1EB8_T4_4Q",
        description="A quarter of a T4, as a vGPU",
    ),
    "mi308x-x1": ProfileSpec(
        cards=1, resource_class="PGPU", trait="CUSTOM_AMD_74A2", description="One Instinct MI308X"
    ),
    "mi308x-quarter": ProfileSpec(
        cards=1,
        resource_class=PARTITION_CLASS,
        trait="CUSTOM_AMD_74A2",
        description="One of the four partitions of an Instinct MI308X",
    ),
    "gaudi2-x1": ProfileSpec(
        cards=1,
        resource_class="CUSTOM_AICHIP",
        trait="CUSTOM_HABANA_1020",
        description="One Gaudi2",
    ),
    "ascend-x1": ProfileSpec(
        cards=1,
        resource_class="CUSTOM_AICHIP",
        trait="CUSTOM_HUAWEI_D802",
        description="One Ascend 910B",
    ),
}
# Project -> the user who acts for it.
USERS = {
    "foundation-models": "training-scheduler",
    "vision": "vision-pipeline",
    "speech": "speech-pipeline",
    "ranking": "ranking-deployer",
    "design-studio": "desktop-broker",
    "platform-ci": "ci-runner",
}
# Project -> the accounts that own its claims. The first is its manager.
PEOPLE = {
    project: [f"student{3 * number + n:02}" for n in (1, 2, 3)]
    for number, project in enumerate(USERS)
}
OPERATOR = "on-call"


def user_of(kind: str, project: str, holder: str) -> str:
    """Return who has a VM or a claim. A project's people have more or less of its claims."""
    return USERS[project] if kind == "vm" else PEOPLE[project][int(holder[:4], 16) % 7 // 3]


class Booking(NamedTuple):
    """Cards of an agent's host that one holder after another has had."""

    host: str
    # The index of the first card, in the order of the host's addresses.
    first: int
    profile: str
    kind: Literal["vm", "claim"]
    # The project of the present holder, and of most earlier ones.
    project: str
    # Hours since the present holder came. None if it is free.
    age: float | None = None
    # Hours that a claim was made for.
    duration: float | None = None
    idle: bool = False

    @property
    def holder(self) -> str:
        return made_up_uuid(*self)


# The docs count on demo-train-1 and the FPGAs being free.
BOOKINGS = (
    Booking("demo-train-1", 0, "h100-x4", "claim", "foundation-models"),
    Booking("demo-train-1", 4, "h100-x4", "vm", "vision"),
    Booking("demo-train-2", 0, "h100-x4", "vm", "speech", age=61),
    Booking("demo-train-2", 4, "h100-x1", "claim", "vision", age=7, duration=72),
    Booking("demo-train-2", 5, "h100-x1", "claim", "ranking", age=98, duration=48, idle=True),
    Booking("demo-train-2", 6, "h100-x1", "claim", "platform-ci"),
    Booking("demo-train-2", 7, "h100-x1", "vm", "ranking", age=20),
    Booking("demo-train-3", 0, "h100-x8", "claim", "foundation-models", age=214, duration=720),
    Booking("demo-batch-1", 0, "a100-x2", "vm", "vision", age=130),
    Booking("demo-batch-1", 2, "a100-x2", "claim", "speech", age=29, duration=168),
    Booking("demo-batch-2", 0, "a100-x1", "claim", "ranking", age=3, duration=96),
    Booking("demo-batch-2", 1, "a100-x1", "vm", "platform-ci"),
    Booking("demo-batch-2", 2, "a100-x1", "claim", "speech"),
    Booking("demo-batch-2", 3, "a100-x1", "vm", "foundation-models", age=44),
    Booking("demo-infer-1", 0, "l40s-x1", "vm", "ranking", age=460),
    Booking("demo-infer-1", 1, "l40s-x1", "claim", "design-studio", age=11),
    Booking("demo-infer-1", 2, "t4-x1", "vm", "speech", age=305),
    Booking("demo-infer-1", 3, "t4-x1", "claim", "platform-ci"),
    Booking("demo-infer-2", 0, "l40s-x1", "vm", "ranking", age=460.1),
    Booking("demo-infer-2", 1, "l40s-x1", "claim", "vision", age=52, duration=336, idle=True),
    Booking("demo-infer-2", 2, "t4-x1", "claim", "platform-ci", age=0.7, duration=48),
    Booking("demo-infer-3", 0, "l40s-x1", "claim", "design-studio"),
    Booking("demo-infer-3", 1, "l40s-x1", "vm", "vision"),
    Booking("demo-infer-3", 2, "t4-x1", "vm", "speech", age=16),
    Booking("demo-edge-1", 0, "t4-x1", "claim", "vision", age=610),
    Booking("demo-vdi-1", 0, "t4-desktop", "vm", "design-studio", age=5),
    Booking("demo-vdi-1", 0, "t4-desktop", "vm", "design-studio", age=33),
    Booking("demo-vdi-1", 0, "t4-desktop", "vm", "vision", age=77),
    Booking("demo-amd-1", 0, "mi308x-x1", "claim", "foundation-models", age=26, duration=240),
    Booking("demo-amd-1", 1, "mi308x-quarter", "claim", "platform-ci"),
    Booking("demo-npu-1", 1, "ascend-x1", "vm", "speech", age=150),
    Booking("demo-npu-1", 2, "gaudi2-x1", "claim", "foundation-models", age=9, duration=120),
    Booking("demo-npu-1", 5, "gaudi2-x1", "vm", "platform-ci"),
)


class Fault(NamedTuple):
    host: str
    address: str
    hours_ago: float
    reason: str


SICK = Fault(host="demo-batch-2", address="0000:3d:00.0", hours_ago=14, reason="remap.failed")
QUARANTINED = Fault(
    host="demo-infer-3",
    address="0000:1b:00.0",
    hours_ago=55,
    reason="Its link falls back to x4. A new riser is on order.",
)


class Maintenance(NamedTuple):
    host: str
    hours_ago: float
    # From the demo's first start.
    deadline: str
    reason: str


DRAIN = Maintenance(host="demo-infer-2", hours_ago=0.5, deadline="3d", reason="a firmware update")
# A free A100, which is cut when a claim waits for a part of it.
ON_DEMAND = "demo-batch-2:0000:1b:00.0"
# A request that Nova made and never bound, which the doctor can safely delete.
FORGOTTEN_REQUEST = Booking("", 0, "a100-x1", "vm", "platform-ci", age=40)

# How long each kind of holder keeps its cards.
_MEDIAN_HOURS = {"vm": 40, "claim": 14, "pod": 9}


def labels_of(host: str) -> dict[str, str]:
    """Return a host's labels. Hosts of one kind are spread over the racks."""
    _, role, number = host.split("-")
    return {"rack": f"r{number}", "role": role}


def made_up_uuid(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, " ".join(map(str, ("demo", *parts)))))


def earlier_periods(
    rng: random.Random, kind: str, since: float, until: float, *, popular: bool
) -> Iterator[tuple[float, float]]:
    """Yield the starts and ends of past holds, the latest first. Most begin in working hours."""
    median = _MEDIAN_HOURS[kind] * HOUR
    while True:
        end = until - 600 - rng.expovariate((4 if popular else 0.5) / median)
        start = end - median * rng.lognormvariate(0, 0.7)
        if end <= since:
            return
        if rng.random() < 0.03 + activity(start) ** 2:
            yield (until := max(start, since)), end
