"""The shapes of the arrays in a model's slab."""

from typing import Annotated, NamedTuple

from streamfit.core.machine.lanes import LANES, Doubles

CHUNK = 20
"""How many events, or pivots of a sweep, are saved up and applied in one pass."""
HEAD = 4
"""The numbers that come first in some moments."""


class Shape(NamedTuple):
    """What the lengths of a model's arrays depend on."""

    size: int
    blocks: int
    """The room in the window's queue."""

    @property
    def stride(self) -> int:
        """The size, rounded up to whole `Lanes`."""
        return -(-self.size // LANES) * LANES

    @property
    def packed(self) -> int:
        """The length of packed moments."""
        return HEAD + self.size * (self.size + 5) // 2


Vector = Annotated[Doubles, lambda shape: (1, shape.stride)]
Column = Annotated[Doubles, lambda shape: (1, shape.size)]
Moments = Annotated[Doubles, lambda shape: (1, shape.packed)]
Tally = Annotated[Doubles, lambda shape: (shape.size + 3, shape.stride)]
Rows = Annotated[Doubles, lambda shape: (CHUNK, shape.stride)]
