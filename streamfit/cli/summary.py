"""The closing summary of `run`, `replay` and `inspect`. As text, it fits on a screen."""

import bisect
import json
import math
from collections import defaultdict
from collections.abc import Iterable

from streamfit.cli.terminal import (
    INTERCEPT,
    MEASURES,
    Summary,
    cell,
    coefficients_by_term,
    counted,
    figure,
    print_quality,
    print_table,
    theta,
)
from streamfit.decoding.labels import only_one_class
from streamfit.model.alarms import Alarm
from streamfit.model.loss import COST_NAMES, IDENTITY, LOSSES

_ROWS_SHOWN = 12
_TERMS_NAMED = 5
_ALARMS_SHOWN = 3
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
        del worst[_ROWS_SHOWN:]
        overall.add(model)
        count += 1
    if count == 1:
        _print_model(worst[0])
    elif count:
        _print_worst(worst, count)
        if terms := [f"{cell(n)} {cell(_rounded(size))}" for n, size in overall.leading_terms()]:
            print(f"most important terms: {', '.join(terms)}")
        _print_measures(overall.measures())
    if len(overall.classes) == 1:
        print(only_one_class(*overall.classes))


def _measures(model: Summary) -> dict[str, float | None]:
    """How good all of a model's predictions were, by the measures that suit its loss."""
    cost = model["cost"]
    if model["loss"] == "logistic":
        classes = model["classification"]
        return {"log_loss": cost["mean"], "accuracy": classes["accuracy"], "auc": classes["auc"]}
    errors = {name: cost[name] for name in ("rmse", "mae", "coverage")}
    return errors | {"deviance": cost["mean"]} if model["loss"] == "poisson" else errors


class _Overall:
    """The figures of several models together. An AUC cannot be had from those of the parts."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._weights: defaultdict[str, float] = defaultdict(float)
        self._importances: defaultdict[str, float] = defaultdict(float)
        self._events = 0
        self.classes: set[bool] = set()
        """Those that have had a label, where True is a yes."""

    def add(self, model: Summary) -> None:
        self._events += model["events"]
        for tenth in model["classification"]["calibration"] if model["loss"] == "logistic" else ():
            if tenth["observed"] > 0:
                self.classes.add(True)
            if tenth["observed"] < 1:
                self.classes.add(False)
        for term in model["terms"]:
            self._importances[term["name"]] += model["events"] * term["importance"]
        for name, value in _measures(model).items():
            if value is not None and name != "auc":
                weight = model["cost"]["weight_with_interval" if name == "coverage" else "weight"]
                self._sums[name] += weight * (value * value if name == "rmse" else value)
                self._weights[name] += weight

    def leading_terms(self) -> list[tuple[str, float]]:
        """With their mean importance, in which a model counts by its events."""
        ranked = sorted(self._importances.items(), key=lambda term: -term[1])
        return [(name, total / self._events) for name, total in ranked[:_TERMS_NAMED] if total]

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
    categories = [term["name"] for term in model["terms"] if term["kind"] == "category"]
    print_quality("window fit", model["window"], categories, most=3)
    print(f"gap between the fits: {cell(model['gap'])}")
    alarms = model["alarms"]
    if len(alarms) > _ALARMS_SHOWN:
        print(f"alarms: the latest {_ALARMS_SHOWN} follow, and --json has up to 100")
    for alarm in alarms[-_ALARMS_SHOWN:]:
        sentence = Alarm.from_dict(alarm).dated_sentence()
        print(f"alarm at event {alarm['event']:,}: {cell(sentence)}")


def _print_terms(model: Summary) -> None:
    """The most important terms. Small categories list their levels, while there is room."""
    sgd, fitted, errors = theta(model["sgd"]), theta(model["window"]), model["window"]["std_errors"]

    def fits(name: str) -> tuple[float | None, ...]:
        return sgd[name], fitted[name], errors.get(name)

    terms, rows = coefficients_by_term(model), list[tuple[object, ...]]()
    room = _ROWS_SHOWN - len(terms)
    more, is_cut = max(-room, 0), room < 0
    for term, names in terms[:_ROWS_SHOWN]:
        name, importance = term["name"], _rounded(term["importance"])
        if term["kind"] != "category" and names:
            rows.append((name, importance, *fits(name)))
            continue
        parts = "level" if term["kind"] == "category" else "cell"
        count = term["cells"] or len(names)
        rows.append((f"{name}, {count:,} {parts}{'s' * (count != 1)}", importance))
        if names and len(names) <= room:
            rows += [(f"  {level}", "", *fits(level)) for level in names]
            room -= len(names)
        else:
            is_cut = True
    rows.append((INTERCEPT, "", *fits(INTERCEPT)))
    print_table(("term", "importance", "SGD", "window fit", "std. error"), rows)
    if is_cut:
        rest = f", and {more:,} more term{'s' * (more > 1)}" * bool(more)
        print(f"`inspect --export` has each level and cell{rest}")


def _rounded(importance: float) -> float:
    return float(f"{importance:.3g}")


def _print_worst(worst: list[Summary], count: int) -> None:
    print_table(
        ("key", "events", "running cost", *_quality(worst[0]), "gap", "alarms"),
        [
            (
                *(m["key"], m["events"], m["cost"]["running"]),
                *(*_quality(m).values(), m["gap"], len(m["alarms"])),
            )
            for m in worst
        ],
    )
    print(f"models: {count:,}, the costliest first; `inspect --export` has all their terms")


def _quality(model: Summary) -> dict[str, object]:
    """A key's figures by their headings. Under a link, the window has no cost and no R²."""
    if LOSSES[model["loss"]].link == IDENTITY:
        return {"window cost": model["window"]["cost"], "R²": model["window"]["r2"]}
    return {MEASURES[name]: figure(name, value) for name, value in _measures(model).items()}
