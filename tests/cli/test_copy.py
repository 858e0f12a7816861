"""`streamfit state copy`, on real Kafka. One process that read it all is the measure."""

import re
import shlex

import pytest

from streamfit.state.folder import load
from streamfit.state.moving import merged
from streamfit.state.topic import read_all
from tests.support.commands import saved_models, streamfit, write_lines
from tests.support.groups import Group, published, readings
from tests.support.kafka_topics import Record, unused_name
from tests.support.killing import killer

KEYS = 24
CRC32, MURMUR2 = "consistent_random", "murmur2_random"
START = 1_700_000_000_000


def send(group, count, partitioner=CRC32):
    """The producer chooses the partitions. Rising times give one process the same order."""
    records = enumerate(readings(count, KEYS, 1, group.sent), START + group.sent)
    timed = (record._replace(partition=-1, timestamp=time) for time, record in records)
    group.broker.fill(group.topic, timed, partitioner=partitioner)
    group.sent += count


def grow(group, count):
    group.broker.add_partitions(group.topic, count)
    group.partitions = count


def copy(broker, source, *options):
    return streamfit("state", "copy", source, *broker.arguments, "--json", *options)


def history(tmp_path, count, *options):
    """A folder that has learned the first readings from a file."""
    events = (r.value | {"machine": r.key.decode()} for r in readings(count, KEYS, 1))
    path, folder = write_lines(tmp_path / "history.jsonl", events), tmp_path / "trained"
    assert streamfit("replay", path, "--state", folder, *options).code == 0
    return folder


def test_a_topic_goes_from_4_to_6_partitions_and_every_model_and_event_is_kept(broker, tmp_path):
    predictions = broker.topic()
    with Group(broker, 4) as group:
        send(group, 480)
        broker.fill(group.topic, [Record(b"{", b"m0", timestamp=START + 480)])
        assert group.run("--predictions-topic", predictions).code == 0
        # The workers are stopped, but the producers go on: before the change, and after it.
        send(group, 120)
        grow(group, 6)
        send(group, 120)

        moved = copy(broker, group.name, "--to-group", group.name)
        assert moved.summary["models"] == KEYS and all(moved.summary["models_by_partition"])
        send(group, 240)
        result = group.run()

        assert result.summary["events"] == {"learned": 960, "rejected": 1}
        assert result.summary["rejects"] == {"malformed": 1} and "split" not in result.stderr
        assert group.models() == group.models_of_one_process(tmp_path)
        assert [len(own) for own in published(broker, predictions).values()] == [40] * KEYS


def test_one_process_goes_from_4_to_6_partitions_with_no_copy(broker, tmp_path):
    with Group(broker, 4) as group:
        send(group, 480)
        group.models_of_one_process(tmp_path / "grown")
        grow(group, 6)
        send(group, 480)
        grown = group.models_of_one_process(tmp_path / "grown")
        assert len(grown) == KEYS and grown == group.models_of_one_process(tmp_path / "at once")
        assert load(tmp_path / "grown").metadata.outcomes == {"learned": 960}


def test_the_command_that_a_worker_prints_mends_the_keys_that_added_partitions_split(
    broker, tmp_path
):
    with Group(broker, 2, "--lag=y:1") as group:
        send(group, 120, MURMUR2)
        assert group.run().code == 0
        for count in 3, 4:  # Some keys go back to their first partition.
            grow(group, count)
            send(group, 240, MURMUR2)
            result = group.run()
            assert "split keys" in result.stderr
            command = re.search(r"run: streamfit (.*)", result.stderr)[1]
            assert streamfit(*shlex.split(command)).code == 0
        send(group, 120, MURMUR2)
        result = group.run()
        assert result.summary["events"]["learned"] == 720 and "split" not in result.stderr
        assert group.models() == group.models_of_one_process(tmp_path)


def test_a_group_moves_to_a_topic_with_fewer_partitions_once_it_has_read_its_own(broker):
    with Group(broker, 3) as old, Group(broker, 2) as new:
        send(old, 240)
        assert old.run().code == 0
        send(old, 48)
        target = "--to-group", new.name, "--topic", new.topic
        assert copy(broker, old.name, *target).summary["events"]["learned"] == 288
        send(new, 48)
        assert [model["events"] for model in new.run().summary["models"]] == [14] * KEYS
        assert old.inspect().summary["events"]["learned"] == 240
        assert "already has a state" in copy(broker, old.name, *target).error
        assert "a new name" in copy(broker, old.name, "--to-group", old.name, *target[2:]).error


def test_a_folder_trained_on_files_goes_on_in_a_group(broker, tmp_path):
    folder = history(tmp_path, 480, "--key=machine", "--window=100", "--curve=a")
    with Group(broker, 3) as group:
        target = "--to-group", group.name
        assert "give --topic" in copy(broker, folder, *target).error
        target += "--topic", group.topic
        assert "give --partitioner" in copy(broker, folder, *target).error
        group.sent = 480
        send(group, 240, MURMUR2)
        assert "--from earliest" in copy(broker, folder, *target).error

        copied = copy(broker, folder, *target, "--from=earliest")
        assert copied.summary["events"]["learned"] == 480 and "is murmur2" in copied.stderr
        assert group.models() == saved_models(folder)
        assert group.run().summary["events"]["learned"] == 720
        assert group.models() == group.models_of_one_process(folder, "--from=earliest")


