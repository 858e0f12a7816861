"""Headers further down a table, as joining files with `cat` leaves them.

The rows below such a header are put back into the order of the first, so a file has one set of
columns however it is cut into pieces.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamfit.decoding.paths import folded, listed
from streamfit.decoding.values import NOT_A_NUMBER, Values
from streamfit.errors import StreamfitError
from streamfit.sources.files.numbers import looks_like_number
from streamfit.sources.files.rows import BLANK, RowSpans, like_header
from streamfit.sources.files.stacked import StackedHeader
from streamfit.sources.files.structure import CsvStructure, split_cells

log = logging.getLogger(__name__)


class Layout(NamedTuple):
    """Where a later header has the columns of the first."""

    places: list[int | None]
    width: int
    """Up to its last named column."""

    def arrange(self, cells: list[str]) -> list[str]:
        return ["" if place is None else cells[place] for place in self.places]


class LaterHeaders:
    def __init__(self, name: str, structure: CsvStructure) -> None:
        self.layout: Layout | None = None
        """That of the last header found. None if rows need no arranging."""
        self._name, self._structure = name, structure
        self._names = list(map(folded, structure.names))
        self._distinct = set(self._names) - {""}
        self._numeric = [
            column
            for column, cells in enumerate(zip(*structure.sample, strict=True))
            if 2 * sum(map(looks_like_number, cells[:20])) > len(cells[:20])
        ]
        self._has_words = not all(map(looks_like_number, self._distinct))
        self._values = Values()

    def find(self, text: bytes, rows: RowSpans, size: int) -> dict[int, Layout | None]:
        """The rows in the first `size` bytes to leave out, each with the layout below it."""
        found: dict[int, Layout | None] = {}
        separator = self._structure.separator
        if stacked := self._structure.stacked:
            return dict.fromkeys(self._stacked_again(stacked, text, rows, size))
        if not self._has_words:
            return found
        for row in like_header(text, rows, separator, self._structure.names).tolist():
            if rows.starts[row] >= size:
                break
            line = text[rows.starts[row] : rows.ends[row]].decode("utf-8-sig", "replace")
            cells = list(map(folded, next(split_cells([line], separator))))
            if self._is_header(cells) and (layout := self._layout(cells)) != self.layout:
                found[row] = self.layout = layout
        return found

    def _stacked_again(
        self, header: StackedHeader, text: bytes, rows: RowSpans, size: int
    ) -> Iterator[int]:
        """The lines of a stacked header that comes again, which may be for another ticker."""
        codes = np.frombuffer(text, np.uint8)
        firsts = codes.take(rows.starts + (codes[rows.starts] == ord('"')), mode="clip")
        is_word = ((firsts < ord("0")) | (firsts > ord("9"))) & (rows.kinds != BLANK)
        for row in np.flatnonzero(is_word & (rows.starts < size)).tolist():
            line = text[rows.starts[row] : rows.ends[row]].decode("utf-8-sig", "replace")
            label, *cells = next(split_cells([line], self._structure.separator))
            levels = [level[1:] for level in header.levels if level[0] == label]
            if levels and any(cells):
                is_uniform = _is_uniform(cells) and any(map(_is_uniform, levels))
                if not (cells in levels or is_uniform):
                    if not label:  # As likely a row of data that lacks its first cell.
                        continue
                    raise StreamfitError(
                        f"a later header of {self._name} has other columns than the first, in its "
                        f"line {label!r}: split the file there"
                    )
                yield row
            elif label == header.index_name and not any(cells):
                yield row

    def _is_header(self, cells: list[str]) -> bool:
        """It has the names that are read, or most names and no value where numbers belong."""
        shared = self._distinct.intersection(cells)
        if len(shared) < 2:
            return False
        if shared >= {self._names[column] for column in self._structure.wanted}:
            return True
        in_place = (cells[column] for column in self._numeric if column < len(cells))
        are_words = (c in shared or self._values.number(c) == NOT_A_NUMBER for c in in_place)
        return 2 * len(shared) >= len(self._distinct) and bool(self._numeric) and all(are_words)

    def _layout(self, cells: list[str]) -> Layout | None:
        names, wanted = self._names, self._structure.wanted
        width, first_width = (
            max(column + 1 for column, name in enumerate(header) if name)
            for header in (cells, names)
        )
        absent = [self._structure.names[c] for c in wanted if names[c] not in cells]
        pairs = zip(names, cells, strict=False)
        if width == first_width and all(
            old == new or (old not in cells and new not in names) for old, new in pairs
        ):
            if absent:
                log.warning(
                    "a later header of %s has another name in place of %s, and is taken to mean "
                    "the same column: if it does not, split the file there",
                    *(self._name, listed(absent)),
                )
            return None
        for name in (names[column] for column in wanted):
            if cells.count(name) > names.count(name):
                raise StreamfitError(
                    f"a later header of {self._name} has two columns named {name!r}: rename one"
                )
        if absent:
            log.warning("a later header of %s lacks %s", self._name, listed(absent))
        return Layout([cells.index(n) if n and n in cells else None for n in names], width)


def _is_uniform(cells: list[str]) -> bool:
    return len(set(cells) - {""}) == 1
