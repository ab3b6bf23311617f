"""Set, delete and show quotas. `admission.py` holds claims to them."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.allocation import projects
from accelyard.model.allocation.needs import CardFacts
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Forbidden, Invalid, NotFound, quoted
from accelyard.model.events import Action
from accelyard.model.hardware import plain_names
from accelyard.model.quotas.changes import MAX_QUOTAS, QuotaChange, QuotaChoice
from accelyard.model.quotas.ledger import Ledger
from accelyard.model.quotas.limits import UNLIMITED, Quota, model_key, number, spoken_length
from accelyard.store import events, quotas, users
from accelyard.store.projects import is_known

Cards = int | float | Literal["unlimited"] | None


class QuotaView(Struct, frozen=True, kw_only=True):
    """A limit that is null is left to the default quota."""

    # Null for the default quota, which each project has for itself.
    project_id: str | None
    user_id: str | None
    model: str | None
    cards: Cards
    cards_per_user: Cards
    # Such as "3d", or "unlimited".
    longest: str | None
    # The cards that count against `cards` now. Null for the default quota.
    used: int | float | None
    # Why it may not do what was meant.
    warnings: list[str] = []


class LimitView(Struct, frozen=True, kw_only=True):
    # Null if it is the whole project's.
    user_id: str | None
    model: str | None
    cards: int | float
    used: int | float


class Allowance(Struct, frozen=True, kw_only=True):
    """What all the quotas together allow a project, and one user in it."""

    project_id: str
    user_id: str | None
    # Some quota applies, so by default a member may claim.
    covered: bool
    # The cards that the whole project's claims hold.
    used: int | float
    longest: str | None
    limits: list[LimitView]


def change(conn: Connection, caller: Caller, wanted: QuotaChange) -> QuotaView:
    """Set some of a quota's limits. Claims that are over the new ones keep their cards."""
    blank = wanted.blank()
    if blank.project_id and not wanted.new_project:
        projects.check(conn, caller, blank.project_id)
        if blank.project_id.strip("()").lower() == "default" and not is_known(
            conn, blank.project_id
        ):
            raise Invalid(
                f"No project {quoted(blank.project_id)} is known. For the default quota, give "
                "--default. If it is a new project, give --new-project."
            )
    quotas.lock(conn, blank.project_id or "")
    before = next((quota for quota in _named(conn, blank) if _is_same(quota, blank)), None)
    if not before and quotas.count(conn) >= MAX_QUOTAS:
        raise Conflict(f"There may be {MAX_QUOTAS} quotas. Let projects share the default.")
    after = wanted.applied_to(replace(before, model=blank.model) if before else blank)
    if after != before:
        quotas.save(conn, after)
    (view,) = _views(conn, [after], blank.project_id or "")
    if after != before:
        events.record(conn, caller, Action.QUOTA_SET, after.name, _detail(view), after.project_id)
    if (name := after.user_id) and not (users.get(conn, name) or users.last_project(conn, name)):
        unknown = f"No user, token or claim has the name {quoted(name)} yet. Letter case matters."
        return replace(view, warnings=[*view.warnings, unknown])
    return view


def delete(
    conn: Connection, caller: Caller, choice: QuotaChoice, *, narrower_too: bool = True
) -> list[QuotaView]:
    """Delete a quota, and by default those that narrow it to a user or a model."""
    blank = choice.blank()
    named = [quota for quota in _named(conn, blank) if narrower_too or _is_same(quota, blank)]
    if not named:
        raise NotFound(f"There is no quota {quoted(blank.name)}.")
    views = [replace(view, warnings=[]) for view in _views(conn, named, blank.project_id or "")]
    quotas.delete(conn, [quota.id for quota in named])
    for quota, view in zip(named, views, strict=True):
        events.record(
            conn, caller, Action.QUOTA_DELETE, quota.name, _detail(view), quota.project_id
        )
    return views


def listed(conn: Connection, caller: Caller) -> list[QuotaView]:
    """List an admin all quotas, and anyone else the default and those of their project."""
    ordered = sorted(
        quotas.rows(conn, caller.scope),
        key=lambda quota: (quota.project_id or "", quota.user_id or "", model_key(quota.model)),
    )
    return _views(conn, ordered, caller.scope)


