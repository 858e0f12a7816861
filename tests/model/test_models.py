import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from river import evaluate, linear_model, metrics, optim

from streamfit.config.model import ModelOptions
from streamfit.events import NO_MODEL, Events, Schema
from streamfit.model import buffers
from streamfit.model.models import Models
from streamfit.model.pooling import pooled
from streamfit.model.shapes import Dimensions
from streamfit.model.state import RECORD_SIZE, Model
from streamfit.native.layouts import arrangement
from streamfit.state.layouts import LAYOUTS, readers
from tests import naive
from tests.support.accuracy import with_late_labels
from tests.support.models import levels_of, linear, models_for, text, theta, trained

COUNT = 4000
READERS = readers(LAYOUTS).models
OPTIONS = [
    {},
    {"window": 90, "refit_every": 7, "l2": 0.1, "loss": "huber", "max_levels": 3},
    {"window": "10m", "intercept": False},
    {"optimizer": "plain", "learning_rate": 1e-5},
]


def eventful(keys=1, seed=0):
    """Events with a bit of everything: levels that keep coming, holes, outliers and a change."""
    rng = np.random.default_rng(seed)
    x, y = linear(COUNT, seed=seed)
    y[2500:] += 5 * x[2500:, 0]
    x[rng.random(x.shape) < 0.01] = np.nan
    x[rng.random(x.shape) < 0.002] = 100
    return Events(
        x,
        y,
        weight=rng.integers(0, 5, COUNT) / 2,
        time=np.cumsum(rng.integers(-500, 3000, COUNT)),
        key=text(rng.integers(keys, size=COUNT)),
        categories=(levels_of(rng.geometric(0.5, COUNT)), levels_of(rng.integers(2, size=COUNT))),
    )


def fresh(options):
    return models_for(np.zeros((0, 3)), ("zone", "kind"), fill="mean", **options)


def exported(models):
    return {key: models.export(key) for key in models.keys()}  # noqa: SIM118


@settings(max_examples=60, deadline=None)
@given(
    options=st.sampled_from(OPTIONS),
    keys=st.sampled_from([1, 3]),
    cuts=st.dictionaries(st.integers(0, COUNT), st.booleans(), max_size=12),
)
def test_batches_restarts_and_reading_change_no_bit(options, keys, cuts):
    events, whole, models = eventful(keys), fresh(options), fresh(options)
    expected, start = whole.learn(events).predictions, 0
    for end, restart in sorted((cuts | {COUNT: False}).items()):
        predictions = models.learn(events[start:end]).predictions
        assert_array_equal(predictions.value, expected.value[start:end])
        assert_array_equal(predictions.upper, expected.upper[start:end])
        start, saved = end, exported(models)
        models.predict(events[:50])
        models.overview()
        for key in saved:
            json.dumps(models.summary(key), allow_nan=False)
        if restart:
            models = fresh(options)
            for key in reversed(saved):
                models.restore(key, saved[key], READERS)
    assert exported(models) == exported(whole)


def test_the_order_and_layout_of_columns_change_no_bit():
    events, models = eventful(), fresh({})
    expected = models.learn(events).predictions.value
    shuffled = Models(models.options, Schema(("x3", "x1", "x2"), ("kind", "zone")))
    x = np.asfortranarray(events.x[:, [2, 0, 1]])
    again = Events(x, events.y, events.weight, events.time, events.key, events.categories[::-1])
    assert_array_equal(shuffled.learn(again).predictions.value, expected)
    assert shuffled.export("0") == models.export("0")
    assert shuffled.summary("0") == models.summary("0")
    assert shuffled.coefficient_names("0")[:4] == ["(intercept)", "x3", "x1", "x2"]
    assert models.alarms("0")


@pytest.mark.parametrize("options", OPTIONS)
def test_each_key_is_a_run_on_its_events_alone(options):
    events, together = eventful(keys=4), fresh(options)
    predictions = together.learn(events).predictions.value
    for code, key in enumerate(events.key.names):
        alone, own = fresh(options), events.key.codes == code
        assert_array_equal(alone.learn(events[own]).predictions.value, predictions[own])
        assert alone.export(key) == together.export(key)


def test_predict_says_what_learn_is_about_to():
    events, models = eventful(), fresh({})
    assert models.predict(events[:1]).model_events[0] == NO_MODEL
    models.learn(events[:1])
    for i in range(1, 300):
        said = models.predict(events[i : i + 1]).value
        assert models.learn(events[i : i + 1]).predictions.value == said


