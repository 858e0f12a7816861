"""The conditions of a process, which the browser's tests do not reach."""

import re
import threading
import time

import pytest

from streamfit.runtime.pipeline import Transforms
from streamfit.transforms.pacing import Pacer
from streamfit.web.conditions import NAMES, conditions
from streamfit.web.model_list import ModelList
from tests.support.commands import sales
from tests.support.shared import ROOT
from tests.support.web import FedService


@pytest.fixture
def service():
    return FedService().learn(1500)


def told(service):
    return {each.name: each.headline for each in conditions(service, ModelList(service))}


def test_a_fault_is_dated_from_when_it_came_and_not_from_the_first_look(service):
    def faults(seconds_ago):
        at = time.time() - seconds_ago
        service.commits.failed_at = service.counters.letter_dropped_at = at
        service.tasks.outranked_at = at
        return told(service)

    assert faults(4000).keys() == {"healthy"}
    assert faults(1000).keys() == {"split_keys"}
    assert faults(400).keys() == {"split_keys", "dropping_dead_letters"}
    assert faults(180)["unsaved"] == "Saving the state failed 3 min ago"


def test_a_commit_that_hangs_is_told_after_ten_minutes(service):
    service.commits.current_at = time.time() - 500
    assert told(service).keys() == {"healthy"}
    service.commits.current_at -= 200
    assert told(service) == {"unsaved": "The state is not being saved"}


def test_an_idle_topic_is_silent_and_one_with_waiting_offsets_is_stalled(service):
    assert told(service.let_pass(300)) == {"silent": "No event for 5 min"}
    service.task.lag = {("sales", 0): 50}
    assert told(service) == {"stalled": "No event for 5 min"}


def test_the_same_lag_is_no_backlog_on_a_fast_topic(service):
    service.let_rejects_pass().learn(50).task.lag = {("sales", 0): 6000}
    assert told(service) == {"lagging": "The backlog is 10 min of work"}
    assert told(service.learn(1000)).keys() == {"healthy"}


def test_a_healthy_model_is_set_beside_the_best_baseline():
    events = [{"x": {"a": i / 100 + i % 2}, "y": i / 50 + 2 * (i % 2)} for i in range(1500)]
    service = FedService().send(events)
    [healthy] = conditions(service, ModelList(service))
    assert healthy.detail.endswith("against 2 for repeating the last label.")


def test_a_process_that_a_signal_has_ended_is_not_healthy(service):
    service.health.ending = "stopped"
    assert told(service) == {"ended": "Stopped"}


def test_a_worker_without_a_partition_is_not_waiting_for_events(service):
    service.tasks.replace({})
    service.tasks.shares_keys = True
    assert told(service) == {"standby": "This worker has no partition"}


def test_a_paced_batch_is_no_silence_and_its_rejects_are_told_as_they_come():
    service, seen = FedService(fields={"time": "t"}).send([sales(1)[0] | {"t": 0}]), []

    class Halves(Pacer):
        def pieces(self, times):
            service.let_pass(90)
            yield slice(0, 50)
            seen.append((told(service), service.history.intake.all_rejects()[:2]))
            yield slice(50, 100)

    service.task.pipeline.transforms = Transforms(Halves(1, threading.Event()))
    service.send([b"{" if i % 2 == 0 else e | {"t": i} for i, e in enumerate(sales(201))])
    [(halfway, counts)] = seen
    assert halfway.keys() == {"rejecting", "young"} and counts == (50, 101)
    assert service.summary()["events"] == {"learned": 101, "rejected": 101}


def test_every_condition_of_the_metric_is_documented():
    section = (ROOT / "docs/dashboard.md").read_text().partition("## The banner")[2]
    cells = re.findall(r"^\|[^|]*\|([^|]*)\|", section.partition("\n## ")[0], re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", "".join(cells))) == {"name", *NAMES}
