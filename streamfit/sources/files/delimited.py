"""CSV, TSV and the like, as tables.

Regular rows go to polars as they are. The few others are mended or rejected one by one, so that
they cost their neighbours neither speed nor bits.
"""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from streamfit.batches import NULL, Reject, Table
from streamfit.config.files import FileOptions
from streamfit.decoding.paths import ColumnSelection
from streamfit.events import Bools, Ints
from streamfit.sources.files.columns import ColumnParser
from streamfit.sources.files.later_headers import LaterHeaders, Layout
from streamfit.sources.files.numbers import DecimalMark
from streamfit.sources.files.rows import BLANK, REGULAR, UNCLOSED, UNFINISHED, RowSpans, find_rows
from streamfit.sources.files.structure import CsvStructure, find_structure, split_cells
from streamfit.sources.files.text import refuse_if_endless

_TOTAL = re.compile(r"\W*(grand )?(totals?|sum|summe|gesamt|totaal|totale)\W*", re.I)


def read_delimited(
    pieces: Iterator[bytes], name: str, options: FileOptions, wanted: ColumnSelection, known: int
) -> Iterator[tuple[Table | None, bytes]]:
    """Give the rows of each piece, but for those within the first `known` bytes, and their text."""
    held = b""
    for piece in pieces:
        if (held := held + piece).strip():
            break
        yield None, b""
    else:
        return
    reader = _CsvReader(name, find_structure(held, name, options, wanted), options.decimal, known)
    for piece in itertools.chain([b""], pieces):
        text = held + piece
        table, size = reader.read(text, is_final=False)
        held = text[size:]
        refuse_if_endless(held, name)
        yield table, text[:size]
    yield reader.read(held, is_final=True)[0], held


