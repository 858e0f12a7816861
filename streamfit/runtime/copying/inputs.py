"""Reading stretches of a state's topics, outside any loop."""

from collections.abc import Iterator, Mapping

from kafka import OffsetSpec, TopicPartition

from streamfit.batches import Messages
from streamfit.config.kafka import KafkaOptions, ReadOptions
from streamfit.kafka.clients import ELECTION_MS, connect
from streamfit.kafka.internals import BatchConsumer
from streamfit.kafka.leaders import log_offsets
from streamfit.sources.kafka.monitor import take_snapshot
from streamfit.sources.kafka.offsets import Offsets, offsets_to_read
from streamfit.sources.kafka.reader import MergedReader
from streamfit.sources.order import JoinOrder
from streamfit.sources.source import Position

_FIRST_STRETCH = 256


class Inputs:
    """A topic of events and maybe one of labels, as they were when this was made."""

    def __init__(self, kafka: KafkaOptions, topics: tuple[str, ...]) -> None:
        self.topics = topics
        self._consumer = connect(BatchConsumer, kafka, group_id=None)
        try:
            self._snapshot = take_snapshot(self._consumer, topics, ELECTION_MS)
            self.ends = self._snapshot.ends
            firsts = log_offsets(self._consumer, self.ends, OffsetSpec.EARLIEST, ELECTION_MS)
        except BaseException:
            self.close()
            raise
        self.firsts = {partition: first.offset for partition, first in firsts.items()}
        self.counts = {name: topic.partitions for name, topic in self._snapshot.topics.items()}
        self.count = self.counts[topics[0]]

    def close(self) -> None:
        self._consumer.close(timeout_ms=0)

    def is_source_of(self, position: Position) -> bool:
        """Whether its offsets are in these topics, and not in deleted ones of the same names."""
        saved, topics = position.get("kafka", {}), self._snapshot.topics.items()
        return all(name in saved and saved[name]["id"] in (None, t.id) for name, t in topics)

    def resumed(self, position: Position, read: ReadOptions) -> Offsets:
        """Where a run with these options would go on."""
        return offsets_to_read(self._consumer, read, {None: position}, self._snapshot)[None]

    def position(self, offsets: Offsets) -> Position:
        """It has today's leader epochs, so `offsets` must be of the logs as they are now."""
        topics: Position = {
            name: {"id": topic.id, "offsets": {}, "epochs": {}}
            for name, topic in self._snapshot.topics.items()
        }
        for partition, offset in offsets.items():
            entry, name = topics[partition.topic], str(partition.partition)
            entry["offsets"][name] = offset
            if (epoch := self._snapshot.epochs[partition]) >= 0:
                entry["epochs"][name] = epoch
        return {"kafka": topics}

    def read(
        self, starts: Offsets, stops: Mapping[TopicPartition, int], order: JoinOrder | None = None
    ) -> Iterator[Messages]:
        """The partitions of `stops`, merged as for one process. What has expired is left out."""
        spans = {
            p: (max(starts.get(p, 0), self.firsts[p]), min(stop, self.ends[p]))
            for p, stop in stops.items()
            if p in self.ends
        }
        if not (spans := {p: (start, stop) for p, (start, stop) in spans.items() if start < stop}):
            return
        self._consumer.assign(list(spans))
        reader = MergedReader(self._consumer, self.topics, order=order)
        for partition, (start, stop) in spans.items():
            reader.start(partition, start, stop, stop)
        yield from reader.rest()

    def backwards(self, stops: Offsets) -> Iterator[list[Messages]]:
        """Ever longer stretches of all these partitions, each from before the last."""
        length = _FIRST_STRETCH
        while any(stop > self.firsts.get(p, stop) for p, stop in stops.items()):
            starts = {partition: stop - length for partition, stop in stops.items()}
            yield list(self.read(starts, stops))
            stops, length = starts, min(4 * length, max(length, 1_000_000 // len(stops)))


def keys_in(messages: Messages) -> list[bytes]:
    """Empty for a message that has none."""
    data = messages.data.tobytes()
    return [data[start : start + max(length, 0)] for start, length in messages.keys.tolist()]
