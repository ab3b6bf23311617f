"""The picture of a card's slots on its page, and the form that reshapes it."""

from starlette.responses import Response

from accelyard.conductor.layouts import cards, listing
from accelyard.conductor.layouts.writes import LayoutWrites
from accelyard.dashboard.pages import actions
from accelyard.dashboard.request import PageRequest
from accelyard.model.device_view import DeviceView
from accelyard.model.errors import AccelyardError, Invalid, quoted
from accelyard.model.hardware.layouts import CardLayouts
from accelyard.model.hardware.mig import MAX_SLOTS
from accelyard.model.layouts import picture
from accelyard.model.layouts.planning import LayoutSpec
from accelyard.model.layouts.steps import Card


def of_device(request: PageRequest, device: DeviceView) -> dict[str, object]:
    """Return what a device's page shows of its card's layout."""
    record = (
        request.db.read(cards.record_of_device, device.uuid) if device.place.is_managed else None
    )
    return _shown(request, request.db.read(cards.of_record, record)) if record else {"layout": None}


def reshape(request: PageRequest) -> Response:
    device = actions.managed_device(request).view
    card = request.db.read(cards.of_record, request.db.read(cards.record_named, device.uuid))
    described = card.record.card

    def change(writes: LayoutWrites) -> listing.LayoutView:
        caller, name = request.caller, card.record.name
        match request.entered("kind"):
            case "cancel":
                return writes.cancel(caller, name)[0]
            case "on_demand" | "fixed" as kind:
                return writes.set_on_demand(caller, name, on=kind == "on_demand")[0]
            case "forget":
                return writes.forget(caller, name)[0]
        spec, when_idle = _spec(request, described), bool(request.entered("when_idle"))
        return writes.reshape(caller, name, spec, when_idle=when_idle)[0]

    def apply() -> str:
        change(request.conductor.layouts)
        return request.url("devices", device.uuid)

    context = actions.card_context(request, device) | _shown(request, card)
    context |= {
        "described": described,
        "may_cancel": card.record.requested is not None,
        "places": {p.name: picture.of_profile(described, p) for p in described.mig_profiles},
    }
    if not request.entered("preview"):
        return request.act(apply, "reshape", preview=None, **context)
    preview = None
    try:
        if not request.error and (wanted := change(request.conductor.dry_run.layouts).wanted):
            preview = (str(wanted), picture.of_layout(described, wanted))
    except AccelyardError as error:
        request.error = error
    return request.show("reshape", preview=preview, **context)


def _shown(request: PageRequest, card: Card) -> dict[str, object]:
    record = card.record
    rows = [("Now", str(record.card.current), picture.of_card(card))]
    if record.wanted not in (None, record.card.current) and record.wanted:
        rows.append(("Wanted", str(record.wanted), picture.of_layout(record.card, record.wanted)))
    return {"layout": listing.view_of(request.caller, record), "layout_rows": rows}


def _spec(request: PageRequest, card: CardLayouts) -> LayoutSpec:
    match request.entered("kind"):
        case "whole":
            return LayoutSpec(whole=True)
        case "mig":
            counts = {
                p.name: _number(request, f"mig-{p.name}", MAX_SLOTS) for p in card.mig_profiles
            }
            if not any(counts.values()):
                raise Invalid("Say how many instances of each MIG profile it is to have.")
            return LayoutSpec(
                mig=tuple(name for name, count in counts.items() for _ in range(count))
            )
        case "vgpu":
            return LayoutSpec(vgpu=request.entered("vgpu"))
        case "vfs":
            return LayoutSpec(vfs=_number(request, "vfs", card.max_vfs))
        case "compute_partition":
            return LayoutSpec(compute_partition=request.entered("compute_partition"))
    raise Invalid("Choose what the card is to become.")


def _number(request: PageRequest, field: str, most: int) -> int:
    text = request.entered(field) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 6 and int(text) <= most):
        raise Invalid(f"{quoted(text)} is not a number from 0 to {most}.")
    return int(text)
