"""The batch fit of a data set, from its events to what is reported.

Rows are summed as they come. They are also kept, in a spool that the caller gives, only if they
will be needed again: for SGD, for maximum likelihood, or to fill their missing values with means
that are not yet known.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfit.batch_fit.descent import Descent, descend
from streamfit.batch_fit.design import CONSTANT, TARGET, Design
from streamfit.batch_fit.least_squares import Solution, Sums
from streamfit.batch_fit.likelihood import Estimate, maximise
from streamfit.batch_fit.spool import Spool
from streamfit.config.fit import FitOptions
from streamfit.events import Events, Floats, Schema
from streamfit.model.alarms import INTERCEPT
from streamfit.model.fits import describe_fit

SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Result:
    design: Design
    solution: Solution
    descent: Descent | None
    sample: Floats
    estimate: Estimate | None = None
    """Under a link, where `solution` is from."""

    def describe(self) -> dict[str, Any]:
        """Standard errors are always those of the exact solution."""
        solution, descent = self.solution, self.descent
        theta = descent.thetas[-1] if descent else solution.theta
        cost = descent.cost if descent else solution.cost
        shown, figures = [CONSTANT, *self.design.shown], {"cost": cost, "r2": solution.r2(cost)}
        if estimate := self.estimate:
            figures |= {"r2": math.nan, "deviance_explained": estimate.deviance_explained}
            figures["dispersion"] = estimate.dispersion
        return describe_fit(
            [INTERCEPT, *self.design.names],
            theta[shown].tolist(),
            solution.errors[shown].tolist(),
            lambda: solution.swept[np.ix_(shown, shown)],
            events=solution.events,
            **figures,
        )

    def for_charts(self) -> dict[str, Any]:
        shown = self.design.shown
        both = [*shown, TARGET]
        sample = self.design.expanded(self.sample)
        thetas = self.descent.thetas if self.descent else []
        return {
            "passes": self.descent.costs if self.descent else [],
            "path_taken": [np.nan_to_num(theta[[CONSTANT, *shown]]) for theta in thetas],
            "minimum": self.solution.theta[[CONSTANT, *shown]],
            "surface": (self.solution.means[both], self.solution.covariance[np.ix_(both, both)]),
            "sample": (sample[:, shown], sample[:, TARGET]),
        }


class BatchFit:
    def __init__(self, options: FitOptions, spool: Spool) -> None:
        self._options = options
        self._spool = spool
        self._design: Design | None = None
        self._sums = Sums(options.intercept)
        has_value = options.fill not in (None, "mean")
        self._fill: Floats | float | None = float(options.fill or 0) if has_value else None
        self._sample = _Sample()

    def add(self, schema: Schema, events: Events) -> None:
        self._design = self._design or Design(schema, self._options.max_levels)
        rows = self._design.rows(events)
        rereads = self._options.has_link or self._options.method in ("minibatch", "sgd")
        if self._options.fill == "mean" or rereads:
            self._spool.add(rows)
        if self._options.fill != "mean":
            self._sum(self._design, self._filled(rows))

    def solve(self) -> Result:
        """Call this once, after at least one `add`."""
        design, options = self._design, self._options
        assert design
        if options.fill == "mean":
            self._fill = _means(self._spool.blocks())
            for rows in self._blocks():
                self._sum(design, rows)
        solution = self._sums.solve(options.l2)
        if options.has_link:
            sample = self._sample.rows
            estimate = maximise(solution, design, self._blocks, sample, options)
            sample = sample[estimate.is_fitted(sample)]
            return Result(design, estimate.solution, None, sample, estimate)
        descent = None
        if options.method != "normal":
            descent = descend(solution, design.dense, self._blocks, options)
        return Result(design, solution, descent, self._sample.rows)

    def _blocks(self, random: np.random.Generator | None = None) -> Iterator[Floats]:
        return map(self._filled, self._spool.blocks(random))

    def _filled(self, rows: Floats) -> Floats:
        return rows if self._fill is None else np.where(np.isnan(rows), self._fill, rows)

    def _sum(self, design: Design, rows: Floats) -> None:
        self._sums.add(rows, design)
        self._sample.add(rows)


def _means(blocks: Iterator[Floats]) -> Floats:
    """Each column's mean over the values that it has, in the rows that count. 0 if it has none."""
    sums = counts = np.zeros(1)
    for rows in blocks:
        is_known = ~np.isnan(rows) & (rows[:, [CONSTANT]] > 0)
        sums, counts = sums + rows.sum(axis=0, where=is_known), counts + is_known.sum(axis=0)
    return sums / np.maximum(counts, 1)


class _Sample:
    """Every row at first, then every second one, and so on, so as to span any file."""

    def __init__(self) -> None:
        self.rows = np.empty((0, 0))
        self._seen, self._stride = 0, 1

    def add(self, rows: Floats) -> None:
        taken = rows[-self._seen % self._stride :: self._stride]
        self.rows = np.concatenate((self.rows.reshape(-1, rows.shape[1]), taken))
        self._seen += len(rows)
        while len(self.rows) > SAMPLE_ROWS:
            self.rows, self._stride = self.rows[::2], 2 * self._stride