def allowance(
    conn: Connection, caller: Caller, project_id: str | None = None, user_id: str | None = None
) -> Allowance:
    """Return the limits that are in force. By default they are the caller's own."""
    project_id = (project_id or "").strip() or caller.project_id
    if not caller.sees(project_id):
        raise Forbidden("Only an admin may see another project's quota.")
    user_id = (user_id or "").strip() or None
    if project_id == caller.project_id:
        user_id = user_id or caller.user_id
    return _allowance(quotas.ledger(conn, project_id), project_id, user_id)


def of_projects(conn: Connection, caller: Caller) -> list[Allowance]:
    """Return the allowance of each project that holds cards or has a quota of its own."""
    ledger = quotas.ledger(conn, caller.scope)
    with_own = {quota.project_id for quota in quotas.rows(conn, caller.scope) if quota.project_id}
    holding = {project_id for project_id, _ in ledger.holders()}
    return [_allowance(ledger, project_id, None) for project_id in sorted(with_own | holding)]


def _allowance(ledger: Ledger, project_id: str, user_id: str | None) -> Allowance:
    longest = ledger.quotas.longest(project_id, user_id)
    return Allowance(
        project_id=project_id,
        user_id=user_id,
        covered=ledger.quotas.cover(project_id, user_id),
        used=number(ledger.held(project_id, None)),
        longest=spoken_length(longest.total_seconds()) if longest else None,
        limits=[
            LimitView(
                user_id=limit.user_id,
                model=limit.model,
                cards=number(limit.cards),
                used=number(ledger.used(limit)),
            )
            for limit in ledger.quotas.limits(project_id, user_id)
        ],
    )


def _named(conn: Connection, blank: Quota) -> list[Quota]:
    return [
        quota
        for quota in quotas.rows(conn, blank.project_id or "")
        if blank.includes(quota.project_id, quota.user_id, quota.model)
    ]


def _is_same(quota: Quota, blank: Quota) -> bool:
    return (quota.user_id, model_key(quota.model)) == (blank.user_id, model_key(blank.model))


def _views(conn: Connection, shown: list[Quota], project_id: str | None) -> list[QuotaView]:
    ledger = quotas.ledger(conn, project_id)
    kinds = quotas.kinds_of_card(conn) if any(quota.model for quota in shown) else []
    return [_view(quota, ledger, kinds) for quota in shown]


def _view(quota: Quota, ledger: Ledger, kinds: list[CardFacts]) -> QuotaView:
    def cards(limit: float | None) -> Cards:
        return None if limit is None else "unlimited" if limit == UNLIMITED else number(limit)

    project_id, seconds = quota.project_id, quota.longest_s
    used = number(ledger.held(project_id, quota.user_id, quota.model)) if project_id else None
    return QuotaView(
        project_id=project_id,
        user_id=quota.user_id,
        model=quota.model,
        cards=cards(quota.cards),
        cards_per_user=cards(quota.cards_per_user),
        longest="unlimited"
        if seconds == UNLIMITED
        else spoken_length(seconds)
        if seconds
        else None,
        used=used,
        warnings=list(_warnings(quota, used or 0, kinds)),
    )


def _detail(view: QuotaView) -> str:
    limits = {"cards": view.cards, "cards per user": view.cards_per_user, "longest": view.longest}
    return ", ".join(f"{name} {limit}" for name, limit in limits.items() if limit is not None)


def _warnings(quota: Quota, used: float, kinds: list[CardFacts]) -> Iterator[str]:
    if quota.model and not any(card.is_called(quota.model) for card in kinds):
        hint = plain_names.suggestion(
            quota.model, {plain_names.short(card.model) for card in kinds}
        )
        yield f"No card is called {quoted(quota.model)}, so this limits none.{hint}"
    if quota.cards is not None and used > quota.cards:
        yield f"Claims hold {used} cards, which is more. They keep them, and get no others."
