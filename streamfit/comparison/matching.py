"""Finding the events that every try has scored.

Tries may reject different rows, and with delays they score an event at different moments. So each
try's scores wait here until all the others have scored the same event.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamfit.events import Columns, Floats, Ints

_ODD = 0x2545F4914F6CDD1D
"""Multiples of this are spread evenly over 64 bits."""


@dataclass(frozen=True)
class Scores(Columns):
    """Labelled events, with what one try predicted for them."""

    identity: Ints
    """A number that is the same for an event in every try."""
    y: Floats
    weight: Floats
    prediction: Floats
    lower: Floats
    upper: Floats
    baselines: Floats
    """Shape (events, baselines)."""

    def __len__(self) -> int:
        return len(self.y)


def joined(pieces: Sequence[Scores]) -> Scores:
    columns = zip(*(vars(piece).values() for piece in pieces), strict=True)
    return pieces[0] if len(pieces) == 1 else Scores(*map(np.concatenate, columns))


class Matcher:
    def __init__(self) -> None:
        self._unmatched = 0

    def take(self, waiting: Sequence[list[Scores]], is_final: bool) -> list[Scores]:
        """Remove the events that all tries have from their lists, and give them in one order."""
        # Events that some try never scores pile up, and must not be searched at every batch.
        count = sum(len(piece) for pieces in waiting for piece in pieces)
        if not all(waiting) or (count < 2 * self._unmatched and not is_final):
            return []
        scores = list(map(joined, waiting))
        for pieces in waiting:
            pieces.clear()
        self._unmatched = 0
        if all(np.array_equal(each.identity, scores[0].identity) for each in scores[1:]):
            return scores
        places = _common_places([_distinct(each.identity) for each in scores])
        for pieces, each, rows in zip(waiting, scores, places, strict=True):
            if len(rows) < len(each):
                pieces.append(each[np.delete(np.arange(len(each)), rows)])
                self._unmatched += len(each) - len(rows)
        return [each[rows] for each, rows in zip(scores, places, strict=True)]


def _distinct(identities: Ints) -> Ints:
    """An id may be used again, and then its uses are matched in turn."""
    order = identities.argsort(kind="stable")
    ordered = identities[order]
    if (ordered[1:] != ordered[:-1]).all():
        return identities
    uses = np.empty_like(order)
    uses[order] = np.arange(len(order)) - ordered.searchsorted(ordered)
    return identities + uses * _ODD


def _common_places(identities: Sequence[Ints]) -> list[Ints]:
    """Where each list has the identities that all have, in the order of the first."""
    intersect = functools.partial(np.intersect1d, assume_unique=True)
    common = functools.reduce(intersect, identities)
    places = [intersect(common, each, return_indices=True)[2] for each in identities]
    order = places[0].argsort(kind="stable")
    return [rows[order] for rows in places]
