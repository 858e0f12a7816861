import numpy as np
from numba.core.caching import NullCache

from streamfit.events import Events
from streamfit.model.categories import fill_level_ids, level_id
from streamfit.model.inputs import as_job, level_text
from streamfit.model.single import Single
from streamfit.native.jit import brief_stepped_kernel
from streamfit.texts import Texts
from tests.support.models import models_for


def test_a_million_levels_get_distinct_ids_whose_low_bits_are_even():
    texts, ids = Texts.of([f"user{n}" for n in range(10**6)]), np.empty((10**6, 1))
    fill_level_ids(texts.data, texts.spans, ids, 0)
    assert len(np.unique(ids)) == 10**6
    assert 1 <= ids.min() <= ids.max() <= 2**52
    assert np.bincount(ids[:, 0].astype(int) % 1024).max() < 1150
    assert ids[7, 0] == level_id("user7")


def test_two_categories_may_share_a_name():
    models, names = models_for(np.empty((0, 0)), ("from", "to")), Texts.of("ab")
    models.learn(Events(np.empty((2, 0)), np.ones(2), categories=(names, names[::-1])))
    assert models.coefficient_names(None)[1:] == ["from=a", "to=b", "from=b", "to=a"]


@brief_stepped_kernel
def _last_byte(address, category):
    column, start, length = level_text(as_job(address), category)
    return column.data[start + length - 1]


def test_a_kernel_reads_the_next_events_levels_in_sorted_order(monkeypatch):
    monkeypatch.setattr(_last_byte, "_cache", NullCache())  # It would miss changes to the model.
    models = models_for(np.empty((0, 0)), ("z", "a"))
    texts = Texts.of(["one", "two"]), Texts.of(["red", "pink"])
    call = models.prepare(Events(np.empty((2, 0)), np.ones(2), categories=texts))
    call.job.next = 1
    assert bytes(_last_byte(call.address, category) for category in (0, 1)) == b"ko"
    single = Single(models)
    single.aim(None, ["three", "tan"])
    assert bytes(_last_byte(single._address, category) for category in (0, 1)) == b"ne"
