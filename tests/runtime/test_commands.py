"""Commands change a task between batches, and are answered once that is committed."""

import contextlib
import json
import threading
from unittest import mock

import pytest

from streamfit.errors import LostError, StreamfitError
from streamfit.runtime.service import Service
from streamfit.state import folder
from tests.support.commands import sales, saved_models, streamfit, write_lines
from tests.support.groups import Group
from tests.support.kafka_topics import unused_name
from tests.support.web import FedService


@contextlib.contextmanager
def submitted(command, on_answer=lambda answer: None):
    """Give a command to every task as it starts. Yields the answers."""
    answers, new_task = [], Service.new_task

    def with_command(*arguments):
        task = new_task(*arguments)
        answers.append(task.commands.submit(command))
        answers[-1].add_done_callback(on_answer)
        return task

    with mock.patch.object(Service, "new_task", with_command):
        yield answers


def delete(key):
    return lambda state: state.delete_models([key])


@pytest.fixture
def replay(tmp_path):
    """The arguments of a replay that has nothing new to learn."""
    events = [event | {"store": "abc"[i % 3]} for i, event in enumerate(sales(300))]
    arguments = "replay", write_lines(tmp_path / "f", events), "--key=store", "--state", tmp_path
    assert streamfit(*arguments).code == 0
    return arguments


def test_a_change_is_saved_though_the_position_stays_and_before_it_is_answered(replay, tmp_path):
    kept, on_disk = saved_models(tmp_path), []
    del kept['model/"b"']
    with submitted(delete("b"), lambda _: on_disk.append(saved_models(tmp_path))) as answers:
        assert streamfit(*replay, "--checkpoint-every", 3600).code == 0
    assert answers[0].exception(0) is None and on_disk == [kept]


def test_a_change_that_cannot_be_saved_is_not_acknowledged(replay, tmp_path):
    before, stage = saved_models(tmp_path), folder.stage

    def full_disk(path, state, *more):
        if len(state.models) < 3:
            raise StreamfitError("cannot write the checkpoint")
        return stage(path, state, *more)

    with submitted(delete("b")) as answers, mock.patch.object(folder, "stage", full_disk):
        assert "cannot write" in streamfit(*replay).error
    assert isinstance(answers[0].exception(0), LostError) and saved_models(tmp_path) == before


def test_a_worker_deletes_a_model_from_its_topics_and_starts_it_afresh(broker):
    published = unused_name()
    with Group(broker, 2, "--models-topic", published) as group:
        group.send(80)
        assert group.run().code == 0
        kept = group.models()
        del kept['model/"m3"']
        with submitted(delete("m3")) as answers:
            assert group.run().code == 0
        assert [answer.exception(0) for answer in answers] == [None, None]
        assert group.models() == kept
        assert {m.key(): m.value() for m in broker.read(published)}[b"m3"] is None
        group.send(8)
        events = {model["key"]: model["events"] for model in group.run().summary["models"]}
        assert events == {f"m{i}": 1 if i == 3 else 11 for i in range(8)}
        latest = {m.key(): m.value() for m in broker.read(published)}
        assert json.loads(latest[b"m3"])["events"] == 1


def test_commands_from_other_threads_run_in_order_and_a_refusal_stops_no_other():
    def refuse(state):
        raise StreamfitError("no")

    service, answers = FedService(keyed=True).learn(30, keys=["a", "b"]), []
    commands = delete("a"), refuse, lambda state: state.models.keys()
    sender = threading.Thread(
        target=lambda: answers.extend(map(service.task.commands.submit, commands))
    )
    sender.start(), sender.join()
    assert not any(answer.done() for answer in answers)
    service.task.run_commands()
    assert str(answers[1].exception(0)) == "no" and answers[2].result(0) == ["b"]
    service.task.close()
    assert isinstance(service.task.commands.submit(delete("b")).exception(0), LostError)
