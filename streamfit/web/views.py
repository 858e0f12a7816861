"""What the page shows, as JSON values. The live page and the replay report get the same shapes.

The figures are those of the summary that `--json` prints. Call these under the tasks' lock. NaN may
stand for an undefined number: it is sent as null.
"""

import time
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from streamfit.batches import Reject
from streamfit.runtime.intake import Intake
from streamfit.runtime.service import Service
from streamfit.sinks.rejects import describe
from streamfit.state.state import summarise_ended
from streamfit.web import model_view, words
from streamfit.web.conditions import conditions
from streamfit.web.model_list import ModelList

Json = dict[str, Any]

TABLE_PAGE = 8
COEFFICIENT_PAGE = 12
LATEST_ALARMS = 20


class ViewQuery(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None
    search: str = ""
    sort: Literal["worst", "key", "events", "cost", "relative_cost", "gap", "alarms"] = "worst"
    order: Literal["asc", "desc"] = "asc"
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0
    show: Annotated[str, msgspec.Meta(pattern=r"\A(\d{1,6}(,\d{1,6}){0,29})?\Z")] = ""
    """The indices of the coefficients whose past is wanted."""
    listed: str = "[]"
    """The keys that the page's table has, as JSON. Their rows are sent too, so that it can stay."""
    page: Annotated[str, msgspec.Meta(max_length=32)] = ""
    """A name by which an open page asks to be told when the input ends."""


def view(service: Service, query: ViewQuery) -> Json:
    """The service, a page of its keys, and one model: that of the query, or else the worst."""
    models = ModelList(service)
    row = models.row(query.key)
    if query.key is None and len(models):
        row = int(models.ranked("worst")[0])
    shown = [int(index) for index in query.show.split(",") if index] or COEFFICIENT_PAGE
    return overview(service, models, LATEST_ALARMS) | {
        "table": _table(models, query) if models.keyed else None,
        "model": None if row is None else model_view.model(service.history, models, row, shown),
    }


def overview(service: Service, models: ModelList, alarms: int, for_report: bool = False) -> Json:
    """All that is about the whole process, with this many of its latest alarms."""
    intake = service.history.intake if service.history else Intake()
    states, summary = [task.state for task in service.tasks], service.summary(models=False)
    saved_at = service.commits.current_at
    present = intake.all_rejects() if for_report else intake.present_rejects()
    return {
        "title": readable(service.title),
        "target": states[0].metadata.fields.target if states else None,
        "loss": loss(models.loss),
        "conditions": conditions(service, models, for_report),
        "summary": summarise_ended(summary, states) if service.health.ending else summary,
        "rejects": {"share": present.share, "samples": list(map(sample, intake.samples))},
        "overall": _overall(models) if for_report else None,
        "rate": intake.rate(),
        "unsaved_seconds": saved_at and time.time() - saved_at,
        "lag": list(service.tasks.lag().values()),
        "other_workers": service.tasks.shares_keys,
        "model_count": len(models),
        "in_alarm": int(np.count_nonzero(models.active)),
        "split_keys": models.split_keys,
        "alarm_count": int(models.column("alarm_count").sum()),
        "alarms": models.latest_alarms(alarms) if models.keyed else [],
    }


def _overall(models: ModelList) -> Json:
    """The mean cost of every event that the models have learned, and the baselines' too."""
    weights = np.where(
        models.column("weight") > 0, models.column("weight"), models.column("events")
    )

    def mean(column: str) -> float | None:
        known = np.isfinite(costs := models.column(column)) & (weights > 0)
        return float(np.average(costs[known], weights=weights[known])) if known.any() else None

    baselines = {name: mean(f"lifetime_{name}_baseline_cost") for name in ("mean", "last_label")}
    return {"cost": mean("mean_cost"), "baselines": baselines}


def readable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


def loss(name: str) -> Json:
    return {"name": name, "cost": words.cost_name(name), "is_squared": words.is_squared(name)}


def sample(reject: Reject) -> Json:
    described = {name: readable(str(value)) for name, value in describe(reject).items()}
    return described | {"value": reject.value.decode(errors="replace")}


def _table(models: ModelList, query: ViewQuery) -> Json:
    found = models.search(models.ranked(query.sort, query.order == "desc"), query.search)
    rows = found[query.offset : query.offset + TABLE_PAGE].tolist()
    try:
        listed = msgspec.json.decode(query.listed, type=list[str])[:TABLE_PAGE]
    except msgspec.DecodeError:
        listed = []
    others = [row for key in listed if (row := models.row(key)) is not None and row not in rows]
    described = table_rows(models, rows + others)
    return {"total": len(found), "rows": described[: len(rows)], "others": described[len(rows) :]}


def table_rows(models: ModelList, rows: list[int]) -> list[Json]:
    states, relative = models.states(), models.relative_cost()
    return [
        {
            "key": summary["key"],
            "states": [name for name, holds in states.items() if holds[row]],
            "events": summary["events"],
            "cost": summary["cost"]["running"],
            "relative_cost": float(relative[row]),
            "gap": summary["gap"],
            "alarms": summary["alarm_count"],
        }
        for row, summary in zip(rows, map(models.summary, rows), strict=True)
    ]
