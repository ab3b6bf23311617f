"""The server's own records: access, messages, history and leases."""

import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey, Index

from accelyard.store.tables.columns import (
    Hash,
    Id,
    Name,
    Time,
    Uuid,
    required,
    table,
)

# At most one row.
imports = table(
    "imports",
    required("source", sa.Text),
    Column("source_url", sa.Text),
    required("fingerprint", Hash),
    required("imported_at", Time),
    Column("served_at", Time),
)

# The result of the doctor's last run. At most one row.
checkups = table("checkups", required("at", Time), required("result", sa.JSON))

outbox = table(
    "outbox",
    required("events", sa.JSON),
    required("attempts", sa.Integer, default=0),
    required("due_at", Time),
    required("created_at", Time),
    Index(None, "due_at"),
)

# Who is to be notified, as the configuration last said. A URL holds secrets, so none is here.
receivers = table(
    "receivers", required("name", Name, unique=True), required("audience", sa.String(32))
)

# What a receiver has still to be told. Notices with one project and user go in one message. Both
# are empty, except for the receiver that writes to holders.
notices = table(
    "notices",
    required("receiver", Name, index=True),
    required("project_id", Name),
    required("user_id", Name),
    required("kind", sa.String(64)),
    required("notice", sa.JSON),
    required("created_at", Time),
)

messages = table(
    "messages",
    required("uuid", Uuid, unique=True),
    required("receiver", Name),
    required("project_id", Name),
    required("user_id", Name),
    required("state", sa.String(32)),
    # It never changes, so every attempt sends the same.
    required("digest", sa.JSON),
    required("attempts", sa.Integer),
    Column("error", sa.Text),
    required("created_at", Time, index=True),
    Column("due_at", Time),
    Column("finished_at", Time),
    Index(None, "state", "receiver"),
)

# The events: who did what.
history = table(
    "history",
    required("at", Time, index=True),
    Column("user_id", Name),
    Column("project_id", Name),
    required("action", sa.String(64)),
    required("subject", Name, index=True),
    Column("detail", sa.Text),
    # What a project reads in place of a detail that names who had a card open.
    Column("public_detail", sa.Text),
)

# The devices that an event is about, where its subject is their host.
event_devices = table(
    "event_devices",
    required("event_id", Id, ForeignKey(history.c.id, ondelete="CASCADE"), index=True),
    required("local_id", Name),
)

tokens = table(
    "tokens",
    required("secret_hash", Hash, unique=True),
    required("kind", sa.String(32)),
    required("name", Name),
    Column("project_id", Name),
    required("roles", sa.JSON),
    required("created_at", Time),
    Column("expires_at", Time),
    Column("revoked_at", Time),
    # Set if it was made on a host's word, and is good for that host's cards only.
    Column("host_name", Name),
)

# The authority that signs the certificates which servers make for themselves. At most one row.
authority = table(
    "authority",
    required("certificate", sa.Text),
    required("private_key", sa.Text),
    required("in_use", sa.Boolean),
    required("created_at", Time),
)

sessions = table(
    "sessions",
    required("secret_hash", Hash, unique=True),
    # The user's token, encrypted with the secret, which only the browser has.
    required("sealed", sa.Text),
    required("label", sa.Text),
    required("is_link", sa.Boolean),
    required("expires_at", Time),
)

# Samples are timed in Unix seconds, which all three databases can round alike.
fleet_samples = table(
    "fleet_samples",
    required("at", sa.BigInteger, unique=True),
    *(Column(name, sa.Double) for name in ("allocation", "utilization", "memory")),
)

host_samples = table(
    "host_samples",
    required("host_id", Id),
    required("at", sa.BigInteger),
    required("kept_until", sa.BigInteger, index=True),
    Column("allocation", sa.Double),
    required("cards", sa.JSON),
    sa.UniqueConstraint("host_id", "at"),
)

leases = table(
    "leases",
    required("name", Name, unique=True),
    required("owner", Uuid),
    required("expires_at", Time),
)

# One row: for how many seconds some server has been up to take agents' reports.
uptime = table("uptime", required("seconds", sa.Double))

# The processes of the running servers. `Replica` describes the columns.
replicas = table(
    "replicas",
    required("uuid", Uuid, unique=True),
    required("host_name", Name),
    required("pid", sa.Integer),
    required("version", Name),
    required("revision", sa.String(32)),
    required("started_at", Time),
    required("seen_at", Time),
)

# One row: the schema that a release must have, at least, to use the database.
compatibility = table(
    "compatibility",
    required("oldest_revision", sa.String(32)),
    # Raised by a replica that joins and by an upgrade, so that they run one at a time.
    required("generation", sa.BigInteger),
)
