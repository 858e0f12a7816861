"""Reading files through FileSource, as plain Python values."""

import threading
from typing import NamedTuple

import polars as pl

from streamfit.batches import Table
from streamfit.config.files import FileOptions
from streamfit.decoding.paths import ColumnSelection
from streamfit.sources.files.source import FileSource


class Read(NamedTuple):
    rows: list
    """A dict for each row of a table, and the bytes of each message."""
    lines: list
    broken: list
    position: dict | None


def rows_of(payload, text=()):
    """Rows with their numbers as floats, whichever way their column came."""
    if not isinstance(payload, Table):
        return [payload.value(row) for row in range(len(payload))]

    def plain(name, cell):
        if not isinstance(cell, str) or name in text:
            return cell
        number = pl.Series([cell]).cast(pl.Float64, strict=False)[0]
        return cell if number is None else number

    return [{k: plain(k, v) for k, v in row.items()} for row in payload.frame.iter_rows(named=True)]


def batches(*paths, position=None, again=False, columns=None, stop=None, **options):
    names, selection = [str(path) for path in paths], columns or ColumnSelection()
    source = FileSource(names, FileOptions(**options), position, again, lambda: selection)
    return source.batches(stop or threading.Event())


def read(*paths, text=(), **arguments):
    arguments.setdefault("columns", ColumnSelection(text=frozenset(text)))
    rows, lines, broken, position = [], [], [], arguments.get("position")
    for batch in batches(*paths, **arguments):
        position = batch.position
        if (payload := batch.payload) is not None:
            rows += rows_of(payload, text)
            is_table = isinstance(payload, Table)
            lines += (payload.lines if is_table else payload.offsets).tolist()
            broken += payload.broken if is_table else []
    return Read(rows, lines, broken, position)
