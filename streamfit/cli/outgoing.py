"""A file's rows as Kafka records, for `produce`.

Messages keep their bytes, and a table's rows become flat JSON objects. A key or a time that is
taken from a field is read by the decoder's own readers, so that `--key @key` and the timestamp mean
on the topic what `--key NAME` and `--time NAME` mean on the file.
"""

import logging

import numpy as np

from streamfit.batches import NULL, Messages, Table
from streamfit.config.fields import FieldOptions
from streamfit.config.kafka import ProduceOptions
from streamfit.decoding import paths, times
from streamfit.decoding.documents import Documents
from streamfit.decoding.messages import MessageReader
from streamfit.decoding.plan import Plan
from streamfit.decoding.schemas import Schemas
from streamfit.decoding.values import Column
from streamfit.errors import StreamfitError
from streamfit.events import Ints
from streamfit.kafka.wire.record_batch_writing import records_in, spans_of
from streamfit.kafka.wire.records import COLUMNS, KEY, TIMESTAMP, VALUE, Records
from streamfit.sources.files.text import line_spans

log = logging.getLogger(__name__)


class Outgoing:
    def __init__(self, options: ProduceOptions) -> None:
        self._key, self._time = options.key, options.time
        fields = FieldOptions(key=(options.key,) if options.key else (), time=options.time)
        self._plan = Plan(fields, {}, reads_target=False)
        self._time_format = options.time_format
        self._clock = times.Times(self._plan.values, options.time_format, {}, self._plan.zone)
        self._has_checked_names = False
        self._last_time = NULL
        self._broken = self._timeless = 0
        self.columns = paths.ColumnSelection(text=frozenset(fields.key))
        """All columns are sent, and the key's stays as it was written."""

    def records(self, payload: Messages | Table, schemas: Schemas | None) -> Records:
        """A record's timestamp is `NULL` if it has none."""
        if isinstance(payload, Table):
            from streamfit.decoding import tables

            for row in payload.broken[: max(0, 10 - self._broken)]:
                log.warning("%s, line %d is left out: %s", row.source, row.offset, row.detail)
            self._broken += len(payload.broken)
            for name in tables.absent(self._plan, payload.frame):
                _require(name, payload.frame.columns)
            records, fields = _as_json(payload), tables.read(self._plan, payload.frame).columns
        else:
            records = records_in(payload)
            fields = self._fields(payload, Documents(schemas)) if self._plan.others else {}
        if self._time and len(records):
            records.table[:, TIMESTAMP] = self._times(self._time, fields[self._time])
        if self._key and len(records):
            records = self._keyed(records, fields[self._key])
        return records

    def report(self) -> None:
        if doubt := times.doubt_about_unit(self._time_format, self._clock.conventions):
            log.warning("%s", doubt)
        if self._broken:
            log.warning("%d rows did not fit their header, and were left out", self._broken)
        if self._timeless:
            log.warning("%d rows had no readable time, and got the one before", self._timeless)

    def _fields(self, messages: Messages, documents: Documents) -> dict[str, Column]:
        fields = MessageReader(self._plan, documents).read(messages, {}).columns
        first = range(0 if self._has_checked_names else min(len(messages), 100))
        if sample := [event for _, event in documents.events(messages, first) if event]:
            self._has_checked_names = True
            names = {paths.name_of(route): None for e in sample for route, _ in paths.leaves(e)}
            for name, column in fields.items():
                if all(value is None for value in column.tolist()):
                    _require(name, list(names))
        return fields

    def _times(self, name: str, column: Column) -> Ints:
        stamps = self._clock.read(column)
        known = stamps > times.AMBIGUOUS
        doubtful = stamps == times.AMBIGUOUS
        if doubtful.any() or (self._last_time == NULL and not known.any()):
            row = int(doubtful.argmax())
            raise StreamfitError(times.time_fault(int(stamps[row]), name, column[row]).detail)
        self._timeless += int((~known).sum())
        before = stamps[known.argmax()] if self._last_time == NULL else self._last_time
        latest = np.maximum.accumulate(np.where(known, np.arange(len(stamps)), -1))
        stamps = np.where(latest < 0, before, stamps[latest])
        self._last_time = int(stamps[-1])
        return stamps

    def _keyed(self, records: Records, column: Column) -> Records:
        keys = column.texts(self._plan.values)
        text, spans = spans_of([*map(str.encode, keys.names), None], len(records.data))
        records.table[:, KEY : KEY + 2] = spans[np.where(keys.codes < 0, -1, keys.codes)]
        return Records(np.frombuffer(b"".join([records.data.data, text]), np.uint8), records.table)


def _require(name: str, names: list[str]) -> None:
    if name not in names:
        raise StreamfitError(paths.no_such_field(name, names, dict.fromkeys(names))[0])


def _as_json(table: Table) -> Records:
    import polars as pl
    from polars import selectors

    frame = table.frame.with_columns(
        selectors.float().cast(pl.Float64), selectors.binary().bin.encode("base64")
    )
    # A CSV file's numbers are all read as floats, but a count or an id should not arrive as 5.0.
    floats = frame.select(selectors.float())
    whole = [it for it in floats if ((it == it.floor()) & (it.abs() < 2**53)).all()]
    text = frame.with_columns(it.cast(pl.Int64) for it in whole).write_ndjson().encode()
    starts, ends = line_spans(text)
    rows = np.full((len(ends), COLUMNS), NULL, np.int64)
    rows[:, VALUE], rows[:, VALUE + 1] = starts, ends - starts
    return Records(np.frombuffer(text, np.uint8), rows)
