"""Which model answers for a *split key*: one that has come in several partitions of a group.

Each partition learns its own events, so such a key has a model in each. The one with the most
events answers for the key, and the others are *outranked*. Adding partitions moves keys for good,
so most of the events from before that are *discounted*.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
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
    """The split keys of some states as they are now.

    `elsewhere` has the best rank of each key among the partitions that are not here. `among`
    limits the search to some of each task's models, and gives the events that they have learned.
    """

    def __init__(
        self,
        states: Mapping[TaskId, State],
        elsewhere: Mapping[Key, Rank] | None = None,
        among: Mapping[TaskId, Mapping[Key, int]] | None = None,
    ) -> None:
        self._states, elsewhere = states, elsewhere or {}
        self.keys: set[Key] = set()
        self.outranked: dict[TaskId, set[Key]] = {task: set() for task in states}
        """The keys for which each task's model does not answer."""
        if len(states) < 2 and not elsewhere:
            return
        held = {task: state.models for task, state in states.items() if state.models}
        own = {task: among[task] if among else models.keys() for task, models in held.items()}
        seen: set[Key] = set()
        for keys in own.values():
            self.keys |= seen.intersection(keys)
            seen.update(keys)
        best = {key: elsewhere[key] for key in elsewhere.keys() & seen}
        self.keys.update(best)
        ranks: list[tuple[TaskId, Key, Rank]] = []
        for task, models in held.items() if self.keys else ():
            events = among[task] if among else events_by_key(models)
            discounts = states[task].metadata.discounts
            for key in self.keys & events.keys():
                rank = Rank.of(task, events[key] - discounts.get(key or "", 0))
                best[key] = max(rank, best.get(key, rank))
                ranks.append((task, key, rank))
        for task, key, rank in ranks:
            if rank < best[key]:
                self.outranked[task].add(key)

    def warning(self, elsewhere: Callable[[Key], Iterable[int]] = lambda key: ()) -> str:
        """What to tell the user. `elsewhere` gives a key's partitions that are not here."""
        key, states = min(self.keys, key=str), self._states.items()
        here = (task or 0 for task, s in states if s.models and s.models.index(key) is not None)
        *first, last = map(str, sorted({*elsewhere(key), *here}))
        places = " and ".join(filter(None, (", ".join(first), last)))
        count = f"{len(self.keys):,} split key{'s' * (len(self.keys) > 1)}"
        return (
            f"{count}: {key!r} has models in partitions {places}, and the one with the most events"
            " answers. Unless partitions were added, check that all producers partition alike"
        )

    def summaries(self) -> Iterator[dict[str, Any]]:
        """Those of the models that answer, made one at a time."""
        for state, models, key in self.answering():
            yield models.summary(key) | state.metadata.repairs.about(key)

    def answering(self) -> Iterator[tuple[State, Models, Key]]:
        """Each key, with where its answering model is."""
        for task, state in self._states.items():
            if (models := state.models) is not None:
                for key in models.keys():  # noqa: SIM118
                    if key not in self.outranked[task]:
                        yield state, models, key


def events_by_key(models: Models) -> dict[Key, int]:
    return dict(zip(models.keys(), models.overview().events.tolist(), strict=True))
