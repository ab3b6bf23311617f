"""Simulate `nvidia-smi mig`, `-mig` and `-L`, with the ways in which the real ones fail."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from functools import partial
from typing import NoReturn

from accelyard.model.hardware import mig
from accelyard.simulation.machine import OWN_FOLDER, Machine
from accelyard.simulation.mig import Gpu, Instance, State, gpus
from accelyard.simulation.tools import Toolbox, give_up

# The tool exits with the number of NVML's error.
_NOT_SUPPORTED = (3, "Not Supported")
_NO_PERMISSION = (4, "Insufficient Permissions")
_NOT_FOUND = (6, "Not Found")
_RESET_REQUIRED = (16, "GPU requires reset")
_IN_USE = (19, "In use by another client")
_NO_ROOM = (23, "Insufficient Resources")
_INVALID = (2, "Invalid Argument")
# While a machine has this file, the tool acts as it does for anyone but root.
UNPRIVILEGED = f"{OWN_FOLDER}/unprivileged"
_PROFILES = """\
| GPU instance profiles:                                                      |
| GPU   Name             ID    Instances   Memory     P2P    SM    DEC   ENC  |
|                              Free/Total   GiB              CE    JPEG  OFA  |"""
_GPU_INSTANCES = """\
| GPU instances:                                        |
| GPU   Name             Profile  Instance   Placement  |
|                          ID       ID       Start:Size |"""
_COMPUTE_INSTANCES = """\
| Compute instances:                                                 |
| GPU     GPU       Name             Profile   Instance   Placement  |
|       Instance                       ID        ID       Start:Size |
|         ID                                                         |"""
_COMPUTE_PROFILE_IDS = {1: 0, 2: 1, 3: 2, 4: 3, 7: 4}
_SM_PER_SLICE = 14


def run(box: Toolbox, arguments: list[str]) -> None:
    parser = ArgumentParser(prog="nvidia-smi", allow_abbrev=False)
    parser.add_argument("command", nargs="?", choices=["mig"])
    for flag in ("-L", "-lgip", "-lgipp", "-lgi", "-lci", "-dci", "-dgi", "-C"):
        parser.add_argument(flag, action="store_true")
    for option in ("-i", "-cgi", "-gi", "-ci", "--query-gpu", "--format"):
        parser.add_argument(option)
    parser.add_argument("-cci", nargs="?", const="default")
    parser.add_argument("-mig", choices=["0", "1"])
    asked = parser.parse_args(arguments)
    cards = [
        (index, gpu)
        for index, gpu in enumerate(gpus(Machine(box.root)))
        # Without -i, every card changes.
        if asked.i in (None, str(index), gpu.address, _bus_id(gpu), gpu.facts["uuid"])
    ]
    if not cards:
        give_up("No devices were found", 6)
    for index, gpu in cards:
        _run_on(box, asked, index, gpu)


def listing(index: int, gpu: Gpu) -> str:
    """Return what `-L` prints for the card."""
    lines = [f"GPU {index}: {gpu.facts['name']} (UUID: {gpu.facts['uuid']})"]
    for number, instance in enumerate(_usable(gpu)):
        lines.append(
            f"  MIG {instance.profile.name:<11} Device {number:2}: (UUID: {instance.uuid})"
        )
    return "\n".join(lines)


def answers(index: int, gpu: Gpu) -> dict[str, str]:
    """Return what each option of `mig` that lists something prints for a card in MIG mode."""
    profiles, placements = [], []
    for profile in gpu.profiles:
        free, media = f"{mig.how_many_fit(profile, gpu.layout)}/{profile.most}", profile.slices // 2
        profiles.append(
            f"| {index:3}  MIG {profile.name:<13} {profile.id:2}     {free:<10} "
            f"{profile.memory_mib / 1024:<10.2f} No     {profile.slices * _SM_PER_SLICE:<6} "
            f"{media}     0   |\n|{profile.slices:62}     0     0   |"
        )
        word = "Placements" if len(profile.starts) > 1 else "Placement "
        starts = ",".join(map(str, profile.starts))
        placements.append(
            f"GPU {index:2} Profile ID {profile.id:2} {word}: {{{starts}}}:{profile.size}"
        )
    instances = [
        f"| {index:3}  MIG {made.profile.name:<14} {made.profile.id:3} {made.id:8} "
        f"{made.start:10}:{made.profile.size}     |"
        for made in gpu.state.instances
    ]
    compute = [
        f"| {index:3} {made.id:6}       MIG {made.profile.name:<14} "
        f"{_COMPUTE_PROFILE_IDS[made.profile.slices]:3}         0          "
        f"0:{made.profile.slices}     |"
        for made in _usable(gpu)
    ]
    return {
        "lgip": _table(_PROFILES, profiles),
        "lgipp": "\n".join(placements),
        "lgi": _table(_GPU_INSTANCES, instances),
        "lci": _table(_COMPUTE_INSTANCES, compute),
    }


def xml(gpu: Gpu) -> str:
    """Return the part of `-q -x` that tells of MIG, and of the processes on each instance."""
    modes = [_mode(gpu, mode) for mode in (gpu.state.enabled, gpu.state.pending)]
    text = "<mig_mode><current_mig>{}</current_mig><pending_mig>{}</pending_mig></mig_mode>"
    devices, processes = "", ""
    for index, instance in enumerate(_usable(gpu)):
        ids = f"<gpu_instance_id>{instance.id}</gpu_instance_id>"
        ids += "<compute_instance_id>0</compute_instance_id>"
        devices += (
            f"<mig_device><index>{index}</index>{ids}<device_attributes><shared>"
            f"<multiprocessor_count>{instance.profile.slices * _SM_PER_SLICE}"
            "</multiprocessor_count></shared></device_attributes><fb_memory_usage>"
            f"<total>{instance.profile.memory_mib} MiB</total><used>12 MiB</used>"
            "</fb_memory_usage></mig_device>"
        )
        for pid in gpu.users(instance):
            processes += f"<process_info>{ids}<pid>{pid}</pid><type>C</type></process_info>"
    listed = f"<processes>{processes}</processes>" if gpu.state.enabled else ""
    return f"{text.format(*modes)}<mig_devices>{devices or 'None'}</mig_devices>{listed}"


def _run_on(box: Toolbox, asked: Namespace, index: int, gpu: Gpu) -> None:
    def change(work: Callable[[], None], spoil: Callable[[], None] = lambda: None) -> None:
        if (box.root / UNPRIVILEGED).exists():
            _fail("Failed to change the MIG configuration", _NO_PERMISSION)
        box.change("nvidia-smi", work, spoil, status=255)

    if asked.L:
        print(listing(index, gpu))
    elif asked.query_gpu:
        values = {"mig.mode.current": gpu.state.enabled, "mig.mode.pending": gpu.state.pending}
        if "noheader" not in (asked.format or ""):
            print(asked.query_gpu.replace(",", ", "))
        print(", ".join(_mode(gpu, values[name]) for name in asked.query_gpu.split(",")))
    elif asked.mig:
        change(partial(_set_mode, gpu, asked.mig == "1"))
    elif not gpu.state.enabled:
        _fail("No MIG-enabled devices found", _NOT_SUPPORTED)
    elif asked.cgi:
        create = partial(_create, index, gpu, asked.cgi.split(","))
        change(partial(create, with_compute=asked.C), partial(create, with_compute=False))
    elif asked.cci:
        change(partial(_each, _create_compute, index, gpu, asked.gi))
    elif asked.dci:
        change(partial(_each, _destroy_compute, index, gpu, asked.gi))
    elif asked.dgi:
        change(partial(_each, _destroy, index, gpu, asked.gi))
    else:
        for option, text in answers(index, gpu).items():
            if getattr(asked, option):
                kind = "GPU" if option == "lgi" else "compute"
                print(text or _fail(f"No {kind} instances found", _NOT_FOUND))


def _set_mode(gpu: Gpu, enabled: bool) -> None:
    verb, card = "enable" if enabled else "disable", f"GPU {_bus_id(gpu)}"
    if not gpu.profiles:
        _fail(f"Unable to {verb} MIG Mode for {card}", _NOT_SUPPORTED)
    if gpu.state.instances and not enabled:
        _fail(f"Unable to {verb} MIG Mode for {card}", _IN_USE)
    gpu.state.pending = enabled
    if gpu.state.enabled != enabled and gpu.users():
        # The real tool also ends well here, with nothing changed.
        print(f"Warning: MIG mode is in pending {verb} state for {card}:{_IN_USE[1]}")
    else:
        if gpu.state.enabled != enabled:
            gpu.state = State(enabled=enabled, pending=enabled)
        print(f"{verb.capitalize()}d MIG Mode for {card}")
    gpu.save()
    print("All done.")


def _create(index: int, gpu: Gpu, wanted: list[str], *, with_compute: bool) -> None:
    """Create instances in turn, each at the highest free start. A failure keeps the rest."""
    signs = gpu.machine.folder(gpu.address) / "simulated_signs"
    if signs.exists() and '"Reset"' in signs.read_text():
        _fail("Failed to create GPU instances", _RESET_REQUIRED)
    for word in wanted:
        name, _, fixed = word.partition(":")
        profile = next(
            (known for known in gpu.profiles if name in (known.name, str(known.id))), None
        )
        refusal = f"Unable to create a GPU instance on GPU {index:2} using profile {word}"
        if profile is None or (fixed and fixed not in map(str, profile.starts)):
            _fail(refusal, _INVALID, "Failed to create GPU instances")
        taken = {slot for instance in gpu.layout for slot in instance.slots}
        starts = [int(fixed)] if fixed else profile.starts
        free = [start for start in starts if taken.isdisjoint(profile.at(start).slots)]
        if not free or not mig.how_many_fit(profile, gpu.layout):
            _fail(refusal, _NO_ROOM, "Failed to create GPU instances")
        instance = Instance(profile=profile, start=max(free), has_compute_instance=False)
        gpu.state.instances.append(instance)
        gpu.save()
        print(
            f"Successfully created GPU instance ID {instance.id:2} on GPU {index:2} "
            f"using profile MIG {profile.name} (ID {profile.id:2})"
        )
        if with_compute:
            _create_compute(index, gpu, instance)
            gpu.save()


def _each(act: Callable[[int, Gpu, Instance], None], index: int, gpu: Gpu, ids: str | None) -> None:
    among = _usable(gpu) if act is _destroy_compute else gpu.state.instances
    if not (chosen := [made for made in among if not ids or str(made.id) in ids.split(",")]):
        _fail(f"No {'compute' if act is _destroy_compute else 'GPU'} instances found", _NOT_FOUND)
    for instance in chosen:
        act(index, gpu, instance)
        gpu.save()


def _create_compute(index: int, gpu: Gpu, instance: Instance) -> None:
    where = f"on GPU {index:2} GPU instance ID {instance.id:2}"
    if instance.has_compute_instance:
        summary = "Failed to create compute instances"
        _fail(f"Unable to create a compute instance {where}", _NO_ROOM, summary)
    instance.has_compute_instance = True
    print(
        f"Successfully created compute instance ID  0 {where} using profile "
        f"MIG {instance.profile.name} (ID {_COMPUTE_PROFILE_IDS[instance.profile.slices]:2})"
    )


def _destroy_compute(index: int, gpu: Gpu, instance: Instance) -> None:
    what = f"compute instance ID  0 from GPU {index:2} GPU instance ID {instance.id:2}"
    if gpu.users(instance):
        _fail(f"Unable to destroy {what}", _IN_USE, "Failed to destroy compute instances")
    instance.has_compute_instance = False
    print(f"Successfully destroyed {what}")


def _destroy(index: int, gpu: Gpu, instance: Instance) -> None:
    what = f"GPU instance ID {instance.id:2} from GPU {index:2}"
    if instance.has_compute_instance:
        _fail(f"Unable to destroy {what}", _IN_USE, "Failed to destroy GPU instances")
    gpu.state.instances.remove(instance)
    print(f"Successfully destroyed {what}")


def _usable(gpu: Gpu) -> list[Instance]:
    return [instance for instance in gpu.state.instances if instance.has_compute_instance]


def _mode(gpu: Gpu, enabled: bool) -> str:
    return "N/A" if not gpu.profiles else "Enabled" if enabled else "Disabled"


def _bus_id(gpu: Gpu) -> str:
    return gpu.address.upper().zfill(16)


def _table(head: str, rows: Iterable[str]) -> str:
    width = head.index("\n") - 2
    rule = f"+{'-' * width}+"
    body = "".join(f"\n{row}\n{rule}" for row in rows)
    return body and f"{rule}\n{head}\n|{'=' * width}|{body}"


def _fail(what: str, error: tuple[int, str], summary: str | None = None) -> NoReturn:
    """End as the tool does, which prints its errors with the rest of its output."""
    status, text = error
    print("\n".join(f"{line}: {text}" for line in (what, summary) if line))
    sys.exit(status)
