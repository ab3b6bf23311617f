"""An index for the claims that may have an allocation in Placement, which are few."""

from accelyard.store.admin.steps import AddIndex

revision = "0029"
down_revision = "0028"

STEPS = (AddIndex("claims", ["allocated"]),)
