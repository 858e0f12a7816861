"""Copying the floats out of decoded events, with no Python call for each.

Every way that Python offers to do this, re-encoding included, adds about a fifth to the cost of
decoding. So a kernel follows the objects' pointers instead. It only reads, and only frozen objects
that the caller keeps alive. No offset is written down here: each is found by looking at an example,
and the kernel must read a known event correctly before it is given any other.
"""

import ctypes
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from streamfit.events import Floats, Ints
from streamfit.native.jit import brief_kernel

_WORD = ctypes.sizeof(ctypes.c_void_p)


class CannotUnbox(Exception):
    """This Python does not keep its objects in memory as the kernel expects."""


class Unboxer:
    """Reads msgspec Structs of the type of `example`, whose values must be distinct floats.

    `columns` gives the column for each path of attributes, such as `f0.f3`.
    """

    def __init__(self, example: Any, columns: Mapping[str, int]) -> None:
        places, objects = {"": 0}, [example]
        steps = []
        for path, column in columns.items():
            holder = ""
            for name in path.split("."):
                own = f"{holder}.{name}"
                if own not in places:
                    places[own] = len(objects)
                    objects.append(getattr(objects[places[holder]], name))
                    offset = _offset(objects[places[holder]], id(objects[-1]))
                    steps.append((places[holder], offset, column if own[1:] == path else -1))
                holder = own
        self._steps = np.array(steps, np.int64).reshape(-1, 3)
        self._first_item = _offset((example,), id(example))
        in_float = _offset(0.1, id(float)), _offset(0.1, int(np.float64(0.1).view(np.uint64)))
        self._constants = np.array([*in_float, id(float), id(True), id(False)], np.int64)

        found = np.zeros((1, max(columns.values(), default=0) + 1))
        self.copy([example], found)
        if any(found[0, c] != operator.attrgetter(path)(example) for path, c in columns.items()):
            raise CannotUnbox

    def copy(self, events: list[Any], numbers: Floats) -> None:
        """Fill a row for each event. As in `values`, null is NaN and no infinity is negative."""
        held = tuple(events)
        _copy(id(held) + self._first_item, self._steps, self._constants, numbers[: len(held)])


def _offset(holder: Any, word: int) -> int:
    """Where an object holds a word. Only the object's own memory is read."""
    words = (ctypes.c_size_t * (holder.__sizeof__() // _WORD)).from_address(id(holder))[:]
    if word not in words:
        raise CannotUnbox
    return int(words.index(word)) * _WORD


def _word_at(_context: Any, _address: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(types.int64)
        return builder.load(builder.inttoptr(arguments[0], word.as_pointer()))

    return types.int64(types.int64), emit


_load = intrinsic(_word_at)


@brief_kernel
def _copy(first_item: int, steps: Ints, constants: Ints, numbers: Floats) -> None:
    """Step i is (holder, offset, column) and finds object i + 1. Object 0 is the event."""
    type_offset, value_offset, float_type, true, false = constants
    objects = np.empty(len(steps) + 1, np.int64)
    for row in range(len(numbers)):
        objects[0] = _load(first_item + _WORD * row)
        for step in range(len(steps)):
            found = _load(objects[np.uint64(steps[step, 0])] + steps[step, 1])
            column = steps[step, 2]
            if column < 0:
                objects[step + 1] = found
            elif _load(found + type_offset) == float_type:
                value = np.int64(_load(found + value_offset)).view(np.float64)
                numbers[row, column] = np.inf if value == -np.inf else value
            else:
                numbers[row, column] = 1.0 if found == true else 0.0 if found == false else np.nan
