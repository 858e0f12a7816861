"""Yes/no targets and counts, through each way in and out."""

import numpy as np
import pandas as pd
import pytest

from streamfit import Learner
from streamfit.model.loss import costs, means
from tests.support.commands import saved_models, streamfit
from tests.support.groups import Group
from tests.support.kafka_topics import Record
from tests.support.outcomes import OFFSETS, SCALES, stream
from tests.support.serving import Server

NAMES = ["a", "b", "c", "d", "e"]
STREAMS = {"logistic": "yes/no, balanced", "poisson": "counts near 5"}
each_loss = pytest.mark.parametrize("loss", STREAMS)


def rows(loss, count=3000):
    made = stream(STREAMS[loss], count)
    table = pd.DataFrame(((made.x - OFFSETS) / SCALES).round(3), columns=NAMES)
    words = np.where(made.y, np.resize(["Yes", "TRUE", "1"], count), "no")
    return table.assign(y=words if loss == "logistic" else made.y), made.y


@pytest.fixture
def replay(tmp_path):
    def replay(table, *options, name="rows.csv"):
        table.to_csv(tmp_path / name, index=False)
        return streamfit("replay", tmp_path / name, "--json", *options)

    return replay


@each_loss
def test_replay_the_library_and_the_server_predict_alike(replay, tmp_path, loss):
    table, _ = rows(loss)
    state, output = tmp_path / "state", tmp_path / "predictions.csv"
    model = replay(table, f"--loss={loss}", "--state", state, "--predictions", output).model
    written, learner = pd.read_csv(output), Learner(NAMES, loss=loss)
    first = learner.learn_many(table[:2990], table.y[:2990])
    np.testing.assert_allclose(written.prediction[:2990], first, rtol=1e-12)
    for row in table[2990:].to_dict("records"):
        learner.learn_one(row, row["y"])
    assert learner.summary()["models"] == [model]
    assert written.lower[10:].isna().all() == (loss == "logistic")
    request = dict.fromkeys(NAMES, 0.5)
    with Server(state) as server:
        answer = server.wait_for(
            lambda: server.events([request]) and server.predict(request)
        ).json()
    assert answer["prediction"] == learner.predict_one(request)
    assert (answer["upper"] is None) == (loss == "logistic")


@each_loss
def test_a_restart_changes_no_bit(replay, tmp_path, loss):
    table, _ = rows(loss)
    replay(table, f"--loss={loss}", "--state", tmp_path / "whole")
    replay(table[:1234], f"--loss={loss}", "--state", tmp_path / "parts", name="first.csv")
    replay(table[1234:], "--state", tmp_path / "parts", name="second.csv")
    assert saved_models(tmp_path / "parts") == saved_models(tmp_path / "whole")


@each_loss
def test_late_labels_cost_little(replay, loss):
    table, _ = rows(loss, 20_000)
    prompt, late = (replay(table, f"--loss={loss}", *o).model for o in ((), ["--label-delay=500"]))
    assert late["cost"]["running"] == pytest.approx(prompt["cost"]["running"], rel=0.01)
    assert not late["alarms"]


@each_loss
def test_a_group_learns_what_one_process_does(broker, tmp_path, loss):
    events = enumerate(rows(loss, 900)[0].to_dict("records"))
    records = [Record({"y": e.pop("y"), "x": e}, b"m%d" % (n % 4), n % 2) for n, e in events]
    with Group(broker, 2, f"--loss={loss}") as group:
        broker.fill(group.topic, records)
        assert group.run().summary["events"]["learned"] == 900
        assert group.models() == group.models_of_one_process(tmp_path)


@pytest.mark.parametrize(("loss", "label"), [("logistic", "maybe"), ("poisson", -1)])
def test_a_label_that_the_loss_cannot_take_is_rejected(replay, loss, label):
    table, _ = rows(loss, 200)
    table.loc[150, "y"] = label
    run = replay(table, f"--loss={loss}")
    assert run.summary["rejects"] == {"bad_label": 1} and str(label) in run.stderr


