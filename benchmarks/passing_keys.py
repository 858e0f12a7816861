"""What keys cost that get three events each and never come again.

`python -m benchmarks.passing_keys [kept] [file] [run] [group] [--keys N ...]`. Events have ten
features, and a new key comes every 60 ms. `kept` has no `--expire-after`. The others have ten
minutes, so about 10,000 models are alive at any time.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import measure
from benchmarks.kafka_speed import JAVA_FLAGS
from streamfit.state import folder
from tests.support.commands import ANY_PORT
from tests.support.kafka import Broker
from tests.support.kafka_topics import unused_name

EVENTS, WIDTH, GAP_MS, CHUNK = 3, 10, 20, 300_000
FEATURES = [f"x{number}" for number in range(WIDTH)]
OPTIONS = [*(f"--feature={name}" for name in FEATURES), "--time=t"]
EXPIRY = "--expire-after=10m"


def written(path, keys):
    with path.open("wb") as file:
        for start in range(0, keys * EVENTS, CHUNK):
            rows = np.arange(start, min(start + CHUNK, keys * EVENTS))
            x = np.random.default_rng(start).normal(size=(len(rows), WIDTH + 1))
            columns = dict(zip(FEATURES, x.T, strict=False)) | {"y": x.sum(axis=1)}
            columns |= {"k": rows // EVENTS, "t": 1_700_000_000_000 + GAP_MS * rows}
            pl.DataFrame(columns).write_csv(file, include_header=not start, float_precision=3)
    return path


def learn(case, path, state, broker):
    if case in ("kept", "file"):
        more = "--max-models=1000000" if case == "kept" else EXPIRY
        command = "replay", path, "--key=k", "--state", state, more
    else:
        source = *broker.arguments, "--topic", broker.topic(2)
        measure.run(*measure.STREAMFIT, "produce", path, *source, "--key=k")
        store = ("--group", unused_name()) if case == "group" else ("--state", state)
        command = "run", *source, "--key=@key", "--until-end", ANY_PORT, EXPIRY, *store
    return measure.run(*measure.STREAMFIT, *command, *OPTIONS, "--json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["kept", "file", "run", "group"])
    parser.add_argument("--keys", type=int, nargs="+", default=[100_000, 1_000_000])
    given = parser.parse_args()
    with contextlib.ExitStack() as stack:
        scratch, broker = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if {"run", "group"} & {*given.cases}:
            broker = stack.enter_context(Broker(java_flags=JAVA_FLAGS))
        measure.heading("case", "keys", "models", "rejects", "s of CPU", "peak MB", "checkpoint MB")
        for case in given.cases:
            # Compiling the kernels takes memory of its own.
            learn(case, written(scratch / "few.csv", 100), scratch / unused_name(), broker)
            for keys in given.keys[:1] if case == "kept" else given.keys:
                state = scratch / unused_name()
                run = learn(case, written(scratch / "keys.csv", keys), state, broker)
                summary, file = run.summary, folder.checkpoint_file(state)
                counts = keys, len(summary["models"]), summary["events"]["rejected"]
                size = f"{file.stat().st_size / 1e6:.0f}" if file.is_file() else ""
                figures = *counts, round(run.cpu), round(run.megabytes)
                measure.row(case, *(f"{each:,}" for each in figures), size)


if __name__ == "__main__":
    main()
