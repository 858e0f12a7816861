"""The levels of categories. Kernels know a level by a hash, which is the same in every model."""

import functools
from typing import NamedTuple

import numpy as np

from streamfit.events import Floats, Ints
from streamfit.native.hashing import Bytes, hash_of
from streamfit.native.jit import brief_kernel
from streamfit.texts import ERRORS

MOST_COLUMNS = 100
"""A category with more levels has a table of effects, in place of a column of θ for each."""
OVERFLOW = "(other)"
"""In `fit`, and in a model of format version 1, the column of all the levels that have none."""


class CategoryLevel(NamedTuple):
    category: str
    name: str

    @property
    def label(self) -> str:
        return f"{self.category}={self.name}"


@functools.lru_cache(maxsize=1 << 14)
def level_id(name: str) -> float:
    """A whole number from 1 to 2^52, which a double holds exactly. Saved tables hold these."""
    text, ids = np.frombuffer(name.encode(errors=ERRORS), np.uint8), np.empty((1, 1))
    fill_level_ids(text, np.array([[0, len(text)]]), ids, 0)
    return float(ids[0, 0])


@brief_kernel
def fill_level_ids(data: Bytes, spans: Ints, ids: Floats, category: int) -> None:
    """Put the `level_id` of each of some `Texts` in a column of `ids`."""
    for row in range(len(spans)):
        ids[row, category] = 1 + hash_of(data, spans[row, 0], spans[row, 1])
