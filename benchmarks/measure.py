"""Timing whole processes, and printing the results beside their targets."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / "benchmarks" / "peers"
PEERS_PYTHON = os.environ.get("STREAMFIT_PEERS_PYTHON", ROOT / ".venv-peers" / "bin" / "python")
STREAMFIT = [sys.executable, "-m", "streamfit"]

# pip has done this for the peers. A checkout lacks it where PYTHONDONTWRITEBYTECODE is set.
compileall.compile_dir(ROOT / "streamfit", quiet=1)


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu: float
    megabytes: float
    stdout: str

    @property
    def summary(self):
        return json.loads(self.stdout)


def run(*command):
    """Run a command to its end, which must be a success."""
    with tempfile.NamedTemporaryFile("r") as usage:
        # A child's peak memory starts at its parent's, so a small process stands between.
        began = time.perf_counter()
        timed = [sys.executable, "-S", "-c", _PARENT, usage.name, *map(str, command)]
        done = subprocess.run(timed, capture_output=True, text=True, cwd=ROOT)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
        cpu, kibibytes = map(float, usage.read().split())
    return Run(seconds, cpu, kibibytes * 1024 / 1e6, done.stdout)


_PARENT = """import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=open(sys.argv[1], "w"), flush=True)
sys.exit(status != 0)"""


def best(attempt, times=2):
    """The quickest of a few runs: the others were disturbed, or found a cold cache."""
    return min((attempt() for _ in range(times)), key=lambda result: result.seconds)


def peer(script, *arguments):
    return run(PEERS_PYTHON, PEERS / f"{script}.py", *arguments)


def heading(*columns):
    print("\n| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ratio(value, target):
    return f"{value:.2f}×", f"{target}×" + ("" if value >= target else " **missed**")


def chosen(cases):
    """The cases whose names hold one of the command line's words, or all."""
    words = sys.argv[1:]
    return [case for case in cases if not words or any(word in case.name for word in words)]
