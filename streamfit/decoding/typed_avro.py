"""Quick decoding of Avro messages, with a program made for one schema and one plan.

Like `typed_json`, it must never give another answer than reading the whole document would. So it
takes on only fields that are single values within records, each of which the schema has in one
place. Any other schema or message is left to `documents`.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from streamfit.batches import Messages
from streamfit.decoding import avro, avro_program, envelopes, kernels
from streamfit.decoding.avro_program import NOWHERE, Op
from streamfit.decoding.cells import CellsBuilder
from streamfit.decoding.paths import Route
from streamfit.decoding.plan import Plan
from streamfit.decoding.typed_json import NoType
from streamfit.events import Bools, Ints

_MOST_INSTRUCTIONS = 20_000
_NUMBERS = {
    "int": (Op.LONG, 0),
    "long": (Op.LONG, 0),
    "double": (Op.DOUBLE, 8),
    "float": (Op.FLOAT, 4),
    "boolean": (Op.BOOLEAN, 1),
}


class TypedAvro:
    def __init__(self, plan: Plan, document: Mapping[str, Any]) -> None:
        schema, self._named = avro.parsed(document)
        self._slots: dict[Route, list[int]] = {}
        for slot, (_, routes) in enumerate(plan.slots):
            found = [route for route in dict.fromkeys(routes) if self._has(schema, route)]
            if len(found) > 1:
                raise NoType
            if found:
                self._slots.setdefault(found[0], []).append(slot)
        self._leaves: dict[Route, int] = {}
        self._types: dict[int, Any] = {}
        """Those of the instructions that give a leaf its value."""
        self._columns = list(plan.numbers)
        self._steps: list[list[int]] = []
        self._compile(schema, ())
        self._code = np.array(self._steps, np.int64).reshape(-1, 4)

    def read(
        self, messages: Messages, spans: Ints, rows: Ints, builder: CellsBuilder, done: Bools
    ) -> None:
        leaves = np.full((len(self._leaves), len(messages), 3), NOWHERE)
        avro_program.run(
            self._code, messages.data, spans, rows, builder.cells.numbers, leaves, done
        )
        for step, schema in self._types.items():
            leaf = self._steps[step][3]
            own = ((leaves[leaf, :, 0] == step) & done).nonzero()[0]
            try:
                values = _values(schema, messages.data, leaves[leaf].take(own, axis=0)[:, 1:])
            except Exception:  # fastavro's readers of logical types raise all kinds.
                done[own] = False
            else:
                for slot in self._slots[list(self._leaves)[leaf]]:
                    builder.put(slot, own, values)

    def _branches(self, schema: Any) -> Iterator[dict[str, Any]]:
        """The types that a value may have, each spelled in full."""
        for branch in schema if isinstance(schema, list) else [schema]:
            yield self._named.get(branch, {"type": branch}) if isinstance(branch, str) else branch

    def _has(self, schema: Any, route: Route) -> bool:
        if not route:
            return True
        for branch in self._branches(schema):
            if branch["type"] == ("array" if isinstance(route[0], int) else "map"):
                raise NoType
            fields = (f["type"] for f in branch.get("fields", ()) if f["name"] == route[0])
            if any(self._has(field, route[1:]) for field in fields):
                return True
        return False

    def _emit(self, op: Op, argument: int = 0, column: int = NOWHERE, leaf: int = NOWHERE) -> int:
        if len(self._steps) > _MOST_INSTRUCTIONS:
            raise NoType
        self._steps.append([op, argument, column, leaf])
        return len(self._steps) - 1

    def _compile(self, schema: Any, route: Route | None) -> None:
        """The route is None within arrays and maps. A type that contains itself is an error."""
        branches = list(self._branches(schema))
        if not isinstance(schema, list):
            self._compile_type(branches[0], route)
            return
        self._emit(Op.UNION, len(branches))
        entries, exits = [self._emit(Op.JUMP) for _ in branches], []
        for entry, branch in zip(entries, branches, strict=True):
            self._steps[entry][1] = len(self._steps)
            self._compile_type(branch, route)
            exits.append(self._emit(Op.JUMP))
        for step in exits:
            self._steps[step][1] = len(self._steps)

    def _compile_type(self, schema: dict[str, Any], route: Route | None) -> None:
        kind, is_read = schema["type"], route in self._slots
        if route == () and not _is_plain_event(schema):
            self._emit(Op.GIVE_UP)
        elif kind not in ("record", "array", "map"):
            self._compile_value(schema, route if is_read else None)
        elif is_read:
            self._emit(Op.GIVE_UP)
        elif kind == "record":
            if "logicalType" in schema and any(r[:-1] == route for r in self._slots):
                raise NoType
            for field in schema["fields"]:
                self._compile(field["type"], None if route is None else (*route, field["name"]))
        else:
            item = self._emit(Op.ITEM)
            if kind == "map":
                self._emit(Op.BYTES)
            self._compile(schema["items" if kind == "array" else "values"], None)
            self._emit(Op.JUMP, item)
            self._steps[item][1] = len(self._steps)

    def _compile_value(self, schema: dict[str, Any], route: Route | None) -> None:
        if (kind := schema["type"]) == "null":
            return
        op, argument = {
            **_NUMBERS,
            "string": (Op.BYTES, 0),
            "bytes": (Op.BYTES, 0),
            "enum": (Op.ENUM, len(schema.get("symbols", ()))),
            "fixed": (Op.FIXED, schema.get("size", 0)),
        }[kind]
        if route is None:
            self._emit(op, argument)
            return
        slot, *others = self._slots[route]
        is_number = kind in _NUMBERS and "logicalType" not in schema
        if is_number and slot < len(self._columns) and not others:
            self._emit(op, argument, column=self._columns[slot])
        else:
            leaf = self._leaves.setdefault(route, len(self._leaves))
            self._types[self._emit(op, argument, leaf=leaf)] = schema


def _is_plain_event(schema: dict[str, Any]) -> bool:
    is_record = schema["type"] == "record" and "logicalType" not in schema
    return is_record and envelopes.is_never_one(field["name"] for field in schema["fields"])


def _values(schema: dict[str, Any], data: kernels.Bytes, found: Ints) -> list[Any]:
    """What fastavro would give for the kernel's values."""
    kind, numbers = schema["type"], found[:, 0]
    values: list[Any]
    if kind in ("string", "bytes", "fixed"):
        values = list(chain.from_iterable(kernels.pieces(data, found)))
        values = list(map(bytes.decode, values)) if kind == "string" else values
    elif kind == "enum":
        values = np.array(schema["symbols"], object)[numbers].tolist()
    elif kind in ("int", "long"):
        values = numbers.tolist()
    else:
        values = numbers.view(np.float64).astype(bool if kind == "boolean" else float).tolist()
    logical: Callable[[Any], Any] | None = avro.logical_reader(schema)
    return values if logical is None else list(map(logical, values))
