"""What the page shows of one model: its summary, and the numbers behind its charts."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from streamfit import forecasting
from streamfit.events import Coded, Events, Floats
from streamfit.model.alarms import INTERCEPT
from streamfit.model.models import Models
from streamfit.references import reference_levels
from streamfit.runtime.history import LIVE, History
from streamfit.state.state import State
from streamfit.web.model_list import ModelList

Json = dict[str, Any]

_TERMS, _SHAPES, _LEVELS, _CELLS = 12, 8, 12, 600
"""The most that are shown of a model's terms and tables, and of a table's levels or other cells."""


def model(history: History | None, models: ModelList, row: int, shown: Sequence[int] | int) -> Json:
    """A model, with the past of the coefficients `shown`: their indices, or how many."""
    described = figures(models, row)
    return described | charts(history or History(LIVE), models, row, described, shown)


def figures(models: ModelList, row: int) -> Json:
    """The summary, with its coefficients as one list."""
    summary, alarms, own = models.summary(row), models.alarms(row), models.model(row)[0]
    sgd, window = summary["sgd"], summary["window"]
    listed = coefficients(sgd, window, own.options.intercept, own.schema.categoricals)
    return summary | {
        "sgd": {"level": sgd["level"]},
        "window": {name: window[name] for name in ("events", "cost", "r2")},
        "alarms": alarms,
        "terms": summary["terms"][:_TERMS],
        "term_count": len(summary["terms"]),
        "coefficients": _moved_first(listed, alarms),
    }


def charts(
    history: History, models: ModelList, row: int, described: Json, shown: Sequence[int] | int
) -> Json:
    """The numbers behind the charts of a model that `figures` has described."""
    own, state, key = models.model(row)[0], models.state(row), models.keys[row]
    listed = {coefficient["index"]: coefficient for coefficient in described["coefficients"]}
    places = list(listed)[:shown] if isinstance(shown, int) else [i for i in shown if i in listed]
    past, thetas = history.past(state, key)
    # A point has the window's last refit, and the summary has fitted the events since then too.
    past["gap"][-1], past["window_cost"][-1] = described["gap"], described["window"]["cost"]
    estimates = {}
    for place in places:
        thetas[place, 1:, -1] = listed[place]["window"], listed[place]["error"]
        estimates[place] = dict(
            zip(("sgd", "window", "error"), thetas[place].tolist(), strict=True)
        )
    is_quadratic = described["window"]["cost"] is not None
    return {
        "history": _lists(past) | {"thetas": estimates},
        "latest": _lists(history.latest(state, key)),
        "forecast": _forecast(state, key),
        **_shapes(own, key),
        "surface": surface(own.surface(key), places, own.options.l2) if is_quadratic else None,
    }


def coefficients(
    sgd: Json, window: Json, has_intercept: bool, categories: Collection[str]
) -> list[Json]:
    """Two fits of a summary, side by side."""
    first, second = ({INTERCEPT: fit["intercept"], **fit["coefficients"]} for fit in (sgd, window))
    references = reference_levels(window, categories)
    return [
        {
            "index": index,
            "name": name,
            "sgd": first[name],
            "window": second.get(name),
            "error": window["std_errors"].get(name),
            "reference": name in references,
        }
        for index, name in enumerate(first)
        if index or has_intercept
    ]


def surface(moments: tuple[Floats, Floats], shown: Sequence[int], l2: float) -> Json:
    """What J depends on, for the columns `shown`. The intercept's column is all ones."""
    means = np.concatenate([[1.0], moments[0]])[list(shown)]
    columns = np.array(shown, int) - 1
    covariance = moments[1][np.ix_(columns, columns)] * np.outer(columns >= 0, columns >= 0)
    return {
        "indices": list(shown),
        "means": means.tolist(),
        "covariance": covariance.tolist(),
        "l2": l2,
    }


def _shapes(models: Models, key: str | None) -> Json:
    """The tables that matter most. Each has all its cells in order, or else only the largest."""
    tables, shapes = [term for term in models.terms(key) if term["cells"]], []
    for term in tables[:_SHAPES]:
        has_levels = not set(term["fields"]).isdisjoint(models.schema.categoricals)
        is_whole = not has_levels and term["cells"] <= _CELLS
        cells = models.cells(key, term["name"], None if is_whole else _LEVELS)
        shapes.append(term | {"is_whole": is_whole, "shown": cells})
    return {"shapes": shapes, "shape_count": len(tables)}


def _forecast(state: State, key: str | None) -> Json | None:
    """The path to the horizon, if the model needs no inputs from the future."""
    schema, past = state.metadata.schema, state.past
    if not (schema and past and past.horizon and key in past.indices):
        return None
    if schema.categoricals or set(schema.features) - set(schema.past_only):
        return None
    keys = None if key is None else Coded(np.zeros(1, np.int32), [key])
    request = Events(np.full((1, len(schema.features)), np.nan), np.full(1, np.nan), key=keys)
    ahead, path = forecasting.predicted(state, forecasting.path([state], request))
    assert ahead.time is not None
    columns = {"predicted": path.value, "lower": path.lower, "upper": path.upper}
    return {"time": ahead.time.tolist(), **_lists(columns)}


def _lists(columns: dict[str, Floats]) -> Json:
    return {name: column.tolist() for name, column in columns.items()}


def _moved_first(listed: list[Json], alarms: list[Json]) -> list[Json]:
    """What the latest coefficient alarm names, then the other slopes, then the intercept."""
    moves = [alarm["moved"] for alarm in alarms if alarm["kind"] == "coefficients"]
    ranks = {INTERCEPT: len(listed) + 1}
    ranks |= {move["feature"]: rank for rank, move in enumerate(moves[0] if moves else [])}
    return sorted(listed, key=lambda coefficient: ranks.get(coefficient["name"], len(listed)))
