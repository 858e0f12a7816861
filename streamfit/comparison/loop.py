"""Giving each batch to all tries at once, and counting the events that all of them scored."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import repeat

import numpy as np

from streamfit.batches import Decoded
from streamfit.comparison.matching import Matcher
from streamfit.comparison.measures import ranking_measure
from streamfit.comparison.reading import SharedInput
from streamfit.comparison.tries import Try
from streamfit.errors import StreamfitError
from streamfit.events import NO_TIME, Ints


class WarmUp:
    """How many events go unscored. For a duration, they are counted as they are read."""

    def __init__(self, events: int, milliseconds: int, has_default_label: bool) -> None:
        self.events, self._duration = events, milliseconds
        self._has_default_label = has_default_label
        self._end: int | None = None

    def observe(self, batches: Iterable[Decoded]) -> None:
        """Take one batch, as each of the decoders has read it."""
        if not self._duration:
            return
        batches = list(batches)
        rows = functools.reduce(np.intersect1d, map(self._scored_rows, batches))
        for each in batches:
            if (times := each.events.time) is not None and (times != NO_TIME).any():
                if self._end is None:
                    self._end = int(times[times != NO_TIME][0]) + self._duration
                if len(beyond := each.rows[times >= self._end]):
                    rows, self._duration = rows[rows < beyond[0]], 0
                break
        self.events += len(rows)

    def _scored_rows(self, batch: Decoded) -> Ints:
        """One for each event: that of its label or, if it needs none, that of its features."""
        if self._has_default_label and batch.events.label_only is not None:
            return batch.rows[~batch.events.label_only]
        return batch.rows[~np.isnan(batch.events.y)]


class Comparison:
    def __init__(self, tries: Sequence[Try], warm_up: WarmUp) -> None:
        self.tries, self.warm_up = tries, warm_up
        self.measure = ranking_measure({each.loss for each in tries})
        self.matched = 0
        """The events that all tries have scored, with those of the warm-up."""
        self.was_stopped = False
        self._matcher = Matcher()

    @property
    def running(self) -> list[Try]:
        return [each for each in self.tries if not each.error]

    def run(
        self, source: SharedInput, stop: threading.Event, show: Callable[[float | None, int], None]
    ) -> None:
        """The kernels release the GIL, so threads let the tries learn side by side."""
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(os.cpu_count(), "try"))
            steps = stack.enter_context(contextlib.closing(source.steps(pool, stop)))
            stack.callback(stop.set)
            first_row = 0
            for batch, decoded in steps:
                self.warm_up.observe(decoded.values())
                own = [decoded[each.decoder] for each in self.running]
                list(pool.map(Try.learn, self.running, repeat(batch), own, repeat(first_row)))
                first_row += len(own[0].split or batch.payload or ())
                self._count(pool, is_final=False)
                show(batch.progress, self.matched)
            self.was_stopped = stop.is_set()
            list(pool.map(Try.finish, self.running))
            self._count(pool, is_final=True)

    def _count(self, pool: Executor, is_final: bool) -> None:
        if not (tries := self.running):
            raise StreamfitError(f"every try failed: {self.tries[0].error}")
        if not (scores := self._matcher.take([each.waiting for each in tries], is_final)):
            return
        for each, own in zip(tries[1:], scores[1:], strict=True):
            if not np.array_equal(own.y, scores[0].y):
                raise StreamfitError(
                    f"{tries[0].name} and {each.name} give one event different labels, so their "
                    "errors cannot be compared: give both the same --derive for the target, and "
                    "the same --positive"
                )
        warm_up = max(self.warm_up.events - self.matched, 0)
        list(pool.map(Try.count, tries, scores, repeat(warm_up), repeat(self.measure)))
        self.matched += len(scores[0])
