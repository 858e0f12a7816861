"""JSON Lines, and dumps made by `kcat -J`, as messages."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from streamfit.batches import NULL, Messages
from streamfit.errors import StreamfitError
from streamfit.events import Ints
from streamfit.sources.files.text import line_spans

_FIRST_LINES = 30
"""The lines that tell what kind of file this is."""


class Dumped(msgspec.Struct):
    """A line of `kcat -J`. Key and payload are text, or JSON where kcat has decoded Avro."""

    topic: str
    partition: int
    offset: int
    payload: Any
    key: Any = None
    ts: int = NULL


_read_dumped = msgspec.json.Decoder(Dumped, strict=False).decode


def read_json_lines(
    pieces: Iterator[bytes], name: str, known: int
) -> Iterator[tuple[Messages | None, bytes]]:
    """Give each piece's lines, but for those within the first `known` bytes, and the piece."""
    lines_read = 0
    is_dump = None
    for text in pieces:
        if is_dump is None and text.strip():
            first_lines = text.split(b"\n", _FIRST_LINES)[:_FIRST_LINES]
            _refuse_documents(first_lines, name)
            is_dump = any(map(_dumped, first_lines))
        starts, ends = line_spans(text)
        rows = np.flatnonzero(_filled(text, starts, ends) & (ends > known))
        spans = np.column_stack((starts[rows], (ends - starts)[rows]))
        lines = _lines(text, spans, lines_read + rows + 1, name)
        lines_read += len(starts)
        known -= len(text)
        yield (None if not len(lines) else _undump(lines) if is_dump else lines), text


def _refuse_documents(lines: list[bytes], name: str) -> None:
    """A few odd lines among events are only rejects. A file that is one document is a mistake."""
    first = next(filter(None, map(bytes.strip, lines)), b"")
    has_events = any(line.startswith(b"{") and line.rstrip().endswith(b"}") for line in lines)
    if first == b"{" and not has_events:
        raise StreamfitError(
            f"{name} spreads a JSON object over several lines: convert it with jq -c . or, if it "
            "holds a list of events, with jq -c '.NAME[]'"
        )


def _filled(text: bytes, starts: Ints, ends: Ints) -> Any:
    filled = ends > starts
    indented = np.frombuffer(text, np.uint8)[starts] <= ord(" ")
    for line in np.flatnonzero(filled & indented):
        filled[line] = not text[starts[line] : ends[line]].isspace()
    return filled


def _lines(text: bytes, spans: Ints, numbers: Ints, name: str) -> Messages:
    absent = np.full_like(spans, NULL)
    unknown = np.full_like(numbers, NULL)
    data = np.frombuffer(text, np.uint8)
    return Messages(
        data, spans, absent, absent, unknown, unknown, numbers, np.zeros_like(numbers), (name,)
    )


def _dumped(line: bytes) -> Dumped | None:
    try:
        record = _read_dumped(line)
    except (ValueError, RecursionError):
        return None
    return record if max(map(abs, (record.partition, record.offset, record.ts))) < 2**63 else None


def _undump(lines: Messages) -> Messages:
    """Unwrap the records. A line that is none stays as it is, for the decoder to reject."""
    names = {lines.source_names[0]: 0}
    parts: list[bytes | None] = []
    places = []
    text = lines.data.tobytes()
    for (start, length), number in zip(lines.values.tolist(), lines.offsets.tolist(), strict=True):
        line = text[start : start + length]
        if record := _dumped(line):
            parts += _raw(record.payload), _raw(record.key)
            source = names.setdefault(record.topic, len(names))
            places.append((record.ts, record.partition, record.offset, source))
        else:
            parts += line, None
            places.append((NULL, NULL, number, 0))
    lengths = np.array([NULL if part is None else len(part) for part in parts])
    sizes = np.maximum(lengths, 0)
    spans = np.column_stack((np.cumsum(sizes) - sizes, lengths))
    data = np.frombuffer(b"".join(filter(None, parts)), np.uint8)
    timestamps, partitions, offsets, sources = np.array(places, np.int64).T.copy()
    values, keys = spans[::2].copy(), spans[1::2].copy()
    return Messages(
        data, values, keys, lines.headers, timestamps, partitions, offsets, sources, tuple(names)
    )


def _raw(value: Any) -> bytes | None:
    if value is None:
        return None
    return value.encode() if isinstance(value, str) else msgspec.json.encode(value)
