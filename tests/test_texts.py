import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from streamfit.texts import Texts

WORDS = ["north", "", "Zürich", "東京", "a level with more than twelve bytes", "north"]


@pytest.mark.parametrize("words", [WORDS, ["é\0", "bc"], [""], []])
def test_every_source_gives_its_words_back(words):
    arrow = pl.Series(pa.array(words, pa.string()))
    for texts in Texts.of(words), Texts.of_series(arrow):
        assert (texts.tolist(), len(texts)) == (words, len(words))
        assert [texts.text(row) for row in range(len(words))] == words
        assert not texts.data.flags.writeable


def test_a_null_is_empty():
    assert Texts.of_series(pl.Series([None, "a", None, "b"])).tolist() == ["", "a", "", "b"]


@pytest.mark.parametrize(
    "rows", [slice(1, 4), slice(None, None, -2), np.array([3, 0, 3]), np.arange(6) % 3 == 0]
)
def test_rows_are_chosen_as_in_an_array(rows):
    chosen = Texts.of(WORDS)[rows]
    assert chosen.tolist() == np.array(WORDS)[rows].tolist()
    assert chosen.spans.flags.c_contiguous


def test_columns_join_end_to_end():
    parts = [Texts.of(WORDS)[2:4], Texts.of([]), Texts.of(["x"])]
    assert Texts.concatenate(parts).tolist() == ["Zürich", "東京", "x"]


def test_distinct_texts_come_in_order_of_first_use():
    codes, names = Texts.of(["b", "a", "b"]).distinct()
    assert (codes.tolist(), names) == ([0, 1, 0], ["b", "a"])
    words = [str(n * n % 3001) for n in range(9000)]
    codes, names = Texts.of(words).distinct()
    assert (names, [names[code] for code in codes]) == ([*dict.fromkeys(words)], words)
