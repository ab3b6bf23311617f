"""Every page, with the policy rule that it needs."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from starlette.responses import Response

from accelyard.dashboard import assets, rules
from accelyard.dashboard.pages import (
    actions,
    device_work,
    devices,
    doctor,
    fleet_map,
    health,
    hosts,
    layouts,
    maintenance,
    notifications,
    overview,
    profile_forms,
    profiles,
    sign_in,
    versions,
    workloads,
)
from accelyard.dashboard.pages import history as history_pages
from accelyard.dashboard.pages.layouts import as_code
from accelyard.dashboard.pages.sharing import (
    claim_by_need,
    claims,
    loans,
    people,
    queue,
    quotas,
    reservations,
    use,
)
from accelyard.dashboard.request import PageRequest

PUBLIC = "public"
_PAGE, _FORM, _BUTTON = ("GET", "HEAD"), ("GET", "POST"), ("POST",)


class Pool(Enum):
    """The threads that run a page's handler, so that a slow peer holds up only its own pages."""

    PAGES = auto()
    # May wait for Prometheus.
    CHARTS = auto()
    # May wait for Placement, Nova or Glance.
    UPSTREAM = auto()


class Route(NamedTuple):
    methods: tuple[str, ...]
    path: str
    handler: Callable[[PageRequest], Response]
    # PUBLIC, or the name of a policy rule.
    access: str
    takes_image: bool = False
    pool: Pool = Pool.PAGES


