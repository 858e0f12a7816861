"""The dashboard as one file that needs no server, after `replay` or `fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamfit.core.alarms import INTERCEPT
from streamfit.core.events import Floats
from streamfit.errors import StreamfitError
from streamfit.service.status import Status
from streamfit.web import page, views
from streamfit.web.roster import Roster

MAX_KEYS = 1000
MAX_CHARTS = 250
"""Coefficients whose past a report carries, over all of its models."""

_PASSES = 400


def write_replay_report(path: str | Path, status: Status) -> None:
    with status.lock:
        roster = Roster(status)
        rows = roster.ranked("worst")[:MAX_KEYS].tolist()
        models, room = [], MAX_CHARTS
        for row in rows:
            models.append(views.model(status, roster, row, MAX_CHARTS))
            if (room := room - len(models[-1]["coefficients"])) <= 0:
                break
        report = {
            "service": views.service(status, roster),
            "table": {"rows": views.table(roster, rows)} if roster.keyed else None,
            "models": models,
        }
    _write(path, status.title, report)


def write_fit_report(
    path: str | Path,
    title: str,
    window: dict[str, Any],
    *,
    target: str,
    passes: Sequence[float] = (),
    path_taken: Sequence[Sequence[float]] | Floats = (),
    surface: tuple[Floats, Floats] | None = None,
    sample: tuple[Floats, Floats] | None = None,
) -> None:
    """Report on `window`, the object that `fit --json` prints.

    `passes` and `path_taken` are J and θ after each pass, `surface` the means and covariance of
    (x, y), and `sample` some rows as (x, y).
    """
    names = [INTERCEPT, *window["coefficients"]]
    theta = np.array([window["intercept"], *window["coefficients"].values()], float)
    errors = np.array([(window.get("std_errors") or {}).get(name) for name in names], float)
    has_intercept = window["intercept"] is not None
    shown = range(min(len(names), MAX_CHARTS))
    steps = np.reshape(path_taken, (-1, len(names)))[_thinned(len(path_taken))]
    kept = _thinned(len(passes))
    model = {
        "window": window,
        "coefficients": views.coefficients(names, np.array([theta, theta, errors]), has_intercept),
        "history": {"thetas": {place: {"sgd": steps[:, place].tolist()} for place in shown}},
        "surface": views.surface(surface, shown),
        "passes": {"number": [i + 1 for i in kept], "cost": [float(passes[i]) for i in kept]},
    }
    if sample is not None:
        x, y = sample
        usable = np.nan_to_num(theta)  # An unidentified feature is left out of the fit.
        model["pairs"] = {"actual": y.tolist(), "predicted": (usable[0] + x @ usable[1:]).tolist()}
        if len(names) == 2:
            model["line"] = {"x": x[:, 0].tolist(), "feature": names[1], "target": target}
    _write(path, title, {"target": target, "models": [model]})


def _thinned(count: int) -> list[int]:
    """Some of the passes: all of the first, where most happens, and ever fewer after."""
    if count <= _PASSES:
        return list(range(count))
    return sorted({round(number) - 1 for number in np.geomspace(1, count, _PASSES)})


def _write(path: str | Path, title: str, report: views.View) -> None:
    try:
        Path(path).write_bytes(page.render(report | {"title": views.readable(title)}).encode())
    except OSError as error:
        raise StreamfitError(f"cannot write the report {path}: {error.strerror}") from None
