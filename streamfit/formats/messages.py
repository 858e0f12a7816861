"""Messages to cells.

Each message is tried against the current shape, and only those that do not fit are read as whole
documents, so a bad event costs its neighbours nothing. When many do not fit, one of them gives the
next shape. Work goes in chunks that stay in the processor's cache and hold the GIL for about 1 ms.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from streamfit.core.events import Ints
from streamfit.formats import envelopes, kernels, paths
from streamfit.formats.batches import NULL, Messages
from streamfit.formats.documents import Documents
from streamfit.formats.envelopes import Document
from streamfit.formats.plan import KEY, METADATA, PARTITION, TIMESTAMP, Cells, Plan, Unusable
from streamfit.formats.shapes import NoShape, Shape
from streamfit.formats.values import NO_TIME, Column

_CHUNK_BYTES = 2**18
_ROWS_WITHOUT_SHAPE = 16
_MOST_SIGNATURES = 4096
_SAMPLES_PER_BATCH = 8

_split = msgspec.msgpack.Decoder(list[bytes]).decode


def empty_cells(plan: Plan, rows: int) -> Cells:
    return Cells(np.full((rows, len(plan.matrix)), np.nan))


def read_documents(plan: Plan, documents: dict[int, Document], cells: Cells) -> list[Sequence[Any]]:
    """Fill the matrix's rows from documents, and return the values of `plan.others`."""
    find, rows = paths.find, np.array(list(documents), np.int64)
    values = [
        [find(document, routes, None) for document in documents.values()] for routes in plan.routes
    ]
    columns = np.array(list(plan.numbers), np.int64)
    numbers = [value for column in values[: len(columns)] for value in column]
    cells.put(np.tile(rows, len(columns)), columns.repeat(len(rows)), numbers, plan.values)
    return list(values[len(columns) :])


