"""Sinks that go to Kafka topics: predictions, scores, dead letters and models."""

from collections.abc import Sequence
from itertools import repeat

import msgspec
import numpy as np

from streamfit.batches import Reject
from streamfit.config.service import TopicOptions
from streamfit.events import Events, Predictions, Schema
from streamfit.kafka.publisher import Destination, Publisher
from streamfit.prediction_fields import known_times, row_names
from streamfit.sinks.rejects import describe
from streamfit.sinks.sink import Changes, Sink
from streamfit.state.state import Metadata

_ENCODER = msgspec.json.Encoder()
_CUT = 4096
"""The bytes that are kept of a dead letter that is too large for its topic."""


class _Prediction(msgspec.Struct, gc=False):
    """NaN is written as null."""

    id: str | None
    key: str | None
    prediction: float
    lower: float
    upper: float
    model_events: int
    time: int | None
    surprise: float
    unusual: tuple[str, ...]


class _Score(_Prediction, gc=False):
    y: float


def ensure_topics(publisher: Publisher, options: TopicOptions) -> dict[str, Destination]:
    topics = filter(None, vars(options).values())
    return {topic: publisher.ensure_topic(topic, topic == options.models_topic) for topic in topics}


class TopicSink(Sink):
    def __init__(self, publisher: Publisher, options: TopicOptions, target: str = "y") -> None:
        self._publisher, self._options, self._target = publisher, options, target

    def scored(self, schema: Schema, events: Events, predictions: Predictions) -> None:
        if topic := self._options.predictions_topic:
            # A label is scored by a prediction that went out before.
            rows = slice(None) if events.id is None else np.isnan(events.y)
            self._send_predictions(topic, schema, events[rows], predictions[rows], _Prediction)
        if topic := self._options.scores_topic:
            rows = ~np.isnan(events.y)
            labels = events.y[rows].data
            self._send_predictions(topic, schema, events[rows], predictions[rows], _Score, labels)

    def _send_predictions(
        self,
        topic: str,
        schema: Schema,
        events: Events,
        predictions: Predictions,
        record: type[_Prediction],
        *more: memoryview,
    ) -> None:
        ids = None if events.id is None else events.id.tolist()
        keys = (
            None
            if events.key is None
            else np.array(events.key.names, object)[events.key.codes].tolist()
        )
        trained = predictions.model_events > 0
        numbers = (predictions.value, predictions.lower, predictions.upper)
        # Numbers that are made one at a time, and encoded in one call, take a quarter less time.
        rows = map(
            record,
            ids or repeat(None),
            keys or repeat(None),
            *(np.where(trained, column, np.nan).data for column in numbers),
            np.maximum(predictions.model_events, 0).data,
            known_times(events),
            predictions.surprise.data,
            row_names(predictions.unusual, (self._target, *schema.features)),
            *more,
        )
        names = ids or keys
        values = _ENCODER.encode_lines(rows).split(b"\n")[:-1]
        self._publisher.send(topic, values, names and list(map(str.encode, names)))

    def rejected(self, rejects: Sequence[Reject]) -> None:
        if topic := self._options.dead_letter_topic:
            too_large = [rejects[row] for row in self._send_rejects(topic, rejects)]
            cut = [
                r._replace(value=r.value[:_CUT], key=r.key and r.key[:_CUT], headers=None)
                for r in too_large
            ]
            if cut:
                self._send_rejects(topic, cut, truncated="true")

    def _send_rejects(self, topic: str, rejects: Sequence[Reject], **more: str) -> list[int]:
        headers = [
            [(name, str(value).encode()) for name, value in (describe(reject) | more).items()]
            for reject in rejects
        ]
        return self._publisher.send(
            topic, [r.value for r in rejects], [r.key for r in rejects], headers
        )

    def flush(self, metadata: Metadata, changes: Changes) -> None:
        if topic := self._options.models_topic:
            latest = {
                (key or "").encode(): _ENCODER.encode(model) if model else None
                for key, model in changes
            }
            self._publisher.send(topic, list(latest.values()), list(latest))
        self._publisher.flush()
