"""Finding, among several files, those that hold only labels.

They count as a stream of their own only beside a file of features that has no labels. Otherwise
all are parts of one stream, of which some may happen to have no features.
"""

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamfit.batches import Messages, Table
from streamfit.decoding.merged import Survey
from streamfit.sources.order import JoinOrder

Peek = Callable[[int], Generator[Messages | Table | None]]
"""Gives the rows of a file, by its number."""

_SAMPLE_ROWS = 1000


class Roles(NamedTuple):
    labels: list[int]
    orders: dict[int, JoinOrder]
    """By file. Empty if some file tells no times, so that nothing can be merged."""


class _Beginning(NamedTuple):
    without_target: float
    has_times: bool
    has_timestamps: bool


def find(
    files: Sequence[int], peek: Peek, survey: Survey, order: JoinOrder
) -> Generator[None, None, Roles | None]:
    """Pause after each piece that this reads."""
    beginnings: dict[int, _Beginning] = {}
    features, most = None, 0.0
    for file in files:
        with contextlib.closing(peek(file)) as pieces:
            first = next(filter(None, pieces), None)
        yield None
        if first is not None:
            sample = first[:_SAMPLE_ROWS]
            share = survey.share_without_target(sample)
            stamped = isinstance(sample, Messages) and bool((sample.timestamps >= 0).any())
            beginnings[file] = _Beginning(share, order.has_times(first), stamped)
            if share > most:
                features, most = first, share
    if features is None:
        return None
    survey.fix_features(features)
    with_features, only_labels = survey.count(features) if survey.plan.schema else (0, 0)
    if only_labels or not with_features:
        return None
    labels = []
    for file, beginning in beginnings.items():
        if beginning.without_target < most and (yield from _has_no_features(peek(file), survey)):
            labels.append(file)
    if not labels:
        return None
    if not all(each.has_times or each.has_timestamps for each in beginnings.values()):
        return Roles(labels, {})
    stamps_only = replace(order, read_times=None)
    by_stamp = not all(each.has_times for each in beginnings.values())
    stamped_files = {file for file, each in beginnings.items() if by_stamp and each.has_timestamps}
    return Roles(labels, {file: stamps_only if file in stamped_files else order for file in files})


def _has_no_features(
    pieces: Generator[Messages | Table | None], survey: Survey
) -> Generator[None, None, bool]:
    with contextlib.closing(pieces):
        for payload in filter(None, pieces):
            if survey.count(payload[:_SAMPLE_ROWS])[0] or survey.count(payload)[0]:
                return False
            yield None
    return True
