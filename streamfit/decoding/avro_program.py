"""An Avro schema as a list of instructions, and the kernel that runs it over messages.

Avro has no tags, so a message is read by stepping over each of its schema's values in turn. The
kernel gives up on a message at anything unusual, and leaves it to fastavro, which decides what it
means.
"""

import enum

import numpy as np

from streamfit.decoding.kernels import LARGEST_MESSAGE, Bytes
from streamfit.events import Bools, Floats, Ints
from streamfit.native.jit import kernel, subroutine


class Op(enum.IntEnum):
    """An instruction is (op, argument, column, leaf). The last two say where its value goes."""

    LONG = enum.auto()
    ENUM = enum.auto()
    """The argument is the number of symbols."""
    BYTES = enum.auto()
    UNION = enum.auto()
    """The argument is the number of branches. A `JUMP` to each follows."""
    ITEM = enum.auto()
    """Goes on to the next item of an array or a map, or after the last jumps to the argument."""
    DOUBLE = enum.auto()
    FLOAT = enum.auto()
    BOOLEAN = enum.auto()
    FIXED = enum.auto()
    """The argument is the size, as it is for the three before."""
    JUMP = enum.auto()
    GIVE_UP = enum.auto()


NOWHERE = -1

_NOT_A_LONG = -(2**63)


@kernel
def run(
    program: Ints, data: Bytes, spans: Ints, rows: Ints, numbers: Floats, leaves: Ints, done: Bools
) -> None:
    """Read some rows, and set `done` for those that fit the schema.

    `leaves[leaf, row]` gets the instruction that gave a value, and the value: a number or its bits,
    or a start and a length.
    """
    remaining = np.zeros(len(program), np.int64)
    for row in rows:
        at, end, step = spans[row, 0], spans[row, 0] + spans[row, 1], 0
        while step < len(program):
            op, argument, column, leaf = program[step]
            value = size = 0
            if op < Op.ITEM or (op == Op.ITEM and not remaining[step]):
                value, at = _long(data, at, end)
                if value == _NOT_A_LONG:
                    break
            if op == Op.JUMP:
                step = argument
                continue
            if op == Op.ITEM:
                if value < 0:  # The block's size in bytes follows.
                    value, (size, at) = -value, _long(data, at, end)
                if value > LARGEST_MESSAGE or size == _NOT_A_LONG or value > end - at:
                    break
                remaining[step] += value
                if remaining[step]:
                    remaining[step] -= 1
                    step += 1
                else:
                    step = argument
                continue
            if op == Op.GIVE_UP or (op in (Op.UNION, Op.ENUM) and not 0 <= value < argument):
                break
            if op == Op.UNION:
                step += 1 + value
                continue
            number = float(value)
            if op >= Op.BYTES:
                size = value if op == Op.BYTES else argument
                if not 0 <= size <= end - at:
                    break
                value = at
                if op < Op.FIXED and op != Op.BYTES:
                    number = _number(op, data, at, size)
                    value = int(np.float64(number).view(np.int64))
                at += size
            if column != NOWHERE:
                numbers[row, column] = np.inf if number == -np.inf else number
            if leaf != NOWHERE:
                leaves[leaf, row, 0], leaves[leaf, row, 1], leaves[leaf, row, 2] = step, value, size
            step += 1
        done[row] = step == len(program) and at == end
        if not done[row]:
            remaining[:] = 0


@subroutine
def _long(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A zigzag varint of up to nine bytes, and where it ends."""
    bits = 0
    for i in range(min(9, end - at)):
        byte = int(np.int64(data[np.uint64(at + i)]))
        bits |= (byte & 0x7F) << (7 * i)
        if byte < 0x80:
            return (bits >> 1) ^ -(bits & 1), at + i + 1
    return _NOT_A_LONG, at


@subroutine
def _number(op: int, data: Bytes, at: int, size: int) -> float:
    bits = 0
    for i in range(size):
        bits |= int(np.int64(data[np.uint64(at + i)])) << (8 * i)
    if op == Op.DOUBLE:
        return float(np.int64(bits).view(np.float64))
    return float(np.int32(bits).view(np.float32)) if op == Op.FLOAT else float(min(bits, 1))
