"""What users are shown of a model. An undefined number is NaN in an array, and None in a dict."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfit.events import Floats, Ints
from streamfit.model import queries
from streamfit.model.alarms import KINDS, Alarm
from streamfit.model.context import KernelContext
from streamfit.model.fits import by_name, describe_fit, number
from streamfit.model.shapes import HEADER, Dimensions
from streamfit.model.state import WEIGHT, Fit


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
    return HEADER + columns * (columns + 5) // 2


def product_places(columns: Ints) -> Ints:
    """Where the product of each pair of columns is in packed moments."""
    later, earlier = np.maximum.outer(columns, columns), np.minimum.outer(columns, columns)
    places: Ints = column_starts(later) + 2 + earlier
    return places


def shown_order(context: KernelContext, size: int) -> Ints:
    """A model's columns in the user's order."""
    order = np.arange(size)
    order[1 + context.columns] = order[1 : 1 + len(context.columns)].copy()
    return order


def surface(context: KernelContext, size: int, events: int) -> Surface:
    """Unpack the moments in the scratch space."""
    moments, columns = context.scratch("moments"), np.roll(shown_order(context, size), -1)
    covariance = moments[product_places(columns)] / (moments[WEIGHT] or math.nan)
    return Surface(events, moments[column_starts(columns)], covariance)


def solve(context: KernelContext, names: Sequence[str]) -> tuple[Fit, list[float], list[float]]:
    """Fit the moments in the scratch space. θ and its standard errors are in the user's order."""
    size = len(names)
    queries.solve_gathered(context.address, size, Dimensions(size, 0).stride)
    order = shown_order(context, size)
    theta, errors = context.scratch("fit.theta")[order], context.scratch("fit.errors")[order]
    return context.work.fit, theta.tolist(), errors.tolist()


def describe(
    figures: Any, names: list[str], sgd: list[float], window: Any, gap: float, alarms: list[Alarm]
) -> dict[str, Any]:
    """A model's summary. `figures` is an `Overview` of it alone, with plain numbers."""
    active = int(figures.alarm_active)
    return {
        "events": int(figures.events),
        "sgd": {
            "intercept": number(sgd[0]),
            "coefficients": by_name(names[1:], sgd[1:]),
            "level": figures.level,
        },
        "window": window,
        "cost": {
            "running": figures.running_cost,
            "mean": figures.mean_cost,
            "without_level": figures.cost_without_level,
            "baselines": {
                "mean": figures.mean_baseline_cost,
                "last_label": figures.last_label_baseline_cost,
            },
        },
        "gap": number(gap),
        "alarms": [alarm.as_dict() for alarm in alarms],
        "alarm_count": int(figures.alarm_count),
        "alarm_active": [kind for bit, kind in enumerate(KINDS) if active >> bit & 1],
    }


def describe_window(
    context: KernelContext, names: Sequence[str], fit: Fit, theta: list[float], errors: list[float]
) -> dict[str, Any]:
    """The `window` of a summary. What depends on what is read from the latest `solve`."""
    figures = {"cost": fit.cost, "sgd_cost": fit.sgd_cost, "r2": fit.r2}
    swept = functools.partial(_swept, context, len(names))
    return describe_fit(names, theta, errors, swept, events=int(fit.events), **figures)


def _swept(context: KernelContext, size: int) -> Floats:
    stride, order = Dimensions(size, 0).stride, shown_order(context, size)
    lower = np.tril(context.scratch("matrix")[: size * stride].reshape(size, stride)[:, :size])
    swept: Floats = (lower + np.tril(lower, -1).T)[np.ix_(order, order)]
    return swept
