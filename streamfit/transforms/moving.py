"""Making one join of several, and several of one, for a state that is copied.

Waiting features name their key, so they go with its model. The other entries hold only the hash of
an id. A finished pair goes to every join, since it only keeps a repeat from being learned.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.events import Bools, Ints
from streamfit.transforms.entries import FINISHED, Entries
from streamfit.transforms.join import Join, _hashes
from streamfit.transforms.slots import SlotTable
from streamfit.transforms.watermarks import FEATURES, LABEL, Watermarks

IdHash = tuple[int, int]
_PRECEDENCE = np.argsort([FEATURES, FINISHED, LABEL])
"""By kind: which entry stays if several joins know an id."""


def id_hashes(ids: NDArray[np.object_]) -> list[IdHash]:
    return [(high, low) for high, low in _hashes(ids).tolist()]


def waiting_ids(join: Join, kind: int) -> set[IdHash]:
    entries = _entries(join)
    return set(_ids(entries[entries["kind"] == kind]))


def waiting_keys(join: Join) -> list[str]:
    """The key of each waiting event that has features."""
    keys: list[str] = join._features.columns["texts"][join._features.slots.used, 0].tolist()
    return keys


def merge_joins(joins: Sequence[Join], into: Join) -> None:
    """Fill an empty join. Its clock is the earliest, so nothing expires sooner than it would."""
    entries = [_entries(join) for join in joins]
    together = np.concatenate(entries)
    order = _PRECEDENCE[together["kind"]].argsort(kind="stable")
    ids = np.column_stack([together["high"], together["low"]])
    stays = np.zeros(len(together), bool)
    stays[order[np.unique(ids[order], axis=0, return_index=True)[1]]] = True
    shares = np.split(stays, np.cumsum([len(own) for own in entries]))
    for join, own, share in zip(joins, entries, shares, strict=False):
        _add(into, join, own[share])
    into._watermarks = Watermarks(min(join._watermarks.clock for join in joins))


def split_join(
    join: Join,
    into: Sequence[Join],
    homes: Callable[[Sequence[str]], Ints],
    labels: Mapping[IdHash, int],
) -> None:
    """Fill empty joins. `labels` places waiting labels, and any other goes to every join."""
    entries = _entries(join)
    places = np.full(len(entries), -1)
    has_features, is_label = entries["kind"] == FEATURES, entries["kind"] == LABEL
    keys = join._features.columns["texts"][entries["slot"][has_features], 0]
    places[has_features] = homes(keys.tolist())
    places[is_label] = [labels.get(name, -1) for name in _ids(entries[is_label])]
    for number, own in enumerate(into):
        _add(own, join, entries[(places == number) | (places < 0)])
        own._watermarks = Watermarks(join._watermarks.clock)


def _entries(join: Join) -> Entries:
    entries: Entries = join._entries.columns["entry"][join._entries.slots.used]
    return entries


def _ids(entries: Entries) -> list[IdHash]:
    return list(zip(entries["high"].tolist(), entries["low"].tolist(), strict=True))


def _add(join: Join, source: Join, entries: Entries) -> None:
    """Add a copy of some of the source's entries, with their features."""
    has_features: Bools = entries["kind"] == FEATURES
    if len(slots := entries["slot"][has_features]):
        features = {name: column[slots] for name, column in source._features.columns.items()}
        entries["slot"][has_features] = _append(join._features, features)
    _append(join._entries, {"entry": entries})
    join._counts += np.bincount(entries["kind"], minlength=len(join._counts))
    join._schedule["inherited"] |= source._schedule["inherited"]


def _append(table: SlotTable, rows: Mapping[str, NDArray[Any]]) -> Ints:
    count = len(next(iter(rows.values())))
    slots = table.reserve(count).spare[:count]
    table.slots.used[slots] = True
    for name, column in rows.items():
        table.columns[name][slots] = column
    return slots
