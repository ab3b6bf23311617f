"""A stand-in for the kernel's device cgroup. It runs the program that it is given."""

import operator
import struct

CHARACTER, BLOCK = 2, 1
MKNOD, READ, WRITE = 1, 2, 4
# By opcode, from the kernel's Documentation/bpf/standardization/instruction-set.rst.
_ARITHMETIC = {0x4: operator.or_, 0x5: operator.and_, 0x6: operator.lshift, 0xB: lambda _, new: new}
_JUMPS = {0x2: operator.gt, 0x3: operator.ge}


class FakeKernel:
    def __init__(self):
        self.program = None
        # While this is set, it refuses every new program.
        self.refusal = None
        # It is called whenever the agent sets a program.
        self.meanwhile = lambda: None

    def has_program(self):
        return self.program is not None

    def set_program(self, program):
        self.meanwhile()
        if self.refusal and program != self.program:
            raise OSError(self.refusal)
        self.program = program

    def allows(self, uid, major, minor, *, kind=CHARACTER, access=READ | WRITE):
        context = struct.pack("<III", access << 16 | kind, major, minor)
        return self.program is None or _run(self.program, context, uid) == 1


def _run(program, context, uid):
    code = list(struct.iter_unpack("<BBhI", program))
    registers, at = {1: context}, 0
    while True:
        opcode, pair, offset, value = code[at]
        target, source, at = pair & 15, pair >> 4, at + 1
        if opcode == 0x95:
            return registers[0]
        if (opcode, value) == (0x85, 15):
            # The group's id is in the upper half. A call spoils the registers up to the fifth.
            registers = {0: 100 << 32 | uid} | {n: v for n, v in registers.items() if n > 5}
        elif opcode == 0x61:
            (registers[target],) = struct.unpack_from("<I", registers[source], offset)
        elif opcode == 0x18:
            registers[target], at = code[at][3] << 32 | value, at + 1
        else:
            operand = registers[source] if opcode & 8 else value
            if opcode & 7 == 5:
                at += offset * _JUMPS[opcode >> 4](registers[target], operand)
            else:
                width = {4: 32, 7: 64}[opcode & 7]
                result = _ARITHMETIC[opcode >> 4](registers.get(target), operand)
                registers[target] = result % 2**width
