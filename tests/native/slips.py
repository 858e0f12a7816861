"""Kernels that index where they are told to. `test_bounds` runs this with the checks on."""

import ctypes
from typing import Annotated

import numba
import numpy as np
import pytest

from streamfit.native.jit import step
from streamfit.native.lanes import Doubles, load, repeat, store, total
from streamfit.native.layouts import arrangement
from streamfit.native.structs import Integers, Struct, address, struct, viewer


@struct
class Three(Struct):
    before: Annotated[Doubles, (1, 16)]
    middle: Annotated[Doubles, (1, 16)]
    after: Annotated[Doubles, (1, 16)]


@struct
class Outside(Struct):
    numbers: Integers


@struct
class Pair(Struct):
    first: float
    second: float


as_three, as_outside, as_pair = viewer(Three), viewer(Outside), viewer(Pair)
READ, WRITE, LOAD, STORE, VIEW = range(5)


@step
def touch(values, how, i):
    if how == WRITE:
        values[i] = 1.0
    elif how == STORE:
        store(values, i, repeat(1.0))
    elif how == LOAD:
        return total(load(values, i))
    elif how == VIEW:
        return as_pair(values + i).first
    return values[i] if how == READ else 0.0


@numba.njit
def touch_middle(place, how, i):
    return touch(as_three(place).middle + 4, how, i - 4)


@numba.njit
def read_outside(place, i):
    return as_outside(place).numbers[i]


@pytest.mark.parametrize("how, last", [(READ, 15), (WRITE, 15), (LOAD, 8), (STORE, 8), (VIEW, 14)])
def test_a_slip_into_the_next_array_is_caught(how, last):
    plan = arrangement(Three)
    buffer = plan.blank()
    for i in 0, last:
        touch_middle(address(buffer), how, i)
    for i in -1, last + 1:
        with pytest.raises(IndexError, match="touch went outside an array"):
            touch_middle(address(buffer), how, i)
    assert not plan.places["before"](buffer).any() and not plan.places["after"](buffer).any()


def test_a_pointer_to_a_slice_is_held_to_the_slice():
    numbers = np.arange(10)
    outside = Outside().point("numbers", numbers[2:5])
    assert read_outside(ctypes.addressof(outside), 2) == 4
    for i in -1, 3:
        with pytest.raises(IndexError):
            read_outside(ctypes.addressof(outside), i)
