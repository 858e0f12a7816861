"""The models' past, for the dashboard and the report, in a fixed amount of memory.

Now and then the history takes a frame: the θs and costs of every model. When frames outgrow
their number or their memory, it drops the one that will be missed least. So many keys mean few
frames for each, and never more memory.

A live history keeps recent frames close together and old ones far apart. A report's history
keeps them evenly spread along the events, however fast those went by.
"""

import itertools
import time
import weakref
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamfit.batches import Decoded, Reject
from streamfit.events import NO_TIME, Coded, Events, Floats, Ints
from streamfit.model.categories import MOST_COLUMNS
from streamfit.model.models import Models, Outcome
from streamfit.runtime.intake import Intake
from streamfit.state.state import State

FIGURES = (
    "events",
    "running_cost",
    "window_cost",
    "mean_baseline_cost",
    "last_label_baseline_cost",
    "gap",
)
"""The columns of `Models.overview` that are kept."""

MAX_FRAMES = 400
MAX_BYTES = 32 << 20
PAIRS = 400
"""How many of a model's latest predictions are shown beside their labels."""

_FEWEST_FRAMES = 8
_FRAME_SECONDS = 0.25
_SHARE_OF_TIME = 0.01
_RECENT_EVENTS = 200_000
_RATE_SECONDS = 5


