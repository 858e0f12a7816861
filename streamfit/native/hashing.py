"""Hashing texts that are spans of one buffer."""

import numpy as np
from numpy.typing import NDArray

from streamfit.native.jit import brief_kernel, subroutine

Bytes = NDArray[np.uint8]


@subroutine
def hash_of(data: Bytes, start: int, length: int) -> int:
    """A number below 2^52: FNV-1a, mixed once more since its last bytes move few of its bits."""
    value = np.uint64(0xCBF29CE484222325)
    for at in range(start, start + length):
        value = (value ^ np.uint64(data[np.uint64(at)])) * np.uint64(0x100000001B3)
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(value >> np.uint64(12)))


@brief_kernel
def number_texts(
    data: Bytes, spans: NDArray[np.int64], codes: NDArray[np.int32], firsts: NDArray[np.int64]
) -> int:
    """Give equal texts one code, in order of first use. Note each code's first row; count them."""
    size, count = 2 * len(spans) + 1, 0
    table = np.full(size, -1, np.int32)
    for row in range(len(spans)):
        start, length = spans[row, 0], spans[row, 1]
        place = ((hash_of(data, start, length) >> 21) * size) >> 31
        while table[place] >= 0 and not _equal(data, start, length, spans, firsts[table[place]]):
            place = place + 1 if place + 1 < size else 0
        if table[place] < 0:
            table[place], firsts[count] = count, row
            count += 1
        codes[row] = table[place]
    return count


@subroutine
def _equal(data: Bytes, start: int, length: int, spans: NDArray[np.int64], row: int) -> bool:
    differences = spans[row, 1] ^ length
    for i in range(0 if differences else length):
        differences |= data[np.uint64(start + i)] ^ data[np.uint64(spans[row, 0] + i)]
    return bool(differences == 0)
