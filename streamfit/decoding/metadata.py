"""The fields that a Kafka record has beside its value: `@key`, `@partition` and `@timestamp`."""

from itertools import chain
from typing import Any

import numpy as np

from streamfit.batches import NULL, Messages
from streamfit.decoding.cells import Cells
from streamfit.decoding.kernels import pieces
from streamfit.decoding.plan import KEY, METADATA, PARTITION, TIMESTAMP, Plan
from streamfit.decoding.values import Column
from streamfit.events import NO_TIME, Bools, Ints


def from_labels(plan: Plan, messages: Messages) -> Bools:
    """Which messages came from the topic of labels."""
    is_topic = np.array([name == plan.labels_topic for name in messages.source_names], np.bool_)
    return is_topic[messages.sources]


def add_metadata(plan: Plan, messages: Messages, cells: Cells) -> None:
    """Give Kafka's records their key, partition and timestamp. A file's lines have fields."""
    cells.timestamps, columns = messages.timestamps, cells.columns
    cells.from_labels = from_labels(plan, messages) if plan.labels_topic else None
    if columns.keys().isdisjoint(METADATA) or (messages.partitions == NULL).all():
        return
    if KEY in columns:
        columns[KEY] = Column([*chain.from_iterable(pieces(messages.data, messages.keys))])
    if PARTITION in columns:
        columns[PARTITION] = Column(messages.partitions.tolist())
    if TIMESTAMP in columns:
        columns[TIMESTAMP] = _timestamps(columns[TIMESTAMP].tolist(), messages.timestamps)


def _timestamps(written: list[Any], timestamps: Ints) -> Column:
    """A field named `@timestamp`, as Logstash writes one, wins over Kafka's."""
    stamps = np.where(timestamps < 0, NO_TIME, timestamps)
    if written.count(None) == len(written):
        return _Stamps(stamps)
    moments = stamps.astype("datetime64[ms]").tolist()
    return Column([moment if w is None else w for w, moment in zip(written, moments, strict=True)])


class _Stamps(Column):
    def __init__(self, stamps: Ints) -> None:
        super().__init__(np.where(stamps == NO_TIME, np.nan, stamps).tolist())
        self._stamps = stamps

    def as_times(self, from_text: bool) -> Ints:
        return self._stamps
