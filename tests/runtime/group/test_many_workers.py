"""Several workers at once, on real Kafka."""

import re
import signal
import time

import httpx
import pytest

from tests.support.groups import Group, Storm, owned, published, settle
from tests.support.kafka_topics import unused_name, wait_until


def keys_shown(worker):
    return set(re.findall(r'key="(\w+)"', worker.get("/metrics").text))


@pytest.mark.long
def test_faults_leave_the_models_and_predictions_of_one_process(broker, tmp_path):
    ours, theirs = broker.topic(2), broker.topic(2)
    with Group(broker, 6, "--window", 300) as group:
        storm = Storm(group, 0, "--predictions-topic", ours, "--checkpoint-every", 0.3)
        for fault in storm.plan(5):
            storm.strike(fault, events=6000, keys=30)
        storm.end()
        alone = group.models_of_one_process(tmp_path, "--predictions-topic", theirs)
        assert len(alone) == 30 and group.models() == alone
        assert group.inspect().summary["events"]["learned"] == 30_000
    assert published(broker, ours) == published(broker, theirs)


@pytest.mark.long
def test_keys_move_with_their_partitions_and_an_old_owner_overwrites_nothing(broker, tmp_path):
    def ask(worker, key):
        event = {"x": {"a": 1, "b": 1}, "@key": key}
        return httpx.post(worker.url + "/predict", json=event).status_code

    with Group(broker, 2, "--checkpoint-every", 3600) as group:
        first = group.start()
        group.send(400, keys=2)
        first.wait_for(lambda: first.events() == 400)
        assert keys_shown(first) == {"m0", "m1"} and ask(first, "other") == 404

        second = group.start()
        settle(group, [first, second])
        [kept], [moved] = owned(first), owned(second)
        assert (keys_shown(first), keys_shown(second)) == ({f"m{kept}"}, {f"m{moved}"})
        assert (ask(first, f"m{moved}"), ask(second, f"m{moved}")) == (421, 200)
        assert [worker.get("/readyz").status_code for worker in (first, second)] == [200, 200]
        assert 'outcome="learned"} 200' not in second.get("/metrics").text, "it learned them again"

        # The first worker sleeps on 200 events that it has not committed, and wakes far behind.
        first.process.send_signal(signal.SIGSTOP)
        group.send(400, keys=2)
        second.wait_for(lambda: second.events() == 800)
        assert second.stop().summary["events"]["learned"] == 800
        first.process.send_signal(signal.SIGTERM)
        first.process.send_signal(signal.SIGCONT)
        assert first.wait().code == 0
        assert group.models() == group.models_of_one_process(tmp_path)


def test_a_worker_is_not_ready_until_an_open_transaction_has_let_it_restore(broker):
    with Group(broker, 1) as group:
        group.send(10)
        assert group.run().code == 0
        stranger = broker.producer(transactional_id=unused_name())
        stranger.init_transactions()
        worker = group.start("--checkpoint-every", 0)
        settle(group, [worker])
        stranger.begin_transaction()
        stranger.produce(group.state_topic, b"never committed", b"stray", 1)
        stranger.flush()
        group.send(10)
        wait_until(lambda: group.committed() == 20)
        assert worker.stop().code == 0

        heir = group.start()
        assert "restoring" in heir.get("/readyz").text
        time.sleep(2)
        assert heir.get("/readyz").status_code == 503
        stranger.abort_transaction()
        settle(group, [heir])
        assert heir.events() == 20
        assert 'outcome="learned"} 10' not in heir.get("/metrics").text, "it took the older state"


@pytest.mark.long
def test_a_worker_is_not_ready_while_its_broker_is_frozen(broker):
    with Group(broker, 1, "--checkpoint-every", 0.1) as group:
        worker = group.start()
        group.send(10)
        wait_until(lambda: group.committed() == 10 and worker.get("/readyz").status_code == 200)
        broker.freeze()
        try:
            worker.wait_for(lambda: worker.get("/readyz").status_code == 503)
            assert worker.get("/healthz").status_code == 200
        finally:
            broker.thaw()
        group.send(10)
        wait_until(lambda: group.committed() == 20 and worker.get("/readyz").status_code == 200)
