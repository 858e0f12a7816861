"""The predictions file: a CSV row for each learned event."""

import io
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from streamfit.errors import StreamfitError
from streamfit.events import Bools, Events, Floats, Predictions, Schema
from streamfit.prediction_fields import EARLIEST_TIME, coded_names
from streamfit.sinks.files import inert, inert_text
from streamfit.sinks.sink import Changes, Sink
from streamfit.state.state import Metadata

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)

_COLUMNS = ("y", "prediction", "lower", "upper", "model_events", "time", "surprise", "unusual")
_LONGEST_ROW = 1 << 20


class PredictionsFile(Sink):
    """The file only grows, and its length is part of the checkpoint.

    Whatever lies past that length was written before a crash, for events that will now be read
    again. Cutting it off keeps any row from standing twice.
    """

    def __init__(self, path: Path, metadata: Metadata) -> None:
        self._name, self._fields = str(path.resolve()), metadata.fields
        self._file = path.open("ab", buffering=0)
        self._path, self._regular = path, path.is_file()
        self.cut(metadata)

    def cut(self, metadata: Metadata) -> None:
        if (length := metadata.output_sizes.get(self._name, 0)) < self._size():
            # In a file that was replaced meanwhile, that length may end within a row.
            with self._path.open("rb") as file:
                start = file.seek(max(0, length - _LONGEST_ROW))
                self._file.truncate(start + file.read(length - start).rfind(b"\n") + 1)
        texts = {"key": self._fields.key, "id": self._fields.id}
        self._columns = [*(name for name, present in texts.items() if present), *_COLUMNS]
        if self._size():
            self._follow_header(self._path)
        else:
            self._write(",".join(self._columns).encode() + b"\n")

    def _follow_header(self, path: Path) -> None:
        """Go on with the columns that the file began with, under other options or releases."""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline(1000).strip().split(",")
        if set(header) <= {"key", "id", *_COLUMNS}:
            if lacking := ", ".join(name for name in self._columns if name not in header):
                log.warning("%s keeps its columns: move it away to also get %s", path, lacking)
            self._columns = header

    def scored(self, schema: Schema, events: Events, predictions: Predictions) -> None:
        import polars as pl

        if (asked := np.isnan(events.y)).any():
            events, predictions = events[~asked], predictions[~asked]
        if not len(events):
            return
        columns = {
            "y": pl.Series(events.y),
            "prediction": _numbers(predictions.value),
            "lower": _numbers(predictions.lower),
            "upper": _numbers(predictions.upper),
            "model_events": pl.Series(predictions.model_events),
            "time": self._times(events),
            "surprise": _numbers(predictions.surprise),
            "unusual": _unusual(predictions.unusual, (self._fields.target, *schema.features)),
        }
        if events.key is not None:
            columns["key"] = inert(pl.Series(events.key.names, dtype=pl.String))[events.key.codes]
        if events.id is not None and "id" in self._columns:
            columns["id"] = inert(pl.Series(events.id.tolist(), dtype=pl.String))
        empty = pl.Series(dtype=pl.Int8).clear(len(events))
        found = ((name, columns.get(name)) for name in self._columns)
        table = pl.DataFrame({name: empty if column is None else column for name, column in found})
        table.write_csv(text := io.BytesIO(), include_header=False)
        self._write(text.getbuffer())

    def _times(self, events: Events) -> "pl.Series | None":
        import polars as pl

        times = events.time
        # `--label-delay` makes up ids and, for events that have none, times of 0.
        is_delayed = events.id is not None and not self._fields.id
        if times is None or (is_delayed and not self._fields.time and not times.any()):
            return None
        column = pl.Series(times)
        return column.set(column < EARLIEST_TIME, None) if times.min() < EARLIEST_TIME else column

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _write(self, data: bytes | memoryview) -> None:
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise StreamfitError(
                f"cannot write {self._file.name} ({error.strerror}): make room and start again"
            ) from None

    def flush(self, metadata: Metadata, changes: Changes) -> None:
        metadata.output_sizes[self._name] = self._size()

    def sync(self) -> None:
        if self._regular:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _numbers(values: Floats) -> "pl.Series":
    import polars as pl

    # polars takes a third as long to look for NaN as to write the numbers.
    return pl.Series(values, nan_to_null=bool(np.isnan(values).any()))


def _unusual(unusual: Bools, fields: tuple[str, ...]) -> "pl.Series | None":
    import polars as pl

    codes, names = coded_names(unusual, fields)
    if len(names) == 1:
        return None
    return pl.Series([None, *map(_joined, names[1:])], dtype=pl.String)[codes]


def _joined(names: tuple[str, ...]) -> str:
    """Names in one cell, joined as the parts of a key are."""
    return inert_text("|".join(name.replace("\\", "\\\\").replace("|", "\\|") for name in names))
