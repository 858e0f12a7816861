"""What users are shown of a model. An undefined number is NaN in an array, and None in a dict."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfit.events import Floats, Ints
from streamfit.model import buffers, classification, queries
from streamfit.model.alarms import KINDS
from streamfit.model.context import KernelContext
from streamfit.model.entry import ModelEntry
from streamfit.model.fits import by_name, describe_fit, number
from streamfit.model.shapes import HEADER, Dimensions
from streamfit.model.state import WEIGHT
from streamfit.native.structs import address

_FIGURES = np.dtype(queries.Figures)


class Surface(NamedTuple):
    """A window's weighted moments, from which J can be worked out for any θ.

    The columns are the coefficients after the intercept, in their usual order, and then the target.
    """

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


def surface(context: KernelContext, size: int) -> Surface:
    """Unpack the moments in the scratch space."""
    moments, columns = context.scratch("moments"), np.roll(shown_order(context, size), -1)
    covariance = moments[product_places(columns)] / (moments[WEIGHT] or math.nan)
    return Surface(moments[column_starts(columns)], covariance)


def means_and_deviations(context: KernelContext, size: int) -> tuple[Floats, Floats]:
    """Those of the moments in the scratch space, in the model's own order."""
    moments, columns = context.scratch("moments"), np.arange(size)
    starts = column_starts(columns)
    return moments[starts], np.sqrt(moments[starts + 2 + columns] / (moments[WEIGHT] or 1.0))


def figures(addresses: Ints) -> NDArray[Any]:
    rows = np.zeros(len(addresses), _FIGURES)
    queries.figures(addresses, rows)
    return rows


def thetas(context: KernelContext, addresses: Ints, size: int) -> Floats:
    found = np.full((len(addresses), 3, size), np.nan)
    queries.thetas(context.address, addresses, found)
    return found


def describe(context: KernelContext, entry: ModelEntry, names: list[str], final: bool) -> Any:
    """The summary of a model whose window is in the scratch space."""
    window = describe_window(context, names, None if final else entry)
    addresses = np.array([address(entry.buffer)])
    own = queries.Figures.from_buffer(figures(addresses).data)
    intercept, *slopes = thetas(context, addresses, len(names))[0, 0].tolist()
    return {
        "events": own.events,
        "loss": context.loss,
        "sgd": {
            "intercept": number(intercept),
            "coefficients": by_name(names[1:], slopes),
            "level": number(own.level),
            "damping": number(own.damping),
            "anchor": number(own.anchor),
        },
        "window": window,
        "cost": {
            "running": number(own.running_cost),
            "mean": number(own.mean_cost),
            "without_level": number(own.cost_without_level),
            "rmse": number(own.rmse),
            "mae": number(own.mae),
            "coverage": number(own.coverage),
            "weight": number(own.weight),
            "weight_with_interval": number(own.weight_with_interval),
            "baselines": {
                "mean": number(own.mean_baseline_cost),
                "last_label": number(own.last_label_baseline_cost),
                "last_period": number(own.last_period_baseline_cost),
            },
            "lifetime_baselines": {
                "mean": number(own.lifetime_mean_baseline_cost),
                "last_label": number(own.lifetime_last_label_baseline_cost),
            },
        },
        "classification": _classification(entry, own) if context.bins else None,
        "gap": number(context.work.fit.gap if final else own.gap),
        "alarms": [alarm.as_dict() for alarm in entry.alarms],
        "alarm_count": own.alarm_count,
        "alarm_active": [kind for bit, kind in enumerate(KINDS) if own.alarm_active >> bit & 1],
    }


def _classification(entry: ModelEntry, own: queries.Figures) -> dict[str, Any]:
    return {
        "accuracy": number(own.accuracy),
        "auc": number(own.auc),
        "calibration_error": number(own.calibration_error),
        "calibration": classification.calibration(buffers.array(entry.buffer, "score.histogram")),
    }


def describe_window(
    context: KernelContext, names: list[str], refitted: ModelEntry | None = None
) -> dict[str, Any]:
    """Fit the moments in the scratch space. Given a model, show the numbers of its last refit."""
    size = len(names)
    queries.solve_gathered(context.address, size, Dimensions(size, 0).stride)
    fit, order = refitted.model.fit if refitted else context.work.fit, shown_order(context, size)
    array = functools.partial(buffers.array, refitted.buffer) if refitted else context.scratch
    theta, errors = (array(path).take(order).tolist() for path in ("fit.theta", "fit.errors"))
    costs = {"cost": fit.cost, "sgd_cost": fit.sgd_cost, "r2": fit.r2}
    swept = functools.partial(_swept, context, order)
    return describe_fit(names, theta, errors, swept, events=int(fit.events), **costs)


def _swept(context: KernelContext, order: Ints) -> Floats:
    size, stride = len(order), Dimensions(len(order), 0).stride
    lower = np.tril(context.scratch("matrix")[: size * stride].reshape(size, stride)[:, :size])
    swept: Floats = (lower + np.tril(lower, -1).T)[np.ix_(order, order)]
    return swept
