"""Payloads for the decoder, built without a broker or a file."""

import json

import numpy as np

from streamfit.batches import NULL, Messages, Table
from streamfit.config.fields import FieldOptions
from streamfit.config.terms import TermOptions
from streamfit.decoding.decoder import Decoder
from streamfit.texts import Texts


def messages(values, keys=None, headers=None, timestamps=None, partitions=0, topics=None, first=0):
    """Kafka records. A value is bytes, None for a tombstone, or anything to be sent as JSON."""
    count = len(values)
    values = [v if v is None or isinstance(v, bytes) else json.dumps(v).encode() for v in values]
    parts = [*values, *(keys or [None] * count), *(headers or [None] * count)]
    lengths = np.array([NULL if part is None else len(part) for part in parts], np.int64)
    sizes = np.maximum(lengths, 0)
    spans = np.stack([sizes.cumsum() - sizes, lengths], axis=1).reshape(3, count, 2)
    names = tuple(dict.fromkeys(topics or ["events"]))
    offsets = np.arange(first, first + count)
    return Messages(
        np.frombuffer(b"".join(filter(None, parts)), np.uint8),
        *spans,
        timestamps=offsets + 1000 if timestamps is None else np.array(timestamps, np.int64),
        partitions=np.zeros(count, np.int64) + partitions,
        offsets=offsets,
        sources=np.array([names.index(topic) for topic in topics or names * count], np.int64),
        source_names=names,
    )


def table(columns):
    import polars as pl  # One test checks that messages need no polars.

    frame = pl.DataFrame(columns)
    return Table(frame, "rows.csv", np.arange(frame.height) + 2)


def decoder(**settings):
    """A decoder from one set of keywords: those of fields, those of terms, and its own."""
    terms = settings.keys() & TermOptions.__dataclass_fields__.keys()
    settings["terms"] = TermOptions(**{name: settings.pop(name) for name in terms})
    names = settings.keys() & FieldOptions.__dataclass_fields__.keys()
    return Decoder(FieldOptions(**{name: settings.pop(name) for name in names}), **settings)


def decode(values, **settings):
    """Decode a list as messages, or a dict of columns as a table."""
    if isinstance(values, dict):
        return decoder(from_file=True, **settings).decode(table(values))
    return decoder(**settings).decode(messages(values))


def texts(column):
    return column.tolist() if isinstance(column, Texts) else [column.names[c] for c in column.codes]


def reasons(decoded):
    return [reject.reason for reject in decoded.rejects]
