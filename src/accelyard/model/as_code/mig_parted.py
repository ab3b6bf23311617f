"""The files of NVIDIA's mig-parted: named configs, each a list of rules for one host's GPUs."""

import re
from dataclasses import dataclass

from accelyard.model.as_code import document
from accelyard.model.as_code.document import Mistakes, Node
from accelyard.model.errors import Invalid, quoted
from accelyard.model.hardware.mig import MAX_SLOTS
from accelyard.model.layouts.planning import LayoutSpec

NVIDIA = "10de"
_MAX_INDEX = 1023
# The device's id and then the vendor's. The subsystem's may follow in the same form.
_FILTER = re.compile(r"0x([0-9a-f]{1,4})([0-9a-f]{4})(:0x[0-9a-f]{1,8})?")


@dataclass(frozen=True)
class Rule:
    at: Node
    # None is all of them.
    indexes: frozenset[int] | None
    # Each is a product's id, a vendor's, and whether it also names a subsystem.
    filters: tuple[tuple[str, str, bool], ...]
    spec: LayoutSpec

    def matches(self, index: int, product_id: str) -> bool:
        if self.indexes is not None and index not in self.indexes:
            return False
        own = (product_id.lower(), NVIDIA)
        if not self.filters or (*own, False) in self.filters:
            return True
        if (*own, True) in self.filters:
            raise self.at.mistake(
                "Its device-filter names a subsystem, and agents do not report those. "
                "Drop the part from the colon on, and choose the cards by host or by index."
            )
        return False


def find(root: Node) -> Node | None:
    """Return the document if it is mig-parted's, or the one that it holds if it is a ConfigMap."""
    top = {key.lower(): node for key, node in root.entries().items()}
    if "kind" in top and top["kind"].value == "ConfigMap":
        files = list(top["data"].entries().values()) if "data" in top else []
        if len(files) != 1:
            raise root.mistake("A ConfigMap must have one file of mig-parted's under data.")
        return document.parse(files[0].text(), files[0].line + 1)
    return root if top.keys() & {"mig-configs", "mig_configs"} else None


def read(root: Node, name: str | None, mistakes: Mistakes) -> list[Rule]:
    """Check every config, and return the rules of the named one. A sole config needs no name."""
    top = root.fields("version", "mig-configs", required=("version", "mig-configs"))
    if top["version"].text().strip().lower() != "v1":
        raise top["version"].mistake("Only version v1 of mig-parted's format is known.")
    configs: dict[str, list[Rule]] = {}
    for key, config in top["mig-configs"].entries().items():
        configs[key] = []
        with mistakes.at(config):
            for node in config.items():
                with mistakes.at(node):
                    configs[key].append(_rule(node))
    if name is None and len(configs) == 1:
        (name,) = configs
    if name not in configs:
        problem = f"There is no config {quoted(name)}" if name else "Choose a config with --config"
        known = ", ".join(map(quoted, list(configs)[:100])) or "none"
        raise top["mig-configs"].mistake(f"{problem}. The file has: {known}.")
    return configs[name]


def _rule(node: Node) -> Rule:
    required = ("devices", "mig-enabled")
    given = node.fields(*required, "device-filter", "mig-devices", required=required)
    counts = given["mig-devices"].entries() if "mig-devices" in given else {}
    if not given["mig-enabled"].flag():
        if counts:
            raise Invalid("It has mig-devices, but mig-enabled is false.")
        spec = LayoutSpec(whole=True)
    elif "mig-devices" not in given:
        raise Invalid("It needs mig-devices, since mig-enabled is true. For none, write {}.")
    else:
        names = [name for name, count in counts.items() for _ in range(count.count(MAX_SLOTS))]
        if len(names) > MAX_SLOTS:
            raise Invalid(f"No card has room for {len(names)} instances.")
        spec = LayoutSpec(mig=tuple(names))
    filters = given["device-filter"].one_or_more() if "device-filter" in given else []
    ids = tuple(_filter(item) for item in filters if item.value != "")
    return Rule(node, _indexes(given["devices"]), ids, spec)


def _indexes(node: Node) -> frozenset[int] | None:
    if isinstance(node.value, list):
        return frozenset(item.count(_MAX_INDEX) for item in node.items())
    if node.text().strip().lower() != "all":
        raise node.mistake("Write all, or a list of indexes such as [0, 1].")
    return None


def _filter(node: Node) -> tuple[str, str, bool]:
    if not (match := _FILTER.fullmatch(node.text().strip().lower())):
        raise node.mistake("Write the device's id and then the vendor's, such as 0x233010DE.")
    return match[1].zfill(4), match[2], bool(match[3])
