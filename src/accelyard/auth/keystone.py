"""Check Keystone's tokens with keystonemiddleware, which is called here as a function."""

import threading
import time
from collections import OrderedDict
from typing import Any, NamedTuple
from urllib.parse import quote

import webob
from keystoneauth1 import exceptions, loading
from keystonemiddleware import auth_token

from accelyard.auth.identity import Credentials
from accelyard.config.files import Config, explained
from accelyard.model.caller import Caller
from accelyard.model.errors import BadConfiguration, Forbidden, Unauthenticated, Unavailable
from accelyard.model.peer_calls import forbid_in_transaction

SECTION = "keystone_authtoken"
CACHE_S = 10
MAX_CACHED = 4096
_FACTS = ("user_domain_id", "project_domain_id", "is_admin_project")


class _Checked(NamedTuple):
    caller: Caller
    until: float
    # An application credential's access rules allow only some methods and paths.
    has_rules: bool


class KeystoneIdentity:
    def __init__(self, config: Config) -> None:
        overrides = {"oslo_config_config": config.oslo, "delay_auth_decision": False}
        config.oslo.register_opts(dict(auth_token.list_opts())[SECTION], group=SECTION)
        with explained(f"[{SECTION}]"):
            options = config.oslo[SECTION]
            login = options.auth_section or SECTION
            loading.register_auth_conf_options(config.oslo, login)
            overrides["service_type"] = options.service_type or "accelerator"
            overrides["http_connect_timeout"] = options.http_connect_timeout or 15
            try:
                self._middleware = auth_token.AuthProtocol(webob.Response(), overrides)
            except (exceptions.AuthPluginException, auth_token.ConfigurationError) as error:
                raise BadConfiguration(f"[{SECTION}]: {error}") from None
            self._service_roles = {role.lower() for role in options.service_token_roles}
            self._cache_s = min(CACHE_S, options.token_cache_time)
            uri = options.www_authenticate_uri or config.text(login, "auth_url")
        self.challenge = f'Keystone uri="{uri}"'
        # The oldest is first. Every call looks here, so only a change takes the lock.
        self._cache = OrderedDict[tuple[str, ...], _Checked]()
        self._lock = threading.Lock()

    def may_wait(self, credentials: Credentials) -> bool:
        return self._cached(credentials) is None

    def identify(self, credentials: Credentials) -> Caller:
        if (checked := self._cached(credentials)) is None:
            checked = self._check(credentials)
            self._keep(credentials if checked.has_rules else _tokens(credentials), checked)
        return checked.caller

    def _cached(self, credentials: Credentials) -> _Checked | None:
        checked = self._cache.get(_tokens(credentials)) or self._cache.get(credentials)
        return checked if checked and time.time() < checked.until else None

    def _keep(self, key: tuple[str, ...], checked: _Checked) -> None:
        cache, now = self._cache, time.time()
        with self._lock:
            cache.pop(key, None)
            while len(cache) >= MAX_CACHED or (cache and next(iter(cache.values())).until <= now):
                cache.popitem(last=False)
            cache[key] = checked

    def _check(self, credentials: Credentials) -> _Checked:
        found = self._validate(credentials)
        if found is None and credentials.service_token:
            # A good token without the service role vouches for nothing, but is no reason for a
            # 401. A bad one is: that is what makes Nova fetch a new one.
            alone = credentials._replace(service_token="")
            if self._validate(alone._replace(token=credentials.service_token)):
                found = self._validate(alone)
        if found is None:
            raise Unauthenticated("The request you have made requires authentication.")
        user, service = found["keystone.token_auth"].user, found["keystone.token_auth"].service
        if not user.project_id:
            raise Forbidden("This API needs a token that is scoped to a project.")
        service_roles = frozenset(role.lower() for role in (service.role_names if service else ()))
        caller = Caller(
            user_id=user.user_id,
            project_id=user.project_id,
            roles=frozenset(role.lower() for role in user.role_names),
            via_service=not service_roles.isdisjoint(self._service_roles),
            service_roles=service_roles,
            facts=tuple((name, getattr(user, name)) for name in _FACTS),
        )
        tokens = [token for token in (user, service) if token]
        until = min(time.time() + self._cache_s, *(token.expires.timestamp() for token in tokens))
        application = found["keystone.token_info"]["token"].get("application_credential") or {}
        return _Checked(caller, until, has_rules=application.get("access_rules") is not None)

    def _validate(self, credentials: Credentials) -> Any:
        """Return what the middleware says of both tokens, or None if it refused either."""
        forbid_in_transaction("Keystone")
        request = webob.Request.blank(quote(credentials.path), method=credentials.method)
        request.headers["X-Auth-Token"] = credentials.token
        if credentials.service_token:
            request.headers["X-Service-Token"] = credentials.service_token
        try:
            status = request.get_response(self._middleware).status_int
        except exceptions.ClientException:
            status = 503
        if status not in (200, 401):
            raise Unavailable("Keystone cannot check the token just now.")
        return request.environ if status == 200 else None


def _tokens(credentials: Credentials) -> tuple[str, str]:
    return credentials.token, credentials.service_token
