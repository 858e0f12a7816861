"""Replays with terms and with large categories beside their peers, as whole processes.

python -m benchmarks.terms_speed [pairs|levels] [ROWS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import measure, workloads
from tests.support.commands import saved_models

FEATURES = workloads.names(10)
CATEGORIES = "user", "item", "shop"
LEVELS = 100_000
FOREST_ROWS = 5000
"""The forest would take hours over the whole file. It only slows as its trees grow."""


def friedman(count):
    """Five of the ten features matter, through curves and a pair, so terms have work to do."""
    random = np.random.default_rng(0)
    x = random.random((count, len(FEATURES)))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    return np.c_[x, y + random.normal(size=count)].round(4)


def race(folder, table, line, ours, theirs):
    """Time a replay of the table, and Vowpal Wabbit on its rows as `line` spells them."""
    csv, vw = Path(folder, "rows.csv"), Path(folder, "rows.vw")
    table.write_csv(csv)
    table.select(line).write_csv(vw, include_header=False)
    replay = *measure.STREAMFIT, "replay", csv, *ours, "--json"
    peer = measure.PEERS_PYTHON, "-m", "vowpalwabbit", "--quiet", "-d", vw, *theirs
    runs = measure.best(lambda: measure.run(*replay)), measure.best(lambda: measure.run(*peer))
    assert runs[0].summary["events"]["learned"] == len(table)
    times = [f"{value:.2f}" for run in runs for value in (run.seconds, run.cpu)]
    return runs[0], [*times, f"{runs[1].seconds / runs[0].seconds:.2f}×"]


def pairs(folder, count):
    measure.heading(
        *(f"--auto-terms, {count:,} rows", "seconds", "CPU", "Vowpal Wabbit -q ::", "CPU", "ratio"),
        *("events a second", "adaptive random forest's", "ratio"),
    )
    line = pl.format("{} | " + " ".join(f"{name}:{{}}" for name in FEATURES), "y", *FEATURES)
    table = pl.DataFrame(friedman(count), [*FEATURES, "y"], orient="row")
    ours, cells = race(folder, table, line, ["--auto-terms"], ["-q", "::"])
    table.head(FOREST_ROWS).write_csv(head := Path(folder, "head.csv"))
    rates = count / ours.seconds, measure.peer("online", "forest", head).summary
    measure.row("Friedman's", *cells, *(f"{r:,.0f}" for r in rates), f"{rates[0] / rates[1]:,.0f}×")


def levels(folder, count):
    measure.heading(
        *(f"{count:,} rows", "seconds", "CPU", "Vowpal Wabbit", "CPU", "ratio"),
        "bytes a level, beside its name",
    )
    random = np.random.default_rng(0)
    codes = {name: random.integers(LEVELS, size=count) for name in CATEGORIES}
    y = sum(random.normal(size=LEVELS)[each] for each in codes.values()) + random.normal(size=count)
    table = pl.DataFrame(codes | {"y": y.round(4)})
    table = table.with_columns(pl.format(name[0] + "{}", name).alias(name) for name in CATEGORIES)
    options = [f"-c{name}" for name in CATEGORIES]
    _, cells = race(folder, table, pl.format("{} | {} {} {}", "y", *CATEGORIES), options, [])
    state = Path(folder, "state")
    measure.run(*measure.STREAMFIT, "replay", Path(folder, "rows.csv"), *options, "--state", state)
    names = pl.concat([table[name].unique() for name in CATEGORIES])
    size = sum(map(len, saved_models(state).values())) - names.str.len_bytes().sum()
    measure.row(f"three categories of {LEVELS:,} levels", *cells, f"{size / len(names):.0f}")


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if not word.isdecimal()]
    rows = next((int(word) for word in sys.argv[1:] if word.isdecimal()), 5_000_000)
    for part in pairs, levels:
        if not words or part.__name__ in words:
            with tempfile.TemporaryDirectory() as folder:
                part(folder, rows)
