"""A task's events, shown to the process's search for sentinel values."""

from dataclasses import dataclass

from streamfit.config.fields import FieldOptions
from streamfit.events import Events, Predictions, Schema
from streamfit.sentinels import Sentinels
from streamfit.sinks.sink import Sink


@dataclass
class SentinelSink(Sink):
    sentinels: Sentinels
    fields: FieldOptions

    def scored(self, schema: Schema, events: Events, predictions: Predictions) -> None:
        self.sentinels.observe(self.fields, schema, events, predictions)