ROUTES = (
    Route(_PAGE, "static/{name:path}", assets.show, PUBLIC),
    Route(_FORM, "sign-in", sign_in.sign_in, PUBLIC),
    Route(("GET",), "enter", sign_in.enter, PUBLIC),
    Route(_BUTTON, "sign-out", sign_in.sign_out, PUBLIC),
    Route(_PAGE, "", overview.show, rules.CAPACITY),
    Route(_PAGE, "map", fleet_map.show, rules.DEVICES),
    Route(_PAGE, "hosts", hosts.index, rules.HOSTS),
    Route(_PAGE, "hosts/{host}", hosts.show, rules.HOSTS),
    Route(_FORM, "hosts/{host}/quarantine", actions.quarantine_host, rules.QUARANTINE_HOST),
    Route(_FORM, "hosts/{host}/restore", actions.restore_host, rules.QUARANTINE_HOST),
    Route(_FORM, "hosts/{host}/drain", maintenance.drain, rules.DRAIN),
    Route(_FORM, "hosts/{host}/end-drain", maintenance.end_drain, rules.QUARANTINE_HOST),
    Route(_FORM, "hosts/{host}/labels", maintenance.label, rules.LABEL),
    Route(_PAGE, "devices", devices.index, rules.DEVICES),
    Route(_PAGE, "devices/{device}", devices.show, rules.DEVICES, pool=Pool.CHARTS),
    Route(_PAGE, "devices/{device}/report", devices.report, rules.FAULTS),
    Route(_FORM, "devices/{device}/quarantine", actions.quarantine_device, rules.QUARANTINE),
    Route(_FORM, "devices/{device}/restore", actions.restore_device, rules.RESTORE),
    Route(
        _FORM,
        "devices/{device}/program",
        device_work.program,
        rules.PROGRAM,
        takes_image=True,
        pool=Pool.UPSTREAM,
    ),
    Route(_FORM, "devices/{device}/clean", device_work.clean, rules.CLEAN),
    Route(_FORM, "devices/{device}/reset", device_work.reset, rules.RESET),
    Route(_FORM, "devices/{device}/reshape", layouts.reshape, rules.RESHAPE),
    Route(_FORM, "devices/{device}/check", device_work.check, rules.CHECK),
    Route(_FORM, "devices/{device}/break", health.simulate, rules.QUARANTINE, pool=Pool.UPSTREAM),
    Route(_PAGE, "health", health.show, rules.FAULTS),
    Route(_FORM, "health/reset-breaker", health.reset_breaker, rules.RESET_BREAKER),
    Route(_FORM, "faults/{fault}/clear", health.clear, rules.RESTORE),
    Route(_PAGE, "workloads", workloads.index, rules.HOLDS),
    Route(_PAGE, "workloads/idle", use.show, rules.CLAIMS),
    Route(_PAGE, "workloads/{uuid}", workloads.show, rules.HOLDS, pool=Pool.CHARTS),
    Route(_FORM, "workloads/{uuid}/extend", claims.extend, rules.EXTEND),
    Route(_FORM, "workloads/{uuid}/release", claims.release, rules.RELEASE, pool=Pool.UPSTREAM),
    Route(_PAGE, "loans", loans.index, rules.LOANS),
    Route(_PAGE, "loans/{uuid}", loans.show, rules.LOANS),
    Route(_FORM, "loans/{uuid}/recall", loans.recall, rules.RECALL),
    Route(_FORM, "new-loan", loans.create, rules.LEND, pool=Pool.UPSTREAM),
    Route(_PAGE, "reservations", reservations.index, rules.RESERVATIONS),
    Route(_PAGE, "reservations/{uuid}", reservations.show, rules.RESERVATIONS),
    Route(_FORM, "reservations/{uuid}/delete", reservations.delete, rules.DELETE_RESERVATION),
    Route(_FORM, "new-reservation", reservations.create, rules.RESERVE),
    Route(_FORM, "claim", claim_by_need.create, rules.CLAIM, pool=Pool.UPSTREAM),
    Route(_PAGE, "quotas", quotas.index, rules.QUOTAS),
    Route(_FORM, "quotas/set", quotas.change, rules.SET_QUOTA),
    Route(_FORM, "quotas/delete", quotas.delete, rules.SET_QUOTA),
    Route(_PAGE, "profiles", profiles.index, rules.PROFILES),
    Route(_PAGE, "profiles/{name}", profiles.show, rules.PROFILE),
    Route(_FORM, "profiles/{name}/claim", claims.create, rules.CLAIM, pool=Pool.UPSTREAM),
    Route(_FORM, "profiles/{name}/delete", profile_forms.delete, rules.DELETE_PROFILE),
    Route(_FORM, "new-profile", profile_forms.create, rules.NEW_PROFILE),
    Route(_PAGE, "home", queue.home, rules.CLAIMS),
    Route(_PAGE, "queue", queue.index, rules.CLAIMS),
    Route(_PAGE, "free", people.free, rules.CAPACITY),
    Route(_PAGE, "people", people.index, rules.USERS),
    Route(_FORM, "people/{user}/change", people.change, rules.CHANGE_USERS),
    Route(_FORM, "people/{user}/remove", people.remove, rules.CHANGE_USERS),
    Route(_FORM, "people/{user}/token", people.new_token, rules.NEW_TOKEN),
    Route(_FORM, "new-user", people.add, rules.CHANGE_USERS),
    Route(_FORM, "import-people", people.import_list, rules.CHANGE_USERS, takes_image=True),
    Route(_FORM, "as-code", as_code.show, rules.APPLY, takes_image=True, pool=Pool.UPSTREAM),
    Route(_PAGE, "fleet.yaml", as_code.download, rules.EXPORT),
    Route(_PAGE, "usage", history_pages.usage, rules.USAGE),
    Route(_PAGE, "usage.csv", history_pages.usage_csv, rules.USAGE),
    Route(_PAGE, "events", history_pages.events, rules.EVENTS),
    Route(_PAGE, "notifications", notifications.show, rules.NOTIFICATIONS),
    Route(_BUTTON, "notifications/test", notifications.send_test, rules.NOTIFY, pool=Pool.UPSTREAM),
    Route(_BUTTON, "notifications/retry", notifications.retry, rules.NOTIFY),
    Route(_PAGE, "versions", versions.show, rules.VERSIONS),
    Route(_PAGE, "doctor", doctor.show, rules.DOCTOR),
    Route(_BUTTON, "doctor/check", doctor.check, rules.DOCTOR, pool=Pool.UPSTREAM),
    Route(_BUTTON, "doctor/fix", doctor.fix, rules.FIX, pool=Pool.UPSTREAM),
)
