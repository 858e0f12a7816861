"""`streamfit compare` with four tries, beside the replays that it saves."""

import sys
import tempfile
from pathlib import Path

from benchmarks import measure
from benchmarks.file_speed import FEATURES, file

TRIES = {
    "all": f"feature = {FEATURES}",
    "eight": f"feature = {FEATURES[:8]}",
    "huber": f"feature = {FEATURES}\nloss = 'huber'",
    "formula": f"feature = {FEATURES}\nderive = ['product=f0*f1']",
}


def timed(*arguments):
    return measure.best(lambda: measure.run(*measure.STREAMFIT, *arguments, "--json"))


def main(count):
    measure.heading(
        f"{count:,} rows", "compare, s", "CPU s", "MB", "mean replay, s", "CPU s", "ratio"
    )
    with tempfile.TemporaryDirectory() as folder:
        tries = [Path(folder, f"{name}.toml") for name in TRIES]
        for path, text in zip(tries, TRIES.values(), strict=True):
            path.write_text(text)
        for suffix in "csv", "parquet", "jsonl":
            rows = file(folder, count, suffix)
            ours = timed("compare", rows, *(f"--try={path}" for path in tries))
            assert ours.summary["events"] == count
            replays = [timed("replay", rows, "--config", path) for path in tries]
            seconds = sum(each.seconds for each in replays) / len(replays)
            cpu = sum(each.cpu for each in replays) / len(replays)
            measure.row(
                *(suffix, f"{ours.seconds:.2f}", f"{ours.cpu:.2f}", f"{ours.megabytes:.0f}"),
                *(f"{seconds:.2f}", f"{cpu:.2f}", f"{ours.seconds / seconds:.2f}×"),
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2_000_000)
