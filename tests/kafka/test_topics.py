"""Making topics on a cluster that refuses some settings."""

import pytest
from kafka import KafkaAdminClient, errors

from streamfit.state import topic as state_topic
from tests.support.groups import Group


@pytest.fixture
def group(broker):
    with Group(broker) as made:
        made.send(20)
        yield made


def refuse(monkeypatch, allows):
    """Answer as a managed cluster's policy does, and pass on to the broker what it `allows`."""
    create = KafkaAdminClient.create_topics

    def create_if_allowed(admin, topics, **more):
        [plan] = topics.values()
        if allows(plan["configs"]):
            return create(admin, topics, **more)
        refusal = {"error_code": errors.PolicyViolationError.errno, "error_message": "Not here."}
        return {"topics": [refusal]}

    monkeypatch.setattr(KafkaAdminClient, "create_topics", create_if_allowed)


def test_the_state_topic_is_tuned_where_that_is_allowed(group, broker):
    assert group.run().code == 0
    assert broker.settings(group.state_topic)["segment.bytes"] == str(32 << 20)


@pytest.mark.parametrize("refuser", ["broker", "policy"])
def test_refused_tuning_leaves_a_compacted_state_topic(group, broker, monkeypatch, refuser):
    if refuser == "broker":  # Apache Kafka has a least size too, of 1 MiB.
        monkeypatch.setitem(state_topic._SETTINGS, "segment.bytes", "1000")
    else:
        refuse(monkeypatch, lambda settings: settings.keys() <= {"cleanup.policy"})
    result = group.run()
    assert result.summary["events"]["learned"] == 20
    assert f"made topic {group.state_topic} without segment.bytes=" in result.stderr
    assert broker.settings(group.state_topic)["cleanup.policy"] == "compact"


def test_a_refusal_says_what_the_topic_needs(group, monkeypatch):
    refuse(monkeypatch, lambda settings: False)
    needs = "make it yourself with 3 partitions, cleanup.policy=compact"
    assert f"refused to make topic {group.state_topic} (Not here.): {needs}" in group.run().error
