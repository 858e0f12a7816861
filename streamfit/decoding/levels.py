"""A category's levels as `Texts`, in time that does not grow with their number.

Nearly all levels are already spelled as `Values.text` would spell them. A kernel finds the rows
that may not be, and only those become Python objects.
"""

import unicodedata

import numpy as np

from streamfit.decoding.values import LONGEST_TEXT, Column, Values
from streamfit.events import Bools, Coded, Ints
from streamfit.native.hashing import Bytes, hash_of
from streamfit.native.jit import brief_kernel, subroutine
from streamfit.texts import Texts

_PLAIN, _NOT_ASCII, _ODD = range(3)
_SPACE, _ZERO, _POINT, _COMMA, _T, _F, _E, _DELETE = b" 0.,TFe\x7f"


def read(column: Column, values: Values) -> Texts:
    """Each row's level. A row without one has `MISSING` or `UNUSABLE` as its length."""
    if (texts := column.as_texts()) is None:
        return _from_coded(column.texts(values))
    kinds = np.empty(len(texts), np.uint8)
    if not _classify(texts.data, texts.spans, values.na_texts.data, values.na_texts.spans, kinds):
        return texts
    is_odd = kinds == _ODD
    if (kinds == _NOT_ASCII).any() and not _is_normal(texts):
        is_odd = kinds != _PLAIN
    if not len(odd := is_odd.nonzero()[0]):
        return texts
    return replaced(texts, odd, _from_coded(column.take(odd).texts(values)))


def replaced(texts: Texts, rows: Ints, others: Texts) -> Texts:
    """A column with other texts in some rows: one for each, or one for all."""
    both = Texts.concatenate([texts, others])
    both.spans[rows] = both.spans[len(texts) :]
    return both[: len(texts)]


def _from_coded(text: Coded) -> Texts:
    texts = Texts.of([*text.names, "", ""])
    texts.spans[-2:, 1] = -2, -1  # The codes of rows without text, which count from the end.
    return texts[text.codes]


def _is_normal(texts: Texts) -> bool:
    """What holds for the whole buffer holds for each part of it."""
    whole = str(texts.data.data, "utf-8", "surrogatepass").replace("\0", "")
    return whole.isprintable() and unicodedata.is_normalized("NFC", whole)


@brief_kernel
def _classify(data: Bytes, spans: Ints, na_data: Bytes, na_spans: Ints, kinds: Bytes) -> bool:
    """Whether any row is not plain. It may call a row odd that is not, but never the reverse."""
    worst = _PLAIN
    for row in range(len(spans)):
        start, length = spans[row, 0], spans[row, 1]
        kind = _kind(data, start, start + length) if 0 < length <= LONGEST_TEXT else _ODD
        for na in range(len(na_spans)):
            if na_spans[na, 1] == length:
                same = 0
                while same < length and data[start + same] == na_data[na_spans[na, 0] + same]:
                    same += 1
                kind = _ODD if same == length else kind
        kinds[row] = kind
        worst |= kind
    return worst != _PLAIN


@subroutine
def _kind(data: Bytes, start: int, end: int) -> int:
    first, last = data[start], data[end - 1]
    may_be_boolean = (first in (_T, _F)) and 4 <= end - start <= 5 and last | 0x20 == _E
    is_odd, is_high, has_mark = may_be_boolean or _SPACE in (first, last), False, False
    for at in range(start, end):
        byte = data[np.uint64(at)]
        is_odd |= (byte < _SPACE) | (byte == _DELETE)
        is_high |= byte > _DELETE
        has_mark |= (byte == _POINT) | (byte == _COMMA)
    if has_mark and last == _ZERO:  # It may be a whole number, such as 3.00.
        while end - start > 1 and data[end - 1] == _ZERO:
            end -= 1
        is_odd |= data[end - 1] in (_POINT, _COMMA)
    return _ODD if is_odd else _NOT_ASCII if is_high else _PLAIN


class NewLevels:
    """Finds levels that have not come before. It knows them by a short hash, so it misses a few."""

    def __init__(self) -> None:
        self._is_seen = np.zeros(2**16, np.bool_)

    def among(self, texts: Texts) -> Texts:
        rows = np.empty(len(texts), np.int64)
        return texts[rows[: _find_new(texts.data, texts.spans, self._is_seen, rows)]]


@brief_kernel
def _find_new(data: Bytes, spans: Ints, is_seen: Bools, rows: Ints) -> int:
    count = 0
    for row in range(len(spans)):
        place = hash_of(data, spans[row, 0], spans[row, 1]) >> 36
        if not is_seen[place]:
            is_seen[place], rows[count] = True, row
            count += 1
    return count
