"""A workbook's sheet as CSV, so that its titles, header and totals are found as in any table."""

import logging
from typing import IO

import fastexcel
import polars as pl

from streamfit.decoding.paths import ColumnSelection, listed
from streamfit.decoding.values import quoted
from streamfit.errors import StreamfitError
from streamfit.sources.files.structure import MOST_TITLE_LINES

log = logging.getLogger(__name__)


def as_csv(file: IO[bytes], name: str, wanted: ColumnSelection, decimal_mark: str) -> bytes:
    """The first visible sheet that has the wanted columns, with a line for each of its rows."""
    try:
        book = fastexcel.read_excel(file.read())
        tops = {sheet: _top(book, sheet) for sheet in book.sheet_names}
        filled = [sheet for sheet, rows in tops.items() if rows]
        fitting = [sheet for sheet in filled if any(map(wanted.among, tops[sheet]))]
        if not filled:
            return b""
        sheet, *others = fitting or filled[:1]
        if others:
            log.warning(
                "Only the sheet %s of %s is read: to read %s too, save each as CSV",
                *(quoted(sheet), name, listed(others)),
            )
        elif len(filled) > 1:
            log.info("Reading the sheet %s of %s", quoted(sheet), name)
        return _cells(book, sheet, decimal_mark).write_csv(include_header=False).encode()
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise StreamfitError(f"{name} is no readable workbook ({cause}): save it as CSV") from None


def _top(book: fastexcel.ExcelReader, sheet: str) -> list[list[str]]:
    """The texts in each of a visible sheet's first rows that has any."""
    top = book.load_sheet(sheet, header_row=None, n_rows=MOST_TITLE_LINES, dtypes="string")
    rows = top.to_polars().rows() if top.visible == "visible" else []
    return [list(filter(None, row)) for row in rows if any(row)]


def _cells(book: fastexcel.ExcelReader, sheet: str, decimal_mark: str) -> pl.DataFrame:
    """As text, fastexcel rounds a number to nine decimals. So numbers are read once more."""
    texts = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        spelled = text.cast(pl.Float64, strict=False)
        cells = number.cast(pl.String).zip_with((spelled != number).fill_null(False), text)
        marked = cells.str.replace(".", decimal_mark, literal=True)
        columns.append(marked.zip_with(spelled.is_not_null(), cells))
    return pl.DataFrame(columns)
