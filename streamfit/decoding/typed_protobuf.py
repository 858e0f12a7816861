"""Quick decoding of Protobuf messages, which takes each wanted field from many at once.

Like `typed_json`, it must never give another answer than reading the whole document would. The same
library parses the bytes and the same functions convert the values, but no document is built.
"""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from streamfit.batches import Messages
from streamfit.decoding import envelopes, kernels, paths, protobuf
from streamfit.decoding.cells import CellsBuilder
from streamfit.decoding.paths import Route
from streamfit.decoding.plan import Plan
from streamfit.decoding.typed_json import NoType
from streamfit.events import Bools, Ints

_MOST_TYPES = 16
"""In one batch. The messages of any more are read one by one."""

_Fields = tuple[Any, ...]
"""The descriptors that lead from a message to one of its fields."""


class TypedProtobuf:
    def __init__(self, plan: Plan, document: Mapping[str, Any]) -> None:
        self._plan, self._file = plan, protobuf.file_of(document)
        self._reader = functools.lru_cache(maxsize=256)(self._new_reader)

    def read(
        self, messages: Messages, spans: Ints, rows: Ints, builder: CellsBuilder, done: Bools
    ) -> None:
        data = messages.data
        for _ in range(_MOST_TYPES):
            if not len(rows):
                return
            start, length = spans[rows[0]]
            try:
                indexes, size = protobuf.indexes_of(data[start : start + length].tobytes())
            except (DecodeError, IndexError):
                rows = rows[1:]
                continue
            is_alike = spans[rows, 1] >= size
            for at in range(size):
                is_alike &= data.take(spans[rows, 0] + at, mode="clip") == data[start + at]
            alike, rows = rows[is_alike], rows[~is_alike]
            if reader := self._reader(indexes):
                for bodies in kernels.pieces(data, spans[alike] + (size, -size)):
                    done[reader.read(bodies, alike[: len(bodies)], builder)] = True
                    alike = alike[len(bodies) :]

    def _new_reader(self, indexes: tuple[int, ...]) -> "_TypeReader | None":
        try:
            return _TypeReader(self._plan, protobuf.type_at(self._file, indexes))
        except (IndexError, NoType):
            return None


class _TypeReader:
    """Reads one type of message, which must have each wanted field in one place at most."""

    def __init__(self, plan: Plan, kind: Any) -> None:
        if not (protobuf.is_record(kind) and envelopes.is_never_one(kind.fields_by_name)):
            raise NoType
        self._parse = protobuf.parser_of(kind)
        self._convert = functools.cache(protobuf.Converters().of_field)
        self._slots: dict[int, tuple[_Fields, list[Route]]] = {}
        """Each one's field, and the routes that go on within that field's value."""
        for slot, (_, routes) in enumerate(plan.slots):
            for route in routes:
                if fields := _fields_on(kind, route):
                    first, rests = self._slots.setdefault(slot, (fields, []))
                    if fields != first:
                        raise NoType
                    rests.append(route[len(fields) :])

    def read(self, bodies: list[bytes], rows: Ints, builder: CellsBuilder) -> Ints:
        """Fill the rows whose bodies can be parsed, and give those."""
        parsed: list[Any] = []
        failed: list[int] = []
        parsing = map(self._parse, bodies)
        while len(parsed) + len(failed) < len(bodies):
            try:
                parsed.extend(parsing)  # An error keeps what came before it, and goes on after.
            except DecodeError:
                failed.append(len(parsed) + len(failed))
        rows = np.delete(rows, failed)
        columns: dict[_Fields, list[Any]] = {}
        for slot, (fields, rests) in self._slots.items():
            if fields not in columns:
                columns[fields] = self._column(parsed, fields)
            values = columns[fields]
            if rests != [()]:
                values = [paths.find(value, rests, None) for value in values]
            builder.put(slot, rows, values)
        return rows

    def _column(self, values: list[Any], fields: _Fields) -> list[Any]:
        may_be_none = False
        for field in fields:
            name, get = field.name, operator.attrgetter(field.name)
            if protobuf.may_be_absent(field):
                values = [get(v) if v is not None and v.HasField(name) else None for v in values]
                may_be_none = True
            elif may_be_none:
                values = [None if value is None else get(value) for value in values]
            else:
                values = list(map(get, values))
        convert = self._convert(fields[-1])
        return [None if v is None else convert(v) for v in values] if convert else values


def _fields_on(kind: Any, route: Route) -> _Fields:
    """The fields along a route, as far as it goes through records. Empty if it leads nowhere."""
    if route[0] not in list(kind.fields_by_name):
        return ()
    field = kind.fields_by_name[route[0]]
    if not route[1:]:
        return (field,)
    if field.is_repeated:
        return (field,) if protobuf.is_map(field) == isinstance(route[1], str) else ()
    if field.message_type is None:
        return ()
    if not protobuf.is_record(field.message_type):
        return (field,)
    inner = _fields_on(field.message_type, route[1:])
    return (field, *inner) if inner else ()
