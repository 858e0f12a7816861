"""What users are shown of a model. An undefined number is NaN in an array, and None in a dict."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfit.core import reading
from streamfit.core.events import Floats, Ints
from streamfit.core.fits import describe_fit
from streamfit.core.machine.shapes import HEAD, Shape
from streamfit.core.machine.workshop import Workshop
from streamfit.core.state import WEIGHT, Fit


@dataclass(frozen=True)
class Overview:
    """The main figures of all models, by index. Those of the window are from its last refit."""

    events: Ints
    running_cost: Floats
    mean_cost: Floats
    cost_without_level: Floats
    mean_baseline_cost: Floats
    last_label_baseline_cost: Floats
    window_cost: Floats
    sgd_window_cost: Floats
    gap: Floats
    level: Floats
    alarm_count: Ints
    alarm_active: Ints
    """Bit i is set while an alarm of `KINDS[i]` is active."""


@dataclass(frozen=True)
class Surface:
    """A window's weighted moments, from which J can be worked out for any θ.

    The columns are the coefficients after the intercept, in their usual order, and then the target.
    """

    events: int
    means: Floats
    covariance: Floats


def column_starts(columns: Ints) -> Ints:
    """Where columns start in packed moments."""
    return HEAD + columns * (columns + 5) // 2


def product_places(columns: Ints) -> Ints:
    """Where the product of each pair of columns is in packed moments."""
    later, earlier = np.maximum.outer(columns, columns), np.minimum.outer(columns, columns)
    places: Ints = column_starts(later) + 2 + earlier
    return places


def shown_order(workshop: Workshop, size: int) -> Ints:
    """A model's columns in the user's order."""
    order = np.arange(size)
    order[1 + workshop.columns] = order[1 : 1 + len(workshop.columns)].copy()
    return order


def surface(workshop: Workshop, size: int, events: int) -> Surface:
    """Unpack the moments in the scratch space."""
    moments, columns = workshop.scratch("moments"), np.roll(shown_order(workshop, size), -1)
    covariance = moments[product_places(columns)] / (moments[WEIGHT] or math.nan)
    return Surface(events, moments[column_starts(columns)], covariance)


def solve(workshop: Workshop, names: Sequence[str]) -> tuple[Fit, list[float], list[float]]:
    """Fit the moments in the scratch space. θ and its standard errors are in the user's order."""
    size = len(names)
    reading.solve_gathered(workshop.address, size, Shape(size, 0).stride)
    order = shown_order(workshop, size)
    theta, errors = workshop.scratch("fit.theta")[order], workshop.scratch("fit.errors")[order]
    return workshop.work.fit, theta.tolist(), errors.tolist()


def describe_window(
    workshop: Workshop, names: Sequence[str], fit: Fit, theta: list[float], errors: list[float]
) -> dict[str, Any]:
    """The `window` of a summary. What depends on what is read from the latest `solve`."""
    figures = {"cost": fit.cost, "sgd_cost": fit.sgd_cost, "r2": fit.r2}
    swept = functools.partial(_swept, workshop, len(names))
    return describe_fit(names, theta, errors, swept, events=int(fit.events), **figures)


def _swept(workshop: Workshop, size: int) -> Floats:
    stride, order = Shape(size, 0).stride, shown_order(workshop, size)
    lower = np.tril(workshop.scratch("matrix")[: size * stride].reshape(size, stride)[:, :size])
    swept: Floats = (lower + np.tril(lower, -1).T)[np.ix_(order, order)]
    return swept
