"""A group on three brokers under seeded faults, against one undisturbed process.

`python -m benchmarks.group_faults [SEED [FAULTS]]`. Features and late labels arrive throughout, so
every fault strikes workers that have something to lose. Brokers and workers have their default
session timeouts. A pause is the longest time from sending to a partition to seeing that committed.
"""

import sys
import tempfile
from collections import Counter

from benchmarks import measure
from tests.support.cluster_faults import fault_run
from tests.support.kafka import ThreeBrokers

KEYS = 120
TURN_SIZE = 500
CLEAN_STOP_SECONDS = 10
BROKER_DEFAULTS = {"broker.session.timeout.ms": 9000, "broker.heartbeat.interval.ms": 2000}
WORKER_DEFAULTS = [
    "--kafka-option=session_timeout_ms=15000",
    "--kafka-option=heartbeat_interval_ms=500",
]


def main(seed=1, faults=24):
    struck = Counter()

    def plan(storm):
        for number, fault in enumerate(storm.plan(faults), 1):
            print(f"fault {number}: {fault}", file=sys.stderr, flush=True)
            struck[fault.replace("_", " ")] += 1
            yield fault

    with ThreeBrokers(BROKER_DEFAULTS) as cluster, tempfile.TemporaryDirectory() as folder:
        results, pauses = fault_run(
            cluster, folder, seed, plan, *WORKER_DEFAULTS, keys=KEYS, turn_size=TURN_SIZE
        )

    counts = ", ".join(f"{count} {fault}" for fault, count in sorted(struck.items()))
    measure.heading(f"seed {seed}: {counts}", "found", "one process")
    for name, (found, wanted) in results.items():
        measure.row(name, f"{found:,}", f"{wanted:,}")
    measure.heading("pause after a broker's", "times", "shortest, s", "longest, s")
    for kind, seconds in sorted(pauses.items()):
        measure.row(kind, str(len(seconds)), f"{min(seconds):.1f}", f"{max(seconds):.1f}")
    is_slow = max(pauses.get("clean stop", [0])) >= CLEAN_STOP_SECONDS
    sys.exit(is_slow or any(found != wanted for found, wanted in results.values()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
