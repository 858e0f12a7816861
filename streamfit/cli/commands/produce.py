"""`streamfit produce`: send files or recordings to a topic.

Messages that came from Kafka go back to the partition that they had. Others go by their key, and
without one to the first partition, since only one partition can keep a file's order.
"""

import contextlib
import logging
import threading
from collections.abc import Iterator

import numpy as np

from streamfit.batches import NULL, Messages, Table
from streamfit.cli import terminal
from streamfit.cli.outgoing import Outgoing
from streamfit.config.files import FileOptions
from streamfit.config.kafka import KafkaOptions, ProduceOptions
from streamfit.errors import StreamfitError
from streamfit.events import Ints
from streamfit.kafka.publisher import Destination, Publisher, now_ms
from streamfit.kafka.wire.records import KEY, TIMESTAMP, Records
from streamfit.sources.files.source import FileSource
from streamfit.transforms.pacing import Pacer

log = logging.getLogger(__name__)


def main(
    kafka: KafkaOptions,
    files: FileOptions,
    options: ProduceOptions,
    paths: tuple[str, ...],
    stop: threading.Event,
) -> None:
    outgoing = Outgoing(options)
    source = FileSource(paths, files, columns=lambda: outgoing.columns, remember=False)
    with (
        contextlib.closing(Publisher(kafka, stop)) as publisher,
        terminal.progress(options.topic) as show,
    ):
        sender = _Sender(publisher, options, stop)
        try:
            for batch in source.batches(stop):
                if isinstance(payload := batch.payload, Messages | Table):
                    origin = payload.partitions if isinstance(payload, Messages) else None
                    sender.send(
                        outgoing.records(payload, source.schemas), origin, source.partitions
                    )
                show(batch.progress, sender.sent)
        finally:
            publisher.flush()
            log.info("sent %s messages to %s", f"{sender.sent:,}", options.topic)
    outgoing.report()
    if sender.too_large:
        raise StreamfitError(
            f"{sender.too_large:,} messages were too large for {options.topic} and were left out:"
            " raise its max.message.bytes"
        )


class _Sender:
    def __init__(
        self, publisher: Publisher, options: ProduceOptions, stop: threading.Event
    ) -> None:
        self._publisher, self._options, self._stop = publisher, options, stop
        self._pacer = Pacer(options.speed or 1, stop)
        self._topic: Destination | None = None
        self.sent = self.too_large = 0

    def send(self, records: Records, origin: Ints | None, width: int | None) -> None:
        """`origin` has the records' own partitions, and `width` is the count for a new topic."""
        if not len(records):
            return
        times = records.table[:, TIMESTAMP]
        self._topic = self._topic or self._prepare(times, width)
        partitions = np.where(records.table[:, KEY + 1] == NULL, 0, NULL)
        if origin is not None and not self._options.key:
            partitions = np.where(origin == NULL, partitions, origin % self._topic.partitions)
        for rows in self._pieces(times):
            if self._stop.is_set():
                return
            times[rows][times[rows] < 0] = now_ms()
            piece = records[rows]
            left_out = self._publisher.send_records(self._options.topic, piece, partitions[rows])
            self.too_large += len(left_out)
            self.sent += len(piece) - len(left_out)

    def _pieces(self, times: Ints) -> Iterator[slice]:
        if rate := self._options.rate:
            turns = self.sent + self.too_large + np.arange(len(times))
            return self._pacer.pieces((turns * 1000 / rate).astype(np.int64))
        return self._pacer.pieces(times) if self._options.speed else iter([slice(None)])

    def _prepare(self, times: Ints, width: int | None) -> Destination:
        """Kafka deletes by the records' own timestamps, so old ones would be gone in minutes."""
        name, known = self._options.topic, times[times >= 0]
        if self._options.speed and (times == NULL).all():
            raise StreamfitError(
                "--speed needs each event's time: add --time NAME, or use --rate N"
            )
        settings = {"retention.ms": "-1"} if len(known) else {}
        topic = self._publisher.ensure_topic(name, partitions=width, settings=settings)
        retention = int(topic.settings.get("retention.ms", -1))
        if len(known) and retention >= 0 and known.min() < now_ms() - retention:
            log.warning(
                "these messages are older than %s keeps them, so Kafka may delete them within"
                " minutes: set its retention.ms to -1",
                name,
            )
        return topic
