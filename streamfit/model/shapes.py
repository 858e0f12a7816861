"""The shapes of the arrays in a model's slab."""

from typing import Annotated, NamedTuple

from streamfit.native.lanes import LANES, Doubles

PANEL = 20
"""How many events, or pivots of a sweep, are saved up and applied in one pass."""
HEADER = 4
"""The numbers that come first in some moments."""


class Dimensions(NamedTuple):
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
        return HEADER + self.size * (self.size + 5) // 2


Vector = Annotated[Doubles, lambda shape: (1, shape.stride)]
PerColumn = Annotated[Doubles, lambda shape: (1, shape.size)]
Moments = Annotated[Doubles, lambda shape: (1, shape.packed)]
Comoments = Annotated[Doubles, lambda shape: (shape.size + 3, shape.stride)]
Panel = Annotated[Doubles, lambda shape: (PANEL, shape.stride)]
