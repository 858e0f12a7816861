"""One partition in a worker's hands: its state, and the transactions that save it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kafka import TopicPartition

from streamfit.decoding.decoder import Decoder
from streamfit.kafka.transactions import Transactions
from streamfit.runtime.pipeline import Pipeline
from streamfit.state.checkpoint import Part
from streamfit.state.topic import StatePartition, StateTopic


@dataclass
class Claim:
    """The sole right to write a partition's state, and that state as the last owner left it."""

    number: int
    store: StateTopic
    transactions: Transactions
    parts: Iterator[Part] | None = None

    def take(self) -> "Claim":
        self.log = StatePartition(self.store, self.number)
        try:
            # In this order: a state read before the last owner was fenced could be stale.
            self.transactions.fence()
            self.parts = self.log.read()
        except BaseException:
            self.transactions.close()
            raise
        return self


@dataclass
class Share:
    claim: Claim
    pipeline: Pipeline
    decoder: Decoder
    is_new: bool
    """Whether the state owes nothing to what the topic holds, all of which it must replace."""
    saved: dict[str, Any] | None = None
    """The position of this worker's last commit."""

    def commit(
        self, group: str, position: dict[str, Any], offsets: dict[TopicPartition, int], note: str
    ) -> None:
        claim, state = self.claim, self.pipeline.state
        state.metadata.position = position
        # 1. Predictions and dead letters are in the open transaction. The changed models follow.
        changed = self.pipeline.flush()
        # 2. So do the parts of the state that changed, which hold the position.
        parts = state.parts(None if self.is_new else changed)
        claim.log.write(claim.transactions, parts, whole=self.is_new)
        # 3. With the group's offsets, all of it is committed, or none.
        claim.transactions.commit(group, offsets, note)
        self.saved, self.is_new = position, False
