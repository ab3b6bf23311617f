"""Compare our resource providers in Placement with what is stored."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from accelyard.conductor.doctor.context import Diagnosis, DoctorContext
from accelyard.conductor.openstack_sync.provider_plan import ProviderPlan, plan_host
from accelyard.conductor.openstack_sync.providers import ProviderWriter
from accelyard.model.findings import Finding, FindingKind
from accelyard.model.names import provider_uuid
from accelyard.openstack.placement import Placement, Provider, inventory
from accelyard.store import deployables, events, hosts


class ProviderCheck:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        # Any write, a new allocation too, raises a provider's generation.
        self._correct_at: dict[str, tuple[int, ProviderPlan]] = {}
        self._unused_at: dict[str, int] = {}

    def examine(self, context: DoctorContext) -> Iterator[Diagnosis]:
        providers = {provider.uuid: provider for provider in self._placement.providers()}
        children = defaultdict(list)
        for provider in providers.values():
            children[provider.parent_uuid].append(provider)
        for host in context.hosts.values():
            if host.is_shared:
                yield from self._of_host(context, host.id, None, children[None], providers)
            elif root := providers.get(host.root_uuid or ""):
                yield from self._of_host(
                    context, host.id, root, [root, *children[root.uuid]], providers
                )
        yield from self._orphans(context, providers)
        held = {hold.deployable_id for hold in context.holds}
        for offer in context.offers.values():
            if offer.deployable_id in held:  # A provider that is made again counts from 0.
                self._unused_at.pop(offer.provider_uuid, None)
            context.allocations[offer.provider_uuid] = self._consumers(
                providers.get(offer.provider_uuid)
            )

    def _of_host(
        self,
        context: DoctorContext,
        host_id: int,
        root: Provider | None,
        tree: list[Provider],
        providers: dict[str, Provider],
    ) -> Iterator[Diagnosis]:
        before, root_uuid = context.hosts[host_id], root.uuid if root else None
        if before.unpublished:
            return
        offers = context.db.read(deployables.on_host, host_id)
        for wanted in plan_host(context.db, before, offers, root, tree):
            provider = providers.get(wanted.uuid)
            drift = self._drift(wanted, provider, root_uuid)
            # If the host has changed since, Placement is only behind.
            if drift and context.db.read(hosts.get, host_id).revision == before.revision:
                finding = Finding(
                    kind=FindingKind.PROVIDER_DRIFT,
                    subject=wanted.name,
                    problem=drift,
                    remedy="Write it again.",
                )
                repair = partial(ProviderWriter(self._placement).sync, wanted, provider, root_uuid)
                yield Diagnosis(finding, repair)

    def _drift(
        self, wanted: ProviderPlan, provider: Provider | None, root_uuid: str | None
    ) -> str | None:
        """Return how a provider differs from what it should be, if it does."""
        if provider is None:
            return "Placement does not have it." if wanted.create else None
        if (provider.name, provider.parent_uuid) != (wanted.name, root_uuid):
            return f"Placement calls it {provider.name}, under {provider.parent_uuid}."
        if self._correct_at.get(wanted.uuid) == (provider.generation, wanted):
            return None
        inventories = self._placement.inventories(wanted.uuid)
        if inventories != {wanted.resource_class: inventory(wanted.total, wanted.reserved)}:
            actual = (
                f"{name} {counts['total']}, {counts['reserved']} reserved"
                for name, counts in inventories.items()
            )
            expected = f"{wanted.resource_class} {wanted.total}, {wanted.reserved} reserved"
            return f"Its inventory has been edited: {'; '.join(actual) or 'none'}, for {expected}."
        traits = self._placement.traits(wanted.uuid)
        absent = wanted.traits - traits
        if wrong := (absent - self._placement.lacking(absent)) | (wanted.former_traits & traits):
            return f"These of its traits are absent or out of date: {', '.join(sorted(wrong))}."
        if not absent:
            self._correct_at[wanted.uuid] = (provider.generation, wanted)
        return None

    def _orphans(
        self, context: DoctorContext, providers: dict[str, Provider]
    ) -> Iterator[Diagnosis]:
        """Find the providers that are named as ours are, and that no device has."""
        known = {offer.provider_uuid for offer in context.offers.values()}
        roots = {host.root_uuid for host in context.hosts.values() if host.root_uuid}
        for provider in providers.values():
            if provider.uuid in known or provider.uuid != provider_uuid(provider.name):
                continue
            if context.db.read(deployables.by_provider, [provider.uuid]):
                continue  # It has only just been reported.
            # Cyborg names its own in the same way, and may be running beside us.
            once_ours = context.db.read(events.was_forgotten, provider.name)
            dead = once_ours or not self._placement.inventories(provider.uuid)
            safe = provider.parent_uuid in roots and dead and not self._consumers(provider)
            remedy = (
                "Delete it." if safe else "Delete it, once sure that nobody uses or manages it."
            )
            problem = "It is named as ours are, and no device has it."
            finding = Finding(
                kind=FindingKind.PROVIDER_ORPHAN,
                subject=provider.name,
                problem=problem,
                remedy=remedy,
            )
            delete = partial(self._placement.delete_provider, provider.uuid)
            yield Diagnosis(finding, delete if safe else None)

    def _consumers(self, provider: Provider | None) -> dict[str, int]:
        if provider is None or self._unused_at.get(provider.uuid) == provider.generation:
            return {}
        if not (allocations := self._placement.allocations_on(provider.uuid)):
            self._unused_at[provider.uuid] = provider.generation
        return allocations