@pytest.mark.parametrize("limit", [{"max_models": 40}, {"max_memory": 1}])
def test_new_keys_are_refused_at_the_cap_and_old_ones_go_on(limit):
    x, y = linear(100_000)
    models = models_for(x, **limit)
    keys = text([f"{i % 50_000:05}" for i in range(100_000)])
    ages = models.learn(Events(x, y, key=keys)).predictions.model_events
    assert 20 < len(models) <= limit.get("max_models", 80)
    assert np.count_nonzero(ages == NO_MODEL) == 100_000 - 2 * len(models)
    assert set(models.overview().events) == {2}


def test_levels_cannot_take_models_past_the_memory_limit():
    x, y = linear(30_000)
    models, rng = models_for(x, ("zone",), max_memory=1), np.random.default_rng(0)
    zones, keys = levels_of(rng.integers(90, size=30_000)), text(rng.integers(5, size=30_000))
    assert models.learn(Events(x, y, key=keys, categories=(zones,))).learned == 30_000
    assert sum(map(len, exported(models).values())) < 1_010_000
    assert any(len(models.cells(key, "zone")) == 90 for key in models.keys())  # noqa: SIM118


def test_a_level_that_is_not_valid_unicode_is_restored():
    x, y = linear(2)
    models, again = models_for(x, ("zone",)), models_for(x, ("zone",))
    models.learn(Events(x, y, categories=(levels_of(["a", "\ud800"]),)))
    again.restore(None, models.export(None), READERS)
    assert again.coefficient_names(None)[-1] == "zone=\ud800"


def test_neighbours_share_the_cap():
    x, y = linear(10)
    first, second = models_for(x, max_models=12), models_for(x, max_models=12)
    first.neighbours = second.neighbours = [first, second]
    for models in first, second:
        models.learn(Events(x, y, key=text(range(10))))
    assert (len(first), len(second)) == (10, 2)


def test_a_young_model_does_not_pay_for_a_full_window():
    young, old = (trained(*linear(count, 10))[0] for count in (50, 6000))
    queue = buffers.array(old.entry(None).buffer, "window.queue")
    assert len(queue) == 50 and len(old.export(None)) - len(young.export(None)) >= queue[1:].nbytes


def test_room_in_the_queue_moves_no_other_array():
    """`with_room` copies a buffer as it lies, so only the last array may depend on `blocks`."""
    short, long = (arrangement(Model, Dimensions(5, blocks)).places for blocks in (1, 4))
    assert [path for path in short if short[path] != long[path]] == ["window.queue"]
    assert buffers.array(buffers.with_room(buffers.new_model(5), 4), "window.queue").shape[0] == 4


def test_endless_levels_make_way_for_each_other():
    x, y = linear(20_000)
    models = models_for(x, ("zone",), max_levels=20)
    outcome = models.learn(Events(x, y, categories=(levels_of(range(20_000)),)))
    kept = sorted(int(cell["at"][0]) for cell in models.cells(None, "zone"))
    assert kept == list(range(outcome.level_overflows, 20_000)) and 10 <= len(kept) <= 20
    assert models.summary(None)["cost"]["running"] < 0.6


def test_a_new_level_is_learned_and_resets_nothing():
    x, y = linear(9000)
    zones = np.r_[np.arange(6000) % 2, np.arange(3000) % 3]
    events = Events(x, y + 4 * zones, categories=(levels_of(np.array(["n", "s", "e"])[zones]),))
    models = models_for(x, ("zone",))
    predictions = models.learn(events).predictions.value
    old = np.flatnonzero(zones[6000:6500] < 2) + 6000
    assert naive.cost(predictions[old], events.y[old]) < 0.65
    summary = models.summary(None)
    assert_allclose(theta(summary["sgd"]), [5, 1, 2, 3, 0, 4, 8], atol=0.2)
    assert summary["window"]["dependencies"] == {"zone=n": ["zone=s", "zone=e"]}
    assert summary["window"]["coefficients"]["zone=e"] == pytest.approx(8, abs=0.15)
    assert summary["alarms"] == []