class MessageReader:
    """Reads messages for one plan. With `sparse`, it is usual for them to lack fields."""

    def __init__(self, plan: Plan, documents: Documents, sparse: bool) -> None:
        self._plan = plan
        self._documents = documents
        self._sparse = sparse
        self._shape: Shape | None = None
        self._chosen: list[paths.Route | None] = [None] * len(plan.routes)
        self._make_shape = functools.lru_cache(maxsize=16)(self._new_shape)
        self._buffer = np.empty(_CHUNK_BYTES, np.uint8)
        self._signatures: set[int] = set()

    def read(self, messages: Messages) -> tuple[Cells, list[int]]:
        """Give the cells, and a few rows that may have fields not seen before."""
        cells = empty_cells(self._plan, len(messages))
        others: list[list[Any]] = [[] for _ in self._plan.others]
        signatures = np.empty(len(messages), np.int64)
        spans = np.ascontiguousarray(messages.values, np.int64)
        data = messages.data.view()
        data.flags.writeable = False  # So that the kernel is compiled for one type of buffer.
        row = 0
        while row < len(messages):
            # The first few messages may give a shape, so the rest wait for it.
            end = len(messages) if self._shape or row else _ROWS_WITHOUT_SHAPE
            texts = self._texts(data, spans[row:end], signatures[row:])
            if self._shape:
                misfits: Sequence[int] = self._shape.read(texts, row, cells, others)
            else:
                misfits = range(len(texts))
                for values in others:
                    values.extend([None] * len(texts))
            if misfits:
                examples = self._read_misfits(messages, [row + i for i in misfits], cells, others)
                if len(examples) * 8 >= len(texts):
                    self._adopt(examples)
            row += len(texts)
        cells.columns = dict(zip(self._plan.others, map(Column, others), strict=True))
        return cells, self._novel(signatures, cells)

    def _texts(self, data: kernels.Bytes, spans: Ints, signatures: Ints) -> list[bytes]:
        """The first messages that fill a chunk. Those that no shape may take come as empty."""
        is_ascii = np.empty(len(spans), np.bool_)
        count, size = kernels.gather(data, spans, self._buffer, is_ascii, signatures)
        texts = _split(self._buffer.data[:size])
        if self._shape:
            for index in (~is_ascii[:count]).nonzero()[0].tolist():
                try:
                    texts[index].decode()  # msgspec checks only the strings that it keeps.
                except UnicodeDecodeError:
                    texts[index] = b""
        return texts

    def _read_misfits(
        self, messages: Messages, rows: list[int], cells: Cells, others: list[list[Any]]
    ) -> list[Document]:
        """Read whole documents, and return those that a shape might have taken."""
        documents: dict[int, Document] = {}
        examples = []
        for row in rows:
            try:
                content, is_json = self._documents.read(messages, row)
                document, _, earlier = envelopes.unwrap(content)
                if earlier is not None and self._is_repeat(document, earlier):
                    raise Unusable("no_change")
            except Unusable as unusable:
                cells.faults[row] = unusable.fault
                continue
            documents[row] = document
            if is_json and document is content:
                examples.append(document)
        if documents:
            for values, found in zip(
                others, read_documents(self._plan, documents, cells), strict=True
            ):
                for row, value in zip(documents, found, strict=True):
                    values[row] = value
        return examples

    def _is_repeat(self, document: Document, earlier: Document) -> bool:
        """Whether an update changed nothing that is learned, so that the row would count twice."""
        plan = self._plan
        incidental = {plan.fields.time} - {*plan.matrix}
        return all(
            paths.find(document, routes) == paths.find(earlier, routes)
            for name, routes in zip(plan.names, plan.routes, strict=True)
            if name not in incidental
        )

    def _adopt(self, examples: list[Document]) -> None:
        """Take the routes of the last example, and keep the old ones for the fields it lacks."""
        example = examples[-1]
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

    def _novel(self, signatures: Ints, cells: Cells) -> list[int]:
        if len(self._signatures) > _MOST_SIGNATURES:
            self._signatures.clear()
        changes = (signatures[1:] != signatures[:-1]).nonzero()[0] + 1
        rows = [0, *changes.tolist()][: len(signatures)]
        novel: list[int] = []
        for row, signature in zip(rows, signatures[rows].tolist(), strict=True):
            if signature not in self._signatures and row not in cells.faults:
                self._signatures.add(signature)
                novel.append(row)
                if len(novel) == _SAMPLES_PER_BATCH:
                    break
        return novel


def _route_in(document: Document, routes: Iterable[paths.Route]) -> paths.Route | None:
    return next((r for r in routes if paths.find(document, [r]) is not paths.ABSENT), None)


def add_metadata(messages: Messages, cells: Cells) -> None:
    """Give Kafka's records their key, partition and timestamp. A file's lines have fields."""
    columns = cells.columns
    if columns.keys().isdisjoint(METADATA) or (messages.partitions == NULL).all():
        return
    if KEY in columns:
        columns[KEY] = Column(_key_bytes(messages))
    if PARTITION in columns:
        columns[PARTITION] = Column(messages.partitions.tolist())
    if TIMESTAMP in columns:
        columns[TIMESTAMP] = _timestamps(columns[TIMESTAMP].tolist(), messages.timestamps)


def _key_bytes(messages: Messages) -> list[bytes]:
    data = messages.data.data
    return [bytes(data[start : start + max(length, 0)]) for start, length in messages.keys.tolist()]


def _timestamps(written: list[Any], timestamps: Ints) -> Column:
    """A field named `@timestamp`, as Logstash writes one, wins over Kafka's."""
    stamps = np.where(timestamps < 0, NO_TIME, timestamps)
    if written.count(None) == len(written):
        return _Stamps(stamps)
    moments = stamps.astype("datetime64[ms]").tolist()
    return Column([moment if w is None else w for w, moment in zip(written, moments, strict=True)])


class _Stamps(Column):
    def __init__(self, stamps: Ints) -> None:
        super().__init__(np.where(stamps == NO_TIME, np.nan, stamps).tolist())
        self._stamps = stamps

    def as_times(self) -> Ints:
        return self._stamps
