"""What the loop tells of its work, and the files that it is told to."""

from __future__ import annotations

import base64
import json
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamfit.batches import NULL, Reject
from streamfit.errors import StreamfitError
from streamfit.events import Events, Predictions

if TYPE_CHECKING:
    import polars as pl

    from streamfit.runtime.status import Status
    from streamfit.state.state import State

log = logging.getLogger(__name__)


class Sink:
    """A listener to the loop. Each kind overrides what it needs."""

    def scored(self, events: Events, predictions: Predictions) -> None:
        """These were predicted and, if they have a target, then learned."""

    def rejected(self, rejects: Sequence[Reject]) -> None:
        """No model saw these."""

    def flush(self, state: State, changed: Iterable[dict[str, Any]]) -> None:
        """`state` is about to be saved, so hand over all that came before it.

        `changed` makes, on demand, the summary of each model that changed since the last time.
        """

    def sync(self) -> None:
        """Make what was flushed durable. This runs on the thread that saves."""

    def close(self) -> None:
        """Nothing more will come."""


class _File(Sink):
    """A file that only grows, and whose length is part of the checkpoint.

    Whatever lies past that length was written before a crash, for events that will now be read
    again. Cutting it off keeps any row from standing twice.
    """

    def __init__(self, path: Path, name: str, state: State, keep_unknown: bool) -> None:
        self._name = name
        self._file = path.open("ab", buffering=0)
        self._regular = path.is_file()
        length = state.metadata.output_sizes.get(name, self._size() if keep_unknown else 0)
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

    def flush(self, state: State, changed: Iterable[dict[str, Any]]) -> None:
        state.metadata.output_sizes[self._name] = self._size()

    def sync(self) -> None:
        if self._regular:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class DeadLetterFile(_File):
    """Rejected events as JSON Lines, until the file reaches its cap."""

    def __init__(self, path: Path, name: str, state: State, status: Status, cap: float) -> None:
        super().__init__(path, name, state, keep_unknown=True)
        self._metadata, self._status, self._cap = state.metadata, status, cap

    def rejected(self, rejects: Sequence[Reject]) -> None:
        room, kept = self._cap - self._size(), []
        for reject in rejects:
            line = dead_letter_line(reject)
            if (room := room - len(line)) < 0:
                break
            kept.append(line)
        self._write(b"".join(kept))
        if len(kept) < len(rejects) and not self._status.dead_letters_dropped:
            log.warning("%s is full: empty it, or raise --dead-letter-mb", self._file.name)
        self._status.dead_letters_dropped += len(rejects) - len(kept)
        self._metadata.dead_letters_dropped += len(rejects) - len(kept)


def describe(reject: Reject) -> dict[str, Any]:
    """Where a rejected event came from, and what was wrong with it."""
    cause = {"reason": reject.reason, "detail": reject.detail}
    if reject.partition == NULL:
        return {"file": reject.source, "line": reject.offset} | cause
    return {"topic": reject.source, "partition": reject.partition, "offset": reject.offset} | cause


def dead_letter_line(reject: Reject) -> bytes:
    """A line of JSON that has the original bytes exactly in base64, and readably as text."""
    content = describe(reject)
    for name, data in (("key", reject.key), ("value", reject.value)):
        if data is not None:
            content[name] = data.decode(errors="replace")
            content[f"{name}_base64"] = base64.b64encode(data).decode()
    return json.dumps(content).encode() + b"\n"


class RejectLog(Sink):
    """The first few rejects of each reason, in the log."""

    _SHOWN = 3

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}

    def rejected(self, rejects: Sequence[Reject]) -> None:
        for reject in rejects:
            seen = self._seen[reject.reason] = self._seen.get(reject.reason, 0) + 1
            if seen <= self._SHOWN:
                place = (
                    "line" if reject.partition == NULL else f"partition {reject.partition} offset"
                )
                where = f"{reject.source} {place} {reject.offset}"
                log.warning("rejected %s (%s): %s", where, reject.reason, reject.detail)


class PredictionsFile(_File):
    """A CSV row for each learned event."""

    def __init__(self, path: Path, state: State) -> None:
        super().__init__(path, str(path.resolve()), state, keep_unknown=False)
        fields = state.metadata.fields
        texts = {"key": fields.key, "id": fields.id}
        self._columns = [name for name, present in texts.items() if present]
        self._columns += ["y", "prediction", "lower", "upper", "model_events"]
        if not self._size():
            self._write(",".join(self._columns).encode() + b"\n")

    def scored(self, events: Events, predictions: Predictions) -> None:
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


def inert(texts: pl.Series) -> pl.Series:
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
