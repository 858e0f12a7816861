"""Keys that come in several partitions, on real Kafka."""

import json
import re

import httpx
import numpy as np
import polars as pl

from streamfit.runtime.group.catalog import ENTRY, PAGE
from streamfit.runtime.group.keys import _stale_pages
from tests.support.groups import Group, owned, settle
from tests.support.kafka_topics import Record, unused_name, wait_until

EVENT = {"x": {"a": 1, "b": 1}, "y": 1}


def events_by_key(summary):
    counts = {model["key"]: model["events"] for model in summary["models"]}
    assert len(counts) == len(summary["models"])
    return counts


def latest_published(broker, topic):
    return {m.key().decode(): json.loads(m.value())["events"] for m in broker.read(topic)}


def metric(worker, name):
    return float(re.search(rf"^streamfit_{name} (.*)", worker.get("/metrics").text, re.M)[1])


def ask(worker, key):
    """The events of the model that answers, or the refusal's status."""
    answer = httpx.post(worker.url + "/predict", json=EVENT | {"@key": key})
    return answer.json()["model_events"] if answer.is_success else answer.status_code


def test_a_stray_record_is_learned_and_the_larger_model_answers(broker, tmp_path):
    models, stray = unused_name(), Record(EVENT, b"7", 1)
    with Group(broker, 3, "--models-topic", models) as group:
        broker.fill(group.topic, [Record(EVENT, b"7", 2)] * 10 + [Record(EVENT, b"7.0", 1)] * 2)
        assert "split" not in group.run().stderr
        broker.fill(group.topic, [stray])
        for result in group.run(), group.inspect("--export", tmp_path / "all.csv"):
            assert result.summary["events"] == {"learned": 13, "rejected": 0}
            assert events_by_key(result.summary) == {"7": 10, "7.0": 2}
            assert "1 split key: '7' has models in partitions 1 and 2" in result.stderr
        assert set(pl.read_csv(tmp_path / "all.csv")["events"]) == {10, 2}
        assert group.inspect("--pooled").summary["events"] == 13
        sevens = [message for message in broker.read(models) if message.key() == b"7"]
        assert {json.loads(message.value())["events"] for message in sevens} == {10}

        broker.fill(group.topic, [stray] * 10)
        assert events_by_key(group.run().summary) == {"7": 11, "7.0": 2}
        assert latest_published(broker, models) == {"7": 11, "7.0": 2}


def test_two_workers_agree_on_one_stray_key_among_many(broker):
    models = unused_name()
    with Group(broker, 2, "--checkpoint-every", 0.1, "--models-topic", models) as group:
        workers = [group.start(), group.start()]
        settle(group, workers)
        first, second = sorted(workers, key=lambda worker: min(owned(worker)))
        group.send(1800, keys=600)
        wait_until(lambda: group.committed() == 1800)

        def agree(leader, other, events):
            wait_until(lambda: (ask(leader, "m598"), ask(other, "m598")) == (events, 421))
            wait_until(lambda: latest_published(broker, models)["m598"] == events)
            wait_until(lambda: [metric(worker, "split_keys") for worker in workers] == [1, 1])
            pages = [worker.get("/api/models?key=m598").json() for worker in (leader, other)]
            assert [page["total"] for page in pages] == [1, 0]

        broker.fill(group.topic, [Record(EVENT, b"m598", 1)])
        agree(first, second, 3)
        wait_until(lambda: metric(second, "outranked_events_total") == 1)
        assert metric(first, "outranked_events_total") == 0
        broker.fill(group.topic, [Record(EVENT, b"m598", 1)] * 3)
        agree(second, first, 4)

        # A key that is new in both partitions is published by both, before either knows.
        broker.fill(group.topic, [Record(EVENT, b"new", p) for p in (0, 0, 1)])
        wait_until(lambda: ask(second, "new") == 421 and group.committed() == 1807)
        wait_until(lambda: latest_published(broker, models)["new"] == 2)
        assert "'m598' has models in partitions 0 and 1" in first.log
        assert "m598" not in events_by_key(first.stop().summary)
        settle(group, [second])
        assert (ask(second, "m598"), ask(second, "new")) == (4, 2)
        assert metric(second, "split_keys") == 2 and second.events() == 1807


def test_a_page_of_keys_is_sent_again_only_if_it_could_mislead():
    listed = np.array([(number, 10) for number in range(4 * PAGE)], ENTRY)
    entries = listed.copy()
    entries["events"] = 20
    assert _stale_pages(listed, entries, []) == []
    entries["events"][0] = 21
    assert _stale_pages(listed, entries, [2 * PAGE]) == [0, 2]
    assert _stale_pages(listed[:-1], listed, []) == [3]
    assert _stale_pages(listed, listed[PAGE:], []) == [0, 1, 2, 3]
