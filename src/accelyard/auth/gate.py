"""Identify and then authorise a caller. Every front end goes through here."""

from msgspec.structs import replace

from accelyard.auth import local, vouching
from accelyard.auth.identity import Credentials, Identity
from accelyard.auth.policy import Policy
from accelyard.model.caller import Caller
from accelyard.model.credentials import PREFIX
from accelyard.model.errors import Forbidden, Unauthenticated, quoted
from accelyard.model.people.local_calls import LOCAL_RULES, UnixUser
from accelyard.store import quotas
from accelyard.store.database import Database

ENROL_RULE = "accelyard:agent:enrol"


class Gate:
    def __init__(self, db: Database, identity: Identity, policy: Policy) -> None:
        self.challenge = identity.challenge
        self.may_wait = identity.may_wait
        self._db = db
        self._identity = identity
        self._policy = policy

    def admit(self, credentials: Credentials, rule: str) -> Caller:
        """Return the caller, if policy lets them do `rule`. A join token may only enrol."""
        may_be_join_token = rule == ENROL_RULE and credentials.token.startswith(PREFIX)
        if may_be_join_token and (joiner := self._db.read(local.joiner, credentials.token)):
            return joiner
        caller = self.identify(credentials)
        self.require(caller, rule)
        return caller

    def admit_unix_user(self, host: str, account: UnixUser, rule: str) -> Caller:
        """Return the caller that a host's agent vouches for, if policy lets them do `rule`."""
        caller = self._db.read(vouching.caller_for, host, account)
        self.require(caller, rule)
        return caller

    def require(self, caller: Caller, rule: str) -> None:
        if caller.host and rule not in LOCAL_RULES:
            raise Forbidden(f"The word of the host {caller.host} is not enough for {rule}.")
        try:
            self._policy.require(caller, rule)
        except Forbidden as refusal:
            # Quotas are read only if having one would change the answer.
            with_quota = replace(caller, facts=(*caller.facts, ("has_quota", True)))
            self._policy.require(with_quota, rule)
            project_id = caller.project_id
            if not self._db.read(quotas.every, project_id).cover(project_id, caller.user_id):
                raise Forbidden(
                    f"{refusal} No quota covers the project {quoted(project_id)}. An admin can "
                    "set one with `accelyard quota set`."
                ) from None

    def allows(self, caller: Caller, rule: str) -> bool:
        try:
            self.require(caller, rule)
        except Forbidden:
            return False
        return True

    def identify(self, credentials: Credentials) -> Caller:
        if not credentials.token:
            raise Unauthenticated("This call needs a token, in the header X-Auth-Token.")
        for token in filter(None, (credentials.token, credentials.service_token)):
            if not (token.isascii() and token.isprintable()):
                raise Unauthenticated("The token is not valid.")
        return self._identity.identify(credentials)
