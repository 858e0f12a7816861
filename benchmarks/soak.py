"""A long run on real Kafka, with bad events, scrapes and a broker restart.

`python -m benchmarks.soak [MINUTES]` fails unless every message is accounted for and memory
has stayed flat.
"""

import itertools
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from benchmarks import measure, workloads
from benchmarks.kafka_speed import run_arguments
from tests.support.commands import Service
from tests.support.kafka import Broker

RATE = 10_000


def soak(broker, service, topic, seconds):
    """Feed and scrape each second. Return the number of messages sent, and memory over time."""
    producer, messages = broker.producer(linger_ms=20), workloads.with_bad_events(10)
    process, memory = psutil.Process(service.process.pid), []
    restart = threading.Timer(seconds / 2, broker.restart)
    restart.start()
    began = time.monotonic()
    for second in range(seconds):
        for message in itertools.islice(messages, RATE):
            producer.produce(topic, message)
        assert producer.flush(180) == 0
        assert service.get("/metrics").is_success and service.get("/healthz").is_success
        memory.append(process.memory_info().rss / 1e6)
        time.sleep(max(0, began + second + 1 - time.monotonic()))
    restart.join()
    return seconds * RATE, memory


def main(minutes=20):
    with Broker() as broker, tempfile.TemporaryDirectory() as state:
        topic = broker.topic(3)
        with Service(*run_arguments(broker, topic, state, "--dead-letter-mb=20")) as service:
            service.wait_for(lambda: service.get("/readyz").is_success)
            sent, memory = soak(broker, service, topic, round(minutes * 60))
            service.wait_for(lambda: service.events() + service.events("rejected") >= sent)
            summary = service.stop().summary
        kept = sum(file.read_bytes().count(b"\n") for file in Path(state).glob("dead-letters.*"))
    events, dropped, quarter = summary["events"], summary["dead_letters_dropped"], len(memory) // 4
    peaks = [max(memory[start : start + quarter]) for start in range(0, 4 * quarter, quarter)]
    measure.heading(
        "sent", "learned", "rejected", "kept", "dropped at the cap", "peak MB by quarter"
    )
    counts = sent, events["learned"], events["rejected"], kept, dropped
    measure.row(*(f"{count:,}" for count in counts), ", ".join(f"{peak:.0f}" for peak in peaks))
    assert events["learned"] + events["rejected"] == sent and kept + dropped == events["rejected"]
    assert peaks[3] < 1.05 * max(peaks[:3])


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
