"""Messages to cells.

Each message is tried against the current shape, and only those that do not fit are read as whole
documents, so a bad event costs its neighbours nothing. When many do not fit, one of them gives the
next shape.
"""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from streamfit.batches import Messages
from streamfit.decoding import envelopes, kernels, paths
from streamfit.decoding.documents import Documents
from streamfit.decoding.envelopes import Document
from streamfit.decoding.plan import Cells, Fault, Plan, Unusable
from streamfit.decoding.rows import Rows
from streamfit.decoding.shapes import NoShape, Shape
from streamfit.events import Bools

_ROWS_WITHOUT_SHAPE = 16
_ROWS_TO_FORGET = 100_000
_SAMPLES_PER_BATCH = 8


class MessageReader:
    """Reads messages for one plan. With `sparse`, it is usual for them to lack fields."""

    def __init__(self, plan: Plan, documents: Documents, sparse: bool) -> None:
        self._plan = plan
        self._documents = documents
        self._sparse = sparse
        self._shape: Shape | None = None
        self._chosen: list[paths.Route | None] = [None] * len(plan.routes)
        self._make_shape = functools.lru_cache(maxsize=16)(self._new_shape)
        self._signatures = np.empty(0, np.uint8)
        """Those of the batch in hand."""
        self._is_new = np.ones(256, np.bool_)
        self._since_forgetting = 0

    def read(self, messages: Messages) -> tuple[Cells, list[int]]:
        """Give the cells, and a few rows that may have fields not seen before."""
        count, data = len(messages), kernels.read_only(messages.data)
        spans = np.array(messages.values, np.int64, order="C")
        is_ascii, self._signatures = np.empty(count, np.bool_), np.empty(count, np.uint8)
        kernels.survey(data, spans, is_ascii, self._signatures)
        rows = Rows(self._plan, count)
        start = 0
        if self._shape is None:  # The first few messages may give a shape for the rest.
            start = min(count, _ROWS_WITHOUT_SHAPE)
            self._read_misfits(messages, range(start), start, rows)
        all_ascii = is_ascii.all()
        for texts in kernels.pieces(data, spans[start:]):
            misfits: Sequence[int] = range(start, start + len(texts))
            if self._shape:
                if not all_ascii:
                    _drop_bad_utf8(texts, is_ascii[start : start + len(texts)])
                misfits = self._shape.read(texts, start, rows)
            if misfits:
                self._read_misfits(messages, misfits, len(texts), rows)
            start += len(texts)
        cells = rows.finish()
        return cells, self._novel(self._signatures, cells)

    def _read_misfits(
        self, messages: Messages, misfits: Sequence[int], among: int, rows: Rows
    ) -> None:
        """Read whole documents. If many of them are plain JSON, the last gives the next shape."""
        examples = []
        for row, found in zip(misfits, self._documents.read(messages, misfits), strict=True):
            if isinstance(found, Fault):
                rows.cells.faults[row] = found
                continue
            content, schema_id = found
            try:
                document, _, earlier = envelopes.unwrap(content)
                if earlier is not None and self._is_repeat(document, earlier):
                    raise Unusable("no_change")
            except Unusable as unusable:
                rows.cells.faults[row] = unusable.fault
                continue
            rows.add(row, document)
            if schema_id is not None:
                self._signatures[row] = hash(schema_id) & 0xFF
            elif document is content:
                examples.append(document)
        if examples and len(examples) * 8 >= among:
            self._adopt(examples[-1])

    def _is_repeat(self, document: Document, earlier: Document) -> bool:
        """Whether an update changed nothing that is learned, so that the row would count twice."""
        plan = self._plan
        incidental = {plan.fields.time} - {*plan.matrix}
        return all(
            paths.find(document, routes) == paths.find(earlier, routes)
            for name, routes in zip(plan.names, plan.routes, strict=True)
            if name not in incidental
        )

    def _adopt(self, example: Document) -> None:
        """Take the routes of an example, and keep the old ones for the fields it lacks."""
        forbidden = envelopes.telltale_keys(example)
        found = [_route_in(example, routes) for routes in self._plan.routes]
        if forbidden is None:
            return
        merged = [new or old for new, old in zip(found, self._chosen, strict=True)]
        for chosen in (merged, found):
            if shape := self._make_shape(tuple(chosen), forbidden):
                self._shape, self._chosen = shape, chosen
                return

    def _new_shape(
        self, chosen: tuple[paths.Route | None, ...], forbidden: tuple[str, ...]
    ) -> Shape | None:
        try:
            return Shape(self._plan, chosen, forbidden, self._sparse)
        except NoShape:
            return None

    def _novel(self, signatures: kernels.Bytes, cells: Cells) -> list[int]:
        """Rows with a signature not seen lately. Unlike events can share one, so they expire."""
        self._since_forgetting += len(signatures)
        if self._since_forgetting > _ROWS_TO_FORGET:
            self._since_forgetting = 0
            self._is_new[:] = True
        novel: list[int] = []
        if (is_new := self._is_new.take(signatures)).any():
            is_new[list(cells.faults)] = False
            while is_new.any() and len(novel) < _SAMPLES_PER_BATCH:
                novel.append(row := int(is_new.argmax()))
                self._is_new[signatures[row]] = False
                is_new &= signatures != signatures[row]
        return novel


def _drop_bad_utf8(texts: list[bytes], is_ascii: Bools) -> None:
    """msgspec checks only the strings that it keeps, so empty the messages that have others."""
    for index in (~is_ascii).nonzero()[0].tolist():
        try:
            texts[index].decode()
        except UnicodeDecodeError:
            texts[index] = b""


def _route_in(document: Document, routes: Iterable[paths.Route]) -> paths.Route | None:
    return next((r for r in routes if paths.find(document, [r]) is not paths.ABSENT), None)
