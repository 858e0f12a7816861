"""What becomes of a worker when one of its tasks fails, or a commit is slow."""

import gc
import json
import struct
import threading
import time
import weakref
from unittest import mock

import pytest
from kafka import TopicPartition, errors

from streamfit.errors import LostError, StoppedError
from streamfit.kafka.internals import BatchConsumer, BatchProducer
from streamfit.runtime.group.assignment import GroupAssignment
from streamfit.runtime.group.keys import PartitionKeys
from streamfit.runtime.group.store import TopicStore
from streamfit.runtime.service import Service
from streamfit.runtime.task import Task
from tests.support.groups import Group, readings, settle
from tests.support.kafka_topics import wait_until
from tests.support.registry import RegistryServer


@pytest.fixture
def group(broker):
    with Group(broker) as made:
        made.send(80)
        assert made.run().code == 0
        made.send(80)
        yield made


def after(kind, name, action):
    """Call `action` with the object and the result, after each call of a method."""
    stock = getattr(kind, name)

    def method(self, *arguments):
        result = stock(self, *arguments)
        action(self, result)
        return result

    return mock.patch.object(kind, name, method)


def test_a_failed_task_is_freed_before_its_partition_is_restored(group):
    restored, alive, commit = [], [], BatchProducer.commit_transaction
    faults = [errors.ProducerFencedError()]

    def note(store, state):
        alive.append(sum(models() is not None for models in restored))
        restored.append(weakref.ref(state.models))

    def fail_once(producer):
        if faults:
            raise faults.pop()
        commit(producer)

    gc.disable()
    try:
        with (
            after(TopicStore, "restore", note),
            mock.patch.object(BatchProducer, "commit_transaction", fail_once),
        ):
            assert group.run().summary["events"]["learned"] == 160
    finally:
        gc.enable()
    assert alive[2:] == [1]


def test_a_task_that_fails_at_a_stop_does_not_cost_the_others_their_work(group):
    process, learned = GroupAssignment.process, []

    def stop_and_fail(assignment, task, batch, decoded):
        process(assignment, task, batch, decoded)
        learned.extend([task] if decoded else [])
        if len(learned) == 2:
            with mock.patch.object(Task, "process", side_effect=LostError("fenced")):
                process(assignment, task, batch, decoded)
            raise StoppedError

    with mock.patch.object(GroupAssignment, "process", stop_and_fail):
        assert group.run().code == 0
    assert group.committed() == 120


def test_a_worker_is_alive_but_not_ready_while_a_commit_hangs(group):
    services, seen, commit = [], [], BatchProducer.commit_transaction
    is_first = threading.Lock()

    def hang(producer):
        if is_first.acquire(blocking=False):
            time.sleep(3.5)
            seen.append((services[0].unready(), time.monotonic() - services[0].health.heartbeat))
        commit(producer)

    with (
        after(Service, "new_task", lambda service, _: services.append(service)),
        mock.patch.object(BatchProducer, "commit_transaction", hang),
    ):
        assert group.run().code == 0
    [(problem, silence)] = seen
    assert "does not answer" in (problem or "") and silence < 2


def test_a_worker_takes_over_with_the_schemas_it_knows_while_the_registry_is_down(broker):
    def record(name, **fields):
        listed = [{"name": field, "type": kind} for field, kind in fields.items()]
        return {"type": "record", "name": name, "fields": listed}

    def in_avro(event):
        return b"\0" + (1).to_bytes(4) + struct.pack("<3d", *event["x"].values(), event["y"])

    def send(first):
        records = (r._replace(value=in_avro(r.value)) for r in readings(80, 8, 2, first))
        broker.fill(group.topic, records)
        wait_until(lambda: group.committed() == first + 80)

    with RegistryServer() as registry, Group(broker, 2, "--checkpoint-every=0.2") as group:
        schema = record("reading", x=record("x", a="double", b="double"), y="double")
        registry.register("readings", {"schema": json.dumps(schema)})
        workers = [group.start("--schema-registry", registry.url) for _ in range(2)]
        settle(group, workers)
        send(0)
        assert len(registry.requests) >= 2
        registry.failure = 503
        assert workers[0].stop().code == 0
        send(80)
        assert group.inspect().summary["events"] == {"learned": 160, "rejected": 0}


def test_late_word_of_lost_records_in_a_partition_that_has_gone_is_ignored(group):
    faults = [errors.LogTruncationError({TopicPartition(group.topic, 7): None})]
    fetch = BatchConsumer.fetch

    def fail_once(consumer, wanted, *arguments):
        if faults and TopicPartition(group.topic, 0) in wanted:
            raise faults.pop()
        return fetch(consumer, wanted, *arguments)

    with mock.patch.object(BatchConsumer, "fetch", fail_once):
        assert group.run().summary["events"]["learned"] == 160
    assert not faults


def test_a_batch_costs_no_look_at_the_keys_of_every_partition(broker, monkeypatch):
    monkeypatch.setattr("streamfit.runtime.group.keys._SECONDS", 1000)
    looks = []
    with Group(broker, 12) as group, after(PartitionKeys, "settle", lambda *_: looks.append(1)):
        group.send(240, keys=12)
        assert group.run("--checkpoint-every", 1000).summary["events"]["learned"] == 240
    assert len(looks) < 12 * 12
