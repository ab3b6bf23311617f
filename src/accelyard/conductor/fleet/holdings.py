"""Turn the holds of each platform into the holders and holdings of a device's view."""

from collections.abc import Mapping, Sequence
from typing import assert_never

from accelyard.model.caller import Caller
from accelyard.model.device_view import HolderView, Holding, WorkloadKind, share_of
from accelyard.model.inventory.records import HoldKind, HoldSummary
from accelyard.model.kubernetes.records import PodHold
from accelyard.model.readings import Readings


def visible_holders(caller: Caller, holders: Sequence[HoldSummary]) -> list[HolderView]:
    """Return the ARQs, claims and instances among these that the caller may see."""
    return [
        HolderView(
            kind=holder.kind,
            uuid=holder.uuid,
            instance_uuid=holder.instance_uuid if _workload_kind(holder.kind) == "server" else None,
            project_id=holder.project_id,
            owner=holder.owner,
            since=holder.since,
        )
        for holder in holders
        if caller.sees(holder.project_id)
    ]


def holdings_of(
    holders: Sequence[HoldSummary],
    *,
    held: int,
    slots: int,
    shares: Mapping[int, float] | None = None,
) -> tuple[Holding, ...]:
    """Split what is held of a device evenly: a holder of a whole card may have several handles.

    `shares` has the share of each of its partitions, by deployable id.
    """
    if not holders:
        return ()
    fraction = share_of(held, slots) / len(holders)
    return tuple(
        Holding(
            kind=_workload_kind(holder.kind),
            uuid=holder.workload_uuid,
            name=None,
            project_id=holder.project_id,
            project=holder.project_id,
            owner=holder.owner,
            since=holder.since,
            fraction=(shares or {}).get(holder.deployable_id, fraction),
        )
        for holder in holders
    )


def pod_holder(hold: PodHold, readings: Readings | None = None) -> HolderView:
    """Return the holder that a container or a ResourceClaim is."""
    share = hold.share
    return HolderView(
        kind=share.kind,
        uuid=share.holder,
        since=share.since or hold.started_at,
        share=share,
        readings=readings,
    )


def pod_holding(cluster: str, hold: PodHold, fraction: float | None) -> Holding:
    """Return the holding of a pod or a ResourceClaim that has this fraction of a card."""
    share = hold.share
    return Holding(
        kind=share.kind,
        uuid=share.holder,
        name=share.pod or share.claim,
        project_id=None,
        project=f"{cluster}/{share.namespace}",
        since=hold.started_at,
        fraction=fraction,
    )


def _workload_kind(kind: HoldKind) -> WorkloadKind:
    """Return the kind of workload behind a hold. An ARQ holds a device for its instance."""
    match kind:
        case "arq":
            return "server"
        case "server" | "claim" | "loan" | "pod" | "resource_claim":
            return kind
        case _:
            assert_never(kind)
