"""A model's terms as Python holds them, to look at them or to change their shapes."""

import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamfit.events import Floats
from streamfit.model.terms.hashing import NAME_LENGTHS
from streamfit.model.terms.state import (
    EVIDENCE,
    HASHED_CELL,
    NAME,
    OUTSIDERS,
    PRECISION,
    SAMPLED,
    TAG,
    Term,
    Terms,
)
from streamfit.model.terms.variances import FIRST_PRIOR, FIRST_WANDER


class Knots(NamedTuple):
    """An axis."""

    source: int
    values: Floats
    period: float = 0.0
    has_slope: bool = False


def _new_term() -> Term:
    return Term(prior=FIRST_PRIOR, wander=FIRST_WANDER, novelty=1.0)


@dataclass(frozen=True)
class EffectTable:
    """One term. Its arrays may be views of a buffer. `packing` sets the places in `term`."""

    categories: tuple[int, ...]
    """By their numbers among the categories."""
    axes: tuple[Knots, ...]
    cells: Floats
    """A row for each."""
    names: Floats = field(default_factory=lambda: np.zeros(0))
    term: Term = field(default_factory=_new_term)

    def changed(self, **fields: float) -> "EffectTable":
        """A copy with other values in `term`."""
        term = copy.copy(self.term)
        for name, value in fields.items():
            setattr(term, name, value)
        return replace(self, term=term)

    @property
    def used_cells(self) -> Floats:
        return self.cells[self.cells[:, TAG] != 0.0] if self.categories else self.cells

    def variances(self, cells: Floats) -> Floats:
        """Those of some of its cells' effects, in units of the noise's."""
        return self.term.prior / (1.0 + self.term.prior * cells[:, PRECISION])

    def effects(self, cells: Floats) -> Floats:
        offsets = self.term.shift + self.term.tilt * self.knots(cells)
        evidence = cells[:, EVIDENCE] - offsets * cells[:, PRECISION]
        return self.term.base + evidence * self.variances(cells)

    def knots(self, cells: Floats) -> Floats | float:
        """Those of some cells of a hash table, or 0 if it has no axis."""
        if not (self.categories and self.axes):
            return 0.0
        return self.names.take(cells[:, NAME].astype(np.int64) // NAME_LENGTHS)


def empty_hash_table(categories: tuple[int, ...], axes: tuple[Knots, ...] = ()) -> EffectTable:
    """It has no room yet: the kernel asks for that."""
    return EffectTable(categories, axes, np.zeros((1, HASHED_CELL)))


@dataclass
class EffectTables:
    """All that is in a buffer of terms."""

    header: Terms
    tables: list[EffectTable]
    has_table: Floats
    sample: Floats
    """Shape (`SAMPLED + OUTSIDERS`, inputs), or no columns."""
    ranges: Floats
    tickets: Floats

    @classmethod
    def empty(cls, categories: int, sample_width: int) -> "EffectTables":
        sample, ranges = np.zeros((SAMPLED + OUTSIDERS, sample_width)), np.zeros((3, sample_width))
        ranges[0], ranges[1] = -np.inf, np.inf
        return cls(
            Terms(mean_weight=1.0), [], np.zeros(categories), sample, ranges, np.zeros((0, 0))
        )

    @property
    def sampled(self) -> Floats:
        """The rows of the sample that have been filled."""
        drawn, outsiders = min(self.header.sampled, SAMPLED), min(self.header.outsiders, OUTSIDERS)
        return self.sample[: drawn + outsiders]