def test_the_pooled_fit_is_least_squares_on_all_windows():
    x, y = linear(9000)
    rng = np.random.default_rng(0)
    keys = rng.integers(6, size=9000)
    zones = (keys + rng.integers(2, size=9000)) % 4
    events = Events(x + 1000, y + zones, key=text(keys), categories=(levels_of(zones),))
    workers, rows = [models_for(x, ("zone",), window=500) for _ in range(2)], []
    for worker, models in enumerate(workers):
        models.learn(events[keys % 2 == worker])
        for key in models.keys():  # noqa: SIM118
            rows += [*np.flatnonzero(keys == int(key))[-models.summary(key)["window"]["events"] :]]
    found = pooled(workers)
    expected = naive.least_squares(np.c_[events.x, np.eye(4)[zones, 1:]][rows], events.y[rows])
    assert (found["events"], found["unidentified"]) == (len(rows), ["zone=0"])
    assert_allclose(np.delete(theta(found), 4), expected["theta"], rtol=1e-9)
    assert found["cost"] == pytest.approx(expected["cost"], rel=1e-9)


def test_the_overview_thetas_and_surface_agree_with_the_summary():
    x, y = linear(1000)
    models = Models(ModelOptions(), Schema(("c", "a", "b")))
    models.learn(Events(x, y))
    summary, overview, surface = models.summary(None), models.overview(), models.surface(None)
    assert (overview.gap[0], overview.level[0]) == (summary["gap"], summary["sgd"]["level"])
    assert_array_equal(models.thetas([0])[0, :2], [theta(summary[k]) for k in ("sgd", "window")])
    assert_allclose(surface.means, np.c_[x, y].mean(0))
    assert_allclose(surface.covariance, np.cov(np.c_[x, y].T, ddof=0))


def test_only_models_that_learned_are_changed():
    events, models = eventful(keys=3), fresh({})
    models.learn(events)
    assert sorted(models.take_changed()) == ["0", "1", "2"]
    models.predict(events)
    models.restore("0", models.export("0"), READERS)
    models.learn(events[events.key.codes == 1])
    assert models.take_changed() == ["1"]


def test_one_event_changes_few_pages_of_a_saved_model():
    x, y = linear(7000, 10)
    models, dirty = trained(x[:6000], y[:6000])[0], []
    for i in range(6000, 7000):
        before = np.frombuffer(models.export(None), np.uint8)
        models.learn(Events(x[i : i + 1], y[i : i + 1]))
        changed = np.flatnonzero(before != np.frombuffer(models.export(None), np.uint8))
        dirty.append(len(set(changed // 1024)))
    assert np.mean(dirty) < 10


def test_a_label_that_comes_at_once_is_an_ordinary_event():
    x, y = linear(2000)
    assert_array_equal(with_late_labels(x, y, 1)[0].value, trained(x, y)[1])


def test_late_labels_are_scored_by_the_prediction_that_was_given():
    x, y = linear(500)
    models, records = trained(x[:100], y[:100])[0], np.zeros((400, RECORD_SIZE))
    first = models.summary(None)["cost"]["mean"]
    given = models.learn(Events(x[100:], np.full(400, np.nan)), records, np.arange(400))
    scored = models.learn(Events(x[100:], y[100:]), records, np.arange(400))
    assert_array_equal(scored.predictions.value, given.predictions.value)
    expected = (first + 4 * naive.cost(given.predictions.value, y[100:])) / 5
    assert models.summary(None)["cost"]["mean"] == pytest.approx(expected)


def test_plain_with_late_labels_matches_river():
    x, y = linear(600)
    predictions, _ = with_late_labels(x, y, 25, optimizer="plain", learning_rate=0.01)
    assert_allclose(predictions.value, naive.plain_sgd(x, y, 0.01, delay=25)[0], atol=1e-12)
    theirs = evaluate.progressive_val_score(
        [(dict(enumerate(row)), label) for row, label in zip(x, y, strict=True)],
        linear_model.LinearRegression(optim.SGD(0.005), intercept_lr=0.005),
        metrics.MSE(),
        delay=25,
    )
    assert 2 * naive.cost(predictions.value, y) == pytest.approx(theirs.get(), rel=1e-12)


def test_no_events_make_no_model():
    models = fresh({})
    assert len(models.learn(eventful()[:0]).predictions.value) == len(models) == 0
    assert len(models.overview().gap) == len(models.thetas([])) == 0


def test_requests_for_unknown_keys_make_no_models():
    x, y = linear(1000)
    keys, models = text(np.arange(1000)), models_for(x)
    asked = models.learn(Events(x, np.full(1000, np.nan), key=keys)).predictions
    assert len(models) == 0
    assert not asked.value.any()
    assert not asked.model_events.any()
    models.learn(Events(x[:3], y[:3], key=keys[:3]))
    assert models.keys() == ["0", "1", "2"]
