"""Maximum likelihood under a link, by Newton's method.

Each step is weighted least squares on the working residuals (see `model.loss`), and reads the rows
again. A step that raises the cost is halved. Unlike a stream's model, this puts no bound on η.

The likelihood has no maximum if the data are *separated*: if along some direction of θ some rows
are predicted ever better, and the others stay as they are. Newton's steps then settle on that
direction. Those rows cost nothing in the limit, so they are set aside and the rest are fitted.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamfit.batch_fit.design import CONSTANT, FIRST_FEATURE, TARGET, Design
from streamfit.batch_fit.least_squares import Solution, Sums
from streamfit.config.fit import FitOptions
from streamfit.errors import StreamfitError
from streamfit.events import Bools, Floats
from streamfit.model.loss import LOGIT, LOSSES

MOST_STEPS = 300
STILL = 1e-7
"""An η that a step changes by less than this has stopped. The next would change it by 1e-14."""
RUNNING = 1e-3
"""Each step moves a separated row's η by about 1 or more, and so by more than this."""
SAFE_MOVE = 0.5
"""A step that moves no η further than this lowers the cost, whatever rounding says."""
LARGEST_RESIDUAL = 1e12
MAIN_SHARE = 0.25
"""Where all rows are separated, the features with this share of the largest effect are named."""


@dataclass(frozen=True)
class Estimate:
    solution: Solution
    """Its cost is the mean log loss or deviance, and its moments are weighted by the curvature."""
    deviance_explained: float
    dispersion: float
    """Pearson's: how many times the labels' variance is that which the loss assumes."""
    steps: int
    has_converged: bool
    separating: list[str]
    separated_rows: int
    is_fitted: Callable[[Floats], Bools]
    """Which of some short rows are not separated."""


def maximise(
    linear: Solution,
    design: Design,
    blocks: Callable[[], Iterator[Floats]],
    sample: Floats,
    options: FitOptions,
) -> Estimate:
    """`linear` is least squares on the same rows, and `sample` some of them."""
    with np.errstate(over="ignore", invalid="ignore"):
        return _Newton(linear, design, blocks, sample, options).run()


