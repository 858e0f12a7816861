"""Changing a state in place to be like an earlier one, in some keys or in all.

A key's state is every part that is named `<kind>/<key as JSON>`, whatever it holds.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

from streamfit.model.table import Key
from streamfit.state import migration
from streamfit.state.checkpoint import Part
from streamfit.state.expiry import LastSeen
from streamfit.state.options import Setup
from streamfit.state.state import METADATA, Metadata, State

_OF_THE_POSITION = (
    *("position", "decoder", "outcomes", "rejects", "dead_letters_dropped"),
    *("output_sizes", "output_marks", "origin", "clock", "expired"),
)
"""The metadata that says how far the input was read, and not what was learned from it."""
_LAST_SEEN = "seen/"
"""When a key last had an event. It goes with the position, or the key might expire at once."""


def keys_of(state: State) -> list[Key]:
    """Those that have any part, of which some may have no model."""
    labels = dict.fromkeys(name.partition("/")[2] for name, _ in _keys_parts(state))
    return list(map(json.loads, labels))


def has_model(state: State, key: Key) -> bool:
    return state.models is not None and state.models.index(key) is not None


def parts_for(key: str, parts: Iterable[Part]) -> Iterator[Part]:
    """Those of a state that has only this key."""
    label = json.dumps(key)
    return (part for part in parts if part[0] == METADATA or part[0].partition("/")[2] == label)


def is_compatible(earlier: Metadata, present: Metadata) -> bool:
    """Whether the models of one state can be put into another as they are."""
    return not migration.is_needed(earlier.setup, present.setup)


def carry(earlier: State, setup: Setup) -> str | None:
    """Give a snapshot other options. If that takes a migration, say what was kept."""
    metadata = replace(earlier.metadata, **setup._asdict())
    if not is_compatible(earlier.metadata, metadata):
        return earlier.migrate(metadata)
    earlier.metadata = metadata
    return None


def put_back(state: State, earlier: State, keys: Iterable[Key], rewind: bool) -> None:
    """Replace these keys by all that a compatible state has. `rewind` takes its position too."""
    state.delete_models(keys)
    for name, data in _keys_parts(earlier):
        if rewind or not name.startswith(_LAST_SEEN):
            state.put(name, data)
    if rewind:
        _copy_position(earlier.metadata, state.metadata)
        state.metadata.discounts = earlier.metadata.discounts
        state.join = earlier.join
        if state.join is not None and state.metadata.schema and not earlier.metadata.schema:
            state.join.expect(state.metadata.schema, state.past.names if state.past else ())


def become(state: State, earlier: State, rewind: bool) -> None:
    """Take over a state with its options. Without `rewind`, the present position stays."""
    if not rewind:
        state.delete_models(keys_of(state))
        _copy_position(state.metadata, earlier.metadata)
        earlier.last_seen = LastSeen()
        earlier.take_join(state.join, _new_names(state, earlier))
    repairs, then = state.metadata.repairs, earlier.metadata.repairs
    if not repairs.actions:  # Unless the present state was lost, the earlier one has none either.
        repairs.actions, repairs.paused = then.actions, then.paused
    earlier.metadata.repairs = repairs
    earlier.metadata.changed_at = state.metadata.changed_at
    vars(state).update(vars(earlier))


def _new_names(old: State, new: State) -> dict[str, str]:
    if old.models is None or new.models is None:
        return {}
    return migration.Migration(old.metadata.setup, old.models, new.metadata.setup, new.models).names


def _keys_parts(state: State) -> Iterator[Part]:
    return (part for part in state.parts() if part[0].partition("/")[2].startswith(('"', "null")))


def _copy_position(source: Metadata, target: Metadata) -> None:
    for name in _OF_THE_POSITION:
        setattr(target, name, getattr(source, name))
