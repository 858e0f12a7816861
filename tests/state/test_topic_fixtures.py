import pytest

from streamfit.state.checkpoint import VERSION
from tests.support import state_topic_fixture as fixture
from tests.support.commands import streamfit
from tests.support.kafka_topics import Record


@pytest.fixture
def inspect(broker):
    """The fixtures all name the same topics, so these are deleted after each test."""
    yield lambda: streamfit("inspect", fixture.GROUP, *broker.arguments, "--json").summary
    for topic in broker.topics() & {fixture.TOPIC, fixture.STATE_TOPIC}:
        broker.delete_topic(topic)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_state_topic_of_each_format_version_opens_and_goes_on(broker, inspect, version):
    saved, records = fixture.load(version)
    assert {record.value[4] for record in records} == {version}
    broker.topic(3, fixture.STATE_TOPIC, {"cleanup.policy": "compact"})
    broker.fill(fixture.STATE_TOPIC, records)
    opened = inspect()
    assert opened["events"] == saved["events"] and saved["events"]["waiting"] == 1
    for now, then in zip(opened["models"], saved["models"], strict=True):
        assert now["key"] == then["key"]
        for estimator in ("sgd", "window"):
            assert now[estimator]["coefficients"] == pytest.approx(then[estimator]["coefficients"])

    # The topic of events has a new id here, which counts as a gap.
    broker.topic(2, fixture.TOPIC)
    broker.fill(fixture.TOPIC, [Record({"id": "open-0", "y": 1}, b"m0", 0, 10**12 + 100)])
    continued = fixture.run(broker, "--skip-gaps").summary
    events = continued["events"]
    assert (events["learned"], events["waiting"]) == (saved["events"]["learned"] + 1, 0)

    # The old records are still in the log, but each has been replaced or deleted.
    assert inspect() == continued
    log = [message for message in broker.read(fixture.STATE_TOPIC) if message.partition()]
    latest = {(message.partition(), message.key()): message.value() for message in log}
    assert {value[4] for value in latest.values() if value} == {VERSION}
