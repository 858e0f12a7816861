"""What a group costs: two workers against one, the CPU for each event, and a handover.

`python -m benchmarks.group_speed [KEYS]`. The topic has six partitions, ten features, and enough
events to fill every key's window. All settings are the defaults. Rates and CPU are those of whole
processes, from start to exit.
"""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import measure, workloads
from benchmarks.kafka_speed import JAVA_FLAGS
from streamfit.config.model import ModelOptions
from tests.support.commands import Service
from tests.support.groups import Group, compile_kernels, settle
from tests.support.kafka import Broker
from tests.support.kafka_topics import unused_name

PARTITIONS = 6
WIDTH = 10
HANDOVER_SECONDS = 5


def backlog(group, workers):
    """Learn the whole topic in a new group, and print what that took."""
    group.name = unused_name()
    command = [*measure.STREAMFIT, *group.common, "--group", group.name, "--until-end"]
    began = time.perf_counter()
    with ThreadPoolExecutor(workers) as pool:
        runs = list(pool.map(lambda _: measure.run(*command), range(workers)))
    rate = group.sent / (time.perf_counter() - began)
    assert group.inspect().summary["events"]["learned"] == group.sent
    microseconds = 1e6 * sum(run.cpu for run in runs) / group.sent
    megabytes = max(run.megabytes for run in runs)
    measure.row(
        workers, f"{group.sent:,}", f"{rate:,.0f}", f"{microseconds:.2f}", f"{megabytes:.0f}"
    )
    return rate


def held(worker):
    return worker.get("/api/models?limit=1").json()["total"]


def handover(group, keys):
    """From one worker's SIGTERM until the other has its models, all of which had changed."""
    command = [*group.common, "--group", group.name, "--checkpoint-every", 3600]
    with Service(*command) as first, Service(*command) as second:
        settle(group, [first, second])
        heir, leaver = sorted([first, second], key=held)
        moving, learned = held(leaver), leaver.events()
        workloads.fill(group.broker, group.topic, workloads.plain(WIDTH), keys, keys)
        leaver.wait_for(lambda: leaver.events() == learned + moving)
        before, began = heir.log.count("took partition"), time.perf_counter()
        leaver.process.send_signal(signal.SIGTERM)
        heir.wait_for(lambda: heir.log.count("took partition") > before)
        seconds = time.perf_counter() - began
        assert held(heir) == keys and leaver.wait().code == 0
    missed = "" if seconds < HANDOVER_SECONDS else " **missed**"
    measure.heading("clean handover", "seconds", "target")
    measure.row(f"{moving:,} full windows", f"{seconds:.1f}", f"under {HANDOVER_SECONDS}{missed}")


def main(keys=2_000):
    with Broker(java_flags=JAVA_FLAGS) as broker, Group(broker, PARTITIONS) as group:
        compile_kernels(broker)
        group.sent = keys * ModelOptions().window
        workloads.fill(broker, group.topic, workloads.plain(WIDTH), group.sent, keys)
        measure.heading("workers", "events", "a second", "µs of CPU each", "MB a worker")
        one, two = backlog(group, 1), backlog(group, 2)
        print(f"\nTwo workers ran at {two / one:.2f}× the rate of one.")
        kilobytes = sum(map(len, group.models().values())) / keys / 1000
        print(f"A model with a full window has {kilobytes:.0f} kB of state.")
        handover(group, keys)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
