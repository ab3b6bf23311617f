"""Hosts, their devices, and the health of their cards."""

import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey, Index
from sqlalchemy.dialects import mysql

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

hosts = table(
    "hosts",
    required("name", Name),
    # The name in lower case. Host names ignore case, and the three databases disagree on how to.
    required("name_key", Name, unique=True),
    Column("fqdn", Name),
    Column("provider_name", Name),
    required("drivers_named", sa.Boolean, default=True),
    # The compute node's resource provider, once found.
    Column("root_uuid", Uuid, unique=True),
    Column("root_name", Name),
    Column("credential_hash", Hash, unique=True),
    Column("retired_hash", Hash),
    Column("revoked_at", Time),
    Column("last_seen_at", Time),
    required("last_seen_uptime", sa.Double),
    Column("silent_since", Time),
    # The digest of the last report that was applied in full.
    Column("digest", Hash),
    # What was wrong in the last report: the drivers that failed, and all else.
    Column("driver_failures", Document),
    required("report_problems", sa.JSON, default=[]),
    Column("publish_problem", sa.Text),
    # Raised by every transaction that must run alone on this host's devices.
    required("generation", sa.BigInteger, default=0),
    # Raised by every change that Placement must be told of.
    required("revision", sa.BigInteger, default=0),
    required("unpublished", sa.Boolean, default=False, index=True),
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
    flag("sees_guests"),
    # Its agent can be asked for a fresh report.
    flag("answers_checks"),
    # These two are as its agent reports them, and NULL if the agent does not.
    Column("agent_version", Name),
    Column("work_kinds", Document),
    # With [agent] enforce: the claims whose cards it has opened, or NULL if it closes no card;
    # whether it failed to apply its last rules; and what is wrong, which is NULL if it is off.
    Column("open_to", Document),
    flag("enforcement_failed"),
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
    flag("root_attaches_mdev"),
    # Set for a Kubernetes node, which has no agent.
    Column("cluster_id", Id, index=True),
    Column("node", Document),
    # The name that Cyborg and its agents give the host. In Python it is `Host.cyborg_name`.
    Column("stock_name", Name, index=True),
    required("created_at", Time),
)

devices = table(
    "devices",
    required("uuid", Uuid, unique=True),
    required("host_id", Id, ForeignKey(hosts.c.id)),
    required("address", Name),
    required("driver", Name),
    required("type", sa.String(32)),
    required("vendor", Name),
    Column("product_id", Name),
    Column("serial", Name, index=True),
    required("model", Name),
    Column("std_board_info", sa.Text),
    Column("vendor_board_info", sa.Text),
    required("disabled", sa.Boolean, default=False),
    # Why it is disabled, if the operator said.
    Column("quarantine", sa.Text),
    Column("quarantined_at", Time),
    # Why it may hold somebody's data. It is neither cleaned nor offered until an operator acts.
    Column("withheld", sa.Text),
    Column("withheld_at", Time),
    required("presence", sa.String(32)),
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
    flag("health_overruled"),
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
    *timestamps(),
    sa.UniqueConstraint("host_id", "address"),
)

# What each host last said of each device that it shares with others.
shared_reports = table(
    "shared_reports",
    required("host_id", Id, ForeignKey(hosts.c.id)),
    required("address", Name),
    required("driver", Name),
    required("device", sa.JSON),
    required("digest", Hash),
    required("slots_digest", Hash),
    required("unhealthy", sa.Boolean),
    Column("problem", sa.Text),
    required("reached_from", sa.JSON),
    sa.UniqueConstraint("host_id", "address"),
)

# Physical cards. A row outlives its devices, and has the last that was known of each fact.
cards = table(
    "cards",
    required("uuid", Uuid, unique=True),
    required("vendor", Name),
    Column("product_id", Name),
    required("model", Name),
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
    required("created_at", Time),
)

