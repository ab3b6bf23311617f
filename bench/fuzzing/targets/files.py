"""The files that operators write: allow-lists, layouts, policies and class lists."""

import csv
import io
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import openpyxl

from accelyard.auth import policy_files
from accelyard.drivers import allow_list
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.as_code import document, fleet_file, mig_parted, writing
from accelyard.model.errors import BadConfiguration, Invalid
from accelyard.model.hardware.layouts import WHOLE, CardLayouts, Layout, Mode, VgpuType
from accelyard.model.hardware.mig import DoesNotFit
from accelyard.model.hardware.mig_models import known_profiles
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.layouts import planning
from accelyard.model.layouts.planning import LayoutSpec
from accelyard.model.people import class_list
from fuzzing.target import KIB, Broken, Target, require, require_storable, text

_ADDRESS = "0000:0a:00.0"
_FUNCTION = PciFunction(
    path=Path(__file__).parent,
    address=PciAddress.parse(_ADDRESS),
    vendor="10de",
    product="20b2",
    pci_class="0302",
)
_ALLOW_LISTS = (
    '{"vendor_id": "10de", "product_id": "0x20B2", "address": "*:0a:00.*"}',
    '[{"devname": "eth2", "physical_network": "physnet1"}, {"address": ":0a:", "trusted": "a"}]',
    '{"address": {"domain": ".*", "bus": "0[a-f]", "slot": "(00|01){1,2}", "function": "[0-7]"}}',
)
_PROFILES = known_profiles("20b2")
_CARD = CardLayouts(
    address=_ADDRESS,
    current=Layout(mig=(_PROFILES[0].at(1), _PROFILES[4].at(4))),
    mig_profiles=_PROFILES,
    vgpu_types=(VgpuType(name="T4-4Q", id="nvidia-230"),),
    compute_partitions=(Mode(name="CPX"),),
    max_vfs=8,
)
_LAYOUT_NAMES = ("3g.40gb@4,1g.10gb+me,MIG 1G.10GB", "2g.20gb,1g.20gb@2", "GRID T4-4Q", "cpx")
_FLEET_FILE = f"""\
version: 1
profiles:
  gpu: {{description: "One card", groups: [{{"resources:PGPU": 1, "trait:CUSTOM_A": required}}]}}
quotas:
  - {{project: vision, model: h100, cards: 0.5, new_project: yes}}
  - {{default: true, cards_per_user: unlimited, longest: 3d}}
hosts:
  a:
    labels: &labels {{rack: a}}
    cards:
      "{_ADDRESS}": {{mig: [3g.40gb@4, 1g.10gb]}}
      "0000:0b:00.0": {{on_demand: true}}
  b: {{labels: {{<<: *labels}}, cards: {{x: {{vfs: 4}}, y: {{vgpu: T4-4Q}}}}}}
"""
_MIG_PARTED = """\
version: v1
mig-configs:
  mixed:
    - devices: [0, 1]
      device-filter: ["0x20B210DE", "0x233010DE:0x16C110DE"]
      mig-enabled: true
      mig-devices: {"1g.10gb": 2, "3g.40gb": 1}
    - {devices: all, mig-enabled: false}
"""
_CONFIG_MAP = "kind: ConfigMap\ndata:\n  config.yaml: |\n" + "".join(
    f"    {line}\n" for line in _MIG_PARTED.splitlines()
)
_YAML_WORDS = ("&a ", "*a", "<<: ", "? ", "!!str ", "---\n", "%YAML 1.1\n", '"\\U', '"\\x', ">-\n")
# PyYAML is slow enough that a larger file would pass the cap on time by its size alone.
_YAML_BYTES = 32 * KIB
_CLASS_LISTS = (
    'Course 101\n\nUsername,E-mail,First name,Last name,Group,Role\nu1,u1@example.org,A,"B, C",g,TA'
    '\n="007",mailto:u2@example.org,D,E,g,student\nTotal,2',
    "sep=;\r\nName;Kennung\r\nA B;u1\r\n".encode("utf-16"),
    "A B <u1@example.org>; u2@example.org",
    "u1\nu2\n",
)
_SHEET = "xl/worksheets/sheet1.xml"


def _allow_list(data: bytes) -> None:
    for entry in allow_list.parse([text(data)], "[pci] passthrough_whitelist"):
        if entry.matches(_FUNCTION):
            require(entry.vendor in (None, _FUNCTION.vendor), "no other vendor's card is selected")
        ids = filter(None, (entry.vendor, entry.product))
        require(all(f"{int(each, 16):04x}" == each for each in ids), "ids are as sysfs has them")