class _CsvReader:
    def __init__(self, name: str, structure: CsvStructure, decimal: str, known: int) -> None:
        self._name = name
        self._structure = structure
        self._known = known
        self._lines_read = 0
        self._decimal = DecimalMark(name, decimal, structure.separator)
        self._parser = ColumnParser(structure, self._decimal)
        self._headers = LaterHeaders(name, structure)
        self._named = max((i + 1 for i, label in enumerate(structure.names) if label), default=0)
        self._has_totals = any(map(_is_total, structure.sample[:-1]))

    def read(self, text: bytes, is_final: bool) -> tuple[Table | None, int]:
        """The rows of some text, and the size of the part that needs no more text to be judged."""
        title_lines = max(self._structure.title_lines - self._lines_read, 0)
        title = len(text) - len(text.split(b"\n", title_lines)[-1]) if title_lines else 0
        rows = find_rows(
            text[title:], self._structure.separator, len(self._structure.names), is_final
        )
        rows = rows._replace(starts=rows.starts + title, ends=rows.ends + title)
        self._lines_read += text.count(b"\n", 0, title)
        lines = self._lines_read + 1 + rows.lines
        taken = (rows.kinds != BLANK) & (rows.ends > self._known)
        size, line_count, broken = len(text), rows.line_count, []
        if (last := self._doubtful_last_row(text, rows, taken)) is not None:
            taken[last] = False
            if is_final:
                line = text[rows.starts[last] : rows.ends[last]]
                broken.append(self._reject(line, lines[last], "it is a row of totals"))
            else:
                size, line_count = int(rows.starts[last]), int(rows.lines[last])
        self._lines_read += line_count
        self._known -= size
        # Rows that were read before are searched too: their last header holds for the new ones.
        layouts = {-1: self._headers.layout} | self._headers.find(text, rows, size)
        taken[list(layouts)[1:]] = False
        if not (taken.any() or broken):
            return None, size
        strict = self._strict_csv(text, rows, lines, taken, broken, layouts)
        return self._table(strict, lines[taken], broken), size

    def _doubtful_last_row(self, text: bytes, rows: RowSpans, taken: Bools) -> int | None:
        """A row with an open quote, or one that is a row of totals if no other follows it."""
        if not taken.any():
            return None
        last = len(taken) - 1 - int(taken[::-1].argmax())
        if rows.kinds[last] == UNFINISHED:
            return last
        cells = self._split(text[rows.starts[last] : rows.ends[last]])
        return last if _is_total(cells) and not self._has_totals else None

    def _strict_csv(
        self,
        text: bytes,
        rows: RowSpans,
        lines: Ints,
        taken: Bools,
        broken: list[Reject],
        layouts: dict[int, Layout | None],
    ) -> bytes:
        """Join the taken rows, mending the irregular. Those past mending are no longer taken.

        Each of `layouts` holds below its row, and the first is that of row -1.
        """
        parts: list[bytes | memoryview] = [self._parser.header]
        view, run_start = memoryview(text), 0
        is_other, layout = ~taken | (rows.kinds != REGULAR), layouts[-1]
        for header, end in itertools.pairwise([*layouts, len(taken)]):
            if layouts[header]:
                is_other[header + 1 : end] = True
        for row in [*np.flatnonzero(is_other).tolist(), len(taken)]:
            layout = layouts.get(row, layout)
            if run_start < row:
                parts += view[rows.starts[run_start] : rows.ends[row - 1]], b"\n"
            run_start = row + 1
            if row == len(taken) or not taken[row]:
                continue
            line = text[rows.starts[row] : rows.ends[row]]
            cells = self._split(line)
            if fault := self._fault(cells, rows.kinds[row], layout):
                broken.append(self._reject(line, lines[row], fault))
                taken[row] = False
            else:
                parts.append(self._quoted(layout.arrange(cells) if layout else cells))
        return b"".join(parts)

    def _split(self, line: bytes) -> list[str]:
        return next(split_cells([line.decode(errors="surrogateescape")], self._structure.separator))

    def _fault(self, cells: list[str], kind: int, layout: Layout | None) -> str | None:
        if kind == UNCLOSED:
            return "a quote is never closed"
        if layout:
            fits = len(cells) >= layout.width and not any(cells[layout.width :])
            return None if fits else f"its header has {layout.width} cells, and it {len(cells)}"
        is_long = len(cells) > len(self._structure.names) and any(cells[self._named :])
        if is_long or len(cells) < self._structure.fewest_cells:
            return f"the header has {self._named} cells, and this row {len(cells)}"
        return None

    def _quoted(self, cells: list[str]) -> bytes:
        width = len(self._structure.names)
        quoted = ('"' + cell.replace('"', '""') + '"' for cell in (cells + [""] * width)[:width])
        return (self._structure.separator.join(quoted) + "\n").encode(errors="surrogateescape")

    def _table(self, strict: bytes, lines: Ints, broken: list[Reject]) -> Table:
        frame = self._parser.parse(strict, lines)
        if not _is_utf8(strict):
            garbled = pl.col(pl.String).str.contains("\ufffd", literal=True)
            none = pl.repeat(False, frame.height)
            is_garbled = frame.select(pl.any_horizontal(none, garbled)).to_series().fill_null(False)
            fault = "the row is not in the encoding of the file's start: give --encoding"
            for row in is_garbled.arg_true():
                broken.append(self._reject(frame[row].write_ndjson().encode(), lines[row], fault))
            frame, lines = frame.filter(~is_garbled), lines[~is_garbled.to_numpy()]
        broken.sort(key=lambda reject: reject.offset)
        return Table(frame, self._name, lines, broken, respell=self._decimal.respell)

    def _reject(self, text: bytes, line: int, detail: str) -> Reject:
        return Reject("malformed", detail, self._name, NULL, int(line), text)


def _is_total(cells: list[str]) -> bool:
    return bool(_TOTAL.fullmatch(next(filter(None, cells), "")))


def _is_utf8(text: bytes) -> bool:
    return text.isascii() or len(text.decode(errors="ignore").encode()) == len(text)
