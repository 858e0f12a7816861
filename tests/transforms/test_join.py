import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfit.events import NO_TIME, Coded, Events, Schema
from streamfit.state.layouts import LAYOUTS, readers
from streamfit.texts import Texts
from streamfit.transforms.join import Join, JoinLimits

SCHEMA = Schema(("a",), ("zone",))
READERS = readers(LAYOUTS).join
LIMITS = JoinLimits(timeout=100, waiting=1000)


FUTURE = 10**12


def features(name, time, a=1.0, partition=0):
    return str(name), time, a, np.nan, partition


def label(name, time, y=5.0, partition=0):
    return str(name), time, np.nan, y, partition


def whole(name, time, a=1.0, y=5.0):
    return str(name), time, a, y, 0


def pairs(times):
    """Features that get their label at once, and so move both inputs on."""
    return [message for t in times for message in (features(f"p{t}", t), label(f"p{t}", t))]


def learned(steps):
    return [name for name, _, y in steps if y is not None]


def restored(parts):
    join = Join(SCHEMA)
    for name, data in reversed(parts.items()):
        join.restore(name, data, READERS)
    assert join.is_sound()
    return join


def play(story, limits=LIMITS, cuts=(), restart=False, join=None, partition_counts=(1, 1)):
    """The steps (id, a, y or None), the rows refused, and the counts."""
    join = Join(SCHEMA) if join is None else join
    steps, refused, counts, saved = [], [], Counter(), {}
    edges = sorted({0, *(cut for cut in cuts if cut < len(story)), len(story)})
    for start, end in pairwise(edges):
        names, times, a, y, partitions = map(np.array, zip(*story[start:end], strict=True))
        texts = Coded(np.arange(len(a), dtype=np.int32), [str(value) for value in a.tolist()])
        levels = (Texts.of(texts.names),)
        batch = Events(a[:, None], y, a, times, texts, levels, names.astype(object), np.isnan(a))
        joined = join.pair(batch, limits, partitions, partition_counts)
        out = joined.events
        for row, (name, x, y) in enumerate(zip(out.id, out.x[:, 0], out.y, strict=True)):
            assert out.weight[row] == x == float(out.key.names[out.key.codes[row]])
            assert float(out.categories[0].text(row)) == x
            if np.isnan(y):
                joined.records[joined.slots[row]] = x
            assert (joined.records[joined.slots[row]] == x).all()
            steps.append((name, x, None if np.isnan(y) else y))
        refused += [start + row for row in joined.refused.tolist()]
        counts += Counter(joined.outcomes)
        if restart:
            saved |= dict(join.parts(changed_only=True))
            join = restored(saved)
    return steps, refused, counts + Counter(waiting=len(join))


def test_each_pair_is_learned_once_and_the_rest_is_counted():
    story = [
        *(features("A", 0, 1), features("B", 1, 2), features("C", 2, 3)),
        *(label("B", 10, 20), label("A", 11, 10), label("A", 12, 99), label("D", 13)),
        *(*pairs(range(500, 600)), features("E", 600), features("F", 601)),
    ]
    steps, _, counts = play(story)
    assert [step for step in steps if step[2]][:2] == [("B", 2, 20), ("A", 1, 10)]
    assert counts == {"repeat": 1, "orphan": 1, "expired": 1, "waiting": 2}


def test_events_that_one_input_has_left_behind_are_overdue_but_can_still_be_paired():
    join = Join(SCHEMA)
    play([features("C", 2), label("D", 13), features("E", 500)], join=join)
    assert join.overdue() == {}
    assert play([features("F", 501)], join=join)[2] == {"waiting": 4}
    assert join.overdue() == {"expired": 1, "orphan": 1}
    assert learned(play([label("C", 20)], join=join)[0]) == ["C"]
    assert join.overdue() == {"orphan": 1}


@pytest.mark.parametrize("gap", [10, 30, 1000])
def test_a_slow_stream_expires_within_a_few_messages(gap):
    story = [features("lost", 0), label("stray", 0), *pairs(range(0, 100 + 13 * gap, gap))]
    assert play(story)[2] == {"expired": 1, "orphan": 1}


