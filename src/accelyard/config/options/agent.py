"""The options that only the agent reads, those of its built-in drivers included."""

from oslo_config import cfg

from accelyard.config.options.section import MAX_NUMBER, SECONDS_PER_DAY, Section
from accelyard.model.work import MAX_SECONDS

DRIVER_TIMEOUT_S = 30
CLEANING_TIMEOUT_S = 900
RECOVERY_TIMEOUT_S = 1800
DEFAULT_NIC_TYPE = "x710_static"
# Debian and Ubuntu give these accounts ids above those of people.
SYSTEM_USERS = ("libvirt-qemu", "nova")
# Where packages and DevStack keep nova-compute's configuration.
NOVA_CONFIG_FILES = tuple(
    f"/etc/nova/{name}"
    for name in ("nova.conf", "nova-compute.conf", "nova-cpu.conf", "nova.conf.d/*.conf")
)

_MEDIATED_DEVICES_PAGE = {"Mediated devices": "reference/drivers.md#mediated-devices"}
_NIC_OPTIONS = [
    cfg.ListOpt(
        "physical_device_mappings",
        sample_default="physnet1:eth2|eth3",
        help="Says which physical network each SmartNIC or port is connected to. Each item is a "
        "network's name, a colon, and the interfaces or PCI addresses that are on it.",
    ),
    cfg.ListOpt(
        "function_device_mappings",
        sample_default="GTPv1:eth2",
        help="Says which function each SmartNIC or port provides. Each item is a function's name, "
        "a colon, and the interfaces or PCI addresses that provide it.",
    ),
    cfg.ListOpt(
        "device_addresses",
        sample_default="0000:3b:00.0",
        help="The PCI addresses of the cards or ports to offer. If it is not set, all are offered.",
    ),
]

