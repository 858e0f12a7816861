"""The report of `streamfit fit`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streamfit.config.fields import FieldOptions
from streamfit.config.fit import FitOptions
from streamfit.events import Floats
from streamfit.model.alarms import INTERCEPT
from streamfit.model.loss import means
from streamfit.runtime.intake import Rejects
from streamfit.sinks.rejects import RejectLog
from streamfit.web import model_view, report, views, words
from streamfit.web.conditions import conditions_of_fit
from streamfit.web.views import Json

_PASSES = 400


def write_fit_report(
    path: str | Path,
    title: str,
    fit: Json,
    options: FitOptions,
    fields: FieldOptions,
    rejects: RejectLog,
    *,
    passes: Sequence[float],
    path_taken: Sequence[Floats],
    minimum: Floats,
    surface: tuple[Floats, Floats],
    sample: tuple[Floats, Floats],
) -> None:
    """Report on `fit`, the object that `fit --json` prints.

    `passes` and `path_taken` are J and θ after each pass, `minimum` the best θ, `surface` the means
    and covariance of (x, y), and `sample` some rows as (x, y).
    """
    names, loss = [INTERCEPT, *fit["coefficients"]], options.model.loss
    theta = np.array([fit["intercept"], *fit["coefficients"].values()], float)
    listed = model_view.coefficients(fit, fit, options.intercept, fields.categorical)
    shown = range(min(len(names), report.MAX_CHARTS))
    steps, costs = np.empty((0, len(names))), []
    is_quadratic = words.is_squared(loss)
    if passes and is_quadratic:
        # A descent starts from θ = 0, and may end short of the minimum.
        listed = [each | {"window": float(minimum[each["index"]])} for each in listed]
        steps = np.vstack([np.zeros(len(names)), path_taken])
        costs = [(surface[1][-1, -1] + surface[0][-1] ** 2) / 2, *passes]
    elif passes:
        steps, costs = np.vstack([np.zeros(len(names)), path_taken]), [np.nan, *passes]
    kept, (x, y) = _thinned(len(costs)), sample
    usable = np.nan_to_num(theta)  # An unidentified feature is left out of the fit.
    predicted = means(loss, usable[0] + x @ usable[1:])
    model = {
        "window": {name: fit.get(name) for name in ("events", "cost", "r2", "deviance_explained")},
        "penalty": options.l2 * float(usable[1:] @ usable[1:]) / 2 if is_quadratic else 0,
        "coefficients": listed,
        "history": {"thetas": {place: {"sgd": steps[kept, place].tolist()} for place in shown}},
        "surface": model_view.surface(surface, shown, options.l2) if is_quadratic else None,
        "passes": {"number": kept, "cost": [float(costs[i]) for i in kept]},
        "latest": {"actual": y.tolist(), "predicted": predicted.tolist()},
        "classification": _calibration(y, predicted) if loss == "logistic" and len(y) else None,
    }
    if len(names) == 2 and len(y):
        model["line"] = {"x": x[:, 0].tolist(), "feature": names[1]}
    rejected = _rejected(rejects, fit["events"])
    content = {
        "target": fields.target,
        "loss": views.loss(loss),
        "method": {"name": options.method, "rate": fit.get("learning_rate"), "l2": options.l2},
        "conditions": conditions_of_fit(fields.target, fit, listed, rejected),
        "summary": {"rejects": dict(rejects.counts)},
        "rejects": {
            "share": rejected.share,
            "samples": [views.sample(first) for first in filter(None, [rejects.first])],
        },
        "models": [model],
    }
    report.write(path, "fit", title, content)


def _rejected(log: RejectLog, fitted: int) -> Rejects:
    cause = max(log.counts, key=log.counts.__getitem__, default="").replace("_", " ")
    if log.first and log.counts[log.first.reason] == max(log.counts.values()):
        cause += f", such as that {log.first.detail}"
    return Rejects(log.counts.total(), log.counts.total() + fitted, cause)


def _calibration(labels: Floats, predicted: Floats) -> Json:
    """That of the sample, in the shape that a summary has."""
    tenth = np.minimum(predicted * 10, 9).astype(int)
    sums = np.array([np.bincount(tenth, each) for each in (np.ones(len(tenth)), predicted, labels)])
    tenths = [
        {"events": n, "predicted": p / n, "observed": y / n} for n, p, y in sums.T.tolist() if n
    ]
    error = float(np.abs(sums[1] - sums[2]).sum()) / len(labels)
    return {"calibration": tenths, "calibration_error": error}


def _thinned(count: int) -> list[int]:
    """Some of the passes: all of the first, where most happens, and ever fewer after."""
    if count <= _PASSES:
        return list(range(count))
    return sorted({round(number) - 1 for number in np.geomspace(1, count, _PASSES)})
