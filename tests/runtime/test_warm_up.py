"""The first start, on which the kernels are compiled."""

import os
import shutil
import subprocess
import sys

import pytest

from streamfit.native import jit
from tests.support.commands import Service, saved_models, streamfit
from tests.support.groups import Group
from tests.support.kafka_topics import Record, unused_name
from tests.support.shared import ROOT

LATE_KERNELS = """
import sys
from streamfit.cli import app
from streamfit.cli.commands import run
from streamfit.native import jit

def warm_up(*arguments, stock=run.warm_up, load=jit._Cache.load_overload, **keywords):
    stock(*arguments, **keywords)
    jit._Cache.load_overload = lambda self, *rest: print("late:", self._name) or load(self, *rest)

run.warm_up = warm_up
app.main()
"""


@pytest.mark.parametrize("in_group", [False, True])
def test_a_process_that_compiles_answers_is_not_ready_and_stops_at_once(broker, tmp_path, in_group):
    cache = tmp_path / "cache"
    with Group(broker) as group:
        arguments = ("--group", group.name) if in_group else ("--state", tmp_path / "state")

        def learn_all():
            assert streamfit(*group.common, *arguments, "--until-end").code == 0
            return group.models() if in_group else saved_models(tmp_path / "state")

        group.send(100)
        before = learn_all()
        group.send(100)
        # Only the slowest kernel is missing, so that its file tells whether it was waited for.
        shutil.copytree(
            jit._cache_root() / (layer := jit._digest(ROOT / "streamfit" / "model")),
            cache / layer,
            ignore=shutil.ignore_patterns("*.learning.run-*", "tmp*"),
        )
        environment = os.environ | {"STREAMFIT_CACHE_DIR": str(cache)}
        with Service(*group.common, *arguments, env=environment) as service:
            service.wait_for(lambda: "compiling" in service.get("/readyz").text)
            assert service.get("/healthz").status_code == 200
            assert "streamfit_ready 0" in service.get("/metrics").text
            assert service.get("/readyz").status_code == 503
            stopped = service.stop()
        assert (stopped.code, stopped.stdout) == (0, "") and "nothing was read" in stopped.stderr
        assert not list(cache.glob("*/*.learning.run-*"))

        assert before != learn_all() == group.models_of_one_process(tmp_path / "straight")


def test_no_kernel_is_left_to_compile_while_events_are_learned(broker):
    joining = "--id", "id", "--label-timeout", "1h"
    outputs = "--predictions-topic", broker.topic(2), "--models-topic", unused_name()
    with Group(broker, 2, *joining, *outputs, "--until-end") as group:
        events = [{"id": 1, "x": {"a": 1.5}}, {"id": 1, "y": 2.5}, b"{"]
        broker.fill(group.topic, [Record(event, b"key", 0) for event in events])
        command = [sys.executable, "-c", LATE_KERNELS, *group.common, "--group", group.name]
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert '"learned": 1' in done.stdout, done.stderr
    assert [line for line in done.stdout.splitlines() if line.startswith("late:")] == []
