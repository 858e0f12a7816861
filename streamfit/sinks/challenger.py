"""A River model that learns the same events, to show whether a linear model is enough."""

import heapq
import importlib
import logging
import math
from typing import Any

import numpy as np

from streamfit.config.model import ModelOptions
from streamfit.errors import StreamfitError, needing_extra
from streamfit.events import Events, Predictions, Schema
from streamfit.model import loss
from streamfit.sinks.sink import Sink

log = logging.getLogger(__name__)

MAX_KEYS = 1000
RUNNING_EVENTS = 1000
MOST_HELD = 100_000


class Challenger(Sink):
    def __init__(self, name: str) -> None:
        self._template: Any = _build(name)
        self._models: dict[str | None, Any] = {}
        self._count, self._cost = 0, 0.0
        self._held: dict[str | None, list[tuple[int, int, dict[str, float], float]]] = {}
        """For each key, a heap of the events within the horizon."""
        self.name, self._horizon, self._loss = name, 0, "squared"
        self._classifies = hasattr(self._template, "predict_proba_one")
        self.running_cost: float | None = None

    def follow(self, options: ModelOptions) -> None:
        """Keep to the linear model's horizon, and be scored by its loss."""
        self._horizon, self._loss = options.horizon_ms, options.loss
        if self._classifies and options.loss != "logistic":
            raise StreamfitError(
                f"--challenger {self.name} is for two classes: add --loss logistic"
            )

    def scored(self, schema: Schema, events: Events, predictions: Predictions) -> None:
        if self._template is None:
            return
        try:
            self._learn(events, schema)
        except Exception as error:  # It is outside code, and must never stop the service.
            log.error("the challenger failed, and is dropped: %r", error)
            self._template = self.running_cost = None
            self._models.clear()
            self._held.clear()

    def _learn(self, events: Events, schema: Schema) -> None:
        for row, (values, y) in enumerate(zip(events.x.tolist(), events.y.tolist(), strict=True)):
            key = None if events.key is None else events.key.names[events.key.codes[row]]
            if key not in self._models and len(self._models) < MAX_KEYS:
                self._models[key] = self._template.clone()
            if math.isnan(y) or (model := self._models.get(key)) is None:
                continue
            x = {name: v for name, v in zip(schema.features, values, strict=True) if v == v}
            for name, levels in zip(schema.categoricals, events.categories, strict=True):
                x[f"{name}={levels.text(row)}"] = 1.0
            times = events.time if events.feature_time is None else events.feature_time
            time = int(times[row]) if self._horizon and times is not None else 0
            held = self._held.setdefault(key, [])
            while held and held[0][0] <= time:
                model.learn_one(*heapq.heappop(held)[2:])
            cost, label = self._cost_of(model, x, y), bool(y) if self._classifies else y
            self._count += 1
            self._cost += (cost - self._cost) / min(self._count, RUNNING_EVENTS)
            if not math.isfinite(self._cost):
                raise OverflowError("its predictions are no longer finite")
            if len(held) < MOST_HELD // len(self._held):
                heapq.heappush(held, (time + self._horizon, self._count, x, label))
        self.running_cost = self._cost if self._count else None

    def _cost_of(self, model: Any, x: dict[str, float], y: float) -> float:
        if self._classifies:
            chances = model.predict_proba_one(x)
            value = chances.get(True, 0.0) if chances else 0.5
        else:
            value = model.predict_one(x) or 0.0
        if self._loss in ("logistic", "poisson"):
            most = 1.0 - loss.LEAST_MEAN if self._loss == "logistic" else math.inf
            value = min(max(value, loss.LEAST_MEAN), most)
        with np.errstate(over="ignore"):
            return float(loss.costs(self._loss, np.array(y), np.array(value)))


def _build(name: str) -> Any:
    with needing_extra("river", "--challenger"):
        from river.base import Classifier, Regressor

    module, _, kind = name.removeprefix("river.").rpartition(".")
    try:
        found = getattr(importlib.import_module(f"river.{module}"), kind)
        if issubclass(found, Regressor | Classifier):
            return found()
    except (ImportError, AttributeError, TypeError):
        pass
    raise StreamfitError(
        f"--challenger {name} is not a River regressor or classifier that needs no arguments: "
        "name one such as tree.HoeffdingTreeRegressor"
    )
