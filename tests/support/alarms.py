"""Running streams through the models for their alarms."""

import numpy as np

from streamfit.config.model import ModelOptions
from streamfit.events import Coded, Events, Schema
from streamfit.model.models import Models
from tests.support import scenarios

TURBINE_2014 = range(22_191, 29_349)
"""The turbine's events of 2014."""


def watch(x, y, weight=None, levels=None, names=None, **options):
    """Learn a stream. Return its alarms as they were first raised, and as they were refined."""
    names = names or [f"f{j}" for j in range(x.shape[1])]
    categories = ()
    if levels is not None:
        categories = (Coded(levels.astype(np.int32), [str(n) for n in range(levels.max() + 1)]),)
    models = Models(ModelOptions(**options), Schema(tuple(names), ("zone",) * len(categories)))
    outcome = models.learn(Events(x, y.astype(float), weight, categories=categories))
    return [alarm for _, alarm in outcome.alarms], models.alarms(None)


def alarms(x, y, **options):
    return watch(x, y, **options)[1]


def unexpected(name, made, raised):
    """The alarms of a steady scenario, but for the one that its shift should raise."""
    kind = {"feature-shift": "inputs", "noise-shift": "noise"}.get(name)
    due = [alarm for alarm in raised if alarm.kind == kind and alarm.event > len(made.y) // 2]
    return [alarm for alarm in raised if alarm not in due[:1]]


def slow_wear(seed, start=20_000, windows=40):
    """A medium change spread over many windows, as (x, y, the feature that wears)."""
    made = scenarios.make("gaussian", start + 5000 * windows, seed)
    column = made.x[:, seed % 8]
    size = np.sqrt(0.5) * np.maximum(np.arange(len(column)) - start, 0) / (5000 * windows)
    return made.x, made.y + size * (column - column.mean()) / column.std(), f"f{seed % 8}"
