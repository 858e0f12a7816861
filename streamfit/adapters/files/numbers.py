"""Numbers as people write them: 2,5 and 1.234,5 and 1 234 and (12) and −3.

Most spellings can mean only one thing, and are read so wherever they stand. Only a lone mark
before exactly three digits, as in 1,234, may be either decimal or thousands. The other numbers of
its column settle that or, failing them, those of the whole file.
"""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from streamfit.core.events import Ints
from streamfit.errors import StreamfitError

if TYPE_CHECKING:
    import polars as pl

_FULL_WIDTH = {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789.,-"}
_LOOKALIKES = _FULL_WIDTH | {"−": "-", "’": "'"} | dict.fromkeys("\u00a0\u202f\u2009", " ")
_PLAIN = r"^[+-]?[0-9]+$"
_AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_SPELLED_WITH = {
    mark: rf"^[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{group} '][0-9]{{3}})+|[1-9][0-9]?(,[0-9]{{2}})+,"
    rf"[0-9]{{3}})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?$"
    for mark, group in (".,", ",.")
}
_NUMBER = re.compile(r"[-+−(]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-)]?")
_CODE = re.compile(r"[-+]?(0\d+|\d{16,})")


def looks_like_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def looks_like_code(cell: str) -> bool:
    """Whether digits would lose something as a float, as 007 and a 19-digit id would."""
    return bool(_CODE.fullmatch(cell))


class DecimalMarks:
    """What a file has shown so far of its decimal mark, column by column."""

    def __init__(self, name: str, option: str, separator: str) -> None:
        self._name = name
        self._given = {"point": ".", "comma": ","}.get(option)
        self._seen: dict[str, set[str]] = {}
        # Spreadsheets part cells with semicolons where the comma is the decimal mark.
        self._point_is_usual = separator != ";"

    def look_at(self, column: str, cells: Iterable[str]) -> None:
        """Learn from a column's first cells."""
        seen = self._seen.setdefault(column, set())
        for cell in cells:
            if ("." in cell and "." not in seen) or ("," in cell and "," not in seen):
                marks = [mark for mark in ".," if re.match(_SPELLED_WITH[mark], cell)]
                if len(marks) == 1:
                    seen.update(marks)

    def mark(self, column: str) -> str | None:
        """The decimal mark of a column, if anything has settled it."""
        seen = self._seen.get(column) or set().union(*self._seen.values())
        return self._given or (next(iter(seen)) if len(seen) == 1 else None)

    def reads_points(self, column: str) -> bool:
        """Whether 1.234 is a little over one."""
        mark = self.mark(column)
        return mark == "." or (mark is None and self._point_is_usual)

    def respell(self, cells: "pl.Series", lines: Ints) -> "pl.Series":
        """Spell a text column's numbers as JSON does, and leave its other cells alone."""
        import polars as pl

        if self.reads_points(cells.name):
            is_odd = cells.cast(pl.Float64, strict=False).is_null()
        else:
            is_odd = ~cells.str.contains(_PLAIN)
        rows = (
            is_odd & cells.str.contains(r"^[^\p{L}:/]*\d([eE][+-]?\d+)?[^\p{L}:/]*$")
        ).arg_true()
        if rows.is_empty():
            return cells
        odd = cells.gather(rows).str.replace_many(_LOOKALIKES)
        odd = odd.str.replace(r"^\(([^-+]+)\)$|^([^-+]+)-$", "-${1}${2}")
        fits = {mark: odd.str.contains(pattern) for mark, pattern in _SPELLED_WITH.items()}
        seen = self._seen.setdefault(cells.name, set())
        seen.update(mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any())
        usual = self.mark(cells.name) or self._unsettled(odd, lines[rows.to_numpy()])
        spelled = cells.gather(rows)
        for mark in self._given or sorted(".,", key=usual.__eq__):
            digits = odd.str.replace_all(f"[{'.,'.replace(mark, '')} ']", "")
            spelled = digits.str.replace(mark, ".", literal=True).zip_with(fits[mark], spelled)
        return cells.clone().scatter(rows, spelled)

    def _unsettled(self, cells: "pl.Series", lines: Ints) -> str:
        is_ambiguous = cells.str.contains(_AMBIGUOUS)
        if self._point_is_usual:
            is_ambiguous &= cells.str.contains(",", literal=True)
        if not is_ambiguous.any():
            return "."
        row = is_ambiguous.arg_true()[0]
        raise StreamfitError(
            f"{self._name}, line {lines[row]}: {cells[row]!r} in column {cells.name!r} may have a "
            "decimal mark or a thousands mark: give --decimal point or --decimal comma"
        )
