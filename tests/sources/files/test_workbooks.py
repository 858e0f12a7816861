"""Excel workbooks."""

import gzip
import io
from datetime import datetime

import pytest
import xlsxwriter

from streamfit.decoding.paths import ColumnSelection
from streamfit.errors import StreamfitError
from streamfit.sources.files import archives
from tests.support.files import read

WANTED = ColumnSelection(frozenset({"y"}), text=frozenset({"id"}))


def workbook(**sheets):
    options = {"default_date_format": "yyyy-mm-dd hh:mm", "in_memory": True}
    with xlsxwriter.Workbook(file := io.BytesIO(), options) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
            if name == "hidden":
                sheet.hide()
    return file.getvalue()


@pytest.mark.parametrize("decimal", ["auto", "comma"])
def test_cells_keep_their_values_and_rows_their_numbers(save, decimal):
    at = datetime(2024, 1, 2, 3, 4)
    rows = [["007", at, 1e-12 / 3], [8, at, 1.234], ["a,b", None, "2,5"], ["Total", None, 9]]
    path = save(workbook(sales=[[], ["Sales, by day"], [], ["id", "at", "y"], *rows]))
    result = read(path, columns=WANTED, text=["id"], decimal=decimal)
    assert [list(row.values()) for row in result.rows] == [
        ["007", "2024-01-02 03:04:00", float(f"{1e-12 / 3:.16g}")],  # The file has 16 digits.
        ["8", "2024-01-02 03:04:00", 1.234],
        ["a,b", None, 2.5],
    ]
    assert (result.lines, [row.offset for row in result.broken]) == ([5, 6, 7], [8])


def test_the_first_visible_sheet_with_the_columns_is_read(save, caplog):
    tables = {name: [["a", "y"], [0, y]] for y, name in enumerate(["hidden", "may", "june"])}
    path = save(gzip.compress(workbook(empty=[], notes=[["Read me"]], **tables)))
    first = read(path, columns=WANTED)
    assert first.rows == [{"a": 0, "y": 1}]
    assert "to read 'june' too" in caplog.text
    assert read(path, columns=WANTED, position=first.position).rows == []
    assert read(save(workbook(empty=[]))).rows == []


def test_a_damaged_or_huge_workbook_is_refused(save, monkeypatch):
    with pytest.raises(StreamfitError, match="no readable workbook"):
        read(save(b"\xd0\xcf\x11\xe0" + bytes(600)))
    monkeypatch.setattr(archives, "LARGEST_WORKBOOK", 100)
    with pytest.raises(StreamfitError, match="save it as CSV"):
        read(save(workbook(sales=[["y"], [1]])))
