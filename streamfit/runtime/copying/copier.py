"""The steps of a copy. Only the last changes a state, and it is one rename or one commit."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from streamfit.config.copy import CopyOptions
from streamfit.config.kafka import KafkaOptions, ReadOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import MissingTopicError
from streamfit.runtime.copying.destination import destination
from streamfit.runtime.copying.inputs import Inputs
from streamfit.runtime.copying.learning import Teacher, Wiring, as_one
from streamfit.runtime.copying.placement import Placement, group_key, placement_for, sample_of
from streamfit.runtime.copying.source import FolderSource, GroupSource
from streamfit.sources.kafka.offsets import Offsets
from streamfit.state import folder
from streamfit.state.moving import keys_of, merged, split
from streamfit.state.state import State
from streamfit.transforms.moving import IdHash, id_hashes, waiting_ids
from streamfit.transforms.watermarks import LABEL


@dataclass
class Copier:
    source: FolderSource | GroupSource
    options: CopyOptions
    kafka: KafkaOptions
    wiring: Wiring

    def to_folder(self, path: Path) -> list[State]:
        with folder.locked(path):
            if folder.checkpoint_file(path).exists():
                raise StreamfitError(f"{path} already holds a state: name a new folder")
            if isinstance(source := self.source, FolderSource):
                state = source.state
                state.metadata.output_sizes, state.metadata.output_marks = {}, {}
            else:
                states = source.states(source.last_commits())
                with self._old_inputs() as old:
                    state = as_one(states, Teacher(old, self.wiring) if old else None)
            folder.save(path, state)
        return [state]

    def to_group(self, name: str) -> list[State]:
        source, key = self.source, group_key(self.source.metadata.fields.key, self.options.key)
        with (
            contextlib.closing(Inputs(self.kafka, self._new_topics())) as new,
            self._old_inputs() as old,
            destination(self.kafka, name, new, source) as target,
        ):
            earlier = Teacher(old, self.wiring, [target.sink]) if old else None
            # 1. The source becomes one state, with one model for each key.
            if isinstance(source, FolderSource):
                whole = merged([source.state])
            else:
                states = source.states(target.saved if target.is_source else source.last_commits())
                if target.is_source:
                    target.delete_snapshots(self.kafka, states)
                whole = as_one(states, earlier)
                del states
                # 2. A group that leaves its topic learns the rest of that.
                if earlier and earlier.inputs.topics[0] != new.topics[0]:
                    self._finish(whole, earlier)
            # 3. The producers' partitioner says where each model belongs.
            whole.metadata.fields = replace(whole.metadata.fields, key=key)
            if not (sample := sample_of(new)).keys and old:
                sample = sample_of(old)
            named = self.options.partitioner
            placement = placement_for(key, new.count, keys_of(whole), sample, named)
            labels = {}
            if earlier and earlier.inputs.topics != new.topics:
                labels = _place_labels(whole, earlier, placement)
            # 4. Unread records that lie elsewhere would not reach their model, so they go first.
            teacher, starts = Teacher(new, self.wiring, [target.sink]), self._starts(whole, new)
            teacher.catch_up(whole, starts, stops := placement.after_misplaced(new, starts))
            whole.metadata.position |= new.position(stops)
            labels |= _place_labels(whole, teacher, placement)
            # 5. All partitions are committed at once.
            target.write(shares := split(whole, new.count, placement.homes, labels))
        return shares

    def _finish(self, state: State, teacher: Teacher) -> None:
        inputs = teacher.inputs
        read = ReadOptions(inputs.topics[0], skip_gaps=self.options.skip_gaps)
        teacher.catch_up(state, inputs.resumed(state.metadata.position, read), inputs.ends)
        state.metadata.position |= inputs.position(inputs.ends)

    def _starts(self, state: State, inputs: Inputs) -> Offsets:
        options, position = self.options, state.metadata.position
        unknown = [p for p in inputs.ends if p.topic not in position.get("kafka", {})]
        if not options.start and (
            full := [p for p in unknown if inputs.ends[p] > inputs.firsts[p]]
        ):
            raise StreamfitError(
                f"the models have learned from other input, which {full[0].topic} may repeat:"
                " say where to start with --from earliest, latest or TIME"
            )
        read = ReadOptions(inputs.topics[0], options.start, skip_gaps=options.skip_gaps)
        starts = inputs.resumed(position, read)
        inputs.firsts |= {p: starts[p] for p in unknown}  # No waiting label is from before them.
        return starts

    @contextlib.contextmanager
    def _old_inputs(self) -> Iterator[Inputs | None]:
        """The source's topics, if they still exist."""
        inputs = None
        with contextlib.suppress(MissingTopicError):
            inputs = Inputs(self.kafka, self.source.topics) if self.source.topics else None
        with contextlib.closing(inputs) if inputs else contextlib.nullcontext():
            yield inputs

    def _new_topics(self) -> tuple[str, ...]:
        options, old = self.options, iter(self.source.topics)
        topic, labels = next(old, None), next(old, None)
        if not (topic := options.topic or topic):
            raise StreamfitError("give --topic, the topic that the group will read")
        if options.labels_topic and not self.source.metadata.fields.id:
            raise StreamfitError("--labels-topic needs a state that was made with --id")
        return tuple(dict.fromkeys([topic, options.labels_topic or labels or topic]))


def _place_labels(state: State, teacher: Teacher, placement: Placement) -> dict[IdHash, int]:
    """A waiting label names no key, so its record is looked up."""
    if not state.join or not teacher.inputs.is_source_of(state.metadata.position):
        return {}
    places: dict[IdHash, int] = {}
    for messages, decoded in teacher.find_labels(state, waiting_ids(state.join, LABEL)):
        assert decoded.events.id is not None
        homes = placement.of_labels(messages[decoded.rows]).tolist()
        places |= zip(id_hashes(decoded.events.id), homes, strict=True)
    return places
