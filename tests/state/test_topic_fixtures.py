import pytest

from tests.support import state_topic_fixture as fixture
from tests.support.commands import streamfit
from tests.support.kafka_topics import Record


def test_a_state_topic_of_format_version_1_opens_and_goes_on(broker):
    saved, records = fixture.load(1)
    broker.topic(3, fixture.STATE_TOPIC, {"cleanup.policy": "compact"})
    broker.fill(fixture.STATE_TOPIC, records)
    opened = streamfit("inspect", fixture.GROUP, *broker.arguments, "--json").summary
    assert opened["events"] == saved["events"]
    for now, then in zip(opened["models"], saved["models"], strict=True):
        assert now["key"] == then["key"]
        for estimator in ("sgd", "window"):
            assert now[estimator]["coefficients"] == pytest.approx(then[estimator]["coefficients"])

    # The topic of events has a new id here, which counts as a gap.
    broker.topic(2, fixture.TOPIC)
    broker.fill(fixture.TOPIC, [Record({"id": "open-0", "y": 1}, b"m0", 0, 10**12 + 100)])
    events = fixture.run(broker, "--skip-gaps").summary["events"]
    assert (events["learned"], events["waiting"]) == (saved["events"]["learned"] + 1, 0)
