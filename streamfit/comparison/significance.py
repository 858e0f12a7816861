"""Whether one try's costs are higher than another's by more than noise.

Errors persist, so neighbouring events are not separate evidence, and a test that took them for
that would find gaps everywhere. This is the method of batch means: the stream is cut into a few
long stretches, and a t-test is made on those. Each stretch counts by the share by which the costs
differ in it, so that one huge error or one busy season does not drown the rest.
"""

import math

import numpy as np

from streamfit.events import Floats

STRETCHES = 16
FEWEST_EVENTS = 10 * STRETCHES
LEVEL = 0.05
_ROUNDING = 1e-9
"""Settings that only order their sums differently are closer than this."""
_MOST_BLOCKS = 2048
_MOST_PERSISTENCE = 0.8


class CostSeries:
    """Costs, summed in blocks of events, which double in length to keep their number bounded."""

    def __init__(self) -> None:
        self.events, self._block = 0, 1
        self._sums = np.zeros((2, _MOST_BLOCKS))

    def add(self, costs: Floats, weights: Floats) -> None:
        start, self.events = self.events, self.events + len(costs)
        while self.events > self._block * _MOST_BLOCKS:
            merged = self._sums[:, ::2] + self._sums[:, 1::2]
            self._sums, self._block = np.hstack([merged, np.zeros_like(merged)]), 2 * self._block
        starts = np.arange(-(start % self._block), len(costs), self._block).clip(0)
        blocks = start // self._block + np.arange(len(starts))
        self._sums[:, blocks] += [np.add.reduceat(v, starts) for v in (costs * weights, weights)]

    def stretches(self, most: int) -> tuple[Floats, list[int]]:
        """The mean cost in stretches of about one length, and the event at which each ends."""
        blocks = -(-self.events // self._block)
        edges = np.linspace(0, blocks, min(most, blocks) + 1).astype(np.int64)
        costs, weights = np.add.reduceat(self._sums, edges[:-1], axis=1)
        means = np.divide(costs, weights, np.full_like(costs, np.nan), where=weights > 0)
        return means, np.minimum(edges[1:] * self._block, self.events).tolist()


def judge(costs: CostSeries, best: CostSeries, tries: int) -> tuple[str, float | None]:
    """A verdict, and the chance of such a gap between any two of so many equally good tries."""
    ours, theirs = (series.stretches(STRETCHES)[0] for series in (costs, best))
    if np.allclose(ours, theirs, _ROUNDING, 0, equal_nan=True):
        return "same", None
    if costs.events < FEWEST_EVENTS:
        return "too few", None
    gaps = np.divide(ours - theirs, ours + theirs, np.zeros(STRETCHES), where=ours + theirs > 0)
    # The best is picked after the fact, so each ordered pair had its chance (Bonferroni).
    p_value = min(1.0, tries * (tries - 1) * t_tail(_t_statistic(gaps), STRETCHES - 1))
    return "worse" if p_value < LEVEL else "noise", p_value


def t_tail(t: float, degrees: int) -> float:
    """The chance that Student's t is above `t`, for a few dozen degrees of freedom at most.

    With t = √degrees · cot(u), the density is a power of sin(u), which Gauss's rule integrates.
    """
    nodes, weights = np.polynomial.legendre.leggauss(48)
    ends = np.array([math.atan2(math.sqrt(degrees), t), math.pi])
    part, whole = ends * (np.sin(np.outer(ends, nodes + 1) / 2) ** (degrees - 1) @ weights)
    return float(part / whole)


def _t_statistic(gaps: Floats) -> float:
    """Where even neighbouring stretches are alike, they count as fewer."""
    mean, deviations = float(gaps.mean()), gaps - gaps.mean()
    if not (squares := float(deviations @ deviations)):
        return math.inf if mean > 0 else 0.0
    persistence = min(max(deviations[1:] @ deviations[:-1] / squares, 0), _MOST_PERSISTENCE)
    variance = squares / (len(gaps) - 1) * (1 + persistence) / (1 - persistence)
    return mean / math.sqrt(variance / len(gaps))
