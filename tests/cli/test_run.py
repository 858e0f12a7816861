import base64
import json
import random
import time

import polars as pl
import pytest

from streamfit.state import folder as state_folder
from tests.support.commands import (
    ANY_PORT,
    Service,
    read_lines,
    sales,
    saved_models,
    streamfit,
    write_lines,
)
from tests.support.kafka_topics import Record, unused_name

START = 1_700_000_000_000


def run(broker, topic, state, *options):
    return (
        "run",
        *broker.arguments,
        "--topic",
        topic,
        "--state",
        state,
        ANY_PORT,
        "--json",
        *options,
    )


def spread(values, partitions):
    """One record a millisecond, on partitions picked at random."""
    pick = random.Random(0).randrange
    return [Record(v, None, pick(partitions), START + i) for i, v in enumerate(values)]


def test_a_backlog_is_learned_in_time_order_as_its_replay_is(any_broker, tmp_path):
    events, topic = sales(6000) + sales(6000, 1, size=2), any_broker.topic(2)
    any_broker.fill(topic, spread(events, 2))
    model = streamfit(*run(any_broker, topic, tmp_path / "s", "--until-end")).model
    replayed = streamfit("replay", write_lines(tmp_path / "a", events), "--json").model
    [alarm], _ = model.pop("alarms"), replayed.pop("alarms")
    assert model == replayed
    assert 6000 < alarm["event"] < 6300 and alarm["moved"][0]["feature"] == "size"


def test_bad_messages_keep_their_place_and_their_neighbours_are_learned(any_broker, tmp_path):
    good, topic = json.dumps(sales(1)[0]).encode(), any_broker.topic(1)
    bad = [good[:-3], b"\xff\xfe", b"[1, 2]", good + good]
    values = [good, *bad, json.dumps(sales(1)[0], indent=2).encode(), None, good]
    any_broker.fill(topic, [Record(value, partition=0) for value in values])
    summary = streamfit(*run(any_broker, topic, tmp_path, "--until-end")).summary
    assert summary["events"] == {"learned": 3, "rejected": 4, "tombstone": 1}
    letters = read_lines(tmp_path / "dead-letters.jsonl")
    found = [
        (one["partition"], one["offset"], base64.b64decode(one["value_base64"])) for one in letters
    ]
    assert found == [(0, offset, value) for offset, value in enumerate(bad, 1)]


@pytest.mark.long
def test_twenty_kills_change_no_bit_and_repeat_no_row(broker, tmp_path):
    pool = [json.dumps(event).encode() for event in sales(50_000)]
    values = [b"{bad" if i % 1000 == 999 else pool[i % 50_000] for i in range(1_500_000)]
    topic = broker.topic(3)
    broker.fill(topic, spread(values, 3), compression_type="lz4")

    def command(name):
        outputs = "--predictions", tmp_path / f"{name}.csv", "--checkpoint-every=0"
        return run(broker, topic, tmp_path / name, "--until-end", *outputs)

    straight = streamfit(*command("straight")).summary
    written, moments = tmp_path / "killed.csv", random.Random(1)
    size = (tmp_path / "straight.csv").stat().st_size
    resumed_from = set()
    for share in sorted(moments.uniform(0, 0.85) for _ in range(20)):
        with Service(*command("killed")) as service:
            service.wait_for(lambda: "continuing" in service.log or not resumed_from - {0})
            seen = written.stat().st_mtime_ns if written.exists() else 0
            while (
                not written.exists()
                or (now := written.stat()).st_size < share * size
                or now.st_mtime_ns == seen
            ):
                assert service.process.poll() is None, service.log
                time.sleep(0.001)
            time.sleep(moments.uniform(0, 0.01))
        resumed_from.add(state_folder.load(tmp_path / "killed").metadata.outcomes.get("learned", 0))
    assert len(resumed_from) > 5 and max(resumed_from) < straight["events"]["learned"]
    assert streamfit(*command("killed")).summary == straight
    assert saved_models(tmp_path / "killed") == saved_models(tmp_path / "straight")
    for name in ("{}.csv", "{}/dead-letters.jsonl"):
        files = (tmp_path / name.format(kind) for kind in ("killed", "straight"))
        assert len({file.read_bytes() for file in files}) == 1


@pytest.mark.long
def test_it_rides_out_a_broker_restart_and_saves_on_sigterm(broker, tmp_path):
    topic = broker.topic(2)
    broker.fill(topic, sales(1000))
    with Service(*run(broker, topic, tmp_path, "--checkpoint-every=600")) as service:
        service.wait_for(lambda: service.events() == 1000)
        assert service.get("/readyz").status_code == 200
        broker.stop()
        try:
            service.wait_for(lambda: service.get("/readyz").status_code == 503)
            assert service.get("/healthz").status_code == 200
        finally:
            broker.start()
        broker.fill(topic, sales(500, 1))
        service.wait_for(lambda: service.events() == 1500 and service.get("/readyz").is_success)
        summary = service.stop().summary
    assert streamfit("inspect", tmp_path, "--json").summary == summary


def test_it_is_not_ready_while_it_rejects_everything(any_broker, tmp_path):
    topic = any_broker.topic(1)
    any_broker.fill(topic, [Record(value, partition=0) for value in sales(10) + [b"?"] * 1000])
    with Service(*run(any_broker, topic, tmp_path)) as service:
        service.wait_for(lambda: service.events("rejected") == 1000)
        assert "all rejected" in service.get("/readyz").text
        any_broker.fill(topic, [Record(sales(1)[0], partition=0)])
        service.wait_for(lambda: service.get("/readyz").is_success)


