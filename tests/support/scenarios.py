"""Synthetic streams whose truth is known, for judging accuracy and alarms.

Every stream starts as the same regression: eight standard normal features, any two of which
correlate at 0.3, random slopes, an intercept of 5 and noise of variance 1. A scenario then disturbs
one part of it, and the features are given arbitrary units and offsets.

In a `STEADY` or `SKEWED` scenario the coefficients never move, so an alarm about them is false. In
a `DRIFTING` one they move once, from the middle event on.

The published figures name their seeds, so the order in which numbers are drawn must not change.
"""

import itertools
from typing import NamedTuple

import numpy as np

WIDTH = 8
CORRELATION = 0.3
PERSISTENCE = 0.9


class Stream(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    change_at: int | None
    """The first event that the change touches."""
    moved: str | None
    """The feature whose coefficient moved, from `f0` on, or `intercept`."""


class Drift(NamedTuple):
    excess: float
    """The squared error that the change adds to the old model's, in noise variances."""
    events: int = 1
    """How long it takes to build up."""
    of_slope: bool = True


DRIFTING = {
    "small": Drift(0.1),
    "medium": Drift(0.5),
    "large": Drift(4.0),
    "intercept": Drift(0.5, of_slope=False),
    "gradual": Drift(0.5, events=5000),
}


class _Regression:
    """Standardised features and noise, with a method for each way to disturb them."""

    def __init__(self, events, seed):
        self.random = np.random.default_rng(seed)
        self.events, self.second_half = events, slice(events // 2, None)
        self.draws = self.random.standard_normal((events, WIDTH + 2))
        self._mix()

    def _mix(self):
        own, common, noise = np.hsplit(self.draws, [WIDTH, WIDTH + 1])
        self.features = own * np.sqrt(1 - CORRELATION) + common * np.sqrt(CORRELATION)
        self.noise = noise.flatten()

    def gaussian(self):
        """Nothing is disturbed."""

    def heavy_tails(self):
        """Student's t noise with 3 degrees of freedom, scaled to variance 1."""
        self.noise = self.random.standard_t(3, self.events) / np.sqrt(3)

    def outliers(self):
        """One label in 1,000 is off by about 50 standard deviations."""
        is_hit = self.random.random(self.events) < 1 / 1000
        self.noise[is_hit] += self.random.normal(0, 50, self.events)[is_hit]

    def uneven_noise(self):
        """The noise grows with the size of the first feature."""
        self.noise *= abs(self.features[:, 0]) + 0.2

    def autocorrelated(self):
        """The features and the noise are AR(1), still of variance 1."""
        innovations = self.draws * np.sqrt(1 - PERSISTENCE**2)
        series = itertools.accumulate(innovations, lambda last, new: PERSISTENCE * last + new)
        self.draws = np.array(list(series))
        self._mix()

    def feature_shift(self):
        """Halfway, the features spread by half as much again, and their means move."""
        self.features[self.second_half] *= 1.5
        self.features[self.second_half] += self.random.standard_normal(WIDTH)

    def noise_shift(self):
        """Halfway, the noise doubles."""
        self.noise[self.second_half] *= 2

    def observe(self):
        """Draw the slopes and the units, and give (x, y)."""
        slopes = self.random.standard_normal(WIDTH)
        units = 10 ** self.random.uniform(-2, 3, WIDTH)
        offsets = self.random.uniform(-5, 5, WIDTH)
        return units * (offsets + self.features), 5 + self.features @ slopes + self.noise


STEADY = {
    "gaussian": _Regression.gaussian,
    "heavy-tails": _Regression.heavy_tails,
    "outliers": _Regression.outliers,
    "uneven-noise": _Regression.uneven_noise,
    "autocorrelated": _Regression.autocorrelated,
    "feature-shift": _Regression.feature_shift,
    "noise-shift": _Regression.noise_shift,
}


def _mostly_zero(random, shape):
    """Like rain: each feature is 0 but for 1% to 20% of the events, and then lognormal."""
    is_there = random.random(shape) < 0.01 * 20 ** random.random(shape[1])
    return is_there * random.lognormal(0, 1.5, shape)


SKEWED = {
    "lognormal": lambda random, shape: random.lognormal(0, random.uniform(1, 2, shape[1]), shape),
    "pareto": lambda random, shape: random.pareto(random.uniform(1, 3, shape[1]), shape),
    "mostly-zero": _mostly_zero,
}
"""Steady scenarios with other features: one to four of the eight are drawn so, and the noise has a
standard deviation of 0.03 to 1."""


def _skewed(name, events, seed):
    regression = _Regression(events, seed)
    random, x = regression.random, regression.features
    count = random.integers(1, 5)
    x[:, :count] = SKEWED[name](random, (events, count))
    y = 5 + x @ random.standard_normal(WIDTH) + regression.noise * 0.03 ** random.random()
    return Stream(x, y, None, None)


def make(name, events=40_000, seed=0):
    if name in SKEWED:
        return _skewed(name, events, seed)
    regression = _Regression(events, seed)
    if name in STEADY:
        STEADY[name](regression)
        return Stream(*regression.observe(), None, None)

    drift, start, (x, y) = DRIFTING[name], events // 2, regression.observe()
    moved, term = "intercept", 1.0
    if drift.of_slope:
        j = regression.random.integers(WIDTH)
        moved, term = f"f{j}", regression.features[start:, j]
    progress = np.minimum(np.arange(1, events - start + 1) / drift.events, 1)
    y[start:] += np.sqrt(drift.excess) * progress * term
    return Stream(x, y, start, moved)
