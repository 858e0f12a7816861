import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.events import Events, Schema
from streamfit.state.state import Metadata, State
from streamfit.transforms.join import JoinLimits
from tests.support.models import linear, text

X, Y = linear(200)


def started(**options):
    state = State(Metadata(ModelOptions(**options), FieldOptions(target="y")))
    state.start_models(Schema(("x1", "x2", "x3")))
    return state


def learn(state, keys):
    count = len(keys)
    return state.models.learn(Events(X[:count], Y[:count], key=text(list(keys))))


def send(state, key, ids, labelled):
    """Features, or else labels, through the join."""
    count = len(ids)
    events = Events(
        X[ids],
        Y[ids] if labelled else np.full(count, np.nan),
        time=np.zeros(count, np.int64),
        key=None if key is None else text([key] * count),
        id=np.array(list(map(str, ids)), object),
        label_only=np.full(count, labelled),
    )
    joined = state.open_join().pair(events, JoinLimits(1000, 1000))
    return state.models.learn(joined.events, joined.records, joined.slots).predictions


@pytest.mark.parametrize("limit", [{"max_models": 5}, {"max_memory": 1}])
def test_deleting_makes_room_and_keeps_the_others_in_order(limit):
    state = started(**limit)
    learn(state, [f"{i:03}" for i in range(200)])
    models, keys, serials = state.models, state.models.keys(), state.models.serials
    saved, count = models.export(keys[3]), len(keys)
    state.delete_models([keys[2], "unknown", keys[0], keys[2]])
    assert models.keys() == [keys[1], *keys[3:]] and models.index(keys[3]) == 1
    learn(state, "abc")
    assert models.keys() == [keys[1], *keys[3:], "a", "b"] and models.export(keys[3]) == saved
    assert models.serials.tolist() == [1, *range(3, count + 2)]
    assert serials.tolist() == list(range(count))


def test_a_deleted_model_is_a_change_without_bytes():
    state = started()
    learn(state, "abcd")
    state.models.take_changed()
    learn(state, "ac")
    state.delete_models("ab")
    learn(state, "b")
    changed = state.models.take_changed()
    parts = dict(state.parts(changed))
    assert sorted(changed) == ["a", "b", "c"] and parts['model/"a"'] is None
    assert parts['model/"b"'] and state.models.take_changed() == []


@pytest.mark.parametrize("key", ["a", None])
def test_waiting_events_of_a_deleted_model_teach_a_new_one(key):
    state, alone, ids = started(), started(), list(range(100, 200))
    send(state, key, list(range(100)), labelled=False)
    send(state, key, list(range(100)), labelled=True)
    send(state, key, ids, labelled=False)
    state.models.take_changed()
    saved = dict(state.parts())
    state.delete_models([key])
    saved |= state.parts(state.models.take_changed())
    state = State.from_parts(part for part in saved.items() if part[1])
    assert_array_equal(send(state, key, ids, labelled=True).model_events, range(100))
    alone.models.learn(Events(X[100:], Y[100:], time=np.zeros(100, np.int64)))
    assert state.models.export(key) == alone.models.export(None)


def test_features_that_got_no_model_are_never_scored_by_another_event_s_prediction():
    state = started(max_models=1)
    learn(state, "a" * 50)
    for labelled in False, True:  # These leave their records in the slots.
        send(state, "a", list(range(50, 200)), labelled)
    records = state.join._features.columns["record"]
    assert records[0].any()
    records[:] = records[0]  # As in a join that has used all its slots.
    send(state, "b", [1, 2, 3], labelled=False)
    state.delete_models("a")
    scored = send(state, "b", [1, 2, 3], labelled=True)
    assert scored.model_events.tolist() == [0, 0, 0] and not scored.value.any()
