"""Kernels that read models and change nothing."""

import math
from typing import Any

from numpy.typing import NDArray

from streamfit.events import Floats, Ints
from streamfit.model import classification, level, score, sgd
from streamfit.model.alarms import ACTIVE_EVENTS, KINDS
from streamfit.model.inputs import as_shared
from streamfit.model.moments import merge_packed
from streamfit.model.normal_equations import solve_window
from streamfit.model.state import AUTO, Model, Settings, as_model
from streamfit.model.window import gather
from streamfit.model.workspace import as_workspace
from streamfit.native.jit import brief_stepped_kernel, step
from streamfit.native.lanes import Doubles
from streamfit.native.structs import Struct, struct


@struct
class Figures(Struct):
    """The main figures of a model. Those of the window are from its last refit."""

    events: int
    running_cost: float
    mean_cost: float
    cost_without_level: float
    mean_baseline_cost: float
    last_label_baseline_cost: float
    last_period_baseline_cost: float
    lifetime_mean_baseline_cost: float
    lifetime_last_label_baseline_cost: float
    rmse: float
    mae: float
    coverage: float
    """These three are over the model's life. The last leaves out events without an interval."""
    weight: float
    weight_with_interval: float
    """The weight of the events behind them, by which those of several models are pooled."""
    accuracy: float
    auc: float
    calibration_error: float
    window_cost: float
    sgd_window_cost: float
    gap: float
    level: float
    damping: float
    anchor: float
    alarm_count: int
    alarm_active: int
    """Bit i is set while an alarm of `KINDS[i]` is active."""


@brief_stepped_kernel
def figures(addresses: Ints, rows: NDArray[Any]) -> None:
    """Write each model's `Figures` to a row of zeros."""
    for i in range(len(addresses)):
        model, row = as_model(addresses[i]), rows[i]
        recent = score.running(model.score)
        period_cost = recent[score.LAST_PERIOD] / (2.0 * recent[score.PERIOD_MASS])
        recent, lifetime = recent / (2.0 * recent[score.MASS]), model.score.lifetime
        lifetime = lifetime / (2.0 * lifetime[score.MASS])
        row.events, row.alarm_count = model.events, model.alarm_count
        row.running_cost = recent[score.PREDICTION]
        row.mean_cost = lifetime[score.PREDICTION]
        row.cost_without_level = recent[score.WITHOUT_LEVEL]
        row.mean_baseline_cost = recent[score.MEAN_LABEL]
        row.last_label_baseline_cost = recent[score.LAST_LABEL]
        row.last_period_baseline_cost = period_cost
        row.lifetime_mean_baseline_cost = lifetime[score.MEAN_LABEL]
        row.lifetime_last_label_baseline_cost = lifetime[score.LAST_LABEL]
        totals = model.score.totals
        row.rmse = math.sqrt(totals[score.SQUARED] / totals[score.MASS])
        row.mae = totals[score.ABSOLUTE] / totals[score.MASS]
        row.coverage = totals[score.COVERED] / totals[score.WITH_INTERVAL]
        row.weight, row.weight_with_interval = totals[score.MASS], totals[score.WITH_INTERVAL]
        row.accuracy, row.auc, row.calibration_error = classification.figures(model.score)
        row.window_cost, row.sgd_window_cost = model.fit.cost, model.fit.sgd_cost
        row.gap = model.fit.gap
        row.level, row.damping, row.anchor = level.shown(model)
        for kind in range(len(KINDS)):
            if 0 < model.last_alarms[kind] > model.events - ACTIVE_EVENTS:
                row.alarm_active |= 1 << kind


@brief_stepped_kernel
def thetas(shared_address: int, addresses: Ints, out: Floats) -> None:
    """Write each model's SGD θ, window θ and standard errors, in the user's order."""
    shared = as_shared(shared_address)
    theta = as_workspace(shared.work).theta
    for i in range(len(addresses)):
        model = as_model(addresses[i])
        sgd.coefficients(model, theta)
        if not shared.settings.intercept:
            theta[0] = math.nan
        elif not shared.settings.l2 and shared.settings.optimizer == AUTO:
            _measure_from_oldest_levels(model, theta, shared.settings)
        for j in range(model.size if model.events else 0):
            shown = shared.columns[j - 1] + 1 if 0 < j <= shared.settings.features else j
            out[i, 0, shown] = theta[j]
            out[i, 1, shown] = model.fit.theta[j]
            out[i, 2, shown] = model.fit.errors[j]


@step
def _measure_from_oldest_levels(model: Model, theta: Doubles, settings: Settings) -> None:
    """Move each category's first level into the intercept, as the window fit does."""
    for category in range(settings.categories):
        base = math.nan
        for j in range(settings.features + 1, model.size):
            if model.level_categories[j] == category:
                if math.isnan(base):
                    base = theta[j]
                    theta[0] += base
                theta[j] -= base


@brief_stepped_kernel
def gather_window(shared_address: int, address: int) -> None:
    """Leave a model's whole window and its θ in the workspace."""
    model, work = as_model(address), as_workspace(as_shared(shared_address).work)
    gather(model, work)
    sgd.coefficients(model, work.theta)


@brief_stepped_kernel
def solve_gathered(shared_address: int, size: int, stride: int) -> None:
    """Fit the moments in the workspace."""
    shared = as_shared(shared_address)
    work = as_workspace(shared.work)
    solve_window(work.fit, size, stride, shared.settings, work)


@brief_stepped_kernel
def merge_gathered(shared_address: int, other_address: int, size: int) -> None:
    """Add the moments in another kernel context's workspace to those in this one's."""
    other = as_workspace(as_shared(other_address).work)
    work = as_workspace(as_shared(shared_address).work)
    merge_packed(work.moments, other.moments, size, work)
