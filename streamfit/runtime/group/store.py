"""A task's store in a group: a partition of the state topic, and the transactions that write it."""

from collections.abc import Callable, Sequence

from streamfit.kafka.transactions import Transactions
from streamfit.runtime.group.snapshots import PartitionSnapshots
from streamfit.sources.kafka.offsets import offsets_in
from streamfit.state.repairs import now
from streamfit.state.snapshots import MIGRATION
from streamfit.state.state import RequestedOptions, State
from streamfit.state.topic import StatePartition

MARK = "streamfit"
"""The note on the offsets that a worker commits, which tells them from another program's."""


class TopicStore:
    """`transactions` must have fenced the last owner: a state read before that could be stale."""

    transactional = True

    def __init__(
        self,
        partition: StatePartition,
        transactions: Transactions,
        group: str,
        snapshots: PartitionSnapshots,
    ) -> None:
        self.transactions, self.snapshots = transactions, snapshots
        self.was_empty = True
        self._partition, self._group = partition, group
        self._sends_all = True
        """At first the topic may hold an older format, or a state that gave way to new options.
        And a state that has given all its parts to a snapshot forgets which of them had changed."""

    @property
    def is_urgent(self) -> bool:
        return self.transactions.urgent

    def restore(self, requested: RequestedOptions) -> State:
        parts = self._partition.read()
        self.was_empty = parts is None
        state = requested.fresh() if parts is None else State.from_parts(parts, requested)
        if not state.metadata.position:
            state.metadata.repairs.letters.read_again_from({})
        if state.was_migrated:
            self.snapshots.before_change(
                self.transactions, state, MIGRATION, self._partition.read()
            )
        state.metadata.changed_at = state.metadata.changed_at or now()
        return state

    def before_events(self, state: State) -> None:
        if self.snapshots.before_events(self.transactions, state):
            self._sends_all = True

    def before_repair(self, state: State, reason: str) -> int | None:
        self._sends_all = True
        return self.snapshots.before_change(self.transactions, state, reason, state.parts())

    def stage(self, state: State, changed: Sequence[str | None]) -> Callable[[], None]:
        whole, self._sends_all = self._sends_all, False
        self._partition.write(self.transactions, state.parts(None if whole else changed), whole)
        offsets = offsets_in(state.metadata.position)
        return lambda: self.transactions.commit(self._group, offsets, MARK)
