"""What sources hand to the decoder, and what it hands on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfit.events import Events, Ints, RowIndex, Schema

if TYPE_CHECKING:
    import polars as pl

NULL = -1
"""The length of an absent key or value, and the timestamp or partition of a file's line."""


@dataclass(frozen=True)
class Messages:
    """Kafka records or the lines of a file, as spans of one buffer: no object for each."""

    data: NDArray[np.uint8]
    """Read-only, since numba would compile each kernel again for a writable buffer."""
    values: Ints
    """Shape (messages, 2): start and length in `data`. Spans may be in any order, with gaps."""
    keys: Ints
    headers: Ints
    """Spans of a Kafka record's whole header section, from its count on; `NULL` if it has none."""
    timestamps: Ints
    partitions: Ints
    offsets: Ints
    """Kafka offsets, or line numbers from 1."""
    sources: Ints
    """For each message, an index into `source_names`."""
    source_names: tuple[str, ...]
    """Topics, or a file's name."""
    partition_counts: tuple[int, ...] = (1,)
    """How many partitions of each topic are read together, with or without messages here."""
    are_labels: bool = False
    """Whether they come from a file of labels."""
    items: Ints | None = None
    """If `--each` has split messages, each one's place in its list, or `NULL` if it was whole."""

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: RowIndex) -> "Messages":
        columns = "values", "keys", "headers", "timestamps", "partitions", "offsets", "sources"
        items = None if self.items is None else self.items[rows]
        return replace(self, items=items, **{name: getattr(self, name)[rows] for name in columns})

    def value(self, row: int) -> bytes | None:
        return self._bytes(self.values[row])

    def key(self, row: int) -> bytes | None:
        return self._bytes(self.keys[row])

    def header_section(self, row: int) -> bytes | None:
        return self._bytes(self.headers[row])

    def _bytes(self, span: Ints) -> bytes | None:
        start, length = span.tolist()
        return None if length == NULL else self.data[start : start + length].tobytes()


class Reject(NamedTuple):
    """An event that no model saw, and why."""

    reason: str
    """One of a few fixed words, such as `malformed` or `missing_feature`: a metric's label."""
    detail: str
    source: str
    partition: int
    offset: int
    """The Kafka offset, or the line in the file."""
    value: bytes
    key: bytes | None = None
    timestamp: int = NULL
    headers: bytes | None = None
    """The record's whole header section, which may name its schema."""
    item: int | None = None
    """With `--each`, the event's place in its message's list. `value` is then that event alone."""


@dataclass(frozen=True)
class Table:
    """Rows of a CSV or Parquet file.

    A column may have any type, and another in the next table. One that holds a value that is no
    number is text, with its numbers spelled as JSON spells them.
    """

    frame: "pl.DataFrame"
    source: str
    lines: Ints
    broken: list[Reject] = field(default_factory=list)
    """Rows that could not be split into the header's columns."""
    are_labels: bool = False
    """Whether they come from a file of labels."""
    respell: "Callable[[pl.Series, Ints], pl.Series] | None" = None
    """Given a column that was kept as written, and `lines`, spells its numbers as JSON does."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | Ints) -> "Table":
        """Some of the rows, and none of the broken ones."""
        return replace(self, frame=self.frame[rows], lines=self.lines[rows], broken=[])


@dataclass(frozen=True)
class Merged:
    """Rows of a file of features and a file of labels, which may differ in format and columns."""

    parts: tuple[Messages | Table, ...]
    order: Ints
    """For each row, its place in the parts laid end to end."""
    partition_counts: tuple[int, ...]
    """Those of the features, and of the labels."""

    def __len__(self) -> int:
        return len(self.order)

    @property
    def partitions(self) -> Ints:
        each = (np.full(len(p), NULL) if isinstance(p, Table) else p.partitions for p in self.parts)
        return np.concatenate(list(each))[self.order]


Payload = Messages | Table | Merged


@dataclass(frozen=True)
class Batch:
    """One step of a source. An idle source sends steps without a payload, a few each second."""

    payload: Payload | None
    position: dict[str, Any]
    """Where to resume after this batch, as JSON values. The source's own business."""
    lag: dict[tuple[str, int], int] = field(default_factory=dict)
    """Offsets still to read after this batch, by topic and partition."""
    problem: str | None = None
    """Why the source cannot be read just now."""
    progress: float | None = None
    """The share of the input that has been read, where its size is known."""
    task: int | None = None
    """In a group, the partition that all this is about."""


@dataclass(frozen=True)
class Decoded:
    """A payload's valid events, and an account of the rest."""

    schema: Schema | None
    """None, with no events, until an event has fixed the features."""
    events: Events
    rows: Ints
    """The row of the payload that each event came from."""
    rejects: list[Reject]
    skipped: dict[str, int]
    """Messages that are no fault and hold nothing to learn, by outcome: `tombstone`, `delete`."""
    conventions: dict[str, str] = field(default_factory=dict)
    """What the data has settled up to here, such as whether dates put the day first.

    JSON values, which are never changed afterwards.
    """
    ignored: str = ""
    """For messages to the user, the latest fields that have come and that nothing reads."""
    split: Payload | None = None
    """With `--each`, the payload with a row for each event. `rows` are then rows of this one."""


@dataclass(frozen=True)
class Requests(Decoded):
    """A body of `POST /predict`. A reject's `offset` is its place in the list."""

    is_list: bool = False


def reject(payload: Payload, row: int, reason: str, detail: str) -> Reject:
    """Describe a payload's row as rejected."""
    if isinstance(payload, Merged):
        row, first = int(payload.order[row]), len(payload.parts[0])
        payload, row = (payload.parts[0], row) if row < first else (payload.parts[1], row - first)
    if isinstance(payload, Table):
        text = msgspec.json.encode(payload.frame.row(row, named=True))
        return Reject(reason, detail, payload.source, NULL, int(payload.lines[row]), text)
    return Reject(
        reason,
        detail,
        payload.source_names[payload.sources[row]],
        int(payload.partitions[row]),
        int(payload.offsets[row]),
        payload.value(row) or b"",
        payload.key(row),
        int(payload.timestamps[row]),
        payload.header_section(row),
        None if payload.items is None or payload.items[row] == NULL else int(payload.items[row]),
    )
