"""Progress bars and closing tables."""

import bisect
import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from streamfit.model.alarms import Alarm

INTERCEPT = "(intercept)"
MEASURES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "coverage": "coverage",
    "deviance": "deviance",
    "log_loss": "log loss",
    "accuracy": "accuracy",
    "auc": "AUC",
}
_MODELS_SHOWN = 20
_ALARMS_SHOWN = 5

Summary = dict[str, Any]


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[float | None, int], None]]:
    """Yield `update(share done or None, events)`, which draws a bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda share, events: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[events]:,} events"),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(_printable(title)[-40:], total=None, events=0)
        yield lambda share, events: bar.update(
            task, total=None if share is None else 1, completed=share, events=events
        )


def print_json(document: Summary) -> None:
    print(json.dumps(document, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows of a name and then numbers, with a dash for None."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    first, *rest = headings
    numbers = [Column(heading, justify="right", no_wrap=True) for heading in rest]
    table = Table(Column(first, overflow="fold"), *numbers, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(cell, row))
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else _printable(str(value))


def figure(measure: str, value: float | None) -> str:
    """One of `MEASURES`, as text."""
    is_share = measure in ("coverage", "accuracy") and value is not None
    return f"{value:.2%}" if is_share else cell(value)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def theta(fit: Summary) -> dict[str, float | None]:
    return {INTERCEPT: fit["intercept"], **fit["coefficients"]}


def print_fit(fit: Summary) -> None:
    """Print a least-squares fit, in the shape that a summary's `window` has."""
    errors = fit["std_errors"]
    rows = [(name, value, errors.get(name)) for name, value in theta(fit).items()]
    print_table(("coefficient", "value", "std. error"), rows)
    _print_quality("fit", fit)


def _print_quality(title: str, fit: Summary) -> None:
    print(f"{title}: {fit['events']:,} events, cost {cell(fit['cost'])}, R² {cell(fit['r2'])}")
    for name in fit["unidentified"]:
        others = ", ".join(map(cell, fit.get("dependencies", {}).get(name, ())))
        print(f"unidentified: {cell(name)}" + (f", which depends on {others}" if others else ""))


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


def counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def rejected(counts: dict[str, int]) -> str:
    return f"rejected {sum(counts.values()):,} ({counted(counts)})"


def _print_model(model: Summary) -> None:
    window, cost = model["window"], model["cost"]
    fitted, errors = theta(window), window["std_errors"]
    if model["key"] is not None:
        print(f"key: {cell(model['key'])}")
    print_table(
        ("coefficient", "SGD", "window fit", "std. error"),
        [(name, v, fitted.get(name), errors.get(name)) for name, v in theta(model["sgd"]).items()],
    )
    print(
        f"running cost: {cell(cost['running'])} (predicting the mean: "
        f"{cell(cost['baselines']['mean'])}, repeating the last label: "
        f"{cell(cost['baselines']['last_label'])})"
    )
    print(_errors(model))
    print(f"mean cost: {cell(cost['mean'])}, level: {cell(model['sgd']['level'])}")
    _print_quality("window fit", window)
    print(f"gap between the fits: {cell(model['gap'])}")
    alarms = model["alarms"]
    if len(alarms) > _ALARMS_SHOWN:
        print(f"alarms: the latest {_ALARMS_SHOWN} follow, and --json has up to 100")
    for alarm in alarms[-_ALARMS_SHOWN:]:
        sentence = Alarm.from_dict(alarm).dated_sentence()
        print(f"alarm at event {alarm['event']:,}: {cell(sentence)}")


def _errors(model: Summary) -> str:
    names = "rmse", "mae", "coverage"
    return ", ".join(f"{MEASURES[name]} {figure(name, model['cost'][name])}" for name in names)


def _print_models(models: Iterable[Summary]) -> None:
    worst: list[Summary] = []
    count = 0
    for model in models:
        bisect.insort(worst, model, key=lambda model: -(model["cost"]["running"] or 0))
        del worst[_MODELS_SHOWN:]
        count += 1
    if count == 1:
        _print_model(worst[0])
    elif count:
        _print_worst(worst, count)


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
