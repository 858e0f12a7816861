"""A task's store in a group: a partition of the state topic, and the transactions that write it."""

from collections.abc import Callable, Sequence

from streamfit.kafka.transactions import Transactions
from streamfit.sources.kafka.offsets import offsets_in
from streamfit.state.state import RequestedOptions, State
from streamfit.state.topic import StatePartition

MARK = "streamfit"
"""The note on the offsets that a worker commits, which tells them from another program's."""


class TopicStore:
    """`transactions` must have fenced the last owner: a state read before that could be stale."""

    transactional = True

    def __init__(self, partition: StatePartition, transactions: Transactions, group: str) -> None:
        self.transactions = transactions
        self.was_empty = True
        self._partition, self._group = partition, group
        self._is_first_commit = True

    @property
    def is_urgent(self) -> bool:
        return self.transactions.urgent

    def restore(self, requested: RequestedOptions) -> State:
        parts = self._partition.read()
        self.was_empty = parts is None
        return requested.fresh() if parts is None else State.from_parts(parts, requested)

    def stage(self, state: State, changed: Sequence[str | None]) -> Callable[[], None]:
        # The topic may hold an older format, or a state that gave way to other options.
        whole, self._is_first_commit = self._is_first_commit, False
        self._partition.write(self.transactions, state.parts(None if whole else changed), whole)
        offsets = offsets_in(state.metadata.position)
        return lambda: self.transactions.commit(self._group, offsets, MARK)
