"""One worker of a group at a time, on real Kafka."""

import contextlib
import copy
import json
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import polars as pl
import pytest

from streamfit.cli.commands import run
from streamfit.config.group import topic_of
from streamfit.errors import LostError
from streamfit.events import Schema
from streamfit.kafka.transactions import Transactions
from streamfit.runtime.group import group as definitions
from streamfit.sources.kafka.source import KafkaSource
from streamfit.sources.order import JoinOrder
from streamfit.state.topic import StateTopic
from tests.support.commands import sales, streamfit, write_lines
from tests.support.groups import Group, published, readings
from tests.support.kafka_topics import Record, unused_name, wait_until
from tests.support.shared import ROOT


@pytest.fixture
def group(broker):
    with Group(broker) as made:
        yield made


def test_runs_one_after_another_equal_one_process(group, broker, tmp_path):
    ours, theirs = unused_name(), unused_name()
    for count in (437, 1563):
        group.send(count)
        summary = group.run("--predictions-topic", ours).summary
    assert summary["events"]["learned"] == group.committed() == 2000
    assert group.models() == group.models_of_one_process(tmp_path, "--predictions-topic", theirs)
    assert published(broker, ours) == published(broker, theirs)
    inspected = group.inspect().summary
    for models in (inspected["models"], summary["models"]):
        models.sort(key=lambda model: model["key"])
    assert inspected == summary


def test_a_death_between_saving_and_committing_leaves_no_trace(group, broker, tmp_path):
    ours, theirs, commit, left_open = unused_name(), unused_name(), Transactions.commit, []

    def die(transactions, name, offsets, note):
        if not any(offsets.values()):
            return commit(transactions, name, offsets, note)
        transactions.flush()
        left_open.append((transactions, name, offsets, note))
        raise SystemExit(9)

    group.send(500)
    with mock.patch.multiple(Transactions, commit=die, close=mock.DEFAULT):
        assert group.run("--predictions-topic", ours).code == 9
    assert group.committed() == 0 and not group.models()
    group.send(500)
    assert group.run("--predictions-topic", ours).summary["events"]["learned"] == 1000
    assert len(left_open) == 2
    for transactions, *arguments in left_open:
        with contextlib.closing(transactions), pytest.raises(LostError):
            transactions.commit(*arguments)
    assert group.models() == group.models_of_one_process(tmp_path, "--predictions-topic", theirs)
    assert published(broker, ours) == published(broker, theirs)


def test_a_compacted_state_is_whole(group, broker, tmp_path):
    config = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    broker.topic(3, group.state_topic, config)
    for keys in (8, 2, 2):
        group.send(200, keys)
        assert group.run().code == 0
    wait_until(lambda: sum(m.key() == b"seal" for m in broker.read(group.state_topic)) <= 6)
    group.send(200)
    assert group.run().code == 0
    assert group.models() == group.models_of_one_process(tmp_path)


def test_of_two_definitions_the_first_stands(group, broker):
    broker.topic(3, group.state_topic, {"cleanup.policy": "compact"})
    store = StateTopic(broker.options, group.state_topic, threading.Event())
    assert store.definition() is None
    assert [store.propose(b"first"), store.propose(b"second")] == [b"first", b"first"]


def test_only_changed_models_are_written_and_published(group, broker):
    models = unused_name()
    group.send(80)
    assert group.run("--models-topic", models).code == 0
    before = len(broker.read(models))
    seen = {(m.partition(), m.offset()) for m in broker.read(group.state_topic)}
    group.send(5, keys=1)
    assert group.run("--models-topic", models).code == 0
    new = [m for m in broker.read(group.state_topic) if (m.partition(), m.offset()) not in seen]
    parts = {m.key().split(b"#")[0] for m in new}
    assert parts == {b"head", b"seal", b"journal", b'model/"m0"', b'history/"m0"'}
    [last] = broker.read(models)[before:]
    assert (last.key(), json.loads(last.value())["events"]) == (b"m0", 15)


def test_rejects_go_to_a_topic_once(group, broker):
    group.send(10)
    broker.fill(group.topic, [Record(b'{"x": ', b"m0", 0), Record(sales(1)[0], None, 1)])
    result = group.run()
    assert result.summary["events"]["rejected"] == group.run().summary["events"]["rejected"] == 2
    letters = broker.read(topic_of(group.name, "dead-letters"))
    assert len(letters) == 2 and b'{"x": ' in [letter.value() for letter in letters]
    assert f"see topic {topic_of(group.name, 'dead-letters')}" in result.stderr


def test_a_model_may_be_larger_than_a_record(group, broker, tmp_path):
    config = {"cleanup.policy": "compact", "max.message.bytes": "2000"}
    broker.topic(3, group.state_topic, config)
    for _ in range(2):
        group.send(1000)
        assert group.run().code == 0
    assert group.models() == group.models_of_one_process(tmp_path)
    assert b'model/"m0"#2' in {message.key() for message in broker.read(group.state_topic)}


