"""The merge and the join together, with skewed, wild and stalled times."""

import random
from collections import Counter

import numpy as np
import pytest

from streamfit.config.fields import FieldOptions
from streamfit.decoding.decoder import Decoder
from streamfit.kafka.wire.record_batch_writing import records_in
from streamfit.sources.kafka.merge import RecordQueue, merge
from streamfit.sources.order import LOOKAHEAD, JoinOrder
from streamfit.state.layouts import LAYOUTS, readers
from streamfit.transforms.join import Join, JoinLimits
from tests.support.late_labels import (
    DAY,
    MINUTE,
    SECOND,
    Inputs,
    as_messages,
    bulk_loaded,
    pairs,
    shifted,
)

COUNT, TIMEOUT = 3000, 10 * MINUTE


class Run:
    """Partitions whose records are fetched in pieces, merged, decoded and joined."""

    def __init__(self, inputs, partitions, room, time="at"):
        fields = FieldOptions(features=("a",), id="id", time=time)
        self.decoder = Decoder(fields, labels_topic="labels")
        self.order = JoinOrder(TIMEOUT, self.decoder.read_times if time else None)
        self.limits, self.join = JoinLimits(TIMEOUT, room), Join(self.decoder.schema)
        self.logs = {
            (side, p): records_in(as_messages([r for r in records if r.partition == p])).packed()
            for side, records in enumerate(inputs)
            for p in range(partitions)
        }
        self.offsets = dict.fromkeys(self.logs, 0)
        self.steps, self.outcomes, self.most_waiting = [], Counter(), 0

    def read(self, rng, written=None, restarts=False):
        """Read up to the ends of the logs, or as far as they have been `written`."""
        ends = {name: len(log) for name, log in self.logs.items()} | (written or {})
        while any(self.offsets[name] < end for name, end in ends.items()):
            queues = {name: RecordQueue(*name, at, True) for name, at in self.offsets.items()}
            fetched = self.offsets.copy()
            while any(queue or queue.more for queue in queues.values()):
                for name, queue in queues.items():
                    end = min(fetched[name] + rng.choice([0, 1, 30, 700]), ends[name])
                    queue.add(self.logs[name][fetched[name] : end])
                    fetched[name], queue.more = end, end < ends[name]
                for messages, _ in merge(list(queues.values()), ("features", "labels"), self.order):
                    self._join(messages)
                self.offsets = {name: queue.offset for name, queue in queues.items()}
                if restarts and rng.random() < 0.1:
                    self._restore()
                    break
        return self

    def _join(self, messages):
        decoded = self.decoder.decode(messages)
        partitions = messages.partitions[decoded.rows]
        joined = self.join.pair(decoded.events, self.limits, partitions, messages.partition_counts)
        steps = joined.events
        self.steps += zip(steps.id, steps.x[:, 0], np.nan_to_num(steps.y, nan=-99), strict=True)
        self.outcomes += Counter(joined.outcomes, refused=len(joined.refused))
        self.most_waiting = max(self.most_waiting, len(self.join))

    def _restore(self):
        parts, self.join = list(self.join.parts(changed_only=False)), Join(self.decoder.schema)
        for name, data in parts:
            self.join.restore(name, data, readers(LAYOUTS).join)
        assert self.join.is_sound()

    @property
    def learned(self):
        return [step for step in self.steps if step[2] != -99]


def troubled(rng, partitions):
    """Pairs with skewed clocks and a few wild times, perhaps loaded in bulk."""
    sides = []
    for records in pairs(COUNT, partitions, seed=rng.randrange(100)):
        for p in range(partitions):
            records = shifted(records, rng.randint(-90, 90) * SECOND, range(p, COUNT, partitions))
        for _ in range(rng.randrange(3)):
            start, by = rng.randrange(COUNT - 400), rng.choice([50 * MINUTE, 3 * DAY, -3 * DAY])
            records = shifted(records, by, range(start, start + rng.choice([1, 1, 2, 3])))
        sides.append(records)
    if rng.random() < 0.5:
        return Inputs(*sides)
    loaded, cut = bulk_loaded(sides), rng.choice([COUNT, COUNT - 100])
    return Inputs(
        *(old[:cut] + shifted(new[cut:], 31 * DAY) for old, new in zip(loaded, sides, strict=True))
    )


def assert_nearly_all_learned(run, inputs):
    true = {(f.value["id"], f.value["a"], y.value["y"]) for f, y in zip(*inputs, strict=True)}
    assert len(set(run.learned)) == len(run.learned) >= 0.995 * COUNT
    assert true.issuperset(run.learned) and run.most_waiting <= run.limits.waiting
    unpaired = sum(run.outcomes[name] for name in ("expired", "orphan", "refused", "repeat"))
    assert 2 * len(run.learned) + unpaired + len(run.join) == 2 * COUNT


@pytest.mark.parametrize("seed", range(20))
def test_a_backlog_larger_than_the_join_is_learned_alike_through_fetches_and_restarts(seed):
    rng = random.Random(seed)
    inputs = troubled(rng, partitions := rng.choice([1, 2, 5]))
    straight = Run(inputs, partitions, room=500).read(rng)
    assert_nearly_all_learned(straight, inputs)
    again = Run(inputs, partitions, room=500).read(rng, restarts=True)
    assert (again.steps, again.outcomes) == (straight.steps, straight.outcomes)


@pytest.mark.parametrize("seed", range(20))
def test_live_partitions_may_stall_and_catch_up(seed):
    rng = random.Random(seed)
    inputs = troubled(rng, partitions := rng.choice([1, 2, 5]))
    run = Run(inputs, partitions, room=2 * COUNT)
    stalls = {name: sorted(rng.choices(range(-5, 25), k=2)) for name in run.logs}
    for moment in range(21):
        written = {
            name: len(run.logs[name]) * max(0, start if start <= moment < end else moment) // 20
            for name, (start, end) in stalls.items()
        }
        run.read(rng, written, restarts=True)
    assert_nearly_all_learned(run.read(rng), inputs)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("burst", [1, LOOKAHEAD])
def test_wild_timestamps_hold_up_no_partition(side, burst):
    inputs = list(pairs(COUNT))
    inputs[side] = shifted(inputs[side], 3 * DAY, range(500, 500 + burst))
    run = Run(inputs, 1, room=200, time=None).read(random.Random(0))
    assert len(run.learned) == COUNT


def test_labels_without_a_time_are_merged_by_their_timestamps():
    features, labels = pairs(COUNT)
    features = [r._replace(value=r.value | {"at": r.value["at"] - 30 * DAY}) for r in features]
    labels = [r._replace(value={"id": r.value["id"], "y": r.value["y"]}) for r in labels]
    assert len(Run((features, labels), 1, room=200).read(random.Random(0)).learned) == COUNT


def test_timestamps_keep_the_order_where_they_agree_with_the_times():
    """A label that repeats its features' time must not be learned sooner than it came."""
    features, labels = pairs(200)
    copied = [
        y._replace(value=y.value | {"at": f.timestamp})
        for f, y in zip(features, labels, strict=True)
    ]
    runs = [Run((features, each), 1, room=200).read(random.Random(0)) for each in (labels, copied)]
    assert runs[0].steps == runs[1].steps
