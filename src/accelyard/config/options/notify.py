"""The options that say who is notified."""

from oslo_config import cfg

from accelyard.config.options.section import SECONDS_PER_DAY, Section

SECTIONS = [
    Section(
        name="notify",
        help="Who is told of faults, silent hosts, drains and claims that end. With no URL here, "
        "nobody is. Give every replica the same values.",
        pages={"Send notifications": "how-to/notifications.md"},
        options=[
            cfg.MultiStrOpt(
                "urls",
                sample_default="mailtos://USER:PASSWORD@smtp.example.org?from=gpus@example.org"
                "&to=ops@example.org",
                secret=True,
                help="Apprise URLs, for mail and chat, at which admins are told. Separate them "
                "with commas or spaces, or repeat the option.",
            ),
            cfg.StrOpt(
                "webhook_url",
                sample_default="https://hooks.example.org/accelyard",
                secret=True,
                help="A URL to which all notices, admins' and holders', are posted as signed JSON.",
            ),
            cfg.ListOpt(
                "webhook_secret",
                sample_default="whsec_KEY",
                secret=True,
                help="The key that signs the webhook: `whsec_`, and then 24 to 64 random bytes in "
                "base64. While you change it, list the old key and the new one.",
            ),
            cfg.StrOpt(
                "webhook_ca_file",
                sample_default="/etc/accelyard/webhook-ca.pem",
                help="The authority that signed the webhook's certificate, if it is not a public "
                "one.",
            ),
            cfg.StrOpt(
                "holder_url",
                sample_default="mailtos://USER:PASSWORD@smtp.example.org?from=gpus@example.org",
                secret=True,
                help="An Apprise mail URL with no recipient, through which holders are told.",
            ),
            cfg.MultiStrOpt(
                "user_addresses",
                sample_default="ann:ann@example.org, bo:bo@example.org",
                help="The mail address of each user, by a local token's name or a Keystone user's "
                "id. It overrules the list of users. The option may be repeated.",
            ),
            cfg.MultiStrOpt(
                "project_addresses",
                sample_default="vision:vision@example.org, prod/training:ml@example.org",
                help="An address that gets the mail of all of a project's holders. Give a Keystone "
                "project by its id, and a Kubernetes namespace as `CLUSTER/NAMESPACE`. The option "
                "may be repeated.",
            ),
            cfg.BoolOpt(
                "keystone_addresses",
                default=True,
                help="If false, Keystone is not asked for the address of a user who is not in "
                "`user_addresses`.",
            ),
            cfg.IntOpt(
                "claim_reminder",
                default=3600,
                min=0,
                max=30 * SECONDS_PER_DAY,
                help="How many seconds before a claim expires its holder is reminded. A short "
                "claim's holder is reminded when a quarter of it is left. 0 reminds nobody.",
            ),
            cfg.IntOpt(
                "quiet_period",
                default=6,
                min=0,
                max=600,
                help="A message is sent once nothing new has happened for this many seconds, or "
                "after five times as long, so that a storm becomes one digest.",
            ),
            cfg.IntOpt(
                "digest_interval",
                default=60,
                min=0,
                max=SECONDS_PER_DAY,
                help="The least number of seconds between two messages to one recipient.",
            ),
        ],
    ),
]
