"""Lay a card's layout out as a row of slots, for a page to draw."""

from typing import NamedTuple

from accelyard.model.hardware import mig
from accelyard.model.hardware.layouts import CardLayouts, Layout
from accelyard.model.layouts.steps import Card


class Piece(NamedTuple):
    start: int
    size: int
    label: str
    is_held: bool = False


class Picture(NamedTuple):
    # What no piece covers is room that is not in use.
    slots: int
    pieces: list[Piece]


def of_layout(card: CardLayouts, layout: Layout) -> Picture:
    if layout.vgpu:
        count = next((kind.count for kind in card.vgpu_types if kind.name == layout.vgpu), None)
        return _equal(count, layout.vgpu)
    if layout.mig is not None:
        pieces = [Piece(made.start, made.size, made.profile) for made in layout.mig]
        ends = (piece.start + piece.size for piece in pieces)
        return Picture(max(mig.slot_count(card.mig_profiles), *ends, 1), pieces)
    if name := layout.compute_partition:
        return _equal(
            next((m.partitions for m in card.compute_partitions if m.name == name), 0), name
        )
    if layout.vfs:
        return _equal(min(layout.vfs, max(card.max_vfs, 1024)), "VF")
    return _equal(1, "whole")


def of_card(card: Card) -> Picture:
    """Picture the layout that the card has now, and which of its pieces are held."""
    picture = of_layout(card.record.card, card.record.card.current)
    present = [offer for offer in card.offers if not offer.missing_since]
    held = [
        offer
        for offer in present
        for handle in card.availability[offer.deployable_id].handles
        if handle.held
    ]
    starts = {offer.part.start for offer in held if offer.part}
    # Virtual functions and vGPUs have no place on the card, so only their number is shown.
    starts |= set(range(sum(not offer.part for offer in held)))
    return picture._replace(pieces=[p._replace(is_held=p.start in starts) for p in picture.pieces])


def of_profile(card: CardLayouts, profile: mig.MigProfile) -> Picture:
    """Picture each place at which an instance of the profile may be."""
    pieces = [Piece(start, profile.size, profile.name) for start in profile.starts]
    return Picture(mig.slot_count(card.mig_profiles), pieces)


def _equal(count: int | None, label: str) -> Picture:
    return Picture(count or 1, [Piece(start, 1, label) for start in range(count or 1)])