class _Newton:
    """Here θ's intercept is η at `_centre`, so that a large offset costs η no digits."""

    def __init__(
        self,
        linear: Solution,
        design: Design,
        blocks: Callable[[], Iterator[Floats]],
        sample: Floats,
        options: FitOptions,
    ) -> None:
        self._linear, self._design, self._blocks, self._options = linear, design, blocks, options
        self._is_logit = LOSSES[options.loss].link == LOGIT
        self._features = slice(FIRST_FEATURE, design.dense)
        self._centre = np.median(sample[:, self._features], axis=0) * options.intercept
        self._is_used = linear.identified[self._features]
        self._weight = sum(float(rows[:, CONSTANT].sum()) for rows in blocks())
        self._directions: list[Floats] = []
        """Those that separate some rows."""

    def run(self) -> Estimate:
        theta, steps, has_converged = self._start(), 0, False
        cost = null_cost = self._cost(theta)
        identified, separating = self._linear.identified, []
        while not has_converged and steps < MOST_STEPS:
            steps += 1
            step = self._step(theta)
            longest, change, may_separate = self._moves(step, theta)
            if may_separate and not self._options.l2:
                rest = self._without(step)
                if rest.identified.sum() < identified.sum():
                    self._directions.append(step)
                    separating += self._names(step, rest.means, STILL / RUNNING)
                    identified, theta = rest.identified, self._start()
                    cost = self._cost(theta)
                    continue
            theta, cost = self._descend(theta, cost, step, longest)
            has_converged = bool(change < STILL)
        solution, dispersion, count = self._conclude(theta)
        counted = sum(int(np.count_nonzero(rows[:, CONSTANT])) for rows in self._blocks())
        return Estimate(
            replace(solution, cost=solution.cost * (1.0 if self._is_logit else 2.0)),
            deviance_explained=1.0 - solution.cost / null_cost if null_cost > 1e-20 else math.nan,
            dispersion=dispersion,
            steps=steps,
            has_converged=has_converged,
            separating=[*dict.fromkeys(separating)],
            separated_rows=counted - count,
            is_fitted=self._is_fitted,
        )

    def _start(self) -> Floats:
        """The best θ that has no slopes."""
        theta, yes, no = np.zeros(self._design.size), 0.0, 0.0
        if self._options.intercept:
            for rows in self._rows():
                yes += float(np.sum(rows[:, CONSTANT] * rows[:, TARGET]))
                no += float(np.sum(rows[:, CONSTANT] * (1 - rows[:, TARGET] * self._is_logit)))
            if not (yes and no):
                raise StreamfitError(
                    f"every label is {int(yes > 0)}, so there is nothing to tell apart: "
                    "check the target" + (", and --positive" if self._is_logit else "")
                )
            theta[CONSTANT] = math.log(yes / no)
        return theta

    def _step(self, theta: Floats) -> Floats:
        sums, weight = Sums(self._options.intercept), 0.0
        # A penalty is on θ and not on the step, so it needs the whole working response.
        whole = bool(self._options.l2)
        for rows in self._rows():
            eta = self._eta(rows, theta)
            working = self._working(rows, eta, eta * whole)
            working[:, self._features] = self._centred(rows)
            weight += float(working[:, CONSTANT].sum())
            sums.add(working, self._design)
        return np.nan_to_num(self._solve(sums, weight).theta) - theta * whole

    def _descend(
        self, theta: Floats, cost: float, step: Floats, longest: float
    ) -> tuple[Floats, float]:
        while not (lower := self._cost(theta + step)) <= cost and SAFE_MOVE < longest < math.inf:
            step, longest = step / 2, longest / 2
        return theta + step, lower

    def _moves(self, step: Floats, theta: Floats) -> tuple[float, float, bool]:
        """A step's longest move of η, absolute and relative, and if it looks like a separation."""
        longest, change, may_separate = 0.0, 0.0, True
        for rows in self._rows():
            moves, y = self._eta(rows, step), rows[:, TARGET]
            # A count above 0 has a best η, so any move is against it.
            gains = np.where(y > 0, moves if self._is_logit else -np.abs(moves), -moves)
            sizes = np.abs(moves)
            may_separate &= bool(np.all((sizes < STILL) | (gains > RUNNING)))
            longest = max(longest, sizes.max())
            change = max(change, np.max(sizes / (1.0 + np.abs(self._eta(rows, theta)))))
        return longest, change, may_separate and longest > RUNNING

    def _without(self, direction: Floats) -> Solution:
        """Least squares on the rows that a direction leaves alone.

        If it really separates the others, these cannot identify it, and so have a lower rank.
        """
        sums = Sums(self._options.intercept)
        for rows in self._rows():
            sums.add(rows[~self._separates(direction, rows)], self._design)
        if sums.events:
            return sums.solve()
        names = ", ".join(map(repr, self._names(direction, self._linear.means, MAIN_SHARE)[:12]))
        raise StreamfitError(
            f"complete separation: every label can be predicted exactly, mainly from {names}, so "
            "no finite coefficients are best. Drop any feature that gives the label away, or add "
            "a penalty such as --l2 0.001"
        )

    def _names(self, direction: Floats, shares: Floats, least: float) -> list[str]:
        """The coefficients that move by `least` of the one that moves most, which comes first."""
        effects = direction.copy()
        for columns in self._design.level_columns if self._options.intercept else ():
            effects[columns] -= effects[columns[int(shares[columns].argmax())]]
        effects[self._features] *= np.sqrt(self._linear.moments.diagonal()[self._features])
        sizes = np.abs(effects[self._design.shown])
        order = np.argsort(-sizes, kind="stable")
        return [self._design.names[j] for j in order if sizes[j] >= least * sizes.max()]

    def _conclude(self, theta: Floats) -> tuple[Solution, float, int]:
        """The fit in the user's units, the dispersion, and the number of rows in them."""
        sums, weight, pearson = Sums(self._options.intercept), 0.0, 0.0
        for rows in self._rows():
            eta = self._eta(rows, theta)
            working = self._working(rows, eta, eta)
            weight += float(working[:, CONSTANT].sum())
            pearson += float(np.sum(working[:, CONSTANT] * (working[:, TARGET] - eta) ** 2))
            sums.add(working, self._design)
        solution = self._solve(sums, weight)
        freedom = sums.events - np.count_nonzero(~np.isnan(solution.theta))
        cost = self._cost(theta, is_penalised=False)
        solution = replace(solution, events=self._linear.events, cost=cost)
        return solution, pearson / freedom if freedom > 0 else math.nan, sums.events

    def _solve(self, sums: Sums, weight: float) -> Solution:
        return sums.solve(self._options.l2 * self._weight / weight, noise=1.0 / weight)

    def _cost(self, theta: Floats, is_penalised: bool = True) -> float:
        """The mean negative log-likelihood, above that of a perfect fit."""
        total = 0.0
        for rows in self._rows():
            y, eta = rows[:, TARGET], self._eta(rows, theta)
            if self._is_logit:
                costs = np.logaddexp(0.0, np.where(y > 0, -eta, eta))
            else:
                off = eta - np.log(np.where(y > 0, y, 1.0))
                costs = np.where(y > 0, y * (np.expm1(off) - off), np.exp(eta))
            total += float(np.sum(rows[:, CONSTANT] * costs))
        penalty = self._options.l2 * float(np.sum(theta[FIRST_FEATURE:] ** 2)) / 2
        return total / self._weight + penalty * is_penalised

    def _working(self, rows: Floats, eta: Floats, offset: Floats) -> Floats:
        """The rows with the curvature in their weight, and `offset` + residual as their target."""
        y, working = rows[:, TARGET], rows.copy()
        if self._is_logit:
            yes, no = 1.0 / (1.0 + np.exp(-eta)), 1.0 / (1.0 + np.exp(eta))
            errors, curvatures = np.where(y > 0, no, -yes), yes * no
        else:
            curvatures = np.exp(eta)
            errors = y - curvatures
        curvatures = np.maximum(curvatures, np.abs(errors) / LARGEST_RESIDUAL)
        working[:, CONSTANT] *= curvatures
        working[:, TARGET] = offset + errors / np.where(curvatures > 0, curvatures, 1.0)
        return working

    def _centred(self, rows: Floats) -> Floats:
        centred: Floats = (rows[:, self._features] - self._centre) * self._is_used
        return centred

    def _eta(self, rows: Floats, theta: Floats) -> Floats:
        # Unlike a matrix product, this uses no BLAS, whose sums vary with its threads.
        eta: Floats = np.einsum("ij,j->i", self._centred(rows), theta[self._features])
        for levels in rows[:, self._design.dense :].T:
            eta += theta[levels.astype(np.int64)]
        eta += theta[CONSTANT]
        return eta

    def _separates(self, direction: Floats, rows: Floats) -> Bools:
        return np.abs(self._eta(rows, direction)) > RUNNING

    def _is_fitted(self, rows: Floats) -> Bools:
        is_fitted = rows[:, CONSTANT] > 0
        for direction in self._directions:
            is_fitted &= ~self._separates(direction, rows)
        return is_fitted

    def _rows(self) -> Iterator[Floats]:
        for rows in self._blocks():
            if (is_fitted := self._is_fitted(rows)).any():
                yield rows if is_fitted.all() else rows[is_fitted]
