"""Prometheus metrics, read from the service at each scrape.

Nothing is kept between scrapes, so a key that has moved to another worker leaves no stale series.
An undefined value is left out, since a 0 would read as a perfect cost.
"""

import hashlib
import math
from collections.abc import Iterator
from typing import NamedTuple, get_args

import numpy as np
from prometheus_client import Metric, ProcessCollector
from prometheus_client.registry import Collector

from streamfit.model.alarms import KINDS
from streamfit.runtime import actions
from streamfit.runtime.service import Service
from streamfit.transforms.diagnosis import CAUSES
from streamfit.web.conditions import NAMES, conditions
from streamfit.web.model_list import ModelList

HELP = {
    "theta": "A coefficient, in the units of the data.",
    "term_importance": "The standard deviation of a table's part in the predictions.",
    "term_cells": "The levels, knots or other cells of a table.",
    "level": "The short-term correction that is added to each prediction.",
    "running_cost": "The loss's mean cost before learning, over about 1,000 events.",
    "baseline_cost": "The running cost of a prediction that needs no model.",
    "window_cost": "The cost of an estimator's coefficients on the window.",
    "drift_gap_ratio": "SGD's cost on the window over the window fit's, less 1.",
    "accuracy": "The share of yes/no labels that were predicted right, in the model's life.",
    "auc": "The area under the ROC curve, in the model's life.",
    "calibration_error": "The mean distance of predicted from observed shares of yes.",
    "drift_alarm_active": "1 while a recent alarm of this kind is active.",
    "model_events": "Events that the model has learned in its life.",
    "model_paused": "1 while the model is paused, and absent otherwise.",
    "loss_info": "1, for the loss whose costs these are.",
    "models": "Models in this process.",
    "models_in_alarm": "Models with an active alarm of this kind.",
    "models_above_baseline": "Settled models that cost more than predicting the mean.",
    "models_not_exported": "Models whose series --max-series leaves out.",
    "split_keys": "Keys with a model here and in another partition.",
    "outranked_events_total": "Events learned by a model that does not answer for its split key.",
    "events_total": "Events by what became of them.",
    "rejects_total": "Rejected events by reason.",
    "rejected_ratio": "The share of the latest events that were rejected.",
    "drift_alarms_total": "Drift alarms of all models.",
    "level_overflows_total": "Idle levels of a category that made way for new ones.",
    "actions_total": "Actions that this process has taken on request.",
    "dead_letters_dropped_total": "Dead letters that could not be written, or were deleted.",
    "consumer_lag": "Offsets still to read.",
    "waiting_events": "Features or labels that wait for their pair.",
    "label_problem": "1 while labels go unlearned, for this likely cause.",
    "challenger_running_cost": "The running cost of the challenger.",
    "checkpoints_total": "Checkpoints saved.",
    "checkpoint_failures_total": "Checkpoints that could not be saved.",
    "checkpoint_duration_seconds": "How long the last checkpoint took.",
    "last_checkpoint_timestamp_seconds": "When the saved state was last known to be current.",
    "condition": "For how many models a condition of the banner holds, or 1 for the process.",
    "ready": "1 while /readyz answers 200.",
}
"""Every metric, without its prefix. Those that end in `_total` are counters."""

_PREFIX = "streamfit_"
_LONGEST_LABEL = 200
_MOST_TABLES = 20

_FIGURES: tuple[tuple[str, str, dict[str, str]], ...] = (
    ("level", "level", {}),
    ("running_cost", "running_cost", {}),
    ("baseline_cost", "mean_baseline_cost", {"baseline": "mean"}),
    ("baseline_cost", "last_label_baseline_cost", {"baseline": "last_label"}),
    ("window_cost", "sgd_window_cost", {"estimator": "sgd"}),
    ("window_cost", "window_cost", {"estimator": "window"}),
    ("drift_gap_ratio", "gap", {}),
    ("model_events", "events", {}),
)
"""A model's metric, the column of the overview that it shows, and its labels."""
_OF_SOME_MODELS: tuple[tuple[str, str, dict[str, str]], ...] = (
    ("baseline_cost", "last_period_baseline_cost", {"baseline": "last_period"}),
    ("accuracy", "accuracy", {}),
    ("auc", "auc", {}),
    ("calibration_error", "calibration_error", {}),
)
"""The same, for figures that take no room under the cap where they are undefined."""


class _Sample(NamedTuple):
    name: str
    value: float | None
    labels: dict[str, str] = {}  # noqa: RUF012


class Metrics(Collector):
    def __init__(self, service: Service, max_series: int) -> None:
        self._service, self._max_series = service, max_series
        self._process = ProcessCollector(registry=None)

    def collect(self) -> Iterator[Metric]:
        with self._service.tasks.lock:
            model_list = ModelList(self._service)
            samples = [*_process(self._service), *_models(model_list, self._max_series)]
            holding = {each.name: each.count for each in conditions(self._service, model_list)}
        samples += (_Sample("condition", holding.get(name, 0), {"name": name}) for name in NAMES)
        families = {name: _family(name) for name in HELP}
        for name, value, labels in samples:
            if value is not None and math.isfinite(value):
                families[name].add_sample(_PREFIX + name, labels, value)
        yield from (family for family in families.values() if family.samples)
        yield from self._process.collect()


