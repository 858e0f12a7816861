"""Which model answers for a *split key*: one that has come in several partitions of a group.

Each partition learns its own events, so such a key has a model in each. The one with the most
events answers for the key, and the others are *outranked*. Adding partitions moves keys for good,
so most of the events from before that are *discounted*.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from streamfit.model.models import Models
from streamfit.model.table import Key
from streamfit.sources.source import TaskId
from streamfit.state.state import State


class Rank(NamedTuple):
    """Of two models for one key, the one with the greater rank answers."""

    events: int
    tie_break: int

    @classmethod
    def of(cls, partition: TaskId, events: int) -> "Rank":
        return cls(events, -(partition or 0))


class SplitKeys:
    """The split keys of some states as they are now, or those `among` some keys.

    `elsewhere` has the best rank of each key among the partitions that are not here.
    """

    def __init__(
        self,
        states: Mapping[TaskId, State],
        elsewhere: Mapping[Key, Rank] | None = None,
        among: Collection[Key] | None = None,
    ) -> None:
        self._states, elsewhere = states, elsewhere or {}
        self.keys: set[Key] = set()
        self.outranked: dict[TaskId, set[Key]] = {task: set() for task in states}
        """The keys for which each task's model does not answer."""
        if len(states) < 2 and not elsewhere:
            return
        held = {task: state.models for task, state in states.items() if state.models}
        own = {task: _keys_of(models, among) for task, models in held.items()}
        seen: set[Key] = set()
        for keys in own.values():
            self.keys |= seen.intersection(keys)
            seen.update(keys)
        self.keys |= elsewhere.keys() & seen
        best = {key: elsewhere[key] for key in elsewhere.keys() & seen}
        ranks: list[tuple[TaskId, Key, Rank]] = []
        for task, models in held.items() if self.keys else ():
            if split := self.keys.intersection(own[task]):
                events, discounts = models.overview().events, states[task].metadata.discounts
                for key in split:
                    counted = int(events[models.index(key)]) - discounts.get(key or "", 0)
                    ranks.append((task, key, Rank.of(task, counted)))
        for _, key, rank in ranks:
            best[key] = max(rank, best.get(key, rank))
        for task, key, rank in ranks:
            if rank < best[key]:
                self.outranked[task].add(key)

    def warning(self, elsewhere: Callable[[Key], Iterable[int]] = lambda key: ()) -> str:
        """What to tell the user. `elsewhere` gives a key's partitions that are not here."""
        key, states = min(self.keys, key=str), self._states.items()
        here = (task or 0 for task, s in states if s.models and s.models.index(key) is not None)
        places = " and ".join(map(str, sorted({*elsewhere(key), *here})))
        count = f"{len(self.keys):,} split key{'s' * (len(self.keys) > 1)}"
        return (
            f"{count}: {key!r} has models in partitions {places}, and the one with the most events"
            " answers. Unless partitions were added, check that all producers partition alike"
        )

    def summaries(self) -> Iterator[dict[str, Any]]:
        """Those of the models that answer, made one at a time."""
        for task, state in self._states.items():
            if (models := state.models) is not None:
                hidden = self.outranked[task]
                yield from (models.summary(k) for k in models.keys() if k not in hidden)  # noqa: SIM118


def _keys_of(models: Models, among: Collection[Key] | None) -> list[Key]:
    return models.keys() if among is None else [k for k in among if models.index(k) is not None]
