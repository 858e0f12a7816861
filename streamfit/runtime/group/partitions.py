"""The partitions of a group's topics, to which more may be added at any time.

Partition p can be read once the input and its labels both have it, and the state topic has p + 1.
A group adds to its state topic by itself, and goes on with what it can read meanwhile.
"""

import contextlib
import logging
import time

from kafka import KafkaAdminClient, errors

from streamfit.config.kafka import KafkaOptions
from streamfit.decoding.plan import PARTITION
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import connect, describe
from streamfit.model.table import Key
from streamfit.runtime.split_keys import events_by_key
from streamfit.sources.kafka.source import KafkaSource
from streamfit.sources.source import Position
from streamfit.state.state import State

log = logging.getLogger(__name__)

HEAD_START = 1000
"""The most events that count in a model's rank from before partitions were added."""
_RETRY_SECONDS = 5


class Partitions:
    def __init__(
        self, kafka: KafkaOptions, source: KafkaSource, state_topic: str, group: str
    ) -> None:
        self._group, self._warned_of = group, 0
        self._kafka, self._source, self._state_topic = kafka, source, state_topic
        self.original = self.count
        """How many the input had when the group began."""
        self.with_state = 0
        """How many the state topic has room for."""
        self._refusal: str | None = None
        self._retry_due = 0.0

    @property
    def counts(self) -> dict[str, int]:
        return {name: t.partitions for name, t in self._source.monitor.snapshot.topics.items()}

    @property
    def count(self) -> int:
        return self.counts[self._source.topics[0]]

    @property
    def readable(self) -> int:
        return min(self.with_state, *self.counts.values())

    def mismatch(self) -> str | None:
        if len(set((counts := self.counts).values())) == 1:
            return None
        found = " and ".join(f"{name} has {count}" for name, count in counts.items())
        return (
            f"{found} partitions, so labels would miss their features: give both topics"
            " the same partition count and the same message keys"
        )

    def problem(self) -> str | None:
        """Why some partitions cannot be read, until somebody acts."""
        return self.mismatch() or self._refusal

    def follow(self) -> None:
        """Check the counts, and make room in the state topic for any new partitions."""
        for name, count in self.counts.items():
            if count < self.original:
                raise StreamfitError(
                    f"the partition count of {name} changed from {self.original} to {count}, so"
                    " some models have no partition: add the rest, or move the models to a new"
                    f" group with: {self._copy_command()}-{count} --skip-gaps"
                )
        if (count := self.count) > self.with_state and time.monotonic() >= self._retry_due:
            try:
                self.with_state = grow_topic(self._kafka, self._state_topic, count + 1) - 1
                self._refusal = None
            except (errors.KafkaError, StreamfitError) as error:
                self._retry_due = time.monotonic() + _RETRY_SECONDS
                self._refusal = (
                    f"{self._source.topics[0]} now has {count} partitions, but {self._state_topic}"
                    f" cannot be given {count + 1} ({error}): add them, or grant this user Alter"
                )

    def start_of(self, number: int) -> Position:
        """An added partition is read from its start, since `--from` was meant for the others."""
        if number < self.original:
            return {}
        topics = self._source.monitor.snapshot.topics.items()
        return {"kafka": {name: {"id": t.id, "offsets": {str(number): 0}} for name, t in topics}}

    def discount(self, state: State) -> None:
        """Cut the ranks of a state's models, if partitions were added since it was last used.

        Keys have then moved. Their old models would otherwise answer until the new ones had learned
        as much, which takes as long as the group has lived.
        """
        metadata, models, count = state.metadata, state.models, self.count
        before = metadata.partitions or self.original
        metadata.partitions = max(before, count)
        if count > before and models is not None:
            metadata.discounts = _discounts(events_by_key(models), metadata.discounts)
            if PARTITION not in metadata.fields.key and self._warned_of < count:
                self._warned_of = count
                log.warning(
                    "%s has gone from %d to %d partitions, so most keys start a second model. To"
                    " give each key one again, with all its events, stop the workers and run: %s",
                    *(self._source.topics[0], before, count, self._copy_command()),
                )

    def _copy_command(self) -> str:
        source = f"{self._state_topic} --brokers {self._kafka.brokers}"
        return f"streamfit state copy {source} --to-group {self._group}"


def grow_topic(kafka: KafkaOptions, name: str, needed: int) -> int:
    """Give a topic at least so many partitions, and say how many it has."""
    with connect(KafkaAdminClient, kafka) as admin:
        if (count := describe(admin, [name])[name].partitions) >= needed:
            return count
        with contextlib.suppress(errors.InvalidPartitionsError):  # Another worker was quicker.
            admin.create_partitions({name: needed})
            log.info("gave topic %s %d partitions", name, needed)
    return needed


def _discounts(events: dict[Key, int], earlier: dict[str, int]) -> dict[str, int]:
    """A model that an earlier addition left behind must not draw level with its successor."""
    discounts = {}
    for key, count in events.items():
        if (name := key or "") in earlier:
            discounts[name] = count - min(HEAD_START - 1, max(0, count - earlier[name]) // 2)
        else:  # Even 0 tells a copy that the model is from before the addition.
            discounts[name] = max(0, count - HEAD_START)
    return discounts
