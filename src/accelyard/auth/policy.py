"""Cyborg's policy rules, under their own names, with an operator's overrides."""

import logging
import re
import threading
import time
from pathlib import Path

from oslo_policy import policy

from accelyard.auth import policy_checks, policy_files
from accelyard.auth.policy_files import SECTION, PolicyFiles
from accelyard.config.files import Config, explained
from accelyard.model.caller import Caller
from accelyard.model.errors import BadConfiguration, Forbidden, Unavailable

LOG = logging.getLogger(__name__)
# A changed policy file takes effect within this time.
CACHE_S = 2
MAX_DECISIONS = 8192
_REMOTE_CHECK = re.compile("https?:")

_BASE = {
    "admin_api": "role:admin",
    "service_api": "role:service",
    **{
        f"project_{role}_api": f"role:{role} and project_id:%(project_id)s"
        for role in ("reader", "member", "manager", "admin")
    },
    # Older policy files refer to these.
    "admin_or_owner": "is_admin:True or project_id:%(project_id)s",
    "admin_or_user": "is_admin:True or user_id:%(user_id)s",
    "default": "rule:admin_or_owner",
    "is_admin": "rule:admin_api",
    "public_api": "is_public_api:True",
    "allow": "@",
    "deny": "!",
}
# With `enforce_new_defaults` off, any role in any project passes these, as in Cyborg.
_PERSONAS = {
    **{
        f"project_{role}_or_admin": f"rule:project_{role}_api or rule:admin_api"
        for role in ("reader", "member", "manager")
    },
    "project_member_or_service": "rule:project_member_api or rule:service_api",
}
_CYBORG_ACTIONS = {
    "project_reader_or_admin": "device_profile:get_all device_profile:get_one "
    "arq:get_all arq:get_one",
    "project_member_or_service": "arq:create arq:update arq:delete",
    "project_manager_or_admin": "device:get_all device:get_one deployable:get_all "
    "deployable:get_one attribute:get_all attribute:get_one",
    "admin_api": "device_profile:create device_profile:delete device:enable device:disable "
    "device:clean deployable:program attribute:create attribute:delete",
}
_OWN_ACTIONS = {
    "rule:project_reader_api or rule:admin_api": "capacity:get claim:get hold:get_all usage:get "
    "quota:get openapi:get user:get_self",
    "(rule:project_member_api and has_quota:True) or rule:admin_api": "claim:create claim:update",
    # A member can give their cards back even after the quota has gone.
    "rule:project_member_api or rule:admin_api": "claim:delete",
    "rule:project_manager_api or rule:admin_api": "device:get_all cluster:get_all host:get_all "
    "user:get_all fault:get_all work:get_one event:get_all metrics:get",
    "rule:admin_api": "image:create quota:update host:quarantine "
    "device:reshape "
    "device:reset device:check host:drain host:label "
    "file:export file:apply "
    "user:update user:token "
    "loan:create loan:recall version:get_all "
    "breaker:reset doctor:get doctor:fix notification:get_all notification:send",
}
ACTIONS = {
    **{
        f"cyborg:{action}": f"rule:{rule}"
        for rule, actions in _CYBORG_ACTIONS.items()
        for action in actions.split()
    },
    **{
        f"accelyard:{action}": rule
        for rule, actions in _OWN_ACTIONS.items()
        for action in actions.split()
    },
    "accelyard:loan:get": "rule:accelyard:claim:get",
    "accelyard:reservation:get": "rule:accelyard:claim:get",
    "accelyard:reservation:create": "rule:accelyard:claim:create",
    "accelyard:reservation:delete": "rule:accelyard:claim:delete",
    "accelyard:agent:enrol": "rule:service_api or rule:admin_api",
}


class Policy:
    def __init__(self, config: Config) -> None:
        with explained(f"[{SECTION}]"):
            self._enforcer = policy.Enforcer(config.oslo, use_conf=False)
        # With a default rule, a name that is not defined would get `default`, which everyone
        # passes.
        self._enforcer.default_rule = None
        strict = config.flag(SECTION, "enforce_new_defaults")
        lenient = "" if strict else " or rule:admin_or_owner"
        personas = {name: check + lenient for name, check in _PERSONAS.items()}
        self._defaults = {**_BASE, **personas, **ACTIONS}
        self._files = PolicyFiles(config)
        self._loaded: list[tuple[Path, bytes]] | None = None
        # A decision holds for as long as the rules do, unless they ask another service.
        self._decisions: dict[tuple[str, Caller], bool] = {}
        self._asks_elsewhere = False
        self._load()
        self._read_again_at = 0.0
        self._lock = threading.Lock()

    def require(self, caller: Caller, rule: str) -> None:
        is_fresh, key = time.monotonic() < self._read_again_at, (rule, caller)
        if (allowed := self._decisions.get(key) if is_fresh else None) is None:
            with self._lock:  # The rules are replaced in place.
                self._read_again()
                if key not in self._decisions:
                    self._decisions[key] = self._decide(caller, rule)
                allowed = self._decisions[key]
        if not allowed:
            raise Forbidden(f"Policy doesn't allow {rule} to be performed.")

    def _decide(self, caller: Caller, rule: str) -> bool:
        # As in Cyborg, the target is the caller. Projects are kept apart by the use cases.
        target = {"project_id": caller.project_id, "user_id": caller.user_id}
        roles = {"roles": sorted(caller.roles), "service_roles": sorted(caller.service_roles)}
        facts = {**dict(caller.facts), **target, **roles, "is_admin": caller.is_admin}
        return bool(self._enforcer.enforce(rule, target, facts))

    def _read_again(self) -> None:
        """Read the files, and forget the decisions that may no longer hold."""
        now = time.monotonic()
        try:
            self._load()
        except BadConfiguration as error:
            LOG.error("%s", error)
            raise Unavailable("The policy cannot be read; the server's log says why.") from None
        is_due = now >= self._read_again_at
        if (is_due and self._asks_elsewhere) or len(self._decisions) >= MAX_DECISIONS:
            self._decisions.clear()
        if is_due:
            self._read_again_at = now + CACHE_S

    def _load(self) -> None:
        """Give the enforcer the defaults and the overrides, if the files have changed."""
        if (contents := self._files.contents()) == self._loaded:
            return
        overrides = [rule for file in contents for rule in policy_files.parse(*file)]
        policy_checks.require_sound(overrides, self._defaults)
        checks = self._defaults | {rule.name: rule.check for rule in overrides}
        self._enforcer.set_rules(policy.Rules.from_dict(checks))
        self._loaded = contents
        self._asks_elsewhere = any(_REMOTE_CHECK.search(rule.check) for rule in overrides)
        self._decisions.clear()
