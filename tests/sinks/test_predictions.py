"""A prediction's fields, in the file and in the topics."""

import csv
import json

import numpy as np
import polars as pl
import pytest

from streamfit import Learner
from tests.support import groups
from tests.support.commands import ANY_PORT, sales, streamfit, write_lines
from tests.support.kafka_topics import unused_name

START = 1_700_000_000_000
FIRST_COLUMNS = ["y", "prediction", "lower", "upper", "model_events"]


def timed_sales(count):
    """Sales a second apart, of which number 400 has a wild size and number 450 a wild price."""
    events = [event | {"at": START + 1000 * i} for i, event in enumerate(sales(count))]
    events[400]["x"]["size"] = 1e7
    events[450]["y"] += 1000
    return events


def table(path):
    return pl.read_csv(path, infer_schema_length=None)


def test_the_file_has_each_event_s_time_surprise_and_unusual_fields(tmp_path):
    events, path = timed_sales(500), tmp_path / "p.csv"
    streamfit("replay", write_lines(tmp_path / "a", events), "--time=at", "--predictions", path)
    rows = table(path)
    assert rows.columns == [*FIRST_COLUMNS, "time", "surprise", "unusual"]
    assert rows["time"].to_list() == [event["at"] for event in events]
    assert rows["surprise"][0] is None and rows["surprise"][450] > 20
    assert 0.7 < rows["surprise"][100:400].std() < 1.3
    assert rows["unusual"][400] == "size" and rows["unusual"][100:400].null_count() == 300
    details = Learner(["size", "rooms"]).learn_details([e["x"] for e in events], rows["y"])
    np.testing.assert_array_equal(rows["surprise"].to_numpy(), details["surprise"])
    assert rows["unusual"].fill_null("").to_list() == [*map("|".join, details["unusual"])]


@pytest.mark.parametrize("options", [(), ("--label-delay=5",)])
def test_events_without_a_time_get_none(tmp_path, options):
    path = tmp_path / "p.csv"
    streamfit("replay", write_lines(tmp_path / "a", sales(50)), "--predictions", path, *options)
    assert table(path)["time"].to_list() == [None] * 50


def test_the_names_of_fields_stay_text_in_spreadsheets(tmp_path):
    names = ["=1+1", 'a,"b"', "c|d"]
    x = np.random.default_rng(0).normal(size=(900, 3))
    y = x.sum(axis=1) + np.random.default_rng(1).normal(size=900)
    x[500, 0] = x[600, 1:] = x[700] = 1e6
    events = [{"x": dict(zip(names, row, strict=True)), "y": label} for *row, label in np.c_[x, y]]
    streamfit("replay", write_lines(tmp_path / "a", events), "--predictions", tmp_path / "p.csv")
    with (tmp_path / "p.csv").open(newline="") as file:
        found = [row["unusual"] for row in csv.DictReader(file)]
    assert found[500:800:100] == ["'=1+1", 'a,"b"|c\\|d', '\'=1+1|a,"b"|c\\|d']


def test_a_file_with_fewer_columns_is_continued_with_those(tmp_path):
    events, path = timed_sales(600), tmp_path / "p.csv"
    options = "--state", tmp_path / "state", "--predictions", path
    streamfit(
        "replay", write_lines(tmp_path / "all", events), "--predictions", tmp_path / "all.csv"
    )
    streamfit("replay", write_lines(tmp_path / "first", events[:300]), *options)
    table(path).select(FIRST_COLUMNS).write_csv(path)
    result = streamfit("replay", write_lines(tmp_path / "rest", events[300:]), *options)
    assert table(path).equals(table(tmp_path / "all.csv").select(FIRST_COLUMNS))
    assert "move it away to also get time, surprise, unusual" in result.stderr
    path.unlink()
    streamfit("replay", write_lines(tmp_path / "more", sales(20, 1)), *options)
    assert table(path).shape == (20, 8)


def published(broker, tmp_path, events, *options):
    """The records of the predictions topic and of the scores topic, by their time."""
    broker.fill(topic := broker.topic(1), events)
    outputs = {"--predictions-topic": unused_name(), "--scores-topic": unused_name()}
    command = "run", *broker.arguments, "--topic", topic, "--until-end", ANY_PORT, "--time=at"
    named = (f"{flag}={name}" for flag, name in outputs.items())
    result = streamfit(*command, "--state", tmp_path, *named, *options)
    assert result.code == 0, result.stderr
    records = ([json.loads(m.value()) for m in broker.read(name)] for name in outputs.values())
    return [sorted(each, key=lambda record: record["time"]) for each in records]


def test_a_published_prediction_has_its_surprise_if_the_label_came_with_it(broker, tmp_path):
    events = [{"x": e["x"], "at": e["at"], "price": e["y"]} for e in timed_sales(500)]
    del events[499]["price"]
    predictions, scores = published(broker, tmp_path, events, "-y", "price")
    assert [record["time"] for record in predictions] == [event["at"] for event in events]
    assert [predictions[i]["unusual"] for i in (399, 400)] == [[], ["size"]]
    assert predictions[450]["surprise"] > 20 and predictions[499]["surprise"] is None
    assert scores == [predictions[i] | {"y": events[i]["price"]} for i in range(499)]


def test_a_late_label_gets_a_score_and_no_second_prediction(broker, tmp_path):
    sold, events = timed_sales(500), []
    for i, event in enumerate(sold):
        events.append({"id": i, "x": event["x"], "at": event["at"]})
        if i >= 3:
            events.append({"id": i - 3, "y": sold[i - 3]["y"], "at": event["at"]})
    predictions, scores = published(broker, tmp_path, events, "--id=id", "--label-timeout=1h")
    assert [(r["id"], r["surprise"]) for r in predictions] == [(str(i), None) for i in range(500)]
    assert [(r["id"], r["y"], r["prediction"]) for r in scores] == [
        (r["id"], event["y"], r["prediction"])
        for r, event in zip(predictions[:497], sold, strict=False)
    ]
    assert predictions[400]["unusual"] == scores[400]["unusual"] == ["size"]
    assert scores[450]["surprise"] > 20 and scores[450]["time"] == sold[453]["at"]


def test_a_group_publishes_each_score_once_across_a_restart(broker):
    topic = unused_name()
    with groups.Group(broker) as group:
        for count in 137, 263:
            group.send(count)
            assert group.run("--scores-topic", topic).code == 0
    by_key = groups.published(broker, topic).values()
    assert sum(map(len, by_key)) == 400
    for records in by_key:
        assert [json.loads(r)["model_events"] for r in records] == list(range(len(records)))
