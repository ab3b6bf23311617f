"""Who is asking."""

from msgspec import Struct

from accelyard.model.errors import Forbidden, quoted
from accelyard.model.names import may_be_one_host


class Caller(Struct, frozen=True, kw_only=True):
    user_id: str
    project_id: str
    roles: frozenset[str]
    # A service such as Nova vouched for this request with a token of its own.
    via_service: bool = False
    service_roles: frozenset[str] = frozenset()
    # Further facts that a policy file may test, such as `user_domain_id`.
    facts: tuple[tuple[str, str | bool | None], ...] = ()
    # The host whose agent vouches for this Unix user, who may use no other host's cards.
    host: str | None = None

    @property
    def is_admin(self) -> bool:
        return "admin" in self.roles

    @property
    def scope(self) -> str | None:
        """The one project whose things it may see. None is all of them."""
        return None if self.is_admin else self.project_id

    def sees(self, project_id: str | None) -> bool:
        """Return whether it may see a project's things. What has no project is for admins alone."""
        return self.is_admin or project_id == self.project_id

    def controls(self, project_id: str | None, owner: str | None) -> bool:
        """Return whether it is a thing's owner, a manager of its project, or an admin."""
        is_entitled = self.is_admin or "manager" in self.roles or self.user_id == owner
        return is_entitled and self.sees(project_id)

    def confine(self, asked: str | None) -> str | None:
        """Return the host that its claim or reservation must be on, given the one asked for."""
        if self.host and asked and not may_be_one_host(asked.strip(), self.host):
            raise Forbidden(
                f"Without a token you may claim or reserve only on {self.host}. "
                f"Log in to {quoted(asked)}, or sign in with: accelyard login"
            )
        return self.host or asked
