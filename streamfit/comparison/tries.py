"""One of the settings that are compared: the task that `replay` would run, and its scores."""

import time
from array import array
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from streamfit.batches import Batch, Decoded
from streamfit.comparison.matching import Scores
from streamfit.comparison.measures import Totals
from streamfit.comparison.naming import on_behalf_of
from streamfit.comparison.significance import CostSeries
from streamfit.decoding.decoder import Decoder
from streamfit.errors import DivergedError
from streamfit.events import BASELINES, Events, Ints, Predictions, Schema
from streamfit.runtime.pipeline import Transforms
from streamfit.runtime.service import Service
from streamfit.sinks.sink import Sink
from streamfit.state.state import State


class Try(Sink):
    """Tries that read their events alike may have one `decoder` between them."""

    def __init__(
        self,
        name: str,
        state: State,
        transforms: Transforms,
        decoder: Decoder,
        delay: tuple[int, int],
    ) -> None:
        self.name, self.state, self.decoder = name, state, decoder
        self.transforms, self.delay = transforms, delay
        self._delayed_rows = array("q")
        """A delay numbers the events that it is given. These are their rows."""
        self.service = Service(name)
        self._task = self.service.new_task(state, None, [self], transforms)
        self.seconds = 0.0
        self.error: str | None = None
        """Why it dropped out."""
        self.waiting: list[Scores] = []
        """What it has scored, and some other try has not."""
        self.loss = state.metadata.model.loss
        self.totals, self.costs = Totals(self.loss), CostSeries()
        self.baselines = {name: Totals(self.loss) for name in BASELINES}
        self.left_out = Totals(self.loss)
        """Of the events that it scored, and that are not in `totals`."""

    def learn(self, batch: Batch, decoded: Decoded, first_row: int) -> None:
        """`first_row` is the number of rows in the input before this batch."""
        rows = first_row + decoded.rows
        if self.transforms.delay:
            self._delayed_rows.frombytes(rows.tobytes())
        elif not self.transforms.join:
            decoded = replace(decoded, events=replace(decoded.events, id=cast(Any, rows)))
        if self.state.models is None and decoded.schema:
            with on_behalf_of(self.name):
                self.state.start_models(decoded.schema).reports_baselines = True
        self._timed(self._task.process, batch, decoded)

    def finish(self) -> None:
        self._timed(self._task.pipeline.finish)
        self._timed(self._task.pipeline.conclude, False)

    def _timed(self, work: Callable[..., None], *arguments: object) -> None:
        began = time.thread_time()
        with on_behalf_of(self.name):
            try:
                work(*arguments)
            except DivergedError as error:  # The others go on: finding this out is a fair use.
                self.error = str(error)
        self.seconds += time.thread_time() - began

    def scored(self, schema: Schema, events: Events, predictions: Predictions) -> None:
        if (asked := np.isnan(events.y)).any():
            events, predictions = events[~asked], predictions[~asked]
        if not len(events):
            return
        baselines = predictions.baselines
        assert baselines is not None
        if events.last_period is not None:
            baselines = np.column_stack([baselines, events.last_period])
            # It is a bare label, whose log loss or deviance would be infinite.
            self.baselines.setdefault("last_period", Totals("squared"))
        weight = np.ones(len(events)) if events.weight is None else events.weight
        predicted = predictions.value, predictions.lower, predictions.upper
        self.waiting.append(
            Scores(self._identities(events), events.y, weight, *predicted, baselines)
        )

    def _identities(self, events: Events) -> Ints:
        """The rows of the input or, where features and labels come apart, hashes of their ids."""
        assert events.id is not None
        if self.transforms.delay:
            return np.frombuffer(self._delayed_rows, np.int64)[events.id.astype(np.int64)]
        if not self.transforms.join:
            return events.id.astype(np.int64)
        pairs = zip(events.id.tolist(), events.y.tolist(), strict=True)
        return np.fromiter(map(hash, pairs), np.int64, len(events))

    def count(self, scores: Scores, warm_up: int, measure: str) -> None:
        """Add events that all tries have scored, of which the first `warm_up` do not count."""
        self.left_out.add_scores(scores[:warm_up])
        if len(scores := scores[warm_up:]):
            self.costs.add(self.totals.add_scores(scores)[measure], scores.weight)
            for totals, column in zip(self.baselines.values(), scores.baselines.T, strict=True):
                totals.add(scores.y, scores.weight, column)

    @property
    def megabytes(self) -> float:
        """The size of its state."""
        return sum(len(data) for _, data in self.state.parts()) / 1e6