def test_the_pooled_fit_is_least_squares_on_the_union_of_the_windows(broker, tmp_path):
    with Group(broker, 3, "--window", 500, key="@partition") as group:
        group.send(6000, keys=3)
        assert [model["key"] for model in group.run().summary["models"]] == ["0", "1", "2"]
        fit = group.inspect("--pooled", "--export", tmp_path / "all.csv").summary
        by_topic = streamfit("inspect", group.state_topic, *broker.arguments, "--pooled", "--json")
    events = [record.value for record in readings(6000, 3, 3)][-1500:]
    x = np.array([[1, *event["x"].values()] for event in events])
    theta = np.linalg.lstsq(x, [event["y"] for event in events])[0]
    assert fit["events"] == 1500 and by_topic.summary == fit
    np.testing.assert_allclose([fit["intercept"], *fit["coefficients"].values()], theta, rtol=1e-9)
    assert pl.read_csv(tmp_path / "all.csv")["key"].to_list() == sorted([0, 1, 2] * 4)


def test_latest_is_fixed_when_a_partition_is_first_taken(group):
    group.send(50)
    assert group.run("--from", "latest").summary["events"]["learned"] == 0
    group.send(30)
    assert group.run("--from", "latest").summary["events"]["learned"] == 30


def test_the_first_event_fixes_the_features_of_every_partition(group, broker):
    broker.fill(group.topic, [Record({"x": {"a": 1}, "y": 1}, b"first", 0)])
    assert group.run().code == 0
    broker.fill(group.topic, [Record({"x": {"a": 1, "b": 2}, "y": 1}, b"second", 1)])
    models = group.run().summary["models"]
    assert [list(model["sgd"]["coefficients"]) for model in models] == [["a"], ["a"]]


def test_an_ignored_field_is_logged_once_for_all_partitions(group, broker):
    broker.fill(group.topic, [Record({"a": 1, "b": 2, "y": 1}, b"%d" % p, p) for p in (0, 1)])
    assert group.run("-x", "a").stderr.count("Fields that are ignored: 'b'") == 1


def test_a_worker_that_loses_the_race_for_the_features_takes_the_winners(group, broker):
    propose = definitions.Group.propose

    def second(agreement, schema):
        propose(copy.copy(agreement), Schema(("a",)))
        propose(agreement, schema)

    group.send(20, keys=2)
    with mock.patch.object(definitions.Group, "propose", second):
        models = group.run().summary["models"]
    assert [(m["events"], list(m["sgd"]["coefficients"])) for m in models] == [(10, ["a"])] * 2


def test_a_mistyped_name_costs_nothing(group):
    group.send(20)
    assert "no event was learned" in group.run("-x", "x.a", "-y", "z").error
    assert group.run().summary["events"] == {"learned": 20, "rejected": 0}


def test_the_cap_on_models_is_for_the_whole_worker(group):
    group.send(80)
    summary = group.run("--max-models", 5).summary
    assert len(summary["models"]) == 5 and summary["rejects"] == {"too_many_models": 30}


def test_labels_find_their_features_across_a_restart(broker):
    labels, predictions = broker.topic(2), unused_name()
    joining = "--id", "id", "--label-timeout", "1h", "--labels-topic", labels

    def send(topic, minute, *events):
        time = 1_700_000_000_000 + minute * 60_000
        broker.fill(topic, [Record(e, b"k%d" % p, p, time) for e in events for p in (0, 1)])

    with Group(broker, 2, *joining, "--predictions-topic", predictions) as group:
        send(group.topic, 0, *({"id": name, "x": {"a": a}} for a, name in enumerate("ABC")))
        send(labels, 1, {"id": "B", "y": 4})
        assert group.run().summary["events"]["waiting"] == 4
        send(labels, 2, {"id": "A", "y": 2}, {"id": "A", "y": 9}, {"id": "D", "y": 9})
        send(group.topic, 200, {"id": "E", "x": {"a": 1}}, {"id": "F", "x": {"a": 1}})
        summary = group.run().summary
    each = {"learned": 2, "predicted": 5, "repeat": 1, "orphan": 1, "expired": 1, "waiting": 2}
    assert summary["events"] == {"rejected": 0} | {name: 2 * count for name, count in each.items()}
    # A and B were both predicted by the untrained model, as 0.
    assert [model["cost"]["mean"] for model in summary["models"]] == [(4**2 + 2**2) / 4] * 2
    for sent in published(broker, predictions).values():
        assert [json.loads(prediction)["id"] for prediction in sent] == list("ABCEF")


def test_a_worker_that_began_before_the_group_had_options_reads_in_the_joins_order(group, broker):
    broker.fill(group.topic, [Record({"id": 1, "x": 1, "y": 1}, b"k", 0)])
    orders, batches = [], KafkaSource.batches

    def note(source, *arguments):
        orders.append(source.order)
        return batches(source, *arguments)

    def let_another_begin(*_, **__):
        with mock.patch.object(run, "warm_up"):
            assert group.run("--id", "id", "--label-timeout", "1h").code == 0
        orders.clear()

    with (
        mock.patch.object(run, "warm_up", let_another_begin),
        mock.patch.object(KafkaSource, "batches", note),
    ):
        assert group.run().summary["events"]["learned"] == 1
    assert orders[-1] == JoinOrder(3_600_000, None)


