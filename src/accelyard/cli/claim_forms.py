"""A claim's cards, in the forms that other programs take."""

import shlex
from enum import StrEnum
from typing import Any

from accelyard.cli.output import say
from accelyard.model.errors import Conflict
from accelyard.model.pci import PciAddress

Card = dict[str, Any]

# Vendor -> the variable, and what stands before a card's UUID in it.
_VISIBLE = {"10de": ("CUDA_VISIBLE_DEVICES", ""), "1002": ("ROCR_VISIBLE_DEVICES", "GPU-")}
_PCI = """\
<hostdev mode='subsystem' type='pci' managed='yes'>
  <source>
    <address domain='{:#06x}' bus='{:#04x}' slot='{:#04x}' function='{:#x}'/>
  </source>
</hostdev>"""
_MDEV = """\
<hostdev mode='subsystem' type='mdev' model='vfio-pci'>
  <source>
    <address uuid='{}'/>
  </source>
</hostdev>"""


class Form(StrEnum):
    ADDRESSES = "addresses"
    LIBVIRT = "libvirt"
    ENV = "env"


def render(claim: dict[str, Any], form: Form) -> str:
    if claim["state"] != "active":
        raise Conflict(f"Claim {claim['uuid']} is {claim['state']}, so it has no card to use.")
    for card in (card for card in claim["cards"] if card["type"] == "MDEV"):
        where = ("--uuid", card["handle_uuid"], "--parent", card["address"])
        command = shlex.join(("mdevctl", "start", *where, "--type", card["mdev_type"]))
        say(f"On {claim['host']}, first make the mediated device: {command}")
    if form == Form.ENV:
        return "\n".join(f"export {k}={shlex.quote(v)}" for k, v in _variables(claim).items())
    return "\n".join(
        _xml(one) if form == Form.LIBVIRT else one["address"] for one in claim["cards"]
    )


def _xml(card: Card) -> str:
    if card["type"] == "MDEV":
        return _MDEV.format(card["handle_uuid"])
    return _PCI.format(*PciAddress.parse(card["address"]))


def _variables(claim: dict[str, Any]) -> dict[str, str]:
    cards = claim["cards"]
    found = {
        "ACCELYARD_CLAIM": claim["uuid"],
        "ACCELYARD_HOST": claim["host"],
        "ACCELYARD_ADDRESSES": ",".join(card["address"] for card in cards),
    }
    for vendor, (name, start) in _VISIBLE.items():
        uuids = [c["card_uuid"] for c in cards if (c["vendor"], c["type"]) == (vendor, "PCI")]
        if not all(uuids):  # An index could be a neighbour's card, and no variable means all.
            say(f"warning: a card's UUID is unknown, so {name} leaves it out.")
        if uuids:
            found[name] = ",".join(start + uuid for uuid in uuids if uuid)
    return found
