"""Copying the floats out of decoded events, with no Python call for each.

Every way that Python offers to do this, re-encoding included, adds about a fifth to the cost of
decoding. So a kernel follows the objects' pointers instead. It only reads, and only frozen objects
that the caller keeps alive. No offset is written down here: those of tuples and floats come from
the interpreter's own sizes, and that of each slot is found by looking at an example.
"""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from streamfit.events import Floats, Ints
from streamfit.native.jit import brief_kernel

_WORD = ctypes.sizeof(ctypes.c_void_p)
# An object's header ends with its type, and a float's value follows its header.
_LANDMARKS = np.array([object.__basicsize__, id(float), id(True), id(False)], np.int64)


class Unboxer:
    """Reads msgspec Structs of the type of `example`, whose values must all be distinct objects.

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
                    offset = _offset(objects[places[holder]], objects[-1])
                    steps.append((places[holder], offset, column if own[1:] == path else -1))
                holder = own
        self._steps = np.array(steps, np.int64).reshape(-1, 3)

    def copy(self, events: list[Any], numbers: Floats) -> None:
        """Fill a row for each event. As in `values`, null is NaN and no infinity is negative."""
        held = tuple(events)
        first_item = id(held) + tuple.__basicsize__
        _copy(first_item, self._steps, _LANDMARKS, numbers[: len(held)])


def _offset(holder: Any, value: Any) -> int:
    words = (ctypes.c_size_t * (type(holder).__basicsize__ // _WORD)).from_address(id(holder))
    return words[:].index(id(value)) * _WORD


def _word_at(_context: Any, _address: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(types.int64)
        return builder.load(builder.inttoptr(arguments[0], word.as_pointer()))

    return types.int64(types.int64), emit


_load = intrinsic(_word_at)


@brief_kernel
def _copy(first_item: int, steps: Ints, landmarks: Ints, numbers: Floats) -> None:
    """Step i is (holder, offset, column) and finds object i + 1. Object 0 is the event."""
    header, float_type, true, false = landmarks[0], landmarks[1], landmarks[2], landmarks[3]
    objects = np.empty(len(steps) + 1, np.int64)
    for row in range(len(numbers)):
        objects[0] = _load(first_item + _WORD * row)
        for step in range(len(steps)):
            found = _load(objects[np.uint64(steps[step, 0])] + steps[step, 1])
            column = steps[step, 2]
            if column < 0:
                objects[step + 1] = found
            elif _load(found + header - _WORD) == float_type:
                value = np.int64(_load(found + header)).view(np.float64)
                numbers[row, column] = np.inf if value == -np.inf else value
            else:
                numbers[row, column] = 1.0 if found == true else 0.0 if found == false else np.nan
