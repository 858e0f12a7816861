"""What one key reads again after a rewind. Its stories are in test_repairs.py."""

import threading

import pytest

from streamfit.batches import Batch
from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.errors import StreamfitError
from streamfit.runtime import relearning
from streamfit.runtime.letters import Letters
from streamfit.state.repairs import Paused, Repairs
from streamfit.state.state import Metadata


def at(offset, topic="sales", id="first"):
    return {"kafka": {topic: {"id": id, "offsets": {"0": offset}}}}


def saved(position, fields=None, **more):
    return Metadata(ModelOptions(), fields or FieldOptions(), position=position, **more)


@pytest.mark.parametrize(
    ("present", "words"),
    [
        (saved(at(9), FieldOptions(id="order")), "wait for a label"),
        (saved(at(9, id="second")), "was recreated"),
        (saved({"kafka": at(5)["kafka"] | at(3, "new")["kafka"]}), "before new was read"),
        (saved({"kafka": at(9)["kafka"] | at(3, "new")["kafka"]}), "not all in one topic"),
        (saved(at(9) | {"files": [[[1, 2]]]}), "not all in one topic"),
        (saved(at(9), repairs=Repairs(paused=Paused(all=True))), "resume it first"),
    ],
)
def test_a_key_is_not_rewound_if_it_would_not_learn_all_its_events(present, words):
    with pytest.raises(StreamfitError, match=words):
        relearning.stretch_for("a", saved(at(5)), present)


def read_again(steps, topics=("sales",)):
    """What is left after each batch, from a source that gives positions with their lags."""
    present = saved(at(9))
    present.repairs.relearning["a"] = relearning.stretch_for("a", saved(at(5)), present)

    def source(positions, stop):
        assert positions == {None: at(5)}
        yield from (Batch(None, position, {("sales", 0): lag}) for position, lag in steps)
        raise AssertionError("a live topic would keep it waiting")

    found = relearning.batches(source, Letters(topics=topics), {None: present}, threading.Event())
    own = [batch for batch in found if batch.task is None]
    return [batch.rest and batch.rest.position for batch in own]


def test_reading_ends_at_the_present_offsets():
    assert read_again([(at(7), 13), (at(11), 9)]) == [at(7), at(11), None]


def test_reading_ends_if_the_topic_was_cut_short_or_recreated():
    assert read_again([(at(7), 0)]) == [at(7), None]
    assert read_again([(at(0, id="second"), 20)]) == [None]


def test_a_process_that_reads_other_input_leaves_it_for_later():
    assert read_again([], topics=("other",)) == []
