"""Messages that name a schema, sorted by it and given to that schema's typed reader."""

import functools
from typing import Protocol

import numpy as np

from streamfit.batches import Messages
from streamfit.decoding import schemas
from streamfit.decoding.cells import CellsBuilder
from streamfit.decoding.kernels import LARGEST_MESSAGE, Bytes
from streamfit.decoding.plan import Plan
from streamfit.events import Bools, Ints
from streamfit.native.jit import kernel, subroutine

_MOST_SCHEMAS = 16
"""In one batch. The messages of any more are read one by one."""
_NO_SCHEMA = -1
_HEADER_NAME = np.frombuffer(schemas.HEADER, np.uint8)
_SPACE, _OPEN_BRACE, _CLOSE_BRACE = b" {}"


class _Typed(Protocol):
    def read(
        self, messages: Messages, spans: Ints, rows: Ints, builder: CellsBuilder, done: Bools
    ) -> None:
        """Fill those of the rows that it can, from the bodies at `spans`, and set their `done`."""


class BodyReader:
    def __init__(self, plan: Plan, registry: schemas.Schemas) -> None:
        self._typed = functools.lru_cache(maxsize=256)(functools.partial(_typed, plan, registry))

    def read(self, messages: Messages, first_row: int, builder: CellsBuilder) -> Bools:
        """Fill the rows that it can, from `first_row` on, and say which those are."""
        spans, headers = np.array(messages.values, order="C"), np.array(messages.headers, order="C")
        marks, done = np.empty(len(messages), np.int64), np.zeros(len(messages), np.bool_)
        _frame(messages.data, spans, headers, _HEADER_NAME, marks)
        marks[:first_row] = _NO_SCHEMA
        for _ in range(_MOST_SCHEMAS):
            if not len(named := (marks != _NO_SCHEMA).nonzero()[0]):
                break
            rows = (marks == marks[named[0]]).nonzero()[0]
            marks[rows] = _NO_SCHEMA
            schema_id, _ = schemas.framing(*next(schemas.raw(messages, [int(rows[0])])))
            if schema_id is not None and (typed := self._typed(schema_id)):
                typed.read(messages, spans, rows, builder, done)
                builder.cells.signatures[rows] = hash(schema_id) & 0xFF
        return done


def _typed(plan: Plan, registry: schemas.Schemas, schema_id: schemas.SchemaId) -> _Typed | None:
    document = registry.get(schema_id)
    if document is None or document.get("schemaType") == "JSON":
        return None
    try:
        if document.get("schemaType") == "PROTOBUF":
            from streamfit.decoding.typed_protobuf import TypedProtobuf

            return TypedProtobuf(plan, document)
        from streamfit.decoding.typed_avro import TypedAvro

        return TypedAvro(plan, document)
    except Exception:  # Besides `NoType`, whatever `documents` will report as an invalid schema.
        return None


@kernel
def _frame(data: Bytes, spans: Ints, headers: Ints, header_name: Bytes, marks: Ints) -> None:
    """Narrow each span to its body, and give messages that name the same schema the same mark."""
    for row in range(len(spans)):
        start, length = spans[row, 0], spans[row, 1]
        marks[row] = _NO_SCHEMA
        if not (0 < length <= LARGEST_MESSAGE and 0 <= start <= len(data) - length):
            continue
        at, room = _header_value(data, headers[row, 0], headers[row, 1], header_name)
        is_in_header = at >= 0
        if not is_in_header:
            at, room = start, length
        size = 0 if not room else 5 if data[at] == 0 else 17 if data[at] == 1 else 0
        if not size or size > room or (is_in_header and size < room):
            continue
        if not is_in_header:
            start, length = start + size, length - size
        if _may_be_json(data, start, start + length - 1):
            continue
        mark = size
        for i in range(1, size):
            mark = (mark * 0x100000001B3 + data[at + i]) & 0x7FFFFFFFFFFFFFFF
        marks[row], spans[row, 0], spans[row, 1] = mark, start, length


@subroutine
def _may_be_json(data: Bytes, first: int, last: int) -> bool:
    while first < last and data[first] <= _SPACE:
        first += 1
    while first < last and data[last] <= _SPACE:
        last -= 1
    return bool(first < last and data[first] == _OPEN_BRACE and data[last] == _CLOSE_BRACE)


@subroutine
def _header_value(data: Bytes, start: int, length: int, name: Bytes) -> tuple[int, int]:
    """The start and size of the last value under a name. The start is -1 if there is none."""
    end = min(start + length, len(data))
    for at in range(end - len(name) - 1, max(start, 0) - 1, -1):
        same = 0
        while same < len(name) and data[at + same] == name[same]:
            same += 1
        if same == len(name):
            return at + same + 1, min(data[at + same] >> 1, end - at - same - 1)
    return -1, 0
