import gc
import json
import weakref
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamfit.config.model import ModelOptions
from streamfit.events import Events, Schema
from streamfit.model.models import Models
from streamfit.model.state import RECORD_SIZE
from streamfit.state.layouts import LAYOUTS, readers
from tests.support.models import levels_of, linear, text

COUNT = 3000
READERS = readers(LAYOUTS).models
OPTIONS = [
    {"auto_terms": True, "holidays": "DE", "timezone": "Europe/Berlin"},
    {"curve": ("x1",), "cross": ("x2:user", "kind:user", "season(day):kind"), "season": ("day",)},
    {"auto_terms": True, "loss": "poisson", "max_levels": 150},
    {"curve": ("x2",), "optimizer": "plain", "learning_rate": 1e-3, "intercept": False},
]


def eventful():
    """Two keys, a category that outgrows its columns, holes, a moving range and a change."""
    rng = np.random.default_rng(0)
    x, y = linear(COUNT)
    x[:, 0] += np.arange(COUNT) / 300
    y = np.round(np.abs(y + x[:, 1] ** 2 * (np.arange(COUNT) > 2000)))
    x[rng.random(x.shape) < 0.01] = np.nan
    return Events(
        x,
        y,
        weight=rng.integers(0, 5, COUNT) / 2,
        time=np.cumsum(rng.integers(-500_000, 3_000_000, COUNT)),
        key=text(rng.integers(2, size=COUNT)),
        categories=(levels_of(rng.zipf(1.3, COUNT)), levels_of(rng.integers(2, size=COUNT))),
    )


def fresh(options, features=("x1", "x2", "x3")):
    return Models(
        ModelOptions(fill="mean", **options), Schema(features, ("user", "kind")), "y", True
    )


def exported(models):
    return {key: models.export(key) for key in sorted(models.keys())}


@pytest.mark.parametrize("delay", [0, 40])
@pytest.mark.parametrize("options", OPTIONS)
def test_batches_restarts_and_reading_change_no_bit(options, delay):
    events, slots = eventful(), np.full(COUNT, -1)
    if delay:
        order = np.argsort(np.r_[np.arange(COUNT), np.arange(COUNT) + delay], kind="stable")
        slots, events = order % COUNT, events[order % COUNT]
        events.y[order < COUNT] = np.nan
    whole, models, records = fresh(options), fresh(options), np.zeros((COUNT, RECORD_SIZE))
    expected, start = whole.learn(events, records.copy(), slots).predictions, 0
    for end in 1, 47, 48, 700, 701, 1900, len(events):
        predictions = models.learn(events[start:end], records, slots[start:end]).predictions
        assert_array_equal(predictions.value, expected.value[start:end])
        assert_array_equal(predictions.upper, expected.upper[start:end])
        models.explain(events[:50])
        start, saved, models = end, exported(models), fresh(options)
        for key in reversed(saved):
            models.restore(key, saved[key], READERS)
            json.dumps(models.summary(key), allow_nan=False)
    assert exported(models) == exported(whole)


@pytest.mark.parametrize("options", OPTIONS)
def test_a_key_is_a_run_on_its_own_and_a_prediction_is_what_learning_will_say(options):
    events, together, alone = eventful()[:900], fresh(options), fresh(options)
    own = events.key.codes == 1
    expected, events = together.learn(events).predictions.value[own], events[own]
    alone.learn(events[:1])
    for i in range(1, len(events)):
        assert alone.predict(events[i : i + 1]).value == expected[i]
        alone.learn(events[i : i + 1])
    assert alone.export("1") == together.export("1")


@pytest.mark.parametrize("options", OPTIONS)
def test_contributions_add_up_to_the_prediction(options):
    events, models = eventful(), fresh(options)
    models.learn(events)
    found = models.explain(replace(events[-60:], key=text(["0", "1", "stranger"] * 20)))
    assert {*found.contributions[2::3]} == {None}
    for row in (i for i in range(60) if i % 3 < 2):
        parts, value = found.contributions[row], found.value[row]
        expected = np.log(value) if options.get("loss") else value
        assert_allclose(sum(parts.values()), expected)
        names = {term["name"] for term in models.terms(str(row % 3))}
        assert parts.keys() == names | {"(average)", "(level)"}


def test_old_terms_are_freed_without_the_garbage_collector():
    events, models = eventful(), fresh(OPTIONS[0])
    models.learn(events[:30])
    old = weakref.ref(models.entry("0").terms.base)
    gc.disable()
    try:
        models.learn(events[30:])
        assert old() is None
    finally:
        gc.enable()


def test_terms_that_do_not_fit_the_options_are_refused():
    models = fresh(OPTIONS[0])
    models.learn(eventful())
    with pytest.raises(ValueError, match="other inputs"):
        fresh({}).restore("0", models.export("0"), READERS)
