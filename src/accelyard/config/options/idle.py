"""The options for claims whose cards are not used."""

from oslo_config import cfg

from accelyard.config.options.section import SECONDS_PER_DAY, Section

SECTIONS = [
    Section(
        name="idle",
        help="What happens to a claim whose cards are idle. Give every replica the same values.",
        pages={"Deal with idle claims and unclaimed use": "how-to/idle-and-unclaimed.md"},
        options=[
            cfg.IntOpt(
                "warn_after",
                default=3600,
                min=60,
                max=365 * SECONDS_PER_DAY,
                help="For how many seconds all of a claim's cards must read idle before the claim "
                "is listed as idle, and its owner is told.",
            ),
            cfg.IntOpt(
                "end_after",
                sample_default=3600,
                min=60,
                max=365 * SECONDS_PER_DAY,
                help="How many seconds after that warning a claim that is still idle is ended. If "
                "it is not set, no claim is ended for being idle.",
            ),
        ],
    ),
]
