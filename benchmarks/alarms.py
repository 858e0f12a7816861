"""False alarms, delays, naming and the real streams' alarms, beside River's drift detectors.

    python -m benchmarks.alarms [FIRST_SEED]

River's detectors run at their defaults on the absolute error of a least-squares fit frozen after
2,000 events. They have no kinds, so the first alarm after a shift is not held against them.
"""

import sys
from collections import Counter

import numpy as np
from river import drift

from benchmarks.measure import heading, row
from streamfit.model.alarms import INTERCEPT, KINDS
from tests.support import accuracy, scenarios
from tests.support.alarms import alarms, slow_wear, unexpected, watch

FIRST_SEED = 10_000
"""The detector was tuned on lower seeds."""
PEERS = {"ADWIN": drift.ADWIN, "Page-Hinkley": drift.PageHinkley}
TARGETS = {"small": 700, "medium": 250, "large": 70, "intercept": 200, "gradual": 2000}
FROZEN_AT = 2000


def peer_alarms(detector, x, y):
    """The events at which one of River's detectors fires."""
    design = np.c_[np.ones(len(y)), (x - x.mean(0)) / x.std(0)]
    errors = np.abs(y - design @ np.linalg.lstsq(design[:FROZEN_AT], y[:FROZEN_AT])[0])
    fired = []
    for event, error in enumerate(errors[FROZEN_AT:].tolist(), FROZEN_AT + 1):
        detector.update(error)
        if detector.drift_detected:
            fired.append(event)
    return fired


def median_delay(delays):
    found = [delay for delay in delays if delay is not None]
    missed = len(delays) - len(found)
    return (f"{np.median(found):,.0f}" if found else "") + (f" ({missed} missed)" if missed else "")


def delay_after(change, events):
    return next((event - change for event in events if event > change), None)


def false_alarms(seeds, events=72_000):
    heading("steady scenario", "events", *KINDS, "shifts caught", *PEERS)
    for name in scenarios.STEADY:
        ours, theirs, caught = Counter(), Counter(), 0
        for seed in seeds:
            made = scenarios.make(name, events, seed)
            raised = alarms(made.x, made.y)
            false = unexpected(name, made, raised)
            ours.update(alarm.kind for alarm in false)
            caught += len(raised) - len(false)
            for peer, detector in PEERS.items():
                fired = peer_alarms(detector(), made.x, made.y)
                excused = "shift" in name and delay_after(events // 2, fired) is not None
                theirs[peer] += len(fired) - excused
        shifts = f"{caught} of {len(seeds)}" if "shift" in name else ""
        counts = [ours[kind] for kind in KINDS]
        row(name, f"{events * len(seeds):,}", *counts, shifts, *(theirs[peer] for peer in PEERS))


def delays(seeds):
    named = ("named first when raised", "once refined")
    heading("change", "median delay", "target", *named, "other alarms", *PEERS)
    for name, target in TARGETS.items():
        ours, theirs, right, others = [], {peer: [] for peer in PEERS}, Counter(), 0
        for seed in seeds:
            made = scenarios.make(name, 40_000, seed)
            truth = INTERCEPT if name == "intercept" else made.moved
            first, refined = watch(made.x, made.y)
            moved = [alarm.event for alarm in first if alarm.kind == "coefficients"]
            ours.append(delay_after(made.change_at, moved))
            others += len(first) - (ours[-1] is not None)
            for when, raised in zip(named, (first, refined), strict=True):
                right[when] += bool(raised) and raised[0].moved[0].feature == truth
            for peer, detector in PEERS.items():
                fired = peer_alarms(detector(), made.x, made.y)
                theirs[peer].append(delay_after(made.change_at, fired))
        shares = (f"{right[when]} of {len(seeds)}" for when in named)
        row(name, median_delay(ours), target, *shares, others, *map(median_delay, theirs.values()))


def wear(seeds):
    heading("slow wear", "median delay", "named first", "most alarms in a run")
    found, right, most = [], 0, 0
    for seed in seeds:
        x, y, feature = slow_wear(seed)
        raised = alarms(x, y)
        found.append(delay_after(20_000, [alarm.event for alarm in raised]))
        right += bool(raised) and raised[0].moved[0].feature == feature
        most = max(most, len(raised))
    row("medium, over 200,000 events", median_delay(found), f"{right} of {len(seeds)}", most)


def real_streams():
    heading("stream", "events", *KINDS, *PEERS)
    listed = []
    for name in accuracy.STREAMS:
        x, y = accuracy.stream(name)
        raised = alarms(x, y, names=accuracy.description(name)["features"])
        counts = Counter(alarm.kind for alarm in raised)
        theirs = (len(peer_alarms(detector(), x, y)) for detector in PEERS.values())
        row(name, f"{len(y):,}", *(counts[kind] for kind in KINDS), *theirs)
        listed += [(name, f"{alarm.event:,}", alarm.kind, alarm.sentence()) for alarm in raised]
    heading("stream", "event", "kind", "alarm")
    for cells in listed:
        row(*cells)


if __name__ == "__main__":
    first_seed = int(sys.argv[1]) if sys.argv[1:] else FIRST_SEED
    twenty = range(first_seed, first_seed + 20)
    false_alarms(twenty)
    delays(twenty)
    wear(twenty)
    real_streams()
