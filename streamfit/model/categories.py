"""The levels of categories. Kernels know a level by a hash, which is the same in every model."""

import functools
import hashlib
from collections.abc import Collection
from typing import NamedTuple

OVERFLOW = "(other)"
"""The level that stands for all that come after a category is full."""


class CategoryLevel(NamedTuple):
    category: str
    name: str

    @property
    def label(self) -> str:
        return f"{self.category}={self.name}"


def admitted(name: str, known: Collection[str], max_levels: int) -> str:
    """The level that a name is learned as, in a category that has these levels so far."""
    return name if name in known or len(known) < max_levels else OVERFLOW


@functools.lru_cache(maxsize=1 << 14)
def level_id(category: int, name: str) -> float:
    """A whole number that a double holds exactly. `category` counts in sorted order."""
    if name == OVERFLOW:
        return -1.0 - category
    text = f"{category}={name}".encode(errors="surrogatepass")
    return float(int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 11)