# The time for which a device was a card. The device's events and holds of that time are the card's.
card_stays = table(
    "card_stays",
    required("card_id", Id, ForeignKey(cards.c.id, ondelete="CASCADE"), index=True),
    # No foreign keys: a stay outlives its device and its host.
    required("device_uuid", Uuid, index=True),
    required("host_id", Id, index=True),
    required("host_name", Name),
    required("address", Name),
    required("started_at", Time),
    # When its host stopped reporting it, and when the device got another card or was forgotten.
    Column("left_at", Time),
    Column("ended_at", Time),
)

# Neither of these two has a unique key, since two cards that prove to be one pool their rows.
faults = table(
    "faults",
    required("card_id", Id, ForeignKey(cards.c.id, ondelete="CASCADE"), index=True),
    required("rule", sa.String(64)),
    required("reason", sa.Text),
    required("effect", sa.String(32)),
    required("recovery", sa.String(32)),
    required("is_state", sa.Boolean),
    required("occurrences", sa.BigInteger),
    required("first_at", Time),
    required("last_at", Time),
    # When the breaker let it withdraw its card. From then its host counts towards a trip.
    Column("counted_at", Time, index=True),
    Column("ended_at", Time, index=True),
    Column("ending", sa.String(32)),
    # These are copies, because the card may move.
    required("host_id", Id),
    required("host_name", Name),
    required("address", Name),
    required("device_uuid", Uuid),
)

error_counts = table(
    "error_counts",
    required("card_id", Id, ForeignKey(cards.c.id, ondelete="CASCADE"), index=True),
    required("rule", sa.String(64)),
    required("by_cluster", sa.Boolean),
    required("total", sa.BigInteger),
    Column("last_at", Time),
    Column("reading", sa.BigInteger),
    Column("boot_id", sa.String(64)),
    required("recent", sa.BigInteger),
    Column("recent_since", Time),
)

# The work that resets or checks a card. These are counted by the card, wherever it has been.
recoveries = table(
    "recoveries",
    required("card_id", Id, ForeignKey(cards.c.id, ondelete="CASCADE"), index=True),
    required("work_uuid", Uuid, unique=True),
    required("cause", sa.String(32)),
    required("created_at", Time),
    Column("began_at", Time),
)

# The circuit breaker. One row.
breaker = table(
    "breaker",
    # Raised by every transaction that asks it, so that they run one at a time.
    required("generation", sa.BigInteger),
    Column("tripped_at", Time),
    Column("reason", sa.Text),
    Column("reset_at", Time),
    Column("rules_digest", sa.String(64)),
)

deployables = table(
    "deployables",
    required("uuid", Uuid, unique=True),
    required("device_id", Id, ForeignKey(devices.c.id), index=True),
    required("name", Name),
    required("provider_uuid", Uuid, unique=True),
    required("driver_name", Name),
    required("resource_class", Name),
    required("total", sa.Integer),
    # Every trait that we ever put on the provider. Any other there is someone else's.
    required("published_traits", sa.JSON, default=[]),
    Column("missing_since", Time, index=True),
    Column("left_to_nova", sa.Text),
    # Placement has the same card as a provider that is not ours.
    flag("has_nova_provider"),
    flag("whole"),
    flag("programmable"),
    # What the card shows, and the image that we wrote to make it so.
    Column("function_id", Name),
    Column("bitstream_id", Uuid),
    # The project whose holder it was written for.
    Column("written_for", Name),
    # It may hold the images of several projects. `written_for` is then NULL.
    flag("written_for_several"),
    Column("fence", sa.Text),
    Column("fenced_at", Time),
    # Why it is withdrawn for a change of its card's layout. Only `layouts/progress.py` writes it.
    Column("reshaping", sa.Text),
    Column("cleaning", Name),
    flag("keeps_data"),
    # Which partition of its card it is, as a `Part`.
    Column("part", sa.JSON(none_as_null=True)),
    # Cyborg named it, and it keeps that name whatever our driver would call it.
    flag("from_cyborg"),
    *timestamps(),
)

