"""Partitions that are added to a group's topics, on real Kafka."""

from unittest import mock

import kafka
import pytest
from kafka import errors

from streamfit.runtime.group.partitions import HEAD_START
from tests.support.groups import Group, owned, readings, settle
from tests.support.kafka_topics import Record, wait_until

EVENT = {"x": {"a": 1, "b": 1}, "y": 1}


def grow(group, count):
    group.broker.add_partitions(group.topic, count)
    group.partitions = count


def events_by_key(summary):
    return {model["key"]: model["events"] for model in summary["models"]}


@pytest.mark.long
def test_running_workers_take_up_new_partitions(broker, tmp_path):
    with Group(broker, 2, "--checkpoint-every", 0.2, key="@partition") as group:
        workers = [group.start(), group.start()]
        settle(group, workers)
        group.send(200)
        wait_until(lambda: group.committed() == 200)
        grow(group, 4)
        group.send(400)
        wait_until(lambda: group.committed() == 600)
        settle(group, workers)
        assert [worker.stop().code for worker in workers] == [0, 0]
        assert len(group.models()) == 4
        assert group.models() == group.models_of_one_process(tmp_path)


def test_a_partition_added_while_stopped_is_read_from_its_start(broker):
    with Group(broker, 2, "--from", "latest", key="@partition") as group:
        group.send(50)
        assert group.run().summary["events"]["learned"] == 0
        for count in 3, 4:  # First before the group has a definition, and then after.
            grow(group, count)
            group.send(10 * count, keys=count)
            summary = group.run().summary
        assert events_by_key(summary) == {"0": 20, "1": 20, "2": 20, "3": 10}


def test_a_key_that_has_moved_is_answered_by_its_old_model_until_the_new_one_has_settled(broker):
    with Group(broker) as group:
        broker.fill(group.topic, readings(6 * HEAD_START, 2, 2))
        assert group.run().code == 0
        grow(group, 3)
        for sent, answering in (HEAD_START, 3 * HEAD_START), (1, HEAD_START + 1):
            broker.fill(group.topic, [Record(EVENT, b"m0", 2)] * sent + [Record(EVENT, b"m1", 0)])
            for result in group.run(), group.inspect():
                assert events_by_key(result.summary) == {"m0": answering, "m1": 3 * HEAD_START}
        assert result.summary["events"]["learned"] == 7 * HEAD_START + 3


def test_a_model_that_was_left_behind_does_not_come_back_with_the_next_addition(broker):
    with Group(broker, 1) as group:
        for partition, sent in enumerate([3 * HEAD_START, 2 * HEAD_START]):
            broker.fill(group.topic, [Record(EVENT, b"m0", partition)] * sent)
            assert events_by_key(group.run().summary) == {"m0": sent}
            grow(group, partition + 2)
        broker.fill(group.topic, [Record(EVENT, b"m0", 2)])
        for result in group.run(), group.inspect():
            assert events_by_key(result.summary) == {"m0": 2 * HEAD_START}
        assert "'m0' has models in partitions 0, 1 and 2," in result.stderr


def test_a_new_partition_waits_for_that_of_the_labels_while_the_others_go_on(broker):
    labels = broker.topic(1)
    joining = "--id", "id", "--label-timeout", "1h", "--labels-topic", labels
    with Group(broker, 1, *joining, key="@partition") as group:

        def send_pair(name, partition):
            broker.fill(group.topic, [Record({"id": name, "x": {"a": 1}}, None, partition)])
            broker.fill(labels, [Record({"id": name, "y": 1}, None, partition)])

        send_pair("first", 0)
        assert group.run().summary["events"]["learned"] == 1
        grow(group, 2)
        broker.fill(group.topic, [Record({"id": "early", "x": {"a": 1}}, None, 1)])
        assert "the same partition count" in group.run().error
        worker = group.start()
        send_pair("second", 0)
        worker.wait_for(lambda: worker.events() == 2)
        worker.wait_for(lambda: "the same partition count" in worker.get("/readyz").text)
        assert owned(worker) == {0}
        broker.add_partitions(labels, 2)
        broker.fill(labels, [Record({"id": "early", "y": 1}, None, 1)])
        worker.wait_for(lambda: worker.events() == 3 and worker.get("/readyz").is_success)


def test_a_state_topic_that_may_not_be_altered_can_be_given_its_partitions(broker):
    refusal = errors.TopicAuthorizationFailedError()
    with (
        Group(broker, key="@partition") as group,
        mock.patch.object(kafka.KafkaAdminClient, "create_partitions", side_effect=refusal),
    ):
        group.send(20)
        assert group.run().code == 0
        grow(group, 3)
        group.send(30, keys=3)
        assert f"{group.state_topic} cannot be given 4" in group.run().error
        assert group.inspect().summary["events"]["learned"] == 40
        broker.add_partitions(group.state_topic, 9)
        assert group.run().summary["events"]["learned"] == 50


def test_fewer_partitions_than_the_group_began_with_are_refused(broker):
    with Group(broker) as group:
        group.send(20)
        assert group.run().code == 0
        broker.delete_topic(group.topic)
        broker.topic(1, group.topic)
        assert "changed from 2 to 1" in group.run("--skip-gaps").error


def test_a_group_of_version_1_goes_on_past_a_stray_record_and_a_new_partition(broker, old):
    saved, _ = old.load(1)
    broker.add_partitions(old.TOPIC, 3)
    strays = [Record(EVENT | {"id": "stray"}, b"m0", p, 10**12 + 100) for p in (1, 2)]
    broker.fill(old.TOPIC, strays)
    result = old.run(broker, "--skip-gaps")
    assert result.summary["events"]["learned"] == saved["events"]["learned"] + 2
    assert events_by_key(result.summary) == events_by_key(saved)
    assert "'m0' has models in partitions 0" in result.stderr
