"""A clean stream to spoil, and what became of it."""

import numpy as np

from streamfit.events import Events
from tests.support.models import models_for

A, B, Y = range(3)


def clean(count, seed=0, noise=0.1):
    """Rows of a and b, which are near 20, and y = 10 + a + 2·b."""
    rng = np.random.default_rng(seed)
    x = 20 + rng.normal(size=(count, 2))
    return np.c_[x, 10 + x @ [1, 2] + noise * rng.normal(size=count)]


def smooth(count, seed=0):
    """The same, but with an error that wanders slowly."""
    rows = clean(count, seed, noise=0)
    error = 0.0
    for row, move in zip(rows, np.random.default_rng(seed + 1).normal(size=count), strict=True):
        error = 0.98 * error + 0.1 * move
        row[Y] += error
    return rows


class Replay:
    """A model that has learned some rows, whose last column is the target."""

    def __init__(self, rows, **options):
        self.models = models_for(rows[:, :-1], **options)
        self.predictions = self.models.learn(Events(rows[:, :-1], rows[:, -1])).predictions
        self.errors = self.predictions.value - rows[:, -1]
        self.alarms = self.models.alarms(None)
        self.bursts = [alarm for alarm in self.alarms if alarm.kind == "burst"]
        self.slopes = list(self.models.summary(None)["sgd"]["coefficients"].values())

    def cost(self, rows):
        return np.mean(self.errors[rows] ** 2) / 2

    def ask(self, *x):
        """The prediction, the interval's half-width, and the unusual features from 0 on."""
        found = self.models.predict(Events(np.array([x], float), np.array([np.nan])))
        unusual = np.flatnonzero(found.unusual[0, 1:]).tolist()
        return found.value[0], found.upper[0] - found.value[0], unusual
