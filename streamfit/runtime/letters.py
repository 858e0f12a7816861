"""Replaying dead letters: they are read back as batches, ahead of a task's input.

They take the way of any other batch, through today's decoder, the transforms and the sinks. One
that is rejected again stays where it is, and is neither written nor counted a second time. The
others are marked in the state that learns them, so a crash loses none and repeats none.
"""

import json
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfit.batches import NULL, Batch, Decoded, Messages, Reject
from streamfit.errors import StreamfitError
from streamfit.runtime.pipeline import Pipeline
from streamfit.sinks.numbered_lines import count_lines, last_number
from streamfit.sources.source import TaskId
from streamfit.state.repairs import AT_START, ActionRecord, Repairs, now
from streamfit.state.state import Metadata

log = logging.getLogger(__name__)

_BATCH_LETTERS = 2000

Identity = tuple[str, int]


class Letter(NamedTuple):
    reject: Reject
    file: str | None = None
    """The name by which the state knows the dead-letter file that it is in, or None in a topic."""
    place: int = 0
    """Its number in that file, or the time at which it was written to the topic."""

    @property
    def identity(self) -> Identity:
        """Its origin and offset. A line of a file is no identity, since files are replaced."""
        reject = self.reject
        if reject.partition == NULL:
            return self.file or "", self.place
        item = "" if reject.item is None else f"/{reject.item}"
        return f"{reject.source}/{reject.partition}{item}", reject.offset


LetterSource = Callable[[threading.Event], Iterator[Letter | None]]
"""Gives all the letters that are kept somewhere, and None as a sign of life."""


@dataclass(frozen=True)
class LetterBatch(Batch):
    """A task's last one has no payload."""

    identities: Sequence[Identity] = ()


_IDLE = LetterBatch(None, {}, task=NULL)
"""A sign of life, for no task."""


class _Written(msgspec.Struct):
    """What `sinks.rejects` says of a letter, in a line or in a record's headers."""

    topic: str | None = None
    file: str = ""
    partition: int = NULL
    offset: int = 0
    line: int = 0
    number: int | None = None
    timestamp: int = NULL
    item: int | None = None
    headers_base64: bytes | None = None
    value_base64: bytes | None = None
    key_base64: bytes | None = None
    value: str | None = None
    key: str | None = None


def letter_in(fields: Mapping[str, Any], file: str | None, place: int) -> Letter | None:
    """None for what is no letter. Bytes may be given as text, as by someone who mends them."""
    try:
        own = msgspec.convert(fields, _Written, strict=False)
        value = own.value_base64 or (own.value and own.value.encode())
        key = own.key and own.key.encode() if own.key_base64 is None else own.key_base64
    except (msgspec.ValidationError, UnicodeError):
        return None
    offset, partition = (own.line, NULL) if own.topic is None else (own.offset, own.partition)
    numbers = offset, partition, own.timestamp, own.number or 0, own.item or 0
    if not value or not (own.topic or own.file) or not all(NULL <= n < 2**63 for n in numbers):
        return None
    where = own.topic or own.file, partition, offset
    reject = Reject("", "", *where, value, key or None, own.timestamp, own.headers_base64, own.item)
    return Letter(reject, file, place if own.number is None else own.number)


def file_letters(path: Path, name: str, metadata: Metadata) -> LetterSource:
    """Call this before the state has marked the file, to tell its letters from any earlier ones."""
    path = path.resolve()
    older = path.with_name(f"{path.name}.old")
    if name not in metadata.output_marks and name not in metadata.output_sizes:
        last = max(last_number(path), last_number(older)) or count_lines(path)
        metadata.repairs.letters.inherited |= {name: last} if last else {}

    def read(stop: threading.Event) -> Iterator[Letter | None]:
        for file in filter(Path.is_file, (older, path)):
            unread = 0
            with file.open(encoding="utf-8-sig", errors="replace") as lines:
                for number, line in enumerate(lines, 1):
                    letter = letter_in(_parsed(line), name, number)
                    unread += letter is None and not line.isspace()
                    yield letter
            if unread:
                log.warning("%s lines of %s are no dead letters with a value", f"{unread:,}", file)

    return read


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


class _Pending:
    """Chooses one task's letters, by its state as it was when reading began."""

    def __init__(self, task: TaskId, metadata: Metadata, topics: tuple[str, ...]) -> None:
        self.letters: list[Letter] = []
        self._task, self._marks, self._topics = task, deepcopy(metadata.repairs.letters), topics
        self._done: dict[str, set[int]] = {}
        self._offsets = {n: t["offsets"] for n, t in metadata.position.get("kafka", {}).items()}

    def offer(self, letter: Letter) -> None:
        origin, offset = letter.identity
        if origin not in self._done:
            self._done[origin] = set(self._marks.offsets(origin).tolist())
        if offset not in self._done[origin] and self._is_own(letter):
            self._done[origin].add(offset)
            self.letters.append(letter)

    def _is_own(self, letter: Letter) -> bool:
        if letter.file is not None:
            return letter.place > self._marks.inherited.get(letter.file, 0)
        topic, partition, offset = letter.reject[2:5]
        was_read = offset < self._offsets.get(topic, {}).get(str(partition), 0)
        return was_read and not self._marks.is_outdated(letter.place, topic, partition, offset)

    def batch(self) -> LetterBatch:
        letters, self.letters = self.letters, []
        identities = [letter.identity for letter in letters]
        payload = self._messages([letter.reject for letter in letters]) if letters else None
        return LetterBatch(payload, {}, task=self._task, identities=identities)

    def _messages(self, rejects: list[Reject]) -> Messages:
        """Their offsets are their rows, by which those that find no room are known."""
        names = tuple(dict.fromkeys([*self._topics, *(reject.source for reject in rejects)]))
        pieces = [piece for r in rejects for piece in (r.value, r.key, r.headers)]
        lengths = np.array([NULL if piece is None else len(piece) for piece in pieces])
        spans = np.column_stack([lengths.clip(0).cumsum() - lengths.clip(0), lengths])
        numbers = [(r.timestamp, r.partition, names.index(r.source)) for r in rejects]
        timestamps, partitions, sources = np.array(numbers, np.int64).T.copy()
        return Messages(
            np.frombuffer(b"".join(filter(None, pieces)), np.uint8),
            values=spans[0::3].copy(),
            keys=spans[1::3].copy(),
            headers=spans[2::3].copy(),
            timestamps=timestamps,
            partitions=partitions,
            offsets=np.arange(len(rejects)),
            sources=sources,
            source_names=names,
            partition_counts=tuple(len(self._offsets.get(t, "0")) for t in self._topics) or (1,),
        )


