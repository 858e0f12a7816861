"""Models that go on with other features, levels and options."""

import numpy as np
import pytest

from streamfit.config.model import ModelOptions
from streamfit.events import Events, Schema
from streamfit.model import buffers
from streamfit.model.carrying import Carrier, without_levels
from streamfit.model.categories import CategoryLevel
from streamfit.model.models import Models
from tests.support.models import levels_of, linear, theta

OLD = 6030
"""Events before the change. They end within a block, and within a panel."""


def stream(count=OLD + 3000, seed=0):
    """Columns by name. `d` is far from 0, and `flag` is mostly 0."""
    rng = np.random.default_rng(seed)
    x, y = linear(count, 3, seed)
    d, flag = rng.normal(1000, 1, count), 1.0 * (rng.random(count) < 0.2)
    zone, shift = rng.integers(4, size=count), rng.integers(3, size=count)
    y += 2 * (d - 1000) + 3 * flag + zone + shift / 2
    columns = dict(zip("abc", x.T, strict=True)) | {"d": d, "flag": flag, "y": y}
    return columns | {"zone": zone, "shift": shift, "time": 1000 * np.arange(count)}


def events_for(models, data, weight=None):
    schema = models.schema
    x = np.column_stack([data[name] for name in schema.features])
    categories = tuple(levels_of(data[name]) for name in schema.categoricals)
    return Events(x, data["y"], weight, data["time"], categories=categories)


def learned(data, features, categories=(), count=OLD, **options):
    models = Models(ModelOptions(**options), Schema(tuple(features), categories))
    models.learn(events_for(models, data)[:count])
    return models


def carried(old, features, categories=(), names=None, reweighs=False, **options):
    new = Models(ModelOptions(**options), Schema(tuple(features), categories))
    carry = Carrier(old, new, names or {}, reweighs)
    for key, entry in old.drain():
        new.replace(key, carry(entry))
    assert buffers.is_sound(new.entry(None).buffer.view(np.int64))
    return new


def squared_errors(models, data, weight=None):
    events = events_for(models, data, weight)[OLD:]
    outcome = models.learn(events)
    assert not outcome.alarms
    return (events.y - outcome.predictions.value) ** 2, outcome.predictions


@pytest.mark.parametrize("seed", range(3))
def test_a_new_feature_starts_at_0_and_the_cost_only_falls(seed):
    data = stream(seed=seed)
    same, wider = learned(data, "abc"), carried(learned(data, "abc"), ["flag", *"abcd"])
    before, after = (m.predict(events_for(m, data)[OLD : OLD + 50]) for m in (same, wider))
    assert after.value == pytest.approx(before.value, abs=1e-9)
    (old, _), (new, predictions) = squared_errors(same, data), squared_errors(wider, data)
    ratios = new.reshape(-1, 50).mean(1) / old.reshape(-1, 50).mean(1)
    assert ratios.max() < 1.1 and ratios[20:].mean() < 0.4
    assert predictions.unusual.any(axis=1).mean() < 0.003
    summary = wider.summary(None)
    assert summary["events"] == OLD + 3000 and summary["window"]["events"] == 3000
    assert theta(summary["sgd"])[1:] == pytest.approx([3, 1, 2, 3, 2], abs=0.35)


def test_the_window_after_a_new_feature_is_the_exact_fit_of_the_events_that_have_it():
    data = stream()
    wider = carried(learned(data, "ab"), "abd")
    wider.learn(events := events_for(wider, data)[OLD : OLD + 500])
    expected = np.linalg.lstsq(np.c_[np.ones(500), events.x], events.y)[0]
    assert theta(wider.summary(None)["window"]) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("options", [{}, {"optimizer": "plain", "learning_rate": 0.005}])
def test_a_removed_feature_leaves_its_usual_contribution_in_the_intercept(options):
    data = stream()
    wide = learned(data, "abc", ("zone",), **options)
    before, narrow = wide.summary(None), carried(wide, "ac", **options)
    after = narrow.summary(None)
    assert after["sgd"]["coefficients"] == {n: before["sgd"]["coefficients"][n] for n in "ac"}
    events = events_for(narrow, data)[OLD:]
    assert abs(np.mean(events.y - narrow.predict(events).value)) < 0.5  # b and zone add 3.5.
    expected = learned(data, "ac", **options).summary(None)["window"]
    assert theta(after["window"]) == pytest.approx(theta(expected), rel=1e-9)
    squared_errors(narrow, data)


def test_renamed_fields_go_on_as_if_they_had_always_had_those_names():
    data = stream()
    data["y"][OLD + 500 :] += 4 * data["a"][OLD + 500 :]
    data |= {"z": data["a"], "area": data["zone"]}
    expected = learned(data, "zbc", ("area", "shift"))
    old = learned(data, "abc", ("zone", "shift"))
    renamed = carried(old, "zbc", ("area", "shift"), {"a": "z", "zone": "area"})
    ours, theirs = (m.learn(events_for(m, data)[OLD:]) for m in (renamed, expected))
    assert ours.predictions.value == pytest.approx(theirs.predictions.value, abs=1e-6)
    assert next(a.moved[0].feature for _, a in ours.alarms if a.kind == "coefficients") == "z"
    fits = (models.summary(None)["sgd"]["coefficients"] for models in (renamed, expected))
    assert next(fits).keys() == next(fits).keys()