def test_a_running_group_is_backed_up_to_a_folder_which_goes_on_alone(broker, tmp_path):
    with Group(broker, 3, "--checkpoint-every=0.2") as group:
        send(group, 240)
        worker, backup = group.start(), tmp_path / "backup"
        worker.wait_for(lambda: group.committed() == 240)
        assert copy(broker, group.name, "--to-folder", backup).summary["models"] == KEYS
        assert saved_models(backup) == group.models()
        assert "a new folder" in copy(broker, group.name, "--to-folder", backup).error
        assert "stop them" in copy(broker, group.name, "--to-group", group.name).error

        send(group, 120)
        worker.wait_for(lambda: group.committed() == 360)
        assert group.models_of_one_process(backup) == group.models()


def test_waiting_features_and_labels_find_each_other_after_a_move(broker, tmp_path):
    labels = broker.topic(2)
    with Group(broker, 2, "--id=id", "--label-timeout=1h", "--labels-topic", labels) as group:

        def emit(topic, numbers, fields):
            events = (({"id": n} | fields, b"m%d" % (n % KEYS)) for n in numbers)
            broker.fill(topic, [Record(*event) for event in events])

        features, label = {"x": {"a": 1}}, {"y": 2}
        emit(group.topic, range(96), features)
        emit(labels, [*range(24), *range(96, 120)], label)
        assert group.run().summary["events"]["waiting"] == 96
        grow(group, 3)
        broker.add_partitions(labels, 3)
        emit(labels, range(24, 48), label)  # Most of these miss their features.
        assert group.run().summary["events"]["learned"] < 48

        events = copy(broker, group.name, "--to-group", group.name).summary["events"]
        assert (events["learned"], events["waiting"]) == (48, 72)
        assert copy(broker, group.name, "--to-folder", tmp_path).summary["events"] == events
        emit(labels, range(96), label)
        emit(group.topic, range(96, 120), features)
        alone = streamfit(*group.common, "--state", tmp_path, "--until-end")
        for summary in group.run().summary, alone.summary:
            counts = {name: summary["events"][name] for name in ("learned", "repeat", "waiting")}
            assert counts == {"learned": 120, "repeat": 48, "waiting": 0}
            assert [model["events"] for model in summary["models"]] == [5] * KEYS


@pytest.mark.long
def test_kill_9_at_any_point_of_a_copy_leaves_the_old_state_or_the_new_one(broker, tmp_path):
    with Group(broker, 2) as group, killer() as killed_at:
        send(group, 120)
        assert group.run().code == 0
        send(group, 48)
        grow(group, 3)

        def state():
            return [dict(parts) for parts in read_all(broker.options, group.name)]

        command = "state", "copy", group.name, *broker.arguments
        old, step = state(), 1
        while killed_at(step, *command, "--to-group", group.name) and state() == old:
            assert group.committed() == 120
            step += 1
        assert step > 2 * group.partitions and len(state()) == 3
        send(group, 48)
        assert group.run().summary["events"]["learned"] == 216
        assert group.models() == group.models_of_one_process(tmp_path / "alone")

        # A worker need not wait for the transaction that a killed copy has left open.
        assert killed_at(step // 2, *command, "--to-group", group.name)
        send(group, 24)
        assert group.run().summary["events"]["learned"] == 240

        backup, step = tmp_path / "backup", 1
        while killed_at(step, *command, "--to-folder", backup):
            if (backup / "checkpoint").exists():
                break
            assert streamfit("inspect", backup).error
            step += 1
        assert step > 2 and saved_models(backup) == group.models()


def test_a_copy_that_must_read_avro_asks_for_the_registry(broker):
    with Group(broker, 1) as old:
        send(old, 24)
        assert old.run().code == 0
        broker.fill(old.topic, [Record(b"\0\0\0\0\1\2", b"m0")])
        moving = "--to-group", unused_name(), "--topic", broker.topic(1)
        assert "--schema-registry" in copy(broker, old.name, *moving).error


def test_a_folder_is_copied_to_a_folder_without_kafka(tmp_path):
    folder = history(tmp_path, 48, "--key=machine")
    assert streamfit("state", "copy", folder, "--to-folder", tmp_path / "new").code == 0
    assert saved_models(tmp_path / "new") == saved_models(folder)


@pytest.mark.parametrize(
    ("keys", "cure"), [((), "train it with --key"), (("--key=machine", "--key=x.a"), "--key @key")]
)
def test_a_group_needs_to_know_its_message_key(tmp_path, keys, cure):
    folder = history(tmp_path, 48, "-x", "b", *keys)
    assert cure in streamfit("state", "copy", folder, "--to-group=new", "--topic=any").error


def test_models_stay_paused_that_were_paused_in_one_partition(tmp_path):
    first, second = (load(state) for state in [history(tmp_path, 48, "--key=machine")] * 2)
    first.delete_models(["m0"])
    second.delete_models(first.models.keys())
    second.metadata.repairs.paused.put(None, True)
    whole = merged([first, second])
    assert [key for key in whole.models.keys() if key in whole.metadata.repairs.paused] == ["m0"]  # noqa: SIM118


def test_the_events_that_a_copy_reads_make_no_key_idle(broker):
    with Group(broker, 2, "--expire-after=200ms") as group:
        send(group, 240)
        group.run()
        # Both partitions have a backlog, but the copy reads only the one with a misplaced record.
        send(group, 1200)
        home = next(each.partition() for each in broker.read(group.topic) if each.key() == b"m0")
        [stray] = readings(1, KEYS, 1)
        broker.fill(group.topic, [stray._replace(partition=1 - home, timestamp=START + 1440)])
        assert copy(broker, group.name, "--to-group", group.name).summary["models"] == KEYS
        assert sum(model["events"] for model in group.run().summary["models"]) == 1441
