"""Who may see a claim, and who may change it."""

from msgspec.structs import replace

from accelyard.model.allocation.claims import Claim, ClaimView, NewClaim
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Forbidden


def may_see(caller: Caller, claim: Claim) -> bool:
    """Return whether the claim is of the caller's project, and of their host if they have one."""
    host = (claim.host_name or claim.asked_host or "").lower()
    return caller.sees(claim.project_id) and (caller.host is None or caller.host.lower() == host)


def require_control(caller: Caller, claim: Claim) -> None:
    if not caller.controls(claim.project_id, claim.user_id):
        raise Forbidden(
            f"Claim {claim.uuid} belongs to {claim.user_id}. Only its owner, a manager of "
            f"{claim.project_id} or an admin may end or change it."
        )


def require_own(caller: Caller, made: ClaimView) -> None:
    """Refuse the claim that a key has led to, if another user chose that key first."""
    if made.user_id != caller.user_id and not caller.is_admin:
        raise Conflict(f"That key belongs to a claim of {made.user_id}. Choose another.")


def on_callers_host(caller: Caller, new: NewClaim) -> NewClaim:
    """Confine a new claim to the host that vouches for its caller, if one does."""
    return replace(new, host=caller.confine(new.host)) if caller.host else new
