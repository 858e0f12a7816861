"""One model as Python holds it, and as it is saved.

Saved, it is a header, its buffer, that of its terms, and then JSON of its levels and alarms. The
text comes last so that the numbers keep their offsets. In format version 1 it came first.
Of a young model, all but the header is compressed.
"""

import json
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

import lz4.block
import msgspec
import numpy as np

from streamfit.events import Floats, Schema
from streamfit.model import buffers
from streamfit.model.alarms import Alarm
from streamfit.model.categories import CategoryLevel, level_id
from streamfit.model.classification import BINS
from streamfit.model.shapes import YOUTH, Dimensions
from streamfit.model.state import Model
from streamfit.model.terms import packing
from streamfit.native.migration import Reader
from streamfit.native.structs import aligned_copy

VERSION = 2
_COMPRESSED = 3
"""In place of the version, for version 2 in an LZ4 block."""
_HEADER = struct.Struct("<II")
"""The version of this arrangement, and the length of the text."""


class ModelReaders(NamedTuple):
    by_version: dict[int, Reader]
    terms: packing.TermReaders


class _Text(msgspec.Struct, array_like=True):
    levels: list[CategoryLevel]
    alarms: list[Alarm]
    terms_bytes: int = 0


@dataclass(slots=True)
class ModelEntry:
    buffer: Floats
    levels: list[CategoryLevel] = field(default_factory=list)
    alarms: list[Alarm] = field(default_factory=list)
    terms: Floats | None = None
    """The tables of its effects, if it has any."""

    @property
    def model(self) -> Model:
        return Model.from_buffer(self.buffer.data)

    @property
    def events(self) -> int:
        return self.model.events

    @property
    def terms_bytes(self) -> int:
        return 0 if self.terms is None else self.terms.nbytes

    def copy(self) -> "ModelEntry":
        terms = None if self.terms is None else aligned_copy(self.terms)
        return ModelEntry(aligned_copy(self.buffer), [*self.levels], [*self.alarms], terms)

    def to_bytes(self) -> bytes:
        alarms = [alarm.as_dict() for alarm in self.alarms]
        text = json.dumps([self.levels, alarms, self.terms_bytes]).encode()
        terms = b"" if self.terms is None else self.terms.data
        if self.events > YOUTH:
            return b"".join((_HEADER.pack(VERSION, len(text)), self.buffer.data, terms, text))
        block: bytes = lz4.block.compress(b"".join((self.buffer.data, terms, text)))
        return _HEADER.pack(_COMPRESSED, len(text)) + block

    @classmethod
    def from_bytes(
        cls, saved: bytes, readers: ModelReaders, schema: Schema, most_blocks: int
    ) -> "ModelEntry":
        """Nothing of `saved` is kept."""
        version, length = _HEADER.unpack_from(saved)
        body = np.frombuffer(saved, np.uint8, offset=_HEADER.size)
        if version == _COMPRESSED:
            version, body = VERSION, np.frombuffer(decompressed(saved), np.uint8)
        text, numbers = (
            (body[:length], body[length:]) if version == 1 else (body[-length:], body[:-length])
        )
        try:
            read = msgspec.json.decode(text.data, type=_Text)
        except msgspec.DecodeError:
            # Python's own parser is slower, but takes back all that it wrote, such as NaN.
            read = msgspec.convert(json.loads(bytes(text)), _Text)
        if not 0 <= read.terms_bytes <= len(numbers):
            raise ValueError("its terms are cut off")
        numbers, saved_terms = np.split(numbers, [len(numbers) - read.terms_bytes])
        terms = packing.read(saved_terms, readers.terms) if read.terms_bytes else None
        reader, levels = readers.by_version[version], read.levels
        size = int(reader.scalars["size"](numbers).item())
        blocks = int(reader.scalars["window.room"](numbers).item())
        known = all(level.category in schema.categoricals for level in levels)
        if size != 1 + len(schema.features) + len(levels) or not known or blocks > most_blocks:
            raise ValueError("it was made for other features or another window")
        saved_bins = reader.scalars.get("score.bins")
        bins = int(saved_bins(numbers).item()) if saved_bins else 0
        if bins not in (0, BINS):
            raise ValueError("a count is out of range")
        buffer = reader.read(numbers, Dimensions(size, blocks, bins))
        if not buffers.is_sound(buffer.view(np.int64)):
            raise ValueError("a count is out of range")
        if levels:  # Version 1 had another hash. An overflow level's id is negative.
            ids = buffers.array(buffer, "level_ids")[0, size - len(levels) : size]
            ids[:] = np.where(ids < 0, ids, [level_id(level.name) for level in levels])
        return cls(buffer, levels, read.alarms, terms)


def decompressed(saved: bytes) -> bytes:
    """What follows the header of a young model."""
    try:
        body: bytes = lz4.block.decompress(memoryview(saved)[_HEADER.size :])
    except lz4.block.LZ4BlockError as error:
        raise ValueError(error) from None
    return body
