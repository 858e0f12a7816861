"""Files of features beside files of labels: telling them apart, and decoding them as one stream."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamfit.batches import Decoded, Merged, Messages, Table
from streamfit.decoding import each, inference, pure
from streamfit.decoding.documents import Documents
from streamfit.decoding.messages import MessageReader
from streamfit.decoding.plan import Plan
from streamfit.events import Coded, Events
from streamfit.texts import Texts


class Survey:
    """Says what some rows hold, without counting or rejecting any."""

    def __init__(self, plan: Plan, documents: Documents, conventions: dict[str, str]) -> None:
        self.plan, self._documents, self._conventions = plan, documents, conventions
        self._targets = MessageReader(plan.for_target, documents)

    def share_without_target(self, payload: Messages | Table) -> float:
        decoded, _ = pure.decode(self._targets, self._conventions, self._split(payload), {})
        return float(np.isnan(decoded.events.y).sum() / max(len(decoded.events), 1))

    def count(self, payload: Messages | Table) -> tuple[int, int]:
        """How many valid events have features, and how many are only labels."""
        reader = MessageReader(self.plan, self._documents)
        events = pure.decode(reader, self._conventions, self._split(payload), {})[0].events
        labels = 0 if events.label_only is None else int(events.label_only.sum())
        return len(events) - labels, labels

    def fix_features(self, payload: Messages | Table) -> None:
        if self.plan.schema is None:
            rows = self._split(payload)
            self.plan, _ = inference.infer(self.plan, rows, self._documents, from_file=True)

    def _split(self, payload: Messages | Table) -> Messages | Table:
        return each.split_part(payload, self.plan.fields.each, self._documents)[0]


def combined(payload: Merged, parts: Sequence[Decoded]) -> Decoded:
    """The decoded parts of a payload, with their events in its order."""
    places = np.empty(len(payload), np.int64)
    places[payload.order] = np.arange(len(payload))
    starts = itertools.accumulate(map(len, payload.parts), initial=0)
    rows = np.concatenate(
        [places[start + part.rows] for start, part in zip(starts, parts, strict=False)]
    )
    order = rows.argsort(kind="stable")
    columns = {
        name: _joined([vars(part.events)[name] for part in parts]) for name in vars(parts[0].events)
    }
    return replace(
        parts[-1],
        events=Events(**columns)[order],
        rows=rows[order],
        rejects=[reject for part in parts for reject in part.rejects],
        skipped=sum((Counter(part.skipped) for part in parts), Counter()),
    )


def _joined(columns: Sequence[Any]) -> Any:
    """Columns of `Events`, end to end."""
    if columns[0] is None:
        return None
    if isinstance(columns[0], tuple):
        return tuple(map(_joined, zip(*columns, strict=True)))
    if isinstance(columns[0], Texts):
        return Texts.concatenate(columns)
    if not isinstance(columns[0], Coded):
        return np.concatenate(columns)
    known: dict[str, int] = {}
    codes = [
        np.array([known.setdefault(name, len(known)) for name in text.names], np.int32)[text.codes]
        for text in columns
    ]
    return Coded(np.concatenate(codes), list(known))