@pytest.mark.parametrize(("burst", "step"), [(4, 1000), (20, 0)])
def test_a_few_wild_times_in_both_inputs_of_a_slow_stream_expire_nothing(burst, step):
    for end in range(1000, 1400, 50):
        story = [*pairs(range(0, end, 50)), features("kept", end)]
        story += [*pairs(FUTURE + i * step + i for i in range(burst - 1)), label("kept", end)]
        assert "kept" in learned(play(story)[0])


def test_a_label_may_come_first_or_with_its_features():
    steps, _, _ = play([label("A", 0, 7), features("A", 1, 2), whole("B", 2, 3.0, 8.0)])
    assert steps == [("A", 2, None), ("A", 2, 7), ("B", 3, None), ("B", 3, 8)]


def test_one_stray_timestamp_expires_nothing():
    story = [features("A", 0), features("B", 10**15), label("C", NO_TIME), label("A", 50)]
    steps, _, counts = play(story)
    assert steps[-1] == ("A", 1, 5) and counts == {"waiting": 2}


@pytest.mark.parametrize("wild", [FUTURE, 2**63 - 1, 0])
@pytest.mark.parametrize("side", [features, label])
@pytest.mark.parametrize("burst", [1, 2, 200])
def test_wild_times_expire_no_other_event_and_freeze_nothing(wild, side, burst):
    story = [*pairs(range(1000, 1100)), features("kept", 1100), features("lost", 1100)]
    story += [side(f"wild{i}", wild) for i in range(burst)]
    story += [label("kept", 1110), *pairs(range(1110, 1500)), label("lost", 1500)]
    assert {"kept", "lost"} & set(learned(play(story)[0])) == {"kept"}


def test_a_wild_time_does_not_part_its_own_pair():
    story = [*pairs(range(100)), *(features(i, 100) for i in range(50))]
    story += [label(i, FUTURE) for i in range(50)]
    story += [message for i in range(50, 99) for message in (features(i, FUTURE), label(i, 110))]
    assert len(learned(play(story)[0])) == 199


def test_a_label_that_is_later_than_the_timeout_is_not_learned():
    story = [features("A", 0), features("B", 0), *pairs([99, 100]), label("A", 100)]
    steps, _, counts = play([*story, *pairs([101, 102]), label("B", 102)])
    assert {"A", "B"} & set(learned(steps)) == {"A"} and counts == {"expired": 1, "waiting": 1}


@pytest.mark.parametrize("first", [features, label])
@pytest.mark.parametrize("timed", [True, False])
def test_an_input_that_stalls_loses_nothing(first, timed):
    late = [label(i, 10 * i + 30 if timed else NO_TIME) for i in range(900)]
    early = [features(i, 10 * i) for i in range(900)]
    story = pairs(range(-100, 0)) + (early + late if first is features else late + early)
    steps, _, counts = play(story)
    assert len(learned(steps)) == 1000 and not counts


def test_labels_without_a_time_let_features_expire():
    story = [message for i in range(200) for message in (features(i, 10 * i), label(i, NO_TIME))]
    assert play([features("lost", 0), *story])[2] == {"expired": 1}


@pytest.mark.parametrize("has_spoken", [True, False])
def test_a_partition_that_lags_holds_the_others_back(has_spoken):
    story = [features(i, 10 * i) for i in range(900)]
    story += [label("other", 0, partition=2)] * has_spoken
    story += [label(i, 10 * i, partition=p) for p in range(3) for i in range(p, 900, 3)]
    assert len(learned(play(story, partition_counts=(1, 3))[0])) == 900


def test_a_partition_that_is_empty_in_both_topics_holds_nothing_back():
    story = [features("lost", 0), *pairs(range(300))]
    assert play(story, partition_counts=(4, 4))[2] == {"expired": 1}


def test_an_idle_partition_stops_holding_the_others_back(monkeypatch):
    monkeypatch.setattr("streamfit.transforms.join._LEAST_SILENCE", 0)
    story = [features("lost", 0), label("last words", 0, partition=1)]
    assert play(story + pairs(range(900)))[2] == {"waiting": 2}
    assert play(story + pairs(range(1100)))[2] == {"expired": 1, "orphan": 1}


