"""Parsing each message once for several plans.

One reader fills cells for all the fields that any of the plans wants, and each plan gets a copy of
its own. Cells are not yet checked, so a field that one plan rejects an event for is nothing to
the others.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamfit.batches import Messages
from streamfit.decoding.cells import Cells
from streamfit.decoding.documents import Documents
from streamfit.decoding.envelopes import Document
from streamfit.decoding.faults import Fault
from streamfit.decoding.messages import MessageReader
from streamfit.decoding.paths import Route
from streamfit.decoding.plan import Plan


class SharedParsing:
    def __init__(self) -> None:
        self._groups: defaultdict[object, _Group] = defaultdict(_Group)

    def reader(self, plan: Plan, documents: Documents) -> MessageReader:
        """Make a decoder's reader. Decoders may then run on several threads."""
        if plan.schema is None or plan.fields.each:
            return MessageReader(plan, documents)
        # These decide what a spelling means, and which of a name's routes is tried first.
        group = self._groups[plan.fields.na, bool(plan.fields.features)]
        group.add(plan, documents)
        return _Member(plan, documents, group)


@dataclass(frozen=True, eq=False)
class _Union(Plan):
    """What some plans read. It is only for a reader: nothing is derived or checked by it."""

    plans: tuple[Plan, ...] = ()

    @cached_property
    def names(self) -> dict[tuple[Route, ...], str]:
        """That of each column of the matrix, by its routes."""
        return {tuple(r): plan.matrix[c] for plan in self.plans for c, r in plan.numbers.items()}

    @cached_property
    def matrix(self) -> tuple[str, ...]:
        return tuple(self.names.values())

    @cached_property
    def numbers(self) -> dict[int, list[Route]]:
        return dict(enumerate(map(list, self.names)))

    @cached_property
    def kept(self) -> dict[str, list[Route]]:
        return {name: routes for plan in self.plans for name, routes in plan.kept.items()}

    def part(self, cells: Cells, plan: Plan) -> Cells:
        """A copy of the cells that one of the plans would have read."""
        places = {routes: place for place, routes in enumerate(self.names)}
        sources = {column: places[tuple(routes)] for column, routes in plan.numbers.items()}
        numbers = np.full((len(cells), len(plan.matrix)), np.nan)
        numbers[:, list(sources)] = cells.numbers[:, list(sources.values())]
        columns = {source: column for column, source in sources.items()}
        return replace(
            cells,
            numbers=numbers,
            columns={name: cells.columns[name] for name in plan.kept},
            words={
                (row, columns[c]): word for (row, c), word in cells.words.items() if c in columns
            },
            faults=dict(cells.faults),
        )


class _UnionReader(MessageReader):
    has_met_updates = False

    def _is_repeat(self, document: Document, earlier: Document) -> bool:
        """Whether a database's update changed anything depends on the plan, so sharing ends."""
        self.has_met_updates = True
        return False


class _Group:
    """Plans that can be read together."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._plans: tuple[Plan, ...] = ()
        self._latest: deque[tuple[Messages, Cells]] = deque(maxlen=2)
        """Features and labels may come in one batch, as two sets of messages."""

    def add(self, plan: Plan, documents: Documents) -> None:
        with self._lock:
            self._plans += (plan,)
            self._union = _Union(plan.fields, {}, plan.schema, requests=True, plans=self._plans)
            self._reader = _UnionReader(self._union, documents)
            self._latest.clear()

    def read(self, messages: Messages, plan: Plan) -> Cells | None:
        with self._lock:
            union, reader = self._union, self._reader
            if len(self._plans) == 1 or reader.has_met_updates:
                return None
            cells = next((cells for read, cells in self._latest if read is messages), None)
            if cells is None:
                self._latest.append((messages, cells := reader.read(messages, {})))
        return None if reader.has_met_updates else union.part(cells, plan)


class _Member(MessageReader):
    def __init__(self, plan: Plan, documents: Documents, group: _Group) -> None:
        super().__init__(plan, documents)
        self._group = group

    def read(self, messages: Messages, refused: Mapping[int, Fault]) -> Cells:
        shared = None if refused else self._group.read(messages, self.plan)
        return super().read(messages, refused) if shared is None else shared
