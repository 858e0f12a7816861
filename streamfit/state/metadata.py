"""What a state knows beside its models: its options, its counts and its position."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import msgspec

from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.events import Schema
from streamfit.state import expiry
from streamfit.state.checkpoint import VERSION
from streamfit.state.options import Setup
from streamfit.state.repairs import Repairs

FALSE_START = (
    "the first few events had other features than the rest, which were rejected: starting again"
    " from the first event"
)
_MOST_RESTARTS = 3
FEW_EVENTS, _OUTNUMBERED, _LEAST_REJECTS = 10, 10, 20
"""Features that fit so few events, and fail so many times as many, were a false start."""

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Fingerprint = Annotated[list[tuple[_Count, _Count]], msgspec.Meta(min_length=1)]


class _SavedTopic(msgspec.Struct):
    id: str | None
    offsets: dict[Annotated[int, msgspec.Meta(ge=0, lt=2**31)], _Count]


class _SavedBookmark(msgspec.Struct):
    fingerprint: _Fingerprint
    start: _Count
    rows: dict[int, _Count]


class _SavedPosition(msgspec.Struct):
    """What the sources take for granted in a position."""

    files: list[_Fingerprint] = []
    bookmarks: list[_SavedBookmark] = []
    kafka: dict[str, _SavedTopic] = {}


@dataclass
class Metadata:
    model: ModelOptions
    fields: FieldOptions
    schema: Schema | None = None
    """None until an event has fixed the features."""
    repairs: Repairs = field(default_factory=Repairs)
    partitions: int = 0
    """In a group, the input's partition count when the state was last used; 0 if not known."""
    discounts: dict[str, _Count] = field(default_factory=dict)
    """By key, the events that no longer count in its model's rank, since partitions were added."""
    outcomes: dict[str, int] = field(default_factory=dict)
    rejects: dict[str, int] = field(default_factory=dict)
    dead_letters_dropped: int = 0
    decoder: dict[str, str] = field(default_factory=dict)
    """What the data has settled, such as whether dates put the day first."""
    position: dict[str, Any] = field(default_factory=dict)
    output_sizes: dict[str, _Count] = field(default_factory=dict)
    """The length of each output file, by path. What lies beyond was written before a crash."""
    output_marks: dict[str, dict[str, _Count]] = field(default_factory=dict)
    """For an output file that may be rotated, what finds that place again without the length."""
    origin: dict[str, Any] | None = None
    """The position in a topic before the first event, to go back to after a false start."""
    restarts: _Count = 0
    """How many false starts there have been."""
    clock: expiry.Clock = expiry.NEW_CLOCK
    expired: dict[str, _Count] = field(default_factory=dict)
    """How many `keys` and `levels` have been dropped as idle."""
    changed_at: int = 0
    """In a group, when the state last took in events or was repaired, in ms since 1970."""
    version: int = VERSION

    def __post_init__(self) -> None:
        self.model.check_learning_rate()

    @classmethod
    def decode(cls, saved: bytes) -> Self:
        metadata = msgspec.json.decode(saved, type=cls)
        for position in metadata.position, metadata.origin or {}:
            msgspec.convert(position, _SavedPosition, str_keys=True)
        return metadata

    @property
    def setup(self) -> Setup:
        return Setup(self.model, self.fields, self.schema)

    @property
    def seeks_features(self) -> bool:
        """Whether the features are found in the events, and may be found anew."""
        return not self.fields.features and self.restarts < _MOST_RESTARTS


def is_false_start(parts: Sequence[Metadata]) -> bool:
    """Whether a few stray events, such as a smoke test, have fixed features that the rest lack."""
    used = sum(part.outcomes.get(name, 0) for part in parts for name in ("learned", "predicted"))
    lacking = sum(part.rejects.get("missing_feature", 0) for part in parts)
    return 0 < used <= FEW_EVENTS and lacking >= max(_LEAST_REJECTS, _OUTNUMBERED * used)
