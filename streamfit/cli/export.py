"""`inspect --export`: a table of all that the models add up to predict."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from streamfit.cli.terminal import INTERCEPT, Summary, coefficients_by_term, theta
from streamfit.errors import StreamfitError
from streamfit.model.contributions import LEVEL
from streamfit.model.models import Models
from streamfit.model.table import Key
from streamfit.model.terms.reading import spelled
from streamfit.sinks.files import inert

_COLUMNS = {
    "key": str,
    "feature": str,
    "sgd": float,
    "window": float,
    "std_error": float,
    "events": int,
    "term": str,
    "kind": str,
    "importance": float,
    "at": str,
    "at_2": str,
    "cell_events": float,
}
_ROWS_AT_ONCE = 50_000
"""Rows take far less room in a frame than as Python objects."""

Row = dict[str, Any]


def export(models: Iterable[tuple[Models, Key]], path: Path) -> None:
    if (suffix := path.suffix.lower()) not in (".csv", ".parquet"):
        raise StreamfitError(f"--export {path} must end in .csv or .parquet")
    rows = itertools.chain.from_iterable(itertools.starmap(_rows, models))
    parts = [pl.DataFrame(schema=_COLUMNS)]
    while part := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        parts.append(pl.from_dicts(part, _COLUMNS))
    table = pl.concat(parts)
    if suffix == ".parquet":
        table.write_parquet(path)
    else:
        texts = (inert(table[name]) for name, kind in _COLUMNS.items() if kind is str)
        table.with_columns(texts).write_csv(path)


def _rows(models: Models, key: Key) -> Iterator[Row]:
    """A model's coefficients in their usual order, its tables' cells, and its level."""
    model = models.summary(key)
    common = {"key": key, "events": model["events"]}
    yield from (common | row for row in _coefficients(model))
    for term in model["terms"]:
        name, about = term["name"], common | _about(term)
        for cell in models.cells(key, name) if term["cells"] else ():
            places = (part if isinstance(part, str) else repr(part) for part in cell["at"])
            yield {
                **about,
                **dict(zip(("at", "at_2"), places, strict=False)),
                "feature": f"{name}={spelled(cell['at'])}",
                "sgd": cell["effect"],
                "std_error": cell["std_error"],
                "cell_events": cell["events"],
            }
    yield common | {"feature": LEVEL, "sgd": model["sgd"]["level"], "term": LEVEL, "kind": "level"}


def _coefficients(model: Summary) -> Iterator[Row]:
    about: dict[str, Row] = {INTERCEPT: {"term": INTERCEPT, "kind": "intercept"}}
    for term, names in coefficients_by_term(model):
        for name in names:
            about[name] = _about(term) | {"at": name[len(term["name"]) + 1 :] or None}
    fitted, errors = theta(model["window"]), model["window"]["std_errors"]
    for name, value in theta(model["sgd"]).items():
        fits = {"sgd": value, "window": fitted[name], "std_error": errors.get(name)}
        yield {"feature": name, **fits, **about[name]}


def _about(term: Summary) -> Row:
    return {"term": term["name"], "kind": term["kind"], "importance": term["importance"]}
