"""A group under seeded faults, against one undisturbed process.

`python -m benchmarks.group_faults [SEED [FAULTS]]`. Events arrive throughout, so every fault
strikes workers that have something to lose.
"""

import sys
import tempfile
from collections import Counter

from benchmarks import measure
from tests.support.groups import Group, Storm, published
from tests.support.kafka import Broker

PARTITIONS = 6
KEYS = 120
EVENTS_PER_FAULT = 35_000


def main(seed=1, faults=30):
    with Broker() as broker, Group(broker, PARTITIONS) as group:
        ours, theirs = broker.topic(3), broker.topic(3)
        storm = Storm(group, seed, "--predictions-topic", ours, "--checkpoint-every", 0.3)
        plan = storm.plan(faults)
        for number, fault in enumerate(plan, 1):
            print(f"fault {number}: {fault}", file=sys.stderr, flush=True)
            storm.strike(fault, EVENTS_PER_FAULT, KEYS)
        storm.end()
        with tempfile.TemporaryDirectory() as folder:
            expected = group.models_of_one_process(folder, "--predictions-topic", theirs)
        models, learned = group.models(), group.inspect().summary["events"]["learned"]
        predictions, once = published(broker, ours), published(broker, theirs)

    same_models = sum(models.get(name) == model for name, model in expected.items())
    same_predictions = sum(len(sent) for key, sent in once.items() if predictions.get(key) == sent)
    results = {
        "events learned": (learned, group.sent),
        "models with the same bits": (same_models, KEYS),
        "predictions published": (sum(map(len, predictions.values())), group.sent),
        "predictions the same, in order": (same_predictions, group.sent),
    }
    counts = ", ".join(f"{count} {fault}" for fault, count in sorted(Counter(plan).items()))
    measure.heading(f"seed {seed}: {counts}", "found", "one process")
    for name, (found, wanted) in results.items():
        measure.row(name, f"{found:,}", f"{wanted:,}")
    sys.exit(any(found != wanted for found, wanted in results.values()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
