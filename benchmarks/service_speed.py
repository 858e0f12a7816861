"""How a running service behaves: latency, idle cost, being watched, waiting events and start-up."""

import contextlib
import functools
import http.client
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from unittest import mock

import confluent_kafka
import numpy as np
import psutil

from benchmarks import measure, workloads
from benchmarks.http_load import predictions_a_second
from benchmarks.kafka_speed import JAVA_FLAGS, learn_backlog, run_arguments
from streamfit.state import folder as state_folder
from tests.support.commands import Service
from tests.support.groups import Group
from tests.support.kafka import Broker, free_ports
from tests.support.kafka_topics import wait_until
from tests.support.serving import Server

BACKLOG = 10_000_000
KEYS = 10_000


def report(what, value, unit, limit):
    measure.row(
        what, f"{value:,.4g} {unit}", f"{limit} {unit}" + (" **missed**" * int(value > limit))
    )


@contextlib.contextmanager
def running(broker, topic, *options):
    """A service that is ready, and a function that asks it for a path and times the answer."""
    with (
        tempfile.TemporaryDirectory() as state,
        Service(*run_arguments(broker, topic, state, *options)) as service,
    ):
        service.wait_for(lambda: service.get("/readyz").is_success)
        connection = http.client.HTTPConnection(service.url.removeprefix("http://"))

        def ask(path, body=None):
            began = time.perf_counter()
            headers = {"Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, body, headers)
            with connection.getresponse() as response:
                answer = response.read()
                assert response.status == 200, answer
            return time.perf_counter() - began, answer

        yield service, ask


def learned(ask):
    return json.loads(ask("/api/models?limit=1")[1])["events"]["learned"]


def predict_during_backlog(broker):
    topic = backlog(broker)
    body, times = next(workloads.plain(10)), []
    with running(broker, topic) as (service, ask):
        service.wait_for(lambda: learned(ask) > 0)
        while learned(ask) < 0.9 * BACKLOG:
            for _ in range(20):
                times.append(ask("/predict", body)[0])
                time.sleep(0.005)
        report("`/predict` during a backlog, p99", 1000 * np.percentile(times, 99), "ms", 25)
        service.wait_for(lambda: learned(ask) == BACKLOG)
        time.sleep(6)
        process = psutil.Process(service.process.pid)
        process.cpu_percent()
        time.sleep(20)
        report("an idle service, share of a core", process.cpu_percent(), "%", 2)


def being_watched(broker):
    topic = backlog(broker)

    def seconds(paths):
        with running(broker, topic, "--until-end") as (service, ask):
            began = time.perf_counter()
            with contextlib.suppress(OSError, http.client.HTTPException):
                while not psutil.wait_procs([psutil.Process(service.process.pid)], 1)[0]:
                    for path in paths:
                        ask(path)
            return time.perf_counter() - began

    watching = ["/metrics", "/api/view"]
    alone, watched = np.min([(seconds([]), seconds(watching)) for _ in range(4)], axis=0)
    report(
        "throughput lost to a page and a scrape each second", 100 * (1 - alone / watched), "%", 5
    )


def produce_to_prediction(broker, rate=10_000, seconds=20):
    topic, predictions = broker.topic(3), broker.topic(3)
    joining = "--id=id", "--label-timeout=1h", f"--predictions-topic={predictions}"
    settings = {"bootstrap.servers": broker.address, "group.id": "clock", "fetch.wait.max.ms": 10}
    consumer, producer = confluent_kafka.Consumer(settings), broker.producer(linger_ms=2)
    consumer.assign([confluent_kafka.TopicPartition(predictions, p, 0) for p in range(3)])
    messages, sent, seen = workloads.late_labels(10), {}, {}
    first = next(messages)

    def send():
        began = time.perf_counter()
        for step in range(seconds * 200):
            time.sleep(max(0, began + step / 200 - time.perf_counter()))
            events = 0
            while events < rate / 200:
                message = next(messages)
                if b'"x"' in message:
                    events += 1
                    sent[message.split(b'"')[3]] = time.perf_counter()
                producer.produce(topic, message)
            producer.poll(0)
        producer.flush()

    with running(broker, topic, *joining):
        broker.fill(topic, [first])
        assert consumer.poll(60)
        sender = threading.Thread(target=send)
        sender.start()
        deadline = time.monotonic() + seconds + 30
        while len(seen) < rate * seconds and time.monotonic() < deadline:
            batch = consumer.consume(1000, 0.002)
            seen.update(
                zip((m.key() for m in batch), itertools.repeat(time.perf_counter()), strict=False)
            )
        sender.join()
    consumer.close()
    p99 = np.percentile([seen[name] - at for name, at in sent.items()], 99)
    report("produce to published prediction at 10,000 a second, p99", 1000 * p99, "ms", 100)


def waiting_events(broker, count=500_000):
    topic = broker.topic()
    workloads.fill(broker, topic, workloads.late_labels(10, lag=count), count)
    joining = "--id=id", "--label-timeout=1h"
    prompt = broker.topic()
    workloads.fill(broker, prompt, workloads.plain(10), count)
    few = learn_backlog(broker, prompt)
    many = learn_backlog(broker, topic, *joining)
    assert many.summary["events"]["waiting"] == count
    report("500,000 waiting events, more memory", many.megabytes - few.megabytes, "MB", 300)


def many_keys(
    broker,
):
    """Go through a backlog of interleaved keys until every window is full, and then once more."""
    topic = backlog(broker)
    unkeyed = learn_backlog(broker, topic)
    with tempfile.TemporaryDirectory() as state:
        command = run_arguments(broker, topic, state, "--key=@key", "--from=earliest")
        for _ in range(5000 * KEYS // BACKLOG + 1):
            keyed = measure.run(*measure.STREAMFIT, *command, "--until-end")
            saved = state_folder.load(state)
            saved.metadata.position.clear()
            state_folder.save(state, saved)
        assert min(model["window"]["events"] for model in keyed.summary["models"]) >= 5000
        with Service(*command) as service:
            service.wait_for(lambda: service.get("/readyz").is_success)
            scrapes = [service.get("/metrics").elapsed.total_seconds() for _ in range(20)]
    report("10,000 keys, time against one model", keyed.seconds / unkeyed.seconds, "×", 3)
    report("10,000 keys, peak memory", keyed.megabytes, "MB", 1000)
    report("10,000 keys, slowest of 20 scrapes during a backlog", 1000 * max(scrapes), "ms", 200)


def serve(broker, keys=1000, partitions=6, seconds=3):
    """`serve` on a group's state, beside one River model behind FastAPI. Each is one process."""
    with Group(broker, partitions, "--checkpoint-every=1") as group:
        workloads.fill(broker, group.topic, workloads.plain(10), 100 * keys, keys)
        names = [model["key"] for model in group.run().summary["models"]]
        events = [
            {"x": x, "@key": k} for k, (x, _) in zip(names, workloads.pairs(10), strict=False)
        ]
        bodies, ports = list(map(workloads.encode, events)), free_ports(2)
        peer = [measure.PEERS_PYTHON, measure.PEERS / "over_http.py", str(ports[1]), "10"]
        listen = f"--listen=127.0.0.1:{ports[0]}"
        with (
            Server(group.name, *broker.arguments, listen) as ours,
            subprocess.Popen(peer) as theirs,
        ):
            try:
                ours.wait_for(lambda: ours.get("/readyz").is_success)
                wait_until(lambda: accepts(ports[1]))
                for clients in 32, 8, 1:
                    our_rate, their_rate = (
                        predictions_a_second(port, process.pid, bodies, clients, seconds)
                        for port, process in zip(ports, (ours.process, theirs), strict=True)
                    )
                    by_clock, by_cpu = np.divide(our_rate, their_rate)
                    measure.row(
                        f"`serve` against FastAPI with River, clients: {clients}",
                        f"{our_rate[0]:,.0f} against {their_rate[0]:,.0f} a second:"
                        f" {by_clock:.2f}×, and {by_cpu:.2f}× for its CPU time",
                        "at least " + measure.ratio(by_clock, 2)[1],
                    )
            finally:
                theirs.kill()
            worker, delays = group.start(), []
            for count in range(101, 106):
                workloads.fill(broker, group.topic, workloads.plain(10), keys, keys)
                worker.wait_for(lambda count=count: group.committed() == count * keys)
                began = time.perf_counter()
                ours.wait_for(lambda count=count: ours.events(events) == count * keys)
                delays.append(time.perf_counter() - began)
            report("`serve`, longest time from a commit to its answers", max(delays), "s", 2)


def accepts(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def start_up(_):
    report(
        "`--help`",
        measure.best(lambda: measure.run(*measure.STREAMFIT, "--help"), 5).seconds,
        "s",
        0.3,
    )
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, STREAMFIT_CACHE_DIR=cache),
    ):
        first = measure.run(*measure.STREAMFIT, "demo", "--seconds=0", "--listen=127.0.0.1:0")
    report("the first run, with its compilation", first.seconds, "s", 30)


def main():
    measure.heading("a running service", "measured", "limit")
    words = sys.argv[1:]
    with Broker(java_flags=JAVA_FLAGS) as broker:
        for part in (
            predict_during_backlog,
            being_watched,
            produce_to_prediction,
            waiting_events,
            many_keys,
            serve,
            start_up,
        ):
            if not words or any(word in part.__name__ for word in words):
                part(broker)


@functools.cache
def backlog(broker):
    topic = broker.topic(3)
    workloads.fill(broker, topic, workloads.plain(10), BACKLOG, KEYS)
    return topic


if __name__ == "__main__":
    main()
