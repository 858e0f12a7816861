"""The decoder's loops over bytes and cells. None of them parses JSON: msgspec does that.

msgspec is quick only while Python runs no statement for a message or a value. So both of its ends
go through MessagePack, which it reads and writes at the speed of a copy: `gather` frames messages
as a MessagePack list, and `scatter` picks the floats out of the re-encoded events.
"""

import numpy as np
from numpy.typing import NDArray

from streamfit.core.events import LARGEST_VALUE, Bools, Floats, Ints
from streamfit.jit import kernel, subroutine

Bytes = NDArray[np.uint8]

LARGEST_MESSAGE = 16 * 2**20
DEEPEST_NESTING = 100
FRAME = 5
"""The size of MessagePack's longest header, and also of the Schema Registry's prefix."""

_NIL, _FALSE, _TRUE, _BIN32, _FLOAT64, _ARRAY32 = 0xC0, 0xC2, 0xC3, 0xC6, 0xCB, 0xDD
_FIXSTR, _UINT8, _INT64, _STR8, _STR32 = 0xA0, 0xCC, 0xD3, 0xD9, 0xDB
_QUOTE, _COMMA, _COLON, _OPEN_BRACE = b'",:{'


@subroutine
def _write_header(out: Bytes, at: int, tag: int, length: int) -> None:
    out[at] = tag
    for i in range(4):
        out[at + 1 + i] = (length >> (24 - 8 * i)) & 0xFF


@subroutine
def _copy(text: Bytes, out: Bytes) -> tuple[int, bool, int]:
    """Copy a message. Count its opening brackets, and see whether all of it is ASCII."""
    brackets, high, names = np.uint32(0), np.uint8(0), np.uint32(0)
    for i in range(len(text)):
        byte = out[i] = text[i]
        high = np.uint8(high | byte)
        brackets = np.uint32(brackets + ((byte | 0x20) == _OPEN_BRACE))
        names = np.uint32(names + (byte == _COMMA))
    # The last letters of the names, summed: it changes when a field comes or goes.
    for i in range(len(text) - 2):
        ends_name = (text[i + 1] == _QUOTE) & (text[i + 2] == _COLON)
        names = np.uint32(names + ends_name * text[i])
    return int(brackets), bool(high < 0x80), int(names)


@kernel
def gather(
    data: Bytes, spans: Ints, out: Bytes, is_ascii: Bools, signatures: Ints
) -> tuple[int, int]:
    """Frame as many messages as fit in `out`, and return their number and size.

    A message that may be past a limit is left empty, so that typed decoding fails on it. Messages
    with the same fields get the same signature, and those with other fields most likely do not.
    """
    at, count = FRAME, 0
    for row in range(len(spans)):
        start, length = spans[row, 0], spans[row, 1]
        if length < 0 or length > len(out) - 2 * FRAME or start < 0 or start + length > len(data):
            length = 0
        if at + FRAME + length > len(out):
            break
        if length > FRAME and data[start] == 0 and data[start + FRAME] == _OPEN_BRACE:
            start, length = start + FRAME, length - FRAME
        brackets, is_ascii[row], signatures[row] = _copy(
            data[start : start + length], out[at + FRAME : at + FRAME + length]
        )
        if brackets > DEEPEST_NESTING:
            length = 0
        _write_header(out, at, _BIN32, length)
        at += FRAME + length
        count += 1
    _write_header(out, 0, _ARRAY32, count)
    return count, at


@subroutine
def _big_endian(packed: Bytes, at: int, size: int) -> int:
    value = 0
    for i in range(size):
        value = (value << 8) | int(packed[np.uint64(at + i)])
    return value


@subroutine
def _size_after_tag(packed: Bytes, at: int) -> int:
    """The length of a MessagePack integer, string, boolean or nil."""
    tag = int(packed[at])
    if _FIXSTR <= tag < _NIL:
        return tag - _FIXSTR
    if _UINT8 <= tag <= _INT64:
        return 1 << ((tag - _UINT8) & 3)
    if _STR8 <= tag <= _STR32:
        width = 1 << (tag - _STR8)
        return width + _big_endian(packed, at + 1, width)
    return 0


@kernel
def scatter(packed: Bytes, gaps: Ints, columns: Ints, numbers: Floats, unread: Bools) -> bool:
    """Copy the numbers of a MessagePack list of events, all of one shape, into a matrix.

    `gaps[i]` bytes of keys come before an event's i-th value, which belongs in `columns[i]`, or
    nowhere if that is negative. Cells that are left for Python to read are flagged in `unread`,
    and the result says whether there are any.
    """
    rows = len(numbers)
    at = 1 if rows < 16 else 3 if rows < 65_536 else 5
    any_unread = False
    for row in range(rows):
        for leaf in range(len(columns)):
            at += gaps[leaf]
            tag, column = packed[at], columns[leaf]
            if tag == _FLOAT64:
                value = float(np.int64(_big_endian(packed, at + 1, 8)).view(np.float64))
                at += 9
            else:
                value = 1.0 if tag == _TRUE else 0.0 if tag == _FALSE else np.nan
                at += 1 + _size_after_tag(packed, at)
                if column >= 0 and tag != _NIL and value != value:
                    unread[row, column] = any_unread = True
            if column >= 0:
                numbers[row, column] = value
        at += gaps[len(columns)]
    return any_unread


@kernel
def screen(numbers: Floats, na: Floats, is_derived: Bools, suspect: Bools) -> None:
    """Turn the `na` values into NaN, and flag the rows with a cell that is NaN or out of range."""
    for row in range(len(numbers)):
        for value in na:
            for column in range(numbers.shape[1]):
                if numbers[row, column] == value and not is_derived[column]:
                    numbers[row, column] = np.nan
        fine = True
        for column in range(numbers.shape[1]):
            fine &= abs(numbers[row, column]) <= LARGEST_VALUE
        suspect[row] = not fine


@kernel
def split(numbers: Floats, rows: Ints, x: Floats, y: Floats) -> None:
    """Copy rows of the matrix into features and target. `x` may start at the matrix's own start.

    Adding zero turns -0.0, which some formats keep and others lose, into 0.0.
    """
    width = x.shape[1]
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        for column in range(width):
            x[i, column] = numbers[row, column] + 0.0
        y[i] = numbers[row, width] + 0.0
