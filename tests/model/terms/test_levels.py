import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamfit.events import Events
from streamfit.model import buffers
from streamfit.model.categories import CategoryLevel, level_id
from tests.support.models import levels_of, linear, models_for


def learned(levels, effects, **options):
    """The models of a linear stream with these effects, and the errors of their predictions."""
    x, y = linear(len(levels))
    models = models_for(x, ("user",), **options)
    outcome = models.learn(Events(x, y + effects, categories=(levels_of(levels),)))
    return models, outcome.predictions.value - y - effects


def effects_of(models):
    return {cell["at"][0]: cell["effect"] for cell in models.cells(None, "user")}


def predicted(models, *levels):
    count = len(levels)
    return models.predict(
        Events(np.ones((count, 3)), np.zeros(count), categories=(levels_of(levels),))
    )


def test_thousands_of_levels_are_learned_nearly_as_well_as_by_bayes_rule():
    rng = np.random.default_rng(0)
    users, true = rng.integers(3000, size=30_000), rng.normal(size=3000)
    models, errors = learned(users, true[users])
    visits = np.zeros(3000)
    best = np.empty(len(users))
    for i, user in enumerate(users):
        best[i] = 1 + 1 / (1 + visits[user])
        visits[user] += 1
    assert np.mean(errors[3000:] ** 2) < 1.04 * best[3000:].mean()
    assert len(effects_of(models)) == np.count_nonzero(visits)
    assert models.coefficient_names(None) == ["(intercept)", "x1", "x2", "x3"]


def test_a_rare_level_is_shrunk_and_an_unseen_one_is_the_average_with_a_wider_interval():
    rng = np.random.default_rng(1)
    users = np.r_[rng.integers(300, size=20_000), 300]
    models, errors = learned(users, np.r_[rng.normal(size=300), 2][users])
    assert effects_of(models)["300"] == pytest.approx(-errors[-1] / 2, rel=0.4)
    known, unseen = predicted(models, *range(300)), predicted(models, "new")
    assert unseen.value == pytest.approx(known.value.mean(), abs=0.15)
    assert unseen.upper - unseen.lower > 1.25 * np.mean(known.upper - known.lower)


@pytest.mark.parametrize(
    "options", [{}, {"intercept": False}, {"optimizer": "plain", "learning_rate": 0.003}]
)
def test_a_category_keeps_what_it_knew_when_it_outgrows_its_columns(options):
    users = np.arange(10_000) % 100
    models = learned(users, 50 + 3 * np.sin(users), **options)[0]
    before, (x, y) = predicted(models, *range(100)).value, linear(1)
    assert len(models.levels(None)) == 100
    models.learn(Events(x, y + 50, categories=(levels_of([100]),)))
    assert not models.levels(None)
    assert_allclose(predicted(models, *range(100), "new").value, [*before, before.mean()], atol=0.1)


def test_a_version_1_overflow_column_gives_way_to_levels_of_their_own():
    users = np.arange(6000) % 3
    models, _ = learned(users, 4.0 * users)
    entry = models.entry(None)
    buffers.array(entry.buffer, "level_ids")[0, -1] = -1
    entry.levels[-1] = CategoryLevel("user", "(other)")
    old = predicted(models, 0, 1, 2, "new").value
    assert old[2] == old[3]
    x, y = linear(1)
    models.learn(Events(x, y + 8, categories=(levels_of([2]),)))
    assert effects_of(models).keys() == {"0", "1", "2"}
    assert_allclose(predicted(models, 0, 1).value, old[:2], atol=0.2)


@pytest.mark.parametrize("limit", [{}, {"max_levels": 100}])
def test_levels_that_come_and_go_cost_no_more_as_they_pile_up(limit):
    rng = np.random.default_rng(2)
    users = np.arange(60_000) // 100 + rng.integers(5, size=60_000)
    models, errors = learned(users, 3 * rng.normal(size=700)[users], **limit)
    assert np.mean(errors[-20_000:] ** 2) < 1.25
    assert str(users[-1]) in effects_of(models)
    assert ("0" in effects_of(models)) == (not limit)


def test_the_longest_idle_level_makes_way_however_old_the_busy_ones_are():
    users = np.where(np.arange(4000) % 2, np.arange(4000), 0)
    kept = effects_of(learned(users, 0.0, max_levels=200)[0])
    assert {"0", "3999"} <= kept.keys() and len(kept) <= 200
    assert min(map(int, kept.keys() - {"0"})) > 3500


def test_a_level_takes_under_100_bytes_beside_its_name_and_the_memory_limit_holds():
    users = 10**7 + np.arange(150_000)  # Eight bytes each.
    assert len(learned(users, 0.0)[0].export(None)) < 108 * len(users)
    models, _ = learned(users, 0.0, max_memory=3)
    assert len(models.export(None)) < 3e6 and len(effects_of(models)) > 20_000


def test_effects_follow_a_change_and_an_alarm_names_the_levels():
    rng = np.random.default_rng(3)
    users, later = rng.integers(200, size=60_000), np.arange(60_000) >= 40_000
    models, errors = learned(
        users, rng.normal(size=200)[users] + 4 * later * np.isin(users, range(20))
    )
    assert np.mean(errors[-5000:] ** 2) < 1.2
    assert all(alarm.event > 40_000 for alarm in models.alarms(None))
    alarm = next(alarm for alarm in models.alarms(None) if alarm.kind == "effects")
    assert {move.feature for move in alarm.moved} <= {f"user={n}" for n in range(20)}
    assert all(move.after > move.before for move in alarm.moved)


def test_the_ids_that_saved_tables_hold_never_change():
    assert [level_id(name) for name in ("", "north", "a rather longer name, é")] == [
        2347518080670900,
        2444080291889589,
        397820651467917,
    ]
