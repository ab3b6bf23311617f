"""The options of `shared_driver`."""

from oslo_config import cfg

from accelyard.config.options.section import Section
from accelyard.model.hardware import MAX_HANDLES

SECTIONS = [
    Section(
        name="shared",
        pages={"Share a device among hosts": "how-to/shared-devices.md"},
        options=[
            cfg.ListOpt(
                "devices",
                sample_default="crypto-1",
                help="The names of the devices on the network that `shared_driver` offers. Each "
                "has a section of its own, and must have the same name on every host.",
            ),
        ],
    ),
    Section(
        name="shared_<name>",
        help="One of `[shared] devices`, as in `[shared_crypto-1]`.",
        options=[
            cfg.StrOpt(
                "endpoint",
                sample_default="tcp://192.0.2.7:9000",
                help="Where holders reach the device. They all see it, so it must have no secret.",
            ),
            cfg.IntOpt(
                "slots",
                default=1,
                min=1,
                max=MAX_HANDLES,
                help="How many holders the device serves at once, on all hosts together.",
            ),
            cfg.StrOpt(
                "resource_class",
                sample_default="CUSTOM_CRYPTO",
                help="The resource class by which a profile asks for a slot.",
            ),
            cfg.ListOpt(
                "traits",
                sample_default="CUSTOM_AES",
                help="Traits by which a profile can choose the device.",
            ),
            cfg.ListOpt(
                "hosts",
                sample_default="node7, node8",
                help="Other hosts that reach the device. A host that reports the device itself "
                "need not be listed.",
            ),
            cfg.StrOpt(
                "type",
                sample_default="QAT",
                help="The type of device that lists show. If it is not set, that is `FPGA`.",
            ),
            cfg.StrOpt("vendor", sample_default="Acme", help="The vendor that lists show."),
            cfg.StrOpt(
                "model",
                sample_default="Vault 9",
                help="The model that lists show, and that a claim can ask for. If it is not set, "
                "that is the device's name.",
            ),
            cfg.StrOpt(
                "probe_command",
                sample_default="/usr/local/bin/vault-ping {endpoint}",
                help="A command that exits with 0 if this host can use the device. If it is not "
                "set, the agent opens a TCP connection to the endpoint.",
            ),
        ],
    ),
]
