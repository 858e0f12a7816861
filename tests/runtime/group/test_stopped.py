"""Changing all partitions of a stopped group at once, on real Kafka."""

import pytest

from streamfit.errors import StreamfitError
from streamfit.runtime.group.stopped import stopped_group
from tests.support.groups import Group


def swap_partitions(stopped):
    first, second = (list(partition.read()) for partition in stopped.partitions)
    for partition, parts in zip(stopped.partitions, (second, first), strict=True):
        partition.write(stopped.transactions, parts, whole=True)


def test_a_change_counts_only_if_it_is_committed_and_no_partition_was_taken_meanwhile(broker):
    with Group(broker) as group:
        group.send(40, keys=2)
        assert group.run().code == 0
        before, names = list(group.models()), (broker.options, group.name, group.state_topic)
        with pytest.raises(StreamfitError, match="no worker has"), stopped_group(*names) as stopped:
            swap_partitions(stopped)
            intruder = broker.producer(transactional_id=f"{group.state_topic}-1")
            intruder.init_transactions()
            stopped.commit({})
        assert list(group.models()) == before
        with stopped_group(*names) as stopped:
            swap_partitions(stopped)
            stopped.commit({})
        assert list(group.models()) == before[::-1]
