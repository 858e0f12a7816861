import numpy as np
import pandas as pd
import pytest

from streamfit import Learner
from streamfit.cli.session import decoder_for
from tests.support import datasets
from tests.support.commands import ANY_PORT, streamfit
from tests.support.groups import QUICK
from tests.support.kafka_topics import unused_name
from tests.support.late_labels import pairs, shifted
from tests.support.pasts import HOUR, demand
from tests.support.shared import needs_shared
from tests.support.web import FedService

AHEAD = "--time=t", "--auto-terms", "--horizon=24h", "--json"
JOINED = "--id=t", "--label-timeout=1m"
FOR_EVER = {"retention.ms": "-1"}


def sales(count):
    times, y, a = demand(count)
    return pd.DataFrame({"t": times, "a": a, "y": y})


def replay(rows, path, *options):
    rows.to_csv(path, index=False)
    out = path.with_name("predictions.csv")
    summary = streamfit("replay", path, "--predictions", out, *options).summary
    return summary, pd.read_csv(out, converters={"prediction": float, "y": float})


def test_a_replay_accounts_for_every_row_with_or_without_a_state(tmp_path):
    rows, state = sales(900), ("--state", tmp_path / "state")
    summary, predictions = replay(rows, tmp_path / "all.csv", *AHEAD)
    [model] = summary["models"]
    assert summary["events"] == {"learned": 900, "rejected": 0} and model["events"] == 900
    assert (predictions.y == rows.y).all() and (predictions.time == rows.t).all()
    assert predictions.surprise[60:].notna().all()
    assert model["cost"]["mean"] == pytest.approx(
        ((rows.y - predictions.prediction) ** 2).mean() / 2
    )
    yesterday = rows.y - rows.y.shift(24).fillna(0)
    assert model["cost"]["baselines"]["last_period"] == pytest.approx((yesterday**2).mean() / 2)

    first, _ = replay(rows[:500], tmp_path / "first.csv", *AHEAD, *state)
    assert first["events"]["learned"] == 500
    assert streamfit("inspect", state[1], "--json").summary["models"] == first["models"]
    second, resumed = replay(rows[500:], tmp_path / "second.csv", "--json", *state)
    assert second["events"] == summary["events"] and second["models"] == summary["models"]
    pd.testing.assert_frame_equal(resumed, predictions)
    learner = Learner(["a"], time="t", auto_terms=True, horizon="24h")
    assert (learner.learn_many(rows, rows.y) == predictions.prediction).all()


@needs_shared
@pytest.mark.parametrize("name", ["bike", "seoul", "air"])
def test_intervals_a_day_ahead_cover_nine_labels_in_ten(name):
    data = datasets.stream(name)
    assert 0.87 <= data.coverage(datasets.replayed(data, "--auto-terms", "--horizon=24h")) <= 0.93


def test_a_field_may_be_lagged_without_being_a_feature(tmp_path):
    rows = sales(1500).assign(b=np.random.default_rng(0).normal(size=1500))
    rows["y"] = 5 * rows.b.shift(2).fillna(0) + rows.a
    rows.loc[20, "b"] = np.nan
    summary, _ = replay(rows, tmp_path / "rows.csv", "-x", "a", "--lag=b:2", "--json")
    assert summary["events"]["learned"] == 1500
    found = summary["models"][0]["window"]["coefficients"]
    assert found == pytest.approx({"a": 1, "lag(b,2)": 5}, abs=0.05)


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        (["--horizon=1h"], "--time"),
        (["--lag=sales:1"], "sales"),
        (["--default-label=0"], "needs --id"),
        ([*JOINED, "--default-label=nan"], "must be from -1e+100"),
        ([*JOINED, "--default-label=-1", "--loss=poisson"], "must be from 0"),
        ([*JOINED, "--default-label=5", "--loss=logistic"], "0 for no"),
    ],
)
def test_a_mistake_gets_its_cure(tmp_path, options, cure):
    sales(20).to_csv(tmp_path / "rows.csv", index=False)
    assert cure in streamfit("replay", tmp_path / "rows.csv", *options).error


@pytest.mark.parametrize("option", ["--lag=y:1", "--horizon=6h", "--auto-terms"])
def test_a_file_that_would_show_the_future_does_not_pass_in_silence(tmp_path, option):
    def run(rows):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        return streamfit("replay", tmp_path / "rows.csv", "--time=t", option)

    rows = sales(2000)
    assert "newest rows first" in run(rows[::-1]).error
    assert "sort them by time" in run(rows.sample(frac=1, random_state=0)).stderr
    assert "sort them by time" not in run(rows.iloc[np.arange(2000) ^ 1]).stderr


