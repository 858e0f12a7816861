import pytest

from tests.support import state_topic_fixture as fixture


@pytest.fixture
def old(broker):
    """A group that format version 1 left. Its input has a new id, which counts as a gap."""
    broker.topic(3, fixture.STATE_TOPIC, {"cleanup.policy": "compact"})
    broker.fill(fixture.STATE_TOPIC, fixture.load(1)[1])
    broker.topic(2, fixture.TOPIC)
    yield fixture
    for topic in fixture.TOPIC, fixture.STATE_TOPIC:
        broker.delete_topic(topic)
