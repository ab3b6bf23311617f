"""How people share cards: users, quotas, reservations, the queue, and use."""

import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey
from sqlalchemy.dialects import mysql

from accelyard.store.tables.columns import (
    Document,
    Id,
    Name,
    Time,
    Uuid,
    flag,
    required,
    table,
)
from accelyard.store.tables.hardware import (
    devices,
)
from accelyard.store.tables.holders import (
    claims,
    holds,
)

quotas = table(
    "quotas",
    # Each of these three is empty for a quota that is not of one project, user or model.
    required("project_id", Name),
    required("user_id", Name),
    required("model_key", sa.String(80)),
    # As it was typed.
    Column("model", Name),
    # NULL leaves a limit to the default quota, and -1 lifts it.
    Column("cards", sa.Double),
    Column("cards_per_user", sa.Double),
    Column("longest_s", sa.BigInteger),
    # Raised by every transaction that counts cards against it, so that they run one at a time.
    required("generation", sa.BigInteger, default=0),
    sa.UniqueConstraint("project_id", "user_id", "model_key"),
)

reservations = table(
    "reservations",
    required("uuid", Uuid, unique=True),
    required("state", sa.String(32), index=True),
    required("project_id", Name),
    required("user_id", Name),
    required("need", sa.JSON),
    Column("note", sa.Text),
    required("starts_at", Time),
    required("ends_at", Time),
    required("created_at", Time),
    Column("ended_at", Time),
    # Raised by every change, of its cards too.
    required("generation", sa.BigInteger, default=0),
    # How many of its cards cannot be counted on and have no replacement, and why.
    required("missing", sa.Integer, default=0),
    Column("problem", sa.Text),
    # Since when its project has held none of its cards: by the wall clock, and by the uptime.
    Column("unused_since", Time),
    Column("unused_uptime", sa.Double),
    # Its project has been told that it is about to lapse.
    flag("warned"),
)

# A row keeps its device from Nova. It has no reservation once that has given the device up, and
# stays until no claim holds the device. A device may be forgotten, so it is not a foreign key.
reserved_cards = table(
    "reserved_cards",
    Column("reservation_id", Id, ForeignKey(reservations.c.id), index=True),
    required("device_uuid", Uuid, index=True),
    required("host_id", Id),
)

# The times for which held cards were measured. What no row covers is unknown.
busy_spans = table(
    "busy_spans",
    required("hold_id", Id, ForeignKey(holds.c.id, ondelete="CASCADE")),
    required("started_at", Time),
    required("ended_at", Time, index=True),
    required("busy_share", sa.Double),
    Column("idle_since", Time),
    sa.UniqueConstraint("hold_id", "started_at"),
)

# The claims whose owners have been told that they are idle. A job deletes the rows of ended ones.
idle_claims = table(
    "idle_claims",
    required("claim_uuid", Uuid, unique=True),
    required("since", Time),
    Column("ends_at", Time),
)

# The Unix users who were using a card at its host's last full report.
card_users = table(
    "card_users",
    required("device_id", Id, ForeignKey(devices.c.id, ondelete="CASCADE"), index=True),
    # NULL stands for the whole device. No foreign key: the report that drops a handle drops this.
    Column("handle_id", Id),
    required("user_name", Name),
    required("pid", sa.Integer),
    required("program", Name),
    required("is_system", sa.Boolean),
    # Since when they are known not to hold it, and whether they have been told.
    Column("unclaimed_since", Time),
    flag("told"),
)

# A claim has a row here from when it is queued until its owner knows that it has started.
waiters = table(
    "waiters",
    required("claim_id", Id, ForeignKey(claims.c.id, ondelete="CASCADE"), unique=True),
    # The uptime at which its client last asked, and how often it has. NULL if it has no client.
    Column("heard_uptime", sa.Double),
    required("polls", sa.BigInteger, default=0),
    flag("told"),
    # Since when it has been the first of its user's waiters.
    Column("first_since", Time),
    Column("tried_at", Time),
    # Where its profile's images are.
    Column("sources", Document),
    # The waiter whose cards it was lent, and when that needs them. The row stays while that waits.
    Column("passed_id", Id),
    Column("leave_by", Time),
)

queue_places = table(
    "queue_places",
    required("part", sa.Integer, unique=True),
    required("places", sa.Text().with_variant(mysql.LONGTEXT(), "mysql")),
)

users = table(
    "users",
    # That of their Unix account. Their claims, holds and events have it as `user_id`.
    required("name", Name, unique=True),
    required("project_id", Name),
    required("role", sa.String(32)),
    Column("full_name", Name),
    Column("email", Name),
    required("created_at", Time),
    Column("removed_at", Time),
)
