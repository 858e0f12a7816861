"""Progress bars and tables."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from streamfit.references import reference_levels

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
_FORMATS = {"coverage": ".2%", "accuracy": ".2%", "auc": ".3f"}
"""A model's AUC comes from a histogram, which is good for no more digits."""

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
    return cell(value) if value is None else format(value, _FORMATS.get(measure, ".6g"))


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def theta(fit: Summary) -> dict[str, float | None]:
    return {INTERCEPT: fit["intercept"], **fit["coefficients"]}


def coefficients_by_term(model: Summary) -> list[tuple[Summary, list[str]]]:
    """A model's terms, the most important first, each with the names of its coefficients.

    A feature has one, a small category has one for each level, and a table has none.
    """
    linear = [term for term in model["terms"] if not term["cells"]]
    owned: dict[str, list[str]] = {term["name"]: [] for term in linear}
    features = {term["name"] for term in linear if term["kind"] != "category"}
    prefixes = sorted((f"{name}=" for name in owned.keys() - features), key=len, reverse=True)
    for name in model["sgd"]["coefficients"]:
        owner = name if name in features else next(filter(name.startswith, prefixes))[:-1]
        owned[owner].append(name)
    return [(term, [] if term["cells"] else owned[term["name"]]) for term in model["terms"]]


def print_fit(fit: Summary, categories: Iterable[str]) -> None:
    """Print a least-squares fit, in the shape that a summary's `window` has."""
    errors = fit["std_errors"]
    rows = [(name, value, errors.get(name)) for name, value in theta(fit).items()]
    print_table(("coefficient", "value", "std. error"), rows)
    print_quality("fit", fit, categories)


def print_quality(
    title: str, fit: Summary, categories: Iterable[str], most: int | None = None
) -> None:
    """Say how well it fits, and which coefficients it cannot tell apart. `most` cuts each list."""
    quality = f", cost {cell(fit['cost'])}, R² {cell(fit['r2'])}" * (fit["cost"] is not None)
    print(f"{title}: {fit['events']:,} events{quality}")
    if references := reference_levels(fit, categories):
        print(f"reference level{'s' * (len(references) > 1)}: {_listed(references, most)}")
    unidentified = [name for name in fit["unidentified"] if name not in references]
    if most and len(unidentified) > 1:
        print(f"unidentified: {_listed(unidentified, most)}; --json says why")
        return
    for name in unidentified:
        others = _listed(fit["dependencies"][name], most)
        print(f"unidentified: {cell(name)}" + (f", which depends on {others}" if others else ""))


def _listed(names: Sequence[str], most: int | None) -> str:
    more = len(names) - len(shown := names[:most])
    return ", ".join(map(cell, shown)) + f" and {more:,} more" * bool(more)


def counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def rejected(counts: dict[str, int]) -> str:
    return f"rejected {sum(counts.values()):,} ({counted(counts)})"
