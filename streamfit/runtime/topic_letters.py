"""Reading dead letters back from their topic."""

import logging
import threading
from collections.abc import Iterator

from kafka import errors

from streamfit.batches import NULL, Messages
from streamfit.config.kafka import KafkaOptions
from streamfit.errors import LostError
from streamfit.kafka.clients import describe
from streamfit.kafka.wire.record_batch import header_fields
from streamfit.runtime.letters import Letter, letter_in
from streamfit.state.topic import StateTopic

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1


def topic_letters(kafka: KafkaOptions, name: str, stop: threading.Event) -> Iterator[Letter | None]:
    """All that have been written so far. After a failure of Kafka's, some may come again."""
    topic = StateTopic(kafka, name, stop)
    while not stop.is_set():
        try:
            with topic.connect("read_committed") as consumer:
                partitions = describe(consumer, [name])[name].partitions
            for index in range(partitions):
                with topic.reading(index) as reader:
                    # Ours may lie behind another worker's open transaction.
                    for messages in topic.until(reader, topic.end(index, past_open=True)):
                        yield from _letters(messages)
            return
        except (LostError, errors.KafkaError) as error:
            log.warning("cannot read the dead letters in %s (%s); trying again", name, error)
            yield None
            stop.wait(_RETRY_SECONDS)


def _letters(messages: Messages) -> Iterator[Letter | None]:
    spans, counts = header_fields(messages.data, messages.headers.copy())
    data = messages.data.data
    texts = (str(data[at : at + max(size, 0)], "utf-8", "replace") for at, size in spans.tolist())
    for row, count in enumerate(counts.tolist()):
        fields = {next(texts): next(texts) for _ in range(count)}
        written = int(messages.timestamps[row])
        content = {"value_base64": messages.value(row), "key_base64": messages.key(row)}
        letter = letter_in({"timestamp": written} | fields | content, None, written)
        is_whole = letter and letter.reject.partition != NULL and "truncated" not in fields
        yield letter if is_whole else None
