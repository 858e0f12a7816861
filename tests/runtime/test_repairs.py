"""Stories of repairs on real Kafka, for one process and for a group."""

import contextlib
import itertools
import json
import shlex
import threading
from unittest import mock

import httpx
import pytest

from streamfit.runtime import relearning
from streamfit.runtime.group import snapshots
from streamfit.sources.kafka import merge
from streamfit.state import folder
from streamfit.state.state import State
from streamfit.state.topic import read_all
from tests.support.commands import Service, saved_models, streamfit
from tests.support.groups import QUICK, Group, readings
from tests.support.kafka_topics import Record, unused_name
from tests.support.killing import killer
from tests.support.web import client

M3 = 'model/"m3"'


class Plant:
    """Eight machines in two partitions, which one process or a group learns."""

    def __init__(self, group, path, is_alone):
        self.group, self.broker, self.path, self.is_alone = group, group.broker, path, is_alone
        self.state = [path / "state"] if is_alone else [group.name, *self.broker.arguments]
        own = ["--state", *self.state] if is_alone else ["--group", group.name, *QUICK]
        self.command = [*group.common, *own]

    def day(self, count=400, change=lambda event: event):
        """`change` is what becomes of the events of m3."""
        group = self.group
        records = readings(count, 8, group.partitions, group.sent)
        changed = (r._replace(value=change(r.value)) if r.key == b"m3" else r for r in records)
        self.broker.fill(group.topic, changed)
        group.sent += count

    def run(self, *options):
        return streamfit(*self.command, "--until-end", *options).summary

    def start(self, *options):
        (token := self.path / "token").write_text("s3cret")
        return Running(*self.command, "--token-file", token, *options)

    def do(self, action, *options):
        return streamfit("state", action, *self.state, *options)

    def models(self):
        return saved_models(self.path / "state") if self.is_alone else self.group.models()

    def states(self):
        if self.is_alone:
            return [folder.load(self.path / "state")]
        return list(map(State.from_parts, read_all(self.broker.options, self.group.name)))

    def learned(self):
        return sum(state.metadata.outcomes.get("learned", 0) for state in self.states())


class Running(Service):
    def ask(self, method, path, **settings):
        with client(self.url) as http:
            return http.request(method, path, auth=("", "s3cret"), **settings)

    def act(self, action, **more):
        answer = self.ask("POST", "/api/actions", json={"action": action, **more})
        assert answer.is_success, answer.text
        return answer.json()["actions"]

    def model(self, key):
        [model] = self.ask("GET", "/api/models", params={"key": key}).json()["models"]
        return model

    def count_models(self):
        return self.ask("GET", "/api/models").json()["total"]

    def reach(self, **counts):
        def reached():
            events = self.ask("GET", "/api/models").json()["events"]
            return counts.items() <= events.items() and self.ask("GET", "/readyz").is_success

        self.wait_for(reached)


@pytest.fixture(params=["alone", "group"])
def plant(request, broker, tmp_path):
    with Group(broker) as group:
        yield Plant(group, tmp_path, request.param == "alone")


in_a_group = pytest.mark.parametrize("plant", ["group"], indirect=True)
alone = pytest.mark.parametrize("plant", ["alone"], indirect=True)
long_in_a_group = pytest.mark.parametrize(
    "plant", ["alone", pytest.param("group", marks=pytest.mark.long)], indirect=True
)


def in_cents(event):
    return event | {"y": 100 * event["y"]}


def unreadable(event):
    return event | {"x": event["x"] | {"a": "offline"}}