attributes = table(
    "attributes",
    required("uuid", Uuid, unique=True),
    required("deployable_id", Id, ForeignKey(deployables.c.id), index=True),
    required("key", Name),
    required("value", sa.Text),
    required("by_operator", sa.Boolean, default=False),
    *timestamps(),
)

handles = table(
    "handles",
    required("uuid", Uuid, unique=True),
    required("deployable_id", Id, ForeignKey(deployables.c.id), index=True),
    required("type", sa.String(32)),
    required("info", sa.JSON),
    required("missing", sa.Boolean, default=False),
    flag("dirty"),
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
unerased = table("unerased", required("serial", Name, index=True), required("place", sa.Text))

work = table(
    "work",
    required("uuid", Uuid, unique=True),
    required("kind", sa.String(32)),
    required("state", sa.String(32), index=True),
    # No foreign keys: work that has ended outlives the hardware.
    required("host_id", Id),
    # Work with no handle concerns the whole device. It names a deployable only to write its region.
    Column("deployable_id", Id),
    Column("handle_id", Id),
    required("device_uuid", Uuid),
    required("subject", sa.Text),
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
    required("created_at", Time),
    Column("finished_at", Time),
    Index(None, "handle_id", "device_uuid"),
)

# Each card that its driver can reshape. A split card may be several devices, so it goes by address.
# `LayoutRecord` describes the columns.
layouts = table(
    "layouts",
    required("host_id", Id, ForeignKey(hosts.c.id, ondelete="CASCADE")),
    required("address", Name),
    required("driver", Name),
    required("card", sa.JSON),
    flag("is_readable"),
    Column("device_uuid", Uuid, index=True),
    Column("wanted", Document),
    Column("applied", Document),
    flag("when_idle"),
    flag("on_demand"),
    required("is_pending", sa.Boolean, server_default=sa.false(), index=True),
    Column("work_uuid", Uuid),
    Column("note", sa.Text),
    Column("failure", sa.Text),
    Column("failed_at", Time),
    required("failures", sa.Integer, server_default="0"),
    Column("fence", sa.Text),
    sa.UniqueConstraint("host_id", "address"),
)

images = table(
    "images",
    required("uuid", Uuid, unique=True),
    required("name", Name),
    required("sha256", Hash),
    required("size", sa.BigInteger),
    required("used_at", Time),
)

image_parts = table(
    "image_parts",
    required("image_id", Id, ForeignKey(images.c.id)),
    required("number", sa.Integer),
    required("data", sa.LargeBinary().with_variant(mysql.MEDIUMBLOB(), "mysql")),
    sa.UniqueConstraint("image_id", "number"),
)

clusters = table(
    "clusters",
    required("name", Name, unique=True),
    required("followed_at", Time),
    Column("heard_at", Time),
    Column("stale_reason", sa.Text),
    required("problems", sa.JSON, default=[]),
    Column("telemetry_at", Time),
    required("telemetry_problems", sa.JSON, default=[]),
    # Sentences on how it is lent cards on demand. Null if it is not.
    Column("on_demand", sa.JSON(none_as_null=True)),
)

# Device plugins' resources. They are not devices: Kubernetes does not say which cards they are.
pools = table(
    "pools",
    required("uuid", Uuid, unique=True),
    required("host_id", Id, ForeignKey(hosts.c.id)),
    required("resource", Name),
    required("pool", sa.JSON),
    required("presence", sa.String(32)),
    Column("presence_reason", sa.Text),
    Column("readings", Document),
    *timestamps(),
    sa.UniqueConstraint("host_id", "resource"),
)

nova_devices = table(
    "nova_devices",
    required("uuid", Uuid, unique=True),
    required("host_name", Name),
    required("address", Name),
    required("kind", sa.String(32)),
    required("resource_class", Name),
    required("total", sa.Integer),
    required("reserved", sa.Integer),
    required("traits", sa.JSON),
    required("generation", sa.BigInteger),
    Column("stale_reason", sa.Text),
)