def _layout_name(data: bytes) -> None:
    """The text is tried as each kind of layout. It is refused only if it is none of them."""
    name, planned = text(data), []
    for spec in (
        LayoutSpec(mig=tuple(name.split(",")[:64])),
        LayoutSpec(vgpu=name),
        LayoutSpec(compute_partition=name),
    ):
        with suppress(DoesNotFit):
            planned.append(_planned(spec))
            require(len(planned[-1].mig or ()) == len(spec.mig or ()), "each instance is made")
    if not planned:
        raise DoesNotFit("It is no layout of this card.")


def _planned(spec: LayoutSpec) -> Layout:
    layout = planning.plan(_CARD, spec, busy=(_CARD.current.mig or ())[:1])
    written = writing.layout(_CARD, layout)
    try:
        again = planning.plan(_CARD, LayoutSpec(**written), wanted=layout)
    except Invalid as error:
        raise Broken("an exported layout can be applied") from error
    require(again == layout, "an exported layout means the same")
    return layout


def _yaml(data: bytes) -> None:
    values = _plain(document.parse(document.decode(data)))
    require_storable(values)
    with suppress(Invalid):  # Written out, it may be too deep or too large.
        again = document.parse(writing.text_of({"values": values})).entries()["values"]
        require(_plain(again) == values, "what is written is read back")


def _plain(node: document.Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(item) for key, item in node.value.items()}
    return list(map(_plain, node.value)) if isinstance(node.value, list) else node.value


def _fleet_file(data: bytes) -> None:
    mistakes = document.Mistakes()
    file = fleet_file.read(document.parse(document.decode(data)), mistakes)
    mistakes.refuse_if_any()
    for profile in file.profiles or ():
        profile.tidy_groups()
    for quota in file.quotas or ():
        require_storable(quota.change.applied_to(quota.change.blank()))
    hosts = file.hosts or []
    require(len({host.name.lower() for host in hosts}) == len(hosts), "no host stands twice")
    for card in (card for host in hosts for card in host.cards.values()):
        require(not (card.spec and card.on_demand), "a card with a layout is not cut on demand")
        if card.spec:
            with suppress(DoesNotFit):
                _planned(card.spec)


def _mig_parted(data: bytes) -> None:
    mistakes, root = document.Mistakes(), document.parse(document.decode(data))
    rules = mig_parted.read(mig_parted.find(root) or root, None, mistakes)
    mistakes.refuse_if_any()
    for rule in rules:
        rule.matches(0, _FUNCTION.product)
        with suppress(DoesNotFit):
            require((_planned(rule.spec) == WHOLE) == rule.spec.whole, "MIG is on only if asked")


def _policy(data: bytes) -> None:
    rules = policy_files.parse(Path("policy.yaml"), data)
    require(all(isinstance(rule.check, str) for rule in rules), "each rule is text")
    require(len({rule.name for rule in rules}) == len(rules), "no rule stands twice")


def _class_list(data: bytes) -> None:
    entries = class_list.read(data).entries
    require(len({entry.name for entry in entries}) == len(entries) > 0, "nobody stands twice")
    require_storable(entries)


def _workbook(data: bytes) -> None:
    """The input is the XML of the sheet. Changes to the archive would only break its checksums."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in (_workbook_parts() | {_SHEET: data}).items():
            archive.writestr(name, content)
    _class_list(packed.getvalue())


@cache
def _workbook_parts() -> dict[str, bytes]:
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in csv.reader(["Username,Email,Group", "u1,u1@example.org,g"]):
        book.worksheets[0].append(row)
    book.worksheets[0].append([1234, None, 1.5])
    book.save(saved)
    with zipfile.ZipFile(saved) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


TARGETS = (
    Target("allow-lists", _allow_list, lambda: _ALLOW_LISTS, BadConfiguration),
    Target("layout-names", _layout_name, lambda: _LAYOUT_NAMES, Invalid),
    Target("yaml", _yaml, lambda: (_FLEET_FILE, _CONFIG_MAP), Invalid, _YAML_BYTES, _YAML_WORDS),
    Target("apply-files", _fleet_file, lambda: [_FLEET_FILE], Invalid, _YAML_BYTES, _YAML_WORDS),
    Target(
        "mig-parted",
        _mig_parted,
        lambda: (_MIG_PARTED, _CONFIG_MAP),
        Invalid,
        _YAML_BYTES,
        _YAML_WORDS,
    ),
    Target(
        "policy-files",
        _policy,
        lambda: ['"cyborg:arq:create": "role:member"\nadmin_api: \'@\'\n', '{"a": "!"}'],
        BadConfiguration,
        _YAML_BYTES,
        _YAML_WORDS,
    ),
    Target("class-lists", _class_list, lambda: _CLASS_LISTS, Invalid, 64 * KIB),
    Target("workbooks", _workbook, lambda: [_workbook_parts()[_SHEET]], Invalid, 64 * KIB),
)
