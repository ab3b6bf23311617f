"""What `apply` is asked, what it answers, and the transactions that it is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct
from sqlalchemy import Connection

from accelyard.conductor.allocation import profiles
from accelyard.conductor.claims import quotas
from accelyard.conductor.inventory import labels
from accelyard.conductor.layouts import cards, listing, on_demand, requests
from accelyard.conductor.layouts.listing import LayoutView
from accelyard.model.allocation.profiles import NewProfile
from accelyard.model.as_code.document import Node
from accelyard.model.caller import Caller
from accelyard.model.layouts.planning import LayoutSpec
from accelyard.model.quotas.changes import QuotaChange, QuotaChoice

Kind = Literal["profile", "quota", "labels", "card"]


class FileToApply(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    # The file: one that `export` could write, or one of mig-parted's.
    text: str
    # Also delete what the file's sections leave out.
    prune: bool = False
    # If a card is held or in use, withdraw it and wait. Otherwise the file is refused.
    when_idle: bool = False
    # For a file of mig-parted's: which of its configs, and for which hosts.
    config: str | None = None
    hosts: Annotated[list[str], Meta(max_length=10_000)] = []
    selector: str | None = None
    # From a dry run. The file is refused if the difference is no longer that one.
    digest: str | None = None


class FileChange(Struct, frozen=True, kw_only=True):
    kind: Kind
    name: str
    action: Literal["create", "change", "delete"]
    before: str | None
    after: str | None
    # It stays "planned" in a dry run, and after another change has failed.
    state: Literal["planned", "done", "failed"] = "planned"
    warnings: list[str] = []
    # The card, if it has been asked to take a layout. Its agent does that afterwards.
    layout: LayoutView | None = None


class AppliedFile(Struct, frozen=True, kw_only=True):
    changes: list[FileChange]
    # Why it stopped halfway. The changes that are "done" stay.
    failure: str | None = None
    warnings: list[str]
    digest: str


class Made(Struct, frozen=True):
    warnings: list[str] = []
    layout: LayoutView | None = None


@dataclass(frozen=True)
class Step:
    """One transaction, which needs no other step to have been made."""

    at: Node
    change: FileChange
    # The policy rules that the same change needs when it is asked for by itself.
    rules: tuple[str, ...]
    make: Callable[[Connection, Caller], Made]


def set_profile(conn: Connection, caller: Caller, old: str | None, new: NewProfile | None) -> Made:
    """A profile never changes under its holders, so one that differs is deleted and made again."""
    if old:
        profiles.delete(conn, caller, [old])
    if new:
        profiles.create(conn, caller, new)
    return Made()


def set_quota(conn: Connection, caller: Caller, wanted: QuotaChange) -> Made:
    return Made(quotas.change(conn, caller, wanted).warnings)


def delete_quota(conn: Connection, caller: Caller, choice: QuotaChoice) -> Made:
    quotas.delete(conn, caller, choice, narrower_too=False)
    return Made()


def set_labels(
    conn: Connection, caller: Caller, host: str, to_set: dict[str, str], to_remove: list[str]
) -> Made:
    labels.change(conn, caller, host, to_set, to_remove)
    return Made()


def set_card(
    conn: Connection,
    caller: Caller,
    name: str,
    *,
    spec: LayoutSpec | None,
    marked: bool,
    forget: bool,
    when_idle: bool,
) -> Made:
    on_demand.mark(conn, caller, name, on_demand=marked)
    if forget:
        requests.forget(conn, caller, name)
    if not spec:
        return Made()
    requests.reshape(conn, caller, name, spec, when_idle=when_idle)
    return Made(layout=listing.view_of(caller, cards.record_named(conn, name)))
