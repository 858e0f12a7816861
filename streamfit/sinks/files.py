"""Sinks that write files: dead letters and predictions."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamfit.errors import StreamfitError
from streamfit.events import Events, Predictions, Schema
from streamfit.sinks.sink import Changes, Sink
from streamfit.state.state import Metadata

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)


class _File(Sink):
    """A file that only grows, and whose length is part of the checkpoint.

    Whatever lies past that length was written before a crash, for events that will now be read
    again. Cutting it off keeps any row from standing twice.
    """

    def __init__(self, path: Path, name: str, metadata: Metadata, keep_unknown: bool) -> None:
        self._name = name
        self._file = path.open("ab", buffering=0)
        self._regular = path.is_file()
        length = metadata.output_sizes.get(name, self._size() if keep_unknown else 0)
        if length < self._size():
            self._file.truncate(length)

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _write(self, data: bytes) -> None:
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


class PredictionsFile(_File):
    """A CSV row for each learned event."""

    def __init__(self, path: Path, metadata: Metadata) -> None:
        super().__init__(path, str(path.resolve()), metadata, keep_unknown=False)
        fields = metadata.fields
        texts = {"key": fields.key, "id": fields.id}
        self._columns = [name for name, present in texts.items() if present]
        self._columns += ["y", "prediction", "lower", "upper", "model_events"]
        if not self._size():
            self._write(",".join(self._columns).encode() + b"\n")

    def scored(self, schema: Schema, events: Events, predictions: Predictions) -> None:
        import polars as pl

        columns: dict[str, Any] = vars(predictions) | {
            "y": events.y,
            "prediction": predictions.value,
        }
        if events.key is not None:
            columns["key"] = inert(pl.Series(events.key.names, dtype=pl.String))[events.key.codes]
        if events.id is not None:
            columns["id"] = inert(pl.Series(events.id.tolist(), dtype=pl.String))
        table = pl.DataFrame({name: columns[name] for name in self._columns}, nan_to_null=True)
        self._write(table.filter(~np.isnan(events.y)).write_csv(include_header=False).encode())


def inert(texts: "pl.Series") -> "pl.Series":
    """Users' text as a spreadsheet will show it, and not run it. Numbers stay numbers."""
    formula = texts.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~texts.str.contains(r"^-[\d.]+$")
    return ("'" + texts).zip_with(formula, texts).alias(texts.name)


def protect(inputs: tuple[str, ...], *outputs: str | None) -> None:
    """Check the files before any output is opened, since opening one empties it."""
    read = [Path(path).stat() for path in inputs if path != "-"]
    for output in map(Path, filter(None, outputs)):
        if not output.parent.is_dir():
            raise StreamfitError(f"there is no folder {output.parent} to write {output.name} in")
        if output.is_file() and any(output.stat()[1:3] == file[1:3] for file in read):
            raise StreamfitError(
                f"{output} is an input and would be overwritten: name another file"
            )
