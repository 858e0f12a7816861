"""False alarms, delays, dates, naming and the real streams' alarms, beside River's drift detectors.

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
from tests.support.alarms import (
    DELAY_TARGETS,
    alarms,
    is_caught,
    slow_wear,
    turbine_steps,
    unexpected,
    watch,
    with_categories,
)

FIRST_SEED = 10_000
"""The detector was tuned on lower seeds."""
PEERS = {"ADWIN": drift.ADWIN, "Page-Hinkley": drift.PageHinkley}
STEADY = (*scenarios.STEADY, *scenarios.SKEWED)
FROZEN_AT = 2000
OFFSET = 777
"""Moves the turbine's steps off the places that the detector was tuned on."""
PEER_SEEDS = 20
"""The peers are slow, so they run on no more seeds than this."""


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
    for name in STEADY:
        ours, theirs, caught = Counter(), Counter(), 0
        for seed in seeds:
            made = scenarios.make(name, events, seed)
            raised = watch(made.x, made.y, bursts=True)[0]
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


def young_models(seeds, events=10_000):
    heading(f"runs of {events:,} events", "runs", "with a false alarm", "target")
    total = runs = 0
    for name in (name for name in STEADY if "shift" not in name):
        streams = (scenarios.make(name, events, seed) for seed in seeds)
        count = sum(bool(watch(made.x, made.y, bursts=True)[0]) for made in streams)
        total, runs = total + count, runs + len(seeds)
        row(name, len(seeds), count, "")
    row("all", f"{runs:,}", total, runs // 300)


def delays(seeds):
    named = ("named first when raised", "once refined")
    heading(
        "change", "median delay", "target", "median error of since", *named, "other alarms", *PEERS
    )
    for name, target in DELAY_TARGETS.items():
        ours, theirs, right, others = [], {peer: [] for peer in PEERS}, Counter(), 0
        errors = []
        for seed in seeds:
            # The length varies, so that the change falls anywhere in the detector's blocks.
            made = scenarios.make(name, 40_000 + 2 * (seed % 64), seed)
            truth = INTERCEPT if name == "intercept" else made.moved
            first, refined = watch(made.x, made.y)
            moved = [alarm.event for alarm in first if alarm.kind == "coefficients"]
            ours.append(delay_after(made.change_at, moved))
            errors += [abs(alarm.since - made.change_at - 1) for alarm in first[:1]]
            others += len(first) - (ours[-1] is not None)
            for when, raised in zip(named, (first, refined), strict=True):
                right[when] += bool(raised) and raised[0].moved[0].feature == truth
            for peer, detector in PEERS.items() if seed in seeds[:PEER_SEEDS] else ():
                fired = peer_alarms(detector(), made.x, made.y)
                theirs[peer].append(delay_after(made.change_at, fired))
        shares = (f"{right[when]} of {len(seeds)}" for when in named)
        row(
            name,
            median_delay(ours),
            target,
            median_delay(errors),
            *shares,
            others,
            *map(median_delay, theirs.values()),
        )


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


def steps_on_turbine():
    heading(
        "step in TEY",
        "in 100 events, intercept first",
        "target",
        "median delay",
        "median error of since",
    )
    for size in (5, -5, 20, 50):
        steps = list(turbine_steps(size, offset=OFFSET))
        caught = [
            (place, raised) for place, raised, refined in steps if is_caught(place, raised, refined)
        ]
        delay = median_delay([raised.event - place for place, raised in caught])
        error = median_delay([abs(raised.since - place - 1) for place, raised in caught])
        row(size, f"{len(caught)} of {len(steps)}", 19, delay, error)


def dates_on_bike():
    heading("bike, with the categories", "alarm of 2012 (target: since March or April)")
    for categories in ("hr",), ("hr", "weathersit"):
        row(", ".join(categories), with_categories("bike", categories)[-1].dated_sentence())


def real_streams():
    heading("stream", "events", *KINDS, *PEERS)
    listed = []
    for name in accuracy.STREAMS:
        x, y = accuracy.stream(name)
        raised = alarms(x, y, names=accuracy.description(name)["features"], bursts=True)
        counts = Counter(alarm.kind for alarm in raised)
        theirs = (len(peer_alarms(detector(), x, y)) for detector in PEERS.values())
        row(name, f"{len(y):,}", *(counts[kind] for kind in KINDS), *theirs)
        drifts = (alarm for alarm in raised if alarm.kind != "burst")
        listed += [(name, f"{a.since:,}", f"{a.event:,}", a.kind, a.sentence()) for a in drifts]
    heading("stream", "since", "noticed", "kind", "alarm")
    for cells in listed:
        row(*cells)


if __name__ == "__main__":
    first_seed = int(sys.argv[1]) if sys.argv[1:] else FIRST_SEED
    twenty = range(first_seed, first_seed + 20)
    false_alarms(twenty)
    young_models(range(first_seed, first_seed + 300))
    delays(range(first_seed, first_seed + 100))
    wear(twenty)
    steps_on_turbine()
    dates_on_bike()
    real_streams()
