"""Finding a field among Python's tables and rows, by the routes that find it in a message."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamfit.decoding import envelopes, paths
from streamfit.decoding.documents import parse_json
from streamfit.decoding.faults import Unusable
from streamfit.errors import StreamfitError


class InRows:
    """A list of events, each a mapping. A field that none has is a column of nulls."""

    def __init__(self, rows: Sequence[Any]) -> None:
        self._rows = [row if type(row) is dict else dict(row) for row in rows]
        if self._rows and envelopes.guards(self._rows[0]) is None:
            self._rows = [_unwrapped(*numbered) for numbered in enumerate(self._rows)]

    def __len__(self) -> int:
        return len(self._rows)

    def has(self, routes: list[paths.Route]) -> bool:
        return any(paths.find(row, routes) is not paths.ABSENT for row in self._rows)

    def values(self, routes: list[paths.Route]) -> Any:
        return envelopes.plain(paths.find_all(self._rows, routes))


class InColumns:
    """A frame, or a mapping of columns. A path goes on into the cells of a column."""

    def __init__(self, table: Any, names: Sequence[str]) -> None:
        self._table, self._names = table, names

    def __len__(self) -> int:
        if not isinstance(self._table, Mapping):
            return len(self._table)
        first = next((name for name in (*self._names, *self._table) if name in self._table), None)
        return 0 if first is None else len(self._table[first])

    def has(self, routes: list[paths.Route]) -> bool:
        return self.values(routes) is not None

    def values(self, routes: list[paths.Route]) -> Any:
        """None if there is no such column."""
        for head, *rest in routes:
            if head not in self._table:
                continue
            column = self._table[head]
            if not rest:
                return column
            cells = column.to_list() if hasattr(column, "to_list") else column
            found = [paths.find(cell, [tuple(rest)]) for cell in cells]
            if not found or any(value is not paths.ABSENT for value in found):
                return envelopes.plain([None if v is paths.ABSENT else v for v in found])
        return None


def _unwrapped(number: int, row: envelopes.Document) -> envelopes.Document:
    try:
        return envelopes.unwrap(row, parse_json)[0]
    except Unusable as unusable:
        cause = unusable.fault.detail or f"it is a {unusable.fault.reason}"
        raise StreamfitError(f"row {number} holds no event, so leave it out: {cause}") from None