def test_one_keys_bad_day_is_rolled_back_and_the_other_keys_keep_their_bits(plant):
    published = unused_name()
    plant.command += ["--models-topic", published]
    plant.day()
    plant.run()
    monday = plant.models()

    plant.day(change=in_cents)
    plant.run()
    tuesday = plant.models()
    assert all(tuesday[name] != monday[name] for name in monday)

    [newest, *_] = plant.do("list", "--key=m3", "--json").summary["snapshots"]
    assert newest["model"]["events"] == 50
    assert plant.do("rollback", "--key=m3", "--to", newest["time"]).code == 0
    assert plant.models() == tuesday | {M3: monday[M3]}

    plant.run()
    latest = {message.key(): message.value() for message in plant.broker.read(published)}
    assert json.loads(latest[b"m3"])["events"] == 50

    plant.day()
    events = {model["key"]: model["events"] for model in plant.run()["models"]}
    assert events == {f"m{i}": 100 if i == 3 else 150 for i in range(8)}


@long_in_a_group
def test_a_running_service_is_repaired_and_kill_9_loses_no_acknowledged_action(plant):
    rows = plant.path / "predictions.csv"
    options = ["--checkpoint-every=3600", *(["--predictions", rows] if plant.is_alone else [])]
    plant.day()
    with plant.start(*options) as service:
        service.reach(learned=400)
        monday = max(done["undo"] for done in service.act("snapshot"))
        good = plant.models()

        # A rewind learns the day again, to the same bits, and its rows stand once.
        plant.day(change=in_cents)
        service.reach(learned=800)
        undo = max(done["undo"] for done in service.act("snapshot"))
        tuesday, written = plant.models(), plant.is_alone and rows.read_text()
        service.act("rollback", to=monday, rewind=True)
        service.reach(learned=800)

        # So does a rewind of one key, while the offsets stay.
        service.act("reset", key="m6")
        service.act("rollback", key="m6", to=monday, rewind=True)
        service.wait_for(lambda: service.model("m6")["events"] == 100)

        [done] = service.act("rollback", key="m3", to=monday)
        service.act("snapshot")
        assert plant.models() == tuesday | {M3: good[M3]} and done["undo"] > undo
        assert not plant.is_alone or sorted(rows.read_text().split()) == sorted(written.split())

        # While the producer is mended, the model predicts and is scored.
        service.act("pause", key="m3")
        before = service.model("m3")
        plant.day(change=in_cents)
        service.reach(learned=1150, predicted=50)
        after = service.model("m3")
        assert after["sgd"] == before["sgd"] and after["events"] == 50
        assert after["cost"]["running"] > 100 * before["cost"]["running"]
        asked = {"@key": "m3", "x": {"a": 1, "b": 0}}
        assert service.ask("POST", "/predict", json=asked).json()["model_events"] == 50

        service.act("reset", key="m4")
        service.act("drop", key="m5")
        assert "drop of key 'm5' (by HTTP from 127.0.0.1)" in service.log
        service.kill()

    plant.day(80)
    models = {model["key"]: model for model in plant.run()["models"]}
    assert [models[f"m{i}"]["events"] for i in range(2, 6)] == [160, 50, 10, 10]
    listed = [action["action"] for action in models["m3"]["actions"]]
    assert listed == ["snapshot", "snapshot", "rollback", "rollback", "snapshot", "pause"]


@pytest.mark.long
@in_a_group
def test_each_worker_acts_on_its_own_partitions_and_the_next_owner_knows(plant):
    plant.day()
    with plant.start() as first, plant.start() as second:
        workers = [first, second]
        first.wait_for(lambda: [worker.count_models() for worker in workers] == [4, 4])
        first.wait_for(lambda: plant.group.committed() == 400)
        monday = max(done["undo"] for worker in workers for done in worker.act("snapshot"))
        good = plant.models()
        plant.day(change=in_cents)
        first.wait_for(lambda: plant.group.committed() == 800)
        tuesday = plant.models()

        asked = {"action": "rollback", "key": "m3", "to": monday}
        answers = {w: w.ask("POST", "/api/actions", json=asked) for w in workers}
        owner, other = sorted(workers, key=lambda worker: answers[worker].status_code)
        assert (answers[owner].status_code, answers[other].status_code) == (200, 421)
        assert answers[owner].json()["other_workers"]
        owner.act("pause", key="m3")
        owner.kill()
        assert plant.models() == tuesday | {M3: good[M3]}

        other.reach(learned=800)
        assert other.model("m3")["paused"]
        other.act("resume")
        other.act("rollback", key="m3", to=answers[owner].json()["actions"][0]["undo"])
        assert plant.models() == tuesday