def test_clicks_are_learned_from_positive_labels_alone(tmp_path):
    random, ids = np.random.default_rng(0), np.arange(8000)
    views = pd.DataFrame({"id": ids, "t": 1.7e12 + 1000 * ids, "a": random.normal(size=8000)})
    clicked = random.random(8000) < 1 / (1 + np.exp(2 - views.a))
    views[clicked].assign(t=views.t + 5000, y=1).drop(columns="a").to_csv(
        tmp_path / "clicks.csv", index=False
    )
    options = "--id=id", "--time=t", "--label-timeout=1m", "--default-label=0", "--loss=logistic"
    summary, predictions = replay(
        views, tmp_path / "views.csv", tmp_path / "clicks.csv", *options, "--json"
    )
    events, fit = summary["events"], summary["models"][0]["sgd"]
    assert events["learned"] + events["waiting"] == 8000 and events["waiting"] < 65
    assert predictions.id.tolist() == list(range(events["learned"]))
    assert (predictions.y == clicked[: events["learned"]]).all()
    assert events["defaulted"] == (predictions.y == 0).sum()
    assert (fit["intercept"], fit["coefficients"]["a"]) == pytest.approx((-2, 1), abs=0.25)


def test_predict_answers_for_future_times_and_paths():
    service = FedService(keyed=True, fields={"time": "t"}, auto_terms=True, horizon="6h")
    service.task.decoder = decoder_for(service.state.metadata)
    rows = sales(400).drop(columns="a").assign(k="north").to_dict("records")
    service.send(rows[:300])
    with service.serving() as http:
        path = http.post("/predict?path=true", json={"k": "north"}).raise_for_status().json()
        assert [each["time"] for each in path] == [row["t"] for row in rows[300:306]]
        assert http.post("/predict", json={"k": "north"}).json() == path[0]
        assert http.post("/predict?path=true", json={"k": "south"}).status_code == 404
        assert http.post("/predict?path=true", json=[{"k": "north"}]).status_code == 400
        assert http.post("/predict?path=maybe", json={"k": "north"}).status_code == 400
        explained = http.post("/predict?path&contributions=true", json={"k": "north"}).json()
        sums = [sum(each.pop("contributions").values()) for each in explained]
        assert explained == path and sums == pytest.approx([each["prediction"] for each in path])
        service.send(rows[300:305])
        assert http.post("/predict", json={"k": "north", "t": rows[305]["t"]}).json() == path[5]


@pytest.mark.long
def test_a_group_that_is_restarted_agrees_with_one_process(broker, tmp_path):
    features, labels = pairs(1500, partitions=2)
    # What is overdue at the end goes by each task's own clock, so all the clocks end level.
    features, labels = shifted(features, -1000, range(1, 1500, 2)), labels[:1400:3]
    topics = [broker.topic(2, config=FOR_EVER) for _ in range(2)]
    run = "run", *broker.arguments, ANY_PORT, "--topic", topics[0], "--labels-topic", topics[1]
    run += "--id=id", "--label-timeout=1m", "--default-label=0", "--time=at", "--key=@key", "-xa"
    run += "--lag=y:1", "--rolling=a:1m", "--horizon=3m", "--until-end", "--json"
    group = "--group", unused_name(), *QUICK
    for since, until in (0, 700_000), (700_000, HOUR):
        for topic, records in zip(topics, (features, labels), strict=True):
            start = features[0].timestamp
            broker.fill(topic, [r for r in records if since <= r.timestamp - start < until])
        together = streamfit(*run, *group).summary
    events = together["events"]
    assert events["learned"] + events["waiting"] == events["predicted"] == 1500
    assert events["waiting"] < 70
    assert events["defaulted"] == events["learned"] - len(labels)
    alone = streamfit(*run, "--state", tmp_path).summary
    by_key = [{model["key"]: model["sgd"] for model in s["models"]} for s in (together, alone)]
    assert by_key[0] == by_key[1]


def test_a_challenger_keeps_to_the_horizon(tmp_path):
    hours = np.arange(200)
    pd.DataFrame({"t": 1.7e12 + HOUR * hours, "y": hours}).to_csv(tmp_path / "a.csv", index=False)
    options = "--time=t", "--lag=y:1", "--challenger=neighbors.KNNRegressor", "--json"
    near, far = (
        streamfit("replay", tmp_path / "a.csv", *options, *more).summary["challenger"]["cost"]
        for more in ((), ("--horizon=24h",))
    )
    assert near["running"] < 10 and far["running"] > 23**2 / 2
