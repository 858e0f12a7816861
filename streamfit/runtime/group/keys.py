"""Finding the keys that have a model in several partitions, whichever workers hold them.

Each partition lists its keys in the catalog, in the transaction that commits their models. A key's
count of events is listed anew when it has doubled, and at every change while the key is split. So
a listed count is never too high, and the model with the most events always knows that it answers.
"""

import logging
import time

import numpy as np
from xxhash import xxh3_64_intdigest

from streamfit.kafka.publisher import Publisher
from streamfit.model.models import Models
from streamfit.model.table import Key
from streamfit.runtime.group.catalog import ENTRY, PAGE, Catalog, Entries, KeyIndex
from streamfit.runtime.lock import FairLock
from streamfit.runtime.split_keys import Rank, SplitKeys, events_by_key
from streamfit.runtime.tasks import Tasks
from streamfit.sinks.sink import Changes, Sink
from streamfit.state.state import Metadata, State

log = logging.getLogger(__name__)

_SECONDS, _SHARE_OF_TIME = 1.0, 0.01
"""Reviews between commits are at least this far apart, and take at most this much."""

Rivals = dict[Key, dict[int, int]]
"""For some keys, the listed events of their models in other partitions, by partition."""


class PartitionKeys(Sink):
    """One task's keys. It lists them, and passes the models that answer on to `models_sink`."""

    def __init__(
        self,
        partition: int,
        state: State,
        catalog: Catalog,
        publisher: Publisher,
        models_sink: Sink | None,
        lock: FairLock,
    ) -> None:
        self.rivals: Rivals = {}
        self._partition, self._state, self._catalog = partition, state, catalog
        self._publisher, self._models_sink, self._lock = publisher, models_sink, lock
        self._entries, self._listed = np.empty(0, ENTRY), catalog.keys_of(partition).copy()
        self._newest = -1
        self._index: KeyIndex | None = None
        self._stale_pages: list[int] = []
        self._outranked: set[Key] = set()
        self._to_publish: set[Key] = set()
        self._counted = events_by_key(state.models) if state.models else {}
        """The events of each model that were restored, or are already counted as outranked."""

    @property
    def has_news(self) -> bool:
        """Whether there is something to commit, even if the task has learned nothing."""
        return bool(self._stale_pages or self._to_publish)

    def find_rivals(self, index: KeyIndex) -> None:
        if (models := self._state.models) is None:
            return
        if not self._hash_new_keys(models) and index is self._index:
            return
        keys, hashes, self._index = models.keys(), self._entries["hash"], index
        starts, ends = index.hashes.searchsorted(hashes), index.hashes.searchsorted(hashes, "right")
        has_rival, is_listed = ends - starts > 1, ends > starts
        has_rival[is_listed] |= index.partitions[starts[is_listed]] != self._partition
        rivals: Rivals = {}
        for row in np.flatnonzero(has_rival).tolist():
            places = slice(starts[row], ends[row])
            listed = zip(
                index.partitions[places].tolist(), index.events[places].tolist(), strict=True
            )
            rivals[keys[row]] = {p: events for p, events in listed if p != self._partition}
        if self._models_sink:
            # A rival that did not know its rank may have been published, over this one's model.
            both = rivals.keys() | self.rivals.keys()
            self._to_publish |= {key for key in both if rivals.get(key) != self.rivals.get(key)}
        self.rivals = rivals

    def settle(self, split: SplitKeys) -> int:
        """Take the ranking, after `find_rivals`. Returns how many more events are outranked."""
        if (models := self._state.models) is None:
            return 0
        self._outranked = split.outranked[self._partition]
        self._to_publish -= self._outranked
        events, more = models.overview().events, 0
        for key in self._outranked:
            before, self._counted[key] = self._counted.get(key, 0), int(events[models.index(key)])
            more += max(0, self._counted[key] - before)
        self._entries["events"] = events
        for key, discount in self._state.metadata.discounts.items():
            if (index := models.index(key)) is not None:
                self._entries["events"][index] -= discount
        rows = [row for row in map(models.index, split.keys) if row is not None]
        self._stale_pages = _stale_pages(self._listed, self._entries, rows)
        return more

    def flush(self, metadata: Metadata, changes: Changes) -> None:
        if self._stale_pages:
            self._listed = np.resize(self._listed, len(self._entries))
            pages = {n: self._entries[n * PAGE : (n + 1) * PAGE] for n in self._stale_pages}
            for number, page in pages.items():
                self._listed[number * PAGE : (number + 1) * PAGE] = page
            self._catalog.send_keys(self._publisher, self._partition, pages)
            self._stale_pages = []
        if self._models_sink:
            self._models_sink.flush(metadata, self._answering(changes))

    def _answering(self, changes: Changes) -> Changes:
        models, again, self._to_publish = self._state.models, self._to_publish, set()
        for key, summary in changes:
            again.discard(key)
            if key not in self._outranked:
                yield key, summary
        for key in again:
            if models is not None and models.index(key) is not None:
                with self._lock:
                    summary = models.summary(key)
                yield key, summary

    def _hash_new_keys(self, models: Models) -> bool:
        """Give each model an entry, and say whether that changed anything."""
        known = int(models.serials.searchsorted(self._newest, "right"))
        if known == len(models) == len(self._entries):
            return False
        if known < len(self._entries):  # Some were deleted.
            known = 0
        new = [(xxh3_64_intdigest((key or "").encode()), 0) for key in models.keys()[known:]]
        self._entries = np.concatenate([self._entries[:known], np.array(new, ENTRY)])
        self._newest = int(models.serials.max(initial=-1))
        return True