SECTIONS = [
    Section(
        name="DEFAULT",
        options=[
            cfg.IntOpt(
                "periodic_interval",
                default=60,
                min=1,
                max=SECONDS_PER_DAY,
                help="How often the agent reports its devices to the server, in seconds. Keep it "
                "well under the server's `[conductor] host_grace_period`.",
            ),
        ],
    ),
    Section(
        name="agent",
        help="Which devices the agent looks for, and how it fits in with Nova and the server.",
        pages={
            "Drivers": "reference/drivers.md",
            "Mediated devices need Nova 34": (
                "explanation/openstack.md#mediated-devices-need-nova-34"
            ),
            "Keep people to their own cards": "how-to/enforce-claims.md",
            "Linked cards": "how-to/linked-cards.md",
            "What Placement gets": "explanation/openstack.md#what-placement-gets",
        },
        options=[
            cfg.ListOpt(
                "enabled_drivers",
                sample_default="nvidia_gpu_driver, nvme_driver",
                help="The drivers that the agent runs to find devices. If it is not set, the "
                "agent runs those for GPUs, FPGAs and AI chips.",
            ),
            cfg.IntOpt(
                "driver_timeout",
                default=DRIVER_TIMEOUT_S,
                min=1,
                max=3600,
                help="How many seconds a driver may take to list its devices.",
            ),
            cfg.IntOpt(
                "device_wait",
                default=600,
                min=1,
                max=SECONDS_PER_DAY,
                help="How many seconds work such as programming or cleaning waits for a device "
                "that is absent, or that the host is using.",
            ),
            cfg.ListOpt(
                "nova_config_files",
                default=list(NOVA_CONFIG_FILES),
                help="The configuration files of nova-compute on this host. The agent reads them "
                "to learn which devices Nova hands out by itself, and does not offer those. If "
                "you change the list, each file in it must exist.",
            ),
            cfg.BoolOpt(
                "enforce",
                default=False,
                help="Lets only a claim's owner open its cards, and nobody open a card that has no "
                "claim, except root and services. It needs cgroup v2.",
            ),
            cfg.ListOpt(
                "system_users",
                default=list(SYSTEM_USERS),
                help="The accounts that count as services, besides those below `UID_MIN`. They can "
                "open any card, and their use of a held card is taken for its holder's.",
            ),
            cfg.StrOpt(
                "nova_version",
                sample_default="34",
                help="The version of nova-compute on this host. VMs can be given mediated devices, "
                "such as vGPUs, only from version 34 on. If it is not set, the version is taken "
                "from the installed package, or else from what Placement shows.",
            ),
            cfg.StrOpt(
                "resource_provider_name",
                sample_default="node7.example.org",
                help="The name of this host's compute node in Placement. If it is not set, the "
                "server looks the compute node up by the host's name.",
            ),
            cfg.StrOpt(
                "ca_file",
                sample_default="/etc/accelyard/ca.crt",
                help="A file with the authority that signed the server's certificate. If it is not "
                "set, the agent trusts the service user's `cafile`, or else the public "
                "authorities. It is not needed if the server made its own certificate and the "
                "agent has a join token.",
            ),
            cfg.StrOpt(
                "linked_sets_for_vms",
                default="auto",
                help="Which linked sets of cards a VM gets only whole. With `auto` those on "
                "NVSwitches, with `whole` all, and with `cards` none. On NVSwitches, use `cards` "
                "only if something else activates the fabric manager's partitions.",
            ),
            cfg.BoolOpt(
                "local_socket",
                default=True,
                help="Whether the agent vouches for this host's Unix users, so that they can claim "
                "its cards without a token. It listens on `/run/accelyard/agent.sock`, or on the "
                "path in the variable `ACCELYARD_SOCKET`.",
            ),
        ],
    ),
    Section(
        name="images",
        options=[
            cfg.IntOpt(
                "cache_size_mib",
                default=4096,
                min=0,
                max=MAX_NUMBER,
                help="How many MiB of FPGA images the agent keeps in its state folder. Images that "
                "a rollback would need are always kept.",
            ),
        ],
    ),
    Section(
        name="fpga",
        pages={"When a write fails": "how-to/program-fpgas.md#when-a-write-fails"},
        options=[
            cfg.ListOpt(
                "blank_images",
                sample_default="/etc/accelyard/blank.gbs",
                help="Image files on this host that the agent writes to an FPGA to clean it, or to "
                "roll back a write that failed. The first one that suits the card is used.",
            ),
        ],
    ),
    Section(
        name="cleaning_<class>",
        help="How devices of one resource class are cleaned between holders. For example, "
        "`[cleaning_pgpu]` is for whole GPUs.",
        pages={"Add cleaning steps": "how-to/clean-devices.md#add-cleaning-steps"},
        options=[
            cfg.ListOpt(
                "steps",
                sample_default="reset, script",
                help="What the agent does to a device when its holder releases it. List any of "
                "`reset`, `blank` and `script`.",
            ),
            cfg.StrOpt(
                "script",
                sample_default="/usr/local/sbin/check-gpu --quick",
                help="The command that the step `script` runs.",
            ),
            cfg.IntOpt(
                "timeout",
                default=CLEANING_TIMEOUT_S,
                min=1,
                max=MAX_SECONDS // 4,
                help="How many seconds the steps may take.",
            ),
        ],
    ),
    Section(
        name="recovery_<class>",
        help="How devices of one resource class are reset and checked. For example, "
        "`[recovery_pgpu]` is for whole GPUs. A command must name the card by `{address}` or "
        "`{uuid}`.",
        pages={"Reset and check cards": "how-to/reset-cards.md"},
        options=[
            cfg.StrOpt(
                "check_command",
                sample_default="/usr/local/sbin/check-gpu {address}",
                help="A command that must exit with 0 before a card that was reset is offered "
                "again. `accelyard device check` runs it too.",
            ),
            cfg.BoolOpt(
                "check_new_cards",
                default=False,
                help="If true, a card that the server has never seen must pass `check_command` "
                "before it is offered.",
            ),
            cfg.StrOpt(
                "reset_command",
                sample_default="/usr/local/sbin/reset-gpu {address}",
                help="A command that resets a card, in place of its driver's own way.",
            ),
            cfg.IntOpt(
                "timeout",
                default=RECOVERY_TIMEOUT_S,
                min=1,
                max=MAX_SECONDS // 4,
                help="How many seconds a reset may take, and how many a check may.",
            ),
        ],
    ),
    Section(
        name="driver_<name>",
        help="A driver that is a program of its own. List its name in `[agent] enabled_drivers`.",
        pages={"Write a driver as an executable": "how-to/write-a-driver.md#an-executable"},
        options=[
            cfg.StrOpt(
                "command",
                sample_default="/usr/libexec/acme-driver",
                help="The command that runs the driver.",
            ),
        ],
    ),
    Section(
        name="gpu_devices",
        pages=_MEDIATED_DEVICES_PAGE,
        options=[
            cfg.ListOpt(
                "enabled_vgpu_types",
                sample_default="nvidia-223",
                help="The vGPU types that `nvidia_gpu_driver` offers.",
            ),
        ],
    ),
    Section(
        name="vgpu_<type>",
        help="One type of `[gpu_devices] enabled_vgpu_types`, as in `[vgpu_nvidia-223]`.",
        options=[
            cfg.ListOpt(
                "device_addresses",
                sample_default="0000:3b:00.0, 0000:af:00.0",
                help="The PCI addresses of the cards or virtual functions that offer this type.",
            ),
        ],
    ),
    Section(
        name="mdev",
        pages=_MEDIATED_DEVICES_PAGE,
        options=[
            cfg.MultiStrOpt(
                "device_spec",
                sample_default=['{"address": "0000:00:02.0", "mdev_type": "i915-GVTg_V5_4"}'],
                help="Selects, in JSON, a device and the type of mediated device that "
                "`mdev_driver` offers on it. Repeat the option to select more.",
            ),
        ],
    ),
    Section(
        name="pci",
        pages={"Selecting PCI devices": "reference/drivers.md#selecting-pci-devices"},
        options=[
            cfg.MultiStrOpt(
                "passthrough_whitelist",
                sample_default=['{"vendor_id": "10ee", "product_id": "5005"}'],
                help="Selects, in JSON, the PCI devices that `pci_driver` offers. Repeat the "
                "option to select more.",
            ),
        ],
    ),
    Section(
        name="nvme",
        pages={"Drives": "reference/drives.md"},
        options=[
            cfg.MultiStrOpt(
                "device_spec",
                sample_default=['{"vendor_id": "8086", "product_id": "0a54"}'],
                help="Selects, in JSON, the drives that `nvme_driver` offers. They are erased "
                "between holders. Repeat the option to select more.",
            ),
            cfg.IntOpt(
                "cleanup_timeout",
                default=900,
                min=60,
                max=MAX_SECONDS,
                help="How many seconds it may take to erase a drive.",
            ),
            cfg.BoolOpt(
                "erase_inspur_drives",
                default=True,
                help="If true, `inspur_nvme_ssd_driver` erases its drives between holders.",
            ),
        ],
    ),
    Section(
        name="nic_devices",
        options=[
            cfg.ListOpt(
                "enabled_nic_types",
                default=[DEFAULT_NIC_TYPE],
                help="The names of the sections that `intel_nic_driver` reads. Each of them takes "
                "the same options as `[x710_static]`.",
            ),
        ],
    ),
    Section(
        name=DEFAULT_NIC_TYPE,
        help="The SmartNICs that `intel_nic_driver` offers.",
        pages={"SmartNICs": "reference/drivers.md#smartnics"},
        options=_NIC_OPTIONS,
    ),
    Section(
        name="netronome",
        help="The SmartNICs that `netronome_nic_driver` offers.",
        options=_NIC_OPTIONS,
    ),
]