def test_a_target_of_zeros_and_ones_gets_one_hint(replay):
    table, y = rows("logistic")
    assert replay(table.assign(y=y)).stderr.count("add --loss logistic") == 1
    assert "--loss" not in replay(table.assign(y=y), "--loss=logistic").stderr
    for other in y * 0, y + (table.index == 2000) * 2:
        assert "--loss" not in replay(table.assign(y=other)).stderr


@pytest.mark.parametrize("options", [(), ("--key=half",)])
def test_the_closing_lines_say_if_every_label_was_alike(tmp_path, options):
    table, y = rows("logistic", 300)
    table = table.assign(half=y)

    def printed(labels, *more):
        table.assign(y=labels).to_csv(path := tmp_path / "rows.csv", index=False)
        return streamfit("replay", path, "-xa", "--loss=logistic", *options, *more).stdout

    assert "Every label was a yes" in printed(2 * y - 1)
    assert "Every label was a no: check the target and --positive." in printed("a", "--positive=b")
    assert "Every label" not in printed(y)


@pytest.mark.parametrize(("loss", "heading"), [("logistic", "AUC"), ("poisson", "RMSE")])
def test_the_table_of_keys_has_the_measures_of_the_loss(tmp_path, loss, heading):
    rows(loss, 300)[0].assign(half=np.arange(300) % 2).to_csv(tmp_path / "rows.csv", index=False)
    printed = streamfit("replay", tmp_path / "rows.csv", f"--loss={loss}", "--key=half").stdout
    assert heading in printed.splitlines()[1] and "R²" not in printed and " - " not in printed
    assert max(map(len, printed.splitlines())) <= 100


def test_the_library_gives_the_hint_too(caplog):
    one, many = Learner(["a"]), Learner(["a"])
    for number in range(300):
        one.learn_one([number], number % 2)
        many.learn_many([[number]], [number % 2])
    assert caplog.text.count("add loss='logistic'") == 2


@pytest.mark.parametrize(
    ("loss", "name", "highest"),
    [
        ("logistic", "linear_model.LogisticRegression", 1.1),
        ("poisson", "neighbors.KNNRegressor", 2.0),
    ],
)
def test_a_challenger_is_scored_by_the_same_loss(replay, loss, name, highest):
    run = replay(rows(loss, 1500)[0], f"--loss={loss}", f"--challenger={name}")
    ratio = run.summary["challenger"]["cost"]["running"] / run.model["cost"]["running"]
    assert 0.95 < ratio < highest


def test_a_classifier_cannot_challenge_a_regression(replay):
    run = replay(rows("poisson", 20)[0], "--challenger=linear_model.LogisticRegression")
    assert "add --loss logistic" in run.error


@each_loss
@pytest.mark.parametrize(
    "term", ["--curve=a", "--cross=a:b", "--season=day", "--lag=a:1", "-cshop"]
)
def test_each_kind_of_term_finds_its_effect(replay, loss, term):
    random, count = np.random.default_rng(0), 4000
    (a, b), shop = random.uniform(-1, 1, (2, count)), random.integers(150, size=count)
    effects = {
        "--curve=a": 3 * abs(a) - 1.5,
        "--cross=a:b": 3 * a * b,
        "--season=day": random.normal(size=24)[np.arange(count) % 24],
        "--lag=a:1": 1.5 * np.roll(a, 1),
        "-cshop": random.normal(size=150)[shop],
    }
    mean = means(loss, effects[term])
    y = random.poisson(mean) if loss == "poisson" else random.binomial(1, mean)
    at = pd.date_range("2024-01-01", periods=count, freq="h")
    table = pd.DataFrame({"a": a, "b": b, "shop": shop, "at": at, "y": y})
    options = "-xa", "-xb", "--time=at", f"--loss={loss}"
    plain, found = (
        replay(table, *options, *more).model["cost"]["running"] for more in ((), [term])
    )
    best = costs(loss, y, mean)[-1000:].mean()
    assert found - best < (plain - best) / 2
