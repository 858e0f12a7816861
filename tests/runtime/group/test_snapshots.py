"""The snapshots of a group that an earlier release began, on real Kafka."""

from streamfit.state.state import State
from streamfit.state.topic import read_all
from tests.support.commands import streamfit


def test_the_first_migration_of_a_group_of_version_1_is_rolled_back_to_the_bit(broker, old):
    def models():
        states = map(State.from_parts, read_all(broker.options, old.GROUP))
        return {name: bytes(data) for s in states for name, data in s.parts() if "model/" in name}

    before, group = models(), (old.GROUP, *broker.arguments)
    assert old.run(broker, "--skip-gaps", "--migrate", "-x", "a").code == 0
    assert models() != before
    kept = streamfit("state", "list", *group, "--json").summary["snapshots"]
    [moment] = {snapshot["time"] for snapshot in kept if snapshot["before"] == "migration"}
    assert streamfit("state", "rollback", *group, "--to", moment).code == 0
    assert old.run(broker, "-x", "a", "-x", "b").code == 0 and models() == before
