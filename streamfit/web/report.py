"""The dashboard as one file that needs no server, after `replay` or `fit`."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from streamfit.errors import StreamfitError
from streamfit.events import Bools, Floats
from streamfit.model.alarms import INTERCEPT
from streamfit.runtime.service import Service
from streamfit.web import page, views
from streamfit.web.model_list import ModelList

MAX_KEYS = 1000
MAX_CHARTS = 250
"""Coefficients whose past a report carries, over all of its models."""

_PASSES = 400


def check_writable(path: str | Path) -> None:
    """Fail before the work that a report is to tell of, and leave any report there alone."""
    file = Path(path)
    with _explained(path), file.open("ab") if file.exists() else TemporaryFile(dir=file.parent):
        pass


def write_replay_report(path: str | Path, service: Service) -> None:
    with service.tasks.lock:
        # A replay passes all its alarms within moments, so the clock says nothing of them.
        model_list = ModelList(service, hold_alarms=False)
        ranked = model_list.ranked("worst")
        never_alarmed = model_list.column("alarm_count")[ranked] == 0
        rows = ranked[np.argsort(never_alarmed, kind="stable")][:MAX_KEYS].tolist()
        models, room = [], MAX_CHARTS
        for row in rows:
            models.append(views.model(service, model_list, row, MAX_CHARTS))
            if (room := room - len(models[-1]["coefficients"])) <= 0:
                break
        report = {
            "service": views.overview(service, model_list, rows[:1]),
            "table": {"rows": views.table(model_list, rows)} if model_list.keyed else None,
            "models": models,
        }
    _write(path, service.title, report)


def write_fit_report(
    path: str | Path,
    title: str,
    window: dict[str, Any],
    *,
    target: str,
    passes: Sequence[float],
    path_taken: Sequence[Floats],
    surface: tuple[Floats, Floats],
    sample: tuple[Floats, Floats],
) -> None:
    """Report on `window`, the object that `fit --json` prints.

    `passes` and `path_taken` are J and θ after each pass, `surface` the means and covariance of
    (x, y), and `sample` some rows as (x, y).
    """
    names = [INTERCEPT, *window["coefficients"]]
    theta = np.array([window["intercept"], *window["coefficients"].values()], float)
    errors = np.array([window["std_errors"].get(name) for name in names], float)
    has_intercept = window["intercept"] is not None
    shown = range(min(len(names), MAX_CHARTS))
    best, steps, costs = theta, np.empty((0, len(names))), []
    if passes:
        # A descent starts from θ = 0, and may end short of the minimum.
        best = _minimum(*surface, ~np.isnan(theta))
        steps = np.vstack([np.zeros(len(names)), path_taken])
        costs = [(surface[1][-1, -1] + surface[0][-1] ** 2) / 2, *passes]
    kept, (x, y) = _thinned(len(costs)), sample
    usable = np.nan_to_num(theta)  # An unidentified feature is left out of the fit.
    model = {
        "window": {name: window.get(name) for name in ("events", "cost", "r2", "converged")},
        "coefficients": views.coefficients(names, np.array([theta, best, errors]), has_intercept),
        "history": {"thetas": {place: {"sgd": steps[kept, place].tolist()} for place in shown}},
        "surface": views.surface(surface, shown),
        "passes": {"number": kept, "cost": [float(costs[i]) for i in kept]},
        "pairs": {"actual": y.tolist(), "predicted": (usable[0] + x @ usable[1:]).tolist()},
    }
    if len(names) == 2:
        model["line"] = {"x": x[:, 0].tolist(), "feature": names[1], "target": target}
    _write(path, title, {"target": target, "models": [model]})


def _minimum(means: Floats, covariance: Floats, fitted: Bools) -> Floats:
    """Least squares from the moments of (x, y), for the coefficients that are `fitted`."""
    has_intercept, sloped = fitted[0], np.flatnonzero(fitted[1:])
    moments = covariance if has_intercept else covariance + np.outer(means, means)
    theta = np.full(len(fitted), np.nan)
    scales = np.sqrt(moments.diagonal()[sloped])
    scaled = moments[np.ix_(sloped, sloped)] / np.outer(scales, scales)
    theta[1 + sloped] = np.linalg.lstsq(scaled, moments[sloped, -1] / scales)[0] / scales
    if has_intercept:
        theta[0] = means[-1] - means[sloped] @ theta[1 + sloped]
    return theta


def _thinned(count: int) -> list[int]:
    """Some of the passes: all of the first, where most happens, and ever fewer after."""
    if count <= _PASSES:
        return list(range(count))
    return sorted({round(number) - 1 for number in np.geomspace(1, count, _PASSES)})


def _write(path: str | Path, title: str, report: views.Json) -> None:
    with _explained(path):
        Path(path).write_bytes(page.render(report | {"title": views.readable(title)}).encode())


@contextlib.contextmanager
def _explained(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamfitError(
            f"cannot write the report {path} ({error.strerror}): name another file with --report"
        ) from None
