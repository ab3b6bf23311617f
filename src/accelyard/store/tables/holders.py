"""Who holds what: requests, claims and loans."""

import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey, Index

from accelyard.store.tables.columns import (
    Document,
    Hash,
    Id,
    Name,
    Time,
    Uuid,
    flag,
    required,
    table,
    timestamps,
)
from accelyard.store.tables.hardware import (
    handles,
    hosts,
)

profiles = table(
    "profiles",
    required("uuid", Uuid, unique=True),
    required("name", Name),
    required("name_key", Name, unique=True),
    Column("description", sa.Text),
    required("groups", sa.JSON),
    required("created_at", Time),
)

holds = table(
    "holds",
    # One holder per handle: this constraint is the promise. An ended hold has NULL here.
    Column("handle_id", Id, ForeignKey(handles.c.id), unique=True),
    required("kind", sa.String(32)),
    required("holder_uuid", Uuid, index=True),
    # The consumer in Placement: an instance, or a claim.
    Column("instance_uuid", Uuid, index=True),
    # Its holder waits for device work, and has not used the handle.
    required("waiting", sa.Boolean, server_default=sa.false(), index=True),
    # A copy of the profile's group that it serves. NULL once it has ended.
    Column("profile_group", Document),
    # Raised by every change that a release must see, since a release may not lock the host.
    required("generation", sa.BigInteger, server_default="0"),
    Column("project_id", Name),
    required("user_id", Name),
    # These are copies, because history outlives the hardware and the profile.
    required("host_name", Name),
    required("device_uuid", Uuid, index=True),
    required("address", Name),
    required("vendor", Name),
    required("model", Name),
    required("resource_class", Name),
    required("handle_uuid", Uuid),
    required("profile_name", Name),
    required("started_at", Time),
    Column("ended_at", Time),
    # When to ask Placement whose the instance is. NULL once there is no doubt.
    Column("verify_at", Time, index=True),
    # A pod's hold has no handle. It has its node's id instead, which is NULL once it has ended.
    Column("node_id", Id, index=True),
    Column("cluster", Name),
    Column("namespace", Name),
    Column("share", Document),
    Column("fraction", sa.Double),
    # The holder of ours that its cluster runs in, whose own hold already counts the card.
    Column("within_uuid", Uuid),
    # Cyborg's tables have it too. It is never pruned, because a rollback must list it.
    flag("imported"),
    Index(None, "ended_at", "host_name"),
)

arqs = table(
    "arqs",
    required("uuid", Uuid, unique=True),
    required("profile_id", Id, ForeignKey(profiles.c.id), index=True),
    required("group_index", sa.Integer),
    required("state", sa.String(32)),
    Column("failure", sa.Text),
    Column("project_id", Name, index=True),
    Column("hostname", Name),
    Column("provider_uuid", Uuid),
    Column("instance_uuid", Uuid, index=True),
    Column("handle_id", Id, ForeignKey(handles.c.id), unique=True),
    required("generation", sa.BigInteger, default=0),
    *timestamps(),
)

claims = table(
    "claims",
    required("uuid", Uuid, unique=True),
    # Made of its project and the caller's key. A claim that never got its cards gives it up.
    Column("key_hash", Hash, unique=True),
    required("state", sa.String(32), index=True),
    Column("reason", sa.Text),
    # What is shown in place of a reason that names who had a card open.
    Column("public_reason", sa.Text),
    required("project_id", Name),
    required("user_id", Name),
    required("profile_name", Name),
    # Set while it holds cards, so that the database refuses to delete its profile.
    Column("profile_id", Id, ForeignKey(profiles.c.id), index=True),
    Column("host_name", Name),
    required("created_at", Time),
    Column("expires_at", Time),
    flag("release_on_expiry"),
    Column("ended_at", Time),
    # Set before Placement is written, and cleared after its allocation has gone.
    required("allocated", sa.Boolean, server_default=sa.false(), index=True),
    # The expiry that its holder has been reminded of.
    Column("reminded_of", Time),
    # For a claim with no profile. `profile_name` then has the need in a few words.
    Column("need", Document),
    # Where and for how long it asked to be, with a profile or without.
    Column("asked_host", Name),
    Column("asked_selector", sa.Text),
    Column("duration_s", sa.BigInteger),
    # When it got its cards.
    Column("started_at", Time),
    # The processes that it ends with, the host whose agent watches them, and when that agent is to
    # be told, if it has not been yet.
    Column("program", Document),
    Column("watcher_id", Id, index=True),
    Column("tell_watcher_at", Time, index=True),
    # Where no agent can see them: the server's uptime when its client was last heard.
    Column("heard_uptime", sa.Double),
    # Set if it stands for some cards of a loan, which alone may end it.
    Column("loan_uuid", Uuid, index=True),
)

# `model/loans/records.py` describes the columns of these three.
loans = table(
    "loans",
    required("uuid", Uuid, unique=True),
    Column("key_hash", Hash, unique=True),
    required("cluster", Name),
    required("project_id", Name),
    Column("created_by", Name),
    required("need", sa.JSON),
    required("created_at", Time),
    Column("started_at", Time),
    Column("expires_at", Time),
    flag("evict_at_end"),
    Column("ended_at", Time, index=True),
    Column("reason", sa.Text),
    required("generation", sa.BigInteger, default=0),
)

# No foreign keys: a row outlives its hold, its claim and the hardware.
lent_cards = table(
    "lent_cards",
    required("uuid", Uuid, unique=True),
    required("loan_uuid", Uuid, index=True),
    required("claim_uuid", Uuid),
    required("host_id", Id, index=True),
    *(required(name, Name) for name in ("host_name", "address", "model")),
    *(required(name, Uuid) for name in ("device_uuid", "handle_uuid")),
    required("handle_key", sa.Text),
    Column("recalled_at", Time),
    flag("evict"),
    Column("step", sa.String(32)),
    Column("failure", sa.Text),
    required("pod_claims", sa.JSON),
    required("changed_at", Time),
    Column("idle_since", Time),
    Column("published_at", Time),
    Column("ended_at", Time, index=True),
)

lenders = table(
    "lenders",
    required("host_id", Id, ForeignKey(hosts.c.id, ondelete="CASCADE"), unique=True),
    required("cluster", Name),
    required("node", Name),
    flag("registered"),
    Column("failure", sa.Text),
    required("strays", sa.JSON),
    Column("wake_uuid", Uuid, index=True),
    # The host's `revision` when its agent was last woken.
    required("told_revision", sa.BigInteger, default=0),
)

# What a followed cluster shows of the DRA driver on each node, as a `SeenSlice`.
lent_slices = table(
    "lent_slices",
    required("cluster_id", Id),
    required("node", Name),
    required("seen", sa.JSON),
    sa.UniqueConstraint("cluster_id", "node"),
)
