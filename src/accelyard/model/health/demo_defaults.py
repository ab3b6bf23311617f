"""The default and the limit of a demo's fault. They are apart so that --help imports no more."""

# It withdraws the card, and a reset clears it.
DEFAULT_RULE = "xid.48"
MAX_HOSTS = 20
