"""What the page shows, as JSON values. The live page and the replay report get the same shapes.

Call these under the tasks' lock. NaN may stand for an undefined number: it is sent as null.
"""

import time
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from streamfit.events import Floats
from streamfit.model.alarms import INTERCEPT, KINDS, Alarm
from streamfit.runtime.history import FIGURES, LIVE, History
from streamfit.runtime.service import Service
from streamfit.web.model_list import ModelList

Json = dict[str, Any]

TABLE_PAGE = 8
COEFFICIENT_PAGE = 12


class ViewQuery(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None
    search: str = ""
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0
    show: Annotated[str, msgspec.Meta(pattern=r"\A(\d{1,6},?){0,30}\Z")] = ""


def view(service: Service, query: ViewQuery) -> Json:
    shown = [int(index) for index in query.show.split(",") if index]
    return live(service, query.key, shown, query.search, query.offset)


def live(service: Service, key: str | None, shown: list[int], search: str, offset: int) -> Json:
    """The service, a page of its keys, and one model: that of `key`, or else the worst."""
    model_list = ModelList(service)
    ranked = model_list.ranked("worst")
    found = model_list.search(ranked, search)
    rows = found.tolist()[offset : offset + TABLE_PAGE]
    row = int(ranked[0]) if key is None and len(ranked) else model_list.row(key)
    return {
        "title": readable(service.title),
        "service": overview(service, model_list, ranked[:1].tolist()),
        "table": {"total": len(found), "rows": table(model_list, rows)}
        if model_list.keyed
        else None,
        "model": None
        if row is None
        else model(service, model_list, row, shown or COEFFICIENT_PAGE),
    }


def readable(title: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return title.encode(errors="replace").decode()


def overview(service: Service, model_list: ModelList, worst: list[int]) -> Json:
    """The figures of the whole process. `worst` is the row of the worst model, if any."""
    history = service.history or History(LIVE)
    summary = service.summary(models=False)
    return {
        "problem": service.health.stall() or service.unready(),
        "learned": summary["events"]["learned"],
        "rejects": summary["rejects"],
        "waiting": service.tasks.waiting(),
        "challenger": summary.get("challenger"),
        "rate": history.rate(),
        "idle_seconds": history.idle_seconds(),
        "unsaved_seconds": service.commits.current_at and time.time() - service.commits.current_at,
        "lag": list(service.tasks.lag().values()),
        "models": len(model_list),
        "alarms": int(model_list.column("alarm_count").sum()),
        "in_alarm": int(np.count_nonzero(model_list.active)),
        "in_drift": int(np.count_nonzero(model_list.active & ~(1 << KINDS.index("burst")))),
        "above_baseline": int(model_list.above_baseline().sum()),
        "worst": table(model_list, worst)[0] if worst else None,
    }


def table(model_list: ModelList, rows: list[int]) -> list[Json]:
    relative, above = model_list.relative_cost(), model_list.above_baseline()
    young = model_list.young()
    summaries = ((row, model_list.summary(row, final=False)) for row in rows)
    return [
        {
            "key": summary["key"],
            "events": summary["events"],
            "cost": summary["cost"]["running"],
            "relative_cost": float(relative[row]),
            "above_baseline": bool(above[row]),
            "young": bool(young[row]),
            "gap": summary["gap"],
            "alarms": [a for i, a in enumerate(_alarms(summary)) if i == 0 or a["active"]],
        }
        for row, summary in summaries
    ]


def model(service: Service, model_list: ModelList, row: int, shown: Sequence[int] | int) -> Json:
    """One model, with the past of the coefficients `shown`: their indices, or how many."""
    (models, index), key = model_list.model(row), model_list.keys[row]
    history = service.history or History(LIVE)
    summary = model_list.summary(row, final=False)
    alarms = _alarms(summary)
    names = models.coefficient_names(key)
    listed = coefficients(names, models.thetas(np.array([index]))[0], models.options.intercept)
    listed = _moved_first(listed, alarms)
    if isinstance(shown, int):
        shown = [coefficient["index"] for coefficient in listed[:shown]]
    shown = [place for place in shown if place < len(names)]
    past = history.past(models, index, shown)
    moments = models.surface(key)
    actual, predicted = history.pairs(key).tolist()
    return {
        "key": key,
        "events": summary["events"],
        "running_cost": summary["cost"]["running"],
        "level": summary["sgd"]["level"],
        "gap": summary["gap"],
        "window": {name: summary["window"][name] for name in ("events", "cost", "r2")},
        "alarms": alarms,
        "coefficients": listed,
        "history": {
            "time": past.time.tolist(),
            **dict(zip(FIGURES, past.figures.T.tolist(), strict=True)),
            "thetas": {
                place: dict(zip(("sgd", "window", "error"), theta, strict=True))
                for place, theta in zip(shown, past.thetas.T.tolist(), strict=True)
            },
        },
        "surface": surface((moments.means, moments.covariance), shown),
        "pairs": {"actual": actual, "predicted": predicted},
    }


def coefficients(names: list[str], thetas: Floats, intercept: bool) -> list[Json]:
    """`thetas` has rows for SGD, the window fit and its standard error."""
    columns = enumerate(zip(names, thetas.T.tolist(), strict=False))
    return [
        {"index": index, "name": name, "sgd": sgd, "window": window, "error": error}
        for index, (name, (sgd, window, error)) in columns
        if index or intercept
    ]


def surface(moments: tuple[Floats, Floats], shown: Sequence[int]) -> Json:
    """The means and covariance of the columns `shown`. The intercept's column is all ones."""
    means = np.concatenate([[1.0], moments[0]])[list(shown)]
    columns = np.array(shown, int) - 1
    covariance = moments[1][np.ix_(columns, columns)] * np.outer(columns >= 0, columns >= 0)
    return {"indices": list(shown), "means": means.tolist(), "covariance": covariance.tolist()}


def _alarms(summary: Json) -> list[Json]:
    """A model's alarms, latest first. Only the latest of a kind can be active."""
    active = set(summary["alarm_active"])
    alarms = []
    for alarm in reversed(summary["alarms"]):
        sentence = Alarm.from_dict(alarm).sentence()
        alarms.append(alarm | {"sentence": sentence, "active": alarm["kind"] in active})
        active.discard(alarm["kind"])
    return alarms


def _moved_first(listed: list[Json], alarms: list[Json]) -> list[Json]:
    """What the latest coefficient alarm names, then the other slopes, then the intercept."""
    moves = [alarm["moved"] for alarm in alarms if alarm["kind"] == "coefficients"]
    ranks = {INTERCEPT: len(listed) + 1}
    ranks |= {move["feature"]: rank for rank, move in enumerate(moves[0] if moves else [])}
    return sorted(listed, key=lambda coefficient: ranks.get(coefficient["name"], len(listed)))
