"""What the rest of this package needs to know of θ, seen from Python."""

from typing import NamedTuple

import numpy as np

from streamfit.events import Floats
from streamfit.model import buffers
from streamfit.model.entry import ModelEntry
from streamfit.model.terms.plan import TermPlan


class Usual(NamedTuple):
    """The recent mean and standard deviation of each of a model's columns."""

    means: Floats
    deviations: Floats

    @classmethod
    def of(cls, entry: ModelEntry) -> "Usual":
        """As the default optimizer has measured them."""
        precision = _row(entry, "preconditioner.precision")
        deviations = np.divide(1.0, precision, out=np.zeros_like(precision), where=precision > 0)
        return cls(_row(entry, "preconditioner.centre"), deviations)


def level_effects(
    entry: ModelEntry, usual: Usual, category: str
) -> tuple[list[int], float, Floats, Floats]:
    """A small category's places in `entry.levels`, its mean, and its levels' effects and shares."""
    places = [place for place, level in enumerate(entry.levels) if level.category == category]
    columns = np.array(places, int) + (entry.model.size - len(entry.levels))
    slopes, shares = _slopes(entry)[columns], usual.means[columns]
    mean = float(np.sum(slopes * shares))
    return places, mean, slopes - mean, shares


def importance(entry: ModelEntry, usual: Usual, plan: TermPlan) -> Floats:
    """For each input, the standard deviation of its part in θ·x."""
    found, count = np.zeros(len(plan.names)), plan.features.stop
    found[:count] = abs(_slopes(entry)[:count]) * usual.deviations[:count]
    for j in plan.categories if entry.levels else ():
        *_, effects, shares = level_effects(entry, usual, plan.names[j])
        found[j] = np.sqrt(np.sum(shares * effects**2))
    return found


def _slopes(entry: ModelEntry) -> Floats:
    blended: Floats = (buffers.array(entry.buffer, "sgd.slopes") * _row(entry, "sgd.shares")).sum(1)
    return blended


def _row(entry: ModelEntry, path: str) -> Floats:
    row: Floats = buffers.array(entry.buffer, path)[0]
    return row
