"""Where models go, beside where librdkafka sends their keys."""

import pytest

from streamfit.errors import StreamfitError
from streamfit.runtime.copying.placement import Placement, Sample, placement_for
from tests.support.kafka_topics import Record

TEXTS = ["a", "naïve", "7.0", "a|b", *(f"machine-{n}" for n in range(40))]
KEYS = {text.encode(): text for text in TEXTS} | {b"\x00\xff\x01": "0x00ff01"}


@pytest.mark.parametrize(
    ("theirs", "ours"), [("murmur2", "murmur2"), ("consistent", "crc32"), ("fnv1a", "fnv1a")]
)
def test_each_partitioner_is_found_and_followed(any_broker, theirs, ours):
    topic = any_broker.topic(4)
    any_broker.fill(topic, [Record(b"", key) for key in KEYS], partitioner=theirs)
    seen = {message.key(): message.partition() for message in any_broker.read(topic)}
    keys = [KEYS[key] for key in seen]
    sample = Sample([*seen], [*seen.values()], 4)
    placement = placement_for(("@key",), 4, keys, sample, None)
    assert placement.partitioner == ours and placement.homes(keys).tolist() == [*seen.values()]
    grown = sample._replace(partition_count=7)
    assert placement_for(("@key",), 7, keys, grown, None).partitioner == ours


def test_a_partitioner_that_is_not_known_is_not_guessed():
    sample = Sample([*KEYS], [number % 4 for number in range(len(KEYS))], 4)
    with pytest.raises(StreamfitError, match="give --partitioner"):
        placement_for(("@key",), 4, TEXTS, sample, None)


def test_text_that_looks_like_hex_is_text_in_a_topic_of_text():
    placement = placement_for(("@key",), 64, [], Sample([b"0x00ff"], [0], 64), "crc32")
    assert placement.homes(["0x00ff"]) == placement.of_messages([b"0x00ff"])


def test_a_composite_key_is_placed_by_its_message_key_or_its_partition():
    placement = Placement(("shop", "@key"), 64)
    assert placement.homes([r"s\\|a\|b"]) == placement.of_messages([b"a|b"])
    assert Placement(("@key", "@partition"), 4).homes(["a|3", "a|5"]).tolist() == [3, 1]
