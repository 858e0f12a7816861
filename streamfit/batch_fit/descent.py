"""Gradient descent, θ ← θ − A·∇J: over all rows (batch), a few at a time (minibatch), or one (sgd).

Each runs on features that are centred and scaled to unit variance, unless told not to, and starts
from θ = 0. θ is reported in the user's units.

The cost J is quadratic, so the moments of the data give it, and its gradient, for any θ. `batch`
therefore never reads the rows again. The others read them once for each pass, and J after the pass
costs no second reading.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from streamfit.batch_fit.design import CONSTANT, FIRST_FEATURE, TARGET
from streamfit.batch_fit.least_squares import Solution
from streamfit.config.fit import FitOptions
from streamfit.errors import DivergedError
from streamfit.events import Floats, Ints
from streamfit.native.jit import kernel

Blocks = Callable[[np.random.Generator], Iterator[Floats]]
"""Gives a design's short rows in blocks, whose order it shuffles."""

LEAST_FALL = 1e-5
PATIENCE = 10
"""SGD has ended when J has not fallen by `LEAST_FALL` of itself in this many passes."""
MAX_RATE_SUM = 1000
"""The most that the rates of a pass's steps add up to. More would only add noise."""
DIVERGENCE = 1e12
ROUNDING = 1e-24
"""J is as good as 0 below this share of where it started."""


@dataclass(frozen=True)
class Descent:
    thetas: list[Floats]
    """θ after each pass, laid out as in a `Solution`."""
    costs: list[float]
    """J after each pass, with the ridge penalty if there is one."""
    cost: float
    """The last J without the penalty."""
    excess: float
    """The share by which the last J is above the least."""
    learning_rate: float
    """The one that it began with."""
    has_stopped_falling: bool


def descend(solution: Solution, dense: int, blocks: Blocks, options: FitOptions) -> Descent:
    objective = _Objective(solution, options)
    if options.method == "batch":
        rate = options.learning_rate or 1 / objective.largest_curvature()
        steps = _batch_steps(objective, rate)
    else:
        sgd = _Sgd(objective, dense, blocks, options)
        rate = options.learning_rate or sgd.safe_rate()
        steps = sgd.passes(rate, may_slow=not options.learning_rate)
    theta = np.zeros(len(objective.minimum))
    start = objective.cost(theta)
    thetas, costs, has_stopped = [], [], True
    with np.errstate(over="ignore", invalid="ignore"):
        for theta, cost in steps:
            thetas.append(objective.in_users_units(theta))
            costs.append(cost)
            if not cost <= DIVERGENCE * start or cost <= ROUNDING * start:
                break
            if len(costs) == options.pass_limit:
                has_stopped = False
                break
    # SGD may end a little above a start that was already the minimum.
    if not costs[-1] <= start * (1 + 1e-9 if options.method == "batch" else 2):
        raise DivergedError(
            f"{options.method} descent diverged, since J rose from {start:.6g} to {costs[-1]:.6g} "
            f"by pass {len(costs)}: give a --learning-rate below {rate:g}, or none"
        )
    least = max(objective.least_cost, math.sqrt(ROUNDING) * start)
    excess = costs[-1] / least - 1 if start else 0.0
    cost = max(costs[-1] - objective.penalty(theta), 0.0)
    return Descent(thetas, costs, cost, max(excess, 0.0), rate, has_stopped)


class _Objective:
    """J over the scaled coefficients. A column without a coefficient has a scale of 0."""

    def __init__(self, solution: Solution, options: FitOptions) -> None:
        has_slope = solution.identified
        self._absent = np.isnan(solution.theta)
        is_centred = options.scale and options.intercept
        self.centres = np.where(has_slope & is_centred, solution.means, 0.0)
        spreads = np.sqrt(np.where(has_slope & options.scale, solution.moments.diagonal(), 1.0))
        self.scales = np.where(self._absent, 0.0, 1 / spreads)
        self.ridge = options.l2 * np.where(has_slope, self.scales**2, 0.0)
        offsets = np.where(has_slope, solution.means - self.centres, 0.0)
        offsets[CONSTANT] = 1.0
        products = solution.covariance * np.outer(has_slope, has_slope) + np.outer(offsets, offsets)
        self.hessian = products * np.outer(self.scales, self.scales) + np.diag(self.ridge)
        best = np.nan_to_num(solution.theta)
        self.minimum = best * spreads
        self.minimum[CONSTANT] = solution.means[TARGET] if is_centred else best[CONSTANT]
        self.least_cost = solution.cost + self.penalty(self.minimum)
        self.events = solution.events

    def _times_hessian(self, direction: Floats) -> Floats:
        product: Floats = (self.hessian * direction).sum(axis=1)  # BLAS would vary with threads.
        return product

    def gradient(self, theta: Floats) -> Floats:
        return self._times_hessian(theta - self.minimum)

    def cost(self, theta: Floats) -> float:
        """Measured from the minimum, so that no large terms cancel."""
        return self.least_cost + float(np.sum((theta - self.minimum) * self.gradient(theta))) / 2

    def penalty(self, theta: Floats) -> float:
        return float(np.sum(self.ridge * theta * theta)) / 2

    def largest_curvature(self) -> float:
        """By power iteration. Any rate below 2 over it converges."""
        direction, length = np.random.default_rng(0).normal(size=len(self.minimum)), 1.0
        for _ in range(100):
            direction = self._times_hessian(direction / length)
            length = math.hypot(*direction) or 1.0
        return length

    def in_users_units(self, theta: Floats) -> Floats:
        raw = theta * self.scales
        raw[CONSTANT] -= np.sum(raw * self.centres)
        return np.where(self._absent, np.nan, raw)