def _family(name: str) -> Metric:
    stem = name.removesuffix("_total")
    return Metric(_PREFIX + stem, HELP[name], "gauge" if stem == name else "counter")


def _process(service: Service) -> Iterator[_Sample]:
    # A counter that is born at 1 hides its first step from increase(), so these start at 0.
    for outcome in sorted({"learned", "rejected", *service.counters.outcomes}):
        yield _Sample("events_total", service.counters.outcomes[outcome], {"outcome": outcome})
    for kind in KINDS:
        yield _Sample("drift_alarms_total", service.counters.alarms[kind], {"kind": kind})
    for reason, count in service.reject_log.counts.copy().items():
        yield _Sample("rejects_total", count, {"reason": reason})
    for action in get_args(actions.Name):
        yield _Sample("actions_total", service.tasks.actions[action], {"action": action})
    if service.history:
        yield _Sample("rejected_ratio", service.history.intake.present_rejects().share)
    for (topic, partition), lag in service.tasks.lag().items():
        yield _Sample("consumer_lag", lag, {"topic": topic, "partition": str(partition)})
    yield _Sample("level_overflows_total", service.counters.level_overflows)
    yield _Sample("dead_letters_dropped_total", service.counters.dead_letters_dropped)
    yield _Sample("outranked_events_total", service.tasks.outranked_events)
    yield _Sample("waiting_events", service.tasks.waiting())
    problem = service.counters.labels.problem()
    yield from (_Sample("label_problem", cause == problem, {"cause": cause}) for cause in CAUSES)
    yield _Sample("checkpoints_total", service.commits.count)
    yield _Sample("checkpoint_failures_total", service.commits.failures)
    yield _Sample("checkpoint_duration_seconds", service.commits.seconds)
    yield _Sample("last_checkpoint_timestamp_seconds", service.commits.current_at)
    yield _Sample("ready", service.unready() is None)
    if challenger := service.challenger:
        yield _Sample("challenger_running_cost", challenger.running_cost, {"name": challenger.name})


def _models(model_list: ModelList, max_series: int) -> list[_Sample]:
    """The totals over all models, and the series of as many models as the cap allows."""
    columns = {column: model_list.column(column) for _, column, _ in _FIGURES + _OF_SOME_MODELS}
    states = model_list.states()
    trained = np.flatnonzero(columns["events"] > 0)
    # After the keys in alarm come the oldest, not the worst, so that series don't come and go.
    rows = trained[np.argsort(model_list.active[trained] == 0, kind="stable")].tolist()
    samples: list[_Sample] = []
    exported = 0
    for row in rows:
        key = model_list.keys[row]
        own = {} if key is None else {"key": _label(key)}
        series = [_Sample(name, columns[c][row], labels | own) for name, c, labels in _FIGURES]
        for name, column, labels in _OF_SOME_MODELS:
            if math.isfinite(value := columns[column][row]):
                series.append(_Sample(name, value, labels | own))
        if states["paused"][row]:
            series.append(_Sample("model_paused", 1, own))
        series += *_thetas(model_list, row, own), *_tables(model_list, row, own)
        active = model_list.active_kinds(row)
        series += [_Sample("drift_alarm_active", k in active, {"kind": k} | own) for k in KINDS]
        if key is not None and len(samples) + len(series) > max_series:
            break
        samples += series
        exported += 1
    for bit, kind in enumerate(KINDS):
        samples.append(
            _Sample("models_in_alarm", (model_list.active >> bit & 1).sum(), {"kind": kind})
        )
    return [
        *samples,
        _Sample("loss_info", 1, {"loss": model_list.loss}),
        _Sample("models", len(model_list)),
        _Sample("split_keys", model_list.split_keys),
        _Sample("models_above_baseline", states["worse_than_mean"].sum()),
        _Sample("models_not_exported", len(rows) - exported),
    ]


def _thetas(model_list: ModelList, row: int, own: dict[str, str]) -> Iterator[_Sample]:
    models, index = model_list.model(row)
    sgd, window, _ = models.thetas(np.array([index]))[0].tolist()
    for place, name in enumerate(models.coefficient_names(model_list.keys[row])):
        if place or models.options.intercept:
            labels = {"feature": _label(name)} | own
            yield _Sample("theta", sgd[place], {"estimator": "sgd"} | labels)
            yield _Sample("theta", window[place], {"estimator": "window"} | labels)


def _tables(model_list: ModelList, row: int, own: dict[str, str]) -> Iterator[_Sample]:
    """Two series for each of the terms that matter most, however many cells it has."""
    terms = model_list.model(row)[0].terms(model_list.keys[row])
    for term in [term for term in terms if term["cells"]][:_MOST_TABLES]:
        labels = {"term": _label(term["name"])} | own
        yield _Sample("term_importance", term["importance"], labels)
        yield _Sample("term_cells", term["cells"], labels)


def _label(text: str) -> str:
    """Users' text as a label: valid UTF-8, of bounded length, and still distinct."""
    encoded = text.encode(errors="backslashreplace")
    label = encoded.decode()
    if label == text and len(text) <= _LONGEST_LABEL:
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
    return f"{label[:_LONGEST_LABEL]}…{digest}"