@dataclass
class Letters:
    """Where a process's dead letters are kept."""

    at_start: bool = False
    """Whether each task replays them before it reads its input."""
    sources: dict[str, LetterSource] = field(default_factory=dict)
    topics: tuple[str, ...] = ()
    """Those of the input: the features, and then any labels."""

    def begin(self, metadata: Metadata) -> None:
        if self.at_start:
            metadata.repairs.ask_for_replay(ActionRecord(now(), "replay", AT_START))

    def batches(self, tasks: Mapping[TaskId, Metadata], stop: threading.Event) -> Iterator[Batch]:
        """Those of the tasks that have been asked to replay. Call this on the loop's thread."""
        asked = {n: _Pending(n, own, self.topics) for n, own in tasks.items() if own.repairs.replay}
        return self._batches(asked, stop) if asked else iter(())

    def unlearned(
        self, task: TaskId, metadata: Metadata, stop: threading.Event
    ) -> Generator[Batch, None, set[Identity]]:
        """Finds a task's letters, with idle batches meanwhile. Call this on the loop's thread."""

        def find(own: _Pending) -> Generator[Batch, None, set[Identity]]:
            found: set[Identity] = set()
            for batch in self._batches({task: own}, stop):
                found.update(batch.identities)
                yield _IDLE
            return found

        return find(_Pending(task, metadata, self.topics))

    def _batches(
        self, asked: Mapping[TaskId, _Pending], stop: threading.Event
    ) -> Iterator[LetterBatch]:
        for name, source in self.sources.items():
            try:
                for count, letter in enumerate(source(stop)):
                    if stop.is_set():
                        return
                    if letter and (own := asked.get(None) or asked.get(letter.reject.partition)):
                        own.offer(letter)
                        if len(own.letters) >= _BATCH_LETTERS:
                            yield own.batch()
                    if count % _BATCH_LETTERS == 0:
                        yield _IDLE
            except (StreamfitError, OSError) as error:
                # The request is saved, so to end the process would end each next one too.
                log.error("cannot read the dead letters in the %s: %s", name, error)
        for own in asked.values() if not stop.is_set() else ():
            if own.letters:
                yield own.batch()
            yield own.batch()


def take_in(pipeline: Pipeline, batch: LetterBatch, decoded: Decoded | None) -> None:
    """Learn the letters that are now valid. Those of paused models are left for another time."""
    repairs = pipeline.state.metadata.repairs
    if (request := repairs.replay) is None:
        return
    if batch.payload is None or decoded is None:
        with pipeline.lock:
            repairs.replay = None
            if request.letters or request.by != AT_START:
                repairs.note(request)
        whose = "" if batch.task is None else f"partition {batch.task}: "
        log.info("%s%s", whose, request.sentence())
        return
    decoded = only_keys(decoded, lambda key: key not in repairs.paused)
    payload = decoded.split or batch.payload
    assert isinstance(payload, Messages)
    # A key that was rewound may have learned some since they were chosen.
    decoded = _only(decoded, ~_are_done(repairs, batch.identities)[payload.offsets[decoded.rows]])
    refused = pipeline.transform(payload, decoded) if len(decoded.events) else []
    pipeline.state.metadata.decoder = decoded.conventions
    rows = set(payload.offsets[decoded.rows].tolist()) - {reject.offset for reject in refused}
    mark_done(repairs, [batch.identities[row] for row in rows])
    request.letters = (request.letters or 0) + len(rows)


def only_keys(decoded: Decoded, is_wanted: Callable[[str | None], bool]) -> Decoded:
    key = decoded.events.key
    names, codes = (key.names, key.codes) if key else ([None], np.zeros(len(decoded.events), int))
    return _only(decoded, np.array(list(map(is_wanted, names)), bool)[codes])


def _only(decoded: Decoded, wanted: NDArray[np.bool_]) -> Decoded:
    return replace(decoded, events=decoded.events[wanted], rows=decoded.rows[wanted])


def _are_done(repairs: Repairs, identities: Sequence[Identity]) -> NDArray[np.bool_]:
    origins, offsets = map(np.array, zip(*identities, strict=True))
    done = np.zeros(len(offsets), bool)
    for origin in {origin for origin, _ in identities}:
        done |= (origins == origin) & np.isin(offsets, repairs.letters.offsets(origin))
    return done


def mark_done(repairs: Repairs, identities: Sequence[Identity]) -> None:
    by_origin = defaultdict(list)
    for origin, offset in identities:
        by_origin[origin].append(offset)
    for origin, offsets in by_origin.items():
        repairs.letters.add(origin, offsets)