def test_the_cap_on_waiting_events_is_for_the_whole_worker(group, broker):
    broker.fill(group.topic, [Record({"id": i, "x": 1}, b"%d" % (i % 2), i % 2) for i in range(30)])
    summary = group.run("--id", "id", "--label-timeout", "1h", "--max-waiting", 10).summary
    assert summary["events"]["waiting"] == 10 and summary["rejects"] == {"too_many_waiting": 20}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), "--key @key or --key @partition"),
        (("--key", "machine"), "--key @key or --key @partition"),
        (("--key", "@key", "--state", "here"), "--state is not for"),
        (("--key", "@key", "--predictions", "p.csv"), "--predictions-topic"),
        (("--key", "@key", "--dead-letters", "d.jsonl"), "--dead-letter-topic"),
        (("--key", "@key", "--state-topic", "t"), "two jobs"),
        (("--key", "@key", "--kafka-option", "group.instance.id=a"), "group_instance_id"),
        (("--key", "@key", "--group", "a b"), "--group must be"),
    ],
)
def test_options_that_make_no_sense_are_refused(embedded, options, words):
    arguments = "run", "--brokers", embedded.address, "--topic", "t", "--group", "g"
    assert words in streamfit(*arguments, *options).error


def test_other_options_than_the_groups_are_refused(group, broker):
    group.send(20)
    assert group.run("--window", 300).code == 0
    assert "window 300, not 200" in group.run("--window", 200).error
    assert "features" in group.run("-x", "x.a").error
    assert "its key is @key" in group.run("--key", "@partition").error
    assert f"it reads {group.topic}" in group.run("--topic", broker.topic(2)).error
    other = group.run("--group", unused_name(), "--state-topic", group.state_topic)
    assert f"holds the state of group {group.name}" in other.error
    assert group.run().summary["events"]["learned"] == 20


def test_labels_must_be_partitioned_alike(group, broker):
    labels = "--labels-topic", broker.topic(3), "--id", "id", "--label-timeout", "1h"
    assert "the same partition count" in group.run(*labels).error


@pytest.mark.parametrize(
    ("partitions", "policy", "words"),
    [(3, "delete", "cleanup.policy"), (3, "compact,delete", "cleanup"), (2, "compact", "so 3")],
)
def test_an_unfit_state_topic_is_refused(group, broker, partitions, policy, words):
    broker.topic(partitions, group.state_topic, {"cleanup.policy": policy})
    assert words in group.run().error


def test_a_gap_and_a_recreated_topic_stop_the_group_until_they_are_accepted(group, broker):
    group.send(20)
    assert group.run().code == 0
    group.send(20)
    broker.delete_records(group.topic, 0, 14)
    assert "gap of 4" in group.run().error
    assert group.run("--skip-gaps").summary["events"]["learned"] == 36
    broker.delete_topic(group.topic)
    broker.topic(2, group.topic)
    group.send(100)
    assert "recreated" in group.run().error
    assert group.run("--skip-gaps").summary["events"]["learned"] == 136


def test_a_damaged_or_deleted_state_is_no_fresh_start(group, broker):
    group.send(20)
    assert group.run().code == 0
    broker.fill(group.state_topic, [Record(None, b'model/"m0"#0', 1)])
    assert "records are missing" in group.run().error
    assert "records are missing" in group.inspect().error
    broker.delete_topic(group.state_topic)
    assert "holds no state" in group.run().error


def test_a_state_that_has_lost_its_last_commits_learns_them_again_and_says_so(group, broker):
    group.send(20)
    assert group.run().code == 0
    earlier = [Record(m.value(), m.key(), m.partition()) for m in broker.read(group.state_topic)]
    group.send(10)
    assert "lost" not in group.run().stderr
    models = group.models()
    broker.delete_topic(group.state_topic)
    broker.fill(broker.topic(3, group.state_topic, {"cleanup.policy": "compact"}), earlier)
    assert f"offsets 10 to 14 in partition 1 of {group.topic} are learned" in group.run().stderr
    assert group.models() == models
    assert "lost" not in group.run().stderr


def test_inspect_says_what_is_no_state(group, broker):
    group.send(5)
    assert "there is no topic" in group.inspect().error
    assert "did not write" in streamfit("inspect", group.topic, *broker.arguments).error


def test_inspecting_a_folder_loads_no_kafka(tmp_path):
    events = write_lines(tmp_path / "sales.jsonl", sales(10))
    assert streamfit("replay", events, "--state", tmp_path).code == 0
    command = [sys.executable, "-X", "importtime", "-m", "streamfit", "inspect", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    assert "numpy" in done.stderr and "kafka.consumer" not in done.stderr
