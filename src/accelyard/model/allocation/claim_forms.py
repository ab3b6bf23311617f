"""An active claim's cards, in the forms that other programs take."""

import shlex
from collections import defaultdict
from collections.abc import Mapping
from typing import assert_never

from msgspec.structs import replace

from accelyard.model.allocation.claims import ClaimedCard, ClaimState, ClaimView
from accelyard.model.allocation.runtimes import (
    ASCEND,
    CUDA,
    HIP,
    NO_CARDS,
    ROCR,
    VARIABLE_OF_VENDOR,
)
from accelyard.model.errors import Conflict
from accelyard.model.hardware import HandleKind
from accelyard.model.hardware.pci import PciAddress

# What stands before a card's UUID, for the runtimes that take one.
_UUID_PREFIX = {CUDA: "", ROCR: "GPU-"}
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


def addresses(claim: ClaimView) -> str:
    """Return the cards' PCI addresses, one a line. Raise Conflict if a handle has none."""
    for card in claim.cards:
        if not _pci_address(card):
            raise _cannot_express(claim, card, "has no PCI address")
    return "\n".join(card.address for card in claim.cards)


def libvirt(claim: ClaimView) -> str:
    """Return a `hostdev` element for each card. Raise Conflict if libvirt has none for one."""
    return "\n".join(_hostdev(claim, card) for card in claim.cards)


def shell(claim: ClaimView) -> str:
    return "\n".join(
        f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
        for name, value in variables(claim).items()
    )


def for_programs(claim: ClaimView) -> ClaimView:
    """Add `env` and `notes` to an active claim."""
    if claim.state != ClaimState.ACTIVE or not all(card.type for card in claim.cards):
        return claim
    try:
        return replace(claim, env=variables(claim), notes=notes(claim))
    except Conflict:
        return replace(claim, notes=["No known runtime's variable can select one of its handles."])


def variables(claim: ClaimView) -> dict[str, str | None]:
    """Return the environment of a program that is to use the cards. None means unset."""
    ids: dict[str, list[str]] = defaultdict(list)
    for card in claim.cards:
        if _kind(card) == HandleKind.CUSTOM and not (_variable(card) and card.runtime_ids):
            raise _cannot_express(claim, card, "no known runtime's variable can select")
        if name := _variable(card):
            ids[name] += _ids(card)
    if ASCEND in ids:  # Its runtime takes no other order.
        ids[ASCEND].sort(key=lambda number: (len(number), number))
    return {
        "ACCELYARD_CLAIM": claim.uuid,
        "ACCELYARD_HOST": claim.host,
        "ACCELYARD_ADDRESSES": ",".join(filter(None, map(_pci_address, claim.cards))),
        **{name: ",".join(card_ids) or NO_CARDS[name] for name, card_ids in ids.items()},
        **_hip_and_rocr(ids),
        **_shared_slots(claim),
        **_nics(claim),
    }


def notes(claim: ClaimView, *, about_variables: bool = True) -> list[str]:
    """List what the holder must do or know before using the cards."""
    sentences = []
    for card in claim.cards:
        if _kind(card) == HandleKind.MDEV:
            where = ("--uuid", card.handle_uuid, "--parent", card.address)
            command = shlex.join(("mdevctl", "start", *where, "--type", card.mdev_type or ""))
            sentences.append(f"On {claim.host}, first make the mediated device: {command}")
        elif about_variables and (name := _variable(card)) and not _ids(card):
            sentences.append(f"The id of {card.address} is unknown, so {name} leaves it out.")
    if claim.need and claim.need.near_nic:
        lost = (card.address for card in claim.cards if not card.nics)
        sentences += (f"No NIC near {address} is up any longer." for address in lost)
    alone = [card for card in claim.cards if card.partition and card.partition.used_alone]
    if about_variables and alone and len(claim.cards) > 1:
        sentences.append(
            f"A process can use only one MIG instance, the first in {CUDA}. "
            "Give each of your processes one id from that list."
        )
    return sentences


