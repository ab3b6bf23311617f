"""The schema as it is today. A change here needs a migration beside it."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey, Index, Table
from sqlalchemy.dialects import mysql

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Uuid = sa.String(36)
Name = sa.String(255)
Hash = sa.String(64)
# Always UTC, stored without a zone.
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")

# None is SQL's NULL, not JSON's.
Document = sa.JSON(none_as_null=True)


def _table(name: str, *items: Any) -> Table:
    # The prefix lets our tables share a database with Cyborg's.
    return Table(
        f"accelyard_{name}",
        metadata,
        Column("id", Id, primary_key=True),
        *items,
        sqlite_autoincrement=True,
    )


def _required(name: str, kind: Any, *items: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, *items, nullable=False, **options)


def _flag(name: str) -> Column[Any]:
    return _required(name, sa.Boolean, server_default=sa.false())


def _times() -> list[Column[Any]]:
    return [_required("created_at", Time), Column("updated_at", Time)]


hosts = _table(
    "hosts",
    _required("name", Name),
    # The name in lower case. Host names ignore case, and the three databases disagree on how to.
    _required("name_key", Name, unique=True),
    Column("fqdn", Name),
    Column("provider_name", Name),
    _required("drivers_named", sa.Boolean, default=True),
    # The compute node's resource provider, once found.
    Column("root_uuid", Uuid, unique=True),
    Column("root_name", Name),
    Column("credential_hash", Hash, unique=True),
    Column("retired_hash", Hash),
    Column("revoked_at", Time),
    Column("last_seen_at", Time),
    _required("last_seen_uptime", sa.Double),
    Column("silent_since", Time),
    # The digest of the last report that was applied in full.
    Column("digest", Hash),
    # What was wrong in the last report: the drivers that failed, and all else.
    Column("driver_failures", Document),
    _required("report_problems", sa.JSON, default=[]),
    Column("publish_problem", sa.Text),
    # Raised by every transaction that must run alone on this host's devices.
    _required("generation", sa.BigInteger, default=0),
    # Raised by every change that Placement must be told of.
    _required("revision", sa.BigInteger, default=0),
    _required("unpublished", sa.Boolean, default=False, index=True),
    Column("unpublished_since", Time),
    # Why an operator has taken all its devices out.
    Column("quarantine", sa.Text),
    Column("quarantined_at", Time),
    # Why it is being emptied, since when, and by when its holders should have left.
    Column("drain_reason", sa.Text),
    Column("drain_since", Time),
    Column("drain_by", Time),
    # An operator's keys and values.
    Column("labels", Document),
    # How its cards are wired, with the links that were last seen of those that a guest has.
    Column("topology", Document),
    # A hash that is the same for two host names of one machine.
    Column("machine", Hash, index=True),
    # The boot id of the kernel that its agent runs on. Unlike `boot_id`, it is never simulated.
    Column("runs_on", Uuid, index=True),
    _flag("sees_guests"),
    # Its agent can be asked for a fresh report.
    _flag("answers_checks"),
    # These two are as its agent reports them, and NULL if the agent does not.
    Column("agent_version", Name),
    Column("work_kinds", Document),
    # With [agent] enforce: the claims whose cards it has opened, or NULL if it closes no card;
    # whether it failed to apply its last rules; and what is wrong, which is NULL if it is off.
    Column("open_to", Document),
    _flag("enforcement_failed"),
    Column("enforcement_problems", Document),
    # Its kernel's id of this boot, and the number of the last line taken from that boot's log.
    Column("boot_id", sa.String(64)),
    Column("log_sequence", sa.BigInteger),
    # When it was last seen to have a new boot.
    Column("booted_at", Time),
    # Of the observations of health that were last applied.
    Column("health_digest", sa.String(64)),
    # The major version of its Nova, and whether Placement shows a Nova that attaches vGPUs.
    Column("nova_version", sa.Integer),
    _flag("root_attaches_mdev"),
    # Set for a Kubernetes node, which has no agent.
    Column("cluster_id", Id, index=True),
    Column("node", Document),
    # The name that Cyborg and its agents give the host. In Python it is `Host.cyborg_name`.
    Column("stock_name", Name, index=True),
    _required("created_at", Time),
)

devices = _table(
    "devices",
    _required("uuid", Uuid, unique=True),
    _required("host_id", Id, ForeignKey(hosts.c.id)),
    _required("address", Name),
    _required("driver", Name),
    _required("type", sa.String(32)),
    _required("vendor", Name),
    Column("product_id", Name),
    Column("serial", Name, index=True),
    _required("model", Name),
    Column("std_board_info", sa.Text),
    Column("vendor_board_info", sa.Text),
    _required("disabled", sa.Boolean, default=False),
    # Why it is disabled, if the operator said.
    Column("quarantine", sa.Text),
    Column("quarantined_at", Time),
    # Why it may hold somebody's data. It is neither cleaned nor offered until an operator acts.
    Column("withheld", sa.Text),
    Column("withheld_at", Time),
    _required("presence", sa.String(32)),
    Column("presence_reason", sa.Text),
    Column("presence_since", Time),
    Column("card_uuid", Name),
    Column("parent_address", Name),
    Column("model_name", Name),
    Column("numa_node", sa.Integer),
    Column("iommu_group", sa.Integer),
    Column("kernel_driver", Name),
    Column("memory_mib", sa.BigInteger),
    Column("healthy", sa.Boolean),
    Column("health_reason", sa.Text),
    Column("unhealthy_since", Time),
    # These five sum up its card's open faults. Only `faults.refresh` writes them.
    Column("fault", sa.Text),
    Column("faulted_at", Time),
    Column("fault_warning", sa.Text),
    Column("fault_warning_at", Time),
    _flag("health_overruled"),
    Column("unusable", sa.Text),
    Column("host_driver_problem", sa.Text),
    Column("runtime_ids", Document),
    Column("partitions", Document),
    Column("warnings", Document),
    Column("readings", Document),
    Column("readings_at", Time),
    # For a cluster's card, these hold what the cluster says, what exporters add, and how to know it
    # again.
    Column("card", Document),
    Column("identity", Document),
    Column("signals", Document),
    Column("id_key", Name, index=True),
    Column("place_key", Name, index=True),
    # These link the two records of a card that an agent and a cluster both report, as
    # `duplicates.py` describes. `twin_uuid` is the other record's UUID, and in Python
    # `duplicate_uuid`.
    Column("twin_uuid", Uuid, index=True),
    Column("in_cluster", sa.Text),
    # The physical card in this slot, or the last one if it is missing. It is NULL only from an
    # upgrade or an import until a server starts.
    Column("card_id", Id, index=True),
    Column("board_serial", Name),
    Column("driver_version", Name),
    Column("firmware_version", Name),
    Column("part_number", Name),
    # For a device that hosts share: the names of those on which its slots may be held now.
    Column("reached_from", Document),
    # What its host's topology says of it. NULL if that is nothing.
    Column("links", Document),
    *_times(),
    sa.UniqueConstraint("host_id", "address"),
)

# What each host last said of each device that it shares with others.
shared_reports = _table(
    "shared_reports",
    _required("host_id", Id, ForeignKey(hosts.c.id)),
    _required("address", Name),
    _required("driver", Name),
    _required("device", sa.JSON),
    _required("digest", Hash),
    _required("slots_digest", Hash),
    _required("unhealthy", sa.Boolean),
    Column("problem", sa.Text),
    _required("reached_from", sa.JSON),
    sa.UniqueConstraint("host_id", "address"),
)

# Physical cards. A row outlives its devices, and has the last that was known of each fact.
cards = _table(
    "cards",
    _required("uuid", Uuid, unique=True),
    _required("vendor", Name),
    Column("product_id", Name),
    _required("model", Name),
    Column("card_uuid", Name),
    Column("serial", Name),
    Column("board_serial", Name),
    # Those three in their normal form, or NULL for a placeholder. Cards may share a serial.
    Column("uuid_key", Name, index=True),
    Column("serial_key", Name, index=True),
    Column("board_key", Name, index=True),
    Column("driver_version", Name),
    Column("firmware_version", Name),
    Column("part_number", Name),
    _required("created_at", Time),
)

# The time for which a device was a card. The device's events and holds of that time are the card's.
card_stays = _table(
    "card_stays",
    _required("card_id", Id, ForeignKey(cards.c.id, ondelete="CASCADE"), index=True),
    # No foreign keys: a stay outlives its device and its host.
    _required("device_uuid", Uuid, index=True),
    _required("host_id", Id, index=True),
    _required("host_name", Name),
    _required("address", Name),
    _required("started_at", Time),
    # When its host stopped reporting it, and when the device got another card or was forgotten.
    Column("left_at", Time),
    Column("ended_at", Time),
)

# Neither of these two has a unique key, since two cards that prove to be one pool their rows.
faults = _table(
    "faults",
    _required("card_id", Id, ForeignKey(cards.c.id, ondelete="CASCADE"), index=True),
    _required("rule", sa.String(64)),
    _required("reason", sa.Text),
    _required("effect", sa.String(32)),
    _required("recovery", sa.String(32)),
    _required("is_state", sa.Boolean),
    _required("occurrences", sa.BigInteger),
    _required("first_at", Time),
    _required("last_at", Time),
    # When the breaker let it withdraw its card. From then its host counts towards a trip.
    Column("counted_at", Time, index=True),
    Column("ended_at", Time, index=True),
    Column("ending", sa.String(32)),
    # These are copies, because the card may move.
    _required("host_id", Id),
    _required("host_name", Name),
    _required("address", Name),
    _required("device_uuid", Uuid),
)

error_counts = _table(
    "error_counts",
    _required("card_id", Id, ForeignKey(cards.c.id, ondelete="CASCADE"), index=True),
    _required("rule", sa.String(64)),
    _required("by_cluster", sa.Boolean),
    _required("total", sa.BigInteger),
    Column("last_at", Time),
    Column("reading", sa.BigInteger),
    Column("boot_id", sa.String(64)),
    _required("recent", sa.BigInteger),
    Column("recent_since", Time),
)

# The work that resets or checks a card. These are counted by the card, wherever it has been.
recoveries = _table(
    "recoveries",
    _required("card_id", Id, ForeignKey(cards.c.id, ondelete="CASCADE"), index=True),
    _required("work_uuid", Uuid, unique=True),
    _required("cause", sa.String(32)),
    _required("created_at", Time),
    Column("began_at", Time),
)

# The circuit breaker. One row.
breaker = _table(
    "breaker",
    # Raised by every transaction that asks it, so that they run one at a time.
    _required("generation", sa.BigInteger),
    Column("tripped_at", Time),
    Column("reason", sa.Text),
    Column("reset_at", Time),
    Column("rules_digest", sa.String(64)),
)

deployables = _table(
    "deployables",
    _required("uuid", Uuid, unique=True),
    _required("device_id", Id, ForeignKey(devices.c.id), index=True),
    _required("name", Name),
    _required("provider_uuid", Uuid, unique=True),
    _required("driver_name", Name),
    _required("resource_class", Name),
    _required("total", sa.Integer),
    # Every trait that we ever put on the provider. Any other there is someone else's.
    _required("published_traits", sa.JSON, default=[]),
    Column("missing_since", Time, index=True),
    Column("left_to_nova", sa.Text),
    # Placement has the same card as a provider that is not ours.
    _flag("has_nova_provider"),
    _flag("whole"),
    _flag("programmable"),
    # What the card shows, and the image that we wrote to make it so.
    Column("function_id", Name),
    Column("bitstream_id", Uuid),
    # The project whose holder it was written for.
    Column("written_for", Name),
    # It may hold the images of several projects. `written_for` is then NULL.
    _flag("written_for_several"),
    Column("fence", sa.Text),
    Column("fenced_at", Time),
    # Why it is withdrawn for a change of its card's layout. Only `layouts/progress.py` writes it.
    Column("reshaping", sa.Text),
    Column("cleaning", Name),
    _flag("keeps_data"),
    # Which partition of its card it is, as a `Part`.
    Column("part", sa.JSON(none_as_null=True)),
    # Cyborg named it, and it keeps that name whatever our driver would call it.
    _flag("from_cyborg"),
    *_times(),
)

attributes = _table(
    "attributes",
    _required("uuid", Uuid, unique=True),
    _required("deployable_id", Id, ForeignKey(deployables.c.id), index=True),
    _required("key", Name),
    _required("value", sa.Text),
    _required("by_operator", sa.Boolean, default=False),
    *_times(),
)

handles = _table(
    "handles",
    _required("uuid", Uuid, unique=True),
    _required("deployable_id", Id, ForeignKey(deployables.c.id), index=True),
    _required("type", sa.String(32)),
    _required("info", sa.JSON),
    _required("missing", sa.Boolean, default=False),
    _flag("dirty"),
    Column("error", sa.Text),
    Column("failed_at", Time),
    # Who had it open at the last full report.
    Column("guest", sa.Text),
    Column("guest_uuid", Uuid),
    # Who has it although nobody holds it, and since when. In Python it is `unmanaged_user`.
    Column("stranger", sa.Text),
    Column("stranger_since", Time),
    # Set by a release, and cleared by the report that names it.
    Column("check_uuid", Uuid, index=True),
)

# Drives that left without being erased, and that no row of `devices` describes any more.
unerased = _table("unerased", _required("serial", Name, index=True), _required("place", sa.Text))

profiles = _table(
    "profiles",
    _required("uuid", Uuid, unique=True),
    _required("name", Name),
    _required("name_key", Name, unique=True),
    Column("description", sa.Text),
    _required("groups", sa.JSON),
    _required("created_at", Time),
)

holds = _table(
    "holds",
    # One holder per handle: this constraint is the promise. An ended hold has NULL here.
    Column("handle_id", Id, ForeignKey(handles.c.id), unique=True),
    _required("kind", sa.String(32)),
    _required("holder_uuid", Uuid, index=True),
    # The consumer in Placement: an instance, or a claim.
    Column("instance_uuid", Uuid, index=True),
    # Its holder waits for device work, and has not used the handle.
    _required("waiting", sa.Boolean, server_default=sa.false(), index=True),
    # A copy of the profile's group that it serves. NULL once it has ended.
    Column("profile_group", Document),
    # Raised by every change that a release must see, since a release may not lock the host.
    _required("generation", sa.BigInteger, server_default="0"),
    Column("project_id", Name),
    _required("user_id", Name),
    # These are copies, because history outlives the hardware and the profile.
    _required("host_name", Name),
    _required("device_uuid", Uuid, index=True),
    _required("address", Name),
    _required("vendor", Name),
    _required("model", Name),
    _required("resource_class", Name),
    _required("handle_uuid", Uuid),
    _required("profile_name", Name),
    _required("started_at", Time),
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
    _flag("imported"),
    Index(None, "ended_at", "host_name"),
)

arqs = _table(
    "arqs",
    _required("uuid", Uuid, unique=True),
    _required("profile_id", Id, ForeignKey(profiles.c.id), index=True),
    _required("group_index", sa.Integer),
    _required("state", sa.String(32)),
    Column("failure", sa.Text),
    Column("project_id", Name, index=True),
    Column("hostname", Name),
    Column("provider_uuid", Uuid),
    Column("instance_uuid", Uuid, index=True),
    Column("handle_id", Id, ForeignKey(handles.c.id), unique=True),
    _required("generation", sa.BigInteger, default=0),
    *_times(),
)

work = _table(
    "work",
    _required("uuid", Uuid, unique=True),
    _required("kind", sa.String(32)),
    _required("state", sa.String(32), index=True),
    # No foreign keys: work that has ended outlives the hardware.
    _required("host_id", Id),
    # Work with no handle concerns the whole device. It names a deployable only to write its region.
    Column("deployable_id", Id),
    Column("handle_id", Id),
    _required("device_uuid", Uuid),
    _required("subject", sa.Text),
    Column("instance_uuid", Uuid),
    Column("project_id", Name),
    # The drive that it erased. Another may take that one's slot.
    Column("erased_serial", Name),
    Column("source", Document),
    Column("reshape", Document),
    Column("note", sa.Text),
    Column("percent", sa.Integer),
    Column("reason", sa.Text),
    Column("log", sa.Text),
    Column("deadline", Time),
    _required("created_at", Time),
    Column("finished_at", Time),
    Index(None, "handle_id", "device_uuid"),
)

# Each card that its driver can reshape. A split card may be several devices, so it goes by address.
# `LayoutRecord` describes the columns.
layouts = _table(
    "layouts",
    _required("host_id", Id, ForeignKey(hosts.c.id, ondelete="CASCADE")),
    _required("address", Name),
    _required("driver", Name),
    _required("card", sa.JSON),
    _flag("is_readable"),
    Column("device_uuid", Uuid, index=True),
    Column("wanted", Document),
    Column("applied", Document),
    _flag("when_idle"),
    _flag("on_demand"),
    _required("is_pending", sa.Boolean, server_default=sa.false(), index=True),
    Column("work_uuid", Uuid),
    Column("note", sa.Text),
    Column("failure", sa.Text),
    Column("failed_at", Time),
    _required("failures", sa.Integer, server_default="0"),
    Column("fence", sa.Text),
    sa.UniqueConstraint("host_id", "address"),
)

images = _table(
    "images",
    _required("uuid", Uuid, unique=True),
    _required("name", Name),
    _required("sha256", Hash),
    _required("size", sa.BigInteger),
    _required("used_at", Time),
)

image_parts = _table(
    "image_parts",
    _required("image_id", Id, ForeignKey(images.c.id)),
    _required("number", sa.Integer),
    _required("data", sa.LargeBinary().with_variant(mysql.MEDIUMBLOB(), "mysql")),
    sa.UniqueConstraint("image_id", "number"),
)

clusters = _table(
    "clusters",
    _required("name", Name, unique=True),
    _required("followed_at", Time),
    Column("heard_at", Time),
    Column("stale_reason", sa.Text),
    _required("problems", sa.JSON, default=[]),
    Column("telemetry_at", Time),
    _required("telemetry_problems", sa.JSON, default=[]),
    # Sentences on how it is lent cards on demand. Null if it is not.
    Column("on_demand", sa.JSON(none_as_null=True)),
)

# Device plugins' resources. They are not devices: Kubernetes does not say which cards they are.
pools = _table(
    "pools",
    _required("uuid", Uuid, unique=True),
    _required("host_id", Id, ForeignKey(hosts.c.id)),
    _required("resource", Name),
    _required("pool", sa.JSON),
    _required("presence", sa.String(32)),
    Column("presence_reason", sa.Text),
    Column("readings", Document),
    *_times(),
    sa.UniqueConstraint("host_id", "resource"),
)

claims = _table(
    "claims",
    _required("uuid", Uuid, unique=True),
    # Made of its project and the caller's key. A claim that never got its cards gives it up.
    Column("key_hash", Hash, unique=True),
    _required("state", sa.String(32), index=True),
    Column("reason", sa.Text),
    # What is shown in place of a reason that names who had a card open.
    Column("public_reason", sa.Text),
    _required("project_id", Name),
    _required("user_id", Name),
    _required("profile_name", Name),
    # Set while it holds cards, so that the database refuses to delete its profile.
    Column("profile_id", Id, ForeignKey(profiles.c.id), index=True),
    Column("host_name", Name),
    _required("created_at", Time),
    Column("expires_at", Time),
    _flag("release_on_expiry"),
    Column("ended_at", Time),
    # Set before Placement is written, and cleared after its allocation has gone.
    _flag("allocated"),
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
loans = _table(
    "loans",
    _required("uuid", Uuid, unique=True),
    Column("key_hash", Hash, unique=True),
    _required("cluster", Name),
    _required("project_id", Name),
    Column("created_by", Name),
    _required("need", sa.JSON),
    _required("created_at", Time),
    Column("started_at", Time),
    Column("expires_at", Time),
    _flag("evict_at_end"),
    Column("ended_at", Time, index=True),
    Column("reason", sa.Text),
    _required("generation", sa.BigInteger, default=0),
)

# No foreign keys: a row outlives its hold, its claim and the hardware.
lent_cards = _table(
    "lent_cards",
    _required("uuid", Uuid, unique=True),
    _required("loan_uuid", Uuid, index=True),
    _required("claim_uuid", Uuid),
    _required("host_id", Id, index=True),
    *(_required(name, Name) for name in ("host_name", "address", "model")),
    *(_required(name, Uuid) for name in ("device_uuid", "handle_uuid")),
    _required("handle_key", sa.Text),
    Column("recalled_at", Time),
    _flag("evict"),
    Column("step", sa.String(32)),
    Column("failure", sa.Text),
    _required("pod_claims", sa.JSON),
    _required("changed_at", Time),
    Column("idle_since", Time),
    Column("published_at", Time),
    Column("ended_at", Time, index=True),
)

lenders = _table(
    "lenders",
    _required("host_id", Id, ForeignKey(hosts.c.id, ondelete="CASCADE"), unique=True),
    _required("cluster", Name),
    _required("node", Name),
    _flag("registered"),
    Column("failure", sa.Text),
    _required("strays", sa.JSON),
    Column("wake_uuid", Uuid, index=True),
    # The host's `revision` when its agent was last woken.
    _required("told_revision", sa.BigInteger, default=0),
)

# What a followed cluster shows of the DRA driver on each node, as a `SeenSlice`.
lent_slices = _table(
    "lent_slices",
    _required("cluster_id", Id),
    _required("node", Name),
    _required("seen", sa.JSON),
    sa.UniqueConstraint("cluster_id", "node"),
)

quotas = _table(
    "quotas",
    # Each of these three is empty for a quota that is not of one project, user or model.
    _required("project_id", Name),
    _required("user_id", Name),
    _required("model_key", sa.String(80)),
    # As it was typed.
    Column("model", Name),
    # NULL leaves a limit to the default quota, and -1 lifts it.
    Column("cards", sa.Double),
    Column("cards_per_user", sa.Double),
    Column("longest_s", sa.BigInteger),
    # Raised by every transaction that counts cards against it, so that they run one at a time.
    _required("generation", sa.BigInteger, default=0),
    sa.UniqueConstraint("project_id", "user_id", "model_key"),
)

reservations = _table(
    "reservations",
    _required("uuid", Uuid, unique=True),
    _required("state", sa.String(32), index=True),
    _required("project_id", Name),
    _required("user_id", Name),
    _required("need", sa.JSON),
    Column("note", sa.Text),
    _required("starts_at", Time),
    _required("ends_at", Time),
    _required("created_at", Time),
    Column("ended_at", Time),
    # Raised by every change, of its cards too.
    _required("generation", sa.BigInteger, default=0),
    # How many of its cards cannot be counted on and have no replacement, and why.
    _required("missing", sa.Integer, default=0),
    Column("problem", sa.Text),
    # Since when its project has held none of its cards: by the wall clock, and by the uptime.
    Column("unused_since", Time),
    Column("unused_uptime", sa.Double),
    # Its project has been told that it is about to lapse.
    _flag("warned"),
)

# A row keeps its device from Nova. It has no reservation once that has given the device up, and
# stays until no claim holds the device. A device may be forgotten, so it is not a foreign key.
reserved_cards = _table(
    "reserved_cards",
    Column("reservation_id", Id, ForeignKey(reservations.c.id), index=True),
    _required("device_uuid", Uuid, index=True),
    _required("host_id", Id),
)

# The times for which held cards were measured. What no row covers is unknown.
busy_spans = _table(
    "busy_spans",
    _required("hold_id", Id, ForeignKey(holds.c.id, ondelete="CASCADE")),
    _required("started_at", Time),
    _required("ended_at", Time, index=True),
    _required("busy_share", sa.Double),
    Column("idle_since", Time),
    sa.UniqueConstraint("hold_id", "started_at"),
)

# The claims whose owners have been told that they are idle. A job deletes the rows of ended ones.
idle_claims = _table(
    "idle_claims",
    _required("claim_uuid", Uuid, unique=True),
    _required("since", Time),
    Column("ends_at", Time),
)

# The Unix users who were using a card at its host's last full report.
card_users = _table(
    "card_users",
    _required("device_id", Id, ForeignKey(devices.c.id, ondelete="CASCADE"), index=True),
    # NULL stands for the whole device. No foreign key: the report that drops a handle drops this.
    Column("handle_id", Id),
    _required("user_name", Name),
    _required("pid", sa.Integer),
    _required("program", Name),
    _required("is_system", sa.Boolean),
    # Since when they are known not to hold it, and whether they have been told.
    Column("unclaimed_since", Time),
    _flag("told"),
)

# A claim has a row here from when it is queued until its owner knows that it has started.
waiters = _table(
    "waiters",
    _required("claim_id", Id, ForeignKey(claims.c.id, ondelete="CASCADE"), unique=True),
    # The uptime at which its client last asked, and how often it has. NULL if it has no client.
    Column("heard_uptime", sa.Double),
    _required("polls", sa.BigInteger, default=0),
    _flag("told"),
    # Since when it has been the first of its user's waiters.
    Column("first_since", Time),
    Column("tried_at", Time),
    # Where its profile's images are.
    Column("sources", Document),
    # The waiter whose cards it was lent, and when that needs them. The row stays while that waits.
    Column("passed_id", Id),
    Column("leave_by", Time),
)

queue_places = _table(
    "queue_places",
    _required("part", sa.Integer, unique=True),
    _required("places", sa.Text().with_variant(mysql.LONGTEXT(), "mysql")),
)

nova_devices = _table(
    "nova_devices",
    _required("uuid", Uuid, unique=True),
    _required("host_name", Name),
    _required("address", Name),
    _required("kind", sa.String(32)),
    _required("resource_class", Name),
    _required("total", sa.Integer),
    _required("reserved", sa.Integer),
    _required("traits", sa.JSON),
    _required("generation", sa.BigInteger),
    Column("stale_reason", sa.Text),
)

# At most one row.
imports = _table(
    "imports",
    _required("source", sa.Text),
    Column("source_url", sa.Text),
    _required("fingerprint", Hash),
    _required("imported_at", Time),
    Column("served_at", Time),
)

# The result of the doctor's last run. At most one row.
checkups = _table("checkups", _required("at", Time), _required("result", sa.JSON))

outbox = _table(
    "outbox",
    _required("events", sa.JSON),
    _required("attempts", sa.Integer, default=0),
    _required("due_at", Time),
    _required("created_at", Time),
    Index(None, "due_at"),
)

# Who is to be notified, as the configuration last said. A URL holds secrets, so none is here.
receivers = _table(
    "receivers", _required("name", Name, unique=True), _required("audience", sa.String(32))
)

# What a receiver has still to be told. Notices with one project and user go in one message. Both
# are empty, except for the receiver that writes to holders.
notices = _table(
    "notices",
    _required("receiver", Name, index=True),
    _required("project_id", Name),
    _required("user_id", Name),
    _required("kind", sa.String(64)),
    _required("notice", sa.JSON),
    _required("created_at", Time),
)

messages = _table(
    "messages",
    _required("uuid", Uuid, unique=True),
    _required("receiver", Name),
    _required("project_id", Name),
    _required("user_id", Name),
    _required("state", sa.String(32)),
    # It never changes, so every attempt sends the same.
    _required("digest", sa.JSON),
    _required("attempts", sa.Integer),
    Column("error", sa.Text),
    _required("created_at", Time, index=True),
    Column("due_at", Time),
    Column("finished_at", Time),
    Index(None, "state", "receiver"),
)

# The events: who did what.
history = _table(
    "history",
    _required("at", Time, index=True),
    Column("user_id", Name),
    Column("project_id", Name),
    _required("action", sa.String(64)),
    _required("subject", Name, index=True),
    Column("detail", sa.Text),
    # What a project reads in place of a detail that names who had a card open.
    Column("public_detail", sa.Text),
)

# The devices that an event is about, where its subject is their host.
event_devices = _table(
    "event_devices",
    _required("event_id", Id, ForeignKey(history.c.id, ondelete="CASCADE"), index=True),
    _required("local_id", Name),
)

tokens = _table(
    "tokens",
    _required("secret_hash", Hash, unique=True),
    _required("kind", sa.String(32)),
    _required("name", Name),
    Column("project_id", Name),
    _required("roles", sa.JSON),
    _required("created_at", Time),
    Column("expires_at", Time),
    Column("revoked_at", Time),
    # Set if it was made on a host's word, and is good for that host's cards only.
    Column("host_name", Name),
)

users = _table(
    "users",
    # That of their Unix account. Their claims, holds and events have it as `user_id`.
    _required("name", Name, unique=True),
    _required("project_id", Name),
    _required("role", sa.String(32)),
    Column("full_name", Name),
    Column("email", Name),
    _required("created_at", Time),
    Column("removed_at", Time),
)

# The authority that signs the certificates which servers make for themselves. At most one row.
authority = _table(
    "authority",
    _required("certificate", sa.Text),
    _required("private_key", sa.Text),
    _required("in_use", sa.Boolean),
    _required("created_at", Time),
)

sessions = _table(
    "sessions",
    _required("secret_hash", Hash, unique=True),
    # The user's token, encrypted with the secret, which only the browser has.
    _required("sealed", sa.Text),
    _required("label", sa.Text),
    _required("is_link", sa.Boolean),
    _required("expires_at", Time),
)

# Samples are timed in Unix seconds, which all three databases can round alike.
fleet_samples = _table(
    "fleet_samples",
    _required("at", sa.BigInteger, unique=True),
    *(Column(name, sa.Double) for name in ("allocation", "utilization", "memory")),
)

host_samples = _table(
    "host_samples",
    _required("host_id", Id),
    _required("at", sa.BigInteger),
    _required("kept_until", sa.BigInteger, index=True),
    Column("allocation", sa.Double),
    _required("cards", sa.JSON),
    sa.UniqueConstraint("host_id", "at"),
)

leases = _table(
    "leases",
    _required("name", Name, unique=True),
    _required("owner", Uuid),
    _required("expires_at", Time),
)

# One row: for how many seconds some server has been up to take agents' reports.
uptime = _table("uptime", _required("seconds", sa.Double))
