"""Which partition each model belongs in: the one to which the producers send its events."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from kafka import TopicPartition

from streamfit.batches import Messages
from streamfit.decoding.plan import KEY, PARTITION
from streamfit.decoding.values import printable
from streamfit.errors import StreamfitError
from streamfit.events import Ints
from streamfit.kafka.partitioners import HASHES
from streamfit.runtime.copying.inputs import Inputs, keys_in
from streamfit.sources.kafka.offsets import Offsets

log = logging.getLogger(__name__)

_MOST_STRAYS = 0.1
"""The share of a sample that a partitioner need not explain."""
_MOST_COUNTS = 3
_KEY_PART = re.compile(r"((?:[^|\\]|\\.)*)\|")


class Sample(NamedTuple):
    """Message keys, the partitions in which they were seen, and how many the topic has now."""

    keys: Sequence[bytes] = ()
    partitions: Sequence[int] = ()
    partition_count: int = 0


@dataclass(frozen=True)
class Placement:
    fields: tuple[str, ...]
    """Those of the group's `--key`."""
    count: int
    partitioner: str = "murmur2"
    has_binary_keys: bool = True
    """Whether a key such as 0x00ff stands for two bytes, and not for itself."""

    def homes(self, keys: Sequence[str]) -> Ints:
        """The partitions of some models."""
        if PARTITION in self.fields:
            return np.array([int(self._part(key, PARTITION)) % self.count for key in keys], int)
        return self.of_messages([self._message_key(self._part(key, KEY)) for key in keys])

    def of_messages(self, keys: Sequence[bytes]) -> Ints:
        return HASHES[self.partitioner](keys) % self.count

    def of_labels(self, labels: Messages) -> Ints:
        """Where the features of these labels will come, or -1 if a label has no key."""
        if PARTITION in self.fields:
            return labels.partitions % self.count
        return np.where(labels.keys[:, 1] > 0, self.of_messages(keys_in(labels)), -1)

    def after_misplaced(self, inputs: Inputs, starts: Offsets) -> Offsets:
        """For each partition, the offset after its last record that now belongs in another."""
        stops = dict(starts)
        if PARTITION in self.fields or self.count == 1:
            return stops
        for messages in inputs.read(starts, inputs.ends):
            homes = self.of_messages(keys_in(messages))
            misplaced = messages[(homes != messages.partitions) & (messages.keys[:, 1] > 0)]
            places = zip(misplaced.sources.tolist(), misplaced.partitions.tolist(), strict=True)
            for (source, number), last in dict(zip(places, misplaced.offsets, strict=True)).items():
                stops[TopicPartition(inputs.topics[source], number)] = int(last) + 1
        return stops

    def _part(self, key: str, field: str) -> str:
        if len(self.fields) == 1:
            return key
        return re.sub(r"\\(.)", r"\1", _KEY_PART.findall(key + "|")[self.fields.index(field)])

    def _message_key(self, text: str) -> bytes:
        is_hex = self.has_binary_keys and re.fullmatch(r"0x(?:[0-9a-f]{2})+", text)
        return raw if is_hex and _is_binary(raw := bytes.fromhex(text[2:])) else text.encode()


def group_key(saved: tuple[str, ...], given: tuple[str, ...]) -> tuple[str, ...]:
    """A group's key has the message key or the partition. One field of a file's may become that."""
    if not saved:
        raise StreamfitError(
            "a group keeps a model for each key, and this state has no keys: train it with --key,"
            " or go on with one process"
        )
    if {KEY, PARTITION} & set(saved):
        return saved
    if len(saved) == 1:
        return (KEY,)
    if given not in [(*saved[:i], KEY, *saved[i + 1 :]) for i in range(len(saved))]:
        example = " ".join(f"--key {name}" for name in (KEY, *saved[1:]))
        raise StreamfitError(
            f"say which of {' and '.join(saved)} is the message key, by putting {KEY} in its"
            f" place: {example}"
        )
    return given


def sample_of(inputs: Inputs) -> Sample:
    """The keys of each partition's latest records."""
    seen = {
        (key, partition)
        for messages in next(inputs.backwards(inputs.ends), [])
        for key, partition in zip(keys_in(messages), messages.partitions.tolist(), strict=True)
        if key
    }
    return Sample([key for key, _ in seen], [partition for _, partition in seen], inputs.count)


def placement_for(
    fields: tuple[str, ...],
    count: int,
    keys: Sequence[str],
    sample: Sample,
    partitioner: str | None,
) -> Placement:
    """By the partitioner that is named, or else by the one that explains the sample best."""
    if PARTITION in fields or count == 1:
        return Placement(fields, count)
    binary = not sample.keys or any(map(_is_binary, sample.keys))
    needed = {name: _counts_needed(name, sample) for name in HASHES}
    if partitioner:
        if needed[partitioner] > _MOST_COUNTS:
            log.warning("the topic's latest records were not placed by %s", partitioner)
        return Placement(fields, count, partitioner, binary)
    names = [name for name in HASHES if needed[name] == min(_MOST_COUNTS, *needed.values())]
    candidates = [Placement(fields, count, name, binary) for name in names]
    if len({candidate.homes(keys).tobytes() for candidate in candidates}) != 1:
        why = "has too few keys to show" if candidates else "has keys that do not show"
        raise StreamfitError(
            f"the topic {why} the producers' partitioner: give --partitioner murmur2 (Java,"
            " kafka-python, streamfit), crc32 (librdkafka, confluent-kafka) or fnv1a (Sarama)"
        )
    log.info("the producers' partitioner is %s", " or ".join(names))
    return candidates[0]


def _counts_needed(partitioner: str, sample: Sample) -> int:
    """How many partition counts the topic must have had, if this partitioner placed the sample."""
    hashes, partitions = HASHES[partitioner](sample.keys), np.array(sample.partitions, int)
    for needed in range(_MOST_COUNTS + 1):
        if len(hashes) <= _MOST_STRAYS * len(sample.keys):
            return needed
        misfits = (hashes % count != partitions for count in range(1, sample.partition_count + 1))
        left = min(misfits, key=np.count_nonzero)
        hashes, partitions = hashes[left], partitions[left]
    return _MOST_COUNTS + 1


def _is_binary(key: bytes) -> bool:
    return printable(text := key.decode(errors="surrogateescape")) != text
