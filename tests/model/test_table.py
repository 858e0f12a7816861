"""How models are kept, saved and counted towards the limit on memory."""

import tracemalloc

import numpy as np

from streamfit.events import NO_MODEL, Events
from streamfit.model import table
from streamfit.model.shapes import YOUTH
from streamfit.native.structs import aligned_copy
from streamfit.state import layouts
from tests.support.models import levels_of, linear, models_for, text, trained

READERS = layouts.readers(layouts.LAYOUTS).models


def test_terms_count_towards_the_limit_until_their_model_goes():
    models, _ = trained(*linear(300), max_memory=1)
    assert models.may_grow(500_000)
    models.set_terms(None, aligned_copy(np.arange(80_000.0)))
    assert not models.may_grow(500_000)
    models.delete([None])
    assert models.may_grow(1_000_000)


def passing(keys, each=3, width=10):
    x, y = linear(keys * each, width)
    return Events(x, y, key=text([f"{i // each:06}" for i in range(keys * each)]))


def test_a_model_of_three_events_is_small_when_saved_and_in_memory():
    events = passing(650)
    models = models_for(events.x, max_memory=25)
    tracemalloc.start()
    models.learn(events)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(models) == 650 and 25e6 / models._full_bytes(0) < 350
    assert max(len(models.export(key)) for key in models.keys()) < 5500  # noqa: SIM118
    assert peak < 26e6


def test_compression_changes_nothing_that_can_be_seen(monkeypatch):
    x, y = linear(3000)
    rng = np.random.default_rng(1)
    keys, zones = text(rng.zipf(1.3, 3000) % 200), levels_of(rng.integers(3, size=3000))
    y[::7] = np.nan
    events = Events(x, y, key=keys, categories=(zones,))

    def shown(allowance):
        monkeypatch.setattr(table, "_UNCOMPRESSED_BYTES", allowance)
        monkeypatch.setattr(table, "_PATIENCE", 0)
        models = models_for(x, ("zone",))
        learned, asked = models.learn(events).predictions, models.predict(events)
        numbers = learned.value, asked.value, models.overview(), models.thetas(range(len(models)))
        own = [(models.export(key), models.summary(key)) for key in models.keys()]  # noqa: SIM118
        return np.count_nonzero(models._addresses), [a.tobytes() for a in numbers], own

    (held, *plain), (fewer, *compressed) = shown(10**9), shown(0)
    assert plain == compressed and fewer < held - 20


def test_young_models_grow_up_only_within_the_limit_however_the_stream_is_cut():
    x, y = linear(6000)
    events = Events(x, y, key=text([f"{i % 100:03}" for i in range(6000)]))
    whole, cut = models_for(x, max_memory=1), models_for(x, max_memory=1)
    ages = whole.learn(events).predictions.model_events
    for start in range(0, 6000, 700):
        cut.learn(events[start : start + 700])
        saved, cut = {key: cut.export(key) for key in cut.keys()}, models_for(x, max_memory=1)  # noqa: SIM118
        for key, data in saved.items():
            cut.restore(key, data, READERS)
    assert saved == {key: whole.export(key) for key in whole.keys()}  # noqa: SIM118
    learned = whole.overview().events
    assert set(learned) == {YOUTH, 60} and learned.sum() == np.count_nonzero(ages != NO_MODEL)
    assert 750_000 < np.count_nonzero(learned == 60) * whole._full_bytes(0) < 1_000_000
