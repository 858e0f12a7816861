"""How good some predictions were, as weighted sums that take no more room as events come."""

import math
from collections import defaultdict

import numpy as np

from streamfit.comparison.matching import Scores
from streamfit.events import Floats
from streamfit.model.loss import SUREST, costs

MEASURES = ("rmse", "mae", "coverage", "deviance", "log_loss", "accuracy", "auc")
Figures = dict[str, float | None]

_LARGEST_ERROR = 1e100
_BINS = 2**16
"""For the AUC, probabilities are counted in bins of their log odds. Within a bin they tie."""


class Totals:
    """The sums for one predictor, with the measures that suit a loss."""

    def __init__(self, loss: str) -> None:
        self._loss, self.events = loss, 0
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts = np.zeros(2 * _BINS if loss == "logistic" else 0)

    def add(self, y: Floats, weight: Floats, prediction: Floats) -> dict[str, Floats]:
        """Give each event's costs, by the measure that is made of them."""
        errors = np.minimum(abs(y - prediction), _LARGEST_ERROR)
        each = {"rmse": errors * errors, "mae": errors}
        if self._loss == "poisson":
            each["deviance"] = costs(self._loss, y, prediction)
        elif self._loss == "logistic":
            each["log_loss"] = costs(self._loss, y, prediction)
            each["accuracy"] = ((prediction >= 0.5) == y).astype(np.float64)
            bins = (np.log(prediction / (1 - prediction)) / SUREST + 1) * (_BINS / 2)
            np.add.at(self._counts, 2 * bins.clip(0, _BINS - 1).astype(np.int64) + (y > 0), weight)
        self.events += len(y)
        self._sums["weight"] += weight.sum()
        for name, cost in each.items():
            self._sums[name] += float(weight @ cost)
        return each

    def add_scores(self, scores: Scores) -> dict[str, Floats]:
        """`add` a try's predictions, and their intervals where they have any."""
        y, weight = scores.y, scores.weight
        self._sums["with_interval"] += float(weight @ (scores.lower <= scores.upper))
        self._sums["covered"] += float(weight @ ((scores.lower <= y) & (y <= scores.upper)))
        return self.add(y, weight, scores.prediction)

    def __add__(self, other: "Totals") -> "Totals":
        both = Totals(self._loss)
        both.events, both._counts = self.events + other.events, self._counts + other._counts
        for name, value in (*self._sums.items(), *other._sums.items()):
            both._sums[name] += value
        return both

    @property
    def classes(self) -> set[bool]:
        """Those that have had a label, where True is a yes. Other losses have none."""
        return set(map(bool, self._counts.nonzero()[0] % 2))

    def figures(self) -> Figures:
        sums = self._sums
        means = {name: _ratio(sums.get(name), sums["weight"]) for name in MEASURES}
        no, yes = self._counts.reshape(-1, 2).T
        return means | {
            "rmse": means["rmse"] and math.sqrt(means["rmse"]),
            "coverage": _ratio(sums["covered"], sums["with_interval"]),
            "auc": _ratio(yes @ (no.cumsum() - no / 2), yes.sum() * no.sum()),
        }


def ranking_measure(losses: set[str]) -> str:
    """That of the tries' loss if they share one. Any predictions have an RMSE."""
    if losses == {"logistic"}:
        return "log_loss"
    return "deviance" if losses == {"poisson"} else "rmse"


def _ratio(part: float | None, whole: float) -> float | None:
    return float(part / whole) if part is not None and whole > 0 and math.isfinite(part) else None