def test_a_full_join_makes_room_from_the_oldest_overdue_events():
    story = [features(i, i) for i in range(5000)] + [label(i, i) for i in range(4100, 5000)]
    steps, refused, counts = play(story)
    assert not refused and len(learned(steps)) == 900
    assert counts["expired"] + counts["waiting"] == 4100 and counts["waiting"] <= 100


def test_events_from_the_future_cannot_fill_the_join_for_good():
    story = [features(f"wild{i}", FUTURE + i) for i in range(1000)] + pairs(range(1000))
    steps, refused, _ = play(story)
    assert len(refused) <= 200 and learned(steps)[-900:] == [f"p{t}" for t in range(100, 1000)]


@pytest.mark.parametrize("stuck", [20, 1000])
def test_a_clock_that_an_earlier_release_froze_recovers(stuck):
    join = Join(SCHEMA)
    play([features(i, FUTURE) for i in range(stuck)], join=join)
    clock = json.dumps([FUTURE, 5, FUTURE, stuck, 0, 0]).encode()
    join = restored(dict(join.parts(changed_only=False)) | {"clock/0": clock})
    steps, refused, counts = play([label(7, 6), *pairs(range(6, 500))], join=join)
    assert not refused and len(learned(steps)) == 495 and counts == {"expired": stuck - 1}


def test_a_finished_id_is_remembered_for_the_timeout_and_no_longer():
    pair = [features("A", 0), label("A", 0)]
    soon, later = ([features("A", time), features("A", time)] for time in (100, 101))
    assert len(play(pair + soon)[0]) == 2
    assert len(play(pair + later)[0]) == 3


def test_a_lagging_label_is_never_paired_with_a_later_use_of_its_id():
    story = [features("A", 0, 1), features("A", 1000, 2), label("A", 10, 11)]
    assert not learned(play(story)[0])


def test_ids_of_whole_events_are_dropped_without_any_label():
    join = Join(SCHEMA)
    assert not play([whole(i, i) for i in range(5000)], join=join)[2]
    assert json.loads(dict(join.parts(changed_only=False))["clock/0"])["counts"][2] < 300


def test_waiting_and_remembered_ids_are_bounded():
    few = JoinLimits(100, waiting=3)
    _, refused, counts = play([features(i, i) for i in range(5)] + [label("0", 6)], few)
    assert refused == [3, 4] and counts == {"waiting": 2}
    assert play([whole(i, i) for i in range(50)], few)[2] == {"forgotten": 44}


def test_many_pages_survive_a_restart():
    story = [features(str(i), 0, i) for i in range(5000)] + [
        label(str(i), 0, i + 1) for i in range(5000)
    ]
    steps, _, _ = play(story, JoinLimits(100, 10_000), range(0, 10_000, 700), restart=True)
    assert steps[5000:] == [(str(i), i, i + 1) for i in range(5000)]


arrivals = st.tuples(
    st.sampled_from([features, label]), st.sampled_from("ABCDEFGH"), st.integers(-20, 60)
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(arrivals, min_size=1, max_size=60), st.sets(st.integers(0, 60)), st.integers(1, 6))
def test_batches_and_restarts_change_nothing(parts, cuts, room):
    times = np.cumsum([step for _, _, step in parts]).tolist()
    story = [(kind(name, times[i], i + 1.0)) for i, (kind, name, _) in enumerate(parts)]
    limits = JoinLimits(200, room)
    assert play(story, limits, cuts, restart=True) == play(story, limits)


@pytest.mark.parametrize("seed", range(12))
def test_batches_and_restarts_change_no_expiry_or_eviction(seed):
    random, story = np.random.default_rng(seed), []
    for i in range(3000):
        kind, time = (features, label)[random.random() < 0.5 * (i % 1000 < 700)], i
        time = random.choice([time, 0, FUTURE], p=[0.994, 0.003, 0.003])
        time = NO_TIME if kind is label and random.random() < 0.1 else time
        story.append(kind((i + random.integers(40)) % 1500, time, i + 1.0, random.integers(3)))
    limits, cuts = JoinLimits(100, [30, 200, 5000][seed % 3]), random.integers(3000, size=40)
    straight = play(story, limits, partition_counts=(3, 3))
    assert straight[2]["expired"] and straight[2]["orphan"]
    assert play(story, limits, cuts, restart=True, partition_counts=(3, 3)) == straight
