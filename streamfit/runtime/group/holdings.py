"""The partitions that a worker holds: taking them, learning from them, and letting them go."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from streamfit.batches import Batch, Messages
from streamfit.config.kafka import KafkaOptions
from streamfit.config.service import TopicOptions
from streamfit.decoding.decoder import Decoder
from streamfit.kafka.publisher import Destination
from streamfit.kafka.transactions import Transactions
from streamfit.runtime.group.definition import Agreement
from streamfit.runtime.group.keys import Keys
from streamfit.runtime.group.share import Claim, Share
from streamfit.runtime.pipeline import Pipeline
from streamfit.runtime.status import Status
from streamfit.sinks.outputs import Sink
from streamfit.sinks.topics import Topics
from streamfit.state.state import State
from streamfit.transforms.join import JoinLimits


@dataclass(frozen=True)
class Equipment:
    """What each partition is given."""

    kafka: KafkaOptions
    topics: TopicOptions
    destinations: Mapping[str, Destination]
    outputs: Sequence[Sink]
    decoder: Callable[[State], Decoder]
    limits: Callable[[State], JoinLimits | None]
    stop: threading.Event


@dataclass
class Holdings:
    equipment: Equipment
    agreement: Agreement
    status: Status
    shares: dict[int, Share] = field(default_factory=dict)
    keys: Keys = field(default_factory=Keys)

    def claim(self, number: int) -> Claim:
        """Fence a partition's last owner, and read its state. Any thread may call this."""
        given, store = self.equipment, self.agreement.store
        name = f"{store.name}-{number}"
        transactions = Transactions(given.kafka, name, given.destinations, given.stop, self._wait)
        return Claim(number, store, transactions).take()

    def restore(self, claims: Sequence[Claim]) -> None:
        given, agreement = self.equipment, self.agreement
        agreement.look()
        for claim in claims:
            requested = agreement.requested
            state = State.from_parts(claim.parts, requested) if claim.parts else requested.fresh()
            if state.metadata.schema and agreement.schema is None:
                agreement.propose(state.metadata.schema)
            outputs = [*given.outputs, Topics(claim.transactions, given.topics)]
            pipeline = Pipeline(state, self.status, outputs)
            is_new = not state.metadata.position
            self.shares[claim.number] = Share(claim, pipeline, given.decoder(state), is_new)
            if state.models is not None:
                self.keys.add(claim.number, state.models.keys())
        self._arrange()

    def release(self, number: int) -> None:
        """Forget a partition, and all of it that was not committed."""
        share = self.shares.pop(number)
        self.keys.drop(number)
        if (models := share.pipeline.state.models) is not None:
            models.neighbours = []  # It is among them, and would wait for the garbage collector.
        self._show()
        share.claim.transactions.close()

    def learn(self, number: int, messages: Messages) -> None:
        share = self.shares[number]
        decoded = share.decoder.decode(messages)
        if self.agreement.schema is None:
            self.status.decoder = share.decoder
            if len(decoded.events) and decoded.schema:
                self.agreement.propose(decoded.schema)
                self._arrange()
                decoded = share.decoder.decode(messages)
        share.pipeline.learn(Batch(messages, {}), decoded)
        models, known = share.pipeline.state.models, self.keys.count(number)
        if models is not None and len(models) > known:
            self.keys.add(number, models.keys()[known:])

    def _wait(self, problem: str) -> None:
        self.status.problem, self.status.heartbeat = problem, time.monotonic()

    def _arrange(self) -> None:
        """Give every partition the group's features, once it has some."""
        agreement, status = self.agreement, self.status
        requested, schema = agreement.requested, agreement.schema
        for number, share in self.shares.items():
            state = share.pipeline.state
            if schema and state.metadata.schema is None:
                if requested.starts_over(state.metadata):
                    raise agreement.disagreement("another worker began it with other options")
                with status.lock:
                    state.start_models(schema)
                if share.decoder.schema != schema:
                    share.decoder = self.equipment.decoder(state)
            if state.metadata.schema != schema:
                raise agreement.disagreement(f"partition {number} has learned other features")
            status.decoder = share.decoder
        if not self.shares:
            blank = requested.fresh()
            blank.metadata.schema = schema
            status.decoder = self.equipment.decoder(blank)
        self._show()

    def _show(self) -> None:
        """Make the status and the limits on memory follow what is held."""
        pipelines = [self.shares[number].pipeline for number in sorted(self.shares)]
        with self.status.lock:
            self.status.states = [pipeline.state for pipeline in pipelines]
            self.status.shares_keys = len(pipelines) < self.agreement.partitions
            model_sets = self.status.model_sets()
        for bank in model_sets:
            bank.neighbours = model_sets
        for pipeline in pipelines:
            if limits := self.equipment.limits(pipeline.state):
                pipeline.limits = replace(limits, waiting=max(1, limits.waiting // len(pipelines)))
