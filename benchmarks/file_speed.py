"""`streamfit replay` and `fit` beside their peers, as whole processes on files of ten features."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from benchmarks import measure, workloads

FEATURES = workloads.names(10)
LARGE = 10_000_000


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    suffix: str
    peer: str
    target: float
    count: int = LARGE


CASES = [
    Case("replay, CSV", "replay", "csv", "Vowpal Wabbit", 2),
    Case("replay, Parquet", "replay", "parquet", "Vowpal Wabbit", 2),
    Case("replay, JSON Lines", "replay", "jsonl", "Vowpal Wabbit", 0.8),
    Case("fit, CSV", "fit", "csv", "pandas + scikit-learn", 2),
    Case("replay, small CSV", "replay", "csv", "a River script", 1, count=1000),
]


@functools.cache
def file(folder, count, suffix):
    path = Path(folder, f"{count}.{suffix}")
    table = pl.DataFrame(workloads.rows(count, len(FEATURES)), [*FEATURES, "y"], orient="row")
    if suffix == "jsonl":
        table.select(x=pl.struct(FEATURES), y="y").write_ndjson(path)
    elif suffix == "vw":
        template = "{} | " + " ".join(f"{name}:{{}}" for name in FEATURES)
        table.select(pl.format(template, "y", *FEATURES)).write_csv(path, include_header=False)
    else:
        getattr(table, f"write_{suffix}")(path)
    return path


@functools.cache
def peer(folder, name, count, times):
    if name == "Vowpal Wabbit":
        driver = (
            measure.PEERS_PYTHON,
            "-m",
            "vowpalwabbit",
            "--quiet",
            "-d",
            file(folder, count, "vw"),
        )
        return measure.best(lambda: measure.run(*driver), times)
    script = "river_script" if "River" in name else "pandas_sklearn"
    return measure.best(
        lambda: measure.peer("from_files", script, file(folder, count, "csv")), times
    )


def compare(folder, case):
    times = 2 if case.count == LARGE else 7
    command = *measure.STREAMFIT, case.command, file(folder, case.count, case.suffix), "--json"
    ours = measure.best(lambda: measure.run(*command), times)
    assert ours.summary.get("models", [ours.summary])[0]["events"] == case.count
    theirs = peer(folder, case.peer, case.count, times)
    measure.row(
        *(case.name, f"{case.count:,}", f"{ours.seconds:.2f}", f"{ours.megabytes:.0f}"),
        *(case.peer, f"{theirs.seconds:.2f}", f"{theirs.megabytes:.0f}"),
        *measure.ratio(theirs.seconds / ours.seconds, case.target),
    )


def main():
    measure.heading(
        "from files", "rows", "seconds", "MB", "peer", "seconds", "MB", "ratio", "target"
    )
    with tempfile.TemporaryDirectory() as folder:
        for case in measure.chosen(CASES):
            compare(folder, case)


if __name__ == "__main__":
    main()