def _batch_steps(objective: _Objective, rate: float) -> Iterator[tuple[Floats, float]]:
    theta = np.zeros(len(objective.minimum))
    before = objective.cost(theta)
    while True:
        theta = theta - rate * objective.gradient(theta)
        cost = objective.cost(theta)
        yield theta, cost
        # A real rise is no end but divergence, which the caller sees as J grows.
        if before <= cost <= before * (1 + 1e-12):
            return
        before = cost


class _Sgd:
    """Steps along the gradient of a few rows, taken in a new seeded order for each pass."""

    def __init__(self, cost: _Objective, dense: int, blocks: Blocks, options: FitOptions) -> None:
        self._objective, self._dense, self._blocks = cost, dense, blocks
        self._size = min(options.rows_in_a_step, cost.events)
        self._random = np.random.default_rng(0)
        weight = self._longest = 0.0
        for rows in blocks(self._random):
            weight += rows[:, CONSTANT].sum()
            self._longest = max(self._longest, (rows[:, CONSTANT] * self._lengths(rows)).max())
        self._mean_weight = weight / cost.events

    def _lengths(self, rows: Floats) -> Floats:
        """The squared length of each scaled row."""
        centres, scales = self._objective.centres, self._objective.scales
        features = slice(FIRST_FEATURE, self._dense)
        lengths = (((rows[:, features] - centres[features]) * scales[features]) ** 2).sum(axis=1)
        off, on = (centres * scales) ** 2, ((1 - centres) * scales) ** 2
        levels = (on - off)[rows[:, self._dense :].astype(np.int64)].sum(axis=1)
        total: Floats = lengths + levels + off[self._dense :].sum() + scales[CONSTANT]
        return total

    def safe_rate(self) -> float:
        """A rate at which not even the longest row makes a step overshoot."""
        curvature = self._objective.largest_curvature()
        curvature += self._longest / self._mean_weight / self._size
        most = MAX_RATE_SUM * self._size / self._objective.events
        return float(min(1.0, most * curvature) / curvature)

    def passes(self, rate: float, may_slow: bool) -> Iterator[tuple[Floats, float]]:
        """When J rises, noise outweighs progress, so a rate that the user didn't give is halved."""
        objective, mean_weight = self._objective, self._mean_weight
        scaling = np.array([objective.centres, objective.scales, objective.ridge])
        theta = np.zeros(len(objective.minimum))
        before = lowest = objective.cost(theta)
        stalls = 0
        while stalls < PATIENCE:
            for rows in self._blocks(self._random):
                order = self._random.permutation(len(rows))
                _sgd_steps(theta, rows, order, self._dense, self._size, rate, mean_weight, scaling)
            cost = objective.cost(theta)
            yield theta, cost
            if may_slow and cost > before:
                rate /= 2
            is_noise = may_slow and cost > before * (1 + 100 * LEAST_FALL)
            stalls = 0 if cost < lowest * (1 - LEAST_FALL) or is_noise else stalls + 1
            before, lowest = cost, min(cost, lowest)


@kernel
def _sgd_steps(
    theta: Floats,
    rows: Floats,
    order: Ints,
    dense: int,
    batch_size: int,
    rate: float,
    mean_weight: float,
    scaling: Floats,
) -> None:
    """Step after each `batch_size` rows."""
    centres, scales, ridge = scaling[0], scaling[1], scaling[2]
    x, gradient = np.zeros(len(theta)), np.zeros(len(theta))
    x[CONSTANT] = scales[CONSTANT]
    for start in range(0, len(order), batch_size):
        end = min(start + batch_size, len(order))
        for place in range(start, end):
            row = rows[order[place]]
            for j in range(FIRST_FEATURE, len(x)):
                x[j] = ((row[j] if j < dense else 0.0) - centres[j]) * scales[j]
            for cell in range(dense, len(row)):
                x[int(row[cell])] += scales[int(row[cell])]
            error = -row[TARGET]
            for j in range(len(x)):
                error += theta[j] * x[j]
            error *= row[CONSTANT] / mean_weight
            for j in range(len(x)):
                gradient[j] += error * x[j]
        # A short last batch takes a shorter step, so that every row counts alike.
        for j in range(len(x)):
            theta[j] -= rate / batch_size * (gradient[j] + (end - start) * ridge[j] * theta[j])
            gradient[j] = 0.0
