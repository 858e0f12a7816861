"""The quick way to a category's levels gives what `Values.text` gives for each."""

import itertools
import math

import polars as pl
import pytest

from streamfit.decoding import levels
from streamfit.decoding.tables import SeriesColumn
from streamfit.decoding.values import Column, Values
from tests.support.payloads import decode

VALUES = Values(["-1", "n/a", "ñ"])
PARTS = ["", " ", "0", "3", "-1", ".", ",0", "a", "TRUE", "False", "n/a", "\n", "\0", "\x7f", "é"]
ASCII = ["".join(parts) for parts in itertools.product(PARTS[:-1], repeat=3)]


def read(column):
    texts = levels.read(column, VALUES)
    lengths = texts.spans[:, 1].tolist()
    return [length if length < 0 else texts.text(row) for row, length in enumerate(lengths)]


@pytest.mark.parametrize(
    "values",
    [
        [*ASCII, None, "x" * 1000, "x" * 1001],
        ["Zürich", "東京", " é", "ñ", "é" * 1000, None],
        ["Zu\u0308rich", "a\u00a0", "\u2028", "Zürich"],
        [7, -1, 0, 2**62, None],
        [7.0, -0.0, 2.5, 1e30, 2.0**63, math.nan, math.inf, None],
        [True, None],
        [],
    ],
)
def test_lists_and_series_give_the_one_spelling(values):
    expected = list(map(VALUES.text, values))
    assert read(Column(values)) == read(SeriesColumn(pl.Series(values))) == expected
    present = [value for value in values if value is not None]
    assert read(Column(present)) == list(map(VALUES.text, present))


def test_mixed_values_and_dictionaries():
    mixed = ["a", 10**30, True, 3.0, {}, None, b"k"]
    for values in mixed, [*mixed, "\ud800"], [10**30, 1]:
        assert read(Column(values)) == list(map(VALUES.text, values))
    assert read(SeriesColumn(pl.Series(["a", "3.0", None], dtype=pl.Categorical))) == ["a", "3", -1]


@pytest.mark.parametrize("spell", [int, "user{}".format, "用户{}".format])
def test_plain_levels_become_no_python_objects(spell, monkeypatch):
    monkeypatch.delattr(Column, "texts")
    values = list(map(spell, range(100)))
    assert read(Column(values)) == read(SeriesColumn(pl.Series(values))) == list(map(str, values))


def test_ids_that_look_alike_by_chance_get_no_warning(caplog):
    ids = [*(f"u{n}" for n in range(5000)), "U1"]
    assert not decode({"user": ids, "y": [1] * len(ids)}, categorical=("user",)).rejects
    assert "two levels" not in caplog.text