class Sampling(NamedTuple):
    """How many events lie between two frames."""

    along_events: bool
    share: int
    per_model: int
    """A frame costs in proportion to the models, so more models wait longer for the next."""

    def interval(self, events: int, models: int) -> int:
        return max(self.per_model * models, events // self.share)


LIVE, REPORT = Sampling(False, 16, 50), Sampling(True, 200, 2)


class Past(NamedTuple):
    """One model's frames, oldest first. NaN is undefined."""

    time: Floats
    figures: Floats
    """Shape (frames, `FIGURES`)."""
    thetas: Floats
    """Shape (frames, 3, coefficients): SGD's θ, the window's θ and its standard error."""


class _Frame(NamedTuple):
    place: int
    """The frame's number in a live history, and the count of events in a report's."""
    time: float
    model_sets: dict[int, tuple[Ints, Floats, Floats]]
    """The serial numbers, figures and θs of each task's models."""
    size: int


class _Piece(NamedTuple):
    key: Coded | None
    actual: Floats
    predicted: Floats

    def size(self) -> int:
        # Every piece has an overhead, which also bounds how many there are to search.
        return 100 + len(self.actual) + (len(self.key.names) if self.key else 0)


class History:
    """The loop calls `observe`, and the web server reads. Both hold the tasks' lock."""

    def __init__(self, sampling: Sampling) -> None:
        self.sampling, self._along_events = sampling, sampling.along_events
        self._model_sets: weakref.WeakKeyDictionary[Models, int] = weakref.WeakKeyDictionary()
        self.intake = Intake()
        self._numbers = itertools.count()
        self._frames: list[_Frame] = []
        self._pieces: deque[_Piece] = deque()
        self._piece_sizes = 0
        self._seen = 0
        self._due_events = 1
        self._due_clock = 0.0
        self._time = np.nan if sampling.along_events else time.time() * 1000
        self._last_event = time.monotonic()
        self._marks = deque([(self._last_event, 0)], maxlen=20 * _RATE_SECONDS)

    def piece_size(self, state: State, events: Events, start: int) -> int:
        """How many of these events may be learned before a chart needs another point."""
        return self.sampling.interval(self._seen, len(state.models or ()))

    def note_batch(self, state: State, decoded: Decoded, rejects: Sequence[Reject]) -> None:
        """A batch has been dealt with. `rejects` has those for which there was no room too."""
        self.intake.note(decoded, rejects)

    def note_learned(self, state: State, events: Events, outcome: Outcome) -> None:
        assert state.models is not None
        self.observe(state.models, events, outcome)

    def observe(self, models: Models, events: Events, outcome: Outcome) -> None:
        """Take note of events that `models` has just learned."""
        if not len(events):
            return
        if models not in self._model_sets:
            self._model_sets[models] = next(self._numbers)
        now = self._last_event = time.monotonic()
        if now - self._marks[-1][0] >= 0.05:
            self._marks.append((now, self._seen))
        self._seen += len(events)
        if events.time is not None:
            # The median ignores one wrong clock.
            if latest := sorted(t for t in events.time[-5:].tolist() if t != NO_TIME):
                self._time = latest[len(latest) // 2]
        elif not self._along_events:
            self._time = time.time() * 1000
        self._keep_pairs(events, outcome)
        if self._seen >= self._due_events or (now >= self._due_clock and not self._along_events):
            self._take_frame()

    def rate(self) -> float:
        """Events a second, over the last few seconds."""
        now = time.monotonic()
        recent = (seen for clock, seen in self._marks if now - clock <= _RATE_SECONDS)
        return (self._seen - next(recent, self._seen)) / _RATE_SECONDS

    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_event

    def past(self, models: Models, index: int, coefficients: list[int]) -> Past:
        """A model's frames from its first event to the present, with some of its coefficients."""
        number, serial = self._model_sets.get(models, -1), models.serials[index]
        rows = []
        for frame in self._frames:
            if number in frame.model_sets:
                serials, *tables = frame.model_sets[number]
                if (at := serials.searchsorted(serial)) < len(serials) and serials[at] == serial:
                    rows.append((frame.time, *(table[at] for table in tables)))
        rows.append((self._time, *(table[0] for table in _tables(models, index, index + 1)[1:])))
        times, figures, ragged = zip(*rows, strict=True)
        thetas = np.full((len(rows), 3, max(theta.shape[1] for theta in ragged)), np.nan)
        for row, theta in zip(thetas, ragged, strict=True):
            row[:, : theta.shape[1]] = theta
        whole = Past(np.array(times, float), np.array(figures), thetas[:, :, coefficients])
        learned = np.diff(whole.figures[:, 0], prepend=0) > 0
        return Past(*(column[learned] for column in whole))

    def pairs(self, key: str | None) -> Floats:
        """A model's latest labels and the predictions made before them, as two rows."""
        found, count = [np.empty((2, 0))], 0
        for piece in reversed(self._pieces):
            own = ~np.isnan(piece.actual + piece.predicted)
            if piece.key is not None:
                if key not in piece.key.names:
                    continue
                own &= piece.key.codes == piece.key.names.index(key)
            found.append(np.array([piece.actual[own], piece.predicted[own]]))
            if (count := count + found[-1].shape[1]) >= PAIRS:
                break
        return np.hstack(found[::-1])[:, -PAIRS:]

    def _keep_pairs(self, events: Events, outcome: Outcome) -> None:
        tail = slice(-PAIRS if events.key is None else 0, None)
        key = events.key and Coded(events.key.codes.copy(), events.key.names)
        piece = _Piece(key, events.y[tail].copy(), outcome.predictions.value[tail].copy())
        self._pieces.append(piece)
        self._piece_sizes += piece.size()
        while self._piece_sizes > _RECENT_EVENTS and len(self._pieces) > 1:
            self._piece_sizes -= self._pieces.popleft().size()

    def _take_frame(self) -> None:
        started = time.thread_time()
        share = MAX_BYTES // _FEWEST_FRAMES // len(self._model_sets)
        model_sets = {number: _tables_within(of, share) for of, number in self._model_sets.items()}
        size = sum(table.nbytes for tables in model_sets.values() for table in tables)
        place = self._seen if self._along_events else next(self._numbers)
        self._frames.append(_Frame(place, self._time, model_sets, size))
        while len(self._frames) > MAX_FRAMES or sum(f.size for f in self._frames) > MAX_BYTES:
            del self._frames[self._least_missed()]

        model_count = sum(map(len, self._model_sets))
        self._due_events = self._seen + self.sampling.interval(self._seen, model_count)
        cost = time.thread_time() - started
        self._due_clock = time.monotonic() + max(_FRAME_SECONDS, cost / _SHARE_OF_TIME)

    def _least_missed(self) -> int:
        """The frame that leaves the smallest hole. In a live history an old hole counts less."""
        places = np.array([frame.place for frame in self._frames], float)
        holes = places[2:] - places[:-2]
        if not self._along_events:
            holes /= places[-1] - places[1:-1] + len(places) / 4
        return 1 + int(holes.argmin())


def _tables(models: Models, start: int, stop: int) -> tuple[Ints, Floats, Floats]:
    overview = models.overview()
    figures = np.array([getattr(overview, name)[start:stop] for name in FIGURES], float).T
    return models.serials[start:stop].copy(), figures, models.thetas(np.arange(start, stop))


def _tables_within(models: Models, size: int) -> tuple[Ints, Floats, Floats]:
    """The tables of as many of the oldest models as fit in `size` bytes."""
    count = len(models)
    if count > 1:
        widest = 1 + len(models.schema.features)
        widest += len(models.schema.categoricals) * (MOST_COLUMNS + 1)
        count = min(count, size // (8 * (1 + len(FIGURES) + 3 * widest)))
    return _tables(models, 0, count)
