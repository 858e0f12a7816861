"""Whether a topic can be read again from an earlier position."""

from kafka import OffsetSpec, errors

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import connect, describe
from streamfit.kafka.internals import BatchConsumer
from streamfit.kafka.leaders import log_offsets
from streamfit.sources.kafka.offsets import ANSWER_MS, offsets_in
from streamfit.sources.source import Position

_CURE = "go back less far, or without rewinding"


def check_retained(kafka: KafkaOptions, position: Position) -> None:
    if not (offsets := offsets_in(position)):
        raise StreamfitError(f"that snapshot is from before the topic was read: {_CURE}")
    try:
        with connect(BatchConsumer, kafka, group_id=None) as consumer:
            for name, topic in describe(consumer, list(position["kafka"])).items():
                if topic.id != (position["kafka"][name]["id"] or topic.id):
                    raise StreamfitError(f"topic {name} was recreated since that snapshot: {_CURE}")
            firsts = log_offsets(consumer, list(offsets), OffsetSpec.EARLIEST, ANSWER_MS)
    except errors.KafkaError as error:
        raise StreamfitError(f"Kafka does not give its offsets ({error}): try again") from None
    for place, offset in offsets.items():
        if offset < firsts[place].offset:
            raise StreamfitError(
                f"partition {place.partition} of {place.topic} no longer has offsets {offset} to"
                f" {firsts[place].offset - 1}, so they cannot be learned again: {_CURE}"
            )
