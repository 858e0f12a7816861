"""A group that pairs late labels on three brokers, while workers and brokers fail."""

import contextlib
import json
import threading
import time
from collections import deque

import confluent_kafka

from tests.support.groups import Group, Storm, published, readings, settle
from tests.support.kafka_topics import WAIT, Record, wait_until

SAFE = {"min.insync.replicas": "2"}
PAIRING = ["--id", "id", "--label-timeout", "1d"]


class LateLabels(threading.Thread):
    """Sends features and their labels to two topics without a break, until `finish`.

    The bits of a model depend on the order of its features and labels, which two live topics do not
    fix. So a partition gets them in turns, each as soon as the group has committed the last.
    """

    LATE_TURNS = 2

    def __init__(self, group, labels_topic, keys, turn_size):
        super().__init__(daemon=True)
        self._group, self._labels_topic = group, labels_topic
        self._keys, self._turn_size = keys // group.partitions, turn_size
        numbers = range(group.partitions)
        self._ends = {(topic, p): 0 for topic in (group.topic, labels_topic) for p in numbers}
        self._unlabelled = {p: deque() for p in numbers}
        self._sent_at = dict.fromkeys(numbers, time.monotonic())
        self._finishing, self._aborted = threading.Event(), threading.Event()
        self._timestamp, self._failures = 0, []
        self.pairs = 0
        self.waits = []
        """For each turn, its partition, when it was sent, and when it was seen to be committed."""

    def finish(self):
        """Send the labels that are still due, and wait until all is committed."""
        self._finishing.set()
        self.join(3 * WAIT)
        assert not self.is_alive() and not self._failures, self._failures

    def close(self):
        self._aborted.set()
        self.join()

    def await_progress(self):
        """Wait until every partition has committed something that is sent from now on."""
        now, seen = time.monotonic(), len(self.waits)

        def have_moved():
            assert self.is_alive() and not self._failures, self._failures
            return {p for p, sent, _ in self.waits[seen:] if sent > now} == self._sent_at.keys()

        wait_until(have_moved, 3 * WAIT)

    def longest_wait(self, since):
        return max(done - max(sent, since) for _, sent, done in self.waits if done > since)

    def run(self):
        # By default this client would wait a minute for a frozen broker.
        quick = {"socket_timeout_ms": 3000, "reconnect_backoff_max_ms": 200}
        producer = self._group.broker.producer(
            **quick, request_timeout_ms=2000, topic_metadata_refresh_interval_ms=1000
        )
        asker = self._group.broker.consumer(
            **quick, group_id=self._group.name, isolation_level="read_uncommitted"
        )
        asked = [confluent_kafka.TopicPartition(*partition) for partition in self._ends]
        unfinished = set(self._unlabelled)
        with contextlib.closing(asker):
            while unfinished and not self._aborted.wait(0.05):
                producer.poll(0)
                with contextlib.suppress(confluent_kafka.KafkaException):
                    behind = {
                        p.partition
                        for p in asker.committed(asked, 1)
                        if max(p.offset, 0) < self._ends[p.topic, p.partition]
                    }
                    for partition in unfinished - behind:
                        if not self._send_turn(producer, partition):
                            unfinished.remove(partition)

    def _send_turn(self, producer, partition):
        self.waits.append((partition, self._sent_at[partition], now := time.monotonic()))
        self._sent_at[partition], unlabelled = now, self._unlabelled[partition]
        if len(unlabelled) > (0 if self._finishing.is_set() else self.LATE_TURNS):
            topic, messages = self._labels_topic, unlabelled.popleft()
        elif self._finishing.is_set():
            return False
        else:
            topic, (messages, labels) = self._group.topic, self._new_pairs(partition)
            unlabelled.append(labels)
        self._timestamp = max(self._timestamp + 1, time.time_ns() // 1_000_000)
        for key, value in messages:
            producer.produce(
                topic, json.dumps(value), key, partition, self._delivered, timestamp=self._timestamp
            )
        self._ends[topic, partition] += len(messages)
        return True

    def _new_pairs(self, partition):
        features, labels = [], []
        for number, record in enumerate(readings(self._turn_size, self._keys, 1, self.pairs)):
            key, name = record.key + b"p%d" % partition, str(self.pairs + number)
            features.append((key, {"id": name, "x": record.value["x"]}))
            labels.append((key, {"id": name, "y": record.value["y"]}))
        self.pairs += self._turn_size
        return features, labels

    def _delivered(self, error, _):
        if error:
            self._failures.append(error)


class ClusterStorm(Storm):
    """`pauses` has, for each kind of a broker's fault, the longest that any partition waited."""

    faults = (
        *("join", "leave", "kill", "freeze"),
        *("rolling_restart", "leader_kill", "frozen_broker", "outage"),
    )

    def __init__(self, group, feed, seed, *options):
        super().__init__(group, seed, *options)
        self._feed, self._cluster = feed, group.broker
        self.pauses = {}
        settle(group, self.workers)
        feed.start()
        feed.await_progress()

    def strike(self, fault):
        settle(self._group, self.workers)
        time.sleep(self._random.uniform(0, 0.4))
        getattr(self, f"_{fault}")(self._random.choice(self.workers))
        self._keep_three_or_four()
        self._feed.await_progress()

    def end(self):
        settle(self._group, self.workers)
        self._feed.finish()
        for worker in self.workers.copy():
            self._leave(worker)

    def _rolling_restart(self, _):
        for node in self._cluster.nodes.values():
            self._without(node, node.stop, "clean stop")

    def _leader_kill(self, _):
        node = self._some_leader()
        self._without(node, node.kill, "kill")

    def _frozen_broker(self, _):
        node = self._some_leader()
        self._without(node, node.freeze, "freeze")

    def _outage(self, _):
        for node in self._cluster.nodes.values():
            node.kill()
        wait_until(lambda: all(w.get("/readyz").status_code == 503 for w in self.workers))
        self._cluster.heal()
        self._cluster.elect_preferred_leaders()

    def _some_leader(self):
        topic = self._random.choice([self._group.topic, self._group.state_topic])
        return self._cluster.leader(topic, self._random.randrange(1, self._group.partitions))

    def _without(self, node, take_away, kind):
        """The group must go on with two brokers, before the third comes back."""
        began = time.monotonic()
        take_away()
        self._feed.await_progress()
        self.pauses.setdefault(kind, []).append(self._feed.longest_wait(began))
        self._cluster.heal()
        self._cluster.elect_preferred_leaders()
        self._feed.await_progress()


def _compile_the_join(cluster):
    with Group(cluster, 1, *PAIRING) as group:
        pair = [{"id": "a", "x": {"a": 1}}, {"id": "a", "y": 1}]
        cluster.fill(group.topic, [Record(half, b"key") for half in pair])
        assert group.run().code == 0


def fault_run(cluster, folder, seed, plan, *options, keys=30, turn_size=100):
    """What a group gave beside what one undisturbed process gives, and the pauses.

    `plan` gets the storm, and gives the faults to strike with.
    """
    labels, ours, theirs = (cluster.topic(count, config=SAFE) for count in (6, 3, 3))
    _compile_the_join(cluster)
    with Group(cluster, 6, *PAIRING, "--labels-topic", labels, "--window", 300) as group:
        cluster.configure(group.topic, "min.insync.replicas", "2")
        feed = LateLabels(group, labels, keys, turn_size)
        outputs = ["--predictions-topic", ours, "--checkpoint-every", 0.3]
        storm = ClusterStorm(group, feed, seed, *outputs, *options)
        with contextlib.closing(feed):
            for fault in plan(storm):
                storm.strike(fault)
            storm.end()
        expected = group.models_of_one_process(folder, "--predictions-topic", theirs)
        models, learned = group.models(), group.inspect().summary["events"]["learned"]
    predictions, once = published(cluster, ours), published(cluster, theirs)
    same_models = sum(models.get(name) == model for name, model in expected.items())
    same = sum(len(sent) for key, sent in once.items() if sorted(predictions[key]) == sorted(sent))
    results = {
        "pairs learned": (learned, feed.pairs),
        "models with the same bits": (same_models, keys),
        "predictions published": (sum(map(len, predictions.values())), feed.pairs),
        "predictions that are the same": (same, feed.pairs),
    }
    return results, storm.pauses
