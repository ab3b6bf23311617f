"""Write the BPF program that the kernel runs whenever a process opens a device.

It decides by the device's number and the process's real user id. A device that no rule names stays
as open as its permissions make it.
"""

import struct
from collections.abc import Collection, Iterable, Mapping

from accelyard.agent.accounts import UidRange
from accelyard.agent.device_nodes import Number

# For each device that is closed: the users who may open it all the same.
Rules = Mapping[Number, Collection[UidRange]]

# The instructions and the fields of `bpf_cgroup_dev_ctx` are as in the kernel's linux/bpf.h.
_LOAD_WORD, _LOAD_WIDE = 0x61, 0x18
_SET, _COPY, _COPY_WORD = 0xB7, 0xBF, 0xBC
_AND, _OR_REGISTER, _SHIFT_LEFT = 0x57, 0x4F, 0x67
_SKIP_IF_ABOVE, _SKIP_IF_AT_LEAST = 0x2D, 0x3D
_CALL, _EXIT = 0x85, 0x95
_GET_CURRENT_UID_GID = 15
_ACCESS_AT, _MAJOR_AT, _MINOR_AT = 0, 4, 8
_READ_OR_WRITE, _KIND_MASK = 6 << 16, 0xFFFF
_BLOCK, _CHARACTER = 1, 2
_MAJOR_BITS, _MINOR_BITS = 12, 20
# The registers. The first holds the verdict, and a call leaves the last two as they were.
_VERDICT, _CONTEXT, _SCRATCH, _BOUND, _DEVICE, _UID = 0, 1, 2, 3, 6, 7
_DENY, _ALLOW = 0, 1
INSTRUCTION = struct.Struct("<BBhI")


def assemble(rules: Rules) -> bytes:
    """Return the program for these rules.

    Devices and users are tested in rising order, and no two paths through the program meet again.
    So the kernel's verifier needs only one pass over it.
    """
    code = [
        _op(_LOAD_WORD, _DEVICE, _CONTEXT, offset=_ACCESS_AT),
        # Anyone may make a node, as NVIDIA's helper does for them, or ask whether one exists.
        _op(_COPY, _SCRATCH, _DEVICE),
        _op(_AND, _SCRATCH, value=_READ_OR_WRITE),
        *_unless(_SKIP_IF_ABOVE, _SCRATCH, 0, _verdict(_ALLOW)),
        _op(_AND, _DEVICE, value=_KIND_MASK),
    ]
    for bits, offset in ((_MAJOR_BITS, _MAJOR_AT), (_MINOR_BITS, _MINOR_AT)):
        code += [
            _op(_SHIFT_LEFT, _DEVICE, value=bits),
            _op(_LOAD_WORD, _SCRATCH, _CONTEXT, offset=offset),
            _op(_OR_REGISTER, _DEVICE, _SCRATCH),
        ]
    code += [_op(_CALL, value=_GET_CURRENT_UID_GID), _op(_COPY_WORD, _UID, _VERDICT)]
    for first, last, users in _runs(rules):
        code += _unless(_SKIP_IF_AT_LEAST, _DEVICE, first, _verdict(_ALLOW))
        code += _unless(_SKIP_IF_ABOVE, _DEVICE, last, _only(users))
    return b"".join([*code, *_verdict(_ALLOW)])


def _only(users: Iterable[UidRange]) -> list[bytes]:
    code = []
    for first, last in users:
        code += _unless(_SKIP_IF_AT_LEAST, _UID, first, _verdict(_DENY))
        code += _unless(_SKIP_IF_ABOVE, _UID, last, _verdict(_ALLOW))
    return [*code, *_verdict(_DENY)]


def _runs(rules: Rules) -> list[tuple[int, int, list[UidRange]]]:
    """Join the devices that follow each other and have the same users, as MIG's nodes do."""
    runs: list[tuple[int, int, list[UidRange]]] = []
    for key, users in sorted((_key(number), sorted(set(rules[number]))) for number in rules):
        if runs and runs[-1][1:] == (key - 1, users):
            runs[-1] = (runs[-1][0], key, users)
        else:
            runs.append((key, key, users))
    return runs


def _key(number: Number) -> int:
    kind = _BLOCK if number.is_block else _CHARACTER
    return (kind << _MAJOR_BITS | number.major) << _MINOR_BITS | number.minor


def _unless(skip: int, register: int, bound: int, then: list[bytes]) -> list[bytes]:
    """Return code that runs `then` unless the register passes the test of `skip`."""
    return [
        _op(_LOAD_WIDE, _BOUND, value=bound & 0xFFFFFFFF),
        _op(0, value=bound >> 32),
        _op(skip, register, _BOUND, offset=len(then)),
        *then,
    ]


def _verdict(verdict: int) -> list[bytes]:
    return [_op(_SET, _VERDICT, value=verdict), _op(_EXIT)]


def _op(code: int, target: int = 0, source: int = 0, *, offset: int = 0, value: int = 0) -> bytes:
    return INSTRUCTION.pack(code, source << 4 | target, offset, value)
