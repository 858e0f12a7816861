"""Making one state of a group's partitions, and a group's partitions of one state.

Every part named `<kind>/<key as JSON>` belongs to that key, and goes with it unread.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamfit.errors import StreamfitError
from streamfit.events import Ints
from streamfit.state.expiry import NEW_CLOCK
from streamfit.state.history.journal import Journal
from streamfit.state.repairs import Repairs
from streamfit.state.state import Metadata, State
from streamfit.transforms.moving import IdHash, merge_joins, split_join, waiting_keys

MOVED = "moved"
"""The member of a position that has the offsets at which a copy last placed the models."""


def key_parts(state: State) -> Iterator[tuple[str, str, bytes]]:
    """The key, name and data of each part that belongs to a key."""
    for name, data in state.parts():
        kind, _, label = name.partition("/")
        if label and kind != "join":
            yield json.loads(label), name, data


def keys_of(state: State) -> list[str]:
    """All keys of which a state holds anything."""
    waiting = waiting_keys(state.join) if state.join else []
    saved = (key for key, _, _ in key_parts(state))
    return list(dict.fromkeys([*saved, *waiting, *_repaired_keys(state.metadata)]))


def merged(states: Sequence[State]) -> State:
    """No key may have a model in more than one of the states, and one at least has features."""
    every = [state.metadata for state in states]
    for key in (key for metadata in every for key in metadata.repairs.relearning):
        raise StreamfitError(f"key {key!r} was rewound: run until it has caught up, and then copy")
    first = max(every, key=lambda metadata: (metadata.schema is not None, metadata.changed_at))
    owners = {key: state for state in states if state.models for key in state.models.keys()}  # noqa: SIM118
    repaired = {key for metadata in every for key in _repaired_keys(metadata)}
    whole = _blank(
        first,
        repairs=Repairs.merged([metadata.repairs for metadata in every], repaired),
        outcomes=_summed([metadata.outcomes for metadata in every]),
        rejects=_summed([metadata.rejects for metadata in every]),
        expired=_summed([metadata.expired for metadata in every]),
        dead_letters_dropped=sum(metadata.dead_letters_dropped for metadata in every),
        decoder={name: value for metadata in every for name, value in metadata.decoder.items()},
        position=_united([metadata.position for metadata in every]),
    )
    for state in states:
        for key, name, data in key_parts(state):
            if owners.setdefault(key, state) is state:
                whole.put(name, data)
    # All models may have been paused in some partitions only, as by an action on one worker.
    for owned, state in owners.items() if any(each.repairs.paused.all for each in every) else ():
        whole.metadata.repairs.paused.put(owned, owned in state.metadata.repairs.paused)
    journals = [state.history.journal for state in states]
    whole.history.journal = Journal(
        sorted((alarm for each in journals for alarm in each.alarms), key=lambda alarm: alarm.at),
        max(filter(None, (each.last_message_at for each in journals)), default=None),
    )
    if joins := [state.join for state in states if state.join is not None]:
        merge_joins(joins, whole.open_join())
    return whole


def split(
    whole: State, count: int, homes: Callable[[Sequence[str]], Ints], labels: Mapping[IdHash, int]
) -> list[State]:
    """A state for each partition. `homes` gives those of keys, and `labels` those of labels."""
    metadata, journal, keys = whole.metadata, whole.history.journal, keys_of(whole)
    home = dict(zip(keys, homes(keys).tolist(), strict=True))
    states = []
    for number in range(count):
        own = {key for key in keys if home[key] == number}
        repairs = Repairs.merged([metadata.repairs], own)
        state = _blank(metadata, repairs=repairs, partitions=count, position=_share(whole, number))
        alarms = [alarm for alarm in journal.alarms if alarm.key in own]
        state.history.journal = Journal(alarms, journal.last_message_at)
        states.append(state)
    for key, name, data in key_parts(whole):
        states[home[key]].put(name, data)
    if whole.join is not None:
        split_join(whole.join, [state.open_join() for state in states], homes, labels)
    _share_counts(metadata, states)
    return states


def _repaired_keys(metadata: Metadata) -> set[str]:
    repairs = metadata.repairs
    keys = [*repairs.paused.exceptions, *(record.key for record in repairs.actions)]
    return {key for key in keys if key is not None}


def _blank(like: Metadata, **changes: Any) -> State:
    """A state with these options and features, and nothing that ties it to a store."""
    unbound: dict[str, Any] = {"partitions": 0, "discounts": {}}
    unbound |= {"output_sizes": {}, "output_marks": {}}
    # Partitions may be far apart in time, so the one that is ahead must not age the others' keys.
    unbound |= {"clock": NEW_CLOCK, "origin": None}
    # The limits are those of one worker, and these models may be those of all.
    unbound["model"] = replace(like.model, max_models=10**9, max_memory=10**9)
    state = State(replace(like, **(unbound | changes)))
    if like.schema:
        state.start_models(like.schema)
    state.metadata.model = like.model
    return state


def _summed(counts: list[dict[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return dict(total)


def _united(values: list[Any]) -> Any:
    """Nested objects, whose other values are the same wherever they occur."""
    if not all(isinstance(value, dict) for value in values):
        return values[0]
    names = dict.fromkeys(name for value in values for name in value)
    return {name: _united([value[name] for value in values if name in value]) for name in names}


def _share(whole: State, number: int) -> dict[str, Any]:
    """One partition's offsets. The first also keeps what was read of files."""
    position, name = whole.metadata.position, str(number)
    topics = {
        topic: {
            member: {name: value[name]} if isinstance(value, dict) else value
            for member, value in entry.items()
            if not isinstance(value, dict) or name in value
        }
        for topic, entry in position["kafka"].items()
    }
    moved = {topic: entry["offsets"] for topic, entry in topics.items()}
    return ({} if number else position) | {"kafka": topics, MOVED: moved}


def _share_counts(totals: Metadata, states: list[State]) -> None:
    """Each partition has learned its models' events. The first takes all other counts."""
    left = totals.outcomes.get("learned", 0)
    for state in states[1:]:
        events = int(state.models.overview().events.sum()) if state.models else 0
        left -= (learned := min(events, left))
        own = state.metadata
        own.outcomes, own.rejects, own.dead_letters_dropped = {"learned": learned}, {}, 0
        own.expired = {}
    states[0].metadata.outcomes = totals.outcomes | {"learned": left}
