"""The events that a copy must learn itself, since no worker would teach them to the right model.

All come of keys that changed their partition:

- Unread records that lie in a key's old partition.
- Those that a second model of a split key has learned. They are read again for the one that stays.
- Labels that wait in another partition than their features.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from kafka import TopicPartition

from streamfit.batches import Decoded, Messages
from streamfit.decoding.decoder import Decoder
from streamfit.errors import StreamfitError
from streamfit.events import Bools
from streamfit.model.table import Key
from streamfit.runtime.copying.inputs import Inputs
from streamfit.runtime.pipeline import Transforms
from streamfit.runtime.service import Service
from streamfit.runtime.split_keys import events_by_key
from streamfit.sinks.sink import Sink
from streamfit.sources.kafka.offsets import Offsets, offsets_in
from streamfit.sources.order import JoinOrder
from streamfit.state.moving import MOVED, merged
from streamfit.state.state import Metadata, State
from streamfit.transforms.moving import IdHash, id_hashes, waiting_ids
from streamfit.transforms.watermarks import FEATURES, LABEL

log = logging.getLogger(__name__)

Wiring = Callable[[Metadata, str | None], tuple[Decoder, Transforms, JoinOrder | None]]
"""How a run would read for this state, given its topic of labels."""
Step = tuple[Messages, Decoded]


@dataclass(frozen=True)
class Teacher:
    inputs: Inputs
    wiring: Wiring
    sinks: Sequence[Sink] = ()

    def catch_up(self, state: State, starts: Offsets, stops: Offsets) -> None:
        if count := sum(max(0, stop - starts[partition]) for partition, stop in stops.items()):
            log.info("learning %s unread records of %s first", f"{count:,}", self.inputs.topics[0])
            self._learn(state, self._decoded(state, starts, stops), self.sinks)

    def pair(self, state: State, ids: Collection[IdHash]) -> None:
        """Learn the labels of these waiting features, which were read before."""
        self._learn(state, self.find_labels(state, ids), self.sinks)

    def find_labels(self, state: State, ids: Collection[IdHash]) -> Iterator[Step]:
        """The labels with these ids among the records that were read, if they are still there."""
        missing, decoder = set(ids), self._wired(state)[0]
        stops = offsets_in(state.metadata.position, self.inputs.topics[-1:])
        for stretch in self.inputs.backwards(stops) if missing else ():
            for messages, decoded in (_step(decoder, messages) for messages in stretch):
                if (events := decoded.events).id is not None and events.label_only is not None:
                    chosen = events.label_only & [name in missing for name in id_hashes(events.id)]
                    missing -= set(id_hashes(events.id[chosen]))
                    yield messages, _only(decoded, chosen)
            if not missing:
                return

    def learn_again(self, state: State, models: Collection[tuple[Key, int]]) -> None:
        """Learn what the models of these keys and partitions had. It was counted and published."""
        metadata, join, position = state.metadata, state.join, state.metadata.position
        numbers = {number for _, number in models}
        stops = {p: stop for p, stop in offsets_in(position).items() if p.partition in numbers}
        starts = {
            TopicPartition(topic, int(number)): offset
            for topic, offsets in position.get(MOVED, {}).items()
            for number, offset in offsets.items()
        }

        def theirs() -> Iterator[Step]:
            for messages, decoded in self._decoded(state, starts, stops):
                if (key := (events := decoded.events).key) is not None:
                    keys = map(key.names.__getitem__, key.codes.tolist())
                    places = zip(keys, messages.partitions[decoded.rows].tolist(), strict=True)
                    chosen = np.array([place in models for place in places], bool)
                    if events.label_only is not None:
                        chosen |= events.label_only
                    yield messages, _only(decoded, chosen)

        state.metadata, state.join = replace(metadata, outcomes={}, rejects={}), None
        self._learn(state, theirs(), ())
        state.metadata, state.join = metadata, join

    def _decoded(self, state: State, starts: Offsets, stops: Offsets) -> Iterator[Step]:
        decoder, _, order = self._wired(state)
        return (_step(decoder, messages) for messages in self.inputs.read(starts, stops, order))

    def _learn(self, state: State, steps: Iterable[Step], sinks: Sequence[Sink]) -> None:
        # The room to wait is that of one worker, and this state has the events of all.
        transforms, held = self._wired(state)[1], state.past.waiting if state.past else 0
        if join := transforms.join:
            join = replace(join, waiting=join.waiting + len(state.join or ()))
        transforms = replace(transforms, join=join, waiting=transforms.waiting + held)
        pipeline = Service("copy").new_task(state, None, sinks, transforms).pipeline
        # These are the events of only some keys, so they do not show which others are idle.
        options = state.metadata.model
        state.metadata.model = replace(options, expire_after=None)
        for messages, decoded in steps:
            pipeline.process(messages, decoded)
            state.metadata.decoder = decoded.conventions
        pipeline.flush()
        state.metadata.model = options

    def _wired(self, state: State) -> tuple[Decoder, Transforms, JoinOrder | None]:
        return self.wiring(state.metadata, next(iter(self.inputs.topics[1:]), None))


def _step(decoder: Decoder, messages: Messages) -> Step:
    decoded = decoder.decode(messages)
    for reject in decoded.rejects:
        if "--schema-registry" in reject.detail:  # The workers would have learned it.
            raise StreamfitError(f"the copy must read {reject.source}, but {reject.detail}")
    return decoded.split if isinstance(decoded.split, Messages) else messages, decoded


def _only(decoded: Decoded, chosen: Bools) -> Decoded:
    events, rows = decoded.events[chosen], decoded.rows[chosen]
    return replace(decoded, events=events, rows=rows, rejects=[], skipped={})


def as_one(states: Mapping[int, State], teacher: Teacher | None) -> State:
    """Merge a group's partitions, which are changed. `teacher` reads its topics, if they exist."""
    joins = [state.join for state in states.values() if state.join is not None]
    features, labels = (
        {name for join in joins for name in waiting_ids(join, kind)} for kind in (FEATURES, LABEL)
    )
    dropped = _drop_second_models(states)
    whole = merged(list(states.values()))
    before = _events(whole)
    if teacher and not teacher.inputs.is_source_of(whole.metadata.position):
        teacher = None
    if teacher and dropped:
        keys = len({key for key, _ in dropped})
        log.info("reading the events of %s split keys again, for one model each", f"{keys:,}")
        teacher.learn_again(whole, dropped)
    if (lost := sum(dropped.values()) - (_events(whole) - before)) > 0:
        log.warning("%s events of split keys are no longer in the topic", f"{lost:,}")
    elif lost:  # They were held for the horizon.
        whole.metadata.outcomes["learned"] -= lost
    if teacher and features & labels:
        teacher.pair(whole, features & labels)
    return whole


def _drop_second_models(states: Mapping[int, State]) -> dict[tuple[Key, int], int]:
    """Leave each key one model: that from before partitions were added, or else the largest.

    Gives the events of the others, by key and partition.
    """
    ranked = [
        (key in state.metadata.discounts, events, -number, key)
        for number, state in states.items()
        if state.models
        for key, events in events_by_key(state.models).items()
    ]
    best = {rank[-1]: rank for rank in sorted(ranked, key=lambda rank: rank[:-1])}
    dropped = {(rank[-1], -rank[2]): rank[1] for rank in ranked if best[rank[-1]] is not rank}
    for number, state in states.items():
        outcomes = state.metadata.outcomes.copy()  # Held events are read again, and not skipped.
        state.delete_models([key for key, own in dropped if own == number])
        state.metadata.outcomes = outcomes
    return dropped


def _events(state: State) -> int:
    return int(state.models.overview().events.sum()) if state.models else 0
