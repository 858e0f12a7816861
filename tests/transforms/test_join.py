from collections import Counter
from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfit.events import NO_TIME, Coded, Events, Schema
from streamfit.state.layouts import LAYOUTS, readers
from streamfit.transforms.join import Join, JoinLimits

SCHEMA = Schema(("a",), ("zone",))
READERS = readers(LAYOUTS).join
LIMITS = JoinLimits(timeout=100, waiting=1000)


def features(name, time, a=1.0):
    return name, time, a, np.nan


def label(name, time, y=5.0):
    return name, time, np.nan, y


def play(story, limits=LIMITS, cuts=(), restart=False):
    """The steps (id, a, y or None), the rows refused, and the counts."""
    join, steps, refused, counts, saved = Join(SCHEMA), [], [], Counter(), {}
    edges = sorted({0, *(cut for cut in cuts if cut < len(story)), len(story)})
    for start, end in pairwise(edges):
        names, times, a, y = map(np.array, zip(*story[start:end], strict=True))
        texts = Coded(np.arange(len(a), dtype=np.int32), [str(value) for value in a.tolist()])
        batch = Events(a[:, None], y, a, times, texts, (texts,), names.astype(object), np.isnan(a))
        joined = join.pair(batch, limits)
        out = joined.events
        for row, (name, x, y) in enumerate(zip(out.id, out.x[:, 0], out.y, strict=True)):
            assert out.weight[row] == x == float(out.key.names[out.key.codes[row]])
            assert float(out.categories[0].names[out.categories[0].codes[row]]) == x
            if np.isnan(y):
                joined.records[joined.slots[row]] = x
            assert (joined.records[joined.slots[row]] == x).all()
            steps.append((name, x, None if np.isnan(y) else y))
        refused += [start + row for row in joined.refused.tolist()]
        counts += Counter(joined.outcomes)
        if restart:
            saved |= dict(join.parts(changed_only=True))
            join = Join(SCHEMA)
            for name, data in reversed(saved.items()):
                join.restore(name, data, READERS)
            assert join.is_sound()
    return steps, refused, counts + Counter(waiting=len(join))


def test_each_pair_is_learned_once_and_the_rest_is_counted():
    story = [
        *(features("A", 0, 1), features("B", 1, 2), features("C", 2, 3)),
        *(label("B", 10, 20), label("A", 11, 10), label("A", 12, 99), label("D", 13)),
        *(features("E", 500), features("F", 501)),
    ]
    steps, _, counts = play(story)
    assert [step for step in steps if step[2]] == [("B", 2, 20), ("A", 1, 10)]
    assert counts == {"repeat": 1, "orphan": 1, "expired": 1, "waiting": 2}


def test_a_label_may_come_first_or_with_its_features():
    steps, _, _ = play([label("A", 0, 7), features("A", 1, 2), ("B", 2, 3.0, 8.0)])
    assert steps == [("A", 2, None), ("A", 2, 7), ("B", 3, None), ("B", 3, 8)]


def test_one_stray_timestamp_expires_nothing():
    story = [features("A", 0), features("B", 10**15), label("C", NO_TIME), label("A", 50)]
    steps, _, counts = play(story)
    assert steps[-1] == ("A", 1, 5) and counts == {"waiting": 2}


def test_labels_without_a_time_do_not_stop_the_clock():
    story = [step for i in range(5) for step in (features(f"f{i}", 90 * i), label("f0", NO_TIME))]
    assert play(story)[2]["expired"] == 1


def test_a_finished_id_is_remembered_for_the_timeout_and_no_longer():
    pair = [features("A", 0), label("A", 0)]
    soon, later = ([features("A", time), features("A", time)] for time in (100, 101))
    assert len(play(pair + soon)[0]) == 2
    assert len(play(pair + later)[0]) == 3


def test_waiting_and_remembered_ids_are_bounded():
    few = JoinLimits(100, waiting=3)
    _, refused, counts = play([features(str(i), i) for i in range(5)] + [label("0", 6)], few)
    assert refused == [3, 4] and counts == {"waiting": 2}
    assert play([(str(i), i, 1.0, 1.0) for i in range(50)], few)[2] == {"forgotten": 44}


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