@pytest.mark.long
def test_kill_9_during_a_running_rewind_loses_no_event_and_repeats_none(plant):
    plant.day()
    plant.run()
    plant.day(20_000)
    plant.run()
    whole, listed = plant.models(), plant.do("list", "--json").summary["snapshots"]
    monday = max(snapshot["time"] for snapshot in listed if snapshot["before"] == "run")
    for delay, key in itertools.product([0.05, 0.3], [None, "m3"]):
        with plant.start("--checkpoint-every=0") as service:
            service.reach(learned=20_400)
            (timer := threading.Timer(delay, service.kill)).start()
            with contextlib.suppress(httpx.TransportError):
                service.act("rollback", key=key, to=monday, rewind=True)
            timer.join()
        assert plant.run()["events"]["learned"] == 20_400 and plant.models() == whole


@long_in_a_group
def test_dead_letters_are_learned_once_the_cause_is_mended(plant):
    if plant.is_alone:
        plant.command += ["--dead-letter-topic", unused_name()]
    plant.day()
    plant.day(change=unreadable)
    assert plant.run("--fill=mean")["events"] == {"learned": 750, "rejected": 50}
    if plant.is_alone:  # The file keeps half of them, and the topic has all.
        file = plant.path / "state/dead-letters.jsonl"
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:25]))

    with plant.start("--na=offline") as service:
        service.reach(learned=750)
        service.act("replay")
        service.reach(learned=800, rejected=50)
        service.kill()
    summary = plant.run("--replay-dead-letters")
    assert summary["events"] == {"learned": 800, "rejected": 50}
    clean = plant.group.models_of_one_process(plant.path / "clean", "--fill=mean", "--na=offline")
    assert plant.models() == clean


@long_in_a_group
def test_a_letter_whose_event_was_read_again_is_not_learned_twice(plant):
    if plant.is_alone:
        plant.command += ["--dead-letter-topic", unused_name()]
    plant.day()
    plant.run("--fill=mean")
    plant.day(change=unreadable)
    plant.run()
    listed = plant.do("list", "--json").summary["snapshots"]
    monday = max(snapshot["time"] for snapshot in listed if snapshot["before"] == "run")

    assert plant.do("rollback", "--rewind", "--to", monday, "--key=m3").code == 0
    summary = plant.run("--na=offline", "--replay-dead-letters")
    assert summary["events"] == {"learned": 800, "rejected": 50}
    mended = plant.models()

    assert plant.do("rollback", "--rewind", "--to", monday).code == 0 and plant.learned() == 400
    assert plant.run("--na=offline")["events"] == {"learned": 800, "rejected": 0}
    assert plant.run("--replay-dead-letters")["events"] == {"learned": 800, "rejected": 0}
    assert plant.models() == mended


