"""A group's output topics, on real Kafka."""

import pytest

from streamfit.config.group import topic_of
from tests.support.groups import Group, published, settle
from tests.support.kafka_topics import WAIT, Record, unused_name, wait_until


@pytest.fixture
def group(broker):
    with Group(broker) as made:
        yield made


def test_workers_that_name_no_outputs_publish_to_the_groups_and_follow_a_change(broker, tmp_path):
    old, new, theirs = unused_name(), unused_name(), unused_name()
    with Group(broker, 4) as group:
        workers = [group.start()]
        settle(group, workers)
        workers.append(group.start("--predictions-topic", old))
        settle(group, workers)
        group.send(2000)
        wait_until(lambda: group.committed() == 2000)
        wait_until(lambda: len(broker.read(old)) == 2000)

        workers.append(group.start("--predictions-topic", new, "--change-outputs"))

        def have_changed_while_events_come():
            group.send(40)
            return all(new in worker.log for worker in workers)

        wait_until(have_changed_while_events_come, 2 * WAIT)
        group.send(400)
        wait_until(lambda: group.committed() == group.sent)
        assert [worker.stop().code for worker in workers] == [0, 0, 0]
        assert group.models() == group.models_of_one_process(
            tmp_path, "--predictions-topic", theirs
        )
    before, after = published(broker, old), published(broker, new)
    assert {key: before[key] + after[key] for key in before} == published(broker, theirs)
    assert len(broker.read(new)) >= 400


def test_outputs_are_added_changed_and_removed_only_on_purpose(group, broker):
    predictions, models, letters = unused_name(), unused_name(), unused_name()

    def run(*options):
        group.send(10)
        broker.fill(group.topic, [Record(b"{", b"m0", 0)])
        result = group.run(*options)
        assert result.code == 0, result.stderr
        return result

    run("--predictions-topic", predictions)
    other = unused_name()
    assert f"topic is {predictions}" in group.run("--predictions-topic", other).error
    assert "has no --models-topic" in group.run("--models-topic", other).error
    assert "--change-outputs" in group.run("--dead-letter-topic", other).error
    assert "two jobs" in group.run("--models-topic", predictions, "--change-outputs").error
    assert other not in broker.topics()
    run("--dead-letter-topic", topic_of(group.name, "dead-letters"))
    run("--models-topic", models, "--dead-letter-topic", letters, "--change-outputs")
    run()
    run("--predictions-topic", "", "--change-outputs")
    assert "has no --predictions" in group.run("--predictions-topic", predictions).error
    assert run().summary["events"] == {"learned": 60, "rejected": 6}
    assert [len(broker.read(topic)) for topic in (predictions, models, letters)] == [40, 32, 4]


def test_a_group_of_version_1_takes_each_output_from_the_first_worker_that_names_it(broker, old):
    predictions, models = unused_name(), unused_name()
    for options in (), ("--models-topic", models), ("--predictions-topic", predictions):
        assert old.run(broker, "--skip-gaps", *options).code == 0
    broker.fill(old.TOPIC, old.events(0, 1000))
    assert old.run(broker).code == 0
    assert len(broker.read(predictions)) == 1
    assert "disagrees" in old.run(broker, "--models-topic", unused_name()).error