def test_a_category_is_added_beside_another():
    data = stream()
    same = learned(data, "abcd", ("zone",))
    wider = carried(learned(data, "abcd", ("zone",)), "abcd", ("zone", "shift"))
    (old, _), (new, _) = squared_errors(same, data), squared_errors(wider, data)
    assert new[:200].mean() < 1.05 * old[:200].mean() and new[1500:].mean() < old[1500:].mean()
    assert len(wider.levels(None)) == 7


@pytest.mark.parametrize(("before", "after"), [(5000, 700), (2000, 1500), (2000, 9000), (900, 100)])
def test_a_window_keeps_its_newest_events_at_another_length(before, after):
    data = stream()
    models = carried(learned(data, "abc", window=before), "abc", window=after)
    for end in OLD, OLD + 1000, OLD + 3000:
        models.learn(events_for(models, data)[models.summary(None)["events"] : end])
        window = models.summary(None)["window"]
        assert window["events"] == min(after + 30, before + 30 + end - OLD)
        events = events_for(models, data)[end - window["events"] : end]
        expected = np.linalg.lstsq(np.c_[np.ones(len(events)), events.x], events.y)[0]
        assert theta(window) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("before", "after", "events"),
    [
        ({}, {"window": 1000, "refit_every": 10}, 1000),
        ({}, {"window": "10m"}, 610),
        ({"window": "1h"}, {"window": "10m"}, 610),
        ({"window": "1h"}, {"window": 1000}, 1030),
    ],
)
def test_a_window_of_other_blocks_fills_again_and_sgd_goes_on(before, after, events):
    data = stream()
    same = learned(data, "abc", **before)
    models = carried(learned(data, "abc", **before), "abc", **after)
    assert models.summary(None)["sgd"] == same.summary(None)["sgd"]
    assert models.summary(None)["window"]["events"] == 0
    (old, _), (new, _) = squared_errors(same, data), squared_errors(models, data)
    # The preconditioner misses the ten events that were waiting to join the window.
    assert new == pytest.approx(old, abs=0.02)
    assert models.summary(None)["window"]["events"] == events


def test_weights_of_another_scale_do_not_make_the_cost_jump():
    data = stream()
    weight = np.random.default_rng(0).uniform(5000, 10_000, len(data["y"]))
    weighed = carried(learned(data, "abcd"), "abcd", reweighs=True)
    old, new = squared_errors(learned(data, "abcd"), data), squared_errors(weighed, data, weight)
    assert new[0][:300].mean() < 1.03 * old[0][:300].mean()


def test_a_fill_with_the_mean_knows_the_means_at_once():
    data = stream()
    models = carried(learned(data, "abcd"), "abcd", fill="mean")
    events = events_for(models, data)[OLD:]
    events.x[:, 3] = np.nan
    assert abs(np.mean(events.y - models.predict(events).value)) < 0.5


def test_events_from_before_a_feature_teach_the_others_and_stay_out_of_its_window():
    data = stream()
    same, wider = learned(data, "abc"), carried(learned(data, "abc"), "abcd")
    data["d"][: OLD + 1000] = np.nan
    (old, _), (new, _) = squared_errors(same, data), squared_errors(wider, data)
    assert new[:1200].mean() < 1.02 * old[:1200].mean() and new[2500:].mean() < 0.6 * old.mean()
    assert wider.summary(None)["window"]["coefficients"]["d"] == pytest.approx(2, abs=0.15)


def test_dropping_a_level_changes_no_other_prediction_and_raises_no_alarm():
    data = stream()
    data["zone"][3000:] = data["zone"][3000:] % 3 + 1
    data["y"] = linear(OLD + 3000)[1] + data["zone"]
    same, models = learned(data, "abc", ("zone",)), learned(data, "abc", ("zone",))
    models.replace(None, without_levels(models.entry(None), [CategoryLevel("zone", "0")]))
    assert sorted(level.name for level in models.levels(None)) == ["1", "2", "3"]
    before, after = (m.predict(events_for(m, data)[OLD:]).value for m in (same, models))
    assert after == pytest.approx(before, abs=1e-9)
    (old, _), (new, _) = squared_errors(same, data), squared_errors(models, data)
    assert new.mean() < 1.005 * old.mean()


def test_columns_that_are_mapped_there_and_back_keep_their_bits():
    buffer = learned(stream(), "abcd", ("zone",)).entry(None).buffer
    there = [0, 3, buffers.NEW, 1, 2, 4, 8, 7, 6, 5]
    back = buffers.with_mapped_columns(
        buffers.with_mapped_columns(buffer, there), [there.index(j) for j in range(9)]
    )
    for path in "sgd.slopes", "sgd.intercepts", "window.queue", "preconditioner.inverse":
        assert np.array_equal(buffers.array(back, path), buffers.array(buffer, path))
