import threading
from unittest import mock

from streamfit.runtime import health
from streamfit.runtime.service import Service
from streamfit.runtime.task import Task
from tests.support.commands import sales, streamfit, write_lines
from tests.support.kafka_topics import wait_until


def test_a_loop_that_is_stuck_is_not_ready_whatever_it_is_stuck_in(tmp_path):
    services, seen, new_task = [], threading.Event(), Service.new_task

    def note(service, *arguments):
        services.append(service)
        return new_task(service, *arguments)

    def stick(*_):
        wait_until(lambda: "has not moved" in (services[0].unready() or ""))
        seen.set()

    with (
        mock.patch.object(health, "UNREADY_SECONDS", 0.1),
        mock.patch.object(Service, "new_task", note),
        mock.patch.object(Task, "process", stick),
    ):
        assert streamfit("replay", write_lines(tmp_path / "sales.jsonl", sales(3))).code == 0
    assert seen.is_set()
