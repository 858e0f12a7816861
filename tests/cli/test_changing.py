"""Stories of a service that changes, on real Kafka: as one process, and as a group."""

import json
import random
import time

import numpy as np
import pytest

from tests.support.commands import Service, saved_models, streamfit
from tests.support.groups import Group, compile_kernels, settle
from tests.support.kafka_topics import Record, unused_name, wait_until

KEYS = 4
SMOKE = Record({"x": {"test": 1}, "y": 1}, b"m0", 0)


def readings(count, first, load="load"):
    """Of machines whose power depends on their load, and on a temperature in kelvins."""
    rows = np.random.default_rng(first).normal([0, 290, 0], 1, (count, 3)).round(3).tolist()
    for number, (a, kelvins, noise) in enumerate(rows, first):
        machine = number % KEYS
        y = round((2 + machine) * a + 2 * (kelvins - 290) + noise, 3)
        event = {"x": {load: a, "kelvins": kelvins}, "y": y}
        yield Record(event, b"m%d" % machine, machine % 2)


class Deployment(Group):
    """The same steps for a group, or for one process with a folder."""

    def __init__(self, broker, folder):
        super().__init__(broker)
        self.folder = folder

    def send(self, count, **names):
        self.broker.fill(self.topic, readings(count, self.sent, **names))
        self.sent += count

    def run(self, *options):
        if self.folder is None:
            return super().run(*options)
        return streamfit(*self.common, "--state", self.folder, "--until-end", *options)

    def start(self, *options):
        if self.folder is None:
            return super().start(*options)
        return self._stack.enter_context(Service(*self.common, "--state", self.folder, *options))

    def models(self):
        return saved_models(self.folder) if self.folder else super().models()

    def state(self, action, *options):
        place = [self.folder] if self.folder else [self.name, *self.broker.arguments]
        return streamfit("state", action, *place, *options)


@pytest.fixture(params=["alone", "group"])
def service(request, broker, tmp_path):
    with Deployment(broker, tmp_path / "state" if request.param == "alone" else None) as made:
        yield made


def slopes(result, name):
    models = sorted(result.summary["models"], key=lambda model: model["key"])
    return [model["sgd"]["coefficients"][name] for model in models]


def test_a_feature_is_added_and_the_cost_does_not_jump(service, broker):
    scores = "--scores-topic", unused_name()
    service.send(8000)
    before = np.mean(
        [m["cost"]["running"] for m in service.run("-x", "load", *scores).summary["models"]]
    )
    trained = service.models()

    service.send(8000)
    both = "-x", "load", "-x", "kelvins", *scores
    assert "--migrate" in service.run(*both).error and service.models() == trained
    migrated = service.run(*both, "--migrate")

    assert "kept 'load', the costs; starting at 0: 'kelvins'" in migrated.stderr
    assert migrated.summary["events"] == {"learned": 16_000, "rejected": 0}
    scored = [json.loads(message.value()) for message in broker.read(scores[1])]
    scored.sort(key=lambda score: score["model_events"])
    errors = np.array([score["y"] - score["prediction"] for score in scored[8000:]])
    costs = (errors**2 / 2).reshape(-1, 400).mean(axis=1)
    assert costs.max() < 1.2 * before and costs[-1] < before / 3
    assert slopes(migrated, "kelvins") == pytest.approx([2] * KEYS, abs=0.2)

    # The change can be taken back, options and all.
    kept = service.state("list", "--json").summary["snapshots"]
    moment = max(snapshot["time"] for snapshot in kept if snapshot["before"] == "migration")
    assert service.state("rollback", "--to", moment, "--rewind").code == 0
    assert service.models() == trained
    assert service.run("-x", "load", *scores).summary["events"]["learned"] == 16_000


def test_a_field_is_renamed_in_mid_stream_and_no_event_is_lost(service):
    service.send(2000)
    before = slopes(service.run(), "load")
    for name in "torque", "load", "torque":  # Producers change one by one.
        service.send(200, load=name)
    renamed = service.run("--rename", "load=torque")
    assert slopes(renamed, "torque") == pytest.approx(before, abs=0.2)
    service.send(200, load="load")
    assert service.run().summary["events"] == {"learned": 2800, "rejected": 0}


def test_a_smoke_test_event_costs_no_event_and_needs_no_restart(service, broker):
    broker.fill(service.topic, [SMOKE])
    assert [*service.run().model["sgd"]["coefficients"]] == ["test"]
    service.send(10)
    assert "rejected 10 (10 missing_feature)" in service.run().error
    service.send(2990)
    cured = service.run()
    assert cured.summary["events"] == {"learned": 3000, "rejected": 1}
    assert slopes(cured, "load") == pytest.approx([2, 3, 4, 5], abs=0.2)
    assert "lost its last commits" not in cured.stderr


def test_one_restart_cures_an_earlier_releases_smoke_test(service, broker, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("streamfit.runtime.false_start.process", lambda t, b, d, _: t.process(b, d))
        broker.fill(service.topic, [SMOKE])
        service.run()
        service.send(3000)
        assert "rejected 3,000 (3,000 missing_feature)" in service.run().error
    assert service.run().summary["events"] == {"learned": 3000, "rejected": 1}


def test_one_worker_changes_the_options_for_all(broker):
    compile_kernels(broker)
    with Deployment(broker, None) as group:
        group.send(2000)
        old = group.start("-x", "load")
        wait_until(lambda: group.committed() == 2000)
        new = group.start("-x", "load", "-x", "kelvins", "--window", "1000", "--migrate")
        old.wait_for(lambda: "has new options" in old.log)
        settle(group, [old, new])
        group.send(2000)
        wait_until(lambda: group.committed() == 4000)
        for worker in old, new:
            summary = worker.stop().summary
            assert all(
                [*m["sgd"]["coefficients"]] == ["load", "kelvins"] for m in summary["models"]
            )
        assert group.inspect().summary["events"] == {"learned": 4000, "rejected": 0}
        assert "features ['kelvins', 'load'], not ['load']" in group.run("-x", "load").error


def killed(process, sign, pause):
    process.wait_for(lambda: sign in process.log)
    time.sleep(pause)
    process.kill()


def test_kill_9_at_any_point_of_a_migration_leaves_the_old_state_or_the_new_one(service):
    service.send(2000)
    service.run("-x", "load")
    old, options, found = service.models(), ("-x", "load", "-x", "kelvins", "--migrate"), []
    # Before it has begun, once it is decided, and in the first commits. Each start goes on with it.
    last = "continuing from" if service.folder else "took partition"
    for sign, pause in ("dashboard at", 0), ("starting at 0", 0), (last, random.random() / 10):
        if found and service.folder and found[-1] != old:
            break
        killed(service.start(*options), sign, pause)
        found.append(service.models())
    assert service.run(*options).summary["events"] == {"learned": 2000, "rejected": 0}
    new = service.models()
    assert all(old[name] != new[name] for name in old)
    assert all(models[name] in (old[name], new[name]) for models in found for name in old)
