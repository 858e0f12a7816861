"""One partition in a worker's hands: its state, and the transactions that save it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kafka import TopicPartition

from streamfit.adapters.kafka.state_topic import StateTopic
from streamfit.adapters.kafka.transactions import Transactions
from streamfit.formats.decoding.decoder import Decoder
from streamfit.formats.stored.checkpoint import Part
from streamfit.formats.stored.state_records import Ledger
from streamfit.service.pipeline import Pipeline


@dataclass
class Claim:
    """The sole right to write a partition's state, and that state as the last owner left it."""

    number: int
    store: StateTopic
    transactions: Transactions
    ledger: Ledger = field(default_factory=Ledger)
    parts: Iterator[Part] | None = None

    def take(self) -> "Claim":
        try:
            # In this order: a state read before the last owner was fenced could be stale.
            self.transactions.fence()
            self.parts = self.store.read(self.number, self.ledger)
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
        state.head.position = position
        # 1. Predictions and dead letters are in the open transaction. The changed models follow.
        changed = self.pipeline.flush()
        # 2. So do the parts of the state that changed, which hold the position.
        parts = state.parts(None if self.is_new else changed)
        records = claim.ledger.records(parts, claim.store.largest_record, whole=self.is_new)
        claim.store.write(claim.transactions, claim.number, records)
        # 3. With the group's offsets, all of it is committed, or none.
        claim.transactions.commit(group, offsets, note)
        self.saved, self.is_new = position, False
