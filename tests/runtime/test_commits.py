"""When commits happen, and what becomes of them when Kafka refuses their output."""

import itertools
import json
import threading

import pytest

from streamfit.kafka import publisher
from streamfit.runtime.commits import next_interval
from streamfit.runtime.group import assignment
from streamfit.state import folder
from tests.support.commands import ANY_PORT, Service, sales, streamfit
from tests.support.groups import Group
from tests.support.kafka_topics import wait_until

TOO_SMALL, USUAL = ("max.message.bytes", "100"), ("max.message.bytes", "1000000")


@pytest.mark.parametrize(
    ("durations", "intervals"),
    [
        ([0.05, 60, 0.05, 0.05], [1, 1, 1]),
        ([0.05, 1, 1, 1, 0.05], [1, 2, 4, 1]),
        ([3, 3, 3, 3, 3, 3], [6, 12, 24, 30, 30]),
    ],
    ids=["outage", "leaders move", "large state"],
)
def test_only_commits_that_stay_slow_come_ten_times_their_duration_apart(durations, intervals):
    found = [1]
    for last_two in itertools.pairwise(durations):
        found.append(next_interval(1, found[-1], last_two))
    assert found[1:] == intervals


class Publishing:
    def __init__(self, broker, state):
        self.broker, self._state = broker, state
        self.events, self.predictions = broker.topic(), broker.topic()
        self.models = broker.topic(config={"cleanup.policy": "compact"})
        self.command = ["run", *broker.arguments, "--topic", self.events, "--state", state]
        self.command += ["--models-topic", self.models, "--predictions-topic", self.predictions]
        self.command += ["--checkpoint-every", 0.1, "--json", ANY_PORT]
        broker.fill(self.events, sales(50))

    def saved(self):
        if folder.checkpoint_file(self._state).exists():
            return folder.load(self._state).metadata.outcomes.get("learned")
        return None

    def refuse_next(self, topic):
        wait_until(lambda: self.saved() == 50)
        self.broker.configure(topic, *TOO_SMALL)
        self.broker.fill(self.events, sales(50, seed=1))

    def published(self):
        """How many events each prediction came after, and how many the last model had."""
        predictions = [json.loads(m.value()) for m in self.broker.read(self.predictions)]
        model = json.loads(self.broker.read(self.models)[-1].value())
        return [prediction["model_events"] for prediction in predictions], model["events"]


@pytest.fixture
def run(broker, tmp_path):
    return Publishing(broker, tmp_path)


def test_a_refusal_that_passes_costs_no_output_and_no_checkpoint(run, broker):
    with Service(*run.command) as service:
        service.wait_for(run.saved)
        run.refuse_next(run.models)
        service.wait_for(lambda: f"refuses records for {run.models}" in service.get("/readyz").text)
        assert run.saved() == 50
        broker.configure(run.models, *USUAL)
        service.wait_for(lambda: run.saved() == 100 and service.get("/readyz").status_code == 200)
        assert service.stop().code == 0
    assert run.published() == ([*range(100)], 100)


@pytest.mark.parametrize("refused", ["models", "predictions"])
def test_a_refusal_that_lasts_stops_the_process_and_a_restart_sends_it(
    run, broker, monkeypatch, refused
):
    monkeypatch.setattr(publisher, "_REFUSAL_SECONDS", 0.3)
    topic = getattr(run, refused)
    threading.Thread(target=run.refuse_next, args=[topic]).start()
    assert f"Kafka refused records for {topic}" in streamfit(*run.command).error
    assert run.saved() == 50
    broker.configure(topic, *USUAL)
    assert streamfit(*run.command, "--until-end").summary["events"]["learned"] == 100
    predictions, model_events = run.published()
    assert (set(predictions), model_events) == (set(range(100)), 100)


def test_a_refusal_that_lasts_stops_a_worker_too(broker, monkeypatch):
    monkeypatch.setattr(assignment, "_MOST_FAILURES", 2)
    needs_keys = broker.topic(config={"cleanup.policy": "compact"})
    with Group(broker, 1, "--dead-letter-topic", needs_keys) as group:
        broker.fill(group.topic, [b"no event"])
        assert "cannot be restored and committed" in group.run().error
        assert group.committed() == 0
