"""Stories of a service that changes, on real Kafka: as one process, and as a group."""

import json
import time

import numpy as np
import pytest

from streamfit.errors import StreamfitError
from streamfit.state import folder
from streamfit.state.topic import read_all
from tests.support.commands import Service, saved_models, streamfit
from tests.support.groups import Group, compile_kernels, settle
from tests.support.kafka_topics import Record, unused_name, wait_until

KEYS = 4
LONG_GROUP = pytest.param("group", marks=pytest.mark.long)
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

    def __init__(self, broker, path):
        super().__init__(broker)
        self.folder = path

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

    def parts(self):
        if self.folder:
            return dict(folder.load(self.folder).parts())
        return dict(part for state in read_all(self.broker.options, self.name) for part in state)

    def features(self):
        """Those of each saved model."""
        found = streamfit("inspect", self.folder, "--json") if self.folder else self.inspect()
        return [[*model["sgd"]["coefficients"]] for model in found.summary["models"]]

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

    # A rollback to before the rename still reads both names.
    learned, kept = service.models(), service.state("list", "--json").summary["snapshots"]
    moment = max(snapshot["time"] for snapshot in kept if snapshot["before"] == "migration")
    assert service.state("rollback", "--to", moment, "--rewind").code == 0
    assert service.run().summary["events"] == {"learned": 2800, "rejected": 0}
    assert service.models() == learned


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


def test_a_backlog_that_was_loaded_a_partition_at_a_time_makes_no_key_idle(broker, tmp_path):
    def load(hours):
        for partition in 0, 1:
            events = ({"x": {"a": h % 7}, "y": h, "t": 1_700_000_000 + 3600 * h} for h in hours)
            broker.fill(alone.topic, (Record(e, b"m%d" % partition, partition) for e in events))

    options, recording = ("--time=t", "--expire-after=1d"), tmp_path / "topic.arrows"
    with Deployment(broker, tmp_path / "state") as alone:
        load(range(200))
        load(range(200, 400))
        learned = alone.run(*options).summary["models"]
        assert [model["events"] for model in learned] == [400, 400]
        source = *broker.arguments, "--topic", alone.topic, "--until-end"
        assert streamfit("record", recording, *source).code == 0
        replayed = streamfit("replay", recording, "--key=@key", "--json", *options)
        assert replayed.summary["models"] == learned


def test_idle_keys_go_with_their_records(service, broker):
    def send(keys, hour):
        events = ({"x": {"a": i % 7}, "y": i, "t": 1_700_000_000 + 3600 * hour} for i in range(400))
        broker.fill(service.topic, (Record(e, keys[e["y"] % 2], e["y"] % 2) for e in events))

    options = "--time", "t", "--expire-after", "2h", "--models-topic", (models := unused_name())
    send([b"old0", b"old1"], 0)
    assert len(service.run(*options).summary["models"]) == 2
    send([b"new0", b"new1"], 3)
    assert service.run(*options).summary["dropped_as_idle"] == {"keys": 2, "levels": 0}
    assert service.parts() and not any("old" in name for name in service.parts())
    latest = {message.key(): message.value() for message in broker.read(models)}
    assert {key for key, value in latest.items() if value is None} == {b"old0", b"old1"}


@pytest.mark.parametrize("service", ["alone", LONG_GROUP], indirect=True)
def test_one_restart_cures_an_earlier_releases_smoke_test(service, broker, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("streamfit.runtime.false_start.process", lambda t, b, d, _: t.process(b, d))
        broker.fill(service.topic, [SMOKE])
        service.run()
        service.send(3000)
        assert "rejected 3,000 (3,000 missing_feature)" in service.run().error
    assert service.run().summary["events"] == {"learned": 3000, "rejected": 1}


@pytest.mark.long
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


@pytest.mark.long
def test_kill_9_at_any_point_of_a_migration_leaves_the_old_state_or_the_new_one(service):
    service.send(2000)
    service.run("-x", "load")
    old, options, found = service.models(), ("-x", "load", "-x", "kelvins", "--migrate"), []
    # Before it has begun, once it is decided, and in the first commits. Each start goes on with it.
    last = "continuing from" if service.folder else "took partition"
    for sign, pause in ("dashboard at", 0), ("starting at 0", 0), (last, 0), (last, 0.1):
        process = service.start(*options)
        process.wait_for(lambda process=process, sign=sign: sign in process.log)
        time.sleep(pause)
        process.kill()
        assert service.features() in ([["load"]] * KEYS, [["load", "kelvins"]] * KEYS)
        found.append(service.models())
    assert service.run(*options).summary["events"] == {"learned": 2000, "rejected": 0}
    new = service.models()
    assert all(old[name] != new[name] for name in old)
    assert all(models[name] in (old[name], new[name]) for models in found for name in old)


def test_a_group_that_died_in_a_migration_is_read_and_copied_whole(broker, monkeypatch, tmp_path):
    def die(*_):
        raise StreamfitError("killed")

    with Deployment(broker, None) as group:
        group.send(400)
        group.run("-x", "load")
        old = group.models()
        with monkeypatch.context() as dying:
            dying.setattr("streamfit.runtime.group.group.Group.take_outputs", die)
            assert "killed" in group.run("-x", "load", "-x", "kelvins", "--migrate").error
        assert group.models() == old and group.features() == [["load", "kelvins"]] * KEYS
        assert group.state("copy", "--to-folder", tmp_path / "copy").code == 0
        group.run()
        assert group.models() == saved_models(tmp_path / "copy") != old