def _stale_pages(listed: Entries, entries: Entries, split_rows: list[int]) -> list[int]:
    common = min(len(listed), len(entries))
    old, new = listed[:common], entries[:common]
    most = 2 * old["events"]
    exact = [row for row in split_rows if row < common]
    most[exact] = old["events"][exact]
    is_stale = np.ones(max(len(listed), len(entries)), bool)
    is_stale[:common] = (
        (old["hash"] != new["hash"]) | (new["events"] < old["events"]) | (new["events"] > most)
    )
    pages: list[int] = np.unique(np.flatnonzero(is_stale) // PAGE).tolist()
    return pages


class KeyReview:
    """Ranks a worker's models against each other, and against those in the catalog."""

    def __init__(self, tasks: Tasks, catalog: Catalog) -> None:
        self.held: dict[int, PartitionKeys] = {}
        """Those of each task."""
        self._tasks, self._catalog = tasks, catalog
        self._index: KeyIndex | None = None
        self._due, self._warned_of = 0.0, 0

    def tick(self) -> None:
        """Review if it is time, and if anything has been learned or listed."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _SECONDS
        if self._catalog.key_index() is not self._index or any(t.has_changed for t in self._tasks):
            self.run()

    def run(self) -> None:
        """A commit needs this just before it."""
        began, held = time.thread_time(), self.held
        tasks, self._index = self._tasks, self._catalog.key_index()
        elsewhere: dict[Key, Rank] = {}
        for keys in held.values():
            keys.find_rivals(self._index)
            for key, rivals in keys.rivals.items():
                if ranks := [Rank.of(p, events) for p, events in rivals.items() if p not in held]:
                    elsewhere[key] = max(ranks)
        with tasks.lock:
            tasks.ranks_elsewhere = elsewhere
        split = tasks.split_keys()
        for number, keys in held.items():
            if outranked := keys.settle(split):
                tasks.outranked_events += outranked
                tasks.outranked_at = time.time()
            if keys.has_news:
                tasks.by_id[number].mark_changed()
        if len(split.keys) > 2 * self._warned_of:
            self._warned_of = len(split.keys)
            log.warning("%s", split.warning(self._listed_partitions))
        self._due = time.monotonic() + max(_SECONDS, (time.thread_time() - began) / _SHARE_OF_TIME)

    def _listed_partitions(self, key: Key) -> list[int]:
        return [number for keys in self.held.values() for number in keys.rivals.get(key, ())]
