"""Messages to cells.

Each message is tried with the current typed decoder, and only those that do not fit are read as
whole documents, so a bad event costs its neighbours nothing. When many do not fit, one of them
gives the next typed decoder. That is a cache: it changes the speed, and never a result.
"""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streamfit.batches import Messages
from streamfit.decoding import envelopes, kernels, metadata, paths
from streamfit.decoding.cells import Cells, CellsBuilder
from streamfit.decoding.documents import Documents
from streamfit.decoding.envelopes import Document
from streamfit.decoding.faults import Fault, Unusable
from streamfit.decoding.plan import Plan
from streamfit.decoding.typed_json import NoType, TypedDecoder
from streamfit.decoding.unboxing import CannotUnbox
from streamfit.events import Bools

_FIRST_EXAMPLES = 16


class MessageReader:
    """Reads messages for one plan."""

    def __init__(self, plan: Plan, documents: Documents) -> None:
        self.plan = plan
        self._documents = documents
        self._typed: TypedDecoder | None = None
        self._chosen: list[paths.Route | None] = [None] * len(plan.wanted)
        self._typed_for = functools.lru_cache(maxsize=16)(functools.partial(_typed_decoder, plan))

    def read(self, messages: Messages, refused: Mapping[int, Fault]) -> Cells:
        count, data = len(messages), kernels.read_only(messages.data)
        spans = np.array(messages.values, np.int64, order="C")
        builder, is_ascii = CellsBuilder(self.plan, count), np.empty(count, np.bool_)
        kernels.survey(data, spans, is_ascii, builder.cells.signatures)
        start = 0
        if self._typed is None:  # The first few messages may give a type for the rest.
            start = min(count, _FIRST_EXAMPLES)
            self._read_documents(messages, range(start), start, builder)
        all_ascii = is_ascii.all()
        for texts in kernels.pieces(data, spans[start:]):
            unmatched: Sequence[int] = range(start, start + len(texts))
            if self._typed:
                if not all_ascii:
                    _drop_bad_utf8(texts, is_ascii[start : start + len(texts)])
                unmatched = self._typed.read(texts, start, builder)
            if unmatched:
                self._read_documents(messages, unmatched, len(texts), builder)
            start += len(texts)
        cells = builder.flush()
        cells.faults.update(refused)
        for row in cells.faults:
            cells.signatures[row] = -1
        metadata.add_metadata(self.plan, messages, cells)
        return cells

    def _read_documents(
        self, messages: Messages, rows: Sequence[int], among: int, builder: CellsBuilder
    ) -> None:
        """Read whole documents. If many of them are plain JSON, the last gives the next type."""
        examples = []
        for row, found in zip(rows, self._documents.read(messages, rows), strict=True):
            if isinstance(found, Fault):
                builder.cells.faults[row] = found
                continue
            content, schema_id = found
            try:
                document, _, earlier = envelopes.unwrap(content)
                if earlier is not None and self._is_repeat(document, earlier):
                    raise Unusable("no_change")
            except Unusable as unusable:
                builder.cells.faults[row] = unusable.fault
                continue
            builder.add(row, document)
            if schema_id is not None:
                builder.cells.signatures[row] = hash(schema_id) & 0xFF
            elif document is content:
                examples.append(document)
        if examples and len(examples) * 8 >= among:
            self._adopt(examples[-1])

    def _is_repeat(self, document: Document, earlier: Document) -> bool:
        """Whether an update changed nothing that is learned, so that the row would count twice."""
        incidental = {self.plan.fields.time} - {*self.plan.matrix}
        return all(
            paths.find(document, routes) == paths.find(earlier, routes)
            for name, routes in self.plan.wanted
            if name not in incidental
        )

    def _adopt(self, example: Document) -> None:
        """Take the routes of an example, and keep the old ones for the fields it lacks."""
        forbidden = envelopes.absent_envelope_keys(example)
        found = [_route_in(example, routes) for _, routes in self.plan.wanted]
        if forbidden is None:
            return
        merged = [new or old for new, old in zip(found, self._chosen, strict=True)]
        for chosen in (merged, found):
            if typed := self._typed_for(tuple(chosen), forbidden):
                self._typed, self._chosen = typed, chosen
                return


def _typed_decoder(
    plan: Plan, chosen: tuple[paths.Route | None, ...], forbidden: tuple[str, ...]
) -> TypedDecoder | None:
    try:
        return TypedDecoder(plan, chosen, forbidden)
    except NoType:
        return None
    except CannotUnbox:
        warnings.warn("JSON is read slowly: this Python's memory layout is unknown", stacklevel=1)
        return None


def _drop_bad_utf8(texts: list[bytes], is_ascii: Bools) -> None:
    """msgspec checks only the strings that it keeps, so empty the messages that have others."""
    for index in (~is_ascii).nonzero()[0].tolist():
        try:
            texts[index].decode()
        except UnicodeDecodeError:
            texts[index] = b""


def _route_in(document: Document, routes: Iterable[paths.Route]) -> paths.Route | None:
    return next((r for r in routes if paths.find(document, [r]) is not paths.ABSENT), None)
