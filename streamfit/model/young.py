"""Young models, which may be kept compressed.

Many keys come a few times and never again. Their models are mostly zeros, so they are saved
compressed, and held so when there are many. Whether a model is compressed changes no result.
"""

from dataclasses import dataclass

import numpy as np

from streamfit.events import Floats
from streamfit.model.alarms import Alarm
from streamfit.model.categories import CategoryLevel
from streamfit.model.entry import ModelEntry, decompressed
from streamfit.native.structs import aligned_copy

COMPRESSION = 4
"""A young model counts for its bytes over this."""


@dataclass(slots=True)
class CompressedEntry:
    """A model as it is saved, with what lists and charts show of it."""

    saved: bytes
    levels: list[CategoryLevel]
    alarms: list[Alarm]
    events: int
    buffer_size: int
    terms_size: int
    figures: bytes
    thetas: bytes

    @classmethod
    def of(cls, entry: ModelEntry, figures: bytes, thetas: Floats) -> "CompressedEntry":
        saved, sizes = entry.to_bytes(), (entry.events, len(entry.buffer), entry.terms_bytes // 8)
        return cls(saved, entry.levels, entry.alarms, *sizes, figures, thetas.tobytes())

    def to_bytes(self) -> bytes:
        return self.saved

    def expanded(self) -> ModelEntry:
        size = self.buffer_size
        numbers = np.frombuffer(decompressed(self.saved), count=size + self.terms_size)
        terms = aligned_copy(numbers[size:]) if self.terms_size else None
        return ModelEntry(aligned_copy(numbers[:size]), self.levels, self.alarms, terms)
