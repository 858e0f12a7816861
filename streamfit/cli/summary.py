"""The closing summary of `run`, `replay` and `inspect`. As text, it fits on a screen."""

import bisect
import json
import math
from collections import defaultdict
from collections.abc import Iterable

from streamfit.cli.terminal import (
    MEASURES,
    Summary,
    cell,
    counted,
    figure,
    print_quality,
    print_table,
    theta,
)
from streamfit.model.alarms import Alarm
from streamfit.model.loss import COST_NAMES

_ROWS_SHOWN = 15
_MODELS_SHOWN = 20
_ALARMS_SHOWN = 5
_BASELINES = {
    "mean": "predicting the mean",
    "last_label": "repeating the last label",
    "last_period": "the same time last period",
}


def print_summary(summary: Summary, models: Iterable[Summary], as_json: bool) -> None:
    """Print a summary with `models` in place of its own, holding only a few of them at a time."""
    if as_json:
        others = {name: value for name, value in summary.items() if name != "models"}
        print(json.dumps(others, allow_nan=False).removesuffix("}"), end=', "models": [')
        for number, model in enumerate(models):
            print(", " * (number > 0), json.dumps(model, allow_nan=False), sep="", end="")
        print("]}")
        return
    _print_models(models)
    if challenger := summary.get("challenger"):
        print(
            f"challenger {challenger['name']}: running cost {cell(challenger['cost']['running'])}"
        )
    print(f"events: {counted(summary['events'])}")
    if summary["rejects"]:
        print(f"rejected as: {counted(summary['rejects'])}")


def _print_models(models: Iterable[Summary]) -> None:
    worst: list[Summary] = []
    count, overall = 0, _Overall()
    for model in models:
        bisect.insort(worst, model, key=lambda model: -(model["cost"]["running"] or 0))
        del worst[_MODELS_SHOWN:]
        overall.add(model)
        count += 1
    if count == 1:
        _print_model(worst[0])
    elif count:
        _print_worst(worst, count)
        _print_measures(overall.measures())


def _measures(model: Summary) -> dict[str, float | None]:
    """How good all of a model's predictions were, by the measures that suit its loss."""
    cost = model["cost"]
    if model["loss"] == "logistic":
        classes = model["classification"]
        return {"log_loss": cost["mean"], "accuracy": classes["accuracy"], "auc": classes["auc"]}
    errors = {name: cost[name] for name in ("rmse", "mae", "coverage")}
    return errors | {"deviance": cost["mean"]} if model["loss"] == "poisson" else errors


class _Overall:
    """The measures of several models together. An AUC cannot be had from those of the parts."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._weights: defaultdict[str, float] = defaultdict(float)

    def add(self, model: Summary) -> None:
        for name, value in _measures(model).items():
            if value is not None and name != "auc":
                weight = model["cost"]["weight_with_interval" if name == "coverage" else "weight"]
                self._sums[name] += weight * (value * value if name == "rmse" else value)
                self._weights[name] += weight

    def measures(self) -> dict[str, float | None]:
        means = {name: self._sums[name] / total for name, total in self._weights.items() if total}
        return {name: math.sqrt(mean) if name == "rmse" else mean for name, mean in means.items()}


def _print_measures(measures: dict[str, float | None]) -> None:
    if texts := [f"{MEASURES[name]} {figure(name, value)}" for name, value in measures.items()]:
        print(f"all predictions: {', '.join(texts)}")


def _print_model(model: Summary) -> None:
    cost = model["cost"]
    if model["key"] is not None:
        print(f"key: {cell(model['key'])}")
    _print_terms(model)
    _print_measures(_measures(model))
    known = ((words, cost["baselines"][name]) for name, words in _BASELINES.items())
    baselines = ", ".join(f"{words}: {cell(value)}" for words, value in known if value is not None)
    running = f"running {COST_NAMES[model['loss']]}: {cell(cost['running'])}"
    print(f"{running} ({baselines})" if baselines else running)
    print(f"mean cost: {cell(cost['mean'])}, level: {cell(model['sgd']['level'])}")
    print_quality("window fit", model["window"], most=3)
    print(f"gap between the fits: {cell(model['gap'])}")
    alarms = model["alarms"]
    if len(alarms) > _ALARMS_SHOWN:
        print(f"alarms: the latest {_ALARMS_SHOWN} follow, and --json has up to 100")
    for alarm in alarms[-_ALARMS_SHOWN:]:
        sentence = Alarm.from_dict(alarm).dated_sentence()
        print(f"alarm at event {alarm['event']:,}: {cell(sentence)}")


def _print_terms(model: Summary) -> None:
    sgd, window = theta(model["sgd"]), model["window"]
    fitted, errors = theta(window), window["std_errors"]
    rows = [(name, value, fitted[name], errors.get(name)) for name, value in sgd.items()]
    print_table(("coefficient", "SGD", "window fit", "std. error"), rows[:_ROWS_SHOWN])
    if (more := len(rows) - _ROWS_SHOWN) > 0:
        print(f"coefficients: {more:,} more; `inspect --export` has them all")


def _print_worst(worst: list[Summary], count: int) -> None:
    print_table(
        ("key", "events", "running cost", "window cost", "R²", "gap", "alarms"),
        [
            (
                *(m["key"], m["events"], m["cost"]["running"]),
                *(m["window"]["cost"], m["window"]["r2"], m["gap"], len(m["alarms"])),
            )
            for m in worst
        ],
    )
    print(f"models: {count:,}, the costliest first; `inspect --export` has all coefficients")