def _shared_slots(claim: ClaimView) -> dict[str, str]:
    """Return the endpoint and the number of each slot of a shared device, in the same order."""
    slots = [card.handle_info or {} for card in claim.cards if _kind(card) == HandleKind.SHARED]
    fields = {"ACCELYARD_ENDPOINTS": "endpoint", "ACCELYARD_SLOTS": "slot"} if slots else {}
    return {name: " ".join(slot.get(key, "-") for slot in slots) for name, key in fields.items()}


def _nics(claim: ClaimView) -> dict[str, str]:
    """Name the cards' NICs. NCCL and RCCL are kept to them only if the claim asked for that."""
    if not (nics := ",".join(dict.fromkeys(n for card in claim.cards for n in card.nics or ()))):
        return {}
    # Without the =, NCCL would take mlx5_1 for the start of mlx5_10 too.
    kept = {"NCCL_IB_HCA": f"={nics}"} if claim.need and claim.need.near_nic else {}
    return {"ACCELYARD_NICS": nics, **kept}


def _variable(card: ClaimedCard) -> str | None:
    """Return the variable in which a program on the host is told of the card, if there is one."""
    match kind := _kind(card):
        case HandleKind.PCI | HandleKind.CUSTOM:
            return VARIABLE_OF_VENDOR.get(card.vendor)
        case HandleKind.MDEV | HandleKind.TEST_PCI | HandleKind.SHARED:
            return None
        case _:
            assert_never(kind)


def _kind(card: ClaimedCard) -> HandleKind:
    assert card.type  # Only an ended claim's cards have none.
    return HandleKind.of(card.type)


def _pci_address(card: ClaimedCard) -> str | None:
    match kind := _kind(card):
        case HandleKind.PCI | HandleKind.MDEV | HandleKind.TEST_PCI:
            return card.address
        case HandleKind.CUSTOM | HandleKind.SHARED:
            # Its device may have one, which would name more than is held.
            return None
        case _:
            assert_never(kind)


def _hostdev(claim: ClaimView, card: ClaimedCard) -> str:
    match kind := _kind(card):
        case HandleKind.PCI | HandleKind.TEST_PCI:
            return _PCI.format(*PciAddress.parse(card.address))
        case HandleKind.MDEV:
            return _MDEV.format(card.handle_uuid)
        case HandleKind.CUSTOM | HandleKind.SHARED:
            raise _cannot_express(claim, card, "libvirt cannot attach")
        case _:
            assert_never(kind)


def _cannot_express(claim: ClaimView, card: ClaimedCard, why: str) -> Conflict:
    return Conflict(
        f"Claim {claim.uuid} holds a {card.type} handle of {card.address}, which {why}. "
        f"The claim is still active. To see its handles, run: accelyard claim show {claim.uuid}"
    )


def _ids(card: ClaimedCard) -> list[str]:
    """Return the ids that select the card in its runtime.

    An index is never guessed, since it could be that of a neighbour's card.
    """
    if card.partition:  # Its card's UUID could select a sibling.
        return card.runtime_ids or []
    prefix = _UUID_PREFIX.get(_variable(card) or "")
    by_uuid = [prefix + card.card_uuid] if card.card_uuid and prefix is not None else []
    return card.runtime_ids or by_uuid


def _hip_and_rocr(ids: Mapping[str, list[str]]) -> dict[str, str | None]:
    """Return the values of HIP's and ROCr's variables.

    HIP counts among the cards that ROCr leaves it, so neither may keep an earlier value.
    """
    if ROCR not in ids:
        return {ROCR: None} if HIP in ids else {}
    visible = ids[ROCR] + ids.get(HIP, [])
    places = ",".join(map(str, range(len(visible))))
    return {ROCR: ",".join(visible), HIP: places or NO_CARDS[HIP]}