def test_history_from_a_file_goes_on_live(broker, tmp_path):
    rows = [{**event["x"], "price": event["y"]} for event in sales(2000)]
    pl.DataFrame(rows[:1200]).write_csv(tmp_path / "history.csv")
    pl.DataFrame(rows).write_csv(tmp_path / "all.csv")
    topic, state = broker.topic(), tmp_path / "state"
    broker.fill(topic, spread(rows, 1))
    assert streamfit("replay", tmp_path / "history.csv", "-y", "price", "--state", state).code == 0
    assert "--from" in streamfit(*run(broker, topic, state, "--until-end")).error
    live = streamfit(*run(broker, topic, state, "--until-end", "--from=2023-11-14T22:13:21.200Z"))
    assert live.model == streamfit("replay", tmp_path / "all.csv", "-y", "price", "--json").model


def test_a_gap_in_the_log_stops_it_until_it_is_allowed(broker, tmp_path):
    topic = broker.topic()
    command = run(broker, topic, tmp_path, "--until-end")
    broker.fill(topic, sales(50))
    streamfit(*command)
    broker.fill(topic, sales(50, 1))
    broker.delete_records(topic, 0, 80)
    error = streamfit(*command).error
    assert "50" in error and "80" in error and "--skip-gaps" in error
    assert streamfit(*command, "--skip-gaps").model["events"] == 70


def test_flat_events_need_their_features_named(any_broker, tmp_path):
    topic = any_broker.topic(1)
    any_broker.fill(topic, [{"order": i, "size": i % 7, "y": i % 7 * 2} for i in range(50)])
    command = run(any_broker, topic, tmp_path, "--until-end")
    error = streamfit(*command).error
    assert "--feature" in error and "size" in error
    assert streamfit(*command, "-x", "size").model["window"]["coefficients"] == {
        "size": pytest.approx(2)
    }


def test_predictions_dead_letters_and_models_reach_their_topics(broker, tmp_path):
    topic, out = (
        broker.topic(),
        {kind: unused_name() for kind in ("predictions", "dead-letter", "models")},
    )
    request = {"x": {"size": 100, "rooms": 4}}
    values = [*sales(400), b"\xff", request]
    broker.fill(topic, [Record(value, b"ab"[i % 2 :][:1]) for i, value in enumerate(values)])
    options = [f"--{kind}-topic={name}" for kind, name in out.items()]
    summary = streamfit(
        *run(broker, topic, tmp_path, "--until-end", "--key=@key", *options)
    ).summary
    assert summary["events"] == {"learned": 400, "rejected": 1, "predicted": 1}
    given = [json.loads(m.value()) for m in broker.read(out["predictions"]) if m.key() == b"b"]
    assert [one["model_events"] for one in given] == list(range(201))
    assert given[0]["prediction"] is None
    assert given[-1]["lower"] < given[-1]["prediction"] == pytest.approx(222, abs=3)
    [letter] = broker.read(out["dead-letter"])
    assert letter.value() == b"\xff" and dict(letter.headers())["offset"] == b"400"
    latest = {m.key().decode(): json.loads(m.value()) for m in broker.read(out["models"])}
    assert latest == {model["key"]: model for model in summary["models"]}


@pytest.mark.long
def test_late_labels_are_learned_once_across_a_kill(broker, tmp_path):
    orders, labels, predictions = broker.topic(), broker.topic(), unused_name()
    joining = "--id=id", "--label-timeout=1h", f"--labels-topic={labels}", "--checkpoint-every=0"
    outputs = f"--predictions-topic={predictions}", "--predictions", tmp_path / "p.csv"
    command = run(broker, orders, tmp_path / "s", *joining, *outputs)

    def send(topic, minute, *values):
        broker.fill(topic, [Record(value, timestamp=START + minute * 60_000) for value in values])

    history = [event | {"id": f"old-{i}"} for i, event in enumerate(sales(200))]
    send(
        orders,
        0,
        *history,
        *({"id": name, "x": {"size": 90 + ord(name), "rooms": 4}} for name in "ABC"),
    )
    send(labels, 1, {"id": "B", "y": 900})
    with Service(*command) as service:
        service.wait_for(lambda: (tmp_path / "s" / "checkpoint").exists())
        service.wait_for(
            lambda: state_folder.load(tmp_path / "s").metadata.outcomes.get("learned") == 201
        )
    send(labels, 2, {"id": "A", "y": 250}, {"id": "A", "y": 999}, {"id": "D", "y": 1})
    send(orders, 200, *({"id": name, "x": {"size": 1, "rooms": 1}} for name in "EF"))
    assert streamfit(*command, "--until-end").summary["events"] == {
        **{"learned": 202, "rejected": 0, "predicted": 205},
        **{"repeat": 1, "orphan": 1, "expired": 1, "waiting": 2},
    }
    given = {
        m.key().decode(): json.loads(m.value())["prediction"] for m in broker.read(predictions)
    }
    scored = (
        pl.read_csv(tmp_path / "p.csv", infer_schema_length=None)
        .tail(2)
        .select("id", "y", "prediction")
    )
    assert scored.rows() == [("B", 900, given["B"]), ("A", 250, given["A"])]


def test_the_demo_tells_its_story():
    with Service("demo", "--seconds=7", ANY_PORT, "--json") as demo:
        model = demo.wait().model
    [alarm] = model["alarms"]
    assert alarm["moved"][0] == {
        **alarm["moved"][0],
        **{
            "feature": "size",
            "before": pytest.approx(1.5, abs=0.1),
            "after": pytest.approx(2, abs=0.1),
        },
    }
    assert model["sgd"]["coefficients"]["size"] == pytest.approx(2, abs=0.1)
