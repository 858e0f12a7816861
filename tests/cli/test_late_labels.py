"""Ordinary mishaps with late labels, through Kafka and replay, alone and in a group."""

import pytest

from tests.support.commands import ANY_PORT, Service, streamfit
from tests.support.groups import QUICK
from tests.support.kafka_topics import unused_name
from tests.support.late_labels import (
    DAY,
    JOINING,
    MINUTE,
    Inputs,
    bulk_loaded,
    pairs,
    shifted,
    with_own_time_field,
)

COUNT = 4000
FEATURES, LABELS = pairs(COUNT, partitions=2)
FOR_EVER = {"retention.ms": "-1"}
MISHAPS = {
    "a timestamp ahead": (Inputs(shifted(FEATURES, 50 * MINUTE, {100}), LABELS), ()),
    "a label days ahead": (Inputs(FEATURES, shifted(LABELS, 3 * DAY, {100})), ()),
    "several in a row": (
        Inputs(shifted(FEATURES, 3 * DAY, range(100, 106)), LABELS),
        ("--time=at",),
    ),
    "a bulk load": (bulk_loaded((FEATURES, LABELS)), ("--time=at",)),
    "a bulk load with a time field for each input": (
        bulk_loaded((FEATURES, with_own_time_field(LABELS))),
        ("--time=at", "--label-time=done"),
    ),
}


class Topics:
    def __init__(self, broker, inputs=((), ())):
        self.broker, self.names = broker, [broker.topic(2, config=FOR_EVER) for _ in inputs]
        self.run = "run", *broker.arguments, ANY_PORT, *JOINING, "--key=@key"
        self.run += "--topic", self.names[0], "--labels-topic", self.names[1]
        self.fill(*inputs)

    def fill(self, features=(), labels=()):
        for name, records in zip(self.names, (features, labels), strict=True):
            self.broker.fill(name, records)

    def record(self, folder):
        for name in self.names:
            streamfit(
                "record", *self.broker.arguments, "--topic", name, "--until-end", folder / name
            )
        return [folder / name for name in self.names]


def by_key(summary):
    return {model["key"]: model for model in summary["models"]}


def place(where, tmp_path):
    return ("--group", unused_name(), *QUICK) if where == "group" else ("--state", tmp_path / "s")


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_backlog_is_learned_whole_and_alike_everywhere(broker, tmp_path, mishap):
    inputs, options = MISHAPS[mishap]
    topics, options = Topics(broker, inputs), (*options, "--max-waiting=400")
    alone, group = (
        streamfit(*topics.run, *options, *place(where, tmp_path), "--until-end").summary
        for where in ("alone", "group")
    )
    replay = streamfit("replay", *topics.record(tmp_path), *JOINING, "--key=@key", *options).summary
    assert alone["events"]["learned"] == group["events"]["learned"] == COUNT
    assert replay == alone and by_key(group) == by_key(alone)


def test_looking_ahead_needs_no_more_than_the_reader_will_fetch(broker, tmp_path, monkeypatch):
    monkeypatch.setattr("streamfit.sources.kafka.reader.BUDGET_BYTES", 8000)
    topics = Topics(broker, bulk_loaded((FEATURES[:600], LABELS[:600])))
    options = "--time=at", "--max-waiting=100", "--state", tmp_path, "--until-end"
    assert streamfit(*topics.run, *options).summary["events"]["learned"] == 600


@pytest.mark.parametrize("where", ["alone", "group"])
def test_a_stall_of_the_labels_is_loud_and_loses_nothing(broker, tmp_path, where):
    topics = Topics(broker, (FEATURES[:500], LABELS[:470]))
    problem = 'streamfit_label_problem{cause="no_labels"} 1.0'
    with Service(*topics.run, *place(where, tmp_path)) as service:
        service.wait_for(lambda: service.events() == 470)
        topics.fill(features=FEATURES[500:])
        service.wait_for(lambda: service.events("predicted") == COUNT)
        assert problem in service.get("/metrics").text
        for partition in 0, 1:
            topics.fill(labels=LABELS[470 + partition :: 2])
            service.wait_for(lambda p=partition: service.events() == 470 + 1765 * (p + 1))
        assert problem not in service.get("/metrics").text
        assert "check that labels are being sent" in service.stop().stderr


@pytest.mark.parametrize("where", ["alone", "group"])
def test_the_timeout_is_restored_and_may_be_changed(broker, tmp_path, where):
    topics, kept = Topics(broker, (FEATURES[:100], ())), (*place(where, tmp_path), "--until-end")
    without = [word for word in topics.run if word != "--label-timeout=10m"]
    assert streamfit(*topics.run, *kept).summary["events"]["waiting"] == 100
    topics.fill(labels=LABELS[:100])
    assert streamfit(*without, *kept).summary["events"]["learned"] == 100
    assert streamfit(*without, *kept, "--label-timeout=1s").code == 0
    topics.fill(FEATURES[100:400], LABELS[100:400])
    assert streamfit(*without, *kept).summary["events"]["expired"] > 200


def test_topics_that_are_partitioned_differently_are_named(broker):
    def by_id(records):
        return [r._replace(key=r.value["id"].encode(), partition=-1) for r in records]

    topics = Topics(broker)
    broker.fill(topics.names[0], by_id(FEATURES), partitioner="murmur2")
    broker.fill(topics.names[1], by_id(LABELS))
    run = [word.replace("@key", "@partition") for word in topics.run]
    result = streamfit(*run, "--group", unused_name(), "--until-end")
    assert result.summary["events"]["learned"] < 0.6 * COUNT
    assert (
        "labels were lost" in result.stderr and "labels come in other partitions" in result.stderr
    )


def test_a_renamed_target_is_named(broker, tmp_path):
    topic = broker.topic()
    broker.fill(topic, [{"a": i % 7, "y" if i < 50 else "price": 2} for i in range(1500)])
    run = "run", *broker.arguments, ANY_PORT, "--topic", topic, "-x", "a", "--until-end"
    run += "--predictions-topic", unused_name()
    midway = streamfit(*run, "--state", tmp_path / "midway").stderr
    assert "had no 'y'" in midway and "fields are ignored: 'price'" in midway
    assert "learning stopped after 50 events: the last 1,450" in midway.splitlines()[-1]
    closing = streamfit(*run, "--state", tmp_path / "never", "-y", "cost").stderr.splitlines()[-1]
    assert "nothing was learned: the last 1,500 events had no 'cost'" in closing
