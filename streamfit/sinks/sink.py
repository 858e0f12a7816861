"""What a task tells its sinks."""

from collections.abc import Iterable, Sequence
from typing import Any

from streamfit.batches import Reject
from streamfit.events import Events, Predictions, Schema
from streamfit.state.state import Metadata

Changes = Iterable[tuple[str | None, dict[str, Any] | None]]
"""The key and the summary of each model that changed, made on demand. A deleted one has None."""


class Sink:
    """Each kind overrides what it needs."""

    def scored(self, schema: Schema, events: Events, predictions: Predictions) -> None:
        """These were predicted and, if they have a target, then learned."""

    def rejected(self, rejects: Sequence[Reject]) -> int | None:
        """No model saw these. A sink says how many dead letters it dropped, new or old."""

    def flush(self, metadata: Metadata, changes: Changes) -> None:
        """The state is about to be saved, so hand over all that came before it."""

    def cut(self, metadata: Metadata) -> None:
        """The position has gone back, and that is committed. Drop what came after its marks."""

    def sync(self) -> None:
        """Make what was flushed durable. This runs on the thread that commits."""