@alone
def test_a_rewound_key_goes_on_after_a_crash_and_from_a_snapshot_taken_meanwhile(plant):
    plant.day()
    plant.run()
    plant.day()
    plant.run()
    monday = plant.do("list", "--json").summary["snapshots"][0]["time"]
    assert plant.do("rollback", "--rewind", "--to", monday, "--key=m3").code == 0
    copy = "state", "copy", *plant.state, "--to-group", unused_name(), *plant.broker.arguments
    assert "'m3' was rewound" in streamfit(*copy).error
    plant.day()

    def crash_half_way(pipeline, batch, decoded, take_in=relearning.take_in):
        assert pipeline.state.models.summary("m3")["events"] < 80
        folder.save(plant.path / "state", pipeline.state)
        take_in(pipeline, batch, decoded)

    with (
        mock.patch.object(merge, "STEP_MESSAGES", 70),
        mock.patch.object(relearning, "take_in", crash_half_way),
        pytest.raises(AssertionError),
    ):
        plant.run("--checkpoint-every=3600")
    assert 50 < plant.states()[0].models.summary("m3")["events"] < 100
    clean = plant.group.models_of_one_process(plant.path / "clean")
    assert plant.run()["events"]["learned"] == 1200 and plant.models() == clean

    listed = plant.do("list", "--key=m3", "--json").summary["snapshots"]
    meanwhile = next(each["time"] for each in listed if 50 < each["model"]["events"] < 100)
    assert plant.do("rollback", "--rewind", "--to", meanwhile, "--key=m3").code == 0
    assert plant.run()["events"]["learned"] == 1200 and plant.models() == clean


@pytest.mark.long
@in_a_group
def test_kill_9_at_any_point_of_a_rollback_leaves_all_partitions_old_or_all_new(plant):
    def held():
        return plant.models(), plant.learned(), plant.group.committed()

    plant.day(80)
    plant.run()
    new = held()
    plant.day(80)
    plant.run()
    old, found = held(), []
    with killer() as run:
        for step in itertools.count(1):
            run(step, "state", "rollback", *plant.state, "--rewind")
            found.append([old, new].index(held()))
            if found[-1]:
                break
    assert len(found) >= 10
    plant.run()
    assert held() == old


@pytest.mark.long
@in_a_group
def test_a_damaged_partition_names_the_command_that_goes_back(plant):
    for _ in range(2):
        plant.day(80)
        plant.run()
    whole = plant.models()
    plant.broker.fill(plant.group.state_topic, [Record(None, b'model/"m0"#1', 1)])
    command = shlex.split(plant.group.run().error.partition("with: ")[2])
    assert streamfit(*command[1:]).code == 0 and plant.learned() == 120
    assert plant.run()["events"]["learned"] == 160 and plant.models() == whole


@in_a_group
def test_a_damaged_partition_takes_no_migration_away_from_the_others(plant):
    plant.day(80)
    plant.run("-x", "a")
    plant.run("-x", "a", "-x", "b", "--migrate")
    migrated = plant.models()
    plant.broker.fill(plant.group.state_topic, [Record(None, b'model/"m0"#1', 1)])
    assert plant.do("rollback", "--rewind").code == 0
    plant.run("-x", "a", "-x", "b")
    assert plant.models() == migrated


@in_a_group
def test_a_snapshot_between_two_commits_keeps_no_change_out_of_the_second(plant):
    waiting = (Record({"id": n, "x": {"a": n % 7}}, b"m0", 0) for n in range(3000))
    plant.broker.fill(plant.group.topic, waiting)
    with (
        mock.patch.object(merge, "STEP_MESSAGES", 1100),
        mock.patch.object(snapshots, "_gap", return_value=0),
    ):
        plant.run("--id=id", "--label-timeout=1h", "--checkpoint-every=3600")
    state = plant.states()[0]
    assert len(state.metadata.repairs.snapshots) >= 3 and len(state.join) == 3000


@pytest.mark.long
@in_a_group
def test_a_group_keeps_to_its_budget_and_does_not_rewind_to_deleted_events(plant):
    for _ in range(3):
        plant.day(80)
        plant.run("--snapshot-mb=0.001")
    listed = plant.do("list", "--json").summary["snapshots"]
    records = {
        m.key(): m.value() for m in plant.broker.read(f"{plant.group.state_topic}-snapshots")
    }
    assert [snapshot["events"] for snapshot in listed] == [80, 80]
    assert sum(len(value or b"") for value in records.values()) == sum(s["bytes"] for s in listed)
    plant.broker.delete_records(plant.group.topic, 1, 100)
    assert "no longer has offsets 80 to 99" in plant.do("rollback", "--rewind").error
    assert plant.learned() == 240
