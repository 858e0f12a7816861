"""Double-double arithmetic: a number is the sum of two doubles, and has about 32 digits.

An array of them has a first axis of two, for the rounded parts and the remainders. One operation,
adding a multiple of one vector to another, serves both to sum products and to eliminate. Its steps
are Knuth's and Dekker's error-free ones, which no fast-math flag may rearrange.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from numba import float64
from numba.extending import intrinsic

from streamfit.events import Floats
from streamfit.native.jit import kernel, subroutine


@intrinsic  # type: ignore[untyped-decorator]
def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    return float64(float64, float64, float64), lambda _, builder, __, abc: builder.fma(*abc)


@subroutine
def _two_sum(a: float, b: float) -> tuple[float, float]:
    rounded = a + b
    taken = rounded - a
    return rounded, (a - (rounded - taken)) + (b - taken)


@subroutine
def _add_product(
    sum_high: float, sum_low: float, a_high: float, a_low: float, b_high: float, b_low: float
) -> tuple[float, float]:
    product = a_high * b_high
    high, low = _two_sum(sum_high, product)
    low += sum_low + _fma(a_high, b_low, _fma(a_low, b_high, _fma(a_high, b_high, -product)))
    rounded = high + low
    return rounded, low - (rounded - high)


@kernel
def add_rows(sums: Floats, rows: Floats, origin: Floats, work: Floats) -> None:
    """Add the weighted products of a design's rows, less `origin`, to the lower triangle."""
    high, low, dense = sums[0], sums[1], len(origin)
    b_high, b_low = work[0], work[1]
    for r in range(len(rows)):
        row = rows[r]
        b_high[0] = 1.0
        for j in range(1, dense):
            b_high[j], b_low[j] = _two_sum(row[j], -origin[j])
        for j in range(dense, len(row)):
            b_high[int(row[j])] = 1.0
        for cell in range(len(row)):
            i = cell if cell < dense else int(row[cell])
            a_high, a_low = _add_product(0.0, 0.0, row[0], 0.0, b_high[i], b_low[i])
            for j in range(i + 1):
                total = _add_product(high[i, j], low[i, j], a_high, a_low, b_high[j], b_low[j])
                high[i, j], low[i, j] = total
        for j in range(dense, len(row)):
            b_high[int(row[j])] = 0.0


@kernel
def add_outer(matrix: Floats, a: Floats, b: Floats) -> None:
    """matrix += a·bᵀ"""
    for i in range(a.shape[1]):
        high, low, a_high, a_low = matrix[0, i], matrix[1, i], a[0, i], a[1, i]
        for j in range(b.shape[1]):
            high[j], low[j] = _add_product(high[j], low[j], a_high, a_low, b[0, j], b[1, j])


def exact(number: Floats) -> Fraction:
    return Fraction(number[0]) + Fraction(number[1])


def from_fraction(number: Fraction) -> Floats:
    return np.array([float(number), float(number - Fraction(float(number)))])


def add(number: Floats, amount: float) -> None:
    number[:] = from_fraction(exact(number) + Fraction(amount))


def scaled(vector: Floats, factor: Fraction) -> Floats:
    product = np.zeros((2, 1, vector.shape[1]))
    add_outer(product, from_fraction(factor).reshape(2, 1), vector)
    return product.reshape(vector.shape)


def sweep(matrix: Floats, pivot: int) -> None:
    """The sweep operator, on a whole symmetric matrix."""
    row = matrix[:, pivot].copy()
    reciprocal = 1 / exact(row[:, pivot])
    multiples = scaled(row, reciprocal)
    add_outer(matrix, -multiples, row)
    matrix[:, pivot] = matrix[:, :, pivot] = multiples
    matrix[:, pivot, pivot] = from_fraction(-reciprocal)
