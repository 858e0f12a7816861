"""Running streamfit's commands as a user does: to their end, or as a service in the background."""

import contextlib
import io
import json
import logging
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import httpx
import numpy as np

from streamfit.cli import app
from streamfit.state import folder as state_folder
from tests.support.kafka_topics import WAIT, wait_until
from tests.support.shared import ROOT

ANY_PORT = "--listen=127.0.0.1:0"


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def summary(self):
        assert self.code == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def model(self):
        [model] = self.summary["models"]
        return model

    @property
    def error(self):
        """The one line that a user's mistake gets."""
        assert self.code != 0 and "Traceback" not in self.stderr, self.stderr
        line = self.stderr.splitlines()[-1]
        assert line.startswith("streamfit: "), self.stderr
        return line


def streamfit(*arguments):
    """Run a command in this process, which saves each test a second of imports."""
    stdout, stderr, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["streamfit", *map(str, arguments)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            app.main()
        except SystemExit as exit:
            code = exit.code
        finally:
            logging.getLogger("streamfit").setLevel(logging.NOTSET)
            logging.getLogger("streamfit").handlers.clear()
    return Result(code, stdout.getvalue(), stderr.getvalue())


class Service:
    """A command in a process of its own, which is killed at the end of a `with` block."""

    def __init__(self, *arguments, **settings):
        self._folder = tempfile.TemporaryDirectory()
        self._stdout, self._stderr = (Path(self._folder.name, name) for name in ("out", "err"))
        command = [sys.executable, "-m", "streamfit", *map(str, arguments)]
        with self._stdout.open("w") as out, self._stderr.open("w") as err:
            self.process = subprocess.Popen(command, stdout=out, stderr=err, cwd=ROOT, **settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()

    @property
    def log(self):
        return self._stderr.read_text()

    def wait_for(self, condition, seconds=2 * WAIT):
        """Wait until `condition()` is true, and fail at once if the process ends first."""

        def met():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, self.log
            return value

        return wait_until(met, seconds)

    @property
    def url(self):
        return self.wait_for(lambda: re.search(r"dashboard at (http://[^/]+)", self.log))[1]

    def get(self, path):
        return httpx.get(self.url + path, timeout=WAIT)

    def events(self, outcome="learned"):
        return self.get("/api/models").json()["events"].get(outcome, 0)

    def wait(self):
        code = self.process.wait(2 * WAIT)
        return Result(code, self._stdout.read_text(), self.log)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()


def saved_models(folder):
    """The bytes of every model in a checkpoint."""
    parts = state_folder.load(folder).parts()
    return {name: bytes(data) for name, data in parts if name.startswith("model/")}


def sales(count, seed=0, size=1.5):
    """Events in the default shape, with price = 40 + `size`·size + 8·rooms + noise."""
    random = np.random.default_rng(seed)
    x = random.normal([100, 4], [30, 1], (count, 2)).round(2)
    y = (40 + x @ [size, 8] + random.normal(0, 5, count)).round(2)
    rows = zip(x.tolist(), y.tolist(), strict=True)
    return [{"x": {"size": a, "rooms": b}, "y": price} for (a, b), price in rows]


def write_lines(path, events):
    """Write JSON Lines. Bytes go as they are."""
    lines = (e if isinstance(e, bytes) else json.dumps(e).encode() for e in events)
    path.write_bytes(b"\n".join(lines) + b"\n")
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
