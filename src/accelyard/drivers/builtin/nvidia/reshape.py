"""Describe an NVIDIA card's layout, and make another from whatever state the card is in."""

import re
from collections.abc import Iterable, Sequence

from accelyard.drivers import sriov
from accelyard.drivers.builtin.nvidia import mig
from accelyard.drivers.builtin.nvidia.mig import MigState
from accelyard.drivers.builtin.nvidia.vgpu import Vgpus, has_mediated_devices
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import QUERY_S, DriverError, Job, Tools
from accelyard.model.hardware.layouts import CardLayouts, Layout
from accelyard.model.hardware.mig import MigInstance, find_profile

_COMPUTE_INSTANCE = re.compile(r"^\|\s+\d+\s+(\d{1,9})\s+MIG ", re.MULTILINE)


def layouts(card: PciFunction, state: MigState | None, vgpus: Vgpus) -> CardLayouts | None:
    """Describe a card, given its MIG state if it has MIG. Return None if it can only be whole."""
    vgpu, types = vgpus.current(card), vgpus.supported(card)
    if not (state or vgpu or types):
        return None
    current = Layout(
        mig=state.card.instances if state and state.card.enabled else None,
        vgpu=vgpu,
        vfs=0 if vgpu else sriov.count(card),
    )
    return CardLayouts(
        address=str(card.address),
        current=current,
        mig_profiles=state.card.profiles if state else (),
        mig_profiles_confirmed=state.card.profiles_confirmed if state else True,
        vgpu_types=types,
    )


def make(
    card: PciFunction, layout: Layout, vgpus: Vgpus, tools: Tools, job: Job, *, has_mig: bool
) -> None:
    """Take the steps in the order that NVIDIA gives: MIG mode, virtual functions, instances."""
    if layout.vgpu != vgpus.current(card) and has_mediated_devices(card):
        raise DriverError("it still has a mediated device")
    changer = _Mig(card, tools, job) if has_mig or layout.mig is not None else None
    is_split = bool(layout.vfs or (layout.vgpu and vgpus.needs_virtual_functions(card)))
    if not is_split or (changer and changer.is_enabled != (layout.mig is not None)):
        vgpus.set_virtual_functions(card, job, enabled=False)
    if changer:
        changer.destroy_all_but(layout.mig or ())
        changer.set_mode(enabled=layout.mig is not None)
    vgpus.set_virtual_functions(card, job, enabled=is_split)
    if changer and layout.mig:
        changer.create(layout.mig)
    vgpus.choose(card, layout.vgpu)


class _Mig:
    """Changes one card. Every command names it, since without `-i` the tool changes them all."""

    def __init__(self, card: PciFunction, tools: Tools, job: Job) -> None:
        self._address = str(card.address)
        self._tools = tools
        self._job = job
        self._state = mig.read(tools, self._address)

    @property
    def is_enabled(self) -> bool:
        return self._state.card.enabled

    def destroy_all_but(self, kept: Sequence[MigInstance]) -> None:
        if unwanted := {number for made, number in self._state.ids.items() if made not in kept}:
            if computing := unwanted & self._with_compute_instance():
                self._run("-dci", "-gi", _listed(computing))
            self._run("-dgi", "-gi", _listed(unwanted))

    def set_mode(self, *, enabled: bool) -> None:
        if self.is_enabled == self._state.pending == enabled:
            return
        self._job.run("nvidia-smi", "-i", self._address, "-mig", str(int(enabled)))
        # The tool ends well even if another client has kept the mode from changing.
        self._state = mig.read(self._tools, self._address)
        if self.is_enabled != enabled:
            raise DriverError(
                "its MIG mode did not change: another client, such as DCGM, has the card open, "
                "or it needs a reset"
            )

    def create(self, wanted: Sequence[MigInstance]) -> None:
        """Make each missing instance at its own slot, and see that CUDA can use all of them."""
        ids, profiles = self._state.ids, self._state.card.profiles
        # A crash may have left a GPU instance without its compute instance.
        kept = {ids[instance] for instance in wanted if instance in ids}
        if kept and (bare := kept - self._with_compute_instance()):
            self._run("-cci", "-gi", _listed(bare))
        missing = [instance for instance in wanted if instance not in ids]
        if places := [f"{find_profile(profiles, new.profile).id}:{new.start}" for new in missing]:
            self._run("-cgi", ",".join(places), "-C")
        if (usable := len(self._with_compute_instance())) < len(wanted):
            raise DriverError(f"only {usable} of its {len(wanted)} instances can run programs")

    def _with_compute_instance(self) -> set[int]:
        ended = self._tools.execute(("nvidia-smi", "mig", "-i", self._address, "-lci"), QUERY_S)
        if "No compute instances found" in f"{ended.output.decode(errors='replace')}{ended.errors}":
            return set()
        listing = ended.check("nvidia-smi").decode(errors="replace")
        return set(map(int, _COMPUTE_INSTANCE.findall(listing)))

    def _run(self, *options: str) -> None:
        self._job.run("nvidia-smi", "mig", "-i", self._address, *options)


def _listed(ids: Iterable[int]) -> str:
    return ",".join(map(str, sorted(ids)))
