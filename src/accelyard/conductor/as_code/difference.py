"""Compare a file with what is stored, and list the steps from the one to the other."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.allocation import projects
from accelyard.conductor.as_code import steps
from accelyard.conductor.as_code.steps import FileChange, FileToApply, Kind, Step
from accelyard.conductor.layouts import cards, requests
from accelyard.model.allocation.profiles import Group, NewProfile, check_profile, ignored_keys
from accelyard.model.as_code import writing
from accelyard.model.as_code.document import Mistakes, Node
from accelyard.model.as_code.fleet_file import (
    LIMITS,
    CardEntry,
    FleetFile,
    HostEntry,
    ProfileEntry,
    QuotaEntry,
    quota_key,
)
from accelyard.model.caller import Caller
from accelyard.model.errors import NotFound, quoted
from accelyard.model.hardware.layouts import Layout
from accelyard.model.hardware.mig import DoesNotFit
from accelyard.model.inventory.records import Host
from accelyard.model.layouts.records import LayoutRecord, LayoutState
from accelyard.model.quotas.changes import QuotaChoice
from accelyard.model.quotas.limits import Quota
from accelyard.store import hosts, layouts, profiles, quotas

_CREATE, _DELETE = "cyborg:device_profile:create", "cyborg:device_profile:delete"
_QUOTA, _LABEL = ("accelyard:quota:update",), ("accelyard:host:label",)
_RESHAPE = ("accelyard:device:reshape",)


class Difference:
    """What the file leaves out stays as it is, unless it is to be pruned."""

    def __init__(
        self,
        conn: Connection,
        caller: Caller,
        file: FleetFile,
        asked: FileToApply,
        mistakes: Mistakes,
    ) -> None:
        self._conn, self._caller, self._asked, self._mistakes = conn, caller, asked, mistakes
        self.steps: list[Step] = []
        self.warnings: list[str] = []
        if file.profiles is not None:
            self._profiles(file.sections["profiles"], file.profiles)
        if file.quotas is not None:
            self._quotas(file.sections["quotas"], file.quotas)
        if file.hosts is not None:
            self._hosts(file.sections["hosts"], file.hosts)
        # A run that stops halfway should have deleted as little as may be.
        self.steps.sort(key=lambda step: step.change.action == "delete")

    def _profiles(self, section: Node, entries: list[ProfileEntry]) -> None:
        stored = {profile.name.lower(): profile for profile in profiles.every(self._conn)}
        for entry in entries:
            old, description = stored.pop(entry.name.lower(), None), entry.description
            if old and description is None and not self._asked.prune:
                description = old.description
            # A block of YAML ends with a line break, which is no difference.
            same_words = old and (old.description or "").strip() == (description or "").strip()
            if old and same_words and old.groups == entry.groups:
                continue
            with self._mistakes.at(entry.at):
                name, uuid = (old.name, old.uuid) if old else (entry.name, None)
                new = NewProfile(name, entry.tidy_groups(), description or None, uuid)
                groups = check_profile(new)
                if old and same_words and old.groups == groups:
                    continue
                if problem := ignored_keys(groups):
                    self.warnings.append(entry.at.located(problem))
                before = _profile(old.groups, old.description) if old else None
                change = _change("profile", name, before, _profile(groups, description))
                make = partial(steps.set_profile, old=uuid, new=new)
                rules = (_CREATE, _DELETE) if old else (_CREATE,)
                self.steps.append(Step(entry.at, change, rules, make))
        for _, old in sorted(stored.items()) if self._asked.prune else ():
            change = _change("profile", old.name, _profile(old.groups, old.description), None)
            make = partial(steps.set_profile, old=old.uuid, new=None)
            self.steps.append(Step(section, change, (_DELETE,), make))

    def _quotas(self, section: Node, entries: list[QuotaEntry]) -> None:
        stored = {quota_key(quota): quota for quota in quotas.rows(self._conn)}
        for entry in entries:
            wanted, blank = entry.change, entry.change.blank()
            old = stored.pop(quota_key(blank), None)
            if old and self._asked.prune:
                had = (key for key, field in LIMITS.items() if getattr(old, field) is not None)
                unset = {key: "default" for key in had if getattr(wanted, key) is None}
                wanted = replace(wanted, **unset)
            if (new := wanted.applied_to(old or blank)) == old:
                continue
            if new.project_id and not entry.new_project:
                with self._mistakes.at(entry.at):
                    projects.check(self._conn, self._caller, new.project_id)
            change = _change("quota", new.name, _limits(old) if old else None, _limits(new))
            make = partial(steps.set_quota, wanted=wanted)
            self.steps.append(Step(entry.at, change, _QUOTA, make))
        for _, old in sorted(stored.items()) if self._asked.prune else ():
            choice = QuotaChoice(
                project_id=old.project_id,
                default=not old.project_id,
                user_id=old.user_id,
                model=old.model,
            )
            change = _change("quota", old.name, _limits(old), None)
            make = partial(steps.delete_quota, choice=choice)
            self.steps.append(Step(section, change, _QUOTA, make))

    def _hosts(self, section: Node, entries: list[HostEntry]) -> None:
        stored = {host.name.lower(): host for host in hosts.page(self._conn)}
        records: dict[int, dict[str, LayoutRecord]] = defaultdict(dict)
        for record in layouts.page(self._conn, 0, None):
            records[record.host_id][record.address] = record
        for entry in entries:
            with self._mistakes.at(entry.at):
                if not (host := stored.pop(entry.name.lower(), None)):
                    raise NotFound(f"No host {quoted(entry.name)} has an agent.")
                self._host(entry, host, records[host.id])
        for _, host in sorted(stored.items()) if self._asked.prune else ():
            self._host(HostEntry(section, host.name), host, records[host.id])

    def _host(self, entry: HostEntry, host: Host, records: dict[str, LayoutRecord]) -> None:
        old, prune = host.labels or {}, self._asked.prune
        to_set = {key: value for key, value in entry.labels.items() if old.get(key) != value}
        to_remove = [key for key in old if prune and key not in entry.labels]
        if to_set or to_remove:
            before = {key: old[key] for key in (*to_set, *to_remove) if key in old}
            change = _change("labels", host.name, _pairs(before) or None, _pairs(to_set) or None)
            make = partial(steps.set_labels, host=host.name, to_set=to_set, to_remove=to_remove)
            self.steps.append(Step(entry.at, change, _LABEL, make))
        for address, card in entry.cards.items():
            with self._mistakes.at(card.at):
                if address not in records:
                    raise NotFound(
                        f"Host {host.name} has no card at {quoted(address)} that can be reshaped. "
                        f"It has: {', '.join(sorted(records)) or 'none'}."
                    )
                self._card(card, records[address])
        for address in sorted(records.keys() - entry.cards.keys()) if prune else ():
            self._card(CardEntry(entry.at, None, None), records[address])

    def _card(self, entry: CardEntry, record: LayoutRecord) -> None:
        prune, spec, kept = self._asked.prune, entry.spec, record.wanted
        marked = record.on_demand and not prune if entry.on_demand is None else entry.on_demand
        if spec:
            try:
                kept = requests.layout_for(cards.of_record(self._conn, record), spec)
            except DoesNotFit as error:
                if record.address in entry.at.path:
                    raise
                # One rule of mig-parted's stands for many cards.
                raise DoesNotFit(f"{record.name}: {error}") from None
        elif prune and not marked:
            kept = None
        if (kept, marked) == (record.wanted, record.on_demand):
            if spec and record.state is not LayoutState.APPLIED:
                self.warnings.append(
                    f"{record.name} has been asked for {kept} already, and is {record.state}. "
                    f"See: accelyard device layouts {record.name}"
                )
            return
        before = _card(record.wanted, record.on_demand)
        change = _change("card", record.name, before, _card(kept, marked))
        if not before:
            change = replace(change, action="change", before=f"{record.card.current} (not kept)")
        elif kept and str(kept) == str(record.wanted) and kept != record.wanted:
            change = replace(change, after=f"{kept}, in other slots")
        make = partial(
            steps.set_card,
            name=record.name,
            spec=spec,
            marked=marked,
            forget=not kept,
            when_idle=self._asked.when_idle,
        )
        self.steps.append(Step(entry.at, change, _RESHAPE, make))


def _change(kind: Kind, name: str, before: str | None, after: str | None) -> FileChange:
    change = FileChange(kind=kind, name=name, action="change", before=before, after=after)
    if before and after:
        return change
    return replace(change, action="create" if after else "delete")


def _profile(groups: list[Group], description: str | None) -> str:
    asked = "; ".join(map(_pairs, groups)) or "no group"
    return f"{asked} ({' '.join(description.split())})" if description else asked


def _limits(quota: Quota) -> str:
    return _pairs(writing.limits(quota))


def _card(kept: Layout | None, on_demand: bool) -> str | None:
    return "on demand" if on_demand else str(kept) if kept else None


def _pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(values.items()))
